"""Gives a kernel the parameters that a stranger may choose: the extents that may really vary, and no other size.

A kernel that runs takes every size as an argument, and sizes that are equal share one. So its dump is written for a
*stand-in*, the same kernel at nearby extents that all differ, where a stride's value tells what it is the product of.
An extent may vary only if the stand-in's statements are the kernel's own once both have the kernel's sizes put in.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ..ir import index
from ..ir.launch import Launch
from ..ir.nest import Array, Kernel
from ..ir.scalar import Expr, make, variable
from ..ir.statements import Copy, Let, Procedure
from ..ir.target import Target
from ..ir.walk import walk
from ..lowering.sizes import Size, extent_name, size_of, symbol
from ..planning.plan import render
from .shapes import Family, with_parts
from .text import distinct

_STEPS = 64, 16, 4, 1
"""From an extent to its stand-in's. The longer keep more of its remainders, and so more of the lowering's choices."""
_WIDEST_ACCESS = 16


class Bounds(NamedTuple):
    multiple: int = 1
    least: int = 1
    most: float = math.inf

    def meet(self, other: Bounds) -> Bounds:
        return Bounds(math.lcm(self.multiple, other.multiple), max(self.least, other.least), min(self.most, other.most))

    def admit(self, value: int) -> bool:
        return value % self.multiple == 0 and self.least <= value <= self.most


class Signature(NamedTuple):
    """How a dump is called. Its expressions are in the variables of `extents`."""

    launch: Launch
    extents: dict[Expr, int]
    """Those that may vary, and their values in this launch. Some only the number of blocks depends on."""
    conditions: dict[Expr, Bounds]
    shapes: dict[Array, tuple[Expr, ...]]
    """Of each array that it takes, its working memory too."""
    alignments: dict[str, int]
    """In bytes, for the arrays that need more than their elements do."""
    blocks: Expr
    scratch_bytes: Expr


class _StandIn(NamedTuple):
    """Its formulas are in the symbols of the family's leaders."""

    extents: dict[Expr, int]
    sizes: dict[Expr, Expr]
    conditions: dict[Expr, Bounds]
    blocks: Expr
    scratch_bytes: Expr


def signature(kernel: Kernel, launch: Launch, target: Target) -> Signature:
    """That of a scheduled kernel, which runs as `launch`."""
    family = Family(kernel)
    may_vary = family.free and not (launch.tensor_maps or launch.workspaces)
    found = _best_stand_in(dataclasses.replace(kernel, name="kernel"), target) if may_vary else None
    free = [var for var in family.free if found and var in found.extents]
    names = _names(free, found.sizes if found else {})
    extents = {names[symbol(var)]: index.extent(var) for var in free}

    def named(formula: Expr) -> Expr:
        return index.substitute([formula], names)[0]

    def with_own_parameters(procedure: Procedure) -> Procedure:
        sizes = found.sizes if found else {name: index.literal(value) for name, value in procedure.sizes.items()}
        formulas = {name: named(formula) for name, formula in sizes.items()}
        parameters = {name: value for name, value in extents.items() if any(name in x.free for x in formulas.values())}
        derived = [Let(name, formula) for name, formula in formulas.items() if name not in parameters]
        return dataclasses.replace(procedure, sizes=parameters, body=(*derived, *procedure.body))

    procedure, own = _lowered(family.at(found.extents) if found else kernel, target, with_own_parameters)
    symbols = _symbols(family, {var: index.extent(var) for var in free})
    shapes = {
        array: tuple(
            named(symbols[symbol(x)]) if isinstance(x, Expr) else index.literal(x) for x in family.shape(array)
        )
        for array in (*kernel.arrays, *procedure.arrays[len(kernel.arrays) :])
    }
    return Signature(
        launch=dataclasses.replace(own, blocks=launch.blocks, scratch_bytes=launch.scratch_bytes),
        extents=extents,
        conditions={named(x): bounds for x, bounds in found.conditions.items()} if found else {},
        shapes=shapes,
        alignments=_alignments(procedure, launch),
        blocks=named(found.blocks) if found else index.literal(launch.blocks),
        scratch_bytes=named(found.scratch_bytes) if found else index.literal(launch.scratch_bytes),
    )


def _names(free: list[Expr], sizes: Mapping[Expr, Expr]) -> dict[Expr, Expr]:
    """For the symbol of each free extent: the size that is just that, or else a new variable."""
    own = {variable(extent_name(var)) for var in free}
    names: dict[Expr, Expr] = {}
    for name in sorted(sizes, key=lambda name: name not in own):
        if sizes[name] in map(symbol, free):
            names.setdefault(sizes[name], name)
    others = [var for var in free if symbol(var) not in names]
    new = distinct([*(name.attr[0] for name in sizes), *map(extent_name, others)])[len(sizes) :]
    return names | {symbol(var): variable(name) for var, name in zip(others, new)}


