"""An Ising model, and what can be said of a state without sampling."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

import tensorc as tc

from . import bonds, checks, couplings, precision, symmetry
from .checks import Array, Device
from .couplings import Couplings, Dense, Lattice, Operator, Sparse, from_edges
from .tensors import send, started, widest_float

T = TypeVar("T")
RULES = {"boltzmann": 2.0, "sigmoid": 1.0}
"""The factor of f / T in each rule's sigmoid."""
_MOST_SPINS = 2**31 - 1


class Model:
    """Spins of -1 or +1 with the energy E = offset - sum_i h_i s_i - sum_(i<j) J_ij s_i s_j.

    `J` is a symmetric array, tensor or `scipy.sparse` matrix, whose diagonal has no effect. It is copied, and goes to
    a device once. `h` is one number, or one for each spin, or a row of those for each replica. It may be changed
    between calls, as may `offset`.

    >>> from tensorc import pbit
    >>> pbit.Model([[0, 1], [1, 0]], h=[0.5, 0]).energy([[1, 1], [1, -1]]).tolist()
    [-1.5, 0.5]
    """

    __module__ = "tensorc.pbit"
    _h: Array
    """It stays 0-d, where it was given so, until it is asked for."""

    def __init__(self, J: Any, h: Any = None, offset: float = 0.0) -> None:
        if _is_sparse(J):
            found = symmetry.from_entries(*_entries("J", J))
        else:
            found = couplings.from_matrix(symmetry.symmetrised(_square("J", J)))
        self._start(found, h, offset, device=J.device.name if isinstance(J, tc.Tensor) else None)

    def _start(
        self, J: Couplings, h: Any, offset: float, shape: tuple[int, ...] = (), device: str | None = None
    ) -> Model:
        self._couplings, self._shape, self._device = J, shape or (J.n,), device
        self._seen: _Fields | None = None
        self.h, self.offset = h, offset
        return self

    @classmethod
    def from_edges(cls, n: int, i: Any, j: Any, couplings: Any, h: Any = None, offset: float = 0.0) -> Model:
        """`n` spins, with `couplings[k]` between `i[k]` and `j[k]`, counted from 0. Repeats add up, in either order."""
        return cls.__new__(cls)._start(from_edges(*_edges("couplings", n, i, j, couplings)), h, offset)

    @classmethod
    def lattice(cls, shape: int | Sequence[int], J: Any = 1.0, h: Any = None, *, periodic: Any = True) -> Model:
        """A lattice, numbered row by row. Along a periodic side of 2 a pair has two bonds, and a side of 1 has none.

        `J` is one number, or has an entry for each axis: a number, or an array in which `J[axis][site]` couples that
        site to the next along the axis. `periodic` is a bool, or one for each axis. Along an open axis the last layer
        of such an array has no effect, and may be left out.

        >>> from tensorc import pbit
        >>> pbit.Model.lattice(3, [1, -2], periodic=False).energy([1, 1, 1]).item()
        1.0
        """
        sides = tuple(checks.count("a lattice's side", side, 1) for side in np.atleast_1d(shape).tolist())
        if not sides:
            raise ValueError("a lattice needs at least one side")
        _size(math.prod(sides))
        tensors = [x for x in (J if isinstance(J, list | tuple) else [J]) if isinstance(x, tc.Tensor)]
        device = tensors[0].device.name if tensors else None
        return cls.__new__(cls)._start(bonds.lattice(sides, J, periodic), h, 0.0, sides, device)

    @classmethod
    def from_qubo(cls, Q: Any, maximize: bool = False) -> Model:
        """The model whose energy is x'Qx for x = (s + 1) / 2, or with `maximize` its negative. Q is any square matrix.

        >>> from tensorc import pbit
        >>> pbit.Model.from_qubo([[1, -3], [0, 1]]).energy([1, 1]).item()
        -1.0
        """
        if _is_sparse(Q):
            return cls.from_qubo_entries(*_entries("Q", Q), maximize)
        matrix = _square("Q", Q)
        quarter = matrix.astype(np.float64) * (0.25 if maximize else -0.25)
        J, offset = quarter + quarter.T, -quarter.sum() - quarter.trace()
        precision.require_kept_costs(matrix.diagonal(), 4 * abs(J).sum(axis=1))
        h, device = J.sum(axis=1), Q.device.name if isinstance(Q, tc.Tensor) else None
        return cls.__new__(cls)._start(couplings.from_matrix(J), h, offset, device=device)

    @classmethod
    def from_qubo_entries(cls, n: int, i: Any, j: Any, values: Any, maximize: bool = False) -> Model:
        """`from_qubo` for the `n` by `n` matrix with `values[k]` added at `i[k], j[k]`."""
        n, i, j, values = _edges("values", n, i, j, values)
        quarter = values.astype(np.float64) * (0.25 if maximize else -0.25)
        sums = np.bincount(i, abs(values), n) + np.bincount(j, abs(values), n)
        precision.require_kept_costs(np.bincount(i, values * (i == j), n), sums)
        h = np.bincount(i, quarter, n) + np.bincount(j, quarter, n)
        return cls.__new__(cls)._start(from_edges(n, i, j, quarter), h, -quarter.sum() - quarter[i == j].sum())

    @property
    def n(self) -> int:
        """The number of spins."""
        return self._couplings.n

    @property
    def shape(self) -> tuple[int, ...]:
        """A lattice's sides, and otherwise (n,)."""
        return self._shape

    @property
    def h(self) -> Array:
        """The fields, as a NumPy array. Assign to it or to its elements."""
        if not self._h.ndim:
            self._h = np.full(self.n, self._h)
        return self._h

    @h.setter
    def h(self, h: Any) -> None:
        if h is not None and h is getattr(self, "_h", None):  # after `model.h += x`, it is still the same array
            return
        values = checks.real_array("h", 0.0 if h is None else h)
        fields = checks.per_site(values, self.shape) if values.ndim else values
        if fields is None:
            raise ValueError(
                f"h is one number or one for each of {self.n} spins, or a row of those for each replica, "
                f"not of shape {values.shape}"
            )
        self._h = np.array(fields, np.float64)

    @property
    def offset(self) -> float:
        """The constant in the energy."""
        return self._offset

    @offset.setter
    def offset(self, offset: float) -> None:
        self._offset = checks.real_number("offset", offset) + 0.0

    def edges(self) -> tuple[Array, Array, Array]:
        """`i`, `j` and `J[i, j]` for the coupled pairs with i < j, as `from_edges` takes them. They are read-only."""
        J = listed(self._couplings)
        if isinstance(J, Dense):
            i, j = np.nonzero(np.triu(J.values))
            values = J.values[i, j]
        else:
            rows = J.rows
            above = rows < J.columns
            i, j, values = rows[above], J.columns[above], J.values[above]
        found = i.astype(np.int64), j.astype(np.int64), values.astype(np.float64)
        for array in found:
            array.flags.writeable = False
        return found

    def energy(self, states: Any) -> tc.Tensor:
        """The float64 energy of each state along the last axis, offset included.

        Where `h` has a row for each replica, so do the states along their first axis, or one state serves them all.
        """
        snapshot = Snapshot(self, states)
        spins, batch = snapshot.by_replica(states, {})
        return _shaped(snapshot.energies(spins), batch)

    def cut(self, states: Any) -> tc.Tensor:
        """The total weight, w = -J, of the edges between opposite spins."""
        snapshot = Snapshot(self, states)
        spins, batch = snapshot.rows("states", states)
        total = snapshot.J.kept("total", snapshot.J.total)
        return _shaped(_cuts(snapshot.J.operator(snapshot.device, exact=True), total, spins, snapshot.wide), batch)

    def __setattr__(self, name: str, value: Any) -> None:
        """A subclass may have attributes of its own."""
        is_own = name.startswith("_") or hasattr(type(self), name) or (type(self) is not Model and name != "J")
        if not is_own:
            raise AttributeError(
                f"assigning {name} would not change the model: only h and offset can be set. "
                "For other couplings, make another, as in pbit.Model(J, model.h, model.offset)"
            )
        super().__setattr__(name, value)

    def __copy__(self) -> Model:
        """A model that shares J, on the devices too, and has fields of its own."""
        return type(self).__new__(type(self))._start(self._couplings, self._h, self.offset, self.shape, self._device)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_seen": None}

    def __repr__(self) -> str:
        form = f"lattice {self.shape}" if isinstance(self._couplings, Lattice) else type(self._couplings).__name__
        return f"Model({self.n} spins, {form.lower()})"


