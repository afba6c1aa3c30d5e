"""Index arithmetic: scalar expressions of dtype INDEX, kept in a normal form with known bounds.

An index is `affine`: a constant plus multiples of atoms. An atom is a variable, `div` or `mod` of an index by a
positive constant, or anything else (such as `bounded`, a number read from data). `+`, `-`, `*`, `//`, `%` and
comparisons reach the rules below, so a reshape and its inverse cancel as they are built.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .dtypes import INDEX, DType, int32, int64
from .scalar import BINDERS, FALSE, TRUE, Expr, Role, constant, make, raw, rebuild, rule, variable
from .walk import walk

Index = tuple[Expr, ...]
Shape = tuple[int, ...]
Terms = dict[Expr, int]


def literal(value: int) -> Expr:
    return constant(value, INDEX)


ZERO = literal(0)


def position(name: str, extent: int, role: Role | None = None) -> Expr:
    """A variable over `range(extent)`, or 0 where that is the only value."""
    return ZERO if extent == 1 else variable(name, INDEX, extent, role)


@functools.lru_cache(4096)
def axes(shape: Shape) -> Index:
    """The variables that a view's expressions are written in: one for each axis of its result."""
    return tuple([position(f"i{axis}", extent) for axis, extent in enumerate(shape)])


def extent(var: Expr) -> int:
    return 1 if var is ZERO else int(var.attr[1])


def terms(x: Expr) -> tuple[Terms, int]:
    """The coefficient of each atom, and the constant."""
    if x.op == "affine":
        return dict(zip(x.args, x.attr[0])), x.attr[1]
    return ({}, x.attr) if x.op == "constant" else ({x: 1}, 0)


def combine(scaled: Iterable[tuple[Expr, int]], offset: int = 0) -> Expr:
    """The sum of `offset` and each index times its factor."""
    total: Terms = {}
    for x, factor in scaled:
        parts, shift = terms(x)
        offset += shift * factor
        for atom, coefficient in parts.items():
            total[atom] = total.get(atom, 0) + coefficient * factor
    total = {atom: coefficient for atom, coefficient in total.items() if coefficient}
    rejoined = _rejoin(total, offset)
    if rejoined is not None:
        return rejoined
    if not total:
        return literal(offset)
    if offset == 0 and list(total.values()) == [1]:
        return next(iter(total))
    ordered = sorted(total.items(), key=lambda term: (-abs(term[1]), repr(term[0])))
    low = offset + sum(min(c * atom.bounds[0], c * atom.bounds[1]) for atom, c in ordered)
    high = offset + sum(max(c * atom.bounds[0], c * atom.bounds[1]) for atom, c in ordered)
    atoms, coefficients = zip(*ordered)
    return raw("affine", atoms, INDEX, (coefficients, offset), (low, high))


def _rejoin(total: Terms, offset: int) -> Expr | None:
    """n (x // n) + x % n is x, and n (x // n % m) + x % n is x % (n m)."""
    for low, factor in total.items():
        if low.op != "mod":
            continue
        x, n = low.args[0], low.attr
        for high, coefficient in total.items():
            if coefficient != factor * n or high is low:
                continue
            quotient = floor_div(x, n)
            if high is quotient:
                whole = x
            elif high.op == "mod" and high is modulo(quotient, high.attr):
                whole = modulo(x, n * high.attr)
            else:
                continue
            rest = [term for term in total.items() if term[0] is not low and term[0] is not high]
            return combine([*rest, (whole, factor)], offset)
    return None


