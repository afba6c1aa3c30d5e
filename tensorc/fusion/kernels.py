"""Writes a group as a kernel: simplify its index space, order its stages, and name things by their role."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from .. import mathlib
from ..ir import index, views
from ..ir.dtypes import INDEX, int64
from ..ir.graph import Node, Origin
from ..ir.index import Index
from ..ir.nest import FAULT, Array, Kernel, Once, Stage, Store, Sweep, is_dot, is_staged, load
from ..ir.ops import OPS
from ..ir.partition import Group, Root, split_point, variables
from ..ir.scalar import TRUE, Expr, Role, make, rebuild, select, variable
from ..ir.walk import transform, walk
from .addresses import with_affine_addresses
from .inline import Inliner, dot, sweep_position
from .online import with_online_folds
from .rough import is_rough, with_either_zero, with_rough_quotients, with_rough_terms

_MOST_BUILT = 256


class Binding(NamedTuple):
    """Which nodes a kernel's arguments hold. A last array that has no node is the fault flag."""

    reads: tuple[Node, ...]
    writes: tuple[Node, ...]
    scalars: tuple[Node, ...]
    origin: Origin | None


class _Structure:
    """A group up to which nodes it has: all that its kernel depends on. The layers of a network have the same ones."""

    def __init__(self, group: Group) -> None:
        own = dict.fromkeys([*group.computed, *(root.node for root in group.roots)])
        self.nodes = list(dict.fromkeys([*own, *(x.source for x in group.roots), *(y for x in own for y in x.args)]))
        self.places = {node: place for place, node in enumerate(self.nodes)}
        place = self.places.get
        self.key = (
            tuple((x.kind == "scalar", x.shape, x.dtype) for x in self.nodes),
            tuple((x.kind, x.attr, x in group.computed, *map(place, x.args)) for x in own),
            tuple((place(x.node), x.at, place(x.source), x.source_at, x.scatters) for x in group.roots),
            (tuple(group.axes), group.rows, group.product and place(group.product), group.closed),
        )


_built: dict[Hashable, tuple[Kernel, list[list[int]]]] = {}
"""For each structure, its kernel and the places of that kernel's arguments among its nodes."""


def build_kernel(group: Group) -> tuple[Kernel, Binding]:
    structure = _Structure(group)
    if (found := _built.get(structure.key)) is None:
        if len(_built) >= _MOST_BUILT:
            _built.clear()
        kernel, *arguments = _build(group)
        found = _built[structure.key] = kernel, [[structure.places[x] for x in nodes] for nodes in arguments]
    reads, writes, scalars = (tuple(structure.nodes[place] for place in places) for places in found[1])
    origin = next((node.origin for node in (*writes, *reversed(_operations(group))) if node.origin), None)
    return found[0], Binding(reads, writes, scalars, origin)


def _operations(group: Group) -> list[Node]:
    nodes = [node for node in reversed(group.computed) if node.kind not in ("constant", "iota", "view", "pick")]
    nodes = [node for node in nodes if node.op not in ("needed", "guarded", "irregular")]
    return nodes + [root.node for root in group.roots if root.scatters]


def _build(group: Group) -> tuple[Kernel, Iterable[Node], Iterable[Node], Iterable[Node]]:
    """The kernel, and the nodes that it reads, writes and takes as scalars."""
    inliner = Inliner(group)
    written = list(dict.fromkeys(root.node for root in group.roots))
    atomic = next((root.node.attr.atomic for root in group.roots if root.scatters), "")
    outputs = {
        node: Array("out" + str(place) * (len(written) > 1), node.dtype, node.size, written=True, atomic=atomic)
        for place, node in enumerate(written)
    }
    stores = [_store(root, group, inliner, outputs[root.node]) for root in group.roots]
    exprs = [x for store in stores for x in store.exprs]
    dots = list(filter(is_dot, walk(exprs)))

    axes = [var for var in group.axes if group.rows is None or var in group.rows]
    values: dict[Expr, Expr] = {}
    if dots and group.product and group.rows is None:
        axes = axes[index.extent(axes[0]) == 1 :]
    else:
        addresses = [store.at for store in stores] + [x.args[0] for x in walk(exprs) if x.op == "load"]
        axes, values = _simplest_axes(exprs, addresses, axes, "i" if group.rows is None else "row")
    arrays = _named_by_role(list(inliner.arrays.values()), dots[0].attr.operands(dots[0].args) if dots else ())
    renamed = _rename_arrays(index.substitute(exprs, values), arrays)
    done = dict(zip(exprs, _for_one_pass(renamed) if dots and group.rows is not None else renamed))
    stores = [
        Store(store.array, done[store.at], tuple(done[x] for x in store.value), done[store.guard]) for store in stores
    ]

    nodes, stores = _operations(group), with_affine_addresses(stores)
    stages = in_stages(stores, [_along(root, group)[0] for root in group.roots])
    fault = [FAULT] if any(x.op == "check" for x in walk(done.values())) else []
    kernel = Kernel(
        name=_name(nodes, stages),
        operations=tuple("matmul" if node.kind == "contract" else node.op for node in nodes) or ("copy",),
        arrays=(*arrays.values(), *outputs.values(), *fault),
        scalars=tuple(x for value in inliner.scalars.values() for x in value),
        axes=tuple(axes),
        stages=stages,
        in_order=any(root.scatters and root.node.attr.is_in_order for root in group.roots),
    )
    return kernel, inliner.arrays, written, inliner.scalars


