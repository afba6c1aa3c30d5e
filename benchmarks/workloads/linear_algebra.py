"""Dense factorisations and solvers. A size is a number of matrices and their side."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .base import EAGER, Shape, Workload


def _matrices(count: int, side: int) -> list[Shape]:
    return [(count, side, side) if count > 1 else (side, side)]


def _systems(count: int, side: int) -> list[Shape]:
    (shape,) = _matrices(count, side)
    return [shape, (*shape[:-1], 1)]


def _well_conditioned(a: Any, *others: Any) -> list[Any]:
    """So that the answers agree. The large elements lie off the diagonal, for pivoting to find."""
    side = a.shape[-1]
    return [a + (4 + 2 * side**0.5) * np.roll(np.eye(side, dtype=a.dtype), 1, axis=0), *others]


def _definite(a: Any) -> list[Any]:
    side = a.shape[-1]
    return [(a + a.mT) / 2 + (6 + 2 * side**0.5) * np.eye(side, dtype=a.dtype)]


def _eigh_pairs(inputs: Any, ours: Any, theirs: Any) -> list[Any]:
    """The vectors' signs are free, so they are compared by the matrix that they give back."""
    values, vectors = ours
    return [(values, theirs[0]), (vectors * values[..., None, :] @ vectors.mT, inputs[0])]


def _svd_pairs(inputs: Any, ours: Any, theirs: Any) -> list[Any]:
    u, values, vh = ours
    return [(values, theirs[1]), (u * values[..., None, :] @ vh, inputs[0])]


def _workload(formula: Callable[..., Any], shapes: Callable[..., list[Shape]] = _matrices, **details: Any) -> Workload:
    """`formula` takes a library's `linalg` module."""
    return Workload(
        shapes,
        lambda xp, *inputs: formula(xp.linalg, *inputs),
        peers=EAGER,
        slack=10,
        tiny=lambda count, side: (min(count, 9), min(side, 5)),
        **details,
    )


WORKLOADS = {
    "solve": _workload(lambda linalg, a, b: linalg.solve(a, b), _systems, prepare=_well_conditioned),
    "inv": _workload(lambda linalg, a: linalg.inv(a), prepare=_well_conditioned),
    "cholesky": _workload(lambda linalg, a: linalg.cholesky(a), prepare=_definite),
    "qr": _workload(lambda linalg, a: tuple(linalg.qr(a)), prepare=_well_conditioned),
    "eigh": _workload(lambda linalg, a: tuple(linalg.eigh(a)), prepare=_definite, pairs=_eigh_pairs),
    "svd": _workload(lambda linalg, a: tuple(linalg.svd(a)), pairs=_svd_pairs),
}
