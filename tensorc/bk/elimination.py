"""Gauss-Jordan elimination of one small matrix, with partial pivoting."""

from __future__ import annotations

import tensorc as tc

from .arithmetic import magnitude, reciprocal
from .recurrences import Tensors


@tc.custom_vjp
def eliminator(panel: tc.Tensor) -> Tensors:
    """The square E for which `E @ panel` is the identity above zeros, and whether the columns are independent.

    Of a square matrix that is the inverse. It is finite either way, so it puts no NaN in a gradient.
    """
    height, width = panel.shape
    rows, columns = (tc.arange(n, dtype=tc.int32, device=panel.device) for n in panel.shape)

    def clear_column(j: tc.Tensor, state: Tensors) -> Tensors:
        """In place: a column that has been cleared holds one of E."""
        work, places, is_regular = state
        p = tc.clip(tc.where(rows < j, -1, magnitude(work[:, j])).argmax(), 0, height - 1).astype(tc.int32)
        row = tc.materialize(work[p].copy())
        work[p] = work[j]
        places = tc.where(places == p, j, tc.where(places == j, p, places))
        pivot = row[j]
        row = tc.materialize(tc.where(columns == j, 1, row) * reciprocal(tc.where(pivot == 0, 1, pivot)))
        column = tc.materialize(work[:, j].copy())
        work[:, j] = 0
        work -= column[:, None] * row
        work[j] = row
        return work, places, is_regular & (pivot != 0)

    start = panel, rows, tc.ones((), dtype=tc.bool, device=panel.device)
    work, places, is_regular = tc.fori_loop(0, width, clear_column, start)
    untouched = tc.eye(height, dtype=panel.dtype, device=panel.device)[:, width:]
    return tc.take(tc.concat([work, untouched], axis=1), places, axis=1, mode="clip"), is_regular


def _forward(panel: tc.Tensor) -> tuple[Tensors, Tensors]:
    operations, is_regular = eliminator(panel)
    adjoint = operations.conj().T
    return (operations, is_regular), (adjoint, adjoint[:, : panel.shape[1]])


def _backward(saved: Tensors, cotangents: Tensors) -> Tensors:
    """E is the inverse of the panel beside some columns of the identity, which do not vary."""
    whole, own = saved
    return (-(whole @ (cotangents[0] @ own)),)


eliminator.defvjp(_forward, _backward)
