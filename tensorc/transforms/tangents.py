"""The rule of forward-mode differentiation for each kind of node. A kind that has none transposes its adjoint."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Sequence

from ..errors import TensorcError
from ..ir import graph, views
from ..ir.batching import Batch
from ..ir.graph import Node
from ..ir.iteration import build_loop
from ..ir.scans import is_sum
from ..ir.walk import post_order
from ..tensor import context
from . import markers
from .activity import active_states, varies_with
from .adjoints import ADJOINTS
from .backward import accumulate, backpropagate
from .capacity import is_counted
from .derivatives import map_tangents
from .forward import Pushed, push_forward
from .loops import with_shared_steps
from .nodes import Tangents, computed_from, convert, cotangent_dtype, exchanged, is_inexact, like, replaced, zeros_for


class NotTransposable(TypeError):
    """A user's rule serves only reverse mode."""


def tangents_of(node: Node, tangents: Tangents) -> Pushed:
    if node.kind == "loop":
        return _loop_by_rows(node, tangents) if node.attr.batch else _loop(node, tangents)
    return Pushed(_RULES.get(node.kind, _transposed)(node, tangents))


def _linear(node: Node, tangents: Tangents) -> Tangents:
    """The same node, on the tangents of its elements and at the same positions."""
    args = tuple(t or (zeros_for(x) if is_inexact(x) else x) for x, t in zip(node.args, tangents))
    own = graph.make(node.kind, args, node.attr, node.shape, cotangent_dtype(node.dtype))
    return [graph.pick(own, place) for place in range(node.attr.count)] if hasattr(node.attr, "results") else [own]


def _contract(node: Node, tangents: Tangents) -> Tangents:
    (a, b), (da, db) = node.args, (t and convert(t, x.dtype) for x, t in zip(node.args, tangents))
    return [accumulate([graph.contract(x, y, node.attr) for x, y in ((da, b), (a, db)) if x and y])]


def _reduce(node: Node, tangents: Tangents) -> Tangents:
    return (_linear if node.op == "sum" else _transposed)(node, tangents)


def _scan(node: Node, tangents: Tangents) -> Tangents:
    return (_linear if is_sum(node.attr) and all(map(is_inexact, node.args)) else _transposed)(node, tangents)


def _marker(node: Node, tangents: Tangents) -> Tangents:
    """Forward mode keeps nothing, so a checkpoint changes nothing."""
    if isinstance(node.attr, markers.Forward):
        return tangents[: len(node.attr.results)]
    return _transposed(node, tangents)


def _transposed(node: Node, tangents: Tangents) -> Tangents:
    """A node's adjoint is a linear map of its cotangents, and the adjoint of that map is its derivative."""
    if node.kind not in ADJOINTS:
        raise TensorcError(f"a {node.kind} has no derivative; give the function around it one with tc.custom_vjp")
    pick = markers.pick if node.kind == markers.KIND else graph.pick
    results = [pick(node, n) for n in range(len(node.attr.results))] if hasattr(node.attr, "results") else [node]
    seeds = [like(zeros_for(x)) if is_inexact(x) else None for x in results]
    leaves = list(filter(None, seeds))
    pulled = ADJOINTS[node.kind](node, seeds, [t is not None for t in tangents])
    pairs = [(x, t) for x, t in zip(pulled, tangents) if x and t]
    if node.kind == markers.KIND and _has_open_loop(leaves, [x for x, _ in pairs]):
        raise NotTransposable(
            f"custom_vjp: forward mode transposes the bwd of {node.attr.name}, and cannot where the data decide how "
            "many steps a loop takes on the cotangent. Give that loop a custom_vjp of its own, or use grad or vjp"
        )
    found = {leaf: x for leaf, x in zip(leaves, backpropagate(pairs, leaves, ADJOINTS)) if x}
    at_zero = graph.replace(with_shared_steps(list(found.values())), {leaf: zeros_for(leaf) for leaf in leaves})
    return [seed and dict(zip(found, at_zero)).get(seed) for seed in seeds]


