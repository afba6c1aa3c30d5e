"""Builds loop nodes, and changes what ends them and what they capture."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Collection, Mapping, Sequence

from . import graph, index
from .builders import built_since, expand
from .dtypes import bool_, int64
from .external import first_turn, run_if
from .graph import Loop, Node
from .ops import OPS
from .walk import post_order, walk

_LONGEST_CHAIN = 8
"""Operations in a row that stay in a loop though they do not change in it, where storing them would gain nothing."""


def build_loop(
    count: Node,
    step: Node,
    states: Sequence[Node],
    initial: Sequence[Node | None],
    results: Sequence[Node],
    condition: Node | None = None,
    most: int | None = None,
) -> Node:
    """The loop from the placeholders `step` and `states` to `results`, which goes on while `condition` holds of them.

    Whatever else those use is computed once, before the loop, and captured. A loop of at `most` one step is a branch,
    and keeps all that was built after `step`.
    """
    own = {x: graph.argument(place, x.dtype, x.shape) for place, x in enumerate((step, *states))}
    *results, again = _called_at_each(step, [*results, condition or step])
    roots = [*results, *filter(None, initial), *([condition, again] if condition else [])]
    changing = set(own)
    for node in built_since(own, roots):
        is_kept = (most == 1 and node.args and node.serial > step.serial) or _calls_since(step, node)
        if is_kept or not changing.isdisjoint(node.args):
            changing.add(node)

    is_free = functools.cache(lambda node: _is_free(node, _LONGEST_CHAIN))

    def is_captured(node: Node) -> bool:
        return node not in changing and not is_free(node)

    captured: dict[Node, Node] = {}
    # An exponent or a word chooses the formula, so it is never an argument.
    fixed = {x.args[-1] for x in changing if x.op in ("pow", "philox") and x.args[-1].kind == "constant"}
    for node in filter(is_captured, walk(roots, stop=is_captured)):
        if node not in fixed and node.size:
            # A constant goes in as one number: whoever runs the graph may make that an argument of the kernel.
            value = graph.make("constant", (), node.attr, (), node.dtype) if node.kind == "constant" else node
            capture = graph.argument(1 + len(states) + len(captured), value.dtype, value.shape)
            own[node] = expand(captured.setdefault(value, capture), (), node.shape)
        elif not node.size:
            own[node] = graph.constant(0, node.dtype, node.shape)
    roots = list(graph.replace(roots, own))
    loop = Loop(own[step], tuple(own[x] for x in states), tuple(captured.values()), tuple(initial), tuple(results))
    loop = dataclasses.replace(loop.with_roots(roots), most=most)
    if condition is not None:
        at_start, at_end = (dict(zip(loop.states, filter(None, values))) for values in (loop.initial, loop.results))
        loop = ended_by(loop, graph.replace(roots[-2:-1], at_start)[0], graph.replace(roots[-1:], at_end)[0])
    return graph.loop(loop, count, list(captured))


def _calls_since(step: Node, node: Node) -> bool:
    """Whether the node is, or holds, a callback that was written in the body of the loop with this step."""
    return (first_turn(node) or 0) > step.serial


def _called_at_each(step: Node, results: Sequence[Node]) -> Sequence[Node]:
    """The body with its callbacks made to depend on the step, so that no later transformation takes them out."""
    if not graph.live_externals:
        return results
    done: dict[Node, Node] = {}
    for node in built_since([step], results):
        new = graph.rebuild(node, tuple(done.get(x, x) for x in node.args))
        if _calls_since(step, node) and node.kind == "external":
            new = run_if(new, graph.elementwise("less_equal", graph.constant(0, int64), step))
        elif _calls_since(step, node):
            loop = capturing(new.attr, new.attr.fresh((), int64))
            new = graph.loop(loop, new.args[0], [*new.args[1:], shared_by_rows(step, loop)])
        new.origin, done[node] = node.origin, new
    return [done.get(x, x) for x in results]


def _is_free(node: Node, room: int) -> bool:
    """Whether it is better computed in place: a view, or short arithmetic on single numbers or on positions."""
    if node.kind != "map" or node.op == "materialise":
        return node.kind in ("view", "iota")
    operands = dict.fromkeys(x.args[0] if x.kind == "view" and x.shape else x for x in node.args)
    reads_arrays = any(x.shape and x.kind not in ("iota", "constant", "map") for x in operands)
    is_cheap = not node.shape or (OPS[node.op].cost <= 2 and not reads_arrays)
    if node.shape and node.op in ("below", "guarded"):
        return True
    parts = [x for x in operands if x.kind == "map" and (x.shape or not node.shape)]
    return room > 0 and is_cheap and all(_is_free(x, room - 1) for x in parts)


def ended_by(loop: Loop, begins: Node, goes_on: Node) -> Loop:
    """The loop that also needs `begins` for its first step, and `goes_on` for each next one."""
    if not loop.conditional:
        states = (*loop.states, loop.fresh((), bool_))
        initial, results = (*loop.initial, begins), (*loop.results, goes_on)
        return dataclasses.replace(loop, states=states, initial=initial, results=results, conditional=True)
    begins = graph.elementwise("bitwise_and", loop.initial[-1] or begins, begins)
    goes_on = graph.elementwise("bitwise_and", loop.results[-1], goes_on)
    return dataclasses.replace(loop, initial=(*loop.initial[:-1], begins), results=(*loop.results[:-1], goes_on))


def capturing(loop: Loop, capture: Node) -> Loop:
    return dataclasses.replace(loop, captures=(*loop.captures, capture))


def until_counted(loop: Loop) -> Loop:
    """The conditional loop that takes its count as one more capture."""
    count, one = loop.fresh((), int64), graph.constant(1, int64)
    goes_on = graph.elementwise("less", graph.elementwise("add", loop.step, one), count)
    goes_on = graph.constant(False, bool_) if loop.most == 1 else goes_on
    return ended_by(capturing(loop, count), graph.elementwise("less_equal", one, count), goes_on)


def as_conditional(node: Node) -> Node:
    """The same loop, ended by a condition. Its results keep their places."""
    loop, (count, *captured) = node.attr, node.args
    if loop.conditional:
        return node
    return graph.loop(until_counted(loop), graph.UNCOUNTED, [*captured, shared_by_rows(count, loop)])


def begun_if(node: Node, condition: Node) -> Node:
    """The same loop, which takes no step unless a 0-d bool holds."""
    node = as_conditional(node)
    begins = node.attr.fresh((), bool_)
    loop = ended_by(capturing(node.attr, begins), begins, graph.constant(True, bool_))
    return graph.loop(loop, node.args[0], [*node.args[1:], shared_by_rows(condition, loop)])


def shared_by_rows(value: Node, loop: Loop) -> Node:
    """A 0-d value, as the loop captures it."""
    return expand(value, (), (1,) * len(loop.batch))


def trimmed(node: Node, wanted: Collection[int], known: Mapping[Node, Node]) -> tuple[Node, dict[int, int]]:
    """The loop with `known` values for some captures, and with only what its `wanted` results need.

    It also returns the new place of each result that is left.
    """
    loop = node.attr.with_roots(graph.replace(node.attr.roots, known))
    following = dict(zip(loop.states, loop.results))
    needed = [loop.states[place] for place in wanted] + list(loop.states[-1:]) * loop.conditional
    used = set(post_order(needed, lambda x: (following[x],) if x in following else x.args))
    places = [place for place, state in enumerate(loop.states) if state in used]
    states, initial, results = (tuple(x[n] for n in places) for x in (loop.states, loop.initial, loop.results))
    used.update(walk(filter(None, initial)))
    captured = {capture: value for capture, value in zip(loop.captures, node.args[1:]) if capture in used}
    loop = dataclasses.replace(loop, states=states, initial=initial, results=results, captures=tuple(captured))
    return graph.loop(loop, node.args[0], list(captured.values())), {old: new for new, old in enumerate(places)}


def by_elements(node: Node) -> Node | None:
    """A counted loop that only maps states of one shape, as a batch of loops on one element each."""
    loop = node.attr if node.kind == "loop" else None
    if loop is None or loop.conditional or loop.batch or None in loop.initial:
        return None
    (shape, *others), changing = {x.shape for x in loop.states}, {loop.step, *loop.states}
    for x in walk(loop.results):
        if not changing.isdisjoint(x.args):
            changing.add(x)
    if (
        others
        or math.prod(shape) < 2
        or any(x.args and (x.kind != "map" or x.shape not in ((), shape)) for x in changing)
    ):
        return None
    captured: dict[Node, Node] = {}

    def is_given(x: Node) -> bool:
        return x not in changing and (x.kind != "map" or bool(x.shape))

    def element(x: Node) -> Node:
        if x.kind == "constant":
            return graph.make("constant", (), x.attr, (), x.dtype)
        return captured.setdefault(x, graph.argument(1 + len(loop.states) + len(captured), x.dtype))

    done = {x: graph.argument(place, x.dtype) for place, x in enumerate((loop.step, *loop.states))}
    for x in walk(loop.roots, stop=is_given):
        if x not in done:
            done[x] = (
                element(x) if is_given(x) else graph.make("map", tuple(done[y] for y in x.args), x.attr, (), x.dtype)
            )
    values = graph.replace(list(captured), dict(zip(loop.captures, node.args[1:])))
    rows = Loop(
        done[loop.step], tuple(done[x] for x in loop.states), tuple(captured.values()), loop.initial, loop.results
    )
    rows = dataclasses.replace(rows.with_roots([done[x] for x in loop.roots]), batch=shape, most=loop.most)
    return graph.loop(rows, node.args[0], [_without_repeats(x) if x.shape else shared_by_rows(x, rows) for x in values])


def _without_repeats(x: Node) -> Node:
    """A view with one position along each axis that it only repeats."""
    if x.kind != "view":
        return x
    used = {var for at in x.attr for var in at.free}
    return graph.view(x.args[0], x.attr, tuple(n if var in used else 1 for n, var in zip(x.shape, index.axes(x.shape))))
