"""What the functions of BK-Core take, and how they refuse the rest."""

from __future__ import annotations

from typing import Any

import tensorc as tc

_PRECISIONS = {"double": tc.float64, "single": tc.float32}


def working_dtype(name: str, precision: str) -> tc.DType:
    if precision not in _PRECISIONS:
        raise ValueError(f"{name}: precision={precision!r} is unknown; choose from {', '.join(_PRECISIONS)}")
    return _PRECISIONS[precision]


def tensors(*operands: Any) -> list[tc.Tensor]:
    """On the device of those that are tensors already."""
    device = next((x.device for x in operands if isinstance(x, tc.Tensor)), None)
    return [x if isinstance(x, tc.Tensor) else tc.asarray(x, device=device) for x in operands]


def result_dtype(z: tc.Tensor, *arrays: tc.Tensor) -> tc.DType:
    """A scalar `z` has no say in it."""
    return tc.result_type(*arrays, z if z.ndim else tc.complex64, tc.complex64)


def in_precision(real: tc.DType, *operands: tc.Tensor) -> list[tc.Tensor]:
    """Those that are real stay real."""
    return [x.astype(tc.result_type(real, 1j) if x.dtype.kind == "c" else real) for x in operands]


def has_blocks(a: tc.Tensor, b: tc.Tensor) -> bool:
    """Blocks have one shape in `a` and `b`, where diagonals differ in length."""
    return min(a.ndim, b.ndim) >= 3 and a.shape[-2:] == b.shape[-2:] and a.shape[-3] == b.shape[-3] + 1


def batch_of_diagonals(name: str, a: tc.Tensor, b: tc.Tensor, c: tc.Tensor, z: tc.Tensor) -> tuple[int, ...]:
    if 0 in (a.ndim, b.ndim, c.ndim):
        raise ValueError(f"{name}: a, b and c need an axis, and have the shapes {a.shape}, {b.shape}, {c.shape}")
    length, wanted = a.shape[-1], max(a.shape[-1] - 1, 0)
    if b.shape[-1] != wanted or c.shape[-1] != wanted:
        advice = "; green_blocks and solve take blocks" * has_blocks(a, b)
        if not advice and a.ndim >= 3 and a.shape[-2] == length:
            advice = f". If a holds blocks, the shapes of b and c must end in {(a.shape[-3] - 1, length, length)}"
        raise ValueError(
            f"{name}: a has length {length}, so b and c need length {wanted}, "
            f"and they have {b.shape[-1]} and {c.shape[-1]}{advice}"
        )
    return _broadcast(name, a.shape[:-1], b.shape[:-1], c.shape[:-1], z.shape)


def batch_of_blocks(name: str, a: tc.Tensor, b: tc.Tensor, c: tc.Tensor, z: tc.Tensor) -> tuple[int, ...]:
    if a.ndim < 3 or a.shape[-1] != a.shape[-2]:
        raise ValueError(f"{name}: a holds square blocks, as (..., N, m, m), and has the shape {a.shape}")
    wanted = (max(a.shape[-3] - 1, 0), *a.shape[-2:])
    if b.shape[-3:] != wanted or c.shape[-3:] != wanted:
        raise ValueError(
            f"{name}: a has the shape {a.shape}, so those of b and c must end in {wanted}, "
            f"and they are {b.shape} and {c.shape}"
        )
    return _broadcast(name, a.shape[:-3], b.shape[:-3], c.shape[:-3], z.shape)


def batch_of_system(batch: tuple[int, ...], unknowns: tuple[int, ...], right: tc.Tensor) -> tuple[int, ...]:
    """The matrices' batch, broadcast with that of the right sides."""
    if right.shape[-len(unknowns) :] != unknowns:
        raise ValueError(
            f"solve: the shape of right must end in {unknowns}, and it is {right.shape}; "
            "several right sides go along the axes before that"
        )
    own = right.shape[: -len(unknowns)]
    try:
        return tc.broadcast_shapes(batch, own)
    except ValueError:
        raise ValueError(
            f"solve: the batch axes of the matrices and of right, {batch} and {own}, do not broadcast together"
        ) from None


def _broadcast(name: str, *batches: tuple[int, ...]) -> tuple[int, ...]:
    try:
        return tc.broadcast_shapes(*batches)
    except ValueError:
        raise ValueError(
            f"{name}: the batch axes of a, b and c and the shape of z, {', '.join(map(str, batches))}, "
            "do not broadcast together"
        ) from None
