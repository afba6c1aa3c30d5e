"""What a workload is made of."""

from __future__ import annotations

import functools
import importlib.util
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

Shape = tuple[int, ...]
EAGER = ("numpy", "torch")
ARRAYS = (*EAGER, "jax.jit", "torch.compile")
TORCH = ("torch", "torch.compile")
EVERY = (*ARRAYS, "numba", "tinygrad")


def leaves(answer: Any) -> tuple[Any, ...]:
    return answer if isinstance(answer, tuple) else (answer,)


def shrink(*size: int) -> Shape:
    """Small extents that are as far from round as these."""
    return tuple(min(extent, 128 + (extent + 32) % 64 - 32) for extent in size)


@dataclass(frozen=True)
class Workload:
    shapes: Callable[..., list[Shape]]
    """The shapes of the inputs, from the numbers of a size. With none, the formula gets the size and the device."""
    formula: Callable[..., Any]
    """Takes the library's namespace and the inputs, and returns an array or a tuple of them."""
    idioms: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    """Takes the formula's place in a library whose users would write something else."""
    binders: Mapping[str, Callable[..., Callable[[], Any]]] = field(default_factory=dict)
    """Makes the call from the contender and the inputs, in a library that keeps them in an object of its own."""
    peers: tuple[str, ...] = ARRAYS
    prepare: Callable[..., list[Any]] = lambda *arrays: list(arrays)
    """The inputs, from arrays of normal numbers."""
    pairs: Callable[..., Any] = lambda inputs, ours, theirs: zip(leaves(ours), leaves(theirs), strict=True)
    """The arrays that must agree, from the inputs and the two answers."""
    slack: float = 1
    """Multiplies the dtype's tolerance."""
    cost: Callable[..., tuple[int, int]] | None = None
    """From a size, the fewest elements to read and write, and the floating-point operations of its products."""
    tiny: Callable[..., Shape] = shrink
    on_host: bool = False
    """It takes and returns Python's and NumPy's objects, and is called as it is."""


def in_float32(formula: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy's formula on widened inputs, with the results rounded to the first input's dtype."""

    def widened(x: Any) -> Any:
        if isinstance(x, dict):
            return {name: widened(array) for name, array in x.items()}
        return x if x.dtype.kind == "i" else x.astype(np.float32, copy=False)

    def call(xp: Any, first: Any, *others: Any) -> Any:
        dtype = (next(iter(first.values())) if isinstance(first, dict) else first).dtype
        answer = formula(xp, *map(widened, (first, *others)))
        return tuple(each.astype(dtype) for each in answer) if isinstance(answer, tuple) else answer.astype(dtype)

    return call


@functools.cache
def example(name: str) -> Any:
    """The script of this name in `examples/`, as a module."""
    specification = importlib.util.spec_from_file_location(name, Path(__file__).parents[2] / "examples" / f"{name}.py")
    assert specification and specification.loader
    module = sys.modules[name] = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module


def in_numba(name: str) -> Callable[..., Any]:
    """An idiom that calls the function of this name in `numba_kernels`, which is the namespace of Numba."""

    def call(kernels: Any, *inputs: Any) -> Any:
        return getattr(kernels, name)(*inputs)

    return call
