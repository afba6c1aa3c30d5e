"""NumPy arrays between ranks. Each function is for use within `world.together`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from .world import ranks, wait

Array: TypeAlias = np.ndarray[Any, Any]


def joined(own: Array, lengths: Sequence[int] | None = None) -> Array:
    """Every rank's rows, in order. Giving their `lengths` saves a message."""
    lengths = ranks.allgather(len(own)) if lengths is None else lengths
    whole, row = np.empty((sum(lengths), *own.shape[1:]), own.dtype), own.itemsize * math.prod(own.shape[1:])
    wait(ranks.Iallgatherv(_bytes(own), [_bytes(whole), [length * row for length in lengths]]))
    return whole


def send(arrays: Sequence[Array], to: int) -> None:
    buffers = list(map(_bytes, arrays))
    wait(*(ranks.Isend(buffer, to) for buffer in buffers))


def received(like: Sequence[Any], source: int) -> list[Array]:
    """Arrays with the shapes and dtypes of these."""
    arrays = [np.empty(x.shape, x.dtype) for x in like]
    wait(*(ranks.Irecv(_bytes(x), source) for x in arrays))
    return arrays


def from_first(arrays: Sequence[Array]) -> None:
    """Fill each rank's dense arrays from those of rank 0."""
    wait(*(ranks.Ibcast(_bytes(x)) for x in arrays))


def across_ring(edges: Array, before: int, after: int) -> Array:
    """Send `edges[0]` back and `edges[1]` on. Returns what came from before, and what came from after."""
    halos, (first, last) = np.empty(edges.shape, edges.dtype), map(_bytes, edges)
    wait(
        ranks.Irecv(_bytes(halos[0]), before, tag=1),
        ranks.Irecv(_bytes(halos[1]), after, tag=0),
        ranks.Isend(first, before, tag=0),
        ranks.Isend(last, after, tag=1),
    )
    return halos


def _bytes(array: Array) -> Array:
    """A dense array's own memory. MPI has no type for some dtypes."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