def _lowered(kernel: Kernel, target: Target, change: Any = lambda procedure: procedure) -> tuple[Procedure, Launch]:
    """The procedure that the target's renderer lowers it to, and the launch of that after a `change`."""
    seen: list[Procedure] = []

    def after_lowering(procedure: Procedure) -> Any:
        seen.append(procedure)
        return change(procedure)

    launch = render(dataclasses.replace(kernel, after_lowering=after_lowering), target)
    nothing = Procedure(kernel.name, kernel.arrays, kernel.scalars, {}, launch.size_dtype, (), launch.blocks, 1, 0)
    return seen[-1] if seen else nothing, launch  # a renderer need not lower


@functools.lru_cache(128)
def _best_stand_in(kernel: Kernel, target: Target) -> _StandIn | None:
    """Frees all the extents at once, or else one after another."""
    family, best = Family(kernel), None
    procedure, launch = _lowered(kernel, target)
    if not isinstance(procedure.blocks, Size):
        return None
    symbols = _symbols(family, {var: index.extent(var) for var in family.free})
    known = [x for x in procedure.conditions if isinstance(x.size, Size)]
    own = _merged((index.substitute([x.size.formula], symbols)[0], *x[1:]) for x in known)  # type: ignore[attr-defined]
    every: dict[Expr, int] = {}
    for var in family.free:
        if nearest := next(_nearby(family, every, var, own.get(symbol(var), Bounds())), None):
            every[var] = nearest
    if len(every) == len(family.free) > 1 and (found := _tried(family, every, procedure, launch, target)):
        return found
    for var in family.free:
        for value in _nearby(family, best.extents if best else {}, var, own.get(symbol(var), Bounds())):
            if found := _tried(family, (best.extents if best else {}) | {var: value}, procedure, launch, target):
                best = found
                break
    return best


def _nearby(family: Family, others: dict[Expr, int], var: Expr, bounds: Bounds) -> Iterator[int]:
    """Extents for a stand-in, at which no two of its extents and strides are equal unless they always are."""
    extent, taken = index.extent(var), set(map(index.extent, family.leaders))
    steps = dict.fromkeys(math.lcm(step, bounds.multiple) for step in _STEPS if step < extent)
    for step in (sign * step for step in steps for sign in (-1, 1)):
        for value in range(extent + step, extent + 5 * step, step):
            numbers = _numbers(family, others | {var: value})
            is_new = value > 1 and value not in taken and len(set(numbers.values())) == len(numbers)
            if is_new and bounds.admit(value):
                yield value
                break


def _symbols(family: Family, extents: Mapping[Expr, int]) -> dict[Expr, Expr]:
    """What the symbol of each variable at these extents stands for: a leader's symbol, or a fixed number."""
    changed = family.variables_at(extents)
    return {
        symbol(changed[var]): symbol(leader) if leader in extents else index.literal(index.extent(var))
        for var, leader in family.leaders.items()
    }


def _numbers(family: Family, extents: Mapping[Expr, int]) -> dict[Expr, int]:
    """The formula and the value of each extent and stride."""
    symbols = _symbols(family, {var: index.extent(var) for var in extents})
    shapes = [family.shape(array)[1:] for array in family.shapes] + [(var,) for var in family.leaders]
    axes = [[size_of(x) if isinstance(x, Expr) else x for x in shape] for shape in shapes]
    sizes = [math.prod(shape[start:], start=Size(1)) for shape in axes for start in range(len(shape))]
    formulas = index.substitute([Size(1).__mul__(size).formula for size in sizes], symbols)
    return {formula: _value(formula, extents) for formula in formulas}


def _value(formula: Expr, extents: Mapping[Expr, int]) -> int:
    return int(index.substitute([formula], {symbol(var): index.literal(n) for var, n in extents.items()})[0].attr)


