"""Scatters that add, in forms that many threads can share and whose bits still do not depend on timing.

A CPU gives each stretch of the updates a copy of the target. A GPU adds integers by atomic operations, since their sums
are the same in any order, and adds floats as integers: in fixed point, below the greatest term of each sum.
"""

from __future__ import annotations

import functools
import math
from typing import Any

from ..ir import graph, index, views
from ..ir.builders import before_widening, compare, expand, is_below, size_node, where
from ..ir.dtypes import DType, float64, int32, int64, uint32, uint64
from ..ir.graph import Loop, Node, Scatter, cast, elementwise

_SPREAD = 1 << 17
"""Sums among which a GPU's threads seldom meet."""
_TERMS_A_COPY = 64
MOST_TERMS = 1 << 30
"""Of a sum in fixed point."""
_FRACTION_BITS, _BIAS = 52, 1023
"""Of a float64."""

add, subtract, multiply = (functools.partial(elementwise, op) for op in ("add", "subtract", "multiply"))


def in_stretches(target: Node, rows: Node, updates: Node, parts: int, dtype: DType) -> Node:
    """A loop of one step has a row for each stretch, which adds up its own updates in `dtype`."""
    (size, columns), length = target.shape, math.ceil(rows.size / parts)
    narrow = before_widening(rows, int32) or where(is_below(rows, size), rows, graph.constant(-1, int64))
    inverted = elementwise("bitwise_invert", cast(narrow, int32) if size < 2**31 else narrow)  # so padding is dropped
    inverted = views.window(inverted, [range(parts * length)])
    given = [views.reshape(inverted, (parts, length))]
    if updates.kind != "constant":
        padded = views.window(updates, [range(parts * length), range(columns)])
        given.append(views.reshape(padded, (parts, length, columns)))
    step, sums = graph.argument(0, int64), graph.argument(1, dtype, target.shape)
    captures = tuple(graph.argument(place, x.dtype, x.shape[1:]) for place, x in enumerate(given, 2))
    terms = captures[1] if len(given) > 1 else expand(updates, (), (length, columns))
    own_rows = cast(elementwise("bitwise_invert", captures[0]), int64)
    added = graph.scatter(Scatter(adds=True), sums, own_rows, cast(terms, dtype))
    loop = Loop(step, (sums,), captures, (_zero(dtype, target.shape),), (added,), batch=(parts,), resident=True)
    copies = graph.pick(graph.loop(loop, graph.constant(1, int64), given), 0)
    total = graph.reduce_with("add", "sum", copies, (0,), _zero(dtype, ()).value)
    return cast(add(cast(target, dtype), total), target.dtype)


def _zero(dtype: DType, shape: index.Shape) -> Node:
    """The one that changes no sum."""
    return graph.constant({"f": -0.0, "c": complex(-0.0, -0.0)}.get(dtype.kind, 0), dtype, shape)


def by_atomics(target: Node, rows: Node, updates: Node) -> Node:
    """Of 32- or 64-bit numbers. Floats are added in an order that changes from run to run."""
    if _copies(target.size, rows.size) == 1:
        return graph.scatter(Scatter(adds=True, atomic="add"), target, rows, updates)
    return add(target, _combined("add", rows, updates, target.shape[0]))


