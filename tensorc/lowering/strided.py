"""Kernels for one operation on operands of any shape, offset and strides, all of which each launch supplies.

Such a kernel is a nest of plain loops. Its innermost one takes whole vectors where every operand is adjacent or
broadcast along it.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .. import mathlib
from ..fusion.inline import combiner
from ..ir import index
from ..ir.dtypes import INDEX, DType, float32, float64, int32, int64
from ..ir.graph import Function, Node
from ..ir.nest import Array, Store, load
from ..ir.scalar import TRUE, Expr, constant, raw, select, variable
from ..ir.statements import Procedure, first, permute, smaller
from ..ir.walk import walk
from .emitter import Emitter

_STRETCH = 256
"""Terms that are folded apart from the others, so that a long sum does not drift."""


class Form(enum.Enum):
    """What becomes of the values of a kernel's function, and which arrays follow its operands for that."""

    MAP = "they are stored, in an array each"
    REDUCE = "they are folded over the last axes, into an array each"
    SCAN = "they are folded along the last axis, and each state is stored"
    COMPRESS = "a flag, and an int64 that is kept if it is set: the arrays are those kept, in order, and their count"
    GATHER = "a position and whether it is valid: the arrays are the source, the result and a fault flag"
    SCATTER = "a position, whether it is valid, and what to put or fold there: the array is the target"


class Operation(NamedTuple):
    name: str
    form: Form
    function: Function
    """Of an element of each operand."""
    combine: Function | None = None
    identities: tuple[Node, ...] = ()
    folded: int = 0
    """How many axes a reduction folds."""
    gathered: DType = int64
    """The dtype of a gather's source."""
    positions: frozenset[int] = frozenset()
    """The operands, or a gather's source, that have no memory. Their elements are their positions, as int64."""


class _Cursor(NamedTuple):
    """Where the loops so far have come to in an array."""

    array: Array
    at: Expr
    strides: Sequence[Expr]


def lower(operation: Operation, rank: int, vector_bytes: int) -> Procedure:
    """Its scalars are the `rank` extents, and then the offset and the strides of each array."""
    return _Writer(operation, rank, vector_bytes).procedure()


