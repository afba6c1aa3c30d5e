"""What the functions of `linalg` take, and how they refuse the rest."""

from __future__ import annotations

from typing import Any

from numpy.linalg import LinAlgError

import tensorc as tc

_SUPPORTED = (tc.float32, tc.float64, tc.complex64, tc.complex128)


def tensors(*operands: Any) -> list[tc.Tensor]:
    """On the device of those that are tensors already."""
    device = next((x.device for x in operands if isinstance(x, tc.Tensor)), None)
    return [x if isinstance(x, tc.Tensor) else tc.asarray(x, device=device) for x in operands]


def inexact(x: tc.Tensor) -> tc.Tensor:
    """Integers and bools as float64."""
    return x if x.dtype.kind in "fc" else x.astype(tc.float64)


def floats(name: str, *operands: Any) -> list[tc.Tensor]:
    """In the one dtype that they are factored in."""
    found = [inexact(x) for x in tensors(*operands)]
    for x in found:
        if x.dtype not in _SUPPORTED:
            raise TypeError(f"{name}: {x.dtype} is unsupported in linalg; convert with astype(tc.float32)")
    dtype = tc.result_type(*(x.dtype for x in found))
    return [x.astype(dtype, copy=False) for x in found]


def matrices(name: str, a: Any) -> tc.Tensor:
    (x,) = floats(name, a)
    require_matrices(name, x)
    return x


def square_matrices(name: str, a: Any) -> tc.Tensor:
    (x,) = floats(name, a)
    require_square(name, x)
    return x


def require_matrices(name: str, x: tc.Tensor) -> None:
    if x.ndim < 2:
        raise LinAlgError(f"{name}: a matrix has at least two axes, and the shape is {x.shape}")


def require_square(name: str, x: tc.Tensor) -> None:
    require_matrices(name, x)
    if x.shape[-1] != x.shape[-2]:
        raise LinAlgError(f"{name}: the last two axes must be square, and the shape is {x.shape}")


def fail_if(condition: tc.Tensor, message: str) -> None:
    """Raise `LinAlgError`: at once, or when the traced program that this is part of runs."""

    def fail() -> None:
        raise LinAlgError(message)

    tc.cond(condition, fail, lambda: None)
