"""The two scans that all work on a tridiagonal matrix is made of: its minors, and linear recurrences in their scale.

The matrix has the diagonal d, and the products k of its opposite off-diagonal entries. Its leading minors follow
m[i] = d[i] m[i-1] - k[i-1] m[i-2], and its trailing ones the mirror image. Nothing divides by a pivot, so zero
pivots are no special case.

Every scan runs over all N positions and is read in place, so they fuse with each other and the maps around them.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import tensorc as tc

from .arithmetic import multiply_add, power_of_two, rescaled, times

Tensors = tuple[tc.Tensor, ...]


class Minors(NamedTuple):
    """From one end: the minors that stop short of a position and that take it in, both divided by 2^exponent."""

    before: tc.Tensor
    through: tc.Tensor
    exponent: tc.Tensor


class Transfer(NamedTuple):
    """The 2x2 matrix that takes `Minors` over a stretch, by columns, divided by 2^exponent."""

    left: Tensors
    right: Tensors
    exponent: tc.Tensor


def minors(d: tc.Tensor, k: tc.Tensor, reverse: bool) -> Minors:
    """`k` couples each position to the one that the scan met just before."""

    def step(state: Minors, entry: Tensors) -> Minors:
        d, k = entry
        pair, exponent = rescaled([state.through, multiply_add(d, state.through, times(-k, state.before))])
        return Minors(pair[0], pair[1], state.exponent + exponent)

    def lift(entry: Tensors) -> Transfer:
        d, k = entry
        (k, one, d), exponent = rescaled([-k, tc.ones_like(d.real), d], large=True)
        return Transfer((tc.zeros_like(d), k.astype(d.dtype)), (one.astype(d.dtype), d), exponent)

    def combine(earlier: Transfer, later: Transfer) -> Transfer:
        entries, exponent = rescaled([*_product(later, earlier.left), *_product(later, earlier.right)], large=True)
        return Transfer(tuple(entries[:2]), tuple(entries[2:]), earlier.exponent + later.exponent + exponent)

    def advance(state: Minors, matrix: Transfer) -> Minors:
        pair, exponent = rescaled(_product(matrix, state[:2]))
        return Minors(pair[0], pair[1], state.exponent + matrix.exponent + exponent)

    start = Minors(_constant(0, d), _constant(1, d), tc.asarray(0, tc.int32, device=d.device))
    found: Minors = tc.associative_scan(
        combine, (d, k), -1, reverse, init=start, apply=step, lift=lift, advance=advance
    )
    return found


def _product(matrix: Transfer, column: Tensors) -> list[tc.Tensor]:
    return [multiply_add(left, column[0], right * column[1]) for left, right in zip(matrix.left, matrix.right)]


def _constant(value: int, like: tc.Tensor) -> tc.Tensor:
    return tc.asarray(value, like.dtype, device=like.device)


class Inflow(NamedTuple):
    """A linear recurrence, in the scale of the minors at a position: what arrives there, and what leaves."""

    arriving: tc.Tensor
    leaving: tc.Tensor
    exponent: tc.Tensor


class Passage(NamedTuple):
    """A stretch: `gain * x + offset` arrives at its last position if x arrives at its first."""

    gain: tc.Tensor
    offset: tc.Tensor
    first_exponent: tc.Tensor
    last: Tensors
    """The source, coupling and exponent there."""


def inflow(source: tc.Tensor, k: tc.Tensor, exponent: tc.Tensor, power: int, reverse: bool) -> tc.Tensor:
    """What arrives at each position, where `source + k * arriving` leaves it. All are times 2^(power * exponent)."""

    def moved(x: tc.Tensor, old: tc.Tensor, new: tc.Tensor) -> tc.Tensor:
        ratio = power_of_two(new - old if power > 0 else old - new, x.dtype)
        return functools.reduce(times, [ratio] * abs(power), x)

    def visit(arriving: tc.Tensor, entry: Tensors) -> Inflow:
        source, k, exponent = entry
        return Inflow(arriving, multiply_add(k, arriving, source), exponent)

    def step(state: Inflow, entry: Tensors) -> Inflow:
        return visit(moved(state.leaving, state.exponent, entry[2]), entry)

    def lift(entry: Tensors) -> Passage:
        source, k, exponent = entry
        return Passage(tc.ones_like(k), tc.zeros_like(source), exponent, entry)

    def advance(state: Inflow, stretch: Passage) -> Inflow:
        entering = moved(state.leaving, state.exponent, stretch.first_exponent)
        return visit(multiply_add(stretch.gain, entering, stretch.offset), stretch.last)

    def combine(earlier: Passage, later: Passage) -> Passage:
        _, k, exponent = earlier.last
        gain = later.gain * moved(k, exponent, later.first_exponent) * earlier.gain
        offset = advance(visit(earlier.offset, earlier.last), later).arriving
        return Passage(gain, offset, earlier.first_exponent, later.last)

    start = Inflow(_constant(0, source), _constant(0, source), _constant(0, exponent))
    entries = source, k, exponent
    found: Inflow = tc.associative_scan(
        combine, entries, -1, reverse, init=start, apply=step, lift=lift, advance=advance
    )
    return found.arriving
