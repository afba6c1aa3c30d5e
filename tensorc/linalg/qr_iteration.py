"""The implicit QR iteration on a tridiagonal or a bidiagonal matrix whose largest element is about 1.

A sweep always starts at the top, and its rotations are identities until it comes to the block that has not converged.
So the matrices of a batch take the same elements at the same time, and each can have a SIMD lane.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import tensorc as tc

from .batches import Tensors
from .elements import positions, scaled

MOST_SWEEPS = 300
"""For one value, which mostly takes two or three."""


class Rotation(NamedTuple):
    """It maps a pair to (r, 0)."""

    c: tc.Tensor
    s: tc.Tensor
    r: tc.Tensor


class Band(NamedTuple):
    d: tc.Tensor
    e: tc.Tensor
    """`e[k]` joins `d[k - 1]` and `d[k]`."""
    vectors: Tensors
    """The matrices whose rows are rotated along."""


Sweep = Callable[[Band, tc.Tensor, tc.Tensor], Band]


def rotation(f: tc.Tensor, g: tc.Tensor) -> Rotation:
    """It is exactly the identity if `g` is zero."""
    r = tc.copysign(tc.hypot(f, g), f)
    is_identity = abs(g) < float(tc.finfo(g.dtype).smallest_normal)
    return Rotation(tc.where(is_identity, 1, f / r), tc.where(is_identity, 0, g / r), r)


def _rotated(rows: tc.Tensor, k: tc.Tensor, carried: tc.Tensor, by: Rotation) -> tc.Tensor:
    """Rotate row k, which is `carried`, with the next. It stores the first and returns the second."""
    following = rows[k + 1].copy()
    rows[k] = scaled(carried, by.c) + scaled(following, by.s)
    return scaled(following, by.c) - scaled(carried, by.s)


def _is_negligible(e: tc.Tensor, before: tc.Tensor, after: tc.Tensor) -> tc.Tensor:
    """Within a few roundings, below which a cluster's sweeps stall. So is NaN, which would never converge."""
    eps = float(tc.finfo(e.dtype).eps)
    return ~(abs(e) > 2 * eps * (abs(before) + abs(after) + eps))


def _diagonalised(band: Band, sweep: Sweep) -> Band:
    """Deflate from the bottom up. If that fails, or an element is not finite, the diagonal is NaN."""
    n = len(band.d)

    def has_converged(band: Band, last: tc.Tensor) -> tc.Tensor:
        return _is_negligible(band.e[last], band.d[last - 1], band.d[last])

    def deflate(number: tc.Tensor, band: Band) -> Band:
        last = n - 1 - number

        def iterate(state: tuple[Band, tc.Tensor]) -> tuple[Band, tc.Tensor]:
            (d, e, _), at = state[0], positions(band.d)
            splits = _is_negligible(e, tc.pad(d, (1, 0))[:-1], d) & (at < last)
            return sweep(state[0], tc.max(tc.where(splits, at, 0)), last), state[1] + 1

        start = band, tc.zeros((), dtype=tc.int64, device=band.d.device)
        found, _ = tc.while_loop(lambda x: ~has_converged(x[0], last) & (x[1] < MOST_SWEEPS), iterate, start)
        found.e[last] = tc.where(has_converged(found, last), 0 * found.e[last], tc.nan)
        return found

    d, e, vectors = tc.fori_loop(0, n - 1, deflate, band)
    return Band(tc.where(tc.all(tc.isfinite(d + e)), d, tc.nan), e, vectors)


def _tridiagonal_sweep(band: Band, first: tc.Tensor, last: tc.Tensor) -> Band:
    """Chase the bulge that Wilkinson's shift makes, from `first` to `last`."""
    half, corner = (band.d[last - 1] - band.d[last]) / 2, band.e[last]
    shift = tc.materialize(band.d[last] - corner * (corner / (half + tc.copysign(tc.hypot(half, corner), half))))

    def step(k: tc.Tensor, state: tuple[Band, Tensors, Tensors]) -> tuple[Band, Tensors, Tensors]:
        (d, e, vectors), (c, s, lead, moved), carried = state
        begins, own, below, after = k == first, d[k] - moved, e[k + 1], d[k + 1]
        by = rotation(tc.where(begins, own - shift, lead), tc.where(begins, below, s * below))
        turned = (after - own) * by.s + 2 * by.c * (c * below)
        d[k], e[k] = own + by.s * turned, tc.where(begins, 0, by.r)
        carried = tuple(_rotated(rows, k, row, by) for rows, row in zip(vectors, carried))
        return state[0], (by.c, by.s, by.c * turned - c * below, by.s * turned), carried

    zero = tc.zeros_like(shift)
    state = band, (zero + 1, zero, zero, zero), tuple(tc.materialize(rows[0]) for rows in band.vectors)
    band, (_, _, lead, moved), carried = tc.fori_loop(0, last, step, state)
    return _with_last(band, last, band.d[last] - moved, lead, carried)


