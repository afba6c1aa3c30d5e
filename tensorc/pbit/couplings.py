"""J in its three forms. Each lives on the host, and sends what a device needs of it once."""

from __future__ import annotations

import functools
import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

import tensorc as tc

from .checks import Array, Device
from .tensors import at, send

T = TypeVar("T")
_DENSE_SHARE = 1 / 3
"""A J with more of its entries set is kept as a matrix, however it was given."""
BAND = 256
"""The rows of a matrix that the host works on at once."""


class Matrix(NamedTuple):
    """A dense J on a device. Like the two that follow, `times` gives J s for states (replicas, n), in their dtype."""

    values: tc.Tensor

    def times(self, spins: tc.Tensor) -> tc.Tensor:
        return tc.matmul(spins, self.values.astype(spins.dtype).T)


class Rows(NamedTuple):
    """Compressed sparse rows."""

    starts: tc.Tensor
    columns: tc.Tensor
    values: tc.Tensor

    def times(self, spins: tc.Tensor) -> tc.Tensor:
        products: tc.Tensor = tc.vmap(lambda one: self.products(one, tc.arange(len(one))))(spins)
        return products

    def products(self, spins: tc.Tensor, sites: tc.Tensor) -> tc.Tensor:
        """J s at these sites, for one state."""

        def add(entry: tc.Tensor, total: tc.Tensor) -> tc.Tensor:
            return total + at(self.values, entry).astype(spins.dtype) * at(spins, at(self.columns, entry))

        def product(site: tc.Tensor) -> Any:
            return tc.fori_loop(at(self.starts, site), at(self.starts, site + 1), add, tc.zeros((), dtype=spins.dtype))

        products: tc.Tensor = tc.vmap(product)(sites)
        return products


class Stencil(NamedTuple):
    """The couplings of a lattice along each axis, between each site and the next."""

    bonds: tuple[tc.Tensor, ...]
    shape: tuple[int, ...]

    def times(self, spins: tc.Tensor) -> tc.Tensor:
        grid = spins.reshape(len(spins), *self.shape)
        along = enumerate((bonds.astype(spins.dtype) for bonds in self.bonds), 1)
        around = sum(J * tc.roll(grid, -1, axis) + tc.roll(J * grid, 1, axis) for axis, J in along)
        return tc.reshape(around, spins.shape)


Operator = Matrix | Rows | Stencil


