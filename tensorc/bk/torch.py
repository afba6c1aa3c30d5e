"""BK-Core for PyTorch models. Only this module imports PyTorch."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Sequence
from typing import Any

import torch

import tensorc as tc

from . import green_diagonal

__all__ = ["BKCoreFunction"]


class BKCoreFunction(torch.autograd.Function):  # type: ignore[misc]
    """`BKCoreFunction.apply(he_diag, h0_super, h0_sub, z)` is `green_diagonal` as (..., N, 2): real, then imaginary.

    `z` is a number or a tensor. Dense tensors are read in place, in order with the current stream of their device.
    """

    @staticmethod
    def forward(ctx: Any, he_diag: Any, h0_super: Any, h0_sub: Any, z: Any) -> Any:
        if not he_diag.device == h0_super.device == h0_sub.device:
            devices = ", ".join(str(x.device) for x in (he_diag, h0_super, h0_sub))
            raise ValueError(f"BKCoreFunction: the diagonals are on different devices: {devices}")
        ctx.z = None if torch.is_tensor(z) else z
        ctx.save_for_backward(he_diag, h0_super, h0_sub, z if ctx.z is None else None)
        place = _place(he_diag.device)
        with _current(place):
            green = torch.from_dlpack(_green(*_borrowed([he_diag, h0_super, h0_sub, z], place)))
        return torch.view_as_real(green).detach().to(he_diag.device)

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, cotangent: Any) -> tuple[Any, ...]:
        inputs = [ctx.z if x is None else x for x in ctx.saved_tensors]
        place = _place(inputs[0].device)
        with _current(place):
            found = _gradients(*_borrowed([cotangent, *inputs], place), *ctx.needs_input_grad)
            return tuple(None if own is None else torch.from_dlpack(own).to(x.device) for own, x in zip(found, inputs))


_green = tc.jit(green_diagonal)


@tc.jit
def _gradients(cotangent: tc.Tensor, a: tc.Tensor, b: tc.Tensor, c: tc.Tensor, z: Any, *needed: bool) -> list[Any]:
    def pairing(*inputs: Any) -> tc.Tensor:
        green = green_diagonal(*inputs)
        return tc.sum(cotangent[..., 0] * green.real + cotangent[..., 1] * green.imag)

    found = iter(tc.grad(pairing, tuple(place for place, is_needed in enumerate(needed) if is_needed))(a, b, c, z))
    return [next(found) if is_needed else None for is_needed in needed]


def _borrowed(values: Sequence[Any], place: Any) -> list[Any]:
    return [
        tc.from_dlpack(x.detach().to(place).resolve_conj().resolve_neg()) if torch.is_tensor(x) else x for x in values
    ]


def _current(place: Any) -> Any:
    """PyTorch exports only the memory of its current GPU."""
    return torch.cuda.device(place) if place.type == "cuda" else contextlib.nullcontext()


@functools.cache
def _place(device: Any) -> Any:
    """Where the work on a device's tensors is done."""
    if device.type == "cpu":
        return device
    try:
        tc.synchronize(str(device))
    except (tc.DeviceError, ValueError) as error:
        warnings.warn(f"BKCoreFunction computes on the CPU, as tensorc cannot use {device}: {error}", stacklevel=2)
        return torch.device("cpu")
    return device
