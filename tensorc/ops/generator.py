"""NumPy's generator, with tensors for arrays. It draws on the host, so its numbers are NumPy's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..tensor.tensor import Tensor
from .conversion import asarray
from .indexing import take
from .operands import as_axis, common_device


class Generator(np.random.Generator):
    """`numpy.random.Generator`, whose methods take tensors and give them where NumPy's give arrays of numbers."""

    __module__ = "tensorc.random"  # the name that pickles hold

    def __reduce__(self) -> Any:
        return type(self), (self.bit_generator,)

    def permutation(self, x: Any, axis: int = 0) -> Any:
        """A shuffled copy of `x` along an axis, or for an integer, of `arange(x)`."""
        if type(x) is not Tensor or not x.shape:
            return _draw(self, "permutation", (x, axis), {})
        order = _plain(self).permutation(x.shape[as_axis("permutation", axis, x.ndim)])
        return take(x, order, axis=axis)

    def shuffle(self, x: Any, axis: int = 0) -> None:
        """Shuffle a tensor, an array or a list in place, along an axis."""
        if type(x) is not Tensor:
            _plain(self).shuffle(x, axis)
        elif not x.shape:
            raise TypeError("shuffle: a 0-d tensor has no axis to shuffle")
        elif x.size:
            x[...] = self.permutation(x, axis)

    def choice(
        self, a: Any, size: Any = None, replace: bool = True, p: Any = None, axis: int = 0, shuffle: bool = True
    ) -> Any:
        """A sample of `a` along an axis, or for an integer, of `arange(a)`, with the probabilities `p`."""
        if type(a) is not Tensor or not a.shape:
            return _draw(self, "choice", (a, size, replace, p, axis, shuffle), {})
        count = a.shape[as_axis("choice", axis, a.ndim)]
        return take(a, _plain(self).choice(count, size, replace, _on_host(p), shuffle=shuffle), axis=axis)


def _plain(generator: Generator) -> np.random.Generator:
    """With the same state. NumPy's methods call each other, and must get arrays."""
    return np.random.Generator(generator.bit_generator)


def _on_host(x: Any) -> Any:
    return x if type(x) is not Tensor else x.numpy() if x.shape else x.numpy()[()]


def _draw(generator: Generator, name: str, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """The result goes to the device of the tensors that are given. One number stays Python's or NumPy's."""
    given = (*args, *keywords.values())
    arrays = [_on_host(x) for x in given]
    drawn = getattr(_plain(generator), name)(*arrays[: len(args)], **dict(zip(keywords, arrays[len(args) :])))
    if not isinstance(drawn, np.ndarray) or drawn.dtype.kind not in "biufc":
        return drawn
    out = next((x for x, array in zip(given, arrays) if array is drawn), None)
    if type(out) is Tensor:
        out[...] = drawn
    return asarray(drawn, device=common_device(name, given)) if out is None else out


def _method(name: str) -> Callable[..., Any]:
    def method(self: Generator, /, *args: Any, **keywords: Any) -> Any:
        return _draw(self, name, args, keywords)

    method.__name__, method.__qualname__ = name, f"Generator.{name}"
    method.__doc__ = f"See `numpy.random.Generator.{name}`."
    return method


for _name in vars(np.random.Generator).keys() - vars(Generator).keys() - {"bit_generator", "bytes", "spawn"}:
    if not _name.startswith("_"):
        setattr(Generator, _name, _method(_name))
