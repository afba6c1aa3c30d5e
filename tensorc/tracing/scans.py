"""Scans and reductions with a combine function of the user's own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..ir import graph, views
from ..ir.dtypes import DType
from ..ir.graph import AssociativeOperator, Function, Node, Reduction, Scan
from ..ir.index import Shape
from ..ir.ops import OPS
from ..ops.conversion import asarray
from ..ops.float_errors import check_accumulation, summed
from ..ops.operands import as_axes, as_axis, broadcast, common_device, require_broadcastable, tensors
from ..ops.reductions import narrow
from ..ops.scans import build_scan, running_total
from ..runtime.device import Device
from ..tensor.errstate import raising
from ..tensor.promotion import NUMBERS, promote, type_of
from ..tensor.tensor import Axes, wrap
from . import pytree
from .combine import Layout, Traced, Tracer

Code = Callable[..., Any]


def associative_scan(
    combine: Code,
    xs: Any,
    axis: int = -1,
    reverse: bool = False,
    *,
    init: Any = None,
    apply: Code | None = None,
    lift: Code | None = None,
    advance: Code | None = None,
) -> Any:
    """Every prefix of `xs` along an axis, joined by `combine(earlier, later)`. With `reverse`: flip, scan, flip.

    `xs` is a tensor or a pytree of them, which broadcast together. `combine` is elementwise and associative; it need
    not commute. `lift(x)` makes the elements that it joins, and `init` is an element that comes before them all.

    With `apply`, `init` is a state of any kind, and the result is the state after each `state = apply(state, x)`.
    Serial stretches use only `apply`. To pass over a stretch at once takes `advance(state, element)`. That is `apply`
    itself if there is no `lift`, and `combine` if a state is like an element; failing both, each row runs serially.

    >>> import tensorc as tc
    >>> a, b = tc.asarray([0.5, 0.5, 0.5]), tc.asarray([1.0, 2.0, 3.0])
    >>> compose = lambda f, g: (f[0] * g[0], g[0] * f[1] + g[1])
    >>> tc.associative_scan(compose, (a, b), init=8.0, apply=lambda h, x: x[0] * h + x[1]).tolist()
    [5.0, 4.5, 5.25]
    """
    name = "associative_scan"
    if (apply is not None and init is None) or (advance is not None and apply is None):
        raise TypeError(f"{name}: apply needs init, the state to start from, and advance needs apply")
    if lift and not apply:
        leaves, structure = pytree.flatten(xs)
        xs = lift(pytree.unflatten(structure, tensors(name, leaves)))
    operands, given, device = _operands(name, xs, init)
    shape = operands[0].shape
    axis = as_axis(name, axis, len(shape))
    row = shape[:axis] + shape[axis + 1 :]
    tracer = Tracer(name, [(*shape[:axis], 1, *shape[axis + 1 :]), row], device)
    lifted = tracer.trace("lift", lift if lift and apply else lambda x: x, [given])
    element = lifted.layout if lift and apply else given
    joined = tracer.trace("combine", combine, [element, element], element)
    if apply is None:
        state, step = element, joined
        advancing: Traced | None = joined
    else:
        state = _state_layout(init, element, promote(*given.dtypes))
        step, advancing = _steps(tracer, apply, lift, advance, (state, given), lifted, joined)
    initial = [] if init is None else _starts(name, init, state, shape, (axis,), device)
    operator = AssociativeOperator(*map(tracer.function, (lifted, joined, advancing))) if advancing else None
    scan = Scan("scan", axis, bool(reverse), len(operands), init is not None, tracer.function(step), operator)
    given_nodes = [*operands, *initial, *tracer.captures]
    results = _results(build_scan(scan, given_nodes), state, device)

    def total(*ones: Node) -> Node:
        rows = [views.reshape(x, (*shape[:axis], 1, *shape[axis + 1 :])) if x.shape else x for x in ones[scan.count :]]
        terms = summed([views.broadcast(x, shape) for x in (*ones[: scan.count], *rows)])
        return running_total(terms, axis, scan.reverse)

    for x in pytree.flatten(results)[0] if raising() else ():
        check_accumulation(name, x, given_nodes, total)
    return results


def _steps(
    tracer: Tracer,
    apply: Code,
    lift: Code | None,
    advance: Code | None,
    layouts: tuple[Layout, Layout],
    lifted: Traced,
    joined: Traced,
) -> tuple[Traced, Traced | None]:
    """What takes a state past one position, and what takes it past an element, if anything does."""
    state, element = layouts[0], lifted.layout
    try:
        step = tracer.trace("apply", apply, layouts, state)
    except (TypeError, ValueError, IndexError, KeyError) as error:
        if lift is None or advance is not None or element.structure == layouts[1].structure:
            raise
        try:  # it cannot take an x, so it is written for elements
            step = tracer.trace("apply", lambda before, x: apply(before, lift(x)), layouts, state)
        except (TypeError, ValueError, IndexError, KeyError):
            raise error from None
        advance = apply
    if advance is not None:
        return step, tracer.trace("advance", advance, [state, element], state)
    if lifted.results == lifted.parameters:
        return step, step
    alike = state.structure == element.structure and [x.accumulator for x in state.dtypes] == list(element.dtypes)
    return step, joined if alike else None


def _operands(name: str, xs: Any, init: Any) -> tuple[list[Node], Layout, Device]:
    """The leaves of `xs` at one shape, in the dtypes that they are accumulated in."""
    leaves, structure = pytree.flatten(xs)
    if not leaves:
        raise ValueError(f"{name} needs at least one tensor")
    device = common_device(name, [*leaves, *pytree.flatten(init)[0]])
    nodes = [x.node for x in tensors(name, [asarray(leaf, device=device) for leaf in leaves])]
    shape = broadcast(name, [node.shape for node in nodes])
    widened = [views.broadcast(graph.cast(node, node.dtype.accumulator), shape) for node in nodes]
    return widened, Layout(structure, tuple(node.dtype for node in nodes)), device


def _state_layout(init: Any, element: Layout, given: DType) -> Layout:
    """A Python number takes the dtype of its counterpart in an element, or else of all the element's parts together."""
    leaves, structure = pytree.flatten(init)
    like = element.dtypes if structure == element.structure else [promote(*element.dtypes)] * len(leaves)
    like = [given if dtype is given.accumulator else dtype for dtype in like]  # lift was traced on accumulators
    dtypes = [
        kind if isinstance(kind, DType) else promote(dtype, kind) for kind, dtype in zip(map(type_of, leaves), like)
    ]
    return Layout(structure, tuple(dtypes))