def _split(x: Expr, n: int) -> tuple[Expr, Expr]:
    """q and r with x = n q + r, where r is never negative and holds no term that n divides."""
    parts, offset = terms(x)
    rest = combine([(atom, c) for atom, c in parts.items() if c % n], offset)
    carried = rest.bounds[0] // n
    return combine([(atom, c // n) for atom, c in parts.items() if c % n == 0], carried), rest - carried * n


def _common_step(x: Expr, n: int) -> tuple[int, Expr, Expr] | None:
    """A factor g of n, q and r with x = g q + r and r in range(g)."""
    for step in sorted({math.gcd(c, n) for c in terms(x)[0].values()} - {1}, reverse=True):
        high, low = _split(x, step)
        if low.bounds[1] < step:
            return step, high, low
    return None


def floor_div(x: Expr, n: int) -> Expr:
    whole, rest = _split(x, n)
    if rest.bounds[1] < n:
        return whole
    if rest.op == "div":
        return whole + floor_div(rest.args[0], rest.attr * n)
    if rest.op == "mod" and rest.attr % n == 0:
        return whole + modulo(floor_div(rest.args[0], n), rest.attr // n)
    if found := _common_step(rest, n):
        return whole + floor_div(found[1], n // found[0])
    return whole + raw("div", (rest,), INDEX, n, (rest.bounds[0] // n, rest.bounds[1] // n))


def modulo(x: Expr, n: int) -> Expr:
    rest = _split(x, n)[1]
    if rest.bounds[1] < n:
        return rest
    if rest.op == "mod" and rest.attr % n == 0:
        return modulo(rest.args[0], n)
    if found := _common_step(rest, n):
        step, high, low = found
        return modulo(high, n // step) * step + low
    return raw("mod", (rest,), INDEX, n, (0, n - 1))


def bounded(value: Expr, size: int) -> Expr:
    """An integer that the caller has put in `range(size)`, as an index."""
    as_index = value.cast(INDEX)
    if as_index.bounds[0] >= 0 and as_index.bounds[1] < size:
        return as_index
    if value.op == "cast" and value.args[0].dtype is int32:
        (value,) = value.args  # twice as many fit in a vector
    return ZERO if size == 1 and value.op == "constant" else raw("bounded", (value,), INDEX, size, (0, size - 1))


@functools.lru_cache(4096)
def dense_strides(shape: Shape) -> tuple[int, ...]:
    """Of a row-major array, in elements. An axis of size 1 has the stride 0."""
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step * (size != 1))
        step *= size
    return tuple(reversed(strides))


def flatten(index: Sequence[Expr], shape: Shape) -> Expr:
    """The row-major position of `index`."""
    return combine((x, math.prod(shape[axis + 1 :])) for axis, x in enumerate(index))


@functools.lru_cache(4096)
def unflatten(flat: Expr, shape: Shape) -> Index:
    """The index at a row-major position, which must be in range."""
    if 0 in shape:
        return (ZERO,) * len(shape)
    steps = [floor_div(flat, math.prod(shape[axis + 1 :])) for axis in range(len(shape))]
    return tuple(ZERO if n == 1 else modulo(x, n) if axis else x for axis, (x, n) in enumerate(zip(steps, shape)))


def divisions(exprs: Iterable[Expr]) -> int:
    """How many quotients and remainders it takes to compute these."""
    return sum(x.op in ("div", "mod") for x in walk(exprs))


def within(index: Sequence[Expr], shape: Shape) -> Expr:
    """Whether `index` lies inside `shape`: TRUE itself where the bounds prove it."""
    inside = TRUE
    for x, size in zip(index, shape):
        if x.dtype is not INDEX or x.bounds[0] < 0 or x.bounds[1] >= size:
            inside = inside & (x >= 0) & (x < size)
    return inside


def substitute(exprs: Sequence[Expr], values: Mapping[Expr, Expr]) -> Index:
    """`exprs` with each variable of `values` replaced, all at once."""
    changed = {var for var, value in values.items() if var is not value and var is not ZERO}
    done: dict[Expr, Expr] = {}
    for x in walk(exprs, stop=lambda x: x.op in BINDERS or changed.isdisjoint(x.free)):
        if changed.isdisjoint(x.free):
            done[x] = x
        elif x.op in BINDERS:
            done[x] = rebuild(x, substitute(x.args, {var: values[var] for var in changed - {x.attr.position}}))
        else:
            done[x] = values[x] if x in changed else rebuild(x, tuple([done[arg] for arg in x.args]))
    return tuple([done[x] for x in exprs])


def stride(x: Expr, var: Expr) -> int | None:
    """How far `x` moves when `var` grows by one, or None where that is not a constant."""
    parts = terms(x)[0]
    return None if any(var in atom.free and atom is not var for atom in parts) else parts.get(var, 0)


def repeats(x: Expr, var: Expr) -> int:
    """2, 4 or 8 if so many values of `var` in a row share `x`, which then grows by one. Otherwise 1."""
    (atom, factor), *others = [term for term in terms(x)[0].items() if var in term[0].free] or [(x, 0)]
    if others or factor != 1 or atom.op != "div" or atom.attr not in (2, 4, 8) or stride(atom.args[0], var) != 1:
        return 1
    return int(atom.attr) if in_vectors(x, var, atom.attr)[0] == 0 else 1


@functools.lru_cache(4096)
def in_vectors(x: Expr, var: Expr, lanes: int) -> tuple[int | None, bool]:
    """With `var` cut into vectors of `lanes`: the stride of `x` in one, and whether `lanes` divides its start."""
    lane, vector = variable("#lane", INDEX, lanes), variable("#vector", INDEX, -(-extent(var) // lanes))
    (cut,) = substitute([x], {var: vector * lanes + lane})
    parts, offset = terms(cut)
    return stride(cut, lane), all(c % lanes == 0 for atom, c in [*parts.items(), (ZERO, offset)] if atom is not lane)


def starts_as_run(x: Expr, var: Expr, count: int) -> bool:
    """Whether `x` grows by one over the first `count` values of `var`, where the other variables are 0."""
    run = variable("#run", INDEX, min(count, extent(var)))
    return terms(substitute([x], {each: ZERO for each in x.free if each.dtype is INDEX} | {var: run})[0])[0] == {run: 1}


def digits(x: Expr) -> Index | None:
    """The variables of `x`, most significant first, if it counts through all their values once from 0."""
    parts, offset = terms(x)
    step = 1
    for atom, coefficient in reversed(parts.items()):
        if atom.op != "variable" or coefficient != step:
            return None
        step *= extent(atom)
    return None if offset else tuple(parts)


def _arithmetic(op: str, build: Any) -> None:
    rule(op)(lambda args, dtype, attr: build(*args) if args[0].dtype is INDEX else None)


def _scale(a: Expr, b: Expr) -> Expr | None:
    return combine([(a, b.attr)]) if b.op == "constant" else combine([(b, a.attr)]) if a.op == "constant" else None


def _decide(gap: Expr) -> Expr | None:
    """Whether gap > 0, where the bounds tell."""
    return TRUE if gap.bounds[0] > 0 else FALSE if gap.bounds[1] <= 0 else None


def _by_constant(divide: Any) -> Any:
    return lambda a, b: divide(a, b.attr) if b.op == "constant" and a.bounds[0] > -(2**62) else None


_arithmetic("add", lambda a, b: combine([(a, 1), (b, 1)]))
_arithmetic("subtract", lambda a, b: combine([(a, 1), (b, -1)]))
_arithmetic("negative", lambda a: combine([(a, -1)]))
_arithmetic("multiply", _scale)
_arithmetic("quotient", _by_constant(floor_div))
_arithmetic("modulo", _by_constant(modulo))
_arithmetic("less", lambda a, b: _decide(b - a))
_arithmetic("less_equal", lambda a, b: _decide(b - a + 1))
rule("affine")(lambda args, dtype, attr: combine(zip(args, attr[0]), attr[1]))
rule("div")(lambda args, dtype, attr: floor_div(args[0], attr))
rule("mod")(lambda args, dtype, attr: modulo(args[0], attr))
rule("bounded")(lambda args, dtype, attr: bounded(args[0], attr))


@rule("smaller")
def _smaller(args: tuple[Expr, ...], dtype: DType, attr: Any) -> Expr:
    a, b = args
    bounds = min(a.bounds[0], b.bounds[0]), min(a.bounds[1], b.bounds[1])
    return a if a is b else raw("smaller", args, INDEX, None, bounds)


def _compare_as_indices(op: str) -> None:
    """Positions that tensor code compares as int64 are compared as indices, so that their bounds decide."""

    def simplify(args: tuple[Expr, ...], dtype: DType, attr: Any) -> Expr | None:
        widened = [x.op == "cast" and x.dtype is int64 and x.args[0].dtype is INDEX for x in args]
        small = [x.op == "constant" and abs(x.attr) < 2**30 for x in args]
        if any(widened) and all(a or b for a, b in zip(widened, small)):
            return make(op, tuple(x.cast(INDEX) for x in args), dtype)
        return None

    rule(op)(simplify)


for _op in ("less", "less_equal", "equal", "not_equal"):
    _compare_as_indices(_op)
