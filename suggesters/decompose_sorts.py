"""The decomposition of selections, and of the sorts that no one kernel runs."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator

from tensorc.ir import graph, index, scans, views
from tensorc.ir.builders import all_of, expand, materialised, size_node, where
from tensorc.ir.dtypes import DType, int32, int64
from tensorc.ir.graph import Function, Graph, Loop, Node, Reduction, cast, elementwise
from tensorc.ir.networks import SORTED_IN_LOOP, longest_row, padded
from tensorc.ir.ordering import along_rows, permuted
from tensorc.ir.target import Target
from tensorc.registry import Suggester, Suggestion

_FEW_COMPARISONS = 1 << 18
_MERGED_BYTES = {False: 1 << 16, True: 1 << 14}
"""Of the words that one network takes from two runs, on a CPU and on a GPU."""
_LEAST_RUNS = 8
"""On a CPU, so that little is padding, and several threads have work."""
_SEARCH_BITS = 4
_SELECTED = 1 << 15
"""For each rank, the length from which counting finds it sooner than a sort does."""

add, subtract, lesser, greater, less, at_most = (
    functools.partial(elementwise, op) for op in ("add", "subtract", "minimum", "maximum", "less", "less_equal")
)


class DecomposeSorts(Suggester):
    """Cut a long row into runs that a kernel can sort, and merge those. Find a few ranks of one without sorting it.

    Equal words cannot be told apart, so every way gives the same bits.
    """

    name = "decompose_sorts"
    phase = "decompose"
    order = 20
    trusted = True

    def suggest(self, subject: Graph, target: Target) -> Iterator[Suggestion]:
        def rule(node: Node) -> Node | None:
            if node.kind == "select":
                return _selected(node, target)
            return _sorted(node.args[0], target) if node.kind == "sort" and not node.attr.is_bitonic else None

        if any(node.kind in ("sort", "select") for node in subject.nodes()):
            yield Suggestion("decompose sorts and selections", lambda: subject.rewrite(rule))


def _sorted(words: Node, target: Target) -> Node:
    length, longest = words.shape[1], longest_row(words.dtype, target)
    if words.size == 0 or length == 1:
        return words
    if not longest:
        return _by_counting(words) if length <= SORTED_IN_LOOP else _by_stages(words)
    if words.size * length <= _FEW_COMPARISONS:
        return _by_counting(words)
    if length <= longest:
        return graph.sort(words)
    is_gpu = target.capabilities.gpu
    run = longest if is_gpu else min(longest, padded(length) // _LEAST_RUNS)
    return _by_merging(words, run, min(run, _MERGED_BYTES[is_gpu] // words.dtype.itemsize))


def _by_counting(words: Node) -> Node:
    """A word's rank is how many of its row come before it."""
    pairs = (*words.shape, words.shape[1])
    row, own, other = index.axes(pairs)
    mine, theirs = (graph.view(words, (row, at), pairs) for at in (own, other))
    is_earlier = less(views.positions(pairs, 2), views.positions(pairs, 1))
    wins_tie = elementwise("bitwise_and", elementwise("equal", theirs, mine), is_earlier)
    precedes = elementwise("bitwise_or", less(theirs, mine), wins_tie)
    return permuted(words, graph.reduce_with("add", "rank", cast(precedes, int32), (2,), 0))


