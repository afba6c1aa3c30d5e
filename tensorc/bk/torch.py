"""BK-Core for PyTorch models."""

from __future__ import annotations

from typing import Any

import torch

from tensorc.torch import wrap

from . import green_diagonal

__all__ = ["BKCoreFunction"]

_green_diagonal = wrap(green_diagonal)


class BKCoreFunction:
    """`green_diagonal` under `tensorc.torch.wrap`, called as PyTorch's own functions of autograd are."""

    @staticmethod
    def apply(he_diag: Any, h0_super: Any, h0_sub: Any, z: Any) -> Any:
        """(..., N, 2): the real parts, then the imaginary ones. `z` is a number or a tensor."""
        return torch.view_as_real(_green_diagonal(he_diag, h0_super, h0_sub, z))
