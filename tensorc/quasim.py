"""The QuASIM kernels: generated tensors, the sum of each, and the sums of a table's columns."""

from __future__ import annotations

import collections
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import tensorc as tc

__all__ = ["columnar_sum", "contract", "generate"]

_BLOCKS = (8, 512)
"""Ragged rows are padded to whole blocks of one of these lengths, so that two kernels serve every list."""
_WORTH_A_LAUNCH = 1 << 16
"""A tensor with this many elements is summed where it lies, and so are several arrays of one length."""
_WORTH_AN_ARGUMENT = 1 << 11
"""A shorter array is copied in less time than it is passed."""
_SEVERAL, _IN_A_KERNEL, _IN_A_CALL = 4, 8, 64

Part = tuple[Sequence[int], tc.Tensor]
"""The places of some rows, and their sums."""


def generate(rank: int, dimension: int, batches: int = 1) -> tc.Tensor:
    """Entry (k, i) of (batches, dimension) is i (rank + k + 1) (1 - 1j) / (dimension - 1), or 0 if dimension <= 1.

    >>> import tensorc as tc
    >>> tc.quasim.generate(1, 3).imag.tolist()
    [[0.0, -1.0, -2.0]]
    """
    dimension, batches = operator.index(dimension), operator.index(batches)
    if dimension < 0 or batches < 0:
        raise ValueError(f"generate: dimension and batches cannot be negative, and they are {dimension} and {batches}")
    ramps: tc.Tensor = (_cached_ramps if type(rank) is int else _ramps)(rank, dimension, batches)
    return ramps


def _ramps(rank: int, dimension: int, batches: int) -> tc.Tensor:
    if dimension <= 1:
        return tc.zeros((batches, dimension), dtype=tc.complex128)
    steps = (tc.arange(batches).astype(tc.float64) + (rank + 1)) / (dimension - 1)
    values = steps[:, None] * tc.arange(dimension).astype(tc.float64)
    return tc.complex(values, 0.0 - values)


_cached_ramps = tc.cache_graph(_ramps)


def contract(tensors: Any) -> tc.Tensor:
    """The complex128 sum of each tensor: of each row of an array, or of each item of a list, whatever its length.

    >>> import tensorc as tc
    >>> tc.quasim.contract([[1, 2j], [], [3]]).tolist()
    [(1+2j), 0j, (3+0j)]
    """
    if isinstance(tensors, tc.Tensor) or (isinstance(tensors, np.ndarray) and tensors.dtype.kind != "O"):
        if tensors.ndim != 2:
            raise ValueError(f"contract takes a 2-D array or a list of tensors, not an array of shape {tensors.shape}")
        sums: tc.Tensor = _row_sums(tensors) if isinstance(tensors, tc.Tensor) else _borrowed_row_sums(tensors)
        return sums
    rows = list(tensors)
    device = next((row.device for row in rows if isinstance(row, tc.Tensor)), None)
    with tc.options(**{"device": device} if device else {}):
        parts = list(_sums(rows, "contract: tensor {}".format)) or [([], tc.zeros(0))]
    sums = tc.concat([part.astype(tc.complex128) for _, part in parts])
    return sums[np.argsort(np.concatenate([places for places, _ in parts]))] if len(parts) > 1 else sums


def columnar_sum(table: Any) -> dict[Any, float | complex]:
    """The sum of each column of a mapping or a DataFrame, as a float, or for a complex column, a complex number.

    >>> import tensorc as tc
    >>> tc.quasim.columnar_sum({"x": [1, 2, 3], "y": [0.5]})
    {'x': 6.0, 'y': 0.5}
    """
    if not hasattr(table, "items"):
        raise TypeError(f"columnar_sum takes a mapping of columns or a DataFrame, not {type(table).__name__}")
    sums = dict(table.items())
    names = list(sums)
    for places, part in _sums(list(sums.values()), lambda place: f"columnar_sum: column {names[place]!r}"):
        sums.update(zip([names[place] for place in places], part.tolist()))
    return sums