def _for_one_pass(exprs: Index) -> Index:
    exprs = tuple(_with_alike_dots(exprs))
    if is_rough(exprs):
        return with_either_zero(with_rough_quotients(with_online_folds(with_rough_terms(exprs))))
    return with_either_zero(with_online_folds(exprs))


def _with_alike_dots(exprs: Sequence[Expr]) -> Sequence[Expr]:
    """A sweep's products share their tiles' layout, so those of real floats are all taken in the widest sums' dtype."""
    dtypes = {x.attr.dtype for x in walk(exprs) if is_dot(x)}
    if len(dtypes) == 1 or any(dtype.kind != "f" for dtype in dtypes):
        return exprs
    wide = max((dtype.accumulator.register for dtype in dtypes), key=lambda dtype: dtype.itemsize)
    done: dict[Expr, Expr] = {}
    for x in walk(exprs):
        done[x] = rebuild(x, tuple(done[arg] for arg in x.args))
        if x.op == "pick" and is_dot(narrow := done[x].args[0]):
            (total,) = dot(narrow.attr.position, wide)(*(operand.cast(wide) for operand in narrow.args))
            done[x] = total.cast(x.dtype)
    return [done[x] for x in exprs]


def _along(root: Root, group: Group) -> tuple[Expr, dict[Expr, Expr]]:
    """In a row kernel, the axes of a root that are not rows become one position along the row: it, and their values."""
    along = [] if group.rows is None else [var for var in group.axes if var in variables(root.at) - group.rows]
    extents = tuple(map(index.extent, along))
    # The columns of a product are not the positions that it sums over, even if they are as many.
    position = (
        index.position("d", math.prod(extents), Role.SWEEP) if group.product else sweep_position(math.prod(extents))
    )
    return position, dict(zip(along, index.unflatten(position, extents)))


def _store(root: Root, group: Group, inliner: Inliner, array: Array) -> Store:
    values = _along(root, group)[1]
    value = inliner.value(root.source, index.substitute(root.source_at, values))
    own = index.substitute(root.at, values)
    if root.scatters:
        (row,), size = inliner.value(root.node.args[1], own[:1]), index.literal(root.node.shape[0]).cast(int64)
        guard = (row >= 0) & (row < size)
        is_dropped = row.op == "guarded" and row.args[2] is row.lift(-1)
        guard, row = row.args[:2] if is_dropped else (guard, select(guard, row, 0))
        at = index.flatten((index.bounded(row, root.node.shape[0]), own[1]), root.node.shape)
    else:
        at, guard = index.flatten(own, root.node.shape), index.within(own, root.node.shape)
        guard &= _is_needed(root.source, index.substitute(root.source_at, values), group, inliner)
    if array.atomic and array.dtype.kind != "f":
        guard &= value[0].ne(0)  # it would change nothing, and a maximum is of unsigned numbers
    elif root.scatters and root.node.attr.adds and not array.atomic:
        before = tuple(
            mathlib.decode(load(array, at, part, guard if is_dropped else TRUE), array.dtype)
            for part in range(len(value))
        )
        value = mathlib.apply("add", [before, value], array.dtype, array.dtype)
    return Store(array, at, tuple(mathlib.encode(part, array.dtype) for part in value), guard)


def _is_needed(node: Node, at: Index, group: Group, inliner: Inliner) -> Expr:
    while node in group.computed and (node.op == "materialise" or (node.kind == "view" and not views.is_padded(node))):
        node, at = node.args[0], views.look_through(node, at) if node.kind == "view" else at
    is_partial = node.op == "needed" and node in group.computed and node.args[0].shape
    return inliner.value(node.args[0], at)[0] if is_partial else TRUE


