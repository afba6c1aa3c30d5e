"""Workloads that also take a gradient. Their last input is the result's cotangent."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def in_tensorc(forward: Callable[..., Any]) -> Callable[..., Any]:
    """An idiom that gives the result of this one, and then the gradient of each input."""

    def both(tc: Any, *inputs: Any) -> Any:
        result, pullback = tc.vjp(lambda *primals: forward(tc, *primals), *inputs[:-1])
        return result, *pullback(inputs[-1])

    return both


def in_torch(forward: Callable[..., Any]) -> Callable[..., Callable[[], Any]]:
    """A binder that does the same. Compiling the forward pass compiles the backward one too."""

    def bind(contender: Any, *inputs: Any) -> Callable[[], Any]:
        torch = contender.namespace
        *primals, cotangent = map(contender.upload, inputs)
        primals = [primal.requires_grad_() for primal in primals]
        compiled = contender.compile(lambda *primals: forward(torch, *primals))

        def both() -> Any:
            result = compiled(*primals)
            return result.detach(), *torch.autograd.grad(result, primals, cotangent)

        return both

    return bind
