"""Reads and writes whose positions follow from a step, as views, updates and runs once that step is an axis."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir import graph, updates, views
from ..ir.extents import ALWAYS, both, guarded
from ..ir.graph import Node
from ..ir.scalar import Expr
from ..ir.walk import walk
from ..tensor import context
from ..tensor.linear import linear
from .conditions import negated, selected


def as_two_runs(read: Node, step: Node) -> Node | None:
    """A read of `x[step + k]`, which may count from the end, as one read for each case: neither gathers."""
    if read.kind != "gather" or not read.attr or read.shape or read.args[-1].op != "guarded":
        return None
    source, *before, last = read.args
    inside, position, _ = last.args
    if position.op != "where" or any(linear(x).terms.get(step) != 1 for x in position.args[1:]):
        return None
    wraps, *cases = position.args
    masks = both(inside, wraps), both(inside, negated(wraps))
    return selected(wraps, *(graph.gather(source, [*before, guarded(*x)], True) for x in zip(masks, cases)))


def _as_index(position: Node, size: int) -> Expr | None:
    found = linear(position).as_index()
    return found if found is not None and found.bounds[0] >= 0 and found.bounds[1] < size else None


def simplest_read(source: Node, positions: Sequence[Node]) -> Node:
    at = [_as_index(x, size) for x, size in zip(positions, source.shape)]
    if all(x is not None for x in at):
        return views.reindex(source, tuple(at), positions[0].shape)  # type: ignore[arg-type]
    return graph.gather(source, [x if y is None else graph.iota(y, x.shape) for x, y in zip(positions, at)], True)


def _simplest_write(put: Node) -> Node:
    """Outside other control flow, a region that is known is an update, which fuses."""
    target, value, keep, *positions = put.args
    at = [_as_index(x, size) for x, size in zip(positions, target.shape)]
    is_known = keep is ALWAYS and put.attr.unique and all(x is not None for x in at)
    if is_known and (value.size == target.size or not context.is_captured()):
        return updates.updated(target, value, tuple(at))  # type: ignore[arg-type]
    return graph.put(
        target, value, keep, [x if y is None else graph.iota(y, x.shape) for x, y in zip(positions, at)], put.attr
    )


def with_views(roots: Sequence[Node], since: int) -> list[Node]:
    """Positions that were computed from the step are plain indices now."""
    done: dict[Node, Node] = {}
    for x in walk(roots, stop=lambda x: x.serial < since):
        new = x if x.serial < since else graph.rebuild(x, tuple(done[arg] for arg in x.args))
        if x.serial > since and x.kind == "gather" and x.attr:
            new = simplest_read(new.args[0], new.args[1:])
        elif x.serial > since and x.kind == "put":
            new = _simplest_write(new)
        done[x], new.origin = new, new.origin or x.origin
    return [done[x] for x in roots]
