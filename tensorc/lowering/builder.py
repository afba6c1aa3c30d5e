"""Writes statements into nested blocks, and hands out the names that they use."""

from __future__ import annotations

import collections
import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence

from .. import mathlib
from ..ir import index
from ..ir.dtypes import INDEX, DType, bool_
from ..ir.nest import Array, Store, load
from ..ir.scalar import TRUE, Expr, variable
from ..ir.statements import Assign, Comment, Declare, For, If, Let, Statement, While, shared_bytes, varying
from ..ir.walk import walk


def as_index(value: Expr | int) -> Expr:
    return value if isinstance(value, Expr) else index.literal(value)


class Builder:
    def __init__(self, taken: Iterable[str] = (), lane: Expr | None = None) -> None:
        self.lane = lane
        """The variable that tells SIMD lanes apart, where there are any."""
        self.statements: list[Statement] = []
        self._top = self.statements
        self._names = set(taken)
        self._lasting_names: set[str] = set()
        self._shared_arrays = 0
        self._labels = collections.Counter[str]()

    def add(self, statement: Statement) -> None:
        self.statements.append(statement)

    def comment(self, text: str) -> None:
        self.add(Comment(text))

    def name(self, role: str, numbered: bool = False) -> str:
        """A name that nothing in sight has."""
        choices = itertools.chain([] if numbered else [role], (f"{role}_{n}" for n in itertools.count(2 - numbered)))
        name = next(name for name in choices if name not in self._names and name not in self._lasting_names)
        self._names.add(name)
        return name

    def lasting_name(self, role: str) -> str:
        """One that stays taken when this block has ended."""
        self._lasting_names.add(name := self.name(role))
        return name

    def label(self, role: str) -> str:
        """A name that no other label of the procedure has."""
        self._labels[role] += 1
        return f"{role}_{self._labels[role]}"

    def varies(self, value: Expr) -> bool:
        return self.lane in value.free

    def variable(self, name: str, dtype: DType, varies: bool) -> Expr:
        return varying(name, dtype, self.lane) if varies and self.lane is not None else variable(name, dtype)

    def let(self, role: str, value: Expr, numbered: bool = False) -> Expr:
        """`value` under a name, unless it is a name or a number already."""
        if value.op in ("variable", "constant"):
            return value
        name = self.variable(self.name(role, numbered), value.dtype, self.varies(value) and value.op != "first")
        self.add(Let(name, value))
        return name

    def mutable(self, role: str, value: Expr, varies: bool) -> Expr:
        name = self.variable(self.name(role), value.dtype, varies)
        self.add(Let(name, value, mutable=True))
        return name

    def assign(self, names: Iterable[Expr], values: Iterable[Expr]) -> None:
        """Change several variables at once: every value is computed from the old ones."""
        pairs = list(zip(names, values))
        for place, (name, value) in enumerate(pairs):
            if place and not set(walk([value])).isdisjoint(earlier for earlier, _ in pairs[:place]):
                pairs[place] = name, self.copy(f"next_{name.attr[0]}", value)
        for name, value in pairs:
            self.add(Assign(name, value))

    def copy(self, role: str, value: Expr) -> Expr:
        """`value` under a name of its own, so that it stays as it is when a variable is assigned."""
        name = self.variable(self.name(role), value.dtype, self.varies(value))
        self.add(Let(name, value))
        return name

    def array(
        self, role: str, dtype: DType, size: int, space: str = "private", lanes: int = 1, zeroed: bool = False
    ) -> Array:
        """Declare room for `size` elements."""
        name = self.lasting_name(role) if space == "shared" else self.name(role)
        array = Array(name, dtype, size, space, written=True, lanes=lanes)
        if space == "shared":  # OpenCL has it only at the top of a kernel
            self._top.insert(self._shared_arrays, Declare(array))
            self._shared_arrays += 1
        else:
            self.add(Declare(array, zeroed=zeroed))
        return array

    @property
    def shared_bytes(self) -> int:
        """What has been declared so far."""
        return shared_bytes(self._top)

    def put(self, array: Array, at: Expr, value: Expr, guard: Expr = TRUE) -> None:
        """Keep a register's value in a local array."""
        self.add(Store(array, at, (mathlib.encode(value, bool_) if value.dtype is bool_ else value,), guard))

    def get(self, array: Array, at: Expr) -> Expr:
        return mathlib.decode(load(array, at), bool_) if array.dtype is bool_ else load(array, at)

    @contextlib.contextmanager
    def block(self) -> Iterator[list[Statement]]:
        """Collect statements apart. What they name is forgotten afterwards."""
        outer, names = self.statements, set(self._names)
        self.statements = []
        yield self.statements
        self.statements, self._names = outer, names

    @contextlib.contextmanager
    def loop(
        self,
        role: str,
        start: Expr | int,
        stop: Expr | int,
        step: Expr | int = 1,
        unroll: int = 1,
        back: bool = False,
        condition: Expr = TRUE,
        streams: Sequence[tuple[Array, Expr]] = (),
    ) -> Iterator[Expr]:
        """Over `range(start, stop, step)`, or `back` through the same values, while `condition` holds in any lane."""
        start, stop, step = map(as_index, (start, stop, step))
        with self.block() as body:
            name = variable(self.name(role), INDEX)
            yield name
        if back:
            count = stop - start if step is index.literal(1) else (stop - start + step - 1) // step
            start, stop = start + (count - 1) * step, start
        self.add(For(name, start, stop, step, tuple(body), unroll, back, condition, tuple(streams)))

    @contextlib.contextmanager
    def unrolled(self, role: str, count: int, back: bool = False) -> Iterator[Expr]:
        """A loop whose iterations are laid side by side, so that the arrays it indexes can stay in registers."""
        if count == 1:
            yield index.ZERO
        else:
            with self.loop(role, 0, count, unroll=count, back=back) as name:
                yield name

    @contextlib.contextmanager
    def repeat(self, condition: Expr) -> Iterator[None]:
        with self.block() as body:
            yield
        self.add(While(condition, tuple(body)))

    @contextlib.contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        if condition is TRUE:
            yield
            return
        with self.block() as body:
            yield
        self.add(If(condition, tuple(body)))

    @contextlib.contextmanager
    def otherwise(self) -> Iterator[None]:
        """The other branch of the `when` just before."""
        before = self.statements.pop()
        assert isinstance(before, If)
        with self.block() as body:
            yield
        self.add(If(before.condition, before.body, tuple(body)))
