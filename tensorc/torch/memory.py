"""PyTorch's tensors as tensorc's, over the same memory."""

from __future__ import annotations

import types
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

import tensorc as tc


class Layout(NamedTuple):
    """How a transposed or broadcast tensor lies over dense memory."""

    order: tuple[int, ...]
    shape: tuple[int, ...]

    def view(self, dense: tc.Tensor) -> tc.Tensor:
        x = tc.permute_dims(dense, inverse(self.order))
        return x if x.shape == self.shape else tc.broadcast_to(x, self.shape)


class _Loan(NamedTuple):
    owner: weakref.ref[Any]
    description: tuple[Any, ...]
    borrowed: tuple[tc.Tensor, Layout | None]


_loans: dict[int, _Loan] = {}
"""By the `id` of tensors that are still alive. A model passes the same hundreds of them to every call."""


def order_of(strides: Sequence[int]) -> tuple[int, ...]:
    """The axes, from the longest stride to the shortest."""
    return tuple(sorted(range(len(strides)), key=lambda axis: -strides[axis]))


def inverse(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(order.index(axis) for axis in range(len(order)))


def share(x: Any, device: str) -> tuple[tc.Tensor, Layout | None]:
    """Its dense memory, and its layout unless that is row-major. One with gaps, or on another device, is copied."""
    dense, layout = _without_layout(x)
    if dense._is_zerotensor():  # some of autograd's zeros have no memory
        dense = torch.zeros(dense.shape, dtype=x.dtype, device=x.device)
    dense = dense if device == str(x.device) else dense.cpu()
    return tc.from_dlpack(dense.resolve_conj().resolve_neg(), device=device), layout


def borrow(x: Any, device: str) -> tuple[tc.Tensor, Layout | None]:
    """As `share`, for one call. It is remembered, and so must not own the memory, which `model.to` may let go."""
    key, description = id(x), (x.data_ptr(), x.shape, x.stride(), x.dtype, device)
    if (loan := _loans.get(key)) is not None and loan.description == description:
        return loan.borrowed
    dense, layout = _without_layout(x)
    if device != str(x.device) or not dense.is_contiguous() or x.is_conj() or x.is_neg() or not x.data_ptr():
        return share(x, device)
    memory = torch._C._construct_storage_from_data_pointer(x.data_ptr(), x.device, dense.nbytes)
    try:
        borrowed = tc.from_dlpack(dense.new_empty(0).set_(memory, 0, dense.shape), copy=False), layout
    except BufferError:  # it is misaligned
        return share(x, device)
    _loans[key] = _Loan(weakref.ref(x, lambda _, forget=_loans.pop: forget(key, None)), description, borrowed)  # type: ignore[misc]
    return borrowed


def _without_layout(x: Any) -> tuple[Any, Layout | None]:
    if x.is_contiguous():
        return x.detach(), None
    layout = Layout(order_of(x.stride()), tuple(x.shape))
    return x.detach()[tuple(slice(None if stride else 1) for stride in x.stride())].permute(layout.order), layout


def overlap(x: Any, y: Any) -> bool:
    """Whether they have an element in common."""
    if x.device != y.device or x.untyped_storage().data_ptr() != y.untyped_storage().data_ptr():
        return False
    return np.shares_memory(_addresses(x), _addresses(y))


def _addresses(x: Any) -> Any:
    """An array that is laid out as `x` is. It must never be read."""
    strides = tuple(stride * x.itemsize for stride in x.stride())
    where = {"data": (x.data_ptr(), True), "shape": tuple(x.shape), "strides": strides, "typestr": f"V{x.itemsize}"}
    return np.asarray(types.SimpleNamespace(__array_interface__=where))


def lend(x: tc.Tensor, device: Any) -> Any:
    """A torch tensor on `device`, which is a copy only if `x` lies elsewhere."""
    is_shared = x.device == "cpu" or (device.type == "cuda" and x.device == str(device))
    return torch.from_dlpack(x if is_shared else x.to_device("cpu")).to(device)
