"""Gauss-Jordan elimination of one small matrix, with partial pivoting."""

from __future__ import annotations

import tensorc as tc

from .arithmetic import magnitude, multiply_add, reciprocal
from .recurrences import Tensors


@tc.custom_vjp
def eliminator(panel: tc.Tensor) -> Tensors:
    """The square E for which `E @ panel` is the identity above zeros, and whether the columns are independent.

    Of a square matrix that is the inverse. It is finite either way, so it puts no NaN in a gradient.
    """
    height, width = panel.shape
    rows = tc.arange(height, dtype=tc.int32, device=panel.device)

    def clear_column(j: tc.Tensor, state: Tensors) -> Tensors:
        """In place: a cleared column holds one of E. No row moves, and `places` says which pivot each one gave."""
        work, places, is_regular = state
        j, column = j.astype(tc.int32), tc.materialize(work[:, j].copy())
        sizes = tc.where(places < j, -1, magnitude(column))
        p, is_regular = sizes.argmax().astype(tc.int32), is_regular & (sizes.max() > 0)
        work[:, j] = is_pivot = tc.materialize(rows == p)
        pivot, row = (tc.take(x, p, axis=0, mode="clip") for x in (column, work))
        row = tc.materialize(row * reciprocal(tc.where(pivot == 0, 1, pivot)))
        work = tc.where(is_pivot[:, None], row, multiply_add(-column[:, None], row, work))
        return work, tc.where(is_pivot, j, places), is_regular

    start = panel, tc.full_like(rows, height), tc.ones((), dtype=tc.bool, device=panel.device)
    work, places, is_regular = tc.fori_loop(0, width, clear_column, start)
    if height > width:
        places = tc.where(places < width, places, width - 1 + tc.cumsum(places == height, dtype=tc.int32))
    order = tc.sum(tc.where(places == rows[:, None], rows, 0), axis=1, dtype=tc.int32)
    found = tc.take(work.ravel(), tc.materialize(order)[:, None] * width + places, mode="clip")
    if height > width:
        found = tc.where(places < width, found, order[:, None] == rows)
    return tc.materialize(found), is_regular


def _forward(panel: tc.Tensor) -> tuple[Tensors, Tensors]:
    operations, is_regular = eliminator(panel)
    adjoint = operations.conj().T
    return (operations, is_regular), (adjoint, adjoint[:, : panel.shape[1]])


def _backward(saved: Tensors, cotangents: Tensors) -> Tensors:
    """E is the inverse of the panel beside some columns of the identity, which do not vary."""
    whole, own = saved
    return (-(whole @ (cotangents[0] @ own)),)


eliminator.defvjp(_forward, _backward)
