"""The gradient of a loop: it is run again with a record of each step, and another loop walks back through that.

The backward loop carries the cotangents of the states, and for each captured value a running total. What a step reads
or writes by index costs the backward step only those elements, so a step's cost does not grow with the loop's length.
"""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..ir import graph, views
from ..ir.batching import Batch
from ..ir.builders import beneath_reshapes, built_since, row_at, with_row
from ..ir.dtypes import int64
from ..ir.graph import Node
from ..ir.iteration import build_loop, trimmed
from ..ir.lockstep import in_lockstep
from ..ir.walk import walk
from ..tensor import context
from ..tensor.numbers import concrete
from .activity import active_states
from .backward import Rule, accumulate, backpropagate
from .capacity import is_counted, steps_taken
from .nodes import (
    Cotangents,
    computed_from,
    convert,
    cotangent_dtype,
    exchanged,
    like,
    replaced,
    total,
    widen,
    zeros_for,
)

_SMALL = 64
"""Each row of a batch may keep its own total for so many shared elements, however small its state."""

_recording: weakref.WeakKeyDictionary[Node, Node] = weakref.WeakKeyDictionary()
"""For a loop that was differentiated, the one that gives the same results and then the records."""


def loop_cotangents(
    node: Node, cotangents: Cotangents, wanted: Sequence[bool], rules: Mapping[str, Rule]
) -> Cotangents:
    """After the results' cotangents come those that the arguments already have, and the answer includes them."""
    if node.attr.batch:
        pull = _by_rows if _shares_little(node, wanted) else _in_lockstep
        return pull(node, cotangents, wanted, rules)
    node = node if is_counted(node) or (node.attr.most == 1 and not node.attr.conditional) else _counted(node)
    loop, captured = node.attr, node.args[1:]
    given, so_far = cotangents[: len(loop.states)], cotangents[len(loop.states) + 1 :]
    step, states = like(loop.step), [like(state) for state in loop.states]
    # What is not differentiated stays itself, so that an inner loop still sees where its count comes from.
    captures = [like(x) if is_wanted else x for x, is_wanted in zip(captured, wanted[1:])]
    own = dict(zip((loop.step, *loop.states, *loop.captures), (step, *states, *captures)))
    loop = dataclasses.replace(loop.with_roots(graph.replace(loop.roots, own)), step=step, states=tuple(states))
    leaves = [x for x, is_wanted in zip(captures, wanted[1:]) if is_wanted]
    actual = {x: value for x, value in zip(captures, captured) if x is not value}
    earlier = {x: cotangent for x, cotangent in zip(captures, so_far) if cotangent}

    places = sorted(active_states(node.attr, wanted[1:]))
    back = _backward_step(loop, places, given, _read_by_steps(loop, leaves), rules)
    starts = [given[place] or zeros_for(states[place]) for place in back.carried]
    dtypes = [(earlier.get(x) or zeros_for(x)).dtype for x in back.summed]
    starts += [widen(earlier.pop(x)) if x in earlier else _zero_total(x) for x in back.summed]
    last = _run_backward(node, loop, back, starts, actual)

    seeds = [(x, convert(y, dtype)) for x, y, dtype in zip(back.summed, last[len(back.carried) :], dtypes)]
    at_start = {**dict(enumerate(given)), **dict(zip(back.carried, last))}
    at_start_seeds = [(x, at_start[place]) for place in places if (x := loop.initial[place])]
    found = dict(zip(leaves, backpropagate([*earlier.items(), *seeds, *at_start_seeds], leaves, rules)))
    return [None, *replaced([found.get(x) for x in captures], actual)]


def with_shared_steps(roots: Sequence[Node]) -> list[Node]:
    """`roots` without a second run of the loops that a gradient records."""
    return exchanged(roots, _recording)


def _counted(node: Node) -> Node:
    """The loop that takes as many steps as this one does, by a count. It has no batch."""
    loop, most = node.attr, node.attr.most
    if most is None:
        raise TypeError(
            "within the bwd of a custom_vjp, a gradient cannot pass through a loop whose steps have no fixed limit; "
            "count to one, or give that loop a custom_vjp of its own"
        )
    count = graph.elementwise("minimum", steps_taken(node)[1], graph.constant(most, int64))
    counted = graph.loop(dataclasses.replace(loop, conditional=False), count, node.args[1:])
    counted.origin = counted.origin or node.origin
    return counted


def _zero_total(node: Node) -> Node:
    return graph.constant(0, cotangent_dtype(node.dtype).accumulator, node.shape)