def _bidiagonal_shift(band: Band, first: tc.Tensor, last: tc.Tensor) -> tc.Tensor:
    """The lesser singular value of the last 2 x 2 block. It is zero if a diagonal element is as good as zero."""
    sizes, at = abs(band.d), positions(band.d)
    a, b, corner = sizes[last - 1], sizes[last], band.e[last]
    greater = (tc.hypot(a + b, corner) + tc.hypot(a - b, corner)) / 2
    is_inside = (at >= first) & (at <= last)
    least = tc.min(tc.where(is_inside, sizes, tc.inf))
    most = tc.max(tc.where(is_inside, tc.maximum(sizes, tc.where(at > first, abs(band.e), 0)), 0))
    return tc.where(least > float(tc.finfo(a.dtype).eps) * most, a * (b / greater), 0)


def _bidiagonal_sweep(band: Band, first: tc.Tensor, last: tc.Tensor) -> Band:
    """Golub and Kahan's. With no shift it is Demmel and Kahan's, which deflates a zero on the diagonal at once."""
    shift = tc.materialize(_bidiagonal_shift(band, first, last))

    def step(k: tc.Tensor, state: tuple[Band, Tensors, Tensors]) -> tuple[Band, Tensors, Tensors]:
        (d, e, vectors), (c, s, lead, own, unrotated), carried = state
        begins, is_unshifted, beside, after = k == first, (shift == 0) & (k >= first), e[k + 1], d[k + 1]
        lead = tc.where(is_unshifted, unrotated, tc.where(begins, (own - shift) * (1 + shift / own), lead))
        right = rotation(lead, tc.where(begins | is_unshifted, beside, s * beside))
        left = rotation(right.c * own + right.s * (c * beside), right.s * after)
        above, unrotated = tc.where(is_unshifted, 0, right.c * (c * beside) - right.s * own), right.c * after
        d[k], e[k] = left.r, tc.where(begins, 0, tc.where(is_unshifted, s * right.r, right.r))
        carried = tuple(_rotated(rows, k, row, by) for rows, row, by in zip(vectors, carried, (left, right)))
        lead, own = left.c * above + left.s * unrotated, left.c * unrotated - left.s * above
        return state[0], (left.c, left.s, lead, own, unrotated), carried

    zero, top = tc.zeros_like(shift), tc.materialize(band.d[0])
    state = band, (zero + 1, zero, zero, top, top), tuple(tc.materialize(rows[0]) for rows in band.vectors)
    band, (_, _, lead, own, _), carried = tc.fori_loop(0, last, step, state)
    return _with_last(band, last, own, lead, carried)


def _with_last(band: Band, last: tc.Tensor, d: tc.Tensor, e: tc.Tensor, carried: Tensors) -> Band:
    """Store what a sweep still carries at its end."""
    band.d[last], band.e[last] = d, e
    for rows, row in zip(band.vectors, carried):
        rows[last] = row
    return band


def eigenvalues(band: Band) -> Band:
    """Of a symmetric tridiagonal matrix, in no order."""
    return _diagonalised(band, _tridiagonal_sweep)


def singular_values(band: Band) -> Band:
    """Of an upper bidiagonal matrix, in no order and with any signs. The left vectors come first."""
    return _diagonalised(band, _bidiagonal_sweep)


def ascending(values: tc.Tensor) -> tc.Tensor:
    """`argsort` of finite values, by selection: that is little beside the iteration, and stays in its kernel."""

    def select(left: tc.Tensor, _: None) -> tuple[tc.Tensor, tc.Tensor]:
        least = tc.argmin(left)
        return tc.where(positions(left) == least, tc.inf, left), least

    return tc.scan(select, values, length=len(values))[1]
