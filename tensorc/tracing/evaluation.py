"""`realize`, for pytrees of tensors."""

from __future__ import annotations

from typing import Any

from ..tensor.evaluation import compute
from ..tensor.tensor import Tensor, realize_all
from . import pytree


def realize(*tensors: Any) -> Any:
    """Launch the kernels behind these tensors, or pytrees of them, as one plan that shares their common work.

    It returns its argument, or a tuple of several, and does not wait: see `tc.synchronize`.
    """
    if len(tensors) == 1 and type(tensors[0]) is Tensor:
        compute([tensors[0]._cell])
    else:
        realize_all([leaf for leaf in pytree.flatten(tensors)[0] if type(leaf) is Tensor])
    return tensors[0] if len(tensors) == 1 else tensors