def _read_by_steps(loop: graph.Loop, leaves: Sequence[Node]) -> list[Node]:
    """What the steps read of `leaves` that is the same at each step. A view that repeats elements does not count."""
    changing, derived = computed_from((loop.step, *loop.states), loop.results), computed_from(leaves, loop.results)

    def is_fixed(node: Node) -> bool:
        repeats = node.kind == "view" and node.size > node.args[0].size and not views.is_padded(node)
        return node not in changing and not repeats

    return [x for x in walk(loop.results, stop=is_fixed) if is_fixed(x) and x in derived and x.dtype.kind in "fc"]


class _Backward(NamedTuple):
    """One step of the backward loop, in terms of the forward step and states."""

    carried: list[int]
    """The places of the forward states whose cotangents change from step to step."""
    summed: list[Node]
    """The values whose cotangents it adds up."""
    states: list[Node]
    """The cotangents of `carried`, then the totals of `summed`."""
    results: list[Node]
    steady: dict[Node, Node]
    """The value of each placeholder for a cotangent that is the same at every step."""


def _backward_step(
    loop: graph.Loop, places: Sequence[int], given: Cotangents, fixed: Sequence[Node], rules: Mapping[str, Rule]
) -> _Backward:
    """Only the states that some cotangent reaches take part. Each row of a record is written once, and never read."""
    slots = [like(x) for x in fixed]
    results, totals = graph.replace(loop.results, dict(zip(fixed, slots))), [like(_zero_total(x)) for x in fixed]
    seeds = {place: like(zeros_for(loop.states[place])) for place in places}
    read = [place for place in places if loop.initial[place]]
    reached = {place for place in places if given[place]}
    while True:
        pairs = [*zip(slots, totals), *((results[place], seeds[place]) for place in sorted(reached))]
        found = backpropagate(pairs, [*(loop.states[place] for place in read), *slots], rules)
        before = dict(zip(read, found))
        if reached >= (more := {place for place in read if before[place]}):
            break
        reached |= more
    following = {place: before[place] or zeros_for(loop.states[place]) for place in read if place in reached}
    following = {place: x for place, x in following.items() if beneath_reshapes(x) is not seeds[place]}
    steady = {seeds[place]: given[place] or zeros_for(seeds[place]) for place in reached - following.keys()}
    sums = [(x, old, new) for x, old, new in zip(fixed, totals, found[len(read) :]) if new and new is not old]
    states = [*(seeds[place] for place in following), *(old for _, old, _ in sums)]
    roots = with_shared_steps([*following.values(), *(new for _, _, new in sums)])
    roots = _without_idle_states(loop, graph.replace(roots, dict(zip(slots, fixed))))
    return _Backward(list(following), [x for x, _, _ in sums], states, roots, steady)


def _without_idle_states(loop: graph.Loop, roots: Sequence[Node]) -> list[Node]:
    """An inner loop that is run again leaves out the states that `roots` do not need, so none is recorded for it."""
    nodes, needed = built_since([loop.step], roots), set(roots)
    picks: dict[Node, list[Node]] = {}
    lean: dict[Node, Node] = {}
    for node in filter(needed.__contains__, reversed(nodes)):
        if node.kind == "pick":
            picks.setdefault(node.args[0], []).append(node)
        elif node.kind == "loop" and node.serial > loop.step.serial:
            shorter, places = trimmed(node, [pick.attr for pick in picks[node]], {})
            shorter.origin = shorter.origin or node.origin
            lean.update({pick: graph.pick(shorter, places[pick.attr]) for pick in picks[node]})
            node = shorter
        needed.update(node.args)
    return exchanged(roots, {old: new for old, new in lean.items() if new is not old})


def _to_record(loop: graph.Loop, back: _Backward) -> list[Node]:
    """The states that the backward step reads, or where that is less, the pieces of them that it reads."""
    states = set(loop.states)
    forward = computed_from(states, back.results) - computed_from([*back.states, *back.steady], back.results)

    def is_piece(node: Node) -> bool:
        return node in forward and node.kind in ("gather", "view") and node.size < node.args[0].size

    def is_read(node: Node) -> bool:
        return node in states or is_piece(node)

    whole = [x for x in built_since(states, back.results) if x in states]
    pieces = [x for x in walk(back.results, stop=lambda x: is_read(x) or x.serial < loop.step.serial) if is_read(x)]
    return min(whole, pieces, key=lambda nodes: sum(x.nbytes for x in nodes))


