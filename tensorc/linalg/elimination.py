"""The LU and Cholesky factors of one matrix. A large one is right-looking, by blocks."""

from __future__ import annotations

from typing import NamedTuple

import tensorc as tc

from .batches import BLOCK, Tensors, blocks_of, padded_by_identity, panels_of
from .elements import adjoint, conj, magnitude, positions
from .substitution import substitute


class LU(NamedTuple):
    """`a[order] = L @ U`."""

    factors: tc.Tensor
    """U, and below it L without its diagonal of ones."""
    order: tc.Tensor
    is_odd: tc.Tensor
    """The parity of that permutation."""

    def solve(self, b: tc.Tensor) -> tc.Tensor:
        ordered = tc.take(b, self.order, axis=0, mode="clip")
        return substitute(self.factors, substitute(self.factors, ordered, lower=True, unit=True), lower=False)


def lu(a: tc.Tensor) -> LU:
    """With partial pivoting. A singular matrix leaves a zero on the diagonal of U."""
    if len(a) > BLOCK:
        return _lu_by_blocks(a)
    columns, order, _, is_odd = _lu_of_panel(a.T, 0)
    return LU(columns.T, order, is_odd)


def _lu_of_panel(columns: tc.Tensor, start: tc.Tensor | int) -> Tensors:
    """Eliminate in columns whose diagonal begins at row `start`. It also returns the row that each pivot came from."""

    def step(j: tc.Tensor, state: Tensors) -> Tensors:
        columns, order, pivots, is_odd = state
        k = start + j
        pivots[j] = p = tc.clip(k + magnitude(columns[j])[k:].argmax(), 0, last)
        row = tc.materialize(columns[:, p])
        columns[:, p] = columns[:, k]
        columns[:, k] = row
        order[k], order[p] = order[p], order[k]
        multipliers = columns[j] / tc.where(row[j] == 0, 1, row[j])
        columns[j, k + 1 :] = multipliers[k + 1 :]
        columns[j + 1 :, k + 1 :] -= row[j + 1 :, None] * multipliers[k + 1 :]
        return columns, order, pivots, is_odd ^ (p != k)

    last, order = columns.shape[1] - 1, positions(columns)
    state = columns, order, order[: len(columns)], tc.zeros((), dtype=tc.bool, device=columns.device)
    return tuple(tc.fori_loop(0, len(columns), step, state))


def _lu_by_blocks(a: tc.Tensor) -> LU:
    n, (count, side) = len(a), panels_of(a)

    def step(number: tc.Tensor, state: LU) -> LU:
        a, start = state.factors, number * side
        block, later = slice(start, start + side), slice(start + side, None)
        columns, order, pivots, is_odd = _lu_of_panel(_transposed(tc.materialize(a[:, block])), start)
        panel = _transposed(columns)
        moved = tc.concat([positions(a)[block], pivots])
        rows = tc.take(a, tc.take(order, moved, mode="clip"), axis=0, mode="clip")
        a = tc.scatter(a, moved, rows, unique=True, mode="drop")
        upper = tc.materialize(substitute(panel[block], rows[:side], lower=True, unit=True))
        a[:, block] = panel
        a[block, later] = upper[:, later]
        a[later, later] -= panel[later] @ upper[:, later]
        return LU(a, tc.take(state.order, order, mode="clip"), state.is_odd ^ is_odd)

    whole = padded_by_identity(a, count * side)
    found = tc.fori_loop(0, count, step, LU(whole, positions(whole), tc.zeros((), dtype=tc.bool, device=a.device)))
    return LU(found.factors[:n, :n], found.order[:n], found.is_odd)


def _transposed(x: tc.Tensor) -> tc.Tensor:
    return tc.materialize(x.T)


def cholesky(a: tc.Tensor) -> Tensors:
    """L, from the lower triangle, and whether the matrix is not positive definite. Above L lies anything."""
    if len(a) > BLOCK:
        return _cholesky_by_blocks(a)

    def step(k: tc.Tensor, state: Tensors) -> Tensors:
        a, has_failed = state
        pivot = (a[k, k] - a[k, :k] @ conj(a[k, :k])).real
        root = tc.sqrt(pivot)
        a[k + 1 :, k] = (a[k + 1 :, k] - a[k + 1 :, :k] @ conj(a[k, :k])) * (1 / root)
        a[k, k] = root
        return a, has_failed | (pivot <= 0)

    return tuple(tc.fori_loop(0, len(a), step, (a, tc.zeros((), dtype=tc.bool, device=a.device))))


def _cholesky_by_blocks(a: tc.Tensor) -> Tensors:
    """It works on the transpose, in which a panel is contiguous."""
    n, (count, side) = len(a), blocks_of(len(a))

    def step(number: tc.Tensor, state: Tensors) -> Tensors:
        (a, has_failed), start = state, number * side
        block, later = slice(start, start + side), slice(start + side, None)
        corner, fails = cholesky(a[block, block].T)
        upper = tc.materialize(substitute(conj(corner), a[block], lower=True))
        a[block] = upper
        a[block, block] = corner.T
        a[later, later] -= adjoint(upper[:, later]) @ upper[:, later]
        return a, has_failed | fails

    state = padded_by_identity(a.T, count * side), tc.zeros((), dtype=tc.bool, device=a.device)
    factor, has_failed = tc.fori_loop(0, count, step, state)
    return factor[:n, :n].T, has_failed
