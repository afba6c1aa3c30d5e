"""The shapes of a kernel's arrays in its extents, and the same kernel at other extents.

A nest knows its strides only as numbers. But where a loop steps through the whole of an array's axis, the array's size
proves what each stride is the product of. An extent that shows in any other way, as in a slice or a mask, is fixed.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from ..ir import index
from ..ir.dtypes import INDEX
from ..ir.nest import Array, Kernel, Store
from ..ir.scalar import Expr, make, variable
from ..ir.walk import walk

Shape = tuple[Expr | int, ...]
"""An axis that one of the kernel's variables steps through is given as that variable."""


class Family:
    """The kernels that differ from one only in the extents of their loops."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        folds = [x.attr.position for x in kernel.exprs if x.op == "fold"]
        variables = [] if kernel.repeat else [*kernel.axes, *(x.position for x in kernel.sweeps), *folds]
        self.leaders = {var: var for var in variables if index.extent(var) > 1}
        """For each variable, the first that must have the same extent."""
        self._fixed: set[Expr] = set()
        self._counts: dict[Expr, Expr] = {}
        """The divisors of means, and the positions that they count."""
        self.shapes: dict[Array, Shape] = {}
        if not kernel.repeat:
            for array, at in kernel.every_access:
                self._meet(array, at)
            self._fix_what_is_a_value()
        fixed = {self.leaders.get(var) for var in self._fixed}
        self.free = [var for var in dict.fromkeys(self.leaders.values()) if var not in fixed]
        """The leaders whose extents may change."""

    def shape(self, array: Array) -> Shape:
        return tuple(self.leaders[x] if isinstance(x, Expr) else x for x in self.shapes.get(array, (array.size,)))

    def _meet(self, array: Array, at: Expr) -> None:
        """An array keeps the leading axes that all its accesses agree on."""
        own = self._axes(array, at)
        other = self.shapes.get(array, own)
        common: list[Expr | int] = []
        for a, b in zip(own, other):
            if _extent(a) != _extent(b):
                break
            if isinstance(a, Expr) and isinstance(b, Expr):
                first, *_, last = sorted((self.leaders[a], self.leaders[b]), key=list(self.leaders).index)
                self.leaders = {var: first if leader is last else leader for var, leader in self.leaders.items()}
                common.append(a)
            else:
                self._fix(a, b)
                common.append(_extent(a))
        self._fix(*own[len(common) :], *other[len(common) :])
        rest = math.prod(map(_extent, own[len(common) :]))
        self.shapes[array] = (*common, *[rest] * (rest != 1))

    def _axes(self, array: Array, at: Expr) -> Shape:
        """From the outermost, for as long as each term of `at` covers a whole axis. The rest is one axis."""
        axes: list[Expr | int] = []
        size = array.size
        for atom, stride in index.terms(at)[0].items():
            rest, (low, high) = at - atom * stride, atom.bounds
            if low or (high + 1) * stride != size or rest.bounds[0] < 0 or rest.bounds[1] >= stride:
                break
            axes.append(atom if atom in self.leaders else high + 1)
            self._fix(*_variables_of(atom) if atom not in self.leaders else ())
            at, size = rest, stride
        self._fix(*_variables_of(at))
        return (*axes, *[size] * (size != 1))

    def _fix(self, *axes: Expr | int) -> None:
        self._fixed.update(x for x in axes if isinstance(x, Expr))

    def _fix_what_is_a_value(self) -> None:
        """But for the position that an `argmax` keeps, and the count that a mean divides by."""
        exprs, stored = self.kernel.exprs, [x for store in self.kernel.stores for x in (*store.value, store.guard)]
        uses: list[tuple[Expr | None, Expr]] = [(x, arg) for x in exprs for arg in x.args[x.op == "load" :]]
        uses += [(None, x) for x in stored]
        beyond_folds = {arg for user, arg in uses if user is None or user.op != "fold"}
        for user, arg in uses:
            if user is not None and (user.op == "scan" or (user.op == "cast" and user not in beyond_folds)):
                self._fix(*_variables_of(arg) if arg not in self.leaders else ())
            elif user is None or user.dtype is not INDEX:
                self._fix(*_variables_of(arg))
        for count in [x for x in exprs if x.op == "cast" and x.args[0].op == "constant" and x.args[0].dtype is INDEX]:
            self._find_what_it_counts(count, uses)
        numbers = {abs(x.attr) for x in exprs if x.op == "constant" and x.dtype is not INDEX}
        self._fix(*(var for var in self.leaders if any(_follows_from(x, index.extent(var)) for x in numbers)))

    def _find_what_it_counts(self, count: Expr, uses: list[tuple[Expr | None, Expr]]) -> None:
        divisors = {x for x in self.kernel.exprs if not x.free and count in walk([x], stop=_is_read)}
        divisors = {x for x in divisors if not any(map(_is_read, walk([x], stop=_is_read)))}
        users = [user for user, arg in uses if arg in divisors and user not in divisors]
        sums = [x.args[0] for x in users if x is not None and x.op == "divide" and x.args[0].op == "pick"]
        positions = {x.args[0].attr.position for x in sums if x.args[0].op == "fold"}
        if len(sums) == len(users) and [index.extent(var) for var in positions] == [count.args[0].attr]:
            self._counts[count] = positions.pop()
        else:
            self._fix(*self.leaders)

    def variables_at(self, extents: Mapping[Expr, int]) -> dict[Expr, Expr]:
        """What each variable becomes, if some leaders get these extents."""
        return {
            var: variable(var.attr[0], INDEX, extents.get(leader, index.extent(var)), var.attr[2])
            for var, leader in self.leaders.items()
        }

    def at(self, extents: Mapping[Expr, int]) -> Kernel:
        """With the same schedule."""
        done = self.variables_at(extents)
        done |= {x: index.literal(index.extent(done[var])).cast(x.dtype) for x, var in self._counts.items()}
        arrays, strides = {}, {}
        for array in self.kernel.arrays:
            shape = self.shape(array)
            old, new = list(map(_extent, shape)), [_extent(done[x] if isinstance(x, Expr) else x) for x in shape]
            arrays[array] = dataclasses.replace(array, size=math.prod(new))
            strides[array] = {math.prod(old[n:]): math.prod(new[n:]) for n in range(1, len(old))}

        def address(array: Array, at: Expr) -> Expr:
            parts, offset = index.terms(at)
            return index.combine([(done[atom], strides[array].get(c, c)) for atom, c in parts.items()], offset)

        def changed(x: Any) -> Any:
            if isinstance(x, Store):
                return Store(arrays[x.array], address(x.array, x.at), changed(x.value), done[x.guard])
            return done[x] if isinstance(x, Expr) else with_parts(x, changed)

        for x in walk([*self.kernel.exprs, *(fold for sweep in self.kernel.sweeps for fold in sweep.folds)]):
            args, attr = tuple(done[arg] for arg in x.args), x.attr
            if x.op == "load":
                args, attr = (address(attr[0], x.args[0]), args[1]), (arrays[attr[0]], attr[1])
            elif x.op == "fold":
                attr = dataclasses.replace(attr, position=done.get(attr.position, attr.position))
            done.setdefault(x, x if (args, attr) == (x.args, x.attr) else make(x.op, args, x.dtype, attr))
        axes = tuple(done.get(var, var) for var in self.kernel.axes)
        stages = changed(self.kernel.stages)
        return dataclasses.replace(self.kernel, arrays=tuple(arrays.values()), axes=axes, stages=stages)


def with_parts(thing: Any, change: Any) -> Any:
    """A tuple or a dataclass with each part changed. Anything else is left as it is."""
    if isinstance(thing, tuple):
        return tuple(map(change, thing))
    if dataclasses.is_dataclass(thing) and not isinstance(thing, type):
        return dataclasses.replace(thing, **{x.name: change(getattr(thing, x.name)) for x in dataclasses.fields(thing)})
    return thing


def _extent(axis: Expr | int) -> int:
    return index.extent(axis) if isinstance(axis, Expr) else axis


def _is_read(x: Expr) -> bool:
    return x.op in ("load", "pick")


def _variables_of(x: Expr) -> list[Expr]:
    """Those in the arithmetic of an index."""
    return [y for y in walk([x], stop=lambda y: y.dtype is not INDEX) if y.op == "variable"]


def _follows_from(number: float, extent: int) -> bool:
    """Whether the user's code may have worked it out from the extent, as it does attention's scale."""
    forms = [n**power * factor for n in (extent, extent - 1) for power in (1, 0.5, -0.5, -1) for factor in _FACTORS]
    return number != 1 and any(math.isclose(number, form, rel_tol=1e-6) for form in forms)


_FACTORS = 1, math.log2(math.e)
