"""`realize`, for pytrees of tensors, and `materialize`."""

from __future__ import annotations

from typing import Any

from ..ir.builders import materialised
from ..ops.conversion import asarray
from ..tensor.evaluation import compute
from ..tensor.tensor import Tensor, realize_all, wrap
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


def materialize(x: Any, /) -> Tensor:
    """A copy of `x` that is computed once and stored, where fusion might compute it again in each reader. It is lazy.

    >>> import tensorc as tc
    >>> len(tc.compile(tc.materialize(tc.exp(tc.linspace(0, 1, 8))) + 1, target="c").kernels)
    2
    """
    x = asarray(x)
    return wrap(materialised(x.node), x.device)