def _simplest_axes(
    exprs: Sequence[Expr], addresses: Sequence[Expr], axes: list[Expr], name: str
) -> tuple[list[Expr], dict[Expr, Expr]]:
    """Split the axes that `addresses` divide, and join the neighbours that every index steps through evenly.

    Returns the new axes, and the value of each old one in them.
    """
    original, sites, addresses = list(axes), _index_sites(exprs), tuple(addresses)
    values, whole = tuple(axes), _index_sites(exprs, within=("affine", "div", "mod"))

    def change(new: dict[Expr, Expr]) -> None:
        nonlocal sites, values, addresses, whole
        addresses, whole = index.substitute(addresses, new), index.substitute(whole, new)
        sites, values = _index_sites(index.substitute(sites, new)), index.substitute(values, new)

    while found := split_point(addresses, axes):
        var, parts, value = found
        axes[axes.index(var) : axes.index(var) + 1] = parts
        change({var: value})
    for place in reversed(range(len(axes) - 1)):
        outer, inner = axes[place : place + 2]
        steps = [index.terms(site)[0] for site in sites]
        joined = variable(f"{outer.attr[0]}+", INDEX, index.extent(outer) * index.extent(inner))
        new = {outer: index.ZERO, inner: joined}
        if not all(step.get(outer, 0) == step.get(inner, 0) * index.extent(inner) for step in steps):
            # A quotient of the two together may have been written as one of the inner axis alone.
            new = dict(zip((outer, inner), index.unflatten(joined, (index.extent(outer), index.extent(inner)))))
            if not index.divisions(whole) or index.divisions(index.substitute(whole, new)) > index.divisions(whole):
                continue
        axes[place : place + 2] = [joined]
        change(new)
    named = [variable(name + str(n) * (len(axes) > 1), INDEX, index.extent(var)) for n, var in enumerate(axes)]
    change(dict(zip(axes, named)))
    return named, dict(zip(original, values))


def _index_sites(exprs: Sequence[Expr], within: tuple[str, ...] = ("affine",)) -> Index:
    """The indices that are used otherwise than `within` these operations."""
    inner = [arg for x in walk(exprs) if x.op not in within for arg in x.args]
    return tuple(dict.fromkeys(x for x in (*exprs, *inner) if x.dtype is INDEX))


def _named_by_role(arrays: list[Array], operands: Sequence[Index]) -> dict[Array, Array]:
    names: dict[Array, str] = {}
    for name, value in zip("ab", operands):
        loads = [x.attr[0] for x in walk(value) if x.op == "load"]
        if loads:
            names.setdefault(loads[0], name)
    others = [array for array in arrays if array not in names]
    names |= {array: "x" + str(place) * (len(others) > 1) for place, array in enumerate(others)}
    return {array: dataclasses.replace(array, name=names[array]) for array in arrays}


def _rename_arrays(exprs: Index, arrays: dict[Array, Array]) -> Index:
    def visit(x: Expr, args: Index) -> Expr:
        attr = (arrays.get(x.attr[0], x.attr[0]), x.attr[1]) if x.op == "load" else x.attr
        return x if args == x.args and attr == x.attr else make(x.op, args, x.dtype, attr)

    if all(old == new for old, new in arrays.items()):
        return exprs
    done = transform(exprs, visit)
    return tuple(done[x] for x in exprs)


def in_stages(stores: list[Store], positions: list[Expr]) -> tuple[Stage, ...]:
    """Put each scan, fold and store in the first sweep over its positions that comes after all that it needs."""
    sweeps: list[Sweep] = []
    ready: dict[Expr, int] = {}

    def find(position: Expr, exprs: Sequence[Expr], for_scan: bool = False) -> int:
        for place in range(max(ready[x] for x in exprs), len(sweeps)):
            if sweeps[place].position is position and not (for_scan and sweeps[place].scan is not None):
                return place
        sweeps.append(Sweep(position))
        return len(sweeps) - 1

    for x in walk(x for store in stores for x in store.exprs):
        if x.op == "scan":
            ready[x] = place = find(x.args[-1], x.args, for_scan=True)
            sweeps[place] = dataclasses.replace(sweeps[place], scan=x)
        elif x.op == "sort":
            ready[x] = place = find(x.args[-1], x.args)
            sweeps[place] = dataclasses.replace(sweeps[place], sort=x)
        elif is_staged(x):
            place = find(x.attr.position, x.args)
            sweeps[place] = dataclasses.replace(sweeps[place], folds=(*sweeps[place].folds, x))
            ready[x] = place + 1
        else:
            ready[x] = max((ready[arg] for arg in x.args), default=0)
    for store, position in zip(stores, positions):
        if position is not index.ZERO:
            place = find(position, store.exprs)
            sweeps[place] = dataclasses.replace(sweeps[place], stores=(*sweeps[place].stores, store))
    once = tuple(store for store, position in zip(stores, positions) if position is index.ZERO)
    return (*sweeps, *([Once(once)] if once else []))


def _name(nodes: list[Node], stages: Sequence[Stage]) -> str:
    """Its three costliest kinds of operation, in their order, and its form."""
    costs = {node.op: OPS[node.op].cost if node.kind == "map" else 100 for node in nodes if node.op != "narrow"}
    notable = set(itertools.islice(sorted(costs, key=costs.__getitem__, reverse=True), 3))
    words = ["matmul" if op == "contract" else op for op in costs if op in notable] or ["copy"]
    return "_".join([*words, "tiles" if "contract" in costs else "rows" if isinstance(stages[0], Sweep) else "map"])
