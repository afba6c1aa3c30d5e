"""A product of int8, and one row times weights of 16, 8 and 4 bits. Weights lie as a layer's do, a line to an output.

The first's size is M, N and K, and a row's is its length and the outputs.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .base import TORCH, Workload, in_float32
from .products import scaled

GROUP = 128
"""The 4-bit weights that share a scale."""


def _bytes(normal: Any) -> Any:
    return (normal.astype(np.float32) * 40).clip(-127, 127).astype(np.int8)


def _int8_in_numpy(np: Any, a: Any, b: Any) -> Any:
    return (a.astype(np.float64) @ b.T.astype(np.float64)).astype(np.int32)


def _times_bytes(xp: Any, x: Any, weights: Any, scales: Any) -> Any:
    return (x @ xp.astype(weights, x.dtype).T) * scales


def _times_nibbles(xp: Any, x: Any, packed: Any, scales: Any) -> Any:
    numbers = xp.astype(xp.stack([packed & 15, packed >> 4 & 15], -1), x.dtype).reshape(len(packed), -1, GROUP)
    return x @ ((numbers - 8) * scales).reshape(len(packed), -1).T


class _Torch:
    """The two functions that the formulas take from a namespace."""

    def __init__(self, torch: Any) -> None:
        self.stack, self.astype = torch.stack, torch.Tensor.to


def _row(bits: int, formula: Any, **details: Any) -> Workload:
    """Its cost counts elements of the row's 16 bits."""
    idioms = {"tensorc": formula, "torch": lambda torch, *inputs: formula(_Torch(torch), *inputs)}
    return Workload(
        formula=in_float32(formula),
        idioms=idioms,
        peers=TORCH,
        cost=lambda length, outputs: (length * outputs * bits // 16, 0),
        tiny=lambda *size: (2 * GROUP, 70),
        **details,
    )


WORKLOADS = {
    "int8_product": Workload(
        lambda m, n, k: [(m, k), (n, k)],
        _int8_in_numpy,
        {
            "tensorc": lambda tc, a, b: tc.matmul(a, b.T, dtype=tc.int32),
            "torch": lambda torch, a, b: torch._int_mm(a, b.T),
        },
        peers=("torch",),
        prepare=lambda *normal: [
            np.random.default_rng(n).integers(-128, 128, x.shape, np.int8) for n, x in enumerate(normal)
        ],
    ),
    "row_16_bits": _row(16, lambda _, x, weights: x @ weights.T, shapes=lambda k, n: [(1, k), (n, k)]),
    "row_8_bits": _row(
        8,
        _times_bytes,
        shapes=lambda k, n: [(1, k), (n, k), (n,)],
        prepare=lambda x, weights, scales: [x, _bytes(weights), 1 + scaled(scales, 0.1)],
    ),
    "row_4_bits": _row(
        4,
        _times_nibbles,
        shapes=lambda k, n: [(1, k), (n, k // 2), (n, k // GROUP, 1)],
        prepare=lambda x, packed, scales: [x, _bytes(packed), 1 + scaled(scales, 0.1)],
    ),
}
