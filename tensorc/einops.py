"""Importing this module lets einops' own `rearrange`, `reduce`, `repeat`, `einsum` and `pack` take tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from einops._backends import AbstractBackend

import tensorc as tc

__all__: list[str] = []


class _Backend(AbstractBackend):  # type: ignore[misc]
    """einops finds its backends among the subclasses of this one."""

    framework_name = "tensorc"

    def is_appropriate_type(self, tensor: Any) -> bool:
        return isinstance(tensor, tc.Tensor)

    def is_float_type(self, x: tc.Tensor) -> bool:
        return x.dtype.kind in "fc"

    def to_numpy(self, x: tc.Tensor) -> Any:
        return x.numpy()

    def stack_on_zeroth_dimension(self, tensors: Sequence[tc.Tensor]) -> tc.Tensor:
        return tc.stack(tensors)

    from_numpy = staticmethod(tc.asarray)
    arange = staticmethod(tc.arange)
    einsum = staticmethod(tc.einsum)
    add_axis = staticmethod(tc.expand_dims)
    tile = staticmethod(tc.tile)
    concat = staticmethod(tc.concat)