def _has_open_loop(leaves: Sequence[Node], roots: Iterable[Node]) -> bool:
    """Whether the way from `leaves` passes a loop whose steps they decide, or whose steps have no bound."""
    derived = computed_from(leaves, roots := list(roots))
    for node in post_order(roots, lambda x: varies_with(x) if x in derived else ()):
        if node.kind != "loop" or node not in derived:
            continue
        loop, (count, *captured) = node.attr, node.args
        if loop.conditional or count in derived or not (is_counted(node) or loop.most):
            return True
        own = {capture: like(capture) if x in derived else x for capture, x in zip(loop.captures, captured)}
        own = {capture: x if x.shape == capture.shape else like(capture) for capture, x in own.items()}
        places = active_states(loop, [x in derived for x in captured])
        own |= {state: like(state) for state in (loop.step, *loop.states)}
        inside = [own[x] for x, value in zip(loop.captures, captured) if value in derived]
        results = graph.replace([loop.results[place] for place in places], own)
        if _has_open_loop([*inside, *(own[loop.states[place]] for place in places)], results):
            return True
    return False


def _loop(node: Node, tangents: Tangents) -> Pushed:
    """One loop carries the states and their tangents, so nothing is recorded. The condition stays the last state."""
    loop, (count, *captured) = node.attr, node.args
    places = sorted(active_states(loop, [t is not None for t in tangents[1:]]))
    step, states = like(loop.step), [like(state) for state in loop.states]
    # What has no tangent stays itself, so that an inner loop still sees where its count comes from.
    captures = [like(x) if t else x for x, t in zip(captured, tangents[1:])]
    own = dict(zip((loop.step, *loop.states, *loop.captures), (step, *states, *captures)))
    body = loop.with_roots(graph.replace(loop.roots, own))
    carried = {states[place]: like(zeros_for(states[place])) for place in places}
    roots = [*(body.results[place] for place in places), *filter(None, (body.initial[place] for place in places))]
    pushed, same = push_forward({x: t for x, t in zip(captures, tangents[1:]) if t} | carried, roots, tangents_of)
    found = {root: t or zeros_for(root) for root, t in zip(roots, pushed)}
    initial = [*((x := body.initial[place]) and found[x] for place in places), *body.initial]
    results = [*(found[body.results[place]] for place in places), *body.results]
    starts = iter(exchanged(list(filter(None, initial)), same))
    actual = {x: value for x, value in zip(captures, captured) if x is not value}
    initial = replaced([x and next(starts) for x in initial], actual)
    results = list(graph.replace(exchanged(results, same), actual))
    joint = build_loop(count, step, [*carried.values(), *states], initial, results, most=loop.most)
    joint = graph.loop(dataclasses.replace(joint.attr, conditional=loop.conditional), count, joint.args[1:])
    joint.origin = joint.origin or node.origin
    picks = [graph.pick(joint, place) for place in range(len(results))]
    of_states = dict(zip(places, picks))
    shared = {graph.pick(node, place): x for place, x in enumerate(picks[len(places) :])}
    return Pushed([of_states.get(place) for place in range(len(states))], shared if places else {})


def _loop_by_rows(node: Node, tangents: Tangents) -> Pushed:
    """That of one row's loop, for each row."""
    (size, *rest), (count, *captured), rows = node.attr.batch, node.args, dict[Node, Node]()

    def row_of(x: Node) -> Node:
        if x.shape[0] == 1:
            return views.reshape(x, x.shape[1:])
        rows[row := context.placeholder(x.shape[1:], x.dtype)] = x
        return row

    one = graph.loop(dataclasses.replace(node.attr, batch=tuple(rest)), count, list(map(row_of, captured)))
    one.origin = one.origin or node.origin
    found, same = tangents_of(one, [None, *(t and row_of(t) for t in tangents[1:])])
    batch = Batch(size, rows, [*filter(None, found), *same.values()])
    shared = {graph.pick(node, old.attr): batch.rows(new) for old, new in same.items()}
    return Pushed([t and batch.rows(t) for t in found], shared)


_RULES: dict[str, Callable[[Node, Tangents], Tangents]] = {
    **dict.fromkeys(("view", "update", "put", "concat", "gather", "scatter"), _linear),
    "map": map_tangents,
    "contract": _contract,
    "reduce": _reduce,
    "scan": _scan,
    markers.KIND: _marker,
}
