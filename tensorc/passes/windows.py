"""Lays out the sliding windows that a product reads, so that each of their taps is a plain matrix.

The source is copied once, with its padding, and with the channels last. A tap is then that copy, from a later line on.
So the product also takes the places whose windows cross an edge, and a view of its result drops them.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from ..ir import graph, index, views
from ..ir.graph import Node
from ..ir.index import Index
from ..ir.scalar import Expr
from ..ir.strided import ALIGNMENT, LINE_BYTES
from ..ir.walk import walk

_MOST_WASTE = 1.5


class _Slide(NamedTuple):
    """A window's place and its tap, which add up to one index of the source."""

    place: Expr
    tap: Expr
    dilation: int
    period: int
    """The copy's length along that axis. The padding after one line is that before the next."""

    @property
    def first_tap(self) -> Expr:
        """That which lies first in the source."""
        return index.literal(index.extent(self.tap) - 1 if self.dilation < 0 else 0)


def with_plain_taps(product: Node, side: int) -> Node | None:
    """If that operand is a view of windows, which take steps of one over whole lines of channels."""
    operand, count = product.args[side], product.shape[0]
    if operand.kind != "view":
        return None
    batch, *own = index.axes(operand.shape)
    outer, k = own[::-1] if side else own
    places, terms = (_digits(operand.attr, var, name) for var, name in ((outer, "#place"), (k, "#term")))
    at = index.substitute(operand.attr, {outer: _joined(places), k: _joined(terms)})
    slides = _slides(at, operand.args[0].shape, places, terms) if places and terms else None
    if not slides:
        return None
    channels = [var for var in terms if all(var is not x.tap for x in slides)]
    depth, periods = math.prod(map(index.extent, channels)), {x.place: x.period for x in slides}
    sides = [periods.get(var, index.extent(var)) for var in places]
    pitches = {var: math.prod(sides[axis + 1 :]) for axis, var in enumerate(places)}
    position, unit = index.flatten(places, tuple(sides)), ALIGNMENT // operand.dtype.itemsize
    length = math.ceil((position.bounds[1] + 1) / unit) * unit
    if depth * operand.dtype.itemsize % LINE_BYTES or length > _MOST_WASTE * index.extent(outer):
        return None

    shift = index.combine((x.tap, abs(x.dilation) * pitches[x.place]) for x in slides)
    sides[0] = math.ceil((length + shift.bounds[1]) / pitches[places[0]])
    shape = (count, *sides, *map(index.extent, channels))
    values = dict(zip((batch, *places, *channels), index.axes(shape))) | {x.tap: x.first_tap for x in slides}
    lines = views.reshape(
        graph.view(operand.args[0], index.substitute(at, values), shape), (count, math.prod(sides), depth)
    )
    copy = graph.elementwise("materialise", lines, dtype=operand.dtype)

    order = [*(x.tap for x in slides), *channels]
    _, line, term = index.axes(shape := (count, length, index.extent(k)))
    digits = dict(zip(order, index.unflatten(term, tuple(map(index.extent, order)))))
    moved, channel = index.substitute([shift, _joined(channels)], digits)
    taps = graph.view(copy, (batch, line + moved, channel), shape)
    digits |= {x.tap: x.first_tap - digits[x.tap] for x in slides if x.dilation < 0}
    other = views.permute(product.args[1 - side], (0, 1, 2) if side else (0, 2, 1))
    other = graph.view(other, (*index.axes(other.shape)[:2], *index.substitute([_joined(terms)], digits)), other.shape)

    a, b = (other, taps) if side else (taps, other)
    kept = list(index.axes(product.shape))
    found = dict(zip(places, index.unflatten(kept[1 + side], tuple(map(index.extent, places)))))
    (kept[1 + side],) = index.substitute([position], found)
    return graph.view(graph.contract(a, views.permute(b, (0, 2, 1))), tuple(kept), product.shape)


def _joined(digits: Sequence[Expr]) -> Expr:
    return index.flatten(digits, tuple(map(index.extent, digits)))


def _digits(at: Index, var: Expr, name: str) -> Index:
    """A variable for each of those into which `at` divides `var`, most significant first. None if they do not nest."""
    cuts = {1, index.extent(var)}
    for x in (x for x in walk(at) if x.op in ("div", "mod") and var in x.free):
        cuts.add(x.attr * (x.args[0].attr if x.args[0].op == "div" else 1))
    pairs = list(itertools.pairwise(sorted(cuts, reverse=True)))
    if any(high % low for high, low in pairs) or max(cuts) > index.extent(var):
        return ()
    return tuple(index.position(f"{name}{place}", high // low) for place, (high, low) in enumerate(pairs))


def _slides(at: Index, shape: Sequence[int], places: Index, terms: Index) -> list[_Slide] | None:
    """In the order of their places. None if an axis mixes places and terms in another way."""
    found = []
    for x, size in zip(at, shape):
        if x.free.isdisjoint(places) or x.free.isdisjoint(terms):
            continue
        steps = index.terms(x)[0]
        place, tap = (next((var for var in steps if var in own), None) for own in (places, terms))
        if place is None or tap is None or len(steps) > 2 or steps[place] != 1:
            return None
        if sum(not y.free.isdisjoint((place, tap)) for y in at) > 1:
            return None
        low, high = x.bounds
        shared = max(min(-low, high - size + 1), 0)
        found.append(_Slide(place, tap, steps[tap], max(high - low + 1 - shared, index.extent(place))))
    return sorted(found, key=lambda x: places.index(x.place))
