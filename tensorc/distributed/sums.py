"""Sums over numbered parts, by a binary tree that does not depend on which rank has which part.

A subtree belongs to the rank that has its first part. So a rank sends each of its finished subtrees to an earlier one.
"""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable

import numpy as np

import tensorc as tc

from . import messages, rows, world

Terms = list[tc.Tensor]
Subtrees = dict[tuple[int, int], Terms]
"""The totals, by their first part and their span, which is a power of two."""


def own_subtrees(count: int, term: Callable[[int], Terms]) -> Subtrees:
    """All that this rank can add up alone. It holds a few totals at a time, however many parts it has."""
    own, found = rows.share(count), Subtrees()
    for part in range(own.start, own.stop):
        first, span, total = part, 1, term(part)
        while first & span and (first - span, span) in found:
            first, span, total = first - span, 2 * span, _added(found.pop((first - span, span)), total)
        found[first, span] = total
    return found


def summed(count: int, own: Subtrees, like: Terms) -> Terms:
    """The total of all parts, on every rank."""
    ends, root = list(itertools.accumulate(rows.lengths(count))), 1 << (count - 1).bit_length()

    def owner(part: int) -> int:
        return bisect.bisect(ends, part)

    def subtree(first: int, span: int) -> Terms:
        if owner(first) != world.rank():
            return _as_tensors(messages.received(like, owner(first)), like)
        if (first, span) in own:
            return own.pop((first, span))
        left, middle = subtree(first, span // 2), first + span // 2
        return _added(left, subtree(middle, span // 2)) if middle < count else left

    mine = rows.share(count)
    for first in range(max(mine.start, 1), mine.stop):
        span = first & -first
        if first - span < mine.start:
            messages.send([np.asarray(x) for x in subtree(first, span)], owner(first - span))
    if world.size() == 1:
        return subtree(0, root)
    totals = [np.empty(x.shape, x.dtype) for x in like] if world.rank() else [x.numpy() for x in subtree(0, root)]
    messages.from_first(totals)
    return _as_tensors(totals, like)


@tc.jit
def _added(left: Terms, right: Terms) -> Terms:
    return [a + b for a, b in zip(left, right)]


def _as_tensors(arrays: list[messages.Array], like: Terms) -> Terms:
    return [tc.asarray(x, device=other.device) for x, other in zip(arrays, like)]