def _starts(name: str, init: Any, layout: Layout, shape: Shape, axes: Sequence[int], device: Device) -> list[Node]:
    """`init` as nodes that are 0-d or have the shape of the rows. One number stands for all the parts."""
    leaves = pytree.flatten(init)[0]
    if isinstance(init, dict) and layout.structure and set(init) == set(layout.structure[1]):
        leaves = pytree.flatten([init[key] for key in layout.structure[1]])[0]
    leaves = leaves * len(layout.dtypes) if isinstance(init, NUMBERS) else leaves
    if len(leaves) != len(layout.dtypes):
        raise TypeError(f"{name}: init has {len(leaves)} parts, and {layout} needs {len(layout.dtypes)}")
    row = tuple(size for axis, size in enumerate(shape) if axis not in axes)
    starts = []
    for leaf, dtype in zip(leaves, layout.dtypes):
        node = asarray(leaf, dtype.accumulator, device=device).node
        if len(node.shape) == len(shape) and all(node.shape[axis] == 1 for axis in axes):
            node = views.reshape(node, tuple(size for axis, size in enumerate(node.shape) if axis not in axes))
        require_broadcastable(f"{name}: init", node.shape, row)
        starts.append(views.broadcast(node, row) if node.shape else node)
    return starts


def _results(nodes: Sequence[Node], layout: Layout, device: Device) -> Any:
    results = [wrap(narrow(node, promote(dtype)), device) for node, dtype in zip(nodes, layout.dtypes)]
    return pytree.unflatten(layout.structure, results)


def reduce(combine: Code, xs: Any, init: Any, axis: Axes = -1, *, keepdims: bool = False) -> Any:
    """`xs` joined in order by `combine(earlier, later)`, which is elementwise and associative, and need not commute.

    `xs` is a tensor or a pytree of them, and `init` the identity: a scalar, or a pytree of them.

    >>> import tensorc as tc
    >>> digits = tc.asarray([4, 0, 7])
    >>> tc.reduce(lambda a, b: (a[0] * b[1] + b[0], a[1] * b[1]), (digits, 10), (0, 1))[0].item()
    407
    """
    operands, layout, device = _operands("reduce", xs, init)
    shape = operands[0].shape
    axes = tuple(sorted(as_axes("reduce", axis, len(shape))))
    kept = tuple(1 if place in axes else size for place, size in enumerate(shape))
    tracer = Tracer("reduce", [kept, tuple(size for place, size in enumerate(shape) if place not in axes)], device)
    function = tracer.function(tracer.trace("combine", combine, [layout, layout], layout))
    identities = _starts("reduce", init, layout, shape, axes, device)
    nodes = graph.reduce(Reduction("reduce", axes, function, commutes(function)), operands, identities, tracer.captures)
    results = _results([views.reshape(node, kept) if keepdims else node for node in nodes], layout, device)

    def total(*ones: Node) -> Node:
        terms = graph.reduce_with("add", "sum", summed(ones[: len(operands)]), axes, 0)
        return views.reshape(summed([terms, *ones[len(operands) :]]), kept if keepdims else terms.shape)

    for x in pytree.flatten(results)[0] if raising() else ():
        check_accumulation("reduce", x, [*operands, *identities, *tracer.captures], total)
    return results


def commutes(combine: Function) -> bool:
    """Whether each result is one commutative operation on the two values in its own place."""
    count = len(combine.results)
    return all(
        result.kind == "map"
        and (OPS[result.op].commutative or result.op in ("maximum", "minimum"))
        and set(result.args) == {earlier, later}
        for result, earlier, later in zip(combine.results, combine.parameters, combine.parameters[count:])
    )
