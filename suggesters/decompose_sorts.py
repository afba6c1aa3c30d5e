"""The decomposition of sorts, and of the scatters that need one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tensorc import settings
from tensorc.ir import graph, index, views
from tensorc.ir.builders import materialised
from tensorc.ir.dtypes import DType, bool_, complex64, complex128, float32, float64, int32, int64, uint32, uint64
from tensorc.ir.graph import AssociativeOperator, Function, Graph, Node, Reduction, Scan, Scatter, cast, elementwise
from tensorc.ir.target import DeviceCapabilities, Target
from tensorc.registry import Suggester, Suggestion

_DIGIT_BITS = 2
_SHORT_SUM = 1024
_DOUBLES = {float32: float64, complex64: complex128}
_COMPARISONS_AN_ELEMENT = 32
_COMPARISONS_A_LAUNCH = 1 << 17
"""What a radix pass costs, for each element and at the least, in the comparisons that counting would make."""
_IN_TURN = 256
"""Updates of a scatter in a loop that one GPU thread takes sooner than its block could sort them."""


class DecomposeSorts(Suggester):
    """Replace what no kernel runs, sorts and on GPUs scatters whose rows may repeat, by scans and simpler scatters.

    The sorts are stable, so a row's updates keep their order. Under `batch_invariant`, how a scatter adds floats does
    not depend on how many there are.
    """

    name = "decompose_sorts"
    phase = "decompose"
    order = 10
    trusted = True

    def suggest(self, subject: Graph, target: Target) -> Iterator[Suggestion]:
        if any(node.kind in ("sort", "scatter") for node in subject.nodes()):
            yield Suggestion("decompose sorts and colliding scatters", lambda: _decomposed(subject, target))


def _decomposed(graph: Graph, target: Target) -> Graph:
    device, in_turn = target.capabilities, 0 if target.scope == "device" else _IN_TURN
    is_invariant = settings.current().batch_invariant

    def rule(node: Node) -> Node | None:
        if node.kind == "sort":
            return _sort(node.args[0], node.attr)
        if is_invariant and _adds_floats(node) and not node.attr.unique and node.args[1].size > 1:
            return _unique_scatter(node, device, by_doubling=True) if device.gpu else _in_double_precision(node)
        if node.kind == "scatter" and device.gpu and not node.attr.unique and node.args[2].size > in_turn:
            return _unique_scatter(node, device)
        if node.kind == "scatter" and node.attr.adds and not node.attr.unique and node.args[1].size > _SHORT_SUM:
            return _in_double_precision(node)
        return None

    return graph.rewrite(rule)


def _adds_floats(node: Node) -> bool:
    return node.kind == "scatter" and node.attr.adds and node.dtype.kind in "fc"


def _in_double_precision(node: Node) -> Node | None:
    """A CPU adds the updates one by one, and many of them would drift in single precision."""
    (target, rows, updates), wide = node.args, _DOUBLES.get(node.dtype)
    if wide is None:
        return None
    return cast(graph.scatter(node.attr, cast(target, wide), rows, cast(updates, wide)), node.dtype)


def _sort(keys: Node, bits: int) -> Node:
    length, passes = keys.shape[1], -(-bits // _DIGIT_BITS)
    if keys.size == 0 or length == 1 or bits == 0:
        return views.positions(keys.shape, 1)
    if keys.size * length <= passes * max(_COMPARISONS_AN_ELEMENT * keys.size, _COMPARISONS_A_LAUNCH):
        return _sort_by_counting(keys)
    return _sort_by_digits(keys, bits)


def _sort_by_counting(keys: Node) -> Node:
    """An element's rank is how many of its row come before it."""
    pairs = (*keys.shape, keys.shape[1])
    row, own, other = index.axes(pairs)
    mine, theirs = (graph.view(keys, (row, at), pairs) for at in (own, other))
    is_earlier = elementwise("less", views.positions(pairs, 2), views.positions(pairs, 1))
    wins_tie = elementwise("bitwise_and", elementwise("equal", theirs, mine), is_earlier)
    precedes = elementwise("bitwise_or", elementwise("less", theirs, mine), wins_tie)
    ranks = graph.reduce_with("add", "rank", cast(precedes, int32), (2,), 0)
    return _permuted(views.positions(keys.shape, 1), ranks)


def _sort_by_digits(keys: Node, bits: int) -> Node:
    """Stable passes from the lowest digit up, on words that hold a position and above it as much key as fits.

    A pass then moves one array, and differs from the others only in its shift, which is an argument of the kernel.
    """
    position_bits = (keys.shape[1] - 1).bit_length()
    word = uint32 if position_bits + bits + bits % _DIGIT_BITS <= 32 else uint64
    room = (word.bits - position_bits) // _DIGIT_BITS * _DIGIT_BITS
    order = views.positions(keys.shape, 1)
    for done in range(0, bits, room):
        part = cast(graph.gather(keys, [views.positions(keys.shape, 0), order]) if done else keys, word)
        part = elementwise("bitwise_right_shift", part, _size(done, word)) if done else part
        part = elementwise("bitwise_left_shift", part, _size(position_bits, word))
        words = materialised(elementwise("bitwise_or", part, cast(order, word)))
        for shift in range(position_bits, position_bits + min(room, bits - done), _DIGIT_BITS):
            words = _permuted(words, _ranks_by_digit(words, shift))
        order = cast(elementwise("bitwise_and", words, _size((1 << position_bits) - 1, word)), int64)
    return order