class _Fields:
    """One value of h, and what has been made of it, such as its copies on the devices."""

    def __init__(self, given: Array) -> None:
        self.given = checks.real_array("h", given).copy()
        rows = np.atleast_2d(self.given) + 0.0
        self.rows = rows[:, 0] if (rows == rows[:, :1]).all() else rows
        """One for each replica, or one for all. Each is 0-d if the spins have the same."""
        self.values = self.rows.reshape(self.rows.shape[1:]) if len(rows) == 1 else self.rows
        self.kept: dict[Hashable, Any] = {}


class Snapshot:
    """A model as it is at one call, on the device of that call."""

    def __init__(self, model: Model, states: Any = None, device: Device = None) -> None:
        if not isinstance(model, Model):
            raise TypeError(f"the model must be a pbit.Model, not {type(model).__name__}")
        if model._seen is None or not np.array_equal(model._seen.given, model._h):
            model._seen = _Fields(model._h)
        self._fields, self.J, self.offset = model._seen, model._couplings, model.offset
        self.n, self.shape = model.n, model.shape
        self.h, self.replica_fields = self._fields.values, self._fields.rows
        self.has_replica_axis = model._h.ndim > 1
        if device is None and isinstance(states, tc.Tensor):
            self.device = states.device
        else:
            self.device = started(device or model._device)
        self.wide = widest_float(self.device)
        """The dtype of energies."""

    def kept(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` gave the first time for this J and h."""
        if key not in self._fields.kept:
            self._fields.kept[key] = make()
        found: T = self._fields.kept[key]
        return found

    def fields(self, dtype: tc.DType) -> tc.Tensor:
        """With a first axis for the replicas."""
        return self.kept((self.device.name, dtype.name), lambda: send(self.replica_fields, dtype.name, self.device))

    def field_dtype(self, temperatures: Array, is_annealing: bool = False) -> tc.DType:
        """What the fields are summed in, at these temperatures."""
        largest = self.kept("largest field", lambda: precision.largest_field(self.J, self.h))
        return precision.field_dtype(self.J, self.h, largest, temperatures, is_annealing, self.wide)

    def rows(self, name: str, states: Any) -> tuple[tc.Tensor, tuple[int, ...]]:
        """The states as rows, and the shape that they came in without the spins' axes."""
        spins = checks.spins(name, states, self.device)
        forms = (self.n,), self.shape  # a lattice of sides (1, n) fits both
        for shape in forms[::-1] if spins.ndim > len(self.shape) else forms:
            if spins.shape[-len(shape) :] == shape:
                return _shaped(spins, (spins.size // self.n, self.n)), spins.shape[: -len(shape)]
        raise ValueError(f"{name} must end in an axis of the model's {self.n} spins, and the shape is {spins.shape}")

    def by_replica(self, states: Any, others: Mapping[str, int]) -> tuple[tc.Tensor, tuple[int, ...]]:
        """`rows`, for states that are to meet each replica's fields, and `others` that are given for so many."""
        spins, batch = self.rows("states", states)
        replicas = checks.replica_count(None, {"h": len(self.replica_fields), **others})
        if replicas > 1 and len(spins) == 1 and len(batch) < 2:
            return tc.broadcast_to(spins, (replicas, self.n)), (replicas,)
        if replicas > 1 and batch[0] != replicas:
            name = next(iter(others)) if len(self.replica_fields) == 1 else "h"
            raise ValueError(f"{name} is given for {replicas} replicas, and states for {batch[0]}")
        return spins, batch

    def energies(self, spins: tc.Tensor) -> tc.Tensor:
        """Of rows of states, replica after replica."""
        J = self.J.operator(self.device, exact=self.wide is tc.float64)
        found: tc.Tensor = _energies(J, self.fields(self.wide), self.offset, spins)
        return found


def propensities(model: Model, states: Any, temperature: Any, *, rule: str = "boltzmann") -> tc.Tensor:
    """Each spin's flip rate sigmoid(-2 s f / T), where f = h + J s, in float32 and in the shape of `states`.

    `rule="sigmoid"` leaves out the 2, as much p-bit code does, and so belongs to the temperature 2 T. The temperature
    may be one for each replica, along the first axis of the states.

    >>> from tensorc import pbit
    >>> pbit.propensities(pbit.Model.lattice(4), [1, 1, -1, -1], 1.0).tolist()
    [0.5, 0.5, 0.5, 0.5]
    """
    snapshot, temperatures = Snapshot(model, states), checks.one_each(temperature)
    dtype, gain = snapshot.field_dtype(temperatures), send(gains(temperatures, rule), np.float32, snapshot.device)
    spins, batch = snapshot.by_replica(states, {"the temperature": len(temperatures)})
    J = snapshot.J.operator(snapshot.device, dtype is tc.float64)
    rates, shape = _propensities(J, snapshot.fields(dtype), spins, gain), np.shape(states)
    return _shaped(rates, shape if rates.size == math.prod(shape) else (*batch, snapshot.n))


def gains(temperatures: Array, rule: str) -> Array:
    """The factor of the field in a p-bit's sigmoid, within what float32 holds."""
    factor = RULES[checks.choice("rule", rule, tuple(RULES))]
    return np.asarray(factor / np.clip(temperatures, 1e-36, 1e36))


def listed(J: Couplings) -> Dense | Sparse:
    found = J.listed if isinstance(J, Lattice) else J
    assert isinstance(found, Dense | Sparse)
    return found


@tc.jit
def _propensities(J: Operator, h: tc.Tensor, states: tc.Tensor, gains: tc.Tensor) -> tc.Tensor:
    spins = states.astype(h.dtype)
    return tc.nn.sigmoid(-_repeated(gains, spins) * spins * (_repeated(h, spins) + J.times(spins))).astype(tc.float32)


@tc.jit
def _energies(J: Operator, h: tc.Tensor, offset: float, states: tc.Tensor) -> tc.Tensor:
    spins = states.astype(h.dtype)
    return -tc.sum(spins * (_repeated(h, spins) + J.times(spins) / 2), axis=1) + offset


@tc.jit
def _cuts(J: Operator, total: float, states: tc.Tensor, dtype: tc.DType) -> tc.Tensor:
    spins = states.astype(dtype)
    return (tc.sum(spins * J.times(spins), axis=1) / 2 - total) / 2


def _repeated(values: tc.Tensor, spins: tc.Tensor) -> tc.Tensor:
    """Each replica's row of values, beside each of its states."""
    rows = values.reshape(len(values), -1)
    return rows if len(rows) in (1, len(spins)) else tc.repeat(rows, len(spins) // len(rows), axis=0)


def _shaped(x: tc.Tensor, shape: tuple[int, ...]) -> tc.Tensor:
    return x if x.shape == shape else x.reshape(shape)


def _is_sparse(matrix: Any) -> bool:
    return hasattr(matrix, "tocoo")


def _size(n: Any) -> int:
    found = checks.count("the number of spins", n, 1)
    if found > _MOST_SPINS:
        raise ValueError(f"a model has at most {_MOST_SPINS} spins, not {found}")
    return found


def _require_square(name: str, shape: tuple[int, ...]) -> None:
    if len(shape) != 2 or shape[0] != shape[1] or not shape[0]:
        raise ValueError(f"{name} must be a square matrix of at least one spin, not of shape {shape}")


def _square(name: str, matrix: Any) -> Array:
    array = checks.real_array(name, matrix)
    _require_square(name, array.shape)
    return array


def _entries(name: str, matrix: Any) -> tuple[int, Array, Array, Array]:
    _require_square(name, matrix.shape)
    entries = matrix.tocoo()
    return _edges(name, matrix.shape[0], entries.row, entries.col, entries.data)


def _edges(name: str, n: Any, i: Any, j: Any, values: Any) -> tuple[int, Array, Array, Array]:
    n = _size(n)
    i, j, values = checks.sites("i", i, n), checks.sites("j", j, n), checks.real_array(name, values)
    if i.shape != j.shape or values.shape not in ((), i.shape):
        raise ValueError(f"i, j and {name} must have one length, and their shapes are {i.shape, j.shape, values.shape}")
    return n, i, j, np.broadcast_to(values, i.shape)
