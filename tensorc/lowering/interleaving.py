"""Interleaved accesses on a CPU: several loads or stores, whose lanes are as many elements apart, cover one run.

They move as whole vectors, and shuffles sort the elements. That takes a round for each prime factor of their number.
"""

from __future__ import annotations

import collections
from collections.abc import Iterable, Sequence

from ..ir import index
from ..ir.nest import Array, Store, load
from ..ir.scalar import TRUE, Expr
from ..ir.statements import SHORT_STEPS, permute
from ..ir.walk import walk
from .emitter import Emitter

_MOST_WAYS = 16


def write(out: Emitter, stores: Sequence[Store], var: Expr, inside: Expr) -> None:
    """Make the stores for the lanes that run along `var` and are `inside`."""
    if out.lane is None or out.serves_any_length:
        return out.write(stores)
    exprs = [x for store in stores for x in store.exprs]
    loads = [x for x in walk(exprs, stop=lambda x: x.op == "fold") if x.op == "load" and x.args[1] is TRUE]
    for array, places in _runs(((x.attr[0], x.args[0]) for x in loads), var):
        if array.dtype.parts == 2 or len(places) not in SHORT_STEPS:  # which are picked out of whole vectors anyway
            _load(out, array, places, inside)
    plain = {(x.array, x.at): x for x in stores if x.guard is TRUE and all(var in part.free for part in x.value)}
    runs = [[plain[array, at] for at in places] for array, places in _runs(plain, var)]
    out.values(exprs if not runs else [x for store in stores for x in store.value])
    for run in runs:
        _store(out, run, inside)
    out.write([store for store in stores if not any(store in run for run in runs)])


def _runs(accesses: Iterable[tuple[Array, Expr]], var: Expr) -> list[tuple[Array, list[Expr]]]:
    """The groups of adjacent positions that have as many members as their step."""
    found = collections.defaultdict(set)
    for array, at in accesses:
        if array.dtype.kind in "fc" and array.dtype.itemsize >= 4 and 1 < (index.stride(at, var) or 0) <= _MOST_WAYS:
            found[array, at - index.terms(at)[1]].add(index.terms(at)[1])
    runs = []
    for (array, base), offsets in found.items():
        ways = index.stride(base, var) or 0
        for first in sorted(offsets):
            if offsets.issuperset(run := range(first, first + ways)):
                offsets.difference_update(run)
                runs.append((array, [base + offset for offset in run]))
    return runs


def _vectors(out: Emitter, first: Expr, ways: int, inside: Expr) -> list[tuple[Expr, Expr]]:
    """The position and the mask of each whole vector of a run."""
    assert out.lane is not None
    start, lanes = out.let("run", out.in_first_lane(first), numbered=True), index.extent(out.lane)
    found = []
    for number in range(ways):
        owners = [(number * lanes + lane) // ways for lane in range(lanes)]
        mask = inside if inside is TRUE else permute(inside, f"owners_{number}_of_{ways}", owners)
        found.append((start + number * lanes + out.lane, mask))
    return found


def _load(out: Emitter, array: Array, places: list[Expr], inside: Expr) -> None:
    vectors = _vectors(out, places[0], len(places), inside)
    for part in range(array.dtype.parts):
        loaded = [out.let(f"{array.name}_run", load(array, at, part, mask), numbered=True) for at, mask in vectors]
        out.known.update(zip((load(array, at, part) for at in places), _unzipped(out, loaded)))


def _store(out: Emitter, run: list[Store], inside: Expr) -> None:
    values = ([out.let("value", out.value(x), numbered=True) for x in part] for part in zip(*(x.value for x in run)))
    zipped = zip(*[_zipped(out, part) for part in values])
    for (at, mask), value in zip(_vectors(out, run[0].at, len(run), inside), zipped):
        out.add(Store(run[0].array, at, value, mask))


def _least_factor(n: int) -> int:
    return next(factor for factor in range(2, n + 1) if n % factor == 0)


def _zipped(out: Emitter, vectors: list[Expr]) -> list[Expr]:
    """The first lane of each vector, then the second of each, and so on."""
    if len(vectors) == 1 or out.lane is None:
        return vectors
    ways, lanes = _least_factor(len(vectors)), index.extent(out.lane)
    order = [n % ways * lanes + n // ways for n in range(ways * lanes)]
    groups = [_zipped(out, vectors[first::ways]) for first in range(ways)]
    return [x for each in zip(*groups) for x in _shuffled(out, each, order, f"zip{ways}")]


def _unzipped(out: Emitter, vectors: list[Expr]) -> list[Expr]:
    """The inverse of `_zipped`."""
    if len(vectors) == 1 or out.lane is None:
        return vectors
    ways, lanes = _least_factor(len(vectors)), index.extent(out.lane)
    order = [n % lanes * ways + n // lanes for n in range(ways * lanes)]
    rounds = [_shuffled(out, vectors[n : n + ways], order, f"unzip{ways}") for n in range(0, len(vectors), ways)]
    return [x for each in zip(*[_unzipped(out, list(group)) for group in zip(*rounds)]) for x in each]


def _shuffled(out: Emitter, vectors: Sequence[Expr], order: list[int], name: str) -> list[Expr]:
    """As many vectors, with the elements of these in another order. Each shuffle takes in one more of them."""
    lanes, results = len(order) // len(vectors), []
    for number in range(len(vectors)):
        wanted = order[number * lanes :][:lanes]
        total, kept = vectors[0], [n % lanes for n in wanted]
        for source, vector in enumerate(vectors[1:], 1):
            picks = [lanes + n % lanes if n // lanes == source else old for n, old in zip(wanted, kept)]
            total, kept = permute(total, f"{name}_{number}_{source}", picks, vector), list(range(lanes))
        results.append(out.let("shuffled", total, numbered=True))
    return results
