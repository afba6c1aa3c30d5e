"""The workloads that carry a state along each row."""

from __future__ import annotations

from . import bk_core, green_blocks, recurrence
from .arrays import passes, whole_numbers
from .base import ARRAYS, Workload, in_numba

WORKLOADS = {
    "bk_core": Workload(
        bk_core.shapes,
        bk_core.in_numpy,
        {"tensorc": bk_core.in_tensorc, "numba": bk_core.in_numba, "jax": bk_core.in_jax, "triton": bk_core.in_triton},
        peers=("numpy", "jax.jit", "numba", "triton"),
        slack=100,  # the peers work in float32, and among millions of entries a few lie very near a pole
        cost=passes(5),
    ),
    "bk_gradient": Workload(
        lambda rows, length: [*bk_core.shapes(rows, length), (rows, length), (rows, length)],
        bk_core.value_and_gradient,
        {"forward": lambda tc, a, b, c, *weights: bk_core.in_tensorc(tc, a, b, c)},
        peers=("forward",),
        pairs=bk_core.gradient_pairs,
        cost=passes(8),
    ),
    "green_blocks": Workload(
        green_blocks.shapes,
        green_blocks.in_numpy,
        {"tensorc": green_blocks.in_tensorc, "jax": green_blocks.in_jax},
        peers=("numpy", "jax.jit"),
        prepare=green_blocks.strip,
        slack=100,
        tiny=lambda energies, length, side: (9, 5, 3),
    ),
    "recurrence": Workload(
        lambda *size: [size] * 2,
        recurrence.in_numpy,
        {"tensorc": recurrence.in_tensorc, "numba": in_numba("recurrence"), "jax": recurrence.in_jax},
        peers=("numpy", "jax.jit", "numba"),
        prepare=recurrence.with_gates,
        cost=passes(3),
    ),
    "cumulative_sum": Workload(
        lambda *size: [size],
        lambda xp, x: xp.cumsum(x, -1),
        {"tensorc": lambda tc, x: tc.cumulative_sum(x, axis=-1), "numba": in_numba("cumulative_sum")},
        peers=(*ARRAYS, "numba"),  # whose work grows with the square of the length
        prepare=whole_numbers,
        cost=passes(2),
    ),
}
