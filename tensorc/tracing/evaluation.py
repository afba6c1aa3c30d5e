"""`realize`, for pytrees of tensors."""

from __future__ import annotations

from typing import Any

from ..tensor.tensor import Tensor, realize_all
from . import pytree


def realize(*tensors: Any) -> Any:
    """Launch the kernels behind these tensors, or pytrees of them, as one plan that shares their common work.

    It returns its argument, or a tuple of several, and does not wait: see `tc.synchronize`.
    """
    is_one = len(tensors) == 1 and type(tensors[0]) is Tensor
    realize_all(tensors if is_one else [leaf for leaf in pytree.flatten(tensors)[0] if type(leaf) is Tensor])
    return tensors[0] if len(tensors) == 1 else tensors
