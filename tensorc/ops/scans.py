"""The cumulative sum and product."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .. import settings
from ..ir import graph, views
from ..ir.dtypes import DType
from ..ir.graph import AssociativeOperator, Function, Node, Scan
from ..tensor.errstate import raising
from ..tensor.promotion import promote
from ..tensor.tensor import Tensor, wrap
from .conversion import asarray, astype
from .creation import full
from .float_errors import check_accumulation
from .manipulation import concat, ravel
from .operands import as_axis
from .reductions import narrow, total_dtype
from .ufuncs import takes_out


def build_scan(scan: Scan, args: Sequence[Node]) -> Sequence[Node]:
    """The results of a scan node, or where the axis has one position or none, of what takes its place."""
    shape = args[0].shape
    if shape[scan.axis] > 1:
        return graph.scan(scan, args)
    operands, initial, captures = scan.split(args)
    if not initial:
        return operands
    kept = (*shape[: scan.axis], 1, *shape[scan.axis + 1 :])
    initial, captures = ([views.reshape(x, kept) if x.shape else x for x in each] for each in (initial, captures))
    spread = [views.broadcast(x, shape) for x in (*initial, *operands, *captures)]
    return [views.broadcast(x, shape) for x in scan.step(*spread)]


def _running(op: str, label: str, dtype: DType, axis: int, reverse: bool = False) -> Scan:
    pair = graph.argument(0, dtype), graph.argument(1, dtype)
    combine = Function(pair, (graph.elementwise(op, *pair, fast=settings.current().math == "fast"),))
    return Scan(
        label, axis, reverse, 1, False, combine, AssociativeOperator(Function(pair[:1], pair[:1]), combine, combine)
    )


def running_total(terms: Node, axis: int, reverse: bool = False) -> Node:
    return build_scan(_running("add", "cumsum", terms.dtype, axis, reverse), [terms])[0]


def _cumulative(
    name: str, label: str, identity: int, x: Any, axis: int | None, dtype: Any, include_initial: bool
) -> Tensor:
    x = asarray(x)
    if axis is None and x.ndim > 1:
        raise ValueError(f"{name}: shape {x.shape} has several axes, so say which with axis=")
    x = x if x.ndim else ravel(x)
    axis = as_axis(name, axis or 0, x.ndim)
    wanted: DType = total_dtype(x, dtype)
    terms = graph.cast(astype(x, wanted).node, wanted.accumulator)
    scan = _running("multiply" if identity else "add", label, terms.dtype, axis)
    result = wrap(narrow(build_scan(scan, [terms])[0], promote(wanted)), x.device)
    if raising():
        check_accumulation(label, result, [terms], lambda ones: running_total(ones, axis), multiplies=bool(identity))
    if include_initial:
        first = full((*x.shape[:axis], 1, *x.shape[axis + 1 :]), identity, dtype=result.dtype, device=x.device)
        result = concat([first, result], axis=axis)
    return result


@takes_out
def cumulative_sum(x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False) -> Tensor:
    """The sum up to each position of an axis, in the dtype that `sum` would have. `include_initial` puts 0 first."""
    return _cumulative("cumulative_sum", "cumsum", 0, x, axis, dtype, include_initial)


@takes_out
def cumulative_prod(x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False) -> Tensor:
    """The product up to each position of an axis. `include_initial` puts 1 first."""
    return _cumulative("cumulative_prod", "cumprod", 1, x, axis, dtype, include_initial)


@takes_out
def cumsum(x: Any, /, axis: int | None = None, dtype: Any = None) -> Tensor:
    """NumPy's `cumulative_sum`, which without an axis takes the elements as one row."""
    return cumulative_sum(ravel(x) if axis is None else x, axis=axis, dtype=dtype)


@takes_out
def cumprod(x: Any, /, axis: int | None = None, dtype: Any = None) -> Tensor:
    """NumPy's `cumulative_prod`, which without an axis takes the elements as one row."""
    return cumulative_prod(ravel(x) if axis is None else x, axis=axis, dtype=dtype)