def _ranks_by_digit(words: Node, shift: int) -> Node:
    """Where a stable sort by one digit puts each word: after the row's smaller digits, and its equals so far."""
    shape, counter = words.shape, int32 if words.shape[1] < 2**31 else int64
    shifted = cast(elementwise("bitwise_right_shift", words, _size(shift, words.dtype)), int32)
    digits = elementwise("bitwise_and", shifted, graph.constant((1 << _DIGIT_BITS) - 1, int32))
    below = [elementwise("less", digits, graph.constant(bound, int32)) for bound in range(1, 1 << _DIGIT_BITS)]
    ones, zero = [cast(each, counter) for each in below], graph.constant(0, counter)

    parameters = _arguments([counter] * 2 * len(ones))
    sums = tuple(elementwise("add", a, b) for a, b in zip(parameters, parameters[len(ones) :]))
    add = Function(parameters, sums)
    totals = graph.reduce(Reduction("count", (1,), add, commutative=True), ones, [zero] * len(ones))
    so_far = _scan("count", add, ones, axis=1)

    seen = cast(graph.iota(index.axes(shape)[1] + 1, shape), counter)
    places = so_far[0]
    for is_smaller, total, smaller, no_greater in zip(below, totals, so_far, [*so_far[1:], seen]):
        start = graph.view(total, index.axes(shape)[:1], shape)
        own = elementwise("add", start, elementwise("subtract", no_greater, smaller))
        places = elementwise("where", is_smaller, places, own)
    return elementwise("subtract", places, graph.constant(1, counter))


def _permuted(values: Node, ranks: Node) -> Node:
    """Each row's values at their ranks, no two of which are the same."""
    shape, column = values.shape, (values.size, 1)
    places = elementwise("add", graph.iota(index.axes(shape)[0] * shape[1], shape), cast(ranks, int64))
    attr, blank = Scatter(adds=False, unique=True, covers=True), graph.constant(0, values.dtype, column)
    moved = graph.scatter(attr, blank, views.reshape(places, column[:1]), views.reshape(values, column))
    return views.reshape(moved, shape)


def _unique_scatter(node: Node, device: DeviceCapabilities, by_doubling: bool = False) -> Node:
    """Bring each row's updates together in their order, and write only the last of them, or their sum."""
    target, rows, updates = node.args
    attr, size, count = node.attr._replace(unique=True), target.shape[0], rows.size
    if count == 1:
        return graph.scatter(attr, target, rows, updates)
    inside = elementwise("less", cast(rows, uint64), _size(size, uint64))
    dropped, one = graph.constant(-1, int64), graph.constant(1, int64)
    keys = elementwise("add", elementwise("where", inside, rows, dropped), one)  # so padding reads as a dropped row
    keys = cast(keys, uint32 if size < 2**32 else uint64)
    order = views.reshape(_sort(views.reshape(keys, (1, count)), size.bit_length()), (count,))
    keys = materialised(graph.gather(keys, [order]))
    is_first, is_last = (elementwise("not_equal", keys, views.window(keys, [range(x, count + x)])) for x in (-1, 1))

    def across_columns(x: Node) -> Node:
        return graph.view(x, index.axes(updates.shape)[:1], updates.shape)

    values = graph.gather(updates, [across_columns(order), views.positions(updates.shape, 1)])
    if by_doubling:
        values = _sums_by_doubling(keys, values)
    elif attr.adds:
        wide = _DOUBLES.get(node.dtype, node.dtype) if device.float64 and count > _SHORT_SUM else node.dtype
        _, sums = _scan("segment_sum", _segmented_add(wide), [across_columns(is_first), cast(values, wide)], axis=0)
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


def _segmented_add(dtype: DType) -> Function:
    """Joins pairs of whether a segment starts in a stretch, and the sum since the last start."""
    parameters = earlier_starts, earlier, later_starts, later = _arguments([bool_, dtype] * 2)
    total = elementwise("where", later_starts, later, elementwise("add", earlier, later))
    return Function(parameters, (elementwise("bitwise_or", earlier_starts, later_starts), total))


def _scan(name: str, combine: Function, operands: Sequence[Node], axis: int) -> tuple[Node, ...]:
    element = combine.parameters[: len(operands)]
    operator = AssociativeOperator(Function(element, element), combine, combine)
    return graph.scan(Scan(name, axis, False, len(operands), False, combine, operator), operands)


def _arguments(dtypes: Sequence[DType]) -> tuple[Node, ...]:
    return tuple(graph.argument(place, dtype) for place, dtype in enumerate(dtypes))


def _size(value: int, dtype: DType) -> Node:
    """A number that kernels take as an argument."""
    return cast(graph.iota(index.literal(value), ()), dtype)
