"""The QuASIM kernels: generated tensors, the sum of each, and the sums of a table's columns."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

import tensorc as tc

__all__ = ["columnar_sum", "contract", "generate"]

_BLOCKS = (8, 512)
"""Ragged rows are padded to whole blocks of one of these lengths, so that two kernels serve every list."""
_WORTH_A_LAUNCH = 1 << 16
"""A tensor with this many elements is summed where it lies."""


def generate(rank: int, dimension: int, batches: int = 1) -> tc.Tensor:
    """Entry (k, i) of (batches, dimension) is i (rank + k + 1) (1 - 1j) / (dimension - 1), or 0 if dimension <= 1.

    >>> import tensorc as tc
    >>> tc.quasim.generate(1, 3).imag.tolist()
    [[0.0, -1.0, -2.0]]
    """
    dimension, batches = operator.index(dimension), operator.index(batches)
    if dimension < 0 or batches < 0:
        raise ValueError(f"generate: dimension and batches cannot be negative, and they are {dimension} and {batches}")
    if dimension <= 1:
        return tc.zeros((batches, dimension), dtype=tc.complex128)
    steps = (tc.arange(batches).astype(tc.float64) + (rank + 1)) / (dimension - 1)
    values = steps[:, None] * tc.arange(dimension).astype(tc.float64)
    return tc.complex(values, 0.0 - values)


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
    rows = [_as_row(f"contract: tensor {place}", row) for place, row in enumerate(tensors)]
    return _ragged_sums(rows, tc.complex128)


def columnar_sum(table: Any) -> dict[Any, float | complex]:
    """The sum of each column of a mapping or a DataFrame, as a float, or for a complex column, a complex number.

    >>> import tensorc as tc
    >>> tc.quasim.columnar_sum({"x": [1, 2, 3], "y": [0.5]})
    {'x': 6.0, 'y': 0.5}
    """
    if not hasattr(table, "items"):
        raise TypeError(f"columnar_sum takes a mapping of columns or a DataFrame, not {type(table).__name__}")
    columns = {name: _as_row(f"columnar_sum: column {name!r}", column) for name, column in table.items()}
    is_complex = [column.dtype.kind == "c" for column in columns.values()]
    sums = _ragged_sums(list(columns.values()), tc.complex128 if any(is_complex) else tc.float64).tolist()
    return {name: total if keeps else total.real for name, total, keeps in zip(columns, sums, is_complex)}


def _row_sums(rows: tc.Tensor) -> tc.Tensor:
    return tc.sum(rows, axis=1, dtype=tc.result_type(rows, tc.float64)).astype(tc.complex128)


_borrowed_row_sums = tc.jit(_row_sums)


def _as_row(label: str, row: Any) -> Any:
    found = row if isinstance(row, tc.Tensor) else np.asanyarray(row)
    if hasattr(found, "mask"):
        raise TypeError(f"{label} is a masked array, and the mask would be lost; pass array.filled(0)")
    if found.dtype.kind not in "biufc" and not np.can_cast(found.dtype, np.complex128):
        raise TypeError(f"{label} must hold numbers, not {found.dtype}")
    if found.ndim != 1:
        raise ValueError(f"{label} must have one axis, and has the shape {found.shape}")
    return found


def _ragged_sums(rows: Sequence[Any], dtype: tc.DType) -> tc.Tensor:
    """Short rows travel together in one array, however many there are, and each is summed block by block."""
    device = next((row.device for row in rows if isinstance(row, tc.Tensor)), None)
    arrays = [_on_host(row) for row in rows]
    lengths = np.array([0 if array is None else len(array) for array in arrays], np.int64)
    block = _BLOCKS[1] if lengths.sum() >= _BLOCKS[1] * len(rows) else _BLOCKS[0]
    counts = -(-lengths // block)
    padding = np.zeros(block, dtype)
    pieces = [piece for array in arrays if array is not None for piece in (array, padding[: -len(array) % block])]
    packed = np.concatenate([padding[:0], *pieces], dtype=dtype.dtype)
    owners = np.repeat(np.arange(len(rows)), counts)
    with tc.options(**{"device": device} if device else {}):
        sums: tc.Tensor = _sum_blocks(packed.reshape(-1, block), owners, len(rows))
    apart = [place for place, array in enumerate(arrays) if array is None]
    if apart:
        sums[apart] = tc.stack([tc.sum(rows[place], dtype=dtype) for place in apart])
    return sums


def _on_host(row: Any) -> Any:
    """The row as an array, or None for a tensor that is long or traced."""
    if isinstance(row, tc.Tensor) and row.size >= _WORTH_A_LAUNCH:
        return None
    try:
        return np.asarray(row)
    except tc.TraceError:
        return None


@tc.jit
def _sum_blocks(blocks: tc.Tensor, owners: tc.Tensor, count: int) -> tc.Tensor:
    return tc.segment_sum(tc.sum(blocks, axis=1), owners, count)
