"""`batch_invariant`: every sum, scan and product of floats is written in forms that leave a schedule no choice.

Those are a scan without an associative operator and a short reduction that does not commute, which one thread or lane
takes in order, and a tiled product, each of whose sums is a chain of multiply-adds. A long row is cut by its length
alone, into enough of them to fill a device.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence

from ..ir import graph, index, scans, views
from ..ir.builders import expand, size_node
from ..ir.graph import Function, Graph, Node, Reduction, Scan, elementwise
from ..ir.nest import Kernel
from ..ir.partition import SHORT, reduced_length
from ..ir.schedule import CPU_K_TILE, Schedule
from ..ir.target import DeviceCapabilities
from ..ir.walk import walk
from .scan_parts import in_parts

_RUN = 64
"""Terms that are folded one after another."""
_COLUMNS = 32
"""A row is folded in a multiple of so many interleaved runs, so that neighbouring threads read adjacent memory."""
_CPU_SCAN = 4096
"""The longest scan that one lane takes whole, unless it is a sum, which would drift."""
_PART = 2048
"""The most terms that one product adds up."""
_LEAST_SIDE = 5
"""Of a product that is worth tiling. It changes the speed alone."""
_HARMLESS = ("lanes", "unroll", "threads", "grain", "tile", "registers", "staged", "pipeline")
"""The fields of a product's schedule that are known to keep the order of its sums."""


def with_fixed_order(subject: Graph, device: DeviceCapabilities) -> Graph:
    """The bodies of loops are left for when they are planned. A second call changes nothing."""

    def rule(node: Node) -> Node | None:
        source = node.args[0] if node.kind == "pick" else node
        if node.kind == "map" and node.attr.fast:  # what it would contract depends on what is fused
            return elementwise(node.op, *node.args, dtype=node.dtype)
        if not node.size or not source.args or not source.args[0].size:
            return None
        if node.kind == "contract" and node.dtype.kind in "fc" and not node.attr:
            return _product(node, device)
        if node.kind == "pick" and source.kind == "reduce" and _rounds(source.attr.combine):
            return _reduction(source)[int(node.attr)]
        if node.kind == "pick" and source.kind == "scan" and source.attr.operator and _rounds(source.attr.step):
            return _scan(node, device)
        return None

    while (fixed := subject.rewrite(rule)) != subject:
        subject = fixed
    return subject


def regroups(kernel: Kernel, device: DeviceCapabilities) -> bool:
    """Whether its schedule adds a product's terms otherwise than `_chains` does."""
    schedule = kernel.schedule
    if not any(x.attr.dtype.kind in "fc" for x in kernel.dots):
        return False
    plain = Schedule(**{name: getattr(schedule, name) for name in _HARMLESS})
    return schedule != plain or not schedule.tile or not (device.gpu or schedule.tile[2] == CPU_K_TILE)


def plainly_tiled(kernel: Kernel, device: DeviceCapabilities) -> Kernel:
    """For a product to which no pass has offered a schedule that keeps its order."""
    if device.gpu:
        return kernel.scheduled(tile=(32, 32, 16), registers=(4, 4), threads=64, lanes=4, staged=True)
    return kernel.scheduled(tile=(32, 32, CPU_K_TILE), registers=(4, 4), lanes=4, staged=True)


def _rounds(function: Function) -> bool:
    """Whether grouping shows in its results. Even a maximum chooses between the zeros by their order."""
    return any(x.kind == "map" and x.dtype.kind in "fc" and x.op != "where" for x in walk(function.results))


def _reduction(node: Node) -> tuple[Node, ...]:
    """One level of it: what is left is a shorter reduction, or a scan."""
    reduction, count, length = node.attr, node.attr.count, reduced_length(node)
    if length <= SHORT:
        in_order = dataclasses.replace(reduction, commutative=False)
        return graph.reduce(in_order, node.args[:count], node.args[count:])
    if not reduction.commutative:
        return scans.reduce_in_order(node)
    shape, axes, rest = node.args[0].shape, sorted(reduction.axes), node.args[count:]
    width = 1 if length <= _RUN else _COLUMNS * math.ceil(length / _RUN / _COLUMNS)
    place = axes[-1] - len(axes) + 1
    split = (*node.shape[:place], math.ceil(length / width), width, *node.shape[place:])
    kept = list(index.axes(split))
    position = kept.pop(place) * width + kept.pop(place)
    along = iter(index.unflatten(position, tuple(shape[axis] for axis in axes)))
    at = tuple(next(along) if axis in axes else kept.pop(0) for axis in range(len(shape)))
    operands = [graph.view(x, at, split) for x in node.args[:count]]
    if length % width:
        inside = elementwise("less", graph.iota(position, split), size_node(length))
        blanks = [expand(x, (place, place + 1), split) for x in rest[:count]]
        operands = [elementwise("where", inside, x, blank) for x, blank in zip(operands, blanks)]
    columns = split[:place] + split[place + 1 :]
    spread = [expand(x, (place,), columns) if x.shape else x for x in rest]
    totals = _folded(reduction.name, reduction.combine, operands, place, spread)
    if width == 1:
        return tuple(views.reshape(x, node.shape) for x in totals)
    return graph.reduce(dataclasses.replace(reduction, axes=(place,)), totals, rest)


