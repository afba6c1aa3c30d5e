"""The decomposition of scatters whose rows may repeat."""

from __future__ import annotations

from collections.abc import Iterator

from tensorc import settings
from tensorc.ir import graph, index, scans, views
from tensorc.ir.builders import materialised, size_node
from tensorc.ir.dtypes import DType, bool_, complex64, complex128, float32, float64, int64, uint32, uint64
from tensorc.ir.graph import AssociativeOperator, Function, Graph, Node, Scan, cast, elementwise
from tensorc.ir.ordering import stable_order
from tensorc.ir.target import DeviceCapabilities, Target
from tensorc.passes.private_sums import MOST_TERMS, by_atomics, in_fixed_point, in_stretches
from tensorc.registry import Suggester, Suggestion

_SHORT_SUM = 1024
_DOUBLES = {float32: float64, complex64: complex128}
_MOST_COLUMNS = 16
"""Of sums in fixed point. Wider rows share the cost of a sort among their columns."""
_TERMS_A_SUM, _LEAST_STRETCH, _MOST_STRETCHES = 4, 1 << 15, 16
_IN_TURN = 256
"""Updates of a scatter in a loop that one GPU thread takes sooner than its block could sort them."""


class DecomposeScatters(Suggester):
    """Share a scatter whose rows may repeat among threads, so that its result does not depend on their timing.

    Sums are regrouped. Otherwise a GPU's stable sort brings each row's updates together in their order. Under
    `batch_invariant`, how a scatter adds floats does not depend on how many there are.
    """

    name = "decompose_scatters"
    phase = "decompose"
    order = 10
    trusted = True

    def suggest(self, subject: Graph, target: Target) -> Iterator[Suggestion]:
        if any(node.kind == "scatter" for node in subject.nodes()):
            yield Suggestion("decompose colliding scatters", lambda: subject.rewrite(lambda x: _decomposed(x, target)))


def _decomposed(node: Node, target: Target) -> Node | None:
    if node.kind != "scatter" or not node.attr.is_in_order:
        return None
    device, count, is_launched = target.capabilities, node.args[1].size, target.scope == "device"
    if settings.current().batch_invariant and node.attr.adds and node.dtype.kind in "fc" and count > 1:
        return _unique_scatter(node, device, by_doubling=True) if device.gpu else _in_double_precision(node)
    if is_launched and node.attr.adds and node.size and (shared := _shared_sums(node, device)):
        return shared
    if device.gpu and node.args[2].size > (0 if is_launched else _IN_TURN):
        return _unique_scatter(node, device)
    return _in_double_precision(node) if node.attr.adds and count > _SHORT_SUM else None


def _shared_sums(node: Node, device: DeviceCapabilities) -> Node | None:
    """A form of the sums that needs no sort and no single thread, if one pays."""
    (target, rows, updates), dtype = node.args, node.dtype
    if not device.gpu:
        parts = min(rows.size // max(_TERMS_A_SUM * target.shape[0], _LEAST_STRETCH), _MOST_STRETCHES)
        if parts < 2 or dtype.kind == "b":
            return None
        return in_stretches(target, rows, updates, 1 << parts.bit_length() - 1, _DOUBLES.get(dtype, dtype))
    if "atomics" not in device.features or dtype.kind in "bc" or dtype.bits < 32:
        return None
    if dtype.kind != "f" or (node.attr.fast and "float_atomics" in device.features):
        return by_atomics(target, rows, updates)
    is_dense = target.shape[1] <= _MOST_COLUMNS and max(_SHORT_SUM, target.shape[0] // 4) < rows.size <= MOST_TERMS
    return in_fixed_point(target, rows, updates) if is_dense and device.float64 else None


def _in_double_precision(node: Node) -> Node | None:
    """A CPU adds the updates one by one, and many of them would drift in single precision."""
    (target, rows, updates), wide = node.args, _DOUBLES.get(node.dtype)
    if wide is None:
        return None
    return cast(graph.scatter(node.attr, cast(target, wide), rows, cast(updates, wide)), node.dtype)


def _unique_scatter(node: Node, device: DeviceCapabilities, by_doubling: bool = False) -> Node:
    """Bring each row's updates together in their order, and write only the last of them, or their sum."""
    target, rows, updates = node.args
    attr, size, count = node.attr._replace(unique=True), target.shape[0], rows.size
    if count == 1:
        return graph.scatter(attr, target, rows, updates)
    inside = elementwise("less", cast(rows, uint64), cast(size_node(size), uint64))
    dropped, one = graph.constant(-1, int64), graph.constant(1, int64)
    keys = elementwise("add", elementwise("where", inside, rows, dropped), one)  # so padding reads as a dropped row
    keys = cast(keys, uint32 if size < 2**32 else uint64)
    order = views.reshape(stable_order(views.reshape(keys, (1, count)), size.bit_length()), (count,))
    keys = materialised(graph.gather(keys, [order], trusted=True))
    is_first, is_last = (elementwise("not_equal", keys, views.window(keys, [range(x, count + x)])) for x in (-1, 1))

    def across_columns(x: Node) -> Node:
        return graph.view(x, index.axes(updates.shape)[:1], updates.shape)

    values = graph.gather(updates, [across_columns(order), views.positions(updates.shape, 1)], trusted=True)
    if by_doubling:
        values = _sums_by_doubling(keys, values)
    elif attr.adds:
        wide = _DOUBLES.get(node.dtype, node.dtype) if device.float64 and count > _SHORT_SUM else node.dtype
        _, sums = graph.scan(_segmented_sum(wide), [across_columns(is_first), cast(values, wide)])
        values = cast(sums, node.dtype)
    written = elementwise("where", is_last, elementwise("subtract", cast(keys, int64), one), dropped)
    return graph.scatter(attr, target, written, values)


def _sums_by_doubling(keys: Node, values: Node) -> Node:
    """The sum so far of each run of equal keys, by a tree that does not depend on where the run lies."""
    shape, (place, column) = values.shape, index.axes(values.shape)
    for distance in (1 << level for level in range((shape[0] - 1).bit_length())):
        own, earlier = (graph.view(keys, (place - back,), shape) for back in (0, distance))
        added = elementwise("add", graph.view(values, (place - distance, column), shape), values)
        values = materialised(elementwise("where", elementwise("equal", own, earlier), added, values))
    return values


def _segmented_sum(dtype: DType) -> Scan:
    """Down pairs of whether a segment starts in a stretch, and the sum since the last start."""
    first, second = (earlier_starts, earlier), (later_starts, later) = scans.arguments([bool_, dtype], [bool_, dtype])
    total = elementwise("where", later_starts, later, elementwise("add", earlier, later))
    add = Function((*first, *second), (elementwise("bitwise_or", earlier_starts, later_starts), total))
    return Scan("segment_sum", 0, False, 2, False, add, AssociativeOperator(Function(first, first), add, add))
