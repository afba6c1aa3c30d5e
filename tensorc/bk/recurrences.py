"""The diagonal of the inverse of a tridiagonal matrix, and its gradient, as two scans each.

The matrix has the diagonal d, and the products k of its opposite off-diagonal entries. Its leading minors follow
m[i] = d[i] m[i-1] - k[i-1] m[i-2], and its trailing ones the mirror image. G[i] is the minor before i times the one
after it, over the determinant. Nothing divides by a pivot, so zero pivots are no special case.

Every scan runs over all N positions and is read in place, so they fuse with each other and the maps around them.
"""

from __future__ import annotations

from typing import NamedTuple

import tensorc as tc

from .arithmetic import multiply_add, power_of_two, reciprocal, rescaled, times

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


def _minors(d: tc.Tensor, k: tc.Tensor, reverse: bool) -> Minors:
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


def _inflow(source: tc.Tensor, k: tc.Tensor, exponent: tc.Tensor, reverse: bool) -> tc.Tensor:
    """What arrives at each position, where `source + k * arriving` leaves it, in the square of the minors' scale."""

    def moved(x: tc.Tensor, old: tc.Tensor, new: tc.Tensor) -> tc.Tensor:
        ratio = power_of_two(new - old, x.dtype)
        return times(times(x, ratio), ratio)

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


class Solution(NamedTuple):
    diagonal: tc.Tensor
    leading: Minors
    trailing: Minors
    inverse_determinant: tc.Tensor
    """In the scale of the two minors together."""


def _couplings(k: tc.Tensor) -> Tensors:
    """For each position, the coupling to the one before it and to the one after it."""
    return tuple(tc.pad(k, [(0, 0)] * (k.ndim - 1) + [widths]) for widths in ((1, 0), (0, 1)))


def _solve(d: tc.Tensor, k: tc.Tensor) -> Solution:
    to_previous, to_next = _couplings(k)
    leading, trailing = _minors(d, to_previous, reverse=False), _minors(d, to_next, reverse=True)
    coupled = multiply_add(-d, trailing.before, trailing.through)
    inverse = reciprocal(multiply_add(leading.before, coupled, leading.through * trailing.before))
    return Solution(leading.before * (trailing.before * inverse), leading, trailing, inverse)


@tc.custom_vjp
def inverse_diagonal(d: tc.Tensor, k: tc.Tensor) -> tc.Tensor:
    """G for d of shape (..., N) and k of shape (..., N - 1), where `d` is complex if `k` is."""
    return _solve(d, k).diagonal


def _forward(d: tc.Tensor, k: tc.Tensor) -> tuple[tc.Tensor, Tensors]:
    return _solve(d, k).diagonal, (d, k)


def _backward(inputs: Tensors, cotangent: tc.Tensor) -> Tensors:
    """dG[j] / dd[i] is -G[j, i] G[i, j]: one scan sums that over the j after each i, and one over those before."""
    d, k = inputs
    _, leading, trailing, inverse = _solve(d, k)
    inverse = tc.where((cotangent == 0) & ~tc.isfinite(inverse), 0, inverse)  # a singular matrix that is not used
    diagonal, weight = leading.before * (trailing.before * inverse), cotangent.conj()
    to_previous, to_next = _couplings(k)
    for_d, for_k = weight * diagonal * diagonal, []
    for own, other, coupling, reverse in ((leading, trailing, to_next, True), (trailing, leading, to_previous, False)):
        ratio = other.before * inverse
        pull = own.before * _inflow(weight * ratio * ratio, coupling, own.exponent, reverse)
        for_d = multiply_add(times(coupling, own.before), pull, for_d)
        share = (own.through * pull).conj()
        for_k.append(share if k.dtype.kind == "c" else share.real)
    return -for_d.conj(), for_k[0][..., :-1] + for_k[1][..., 1:]


inverse_diagonal.defvjp(_forward, _backward)