def _row_sums(rows: tc.Tensor) -> tc.Tensor:
    return tc.sum(rows, axis=1, dtype=tc.result_type(rows, tc.float64)).astype(tc.complex128)


_borrowed_row_sums = tc.jit(_row_sums)


def _sums(given: Sequence[Any], label: Callable[[int], str]) -> Iterator[Part]:
    """In float64, or for complex rows complex128. Long ones that are alike are read in place, and others packed."""
    rows = [row if type(row) is np.ndarray else _on_host(row) for row in given]
    alike, packed = collections.defaultdict(list), collections.defaultdict[tc.DType, list[int]](list)
    for place, row in enumerate(rows):
        alike[type(row), row.shape, row.dtype].append(place)
    for places in alike.values():
        _check(row := rows[places[0]], label, places[0])
        if _is_read_in_place(row, len(places)):
            for start in range(0, len(places), _IN_A_CALL):
                own = places[start : start + _IN_A_CALL]
                yield own, _sum_each(*[rows[place] for place in own])
        else:
            packed[tc.complex128 if row.dtype.kind == "c" else tc.float64] += places
    for dtype, places in packed.items():
        yield places, _ragged_sums([rows[place] for place in places], dtype)


def _check(row: Any, label: Callable[[int], str], place: int) -> None:
    if hasattr(row, "mask"):
        raise TypeError(f"{label(place)} is a masked array, and the mask would be lost; pass array.filled(0)")
    if row.dtype.kind not in "biufc" and not np.can_cast(row.dtype, np.complex128):
        raise TypeError(f"{label(place)} must hold numbers, not {row.dtype}")
    if row.ndim != 1:
        raise ValueError(f"{label(place)} must have one axis, and has the shape {row.shape}")


def _is_read_in_place(row: Any, count: int) -> bool:
    """That takes a trace for each length, so it is not for ragged arrays. Kernels have no long doubles."""
    if isinstance(row, tc.Tensor):
        return True
    is_worth_it = count >= _SEVERAL and len(row) >= max(_WORTH_AN_ARGUMENT, _WORTH_A_LAUNCH / count)
    return is_worth_it and row.dtype.type not in (np.longdouble, np.clongdouble)


@tc.jit
def _sum_each(*rows: tc.Tensor) -> tc.Tensor:
    sums = [tc.sum(row, dtype=tc.result_type(row, tc.float64)) for row in rows]
    starts = range(0, len(sums), _IN_A_KERNEL)
    return tc.concat([tc.materialize(tc.stack(sums[start : start + _IN_A_KERNEL])) for start in starts])


def _ragged_sums(arrays: Sequence[Any], dtype: tc.DType) -> tc.Tensor:
    """Short rows travel together in one array, however many there are, and each is summed block by block."""
    lengths = np.array([len(array) for array in arrays], np.int64)
    block = _BLOCKS[1] if lengths.sum() >= _BLOCKS[1] * len(arrays) else _BLOCKS[0]
    padding = np.zeros(block, dtype)
    pieces = [piece for array in arrays for piece in (array, padding[: -len(array) % block])]
    packed = np.concatenate(pieces, dtype=dtype.dtype)
    owners = np.repeat(np.arange(len(arrays)), -(-lengths // block))
    sums: tc.Tensor = _sum_blocks(packed.reshape(-1, block), owners, len(arrays))
    return sums


def _on_host(row: Any) -> Any:
    """The row as an array, unless it is a tensor that is long or traced."""
    if isinstance(row, tc.Tensor) and row.size >= _WORTH_A_LAUNCH:
        return row
    try:
        return np.asanyarray(row)
    except tc.TraceError:
        return row


@tc.jit
def _sum_blocks(blocks: tc.Tensor, owners: tc.Tensor, count: int) -> tc.Tensor:
    return tc.segment_sum(tc.sum(blocks, axis=1), owners, count)
