"""BK-Core for PyTorch models. Only this module imports PyTorch."""

from __future__ import annotations

import contextlib
import functools
import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch

import tensorc as tc

from . import green_diagonal

__all__ = ["BKCoreFunction"]


Program = Callable[..., Sequence[tc.Tensor]]


class _Call(torch.autograd.Function):  # type: ignore[misc]
    """A tensorc function of PyTorch's tensors. Its derivatives and its `vmap` are such calls too, so they compose."""

    @staticmethod
    def forward(program: Program, *inputs: Any) -> tuple[Any, ...]:
        return _run(program, inputs)

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], outputs: Any) -> None:
        _save(ctx, inputs[0], inputs[1:])

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        return None, *_backward(ctx, ctx.needs_input_grad[1:], cotangents)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Any) -> tuple[Any, ...]:
        return _forward(ctx, tangents)

    @staticmethod
    def vmap(info: Any, axes: tuple[int | None, ...], program: Program, *inputs: Any) -> tuple[Any, int]:
        return _Call.apply(_mapped(program, axes[1:]), *inputs), 0


class BKCoreFunction(torch.autograd.Function):  # type: ignore[misc]
    """`BKCoreFunction.apply(he_diag, h0_super, h0_sub, z)` is `green_diagonal` as (..., N, 2): real, then imaginary.

    `z` is a number or a tensor. Dense tensors are read in place, in order with the current stream of their device.
    """

    @staticmethod
    def forward(he_diag: Any, h0_super: Any, h0_sub: Any, z: Any) -> Any:
        if not he_diag.device == h0_super.device == h0_sub.device:
            devices = ", ".join(str(x.device) for x in (he_diag, h0_super, h0_sub))
            raise ValueError(f"BKCoreFunction: the diagonals are on different devices: {devices}")
        (green,) = _run(_green, (he_diag, h0_super, h0_sub, z))
        return torch.view_as_real(green).detach()

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        _save(ctx, _green_parts, inputs)

    @staticmethod
    def backward(ctx: Any, cotangent: Any) -> tuple[Any, ...]:
        return _backward(ctx, ctx.needs_input_grad, [cotangent])

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        return _forward(ctx, tangents)[0]

    @staticmethod
    def vmap(info: Any, axes: tuple[int | None, ...], *inputs: Any) -> tuple[Any, int]:
        return _Call.apply(_mapped(_green_parts, axes), *inputs)[0], 0


def _green(*inputs: Any) -> list[tc.Tensor]:
    return [green_diagonal(*inputs)]


def _green_parts(*inputs: Any) -> list[tc.Tensor]:
    green = green_diagonal(*inputs)
    return [tc.stack([green.real, green.imag], -1)]


def _save(ctx: Any, program: Program, inputs: Sequence[Any]) -> None:
    tensors = [x if torch.is_tensor(x) else None for x in inputs]
    ctx.program, ctx.numbers = program, [None if torch.is_tensor(x) else x for x in inputs]
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*tensors)
    ctx.save_for_forward(*tensors)


def _saved(ctx: Any) -> list[Any]:
    return [number if x is None else x for x, number in zip(ctx.saved_tensors, ctx.numbers)]


def _backward(ctx: Any, needed: Sequence[bool], cotangents: Sequence[Any]) -> tuple[Any, ...]:
    inputs = _saved(ctx)
    found = iter(_Call.apply(_pullback(ctx.program, tuple(needed)), *inputs, *cotangents))
    return tuple(next(found).to(x.device) if is_needed else None for x, is_needed in zip(inputs, needed))


def _forward(ctx: Any, tangents: Sequence[Any]) -> tuple[Any, ...]:
    program = _pushforward(ctx.program, tuple(x is not None for x in tangents))
    return tuple(_Call.apply(program, *_saved(ctx), *(x for x in tangents if x is not None)))


def _vjp(program: Program, varies: Sequence[bool], inputs: Sequence[Any]) -> tuple[Any, ...]:
    def of_varying(*values: tc.Tensor) -> list[tc.Tensor]:
        given = iter(values)
        return list(program(*(next(given) if is_varying else x for x, is_varying in zip(inputs, varies))))

    return tc.vjp(of_varying, *itertools.compress(inputs, varies))


@functools.cache
def _pullback(program: Program, varies: tuple[bool, ...]) -> Program:
    """From the inputs and then the results' cotangents, to those of the inputs that vary."""
    return lambda *args: _vjp(program, varies, args[: len(varies)])[1](list(args[len(varies) :]))


@functools.cache
def _pushforward(program: Program, varies: tuple[bool, ...]) -> Program:
    """From the inputs and then the tangents of those that vary, to the results'. It transposes the linear pullback."""

    def pushed(*args: Any) -> Any:
        results, pullback = _vjp(program, varies, args[: len(varies)])
        return tc.vjp(pullback, [tc.ones_like(x) for x in results])[1](args[len(varies) :])[0]

    return pushed


@functools.cache
def _mapped(program: Program, axes: tuple[int | None, ...]) -> Program:
    return tc.vmap(program, axes)


_compiled = functools.cache(tc.jit)


def _run(program: Program, inputs: Sequence[Any]) -> tuple[Any, ...]:
    device = inputs[0].device
    place = _place(device)
    with _current(place):
        return tuple(torch.from_dlpack(x).to(device) for x in _compiled(program)(*_borrowed(inputs, place)))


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