def _copies(sums: int, terms: int) -> int:
    return 1 << max(min(_SPREAD // sums, terms // _TERMS_A_COPY), 1).bit_length() - 1


def _combined(op: str, rows: Node, terms: Node, size: int) -> Node:
    """Each row's terms, from zero. Where the rows are few, neighbouring threads take different copies of them."""
    columns = terms.shape[1]
    copies, zero = _copies(size * columns, rows.size), _zero(terms.dtype, ()).value
    if copies > 1:
        start = graph.iota(index.axes(rows.shape)[0] % copies * size, rows.shape)
        rows = where(is_below(rows, size), add(rows, start), graph.constant(-1, int64))
    found = graph.scatter(Scatter(adds=True, atomic=op), _zero(terms.dtype, (copies * size, columns)), rows, terms)
    return graph.reduce_with(op, op, views.reshape(found, (copies, size, columns)), (0,), zero) if copies > 1 else found


def in_fixed_point(target: Node, rows: Node, updates: Node) -> Node:
    """Real floats, as int64 limbs. Even if all terms of a sum round one way, it loses only an ulp of the greatest."""
    (size, columns), count_bits = target.shape, (rows.size - 1).bit_length()
    width = 62 - count_bits
    limbs = math.ceil(((_FRACTION_BITS if target.dtype is float64 else 23) + count_bits) / width)
    greatest, shape = _combined("maximum", rows, _magnitude(cast(updates, float64)), size), (*updates.shape, limbs)
    own_rows = expand(rows, (1, 2), shape)
    own = graph.gather(greatest, [where(is_below(own_rows, size), own_rows), views.positions(shape, 1)], trusted=True)
    pieces = _as_limbs(cast(expand(updates, (2,), shape), float64), own, width)
    sums = _combined("add", rows, views.reshape(pieces, (rows.size, columns * limbs)), size)
    parts = [views.window(sums, [range(size), range(limb, columns * limbs, limbs)]) for limb in range(limbs)]
    total = cast(add(cast(target, float64), _from_limbs(parts, greatest, width)), target.dtype)
    return where(compare("equal", greatest, 0), target, total)


def _with(op: str, x: Node, number: Any) -> Node:
    return elementwise(op, x, graph.constant(number, x.dtype))


def _magnitude(terms: Node) -> Node:
    """The high bits of each. Only -0.0, which changes no sum, has 0."""
    bits = cast(terms, uint64, "bitcast")
    high = _with("bitwise_and", cast(_with("bitwise_right_shift", bits, 32), uint32), 2**31 - 1)
    return elementwise("bitwise_or", high, cast(compare("not_equal", bits, 2**63), uint32))


def _exponent(magnitude: Node) -> Node:
    """It and its opposite are both those of normal numbers."""
    biased = _with("bitwise_right_shift", cast(magnitude, int32), _FRACTION_BITS - 32)
    return _with("subtract", _with("minimum", _with("maximum", biased, 1), 2 * _BIAS - 1), _BIAS)


def _is_finite(magnitude: Node) -> Node:
    return compare("less", magnitude, 2 * _BIAS + 1 << _FRACTION_BITS - 32)


def _scaled(x: Node, exponent: Node | int) -> Node:
    """`x` times a power of two. An int is an argument of the kernel."""
    wide = size_node(exponent) if isinstance(exponent, int) else cast(exponent, int64)
    return multiply(x, cast(_with("bitwise_left_shift", _with("add", wide, _BIAS), _FRACTION_BITS), float64, "bitcast"))


def _as_limbs(terms: Node, greatest: Node, width: int) -> Node:
    """Along a last axis, over which the terms repeat.

    A sum that is not finite counts its infinities instead, those of each sign in one half of a limb. NaN is both.
    """
    is_finite, places = _is_finite(greatest), views.positions(terms.shape, 2)
    rest = where(is_finite, _scaled(_scaled(terms, elementwise("negative", _exponent(greatest))), width - 2))
    for earlier in range(terms.shape[2] - 1):
        lower = _scaled(subtract(rest, elementwise("round", rest)), width)
        rest = where(compare("less_equal", places, earlier), rest, lower)
    is_low, is_high = compare("less", terms, math.inf), elementwise("less", graph.constant(-math.inf, float64), terms)
    plus, minus = (cast(elementwise("bitwise_invert", x), int64) for x in (is_low, is_high))
    return where(is_finite, cast(elementwise("round", rest), int64), add(plus, _with("bitwise_left_shift", minus, 32)))


def _from_limbs(limbs: list[Node], greatest: Node, width: int) -> Node:
    total = cast(limbs[-1], float64)
    for limb in reversed(limbs[:-1]):
        total = add(cast(limb, float64), _scaled(total, -width))
    halves = _with("bitwise_and", limbs[0], 2**32 - 1), _with("bitwise_right_shift", limbs[0], 32)
    plus, minus = (where(compare("not_equal", x, 0), graph.constant(math.inf, float64)) for x in halves)
    return where(_is_finite(greatest), _scaled(_scaled(total, 2 - width), _exponent(greatest)), subtract(plus, minus))