def _folded(name: str, step: Function, operands: Sequence[Node], axis: int, rest: Sequence[Node]) -> tuple[Node, ...]:
    """The last states, from the initial ones that lead `rest`. There are as many of each as there are operands."""
    if operands[0].shape[axis] <= SHORT:
        return graph.reduce(Reduction(name, (axis,), step, commutative=False), operands, rest)
    states = graph.scan(Scan(name, axis, False, len(operands), True, step, None), [*operands, *rest])
    return scans.last_states(states, axis, reverse=False)


def _scan(pick: Node, device: DeviceCapabilities) -> Node:
    (node,) = pick.args
    if node.shape[node.attr.axis] > (2 * _RUN if device.gpu or scans.is_sum(node.attr) else _CPU_SCAN):
        return in_parts(pick, _RUN)
    return graph.scan(dataclasses.replace(node.attr, operator=None), node.args)[int(pick.attr)]


def _product(node: Node, device: DeviceCapabilities) -> Node:
    a, b = node.args
    if node.dtype.kind == "c":  # as real products, which are the same whichever operand comes first
        (a_real, a_imag), (b_real, b_imag) = ([elementwise(part, x) for part in ("real", "imag")] for x in (a, b))
        real = elementwise("subtract", graph.contract(a_real, b_real), graph.contract(a_imag, b_imag))
        imag = elementwise("add", graph.contract(a_real, b_imag), graph.contract(a_imag, b_real))
        return elementwise("complex", real, imag)
    # A loop's kernel is planned for a device with one unit, and has no tiles.
    if device.units > 1 and min(node.shape[1:]) >= _LEAST_SIDE and a.shape[2] > 1:
        of_part = functools.partial(graph.contract, in_order=True)
    else:
        of_part = functools.partial(_chains, k_tile=_PART if device.gpu else CPU_K_TILE)
    parts = math.ceil(a.shape[2] / _PART)
    total = _sum(of_part(*_cut(a, b, CPU_K_TILE * math.ceil(a.shape[2] / parts / CPU_K_TILE))), node.shape)
    return elementwise("add", total, graph.constant(0, node.dtype))  # a tile's padding may add a zero too


def _chains(a: Node, b: Node, k_tile: int) -> Node:
    """What a tiled product gives, without tiles."""
    result, dtype = (*a.shape[:2], b.shape[2]), a.dtype.accumulator
    a, b = _cut(a, b, k_tile)
    shape = (a.shape[0], *result[1:], a.shape[2])
    batch, m, n, k = index.axes(shape)
    factors = [graph.cast(graph.view(x, at, shape), dtype) for x, at in ((a, (batch, m, k)), (b, (batch, k, n)))]
    (total, unused), (x, y) = scans.arguments([dtype] * 2, [dtype] * 2)
    step = Function((total, unused, x, y), (elementwise("fma", x, y, total), unused))
    return _sum(_folded("dot", step, factors, 3, [graph.constant(0, dtype)] * 2)[0], result)


def _cut(a: Node, b: Node, length: int) -> tuple[Node, Node]:
    """The operands of a product for each run of so many terms, one whole batch after another. Zeros fill the last."""
    (batch, m, k), n = a.shape, b.shape[2]
    if k <= length:
        return a, b
    count = math.ceil(k / length) * batch
    both, row, term = index.axes((count, m, length))
    a = graph.view(a, (both % batch, row, both // batch * length + term), (count, m, length))
    both, term, column = index.axes((count, length, n))
    return a, graph.view(b, (both % batch, both // batch * length + term, column), (count, length, n))


def _sum(products: Node, shape: tuple[int, ...]) -> Node:
    """Of the products that `_cut` led to."""
    if products.shape == shape:
        return products
    return graph.reduce_with("add", "sum", views.reshape(products, (products.shape[0] // shape[0], *shape)), (0,), 0)
