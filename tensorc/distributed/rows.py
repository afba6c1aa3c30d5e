"""Which rows of a batch are a rank's, and how they come together again."""

from __future__ import annotations

from typing import Any

import numpy as np

import tensorc as tc

from . import messages, pytrees, world


def share(rows: int) -> slice:
    """This rank's run of so many rows. The first ranks take one more where they do not divide evenly.

    >>> from tensorc import distributed
    >>> distributed.share(10)
    slice(0, 10, None)
    """
    if not isinstance(rows, (int, np.integer)):
        raise TypeError(f"share takes a number of rows, not {rows!r}")
    if rows < 0:
        raise ValueError(f"share: the number of rows is {rows}, and cannot be negative")
    return piece(int(rows), world.size(), world.rank())


def piece(rows: int, count: int, number: int) -> slice:
    """One of `count` runs that are as even as can be."""
    each, extra = divmod(rows, count)
    return slice(number * each + min(number, extra), (number + 1) * each + min(number + 1, extra))


def lengths(rows: int) -> list[int]:
    """Of every rank's share."""
    return [rows // world.size() + (number < rows % world.size()) for number in range(world.size())]


def worked(rows: int) -> tuple[slice, int]:
    """The rows to compute, and how many of them to keep. A rank with no share takes the first, to learn the shapes."""
    own = share(rows)
    return (own if own.start < own.stop else slice(0, min(rows, 1))), own.stop - own.start


def gather(rows: Any) -> Any:
    """All ranks' tensors or arrays, joined along the first axis in the order of the ranks. They may be in a pytree.

    Every rank gets the whole, on the device that its own part was on.
    """
    with world.call():
        tensors = pytrees.mapped(tc.asarray, rows)
        if any(not x.ndim for x in pytrees.leaves(tensors)):
            raise ValueError(
                "gather joins along the first axis, and a 0-d value has none; "
                "pass tc.asarray(x)[None], or for a list of numbers, tc.asarray(x)"
            )
        with tc.options(batch_invariant=True):
            return gathered("gather", tensors)


def gathered(purpose: str, tensors: Any) -> Any:
    own = pytrees.leaves(tensors)
    tc.realize(own)
    if world.size() == 1:
        return tensors
    arrays = list(map(np.asarray, own))
    with world.together(f"{purpose}, with {pytrees.described(tensors, 1)}"):
        arrays = list(map(messages.joined, arrays))
    return pytrees.refilled(tensors, (tc.asarray(x, like.dtype, device=like.device) for x, like in zip(arrays, own)))