class _Writer:
    def __init__(self, operation: Operation, rank: int, vector_bytes: int) -> None:
        self.operation, self.count = operation, len(operation.function.parameters)
        self.function = combiner(operation.function)
        self.combine = combiner(operation.combine) if operation.combine else None
        self.identities = [part for x in operation.identities for part in mathlib.literal(x.value, x.dtype)]
        self.extents = [variable(f"n{axis}") for axis in range(rank)]
        self.cursors = [
            _Cursor(x, variable(f"{x.name}_offset"), [variable(f"{x.name}_stride{axis}") for axis in range(rank)])
            for x in _arrays(operation)
        ]
        exprs = walk([*self.function.parameters, *self.function.results])
        self.lanes = vector_bytes // max(4, *(x.dtype.itemsize for x in exprs))
        self.out = Emitter(lanes=self.lanes if operation.form in (Form.MAP, Form.REDUCE) else 1)

    def procedure(self) -> Procedure:
        arrays = tuple(x.array for x in self.cursors)
        scalars = (*self.extents, *(number for x in self.cursors for number in (x.at, *x.strides)))
        if self.operation.form is Form.COMPRESS:
            self._compress()
        else:
            with self._loops(range(len(self.extents) - max(self.operation.folded, 1))):
                getattr(self, f"_{self.operation.form.name.lower()}")()
        name, body = f"{self.operation.name}_strided", tuple(self.out.statements)
        return Procedure(name, arrays, scalars, {}, int64, body, 1, 1, 0, self.out.lane)

    @contextlib.contextmanager
    def _loops(self, axes: range) -> Iterator[None]:
        outer = self.cursors
        with contextlib.ExitStack() as stack:
            for axis in axes:
                at = stack.enter_context(self.out.loop(f"i{axis}", 0, self.extents[axis]))
                self.cursors = [x._replace(at=x.at + at * x.strides[axis]) for x in self.cursors]
            yield
        self.cursors = outer

    def _values(self, j: Expr, is_vector: bool = False) -> tuple[Expr, ...]:
        """The function at `j` along the last axis."""
        out, lane, elements = self.out, self.out.lane, []
        for place, (array, start, strides) in enumerate(self.cursors[: self.count]):
            at, step = start + j * strides[-1], strides[-1]
            if place in self.operation.positions:
                elements.append((at + lane * step if is_vector and lane is not None else at).cast(int64))
                continue
            for part in range(array.dtype.parts):
                value = load(array, at, part)
                if is_vector and lane is not None:
                    value = select(step.eq(0), value, load(array, start + j + lane, part, step.ne(0)))
                elements.append(mathlib.decode(out.let("element", value, numbered=True), array.dtype))
        return out.combine(self.function, *elements)

    def _store(self, cursors: Sequence[_Cursor], values: Sequence[Expr], guard: Expr = TRUE) -> None:
        parts = iter(values)
        for array, at, _ in cursors:
            encoded = tuple(mathlib.encode(next(parts), array.dtype) for _ in range(array.dtype.parts))
            self.out.add(Store(array, at, encoded, guard))

    def _results_at(self, j: Expr, is_vector: bool = False) -> list[_Cursor]:
        return [x._replace(at=x.at + (j if is_vector else j * x.strides[-1])) for x in self.cursors[self.count :]]

    @contextlib.contextmanager
    def _in_vectors(self, start: Expr, stop: Expr, written: Sequence[_Cursor]) -> Iterator[Expr]:
        """A branch that is taken if the strides allow vectors. It gives where the whole ones end."""
        read = [x for place, x in enumerate(self.cursors[: self.count]) if place not in self.operation.positions]
        tests = [x.strides[-1].eq(0) | x.strides[-1].eq(1) for x in read] + [x.strides[-1].eq(1) for x in written]
        with self.out.when(functools.reduce(operator.and_, tests, stop - start >= self.lanes)):
            yield self.out.let("whole", stop - raw("and", (stop - start, index.literal(self.lanes - 1)), INDEX))

    def _map(self) -> None:
        out, length = self.out, self.extents[-1]
        done = out.mutable("done", index.ZERO, varies=False)
        if out.lane is not None:
            with self._in_vectors(index.ZERO, length, self.cursors[self.count :]) as whole:
                with out.loop("j", 0, whole, self.lanes) as j:
                    self._store(self._results_at(j + out.lane, True), self._values(j, True))
                out.assign([done], [whole])
        with out.loop("j", done, length) as j:
            self._store(self._results_at(j), self._values(j))

    def _fold(self, totals: Sequence[Expr], terms: Sequence[Expr]) -> None:
        assert self.combine is not None
        self.out.assign(totals, self.out.combine(self.combine, *totals, *terms))

    def _totals(self, role: str, varies: bool = False) -> list[Expr]:
        return [self.out.mutable(role, x, varies) for x in self.identities]

    def _reduce(self) -> None:
        out, rank, length, is_widened = self.out, len(self.extents), self.extents[-1], self._is_float32_sum()
        totals = [out.mutable("total", x.cast(float64) if is_widened else x, varies=False) for x in self.identities]
        others = range(rank - self.operation.folded, rank - 1)
        with self._loops(others), out.loop("start", 0, length, _STRETCH) as start:
            stop, done = out.let("stop", smaller(start + _STRETCH, length)), out.mutable("done", start, varies=False)
            partials = self._totals("partial")
            if out.lane is not None:
                with self._in_vectors(start, stop, ()) as whole:
                    vectors = self._totals("in_lanes", varies=True)
                    with out.loop("j", start, whole, self.lanes) as j:
                        self._fold(vectors, self._values(j, True))
                    for bit in (1 << n for n in range(self.lanes.bit_length() - 1)):
                        partners = [lane ^ bit for lane in range(self.lanes)]
                        self._fold(vectors, [out.let("other", permute(x, f"swap{bit}", partners)) for x in vectors])
                    out.assign([*partials, done], [*(out.let("first", first(x)) for x in vectors), whole])
            with out.loop("j", done, stop) as j:
                self._fold(partials, self._values(j))
            if is_widened:
                out.assign(totals, [total + x.cast(float64) for total, x in zip(totals, partials)])
            else:
                self._fold(totals, partials)
        self._store(self.cursors[self.count :], [x.cast(float32) for x in totals] if is_widened else totals)

    def _is_float32_sum(self) -> bool:
        """Its stretches are added in float64, since there may be any number of them."""
        assert self.combine is not None
        parameters, results = self.combine.parameters, self.combine.results
        pairs = zip(results, parameters, parameters[len(results) :])
        return all(x.dtype is float32 and x.op == "add" and x.args == (a, b) for x, a, b in pairs)

    def _scan(self) -> None:
        states = [self.out.mutable("state", x, varies=False) for x in self._values(index.ZERO)]
        self._store(self._results_at(index.ZERO), states)
        with self.out.loop("j", 1, self.extents[-1]) as j:
            self._fold(states, self._values(j))
            self._store(self._results_at(j), states)

    def _compress(self) -> None:
        out, (kept, total) = self.out, self.cursors[self.count :]
        count = out.mutable("count", index.ZERO, varies=False)
        with self._loops(range(len(self.extents) - 1)), out.loop("j", 0, self.extents[-1]) as j:
            flag, value = self._values(j)
            self._store([kept._replace(at=count)], [value])
            out.assign([count], [count + flag.cast(INDEX)])
        self._store([total], [count.cast(int64)])

    def _gather(self) -> None:
        with self.out.loop("j", 0, self.extents[-1]) as j:
            (position, is_valid), (source, result, fault) = self._values(j), self._results_at(j)
            found = [load(source.array, position.cast(INDEX), n, is_valid) for n in range(source.array.dtype.parts)]
            value = (position,) if self.count in self.operation.positions else tuple(found)
            self.out.add(Store(result.array, result.at, value))
            self._store([fault], [constant(1, int32)], ~is_valid)

    def _scatter(self) -> None:
        with self.out.loop("j", 0, self.extents[-1]) as j:
            position, is_valid, *value = self._values(j)
            target = self.cursors[-1]._replace(at=position.cast(INDEX))
            with self.out.when(is_valid):
                if self.combine is not None:
                    dtype = target.array.dtype
                    old = [mathlib.decode(load(target.array, target.at, n), dtype) for n in range(dtype.parts)]
                    value = list(self.out.combine(self.combine, *old, *value))
                self._store([target], value)


def _arrays(operation: Operation) -> list[Array]:
    def array(name: str, dtype: DType, written: bool = False) -> Array:
        return Array(name, dtype, 2**62, written=written)

    parameters, results = operation.function.parameters, operation.function.results
    operands = [array(f"x{place}", x.dtype) for place, x in enumerate(parameters)]
    if operation.form is Form.GATHER:
        dtype = operation.gathered
        return [*operands, array("source", dtype), array("out", dtype, True), array("fault", int32, True)]
    if operation.form is Form.COMPRESS:
        return [*operands, array("out", int64, True), array("total", int64, True)]
    kept = results[2:] if operation.form is Form.SCATTER else results
    return operands + [array(f"out{place}", x.dtype, True) for place, x in enumerate(kept)]