def _tried(family: Family, extents: dict[Expr, int], own: Procedure, launch: Launch, target: Target) -> _StandIn | None:
    """The stand-in at these extents, if its statements serve the kernel's."""
    other, other_launch = _lowered(family.at(extents), target)
    here = {var: index.extent(var) for var in extents}
    by_value = {value: formula for formula, value in _numbers(family, extents).items()}
    symbols = _symbols(family, extents) | _symbols(family, here)

    def formula(size: int, chosen: int | None = None) -> Expr:
        """What the lowering has chosen for the kernel is kept, so that the dump gives the same bits."""
        if not isinstance(size, Size):
            return by_value.get(size, index.literal(size))
        is_derived = isinstance(chosen, Size) and size.formula.op != "variable"
        return index.substitute([(chosen if is_derived else size).formula], symbols)[0]  # type: ignore[union-attr]

    sizes = {name: formula(size, own.sizes.get(name)) for name, size in other.sizes.items()}
    conditions = _merged((formula(x.size), *x[1:]) for x in other.conditions)
    blocks = formula(other.blocks, own.blocks)
    scratch = formula(other.scratch_bytes, own.scratch_bytes)
    scratch = scratch if isinstance(other.scratch_bytes, Size) else index.literal(other.scratch_bytes)
    if not all(x.free <= set(map(symbol, extents)) for x in (*sizes.values(), *conditions, blocks, scratch)):
        return None
    values = {name: _value(x, here) for name, x in sizes.items()}
    holds = (
        _other_fields(launch) == _other_fields(other_launch)
        and (_value(blocks, here), _value(scratch, here)) == (launch.blocks, launch.scratch_bytes)
        and all(bounds.admit(_value(x, here)) for x, bounds in conditions.items())
        and _statements(own, own.sizes) == _statements(other, values)
    )
    return _StandIn(extents, sizes, _simplest(conditions), blocks, scratch) if holds else None


def _other_fields(launch: Launch) -> Launch:
    return dataclasses.replace(
        launch, source="", helpers=(), sizes=(), size_names=(), blocks=0, scratch_bytes=0, may_run_long=False
    )


def _merged(conditions: Any) -> dict[Expr, Bounds]:
    found: dict[Expr, Bounds] = {}
    for formula, multiple, least, most in conditions:
        found[formula] = found.get(formula, Bounds()).meet(Bounds(multiple, least, most or math.inf))
    return found


def _simplest(conditions: dict[Expr, Bounds]) -> dict[Expr, Bounds]:
    """Without the multiples that follow from those of a product's factors."""

    def sure_factor(x: Expr) -> int:
        if x.op == "affine":
            return math.gcd(*(c * sure_factor(atom) for atom, c in index.terms(x)[0].items()), index.terms(x)[1])
        return math.prod(map(sure_factor, x.args)) if x.op == "multiply" else conditions.get(x, Bounds()).multiple

    follows = {x for x, bounds in conditions.items() if x.args and sure_factor(x) % bounds.multiple == 0}
    left = {x: bounds._replace(multiple=1) if x in follows else bounds for x, bounds in conditions.items() if x.free}
    return {x: bounds for x, bounds in left.items() if bounds != Bounds()}


def _statements(procedure: Procedure, sizes: Mapping[Expr, int]) -> Any:
    """With these numbers put in, and without the sizes of the arrays that it does not declare."""
    done = {name: index.literal(value) for name, value in sizes.items()}

    def changed(thing: Any) -> Any:
        if isinstance(thing, Array):
            return thing if thing.space in ("private", "shared") else dataclasses.replace(thing, size=0)
        if not isinstance(thing, Expr):
            return with_parts(thing, changed)
        for x in walk([thing], stop=done.__contains__):
            if x not in done:
                attr = changed(x.attr) if x.op == "load" else x.attr
                args = tuple(done[arg] for arg in x.args)
                done[x] = x if (args, attr) == (x.args, x.attr) else make(x.op, args, x.dtype, attr)
        return done[thing]

    return changed(procedure.body)


def _alignments(procedure: Procedure, launch: Launch) -> dict[str, int]:
    found = {procedure.arrays[window.array].name: _WIDEST_ACCESS for window in launch.tensor_maps}

    def visit(statement: Any) -> None:
        for array in (statement.source, statement.target) if isinstance(statement, Copy) else ():
            nbytes = (
                _WIDEST_ACCESS if launch.tensor_maps else min(statement.count * array.dtype.itemsize, _WIDEST_ACCESS)
            )
            found[array.name] = max(found.get(array.name, 1), nbytes)
        for inner in (*getattr(statement, "body", ()), *getattr(statement, "otherwise", ())):
            visit(inner)

    visit(procedure)
    if launch.tensor_maps:  # a template may hold its wide accesses
        found |= {array.name: _WIDEST_ACCESS for array in procedure.arrays}
    return {x.name: found[x.name] for x in procedure.arrays if found.get(x.name, 1) > x.dtype.storage.itemsize}
