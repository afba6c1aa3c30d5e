"""Products with SciPy's sparse matrices: gather, multiply, and sum by rows. Their arrays may be traced tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorc as tc

from ..interop.scipy_sparse import holds_objects
from ..tensor.tensor import Tensor
from .conversion import asarray
from .operands import integers

Load = Callable[[Any], Tensor]


class _Entries(NamedTuple):
    """Each part has an element for each entry. Entries in one place add up."""

    rows: Tensor
    columns: Tensor
    values: Tensor
    counts: Tensor | bool = True
    """False where it is only padding."""

    def transposed(self) -> _Entries:
        return self._replace(rows=self.columns, columns=self.rows)


def sparse_matmul(matrix: Any, x: Tensor, on_the_left: bool) -> Tensor:
    """`matrix @ x`, or else `x @ matrix`, on the device of `x`."""
    shape = integers(matrix.shape)
    left, right = (shape, x.shape) if on_the_left else (x.shape, shape)
    if not x.shape or len(shape) > 2:
        raise ValueError(f"matmul: {left} @ {right}: the tensor needs an axis, and the sparse operand has at most 2")
    if left[-1] != (inner := right[-2:][0]):
        raise ValueError(f"matmul: {left} @ {right}: the inner sizes {left[-1]} and {inner} differ")
    axis = -min(x.ndim, 2) if on_the_left else -1
    is_transposed = not on_the_left and len(shape) == 2
    matrix = matrix.tocoo() if holds_objects(matrix) else matrix
    product = _times(matrix, (1, *shape)[-2:], is_transposed, tc.moveaxis(x, axis, 0))
    return (product[0] if len(shape) == 1 else tc.moveaxis(product, 0, axis)).copy()


def _times(matrix: Any, shape: tuple[int, ...], is_transposed: bool, x: Tensor) -> Tensor:
    """Along the first axis of `x`."""

    def load(array: Any) -> Tensor:
        return asarray(array, device=x.device)

    height, dtype = shape[is_transposed], tc.result_type(matrix.dtype, x.dtype)
    if not (matrix.data.size and x.size and height):
        return tc.zeros((height, *x.shape[1:]), dtype, device=x.device)
    entries = _FORMATS[matrix.format](matrix, shape, load)
    rows, columns, values, counts = entries.transposed() if is_transposed else entries
    terms = _leading(values, x.ndim) * x[tc.where(counts, columns, 0)]
    if x.device.capabilities.gpu and matrix.format == ("csc" if is_transposed else "csr"):  # its scatter would sort
        return _sums_between(terms, load(matrix.indptr))
    return tc.segment_sum(terms, tc.where(counts, rows, height), height + 1)[:height].astype(dtype)


def _leading(x: Tensor, ndim: int) -> Tensor:
    return x.reshape(-1, *[1] * (ndim - 1))


def _sums_between(terms: Tensor, edges: Tensor) -> Tensor:
    """The sums of the runs of `terms` from each edge to the next, by a segmented scan."""

    def combine(earlier: Any, later: Any) -> Any:
        return earlier[0] | later[0], tc.where(later[0], later[1], earlier[1] + later[1])

    none = tc.zeros(len(terms), bool, device=terms.device)
    begins = tc.scatter(none, edges, tc.ones_like(edges, bool), unique=True, mode="drop")
    running = tc.associative_scan(combine, (_leading(begins, terms.ndim), terms), axis=0)[1]
    lasts = tc.take(running, edges[1:] - 1, axis=0, mode="clip")
    return tc.where(_leading(edges[1:] > edges[:-1], terms.ndim), lasts, tc.zeros_like(lasts))


def _owners(edges: Tensor, count: int) -> Tensor:
    """The run that each of `count` entries is in."""
    ends = tc.segment_sum(tc.ones_like(edges[1:]), edges[1:], count + 1)
    return tc.cumsum(ends[:count], dtype=edges.dtype)


def _coo(matrix: Any, shape: tuple[int, ...], load: Load) -> _Entries:
    columns = load(matrix.col)
    return _Entries(load(matrix.row) if matrix.ndim == 2 else tc.zeros_like(columns), columns, load(matrix.data))


def _csr(matrix: Any, shape: tuple[int, ...], load: Load) -> _Entries:
    edges, count = load(matrix.indptr), len(matrix.data)
    counts = tc.arange(count, device=edges.device) < edges[-1]
    return _Entries(_owners(edges, count), load(matrix.indices), load(matrix.data), counts)


def _csc(matrix: Any, shape: tuple[int, ...], load: Load) -> _Entries:
    return _csr(matrix, shape[::-1], load).transposed()


def _bsr(matrix: Any, shape: tuple[int, ...], load: Load) -> _Entries:
    values = load(matrix.data)
    count, height, width = values.shape
    down, across = (tc.arange(n, device=values.device) for n in (height, width))
    rows = _leading(_owners(load(matrix.indptr), count), 3).astype(down.dtype) * height + down[:, None]
    columns = _leading(load(matrix.indices), 3).astype(across.dtype) * width + across
    return _flat(rows, columns, values, rows < shape[0])


def _dia(matrix: Any, shape: tuple[int, ...], load: Load) -> _Entries:
    values = load(matrix.data)
    columns = tc.arange(values.shape[1], device=values.device)
    rows = columns - load(matrix.offsets)[:, None]
    return _flat(rows, columns, values, (rows >= 0) & (rows < shape[0]) & (columns < shape[1]))


def _flat(*parts: Tensor) -> _Entries:
    return _Entries(*map(tc.ravel, tc.broadcast_arrays(*parts)))


_FORMATS = {"coo": _coo, "csr": _csr, "csc": _csc, "bsr": _bsr, "dia": _dia}
