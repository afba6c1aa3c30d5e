"""An algorithm is written for one matrix. This gives it a batch, and cuts a large matrix into blocks."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import tensorc as tc

BLOCK = 64
"""The side of the blocks of a large matrix. One that is no larger is small."""
_MOST_FUSED = 2 * BLOCK * BLOCK
_MOST_IN_PANEL = 1 << 15

Tensors = tuple[tc.Tensor, ...]


def each_matrix(function: Callable[..., Tensors], *operands: tc.Tensor) -> Tensors:
    """Its results for each matrix of operands that have the same batch axes.

    Small ones go through a loop of one step, which makes all of `function` one kernel with a row for each matrix.
    """

    def in_one_kernel(*own: tc.Tensor) -> Tensors:
        _, results = tc.scan(lambda _, x: (None, function(*map(tc.materialize, x))), None, [x[None] for x in own])
        return tuple(x[0] for x in results)

    batch = operands[0].shape[:-2]
    is_small = min(operands[0].shape[-2:]) <= BLOCK and all(math.prod(x.shape[-2:]) <= _MOST_FUSED for x in operands)
    single: Callable[..., Any] = in_one_kernel if is_small else function
    with tc.errstate(all="ignore"):
        if not batch:
            return tuple(single(*(x.copy() for x in operands)))
        results = tc.vmap(single)(*(x.reshape(math.prod(batch), *x.shape[-2:]) for x in operands))
    return tuple(x.reshape(batch + x.shape[1:]) for x in results)


def blocks_of(length: int, widest: int = BLOCK) -> tuple[int, int]:
    """How many blocks cover a length, and their side, which is a whole number of vectors."""
    count = math.ceil(length / widest)
    return count, 8 * math.ceil(length / count / 8)


def panels_of(a: tc.Tensor) -> tuple[int, int]:
    """The same for the panels of a matrix. On a GPU a tall one is narrower, so that one block can keep it."""
    widest = min(max(_MOST_IN_PANEL // len(a) // 8 * 8, 8), BLOCK) if a.device.capabilities.gpu else BLOCK
    return blocks_of(min(a.shape), widest)


def padded(x: tc.Tensor, rows: int, columns: int) -> tc.Tensor:
    """With zeros, to this shape."""
    return tc.pad(x, ((0, rows - x.shape[0]), (0, columns - x.shape[1])))


def padded_by_identity(x: tc.Tensor, side: int) -> tc.Tensor:
    """A larger square matrix, whose factors begin with those of `x`."""
    if side == len(x):
        return x
    is_own = tc.arange(side, device=x.device) < len(x)
    return tc.where(is_own, padded(x, side, side), tc.eye(side, dtype=x.dtype, device=x.device))
