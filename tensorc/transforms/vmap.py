"""`vmap`: trace a function on one row, and give each node that depends on the row one more axis."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ..control.calls import callee
from ..errors import TraceError
from ..ir.batching import Batch
from ..ir.graph import Node
from ..ops.manipulation import moveaxis
from ..ops.operands import as_axis, common_device
from ..tensor import context
from ..tensor.checks import PASSED, report
from ..tensor.tensor import Tensor
from ..tracing import pytree
from ..tracing.once import traced_once
from . import markers, printing
from .capacity import growing
from .nodes import like
from .operands import as_results, as_tensor, name_of, objects_unchanged


def vmap(function: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """The function that applies `function` to each row of its arguments, and stacks the results.

    `in_axes` says which axis holds the rows, or None for what all rows share: one for all the arguments, or a tuple
    with one for each, which may be nested as the argument is. `out_axes` says where the rows go in the results.
    Keyword arguments are mapped over their first axis.

    >>> import tensorc as tc
    >>> tc.vmap(tc.dot, in_axes=(0, None))(tc.asarray([[1, 2], [3, 4]]), tc.asarray([1, 10])).tolist()
    [21, 43]
    """
    label = f"vmap of {name_of('vmap', function)}"

    @functools.wraps(function, updated=())
    @growing
    def mapped(*args: Any, **keywords: Any) -> Any:
        listed = isinstance(in_axes, (tuple, list)) and len(in_axes) == len(args)
        shared = {place: x for place, x in enumerate(args) if listed and in_axes[place] is None}
        device = common_device("vmap", pytree.reachable((args, keywords)))
        args = tuple(None if place in shared else x for place, x in enumerate(args))
        leaves, structure = pytree.flatten((args, keywords))
        axes = _axes(label, "in_axes", in_axes, args) + _axes(label, "in_axes", 0, keywords)
        values: dict[Node, Node] = {}
        with traced_once(label, [function, *shared.values()], device) as checks:
            for place, axis in enumerate(axes):
                if axis is not None:
                    x = as_tensor(f"{label}: a mapped argument", leaves[place], device)
                    rows = moveaxis(x, as_axis(f"{label}: in_axes, for shape {x.shape}", axis, x.ndim), 0).node
                    leaves[place] = Tensor(context.placeholder(rows.shape[1:], rows.dtype), device)
                    values[leaves[place].node] = rows
            size = _common_size(label, [rows.shape[0] for rows in values.values()])
            args, keywords = pytree.unflatten(structure, leaves)
            with objects_unchanged(label, (args, keywords)):
                returned = callee(function)(*(shared.get(place, x) for place, x in enumerate(args)), **keywords)
            if returned is None and any(type(x) is Tensor and x._cell.version for x in leaves):
                raise TraceError(f"{label} assigns into its row, which is a copy, and returns nothing; return the row")
            leaves, structure = pytree.flatten(returned)
            results = [as_tensor(f"{label}: a result", leaf, device) for leaf in leaves]
            stand_ins = {row: like(rows) for row, rows in values.items()}
            code = checks.code() if size else PASSED
            logs = printing.logged(checks) if size else []
            batch = Batch(size, stand_ins, [*(x.node for x in results), *logs, code])
            axes = _axes(label, "out_axes", out_axes, returned)
            nodes = [_stacked(label, batch, x, axis) for x, axis in zip(results, axes)]
        given = {stand_ins[row]: rows for row, rows in values.items()}
        *nodes, code = markers.substitute([*nodes, *map(batch.rows, logs), batch.done.get(code, code)], given)
        results = as_results(nodes[: len(results)], [x.device for x in results])
        report(code, checks.errors, device, results)
        printing.pass_on(nodes[len(results) :], device)
        return pytree.unflatten(structure, results)

    return mapped


def _axes(label: str, option: str, axes: Any, tree: Any) -> list[int | None]:
    found = pytree.align(axes, pytree.flatten(tree)[1], spreads=True)
    if found is None:
        raise ValueError(f"{label}: {option} {axes!r} is not nested like {pytree.describe(tree)}")
    if not all(axis is None or hasattr(axis, "__index__") for axis in found):
        raise TypeError(f"{label}: {option} holds integers and None, not {axes!r}")
    return found


def _common_size(label: str, sizes: list[int]) -> int:
    if not sizes:
        raise ValueError(f"{label}: no argument is mapped, so the number of rows is unknown")
    if len(set(sizes)) > 1:
        raise ValueError(f"{label}: the mapped axes have different sizes: {', '.join(map(str, sizes))}")
    return sizes[0]


def _stacked(label: str, batch: Batch, result: Tensor, axis: int | None) -> Node:
    if axis is not None:
        rows = Tensor(batch.rows(result.node), result.device)
        return moveaxis(rows, 0, as_axis(f"{label}: out_axes, for shape {rows.shape}", axis, rows.ndim)).node
    if result.node in batch.done:
        raise ValueError(f"{label}: out_axes is None for a result that differs from row to row")
    return result.node