def _run_backward(
    node: Node, loop: graph.Loop, back: _Backward, starts: Sequence[Node], actual: Mapping[Node, Node]
) -> list[Node]:
    """The last states of the backward loop."""
    if not back.states:
        return []
    count, step, recorded = node.args[0], like(loop.step), _to_record(loop, back)
    position = graph.elementwise("subtract", graph.elementwise("subtract", count, graph.constant(1, int64)), step)
    position = position if is_counted(node) else graph.elementwise("maximum", position, graph.constant(0, int64))
    rows = {x: row_at(record, position) for x, record in zip(recorded, _records(node, loop, recorded, actual))}
    results = graph.replace(back.results, {**actual, **back.steady, **rows, loop.step: position})
    backward = build_loop(count, step, back.states, starts, results, most=loop.most)
    backward.origin = backward.origin or node.origin
    return [graph.pick(backward, place) for place in range(len(results))]


def _records(node: Node, loop: graph.Loop, recorded: Sequence[Node], actual: Mapping[Node, Node]) -> list[Node]:
    """The value that each of `recorded` has at each step. Only this needs the count while the graph is built."""
    if not recorded:
        return []
    length = loop.most or max(concrete(beneath_reshapes(node.args[0]).attr.value), 0)
    records = [context.placeholder((length, *x.shape), x.dtype) for x in recorded]
    written = [with_row(record, loop.step, x) for record, x in zip(records, recorded)]
    initial = [*replaced(loop.initial, actual), *[None] * len(records)]
    results = graph.replace([*loop.results, *written], actual)
    _recording[node] = longer = build_loop(
        node.args[0], loop.step, [*loop.states, *records], initial, results, most=loop.most
    )
    longer.origin = longer.origin or node.origin
    return [graph.pick(longer, place) for place in range(len(loop.states), len(results))]


def _shares_little(node: Node, wanted: Sequence[bool]) -> bool:
    """Whether a total for each row, of each value that the rows share, costs no more than their states do."""
    loop = node.attr
    pairs = zip(loop.captures, node.args[1:], wanted[1:])
    shared = sum(capture.size for capture, x, is_wanted in pairs if is_wanted and x.shape[0] != loop.batch[0])
    return shared <= max(_SMALL, sum(state.size for state, start in zip(loop.states, loop.initial) if start))


def _by_rows(node: Node, cotangents: Cotangents, wanted: Sequence[bool], rules: Mapping[str, Rule]) -> Cotangents:
    """The gradient of one row's loop, for each row. They stay independent, so one kernel may hold them all."""
    (size, *rest), (count, *captured), rows = node.attr.batch, node.args, dict[Node, Node]()

    def row_of(x: Node) -> Node:
        rows[row := context.placeholder(x.shape[1:], x.dtype)] = x
        return row

    args = [row_of(x) if x.shape[0] != 1 else views.reshape(x, x.shape[1:]) for x in captured]
    given = [x and row_of(x) for x in cotangents[: len(node.attr.states)]]
    one = graph.loop(dataclasses.replace(node.attr, batch=tuple(rest)), count, args)
    one.origin = one.origin or node.origin
    found = loop_cotangents(one, [*given, *[None] * len(one.args)], wanted, rules)
    longer = _recording.get(one)
    batch = Batch(size, rows, [x for x in (*found, longer) if x])
    if longer in batch.done:
        _recording[node] = batch.done[longer]

    def summed(x: Node, part: Node | None, so_far: Node | None) -> Node | None:
        part = part and views.reshape(total(batch.rows(part), [0] * (x.shape[0] != size)), x.shape)
        return accumulate([so_far, part]) if so_far and part else so_far or part

    return list(map(summed, node.args, found, cotangents[len(given) :]))


def _in_lockstep(node: Node, cotangents: Cotangents, wanted: Sequence[bool], rules: Mapping[str, Rule]) -> Cotangents:
    """The gradient of one loop over all the rows, each of whose steps sums over them what they share."""
    count, *captured = node.args
    loop = in_lockstep(node.attr, tuple(x.shape for x in captured))
    merged = graph.loop(loop, count, [views.reshape(x, own.shape) for x, own in zip(captured, loop.captures)])
    merged.origin = merged.origin or node.origin
    given, so_far = cotangents[: len(loop.states)], cotangents[len(loop.states) :]
    so_far = [x and views.reshape(x, arg.shape) for x, arg in zip(so_far, merged.args)]
    found = loop_cotangents(merged, [*given, *so_far], wanted, rules)
    if merged in _recording:
        _recording[node] = _recording[merged]
    return [x and views.reshape(x, arg.shape) for x, arg in zip(found, node.args)]
