"""What a graph means, in NumPy: the oracle behind the `reference` device and constant folding."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import DeviceError
from . import external, graph, index, views
from .dtypes import DType, round_to
from .graph import Function, Node
from .index import Shape
from .lockstep import in_lockstep
from .ops import CONVERSIONS, OPS
from .scalar import Expr
from .walk import walk

Array = np.ndarray[Any, Any]
_NEEDS_OWN_DTYPE = (*CONVERSIONS, "nextafter")
_NUMPYS_DEFAULTS: dict[str, Any] = {"all": "warn", "under": "ignore"}


def evaluate(outputs: Sequence[Node], values: Mapping[Node, Any]) -> list[Array]:
    """The elements of `outputs`, given `values` for their inputs and scalars. Results may be read-only views."""
    nodes = walk(outputs, stop=values.__contains__)
    if graph.live_externals and (calls := external.host_calls(nodes)):
        nodes = walk([*calls, *outputs], stop=values.__contains__)
    last_reader = {arg: node for node in nodes if node not in values for arg in node.args}
    kept = set(outputs)
    done: dict[Node, Any] = {}
    with np.errstate(all="ignore"):
        for node in nodes:
            if node in values:
                done[node] = round_to(values[node], node.dtype)
                continue
            done[node] = _RULES[node.kind](node, [done[arg] for arg in node.args])
            for arg in set(node.args) - kept:
                if last_reader[arg] is node:
                    del done[arg]
    return [done[output] for output in outputs]


def evaluate_map(node: Node, operands: Sequence[Any]) -> Array:
    """One map on NumPy arrays or scalars of its arguments' dtypes. Math functions are rounded from float64."""
    arrays = [np.asarray(operand) for operand in operands]
    dtype = node.args[-1].dtype
    with np.errstate(all="ignore"):
        if node.op == "bitcast":
            return arrays[0].view(node.dtype.dtype)
        if node.op in CONVERSIONS:
            drops_imaginary = dtype.kind == "c" and node.dtype.kind in "iuf"
            return round_to(arrays[0].real if drops_imaginary else arrays[0], node.dtype)
        if OPS[node.op].libm is not None:
            arrays = [_widen(array, dtype) for array in arrays]
        elif dtype.kind == "f" and dtype.bits <= 16 and node.op not in ("where", "nextafter", "sign"):
            arrays = [array.astype(np.float32) for array in arrays]
        result = _apply(node.op, arrays)
        return round_to(result.astype(np.float64) if result.dtype == np.longdouble else result, node.dtype)


def _apply(op: str, arrays: Sequence[Array]) -> Array:
    if op == "pow" and arrays[1].dtype.kind == "i":
        base, exponent = arrays  # a negative power is the quotient rounded toward zero
        reciprocal = np.where(np.abs(base) == 1, np.power(base, exponent & 1), 0)
        return np.where(exponent < 0, reciprocal, np.power(base, np.maximum(exponent, 0)))
    if op == "pow" and arrays[1].dtype.kind == "f":
        base, exponent = arrays  # NumPy takes a broadcast 0.5 for a square root, which differs at -0.0 and -inf
        arrays = [np.where((exponent == 0.5) & ((base == 0) | np.isinf(base)), np.abs(base), base), exponent]
    if op in ("expm1", "log1p") and arrays[0].dtype.kind == "c":
        return _near_zero(op, arrays[0])
    return np.asarray(OPS[op].numpy(*arrays))


def _near_zero(op: str, z: Array) -> Array:
    """NumPy's complex expm1 has other special values than the Array API's, and its log1p rounds 1 + z."""
    is_small = np.abs(z) < 0.5
    if op == "expm1":
        return np.where(is_small, np.expm1(z), np.exp(z) - 1)
    length = np.where(is_small, np.log1p(z.real * (z.real + 2) + z.imag**2) / 2, np.log1p(z).real)
    return np.asarray(OPS["complex"].numpy(length, np.arctan2(z.imag, z.real + 1)))


def _widen(array: Array, dtype: DType) -> Array:
    return array.astype({"f": np.float64, "c": np.complex128}.get(dtype.kind, array.dtype), copy=False)


