"""Loops whose rows take their steps together, and whose steps change nothing once their condition has failed."""

from __future__ import annotations

import dataclasses
import functools

from . import graph
from .batching import Batch
from .builders import beneath_scatters, where
from .dtypes import int64
from .extents import kept_if
from .external import run_if
from .graph import Graph, Loop, Node
from .index import Shape
from .iteration import begun_if, ended_by


def predicated(loop: Loop) -> Loop:
    """The conditional loop that may be stepped past its end: it then keeps its states and finds no index wrong."""
    goes_on = loop.states[-1]

    def guard(node: Node) -> Node | None:
        if node.kind == "gather" and node.size:  # a trusted position may be the step, which is then past its end too
            positions = [x if node.attr and x.kind == "iota" else where(goes_on, x) for x in node.args[1:]]
            return graph.gather(node.args[0], positions, node.attr)
        if node.kind == "scatter" and not node.attr.covers:
            target, rows, updates = node.args
            return graph.scatter(node.attr, target, where(goes_on, rows, graph.constant(-1, int64)), updates)
        if node.kind == "put":
            return kept_if(node, goes_on)
        if node.kind == "external":
            return run_if(node, goes_on)
        return begun_if(node, goes_on) if node.kind == "loop" else None

    pairs = zip(Graph(loop.results).rewrite(guard).outputs, loop.states)
    results = [new if beneath_scatters(new) is old else where(goes_on, new, old) for new, old in pairs]
    return dataclasses.replace(loop, results=tuple(results))


@functools.lru_cache(64)
def in_lockstep(loop: Loop, captured: tuple[Shape, ...]) -> Loop:
    """One loop over all the rows of a batch. Its captures are reshapes of the values, whose shapes are given.

    Its first results are the batched loop's.
    """
    while loop.batch:
        *outer, size = loop.batch
        differing = [capture for capture, shape in zip(loop.captures, captured) if shape[len(outer)] != 1]
        loop = _without_last_axis(predicated(loop) if loop.conditional else loop, size, differing)
    return loop


def _without_last_axis(loop: Loop, size: int, differing: list[Node]) -> Loop:
    rows = {x: graph.argument(x.attr, x.dtype, (size, *x.shape)) for x in (*loop.states, *differing)}
    batch = Batch(size, rows, loop.roots, in_place=True)
    merged = dataclasses.replace(
        loop.with_roots([batch.rows(x) for x in loop.roots]),
        states=tuple(rows[x] for x in loop.states),
        captures=tuple(rows.get(x, x) for x in loop.captures),
        batch=loop.batch[:-1],
        conditional=False,
    )
    if not loop.conditional:
        return merged
    assert merged.initial[-1] is not None
    begins, goes_on = (
        graph.reduce_with("bitwise_or", "any", x, (0,), False) for x in (merged.initial[-1], merged.results[-1])
    )
    return ended_by(merged, begins, goes_on)
