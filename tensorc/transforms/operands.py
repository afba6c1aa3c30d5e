"""A transformation's arguments and results: pytrees of tensors, arrays and scalars."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..errors import TraceError
from ..interop import pytorch
from ..ir.graph import Node
from ..ops.conversion import asarray, cast
from ..ops.ragged.array import Ragged
from ..runtime.device import Device
from ..tensor import context
from ..tensor.evaluation import MAX_DEPTH
from ..tensor.promotion import NUMBERS
from ..tensor.tensor import Tensor, realize_all
from ..tracing import containers, pytree
from .nodes import cotangent_dtype, is_inexact

NUMERIC = (Tensor, np.ndarray, *NUMBERS)


def name_of(transformation: str, function: Any) -> str:
    if not callable(function):
        raise TypeError(f"{transformation} takes a function, not {type(function).__name__}")
    return str(getattr(function, "__name__", type(function).__name__))


def as_tensor(what: str, leaf: Any, device: Device) -> Tensor:
    if type(leaf) is Ragged:
        leaf.refuse()
    if pytorch.is_tensor(leaf):
        raise pytorch.mixed(what)
    if not isinstance(leaf, NUMERIC):
        raise TypeError(
            f"{what} must be a tensor, an array or a scalar, or a pytree of them, not {type(leaf).__name__}"
        )
    return leaf if type(leaf) is Tensor else asarray(leaf, device=device)


@contextlib.contextmanager
def objects_unchanged(label: str, stand_ins: Any) -> Iterator[None]:
    """A transformed function is given copies, so what it stored in an object among them would be lost."""

    def state(x: Any) -> dict[str, Any]:
        found = {name: pytree.reachable(value) for name, value in containers.attributes(x).items()}
        return {name: [(y, type(y) is Tensor and y._cell.version) for y in held] for name, held in found.items()}

    before = [(x, state(x)) for x in pytree.objects_in(stand_ins)]
    yield
    for x, old in before:
        for name, new in state(x).items():
            is_same = name in old and [(id(y), n) for y, n in new] == [(id(y), n) for y, n in old[name]]
            if not is_same and not isinstance(getattr(type(x), name, None), functools.cached_property):
                raise TraceError(
                    f"{label} assigns into {type(x).__name__}.{name}, and is given a copy of that object. Return the "
                    "new value, with has_aux=True under grad, or keep it in an argument that is not transformed"
                )


def as_results(nodes: Sequence[Node], devices: Sequence[Device]) -> list[Tensor]:
    """Lazy tensors, unless they are too deep to stay so; then one plan computes them all."""
    results = [Tensor(node, device) for node, device in zip(nodes, devices)]
    if not context.tracing.get() and any(node.depth > MAX_DEPTH for node in nodes):
        realize_all(results)
    return results


def as_cotangent(what: str, given: Any, primal: Node, device: Device) -> Node | None:
    """A user's cotangent for `primal`, in its dtype. Integers have none, and a real tensor takes the real part."""
    if given is None or not is_inexact(primal):
        return None
    tensor = as_tensor(what, given, device)
    if tensor.shape != primal.shape:
        raise ValueError(f"{what} has shape {tensor.shape}, and its tensor has shape {primal.shape}")
    if tensor.device is not device:
        raise ValueError(f'{what} is on device "{tensor.device}", and its tensor on "{device}"')
    return cast(tensor.node, cotangent_dtype(primal.dtype))