def _evaluate_index(exprs: Sequence[Expr], shape: Shape) -> list[Array]:
    """Index expressions over `index.axes(shape)`, as arrays that broadcast to `shape`."""
    done: dict[Expr, Any] = dict(zip(index.axes(shape), np.indices(shape, np.int64, sparse=True)))
    for x in walk(exprs):
        args = [done[arg] for arg in x.args]
        if x.op == "constant":
            done[x] = x.attr
        elif x.op == "affine":
            done[x] = sum((arg * factor for arg, factor in zip(args, x.attr[0])), x.attr[1])
        elif x.op != "variable":
            done[x] = {"div": np.floor_divide, "mod": np.remainder}[x.op](args[0], x.attr)
    return [np.asarray(done[x], np.int64) for x in exprs]


def _view(node: Node, args: list[Array]) -> Array:
    (source,) = args
    if source.size == 0 or node.size == 0:
        return np.zeros(node.shape, source.dtype)
    if not views.is_padded(node) and not index.divisions(node.attr):
        return _strided(np.asarray(source), node)
    wanted = _evaluate_index(node.attr, node.shape)
    nearest = [np.clip(at, 0, size - 1) for at, size in zip(wanted, source.shape)]
    result = np.asarray(source[tuple(nearest)])
    for at, inside in zip(wanted, nearest):
        if (at != inside).any():
            result = np.where(at == inside, result, np.zeros((), source.dtype))
    return np.broadcast_to(result, node.shape)


def _strided(source: Array, view: Node) -> Array:
    """An affine view shares its source's memory, so the windows that a dynamic slice chooses from cost nothing."""
    parts = [index.terms(x) for x in view.attr]
    strides = [
        sum(steps.get(var, 0) * stride for (steps, _), stride in zip(parts, source.strides))
        for var in index.axes(view.shape)
    ]
    corner: Any = (*(slice(start, start + 1) for _, start in parts), ...)
    raw = source[corner].view(f"V{source.itemsize}")  # the array interface has no name for float8_e5m2
    return np.lib.stride_tricks.as_strided(raw, view.shape, strides, writeable=False).view(source.dtype)


def _update(node: Node, args: list[Array]) -> Array:
    result, value = np.array(args[0]), args[1]
    result[tuple(np.broadcast_to(at, value.shape) for at in _evaluate_index(node.attr, value.shape))] = value
    return result


def _gather(node: Node, args: list[Array]) -> Array:
    source, *positions = args
    return np.asarray(source[tuple(positions)])


def _put(node: Node, args: list[Array]) -> Array:
    target, value, keep, *positions = args
    result, keep = np.array(target), np.broadcast_to(keep, value.shape)
    result[tuple(np.asarray(x)[keep] for x in positions)] = np.asarray(value)[keep]
    return result


def _contract(node: Node, args: list[Array]) -> Array:
    a, b = (_widen(arg.astype(node.dtype.dtype, copy=False), node.dtype) for arg in args)
    return round_to(a @ b, node.dtype)


def _call_widened(function: Function, values: Sequence[Array]) -> list[Array]:
    """`function` on values whose floats are held, and stay, in double precision."""
    done = dict(zip(function.parameters, values))
    for node in walk(function.results):
        operands = [done[arg] for arg in node.args]
        if node.kind == "constant":
            done[node] = _widen(np.asarray(node.value), node.dtype)
        elif node.op in _NEEDS_OWN_DTYPE:
            narrowed = [round_to(operand, arg.dtype) for operand, arg in zip(operands, node.args)]
            done[node] = _widen(evaluate_map(node, narrowed), node.dtype)
        elif node.kind == "map":
            done[node] = _widen(_apply(node.op, operands), node.dtype)
    return [done[result] for result in function.results]


def _reduce(node: Node, args: list[Array]) -> list[Array]:
    """Join neighbours until one element is left, which keeps their order."""
    reduction, count = node.attr, node.attr.count
    args = [_widen(array, arg.dtype) for array, arg in zip(args, node.args)]
    identities, captures = args[count : 2 * count], args[2 * count :]
    axes = sorted(reduction.axes)
    length = math.prod(args[0].shape[axis] for axis in axes)
    rows = [np.moveaxis(x, axes, range(len(axes))).reshape(length, *node.shape) for x in args[:count]]
    rows = [np.concatenate([np.broadcast_to(first, (1, *node.shape)), x]) for first, x in zip(identities, rows)]
    while len(rows[0]) > 1:
        paired = len(rows[0]) // 2 * 2
        earlier, later = [x[0:paired:2] for x in rows], [x[1:paired:2] for x in rows]
        joined = _call_widened(reduction.combine, [*earlier, *later, *captures])
        rows = [np.concatenate([np.broadcast_to(y, earlier[0].shape), x[paired:]]) for y, x in zip(joined, rows)]
    return [x[0] for x in rows]


