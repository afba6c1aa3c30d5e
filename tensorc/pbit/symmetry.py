"""A J that is given with both of its halves, which must agree."""

from __future__ import annotations

import numpy as np

from .checks import Array
from .couplings import BAND, Dense, Sparse, added, from_edges


def symmetrised(matrix: Array) -> Array:
    """A copy of a matrix whose halves differ by no more than rounding, with their mean in both."""
    result, slack = np.empty(matrix.shape, matrix.dtype), _slack(matrix)
    for start in range(0, len(matrix), BAND):
        band, mirror = matrix[start : start + BAND], matrix[:, start : start + BAND].T.copy()
        is_apart = abs(band - mirror) > slack
        if is_apart.any():
            row, column = np.argwhere(is_apart)[0]
            raise _asymmetry(start + row, column, band[row, column], mirror[row, column])
        result[start : start + BAND] = (band + mirror) / 2
    return result


def from_entries(n: int, rows: Array, columns: Array, values: Array) -> Dense | Sparse:
    """The entries of both halves of a matrix, which must be symmetric."""
    pairs = np.minimum(rows, columns) * n + np.maximum(rows, columns)
    pairs, gaps = added(pairs, values * np.sign(columns - rows))
    is_apart = abs(gaps) > _slack(values)
    if is_apart.any():
        row, column = divmod(pairs[is_apart][0], n)
        above, below = (values[(rows == i) & (columns == j)].sum() for i, j in ((row, column), (column, row)))
        raise _asymmetry(row, column, above, below)
    del pairs, gaps
    return from_edges(n, rows, columns, values / 2)


def _slack(values: Array) -> float:
    return float(4 * np.finfo(values.dtype).eps * max(values.max(initial=0), -values.min(initial=0)))


def _asymmetry(row: int, column: int, above: float, below: float) -> ValueError:
    return ValueError(
        f"J must be symmetric, and J[{row}, {column}] = {above} but J[{column}, {row}] = {below}; "
        "if it holds each pair once, pass J + J.T"
    )
