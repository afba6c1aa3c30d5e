"""Stacks whose pieces have most of their work in common, as a butterfly's do.

Choosing a piece for each element would do that work again for each. So the axis of the stack is unrolled, and one
element of the group stores every piece.
"""

from __future__ import annotations

import itertools

from ..ir import index
from ..ir.builders import beneath_reshapes
from ..ir.graph import Node
from ..ir.nest import trips
from ..ir.partition import Group, split_point, variables
from ..ir.walk import walk

MOST_COPIES = 16
"""The complex numbers that one element may store, or pairs of real ones. More would not stay in registers."""


def is_stack(node: Node) -> bool:
    return node.kind == "concat" and len(node.args) == node.shape[node.attr] <= MOST_COPIES


def mixes(stack: Node) -> bool:
    """Whether each piece is computed from as many slices of one tensor, or each of two from one complex number."""
    first, *others = (set(walk([beneath_reshapes(x)], stop=lambda x: x.kind != "map")) for x in stack.args)
    common = [x for x in first.intersection(*others) if x.size == stack.args[0].size]
    if len(stack.args) == 2:
        return stack.dtype.kind == "f" and any(x.dtype.kind == "c" for x in common)
    slices = [x for x in common if x.kind == "view" and x.size < x.args[0].size]
    return len(slices) == len(stack.args) and len({x.args[0] for x in slices}) == 1


def unroll(group: Group, stack: Node) -> bool:
    """Have the group read `stack` only at constant places along its axis, if it is a map and that can be."""
    is_map = group.is_open or group.copies > 1
    if not is_map or any(root.scatters for root in group.roots):
        return False
    while found := split_point([at[stack.attr] for at in group.reads[stack]], group.axes):
        group.split(*found)
    places = tuple(at[stack.attr] for at in group.reads[stack])
    unrolled = [var for var in group.axes if var in variables(places)]
    room = 2 * MOST_COPIES // group.roots[0].node.dtype.parts // group.copies
    if variables(places) != set(unrolled) or trips(unrolled) > min(len(stack.args), room):
        return False
    if not unrolled:
        return True
    numbers = itertools.product(*(range(index.extent(var)) for var in unrolled))
    copies = [dict(zip(unrolled, map(index.literal, each))) for each in numbers]
    group.axes = [var for var in group.axes if var not in unrolled]
    group.roots = [root.renamed(values) for values in copies for root in group.roots]
    for node, uses in group.reads.items():
        group.reads[node] = {
            index.substitute(at, values): max(count // len(copies), 1)
            for values in copies
            for at, count in uses.items()
        }
    group.copies, group.closed = group.copies * len(copies), True
    return True
