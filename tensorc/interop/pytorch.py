"""Errors for a tensor that meets one of PyTorch's. Both are called Tensor, so Python's own would say nothing."""

from __future__ import annotations

import sys
from typing import Any

_WAYS_ACROSS = (
    "torch.from_dlpack(x) and tc.from_dlpack(t.detach()) share memory, "
    "and tensorc.torch.wrap(function) runs tensorc code on torch tensors, with gradients"
)


def is_tensor(x: Any) -> bool:
    return isinstance(x, getattr(sys.modules.get("torch"), "Tensor", ()))


def mixed(name: str) -> TypeError:
    return TypeError(f"{name}: a tensorc tensor and a PyTorch tensor do not mix. {_WAYS_ACROSS}")


def refused_by(function: Any) -> TypeError:
    name = getattr(function, "__name__", "function")
    return TypeError(f"PyTorch's {name} takes torch tensors, and was given a tensorc tensor. {_WAYS_ACROSS}")


def refuse_gradient(x: Any) -> None:
    if is_tensor(x) and x.requires_grad:
        raise TypeError(
            f"tensorc was given a PyTorch tensor that requires a gradient, which would be lost. {_WAYS_ACROSS}"
        )
