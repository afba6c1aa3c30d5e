"""What a renderer hands to a device: source text, and how to call it."""

from __future__ import annotations

from dataclasses import dataclass

from .dtypes import DType


@dataclass(frozen=True)
class TensorMap:
    """A strided window on one of the kernel's buffers, for CUDA's copy engine. Axes run from the innermost."""

    array: int
    dtype: DType
    offset: int
    """Elements from the buffer's start."""
    extents: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements, for every axis but the innermost."""
    box: tuple[int, ...]
    """The tile that one copy moves, with the 128-byte swizzle."""


@dataclass(frozen=True)
class Launch:
    """One kernel at one size. Launches that differ only in their numbers share a compiled `source`.

    The function `name` takes, in order: `arrays` pointers, the `scalars` that each call supplies, the `sizes`,
    and the `tensor_maps`. On a CPU, `blocks` counts tasks, and any number of threads may share them.
    """

    name: str
    source: str
    arrays: int
    scalars: tuple[DType, ...]
    """Each a 32- or 64-bit integer or float."""
    sizes: tuple[int, ...]
    size_dtype: DType
    blocks: int
    threads: int = 1
    scratch_bytes: int = 0
    """Working memory whose size is not in the source: a CPU thread's own, or a CUDA block's shared memory."""
    tensor_maps: tuple[TensorMap, ...] = ()
    workspaces: tuple[tuple[int, bool], ...] = ()
    """The last of the `arrays` are working memory on the device: their bytes, and whether they start as zeros."""
    size_names: tuple[str, ...] = ()
    helpers: tuple[str, ...] = ()
    """The definitions that `source` opens with, so that a file of several kernels can hold each once."""
    may_run_long: bool = False
    """It is worth some microseconds to run it so that Ctrl-C can stop it."""
    shared_bytes: int = 0
    """The shared memory that its source declares."""

    @property
    def body(self) -> str:
        """The source after its helpers."""
        return self.source[sum(map(len, self.helpers)) :]
