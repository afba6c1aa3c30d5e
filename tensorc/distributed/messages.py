"""NumPy arrays between ranks. Each function is for use within `world.together`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from .world import ranks, wait

Array: TypeAlias = np.ndarray[Any, Any]
_MOST_BYTES = 1 << 30
"""Of one message. Before MPI 4, and so in Open MPI 5, counts and displacements have 32 bits."""


def joined(own: Array, lengths: Sequence[int] | None = None) -> Array:
    """Every rank's rows, in order. Giving their `lengths` saves a message."""
    lengths = ranks.allgather(len(own)) if lengths is None else lengths
    whole, row = np.empty((sum(lengths), *own.shape[1:]), own.dtype), own.itemsize * math.prod(own.shape[1:])
    if whole.nbytes <= _MOST_BYTES:
        wait(ranks.Iallgatherv(_bytes(own), [_bytes(whole), [length * row for length in lengths]]))
        return whole
    shares = np.split(whole, list(itertools.accumulate(lengths[:-1])))
    shares[ranks.rank][...] = own
    wait(*(ranks.Ibcast(piece, owner) for owner, share in enumerate(shares) for piece in _pieces(share)))
    return whole


def send(arrays: Sequence[Array], to: int) -> None:
    buffers = _pieces(*arrays)
    wait(*(ranks.Isend(buffer, to) for buffer in buffers))


def received(like: Sequence[Any], source: int) -> list[Array]:
    """Arrays with the shapes and dtypes of these."""
    arrays = [np.empty(x.shape, x.dtype) for x in like]
    wait(*(ranks.Irecv(piece, source) for piece in _pieces(*arrays)))
    return arrays


def from_first(arrays: Sequence[Array]) -> None:
    """Fill each rank's dense arrays from those of rank 0."""
    wait(*(ranks.Ibcast(piece) for piece in _pieces(*arrays)))


def across_ring(edges: Array, before: int, after: int) -> Array:
    """Send `edges[0]` back and `edges[1]` on. Returns what came from before, and what came from after."""
    halos, (first, last) = np.empty(edges.shape, edges.dtype), map(_pieces, edges)
    wait(
        *(ranks.Irecv(piece, before, tag=1) for piece in _pieces(halos[0])),
        *(ranks.Irecv(piece, after, tag=0) for piece in _pieces(halos[1])),
        *(ranks.Isend(piece, before, tag=0) for piece in first),
        *(ranks.Isend(piece, after, tag=1) for piece in last),
    )
    return halos


def _pieces(*arrays: Array) -> list[Array]:
    """Their bytes, as messages. Those from one rank to another arrive in the order that they were sent in."""
    return [x[start : start + _MOST_BYTES] for x in map(_bytes, arrays) for start in range(0, len(x), _MOST_BYTES)]


def _bytes(array: Array) -> Array:
    """A dense array's own memory. MPI has no type for some dtypes."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
