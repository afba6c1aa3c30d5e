"""PyTorch's tensors as tensorc's, over the same memory."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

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


def borrow(x: Any, device: str) -> tuple[tc.Tensor, Layout | None]:
    """Its dense memory, and its layout unless that is row-major. One with gaps, or on another device, is copied."""
    key, description = id(x), (x.data_ptr(), x.shape, x.stride(), x.dtype, device)
    if (loan := _loans.get(key)) is not None and loan.description == description:
        return loan.borrowed
    dense, layout = x.detach(), None
    if not x.is_contiguous():
        layout = Layout(order_of(x.stride()), tuple(x.shape))
        dense = dense[tuple(slice(None if stride else 1) for stride in x.stride())].permute(layout.order)
    if device == str(x.device) and dense.is_contiguous() and not (x.is_conj() or x.is_neg()):
        try:
            borrowed = tc.from_dlpack(dense, copy=False), layout
        except BufferError:  # it is misaligned
            pass
        else:
            _loans[key] = _Loan(weakref.ref(x, lambda _, forget=_loans.pop: forget(key, None)), description, borrowed)  # type: ignore[misc]
            return borrowed
    dense = dense.to(device if device.startswith("cuda:") else "cpu")
    return tc.from_dlpack(dense.resolve_conj().resolve_neg(), device=device), layout


def lend(x: tc.Tensor, device: Any) -> Any:
    """A torch tensor on `device`, which is a copy only if `x` lies elsewhere."""
    is_shared = x.device == "cpu" or (device.type == "cuda" and x.device == str(device))
    return torch.from_dlpack(x if is_shared else x.to_device("cpu")).to(device)
