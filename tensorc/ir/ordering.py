"""Stable orders, in terms of the one primitive that sorts unsigned words."""

from __future__ import annotations

from . import graph, index, views
from .builders import size_node
from .dtypes import DType, int64, uint32, uint64
from .graph import Node, Scatter, cast, elementwise


def word_of(bits: int) -> DType:
    return uint32 if bits <= 32 else uint64


def along_rows(rows: Node, positions: Node) -> Node:
    """Each row's elements at its own int64 positions, which are in range."""
    return graph.gather(rows, [views.positions(positions.shape, 0), positions], trusted=True)


def permuted(rows: Node, places: Node) -> Node:
    """Each row's elements put at their places in it, no two of which are the same."""
    shape, column = rows.shape, (rows.size, 1)
    flat = elementwise("add", graph.iota(index.axes(shape)[0] * shape[1], shape), cast(places, int64))
    attr, blank = Scatter(adds=False, unique=True, covers=True), graph.constant(0, rows.dtype, column)
    moved = graph.scatter(attr, blank, views.reshape(flat, column[:1]), views.reshape(rows, column))
    return views.reshape(moved, shape)


def stable_order(keys: Node, bits: int) -> Node:
    """The int64 positions that sort each row of unsigned keys, of which so many low bits can be set.

    A word holds a position, and above it as much of a key as fits. Longer keys take another sort for their higher bits.
    """
    places = views.positions(keys.shape, 1)
    position_bits = (keys.shape[1] - 1).bit_length()
    word, order = word_of(bits + position_bits), places
    shift, mask = (cast(size_node(x), word) for x in (position_bits, (1 << position_bits) - 1))
    for done in range(0, bits, word.bits - position_bits):
        part = cast(along_rows(keys, order) if done else keys, word)
        part = elementwise("bitwise_right_shift", part, cast(size_node(done), word)) if done else part
        words = elementwise("bitwise_or", elementwise("bitwise_left_shift", part, shift), cast(places, word))
        found = cast(elementwise("bitwise_and", graph.sort(words), mask), int64)
        order = along_rows(order, found) if done else found
    return order