def _by_stages(words: Node) -> Node:
    """A bitonic network as a loop, whose step orders the words that are `half` apart, or mirrored in their `run`."""
    shape, levels, counter = words.shape, (words.shape[1] - 1).bit_length(), _counter(words.shape[1])
    step, run, half = (graph.argument(place, dtype) for place, dtype in enumerate((int64, counter, counter)))
    row, given = (graph.argument(place, words.dtype, shape) for place in (3, 4))
    one, two = (graph.constant(number, counter) for number in (1, 2))
    own = cast(views.positions(shape, 1), counter)
    partner = elementwise("bitwise_xor", own, where(less(add(half, half), run), half, subtract(run, one)))
    partner = where(less(partner, _size(shape[1], counter)), partner, own)
    other, goes_on = along_rows(row, cast(partner, int64)), less(one, half)
    results = (
        where(less(own, partner), lesser(row, other), greater(row, other)),
        where(goes_on, run, add(run, run)),
        where(goes_on, elementwise("bitwise_right_shift", half, one), run),
    )
    loop = Loop(step, (row, run, half), (given,), (given, two, one), results, resident=True)
    return graph.pick(graph.loop(loop, graph.constant(levels * (levels + 1) // 2, int64), [words]), 0)


def _by_merging(words: Node, run: int, tile: int) -> Node:
    """Runs are sorted apart, the last filled up with the greatest word. Each pass merges them in pairs, by tiles."""
    rows, length = words.shape
    whole = math.ceil(length / run) * run
    if whole > length:
        filled = views.window(elementwise("bitwise_invert", words), [range(rows), range(whole)])
        words = elementwise("bitwise_invert", filled)
    tiles = graph.sort(views.reshape(words, (words.size // run, run)))
    while run < whole:
        tiles = graph.sort(_next_to_merge(views.reshape(tiles, (rows, whole)), run, tile), is_bitonic=True)
        run *= 2
    return views.window(views.reshape(tiles, (rows, whole)), [range(rows), range(length)])


def _next_to_merge(words: Node, run: int, tile: int) -> Node:
    """For each tile of the merged runs, its words: those of the first run in order, then the second's backwards."""
    (rows, whole), counter = words.shape, _counter(words.shape[1] << _SEARCH_BITS)
    shape = rows, whole // tile
    end = cast(graph.iota((index.axes(shape)[1] + 1) * tile, shape), counter)
    begin = subtract(end, graph.constant(tile, counter))
    start = elementwise("bitwise_and", begin, _size(-2 * run, counter))
    middle = lesser(add(start, _size(run, counter)), _size(whole, counter))
    stop = lesser(add(middle, _size(run, counter)), _size(whole, counter))
    total = add(middle, end)
    taken = _merge_path(words, greater(start, subtract(total, stop)), lesser(middle, end), total)
    before = where(less(start, begin), views.window(taken, [range(rows), range(-1, shape[1] - 1)]), start)

    tiles, last = (math.prod(shape), tile), subtract(subtract(total, before), graph.constant(1, counter))
    row, place = graph.iota(index.axes(tiles)[0] // shape[1], tiles), views.positions(tiles, 1)
    first, count, last = (
        expand(views.reshape(x, tiles[:1]), (1,), tiles) for x in (before, subtract(taken, before), last)
    )

    def read(is_read: Node, at: Node) -> Node:
        return graph.gather(words, [row, elementwise("guarded", is_read, at, graph.constant(0, int64))], trusted=True)

    is_first = less(cast(place, counter), count)
    rising = read(is_first, add(cast(first, int64), place))
    return where(is_first, rising, read(elementwise("bitwise_invert", is_first), subtract(cast(last, int64), place)))


def _merge_path(words: Node, least: Node, most: Node, total: Node) -> Node:
    """How far a merge has come in its first run, when that and its place in the second add up to `total`.

    Each step of the search tries several places at once, since a GPU waits no longer for them than for one.
    """
    shape, counter, found = (*least.shape, 1 << _SEARCH_BITS), least.dtype, least
    row, last = views.positions(shape, 0), _size(words.shape[1] - 1, counter)
    most, total, steps = (*(expand(x, (2,), shape) for x in (most, total)), cast(views.positions(shape, 2), counter))
    for bit in reversed(range(0, (words.shape[1] - 1).bit_length(), _SEARCH_BITS)):
        unit = graph.constant(1 << bit, counter)
        further = add(expand(add(found, unit), (2,), shape), elementwise("multiply", steps, unit))
        places = subtract(lesser(further, most), graph.constant(1, counter)), subtract(total, lesser(further, most))
        own, other = (graph.gather(words, [row, cast(lesser(x, last), int64)], trusted=True) for x in places)
        (passed,) = _counts([all_of(at_most(further, most), at_most(own, other))])
        found = add(found, elementwise("multiply", cast(passed, counter), unit))
    return materialised(found)


def _selected(node: Node, target: Target) -> Node:
    (words, ranks), bits = node.args, node.attr
    length, one = words.shape[1], graph.constant(1, int64)
    if length < _SELECTED * ranks.shape[1] or not ranks.size:
        following = lesser(add(ranks, one), size_node(length - 1))
        return along_rows(_sorted(words, target), graph.concat([ranks, following], 1))
    shape, ranks = (*ranks.shape, length), cast(ranks, _counter(length))
    words = expand(materialised(words), (1,), shape)
    found = _by_digits(words, ranks, bits, 3 if target.capabilities.gpu else 2)
    return graph.concat([found, _following(words, ranks, found)], 1)


def _following(words: Node, ranks: Node, found: Node) -> Node:
    """The least word above one that was `found`, unless its equals reach the next rank, or it has the last."""
    is_above, greatest = less(expand(found, (2,), words.shape), words), (1 << words.dtype.bits) - 1
    above = where(is_above, words, graph.constant(greatest, words.dtype))
    later = greater(subtract(_size(words.shape[2] - 1, ranks.dtype), ranks), graph.constant(1, ranks.dtype))
    return where(less(*_counts([is_above]), later), found, graph.reduce_with("minimum", "min", above, (2,), greatest))


def _by_digits(words: Node, ranks: Node, bits: int, digit_bits: int) -> Node:
    """The greatest word that no more than `ranks` of the last axis are below, from its highest digit down.

    The passes differ only in the place of their digit, which is an argument of the kernel.
    """
    found = materialised(graph.constant(0, words.dtype, ranks.shape))
    for top in range(bits, 0, -digit_bits):
        count = min(digit_bits, top)
        unit = elementwise("bitwise_left_shift", graph.constant(1, words.dtype), _size(top - count, words.dtype))
        digits = [graph.constant(digit, words.dtype) for digit in range(1, 1 << count)]
        bounds = [add(found, elementwise("multiply", unit, digit)) for digit in digits]
        for bound, below in zip(bounds, _counts([less(words, expand(x, (2,), words.shape)) for x in bounds])):
            found = where(less(ranks, below), found, bound)
        found = materialised(found)
    return found


def _counts(flags: list[Node]) -> tuple[Node, ...]:
    """Of each along its last axis, in one pass."""
    counter = _counter(flags[0].shape[2])
    earlier, later = scans.arguments(*[[counter] * len(flags)] * 2)
    reduction = Reduction("count", (2,), Function((*earlier, *later), tuple(map(add, earlier, later))), True)
    return graph.reduce(reduction, [cast(x, counter) for x in flags], [graph.constant(0, counter)] * len(flags))


def _counter(most: int) -> DType:
    """Twice as many int32 fit in a vector."""
    return int32 if most < 2**30 else int64


def _size(value: int, dtype: DType) -> Node:
    """A number that kernels take as an argument."""
    return cast(size_node(value), dtype)