def _scan(node: Node, args: list[Array]) -> list[Array]:
    """Double each element's stretch until it reaches the start; with no operator, take each step."""
    scan, order = node.attr, slice(None, None, -1 if node.attr.reverse else 1)
    operands, initial, captures = scan.split([_widen(array, arg.dtype) for array, arg in zip(args, node.args)])
    operands = [np.moveaxis(x, scan.axis, 0)[order] for x in operands]

    def call(function: Function, shape: Shape, *values: Array) -> list[Array]:
        return [np.broadcast_to(x, shape) for x in _call_widened(function, [*values, *captures])]

    length, *row = shape = operands[0].shape
    if scan.operator is None:
        history = [initial]
        for position in range(length):
            history.append(call(scan.step, tuple(row), *history[-1], *(x[position] for x in operands)))
        states = [np.stack(each) for each in zip(*history[1:])]
    else:
        states = call(scan.operator.lift, shape, *operands)
        for distance in (1 << level for level in range((length - 1).bit_length())):
            earlier, later = [x[:-distance] for x in states], [x[distance:] for x in states]
            joined = call(scan.operator.combine, later[0].shape, *earlier, *later)
            states = [np.concatenate([x[:distance], y]) for x, y in zip(states, joined)]
        states = call(scan.operator.advance, shape, *initial, *states) if initial else states
    return [np.moveaxis(x[order], 0, scan.axis) for x in states]


def _scatter(node: Node, args: list[Array]) -> Array:
    target, rows, updates = args
    inside = (rows >= 0) & (rows < len(target))
    if node.attr.adds:
        total = np.array(_widen(target, node.dtype))
        (np.maximum if node.attr.atomic == "maximum" else np.add).at(
            total, rows[inside], _widen(updates[inside], node.dtype)
        )
        return round_to(total, node.dtype)
    result = np.array(target)
    changed, last = np.unique(rows[inside][::-1], return_index=True)
    result[changed] = updates[inside][::-1][last]
    return result


def _select(node: Node, args: list[Array]) -> Array:
    words, ranks = args
    return np.take_along_axis(np.sort(words, axis=1), np.hstack([ranks, ranks + 1]).clip(0, words.shape[1] - 1), 1)


def _loop(node: Node, args: list[Array]) -> list[Array]:
    """The rows of a batch take their steps together."""
    loop = in_lockstep(node.attr, tuple(x.shape for x in node.args[1:]))
    values = {x: np.reshape(value, x.shape) for x, value in zip(loop.captures, args[1:])}
    states = evaluate([x or graph.constant(0, y.dtype, y.shape) for x, y in zip(loop.initial, loop.states)], values)
    for step in range(int(args[0])):
        if loop.conditional and not states[-1]:
            break
        states = evaluate(loop.results, {**values, **dict(zip(loop.states, states)), loop.step: step})
    return states


def _external(node: Node, args: list[Array]) -> list[Array]:
    call = node.attr
    if isinstance(call, external.Callback):
        with np.errstate(**_NUMPYS_DEFAULTS):
            results = external.by_rows(call, call.function, [np.array(x) for x in args])
        return [np.array(x) for x in results]  # the function may write into the same arrays again
    if call.plain is None:
        raise DeviceError(call.lack("reference"))
    return external.by_rows(call, lambda row: evaluate(call.plain.results, dict(zip(call.plain.parameters, row))), args)


_RULES: dict[str, Callable[[Node, list[Any]], Any]] = {
    "constant": lambda node, args: np.broadcast_to(node.value, node.shape),
    "iota": lambda node, args: np.broadcast_to(_evaluate_index([node.attr], node.shape)[0], node.shape),
    "map": evaluate_map,
    "view": _view,
    "concat": lambda node, args: np.concatenate(args, axis=node.attr),
    "gather": _gather,
    "contract": _contract,
    "reduce": _reduce,
    "scan": _scan,
    "update": _update,
    "put": _put,
    "scatter": _scatter,
    "sort": lambda node, args: np.sort(args[0], axis=1),
    "select": _select,
    "loop": _loop,
    "external": _external,
    "pick": lambda node, args: round_to(args[0][node.attr], node.dtype),
}