class Couplings(ABC):
    """A symmetric J with a zero diagonal, which never changes."""

    n: int

    def __init__(self) -> None:
        self._kept: dict[Hashable, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_kept": {}}

    def kept(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` gave the first time."""
        if key not in self._kept:
            self._kept[key] = make()
        found: T = self._kept[key]
        return found

    @abstractmethod
    def operator(self, device: Device, exact: bool = False) -> Operator:
        """J on a device: in float32, unless that would round it and `exact` is asked for."""

    @property
    def squares(self) -> Array:
        """For each row, the sum of J^2. It is 0-d where all rows agree."""
        return self.kept("squares", self._square_sums)

    @abstractmethod
    def _square_sums(self) -> Array: ...

    @abstractmethod
    def magnitudes(self) -> Iterator[Array]:
        """Every value of |J| in float64, some at a time, and perhaps with zeros."""

    @property
    def has_one_magnitude(self) -> bool:
        """Whether all couplings do, but for those of 0."""
        return self.kept("has one magnitude", self._has_one_magnitude)

    def _has_one_magnitude(self) -> bool:
        largest = max(band.max(initial=0) for band in self.magnitudes())
        return all(((band == 0) | (band == largest)).all() for band in self.magnitudes())

    @abstractmethod
    def total(self) -> float:
        """The sum over pairs."""

    @abstractmethod
    def _defining(self) -> tuple[Array, ...]: ...

    @functools.cached_property
    def digest(self) -> str:
        return digest(*self._defining())


class Dense(Couplings):
    def __init__(self, values: Array) -> None:
        super().__init__()
        self.n, self.values = len(values), _narrowed(values)

    def operator(self, device: Device, exact: bool = False) -> Matrix:
        dtype = self.values.dtype if exact else np.dtype(np.float32)
        return self.kept((device.name, dtype), lambda: Matrix(send(self.values, dtype, device)))

    def _square_sums(self) -> Array:
        return np.concatenate([np.sum(band**2, axis=1) for band in self.magnitudes()])

    def magnitudes(self) -> Iterator[Array]:
        return (np.abs(self.values[start : start + BAND], dtype=np.float64) for start in range(0, self.n, BAND))

    def total(self) -> float:
        return float(self.values.sum(dtype=np.float64)) / 2

    def _defining(self) -> tuple[Array, ...]:
        return (self.values,)


class Sparse(Couplings):
    def __init__(self, starts: Array, columns: Array, values: Array) -> None:
        super().__init__()
        self.n, self.starts, self.columns, self.values = len(starts) - 1, starts, columns, _narrowed(values)

    @property
    def degrees(self) -> Array:
        return np.diff(self.starts)

    @property
    def rows(self) -> Array:
        """The row of each entry."""
        return np.repeat(np.arange(self.n, dtype=np.int32), self.degrees)

    def entries(self, rows: Array) -> Array:
        """The places of these rows' entries, row after row."""
        degrees = self.starts[rows + 1] - self.starts[rows]
        places: Array = np.repeat(self.starts[rows] - (np.cumsum(degrees) - degrees), degrees)
        places += np.arange(len(places))
        return places

    def operator(self, device: Device, exact: bool = False) -> Rows:
        dtype = self.values.dtype if exact else np.dtype(np.float32)
        return self.kept((device.name, dtype), lambda: send_rows(self.starts, self.columns, self.values, dtype, device))

    def _square_sums(self) -> Array:
        return np.bincount(self.rows, self.values.astype(np.float64) ** 2, self.n)

    def magnitudes(self) -> Iterator[Array]:
        yield np.abs(self.values, dtype=np.float64)

    def total(self) -> float:
        return float(self.values.sum(dtype=np.float64)) / 2

    def _defining(self) -> tuple[Array, ...]:
        return self.starts, self.columns, self.values


class Lattice(Couplings):
    """Its `sides` are all longer than 1. `strength` is one coupling, one an axis, or one for each axis and site."""

    open_axes: tuple[int, ...] = ()

    def __init__(self, sides: tuple[int, ...], strength: float | Array, open_axes: tuple[int, ...] = ()) -> None:
        super().__init__()
        self.n, self.sides, self.strength, self.open_axes = math.prod(sides), sides, strength, open_axes

    def bonds(self, axis: int) -> Array:
        """The coupling of each site with the next along an axis. It is 0-d where they all agree."""
        bonds = _narrowed(np.asarray(self.strength[axis] if isinstance(self.strength, np.ndarray) else self.strength))
        if axis in self.open_axes:
            bonds = np.broadcast_to(bonds, self.sides).copy()
            np.moveaxis(bonds, axis, 0)[-1] = 0
        return bonds

    def _every_bond(self) -> Iterator[Array]:
        return map(self.bonds, range(len(self.sides)))

    def corner(self, sides: tuple[int, ...]) -> Lattice:
        is_per_site = np.ndim(self.strength) > 1
        strength = np.asarray(self.strength)[:, *map(slice, sides)] if is_per_site else self.strength
        return Lattice(sides, strength, self.open_axes)

    @functools.cached_property
    def listed(self) -> Dense | Sparse:
        """The same J, edge by edge."""
        grid = np.arange(self.n).reshape(self.sides)
        following = np.concatenate([np.roll(grid, -1, axis).ravel() for axis in range(grid.ndim)])
        values = np.concatenate([np.broadcast_to(bonds, self.sides).ravel() for bonds in self._every_bond()])
        return from_edges(self.n, np.tile(grid.ravel(), grid.ndim), following, values)

    def operator(self, device: Device, exact: bool = False) -> Stencil:
        def sent() -> Stencil:
            return Stencil(
                tuple(send(x, x.dtype if exact else np.float32, device) for x in self._every_bond()), self.sides
            )

        return self.kept((device.name, exact), sent)

    def _square_sums(self) -> Array:
        total = np.zeros(())
        for axis, bonds in enumerate(self._every_bond()):
            ahead = bonds.astype(np.float64)
            behind = np.roll(ahead, 1, axis) if ahead.ndim else ahead
            total = total + (ahead**2 + behind**2 if self.sides[axis] > 2 else (ahead + behind) ** 2)
        return np.asarray(total.ravel() if total.ndim else total)

    def magnitudes(self) -> Iterator[Array]:
        return (np.abs(bonds.ravel(), dtype=np.float64) for bonds in self._every_bond())

    def total(self) -> float:
        return sum(float(bonds.sum(dtype=np.float64)) * (self.n // bonds.size) for bonds in self._every_bond())

    def _defining(self) -> tuple[Array, ...]:
        if not (np.ndim(self.strength) or self.open_axes):
            return (np.array([self.strength, *self.sides]),)
        return np.array(self.sides, np.int64), *self._every_bond()


def from_edges(n: int, first: Array, second: Array, values: Array) -> Dense | Sparse:
    """Repeats add up, in either order, and an edge from a site to itself is dropped."""
    pairs, sums = added(np.minimum(first, second) * n + np.maximum(first, second), values)
    low, high = (x.astype(np.int32) for x in np.divmod(pairs, n))
    is_edge = (low != high) & (sums != 0)
    low, high, sums = low[is_edge], high[is_edge], _narrowed(sums[is_edge])
    if 2 * len(sums) > _DENSE_SHARE * n * n:
        matrix = np.zeros((n, n), sums.dtype)
        matrix[low, high] = matrix[high, low] = sums
        return Dense(matrix)
    rows = np.concatenate([high, low])
    order = np.argsort(rows, kind="stable")
    starts = np.concatenate([[0], np.cumsum(np.bincount(rows, minlength=n))])
    return Sparse(starts, np.concatenate([low, high])[order], np.tile(sums, 2)[order])


def from_matrix(matrix: Array) -> Dense | Sparse:
    """It takes over a symmetric matrix, and drops the diagonal."""
    np.fill_diagonal(matrix, 0)
    if np.count_nonzero(matrix) > _DENSE_SHARE * matrix.size:
        matrix += 0.0  # so that the sign of a zero does not tell two models apart
        return Dense(matrix)
    rows, columns = np.nonzero(matrix)
    rows, columns = rows[rows < columns], columns[rows < columns]
    return from_edges(len(matrix), rows, columns, matrix[rows, columns])


def added(keys: Array, values: Array) -> tuple[Array, Array]:
    """The distinct keys in order, and the sum of each one's values."""
    order = np.argsort(keys, kind="stable")
    keys = keys[order]
    firsts = np.flatnonzero(np.diff(keys, prepend=-1))
    return keys[firsts], np.add.reduceat(values[order], firsts, dtype=np.float64)


def send_rows(starts: Array, columns: Array, values: Array, dtype: Any, device: Device) -> Rows:
    """With one entry more, so that no array is empty."""
    columns, values = (np.append(x, x.dtype.type(0)) for x in (columns, values))
    return Rows(send(starts, np.uint32, device), send(columns, np.uint32, device), send(values, dtype, device))


def digest(*arrays: Array) -> str:
    hashed = hashlib.sha256()
    for array in arrays:
        hashed.update(repr(array.shape).encode())
        hashed.update(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)
    return hashed.hexdigest()


def _narrowed(values: Array) -> Array:
    narrow = values.astype(np.float32, copy=False)
    return narrow if narrow is values or np.array_equal(narrow, values) else values
