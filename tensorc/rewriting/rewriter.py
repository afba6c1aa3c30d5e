"""Takes a rule through a graph from the inputs up, and into its loops and combine functions.

A rule sees stand-ins for the graph's inputs, so it cannot come to depend on one call's data. A loop's body is shown
with what it captured put back in its place, as it was written.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence

from ..ir import graph
from ..ir.builders import beneath_reshapes
from ..ir.graph import AssociativeOperator, Function, Graph, Node, Number
from ..ir.iteration import build_loop
from ..ir.views import is_padded
from ..ir.walk import post_order, walk
from ..passes.manager import ONCE
from ..tensor import context

Replacements = dict[Node, Node]
Step = Callable[[Node, "Rewriter"], Replacements | None]
"""Says what takes the place of a node, and perhaps of others of its scope."""
_SPARE_STEPS = 300
"""Replacements that one operation may lead to, besides one for each node beneath it."""
_USERS_FUNCTIONS = ("reduce", "scan", "adjoint_scan")
"""Those whose combine function is the user's, or its derivative. The addition in a sum is not."""


def rewritten(subject: Graph, step: Step, once: bool, given: Container[Node] = ()) -> Graph:
    """The graph when `step` accepts none of its nodes, or if it goes through `once`, none that it has not built.

    The nodes that are `given` count as inputs.
    """
    nodes = walk(subject.outputs, stop=given.__contains__)
    inputs = [node for node in nodes if node.kind in ("input", "scalar", "argument") or node in given]
    return Graph(_closed(step, once, subject.outputs, inputs, {}))


def _closed(
    step: Step, once: bool, roots: Sequence[Node], leaves: Sequence[Node], known: Mapping[Node, Node]
) -> tuple[Node, ...]:
    """Rewrite what is computed from `leaves` alone. Those that are `known` are seen as their constants."""
    stand_ins = _stand_ins([leaf for leaf in leaves if leaf not in known])
    opened = graph.replace(roots, {**stand_ins, **known})
    final = Rewriter(step, once, opened).run()
    if final == opened:
        return tuple(roots)
    own = {stand_in: leaf for leaf, stand_in in stand_ins.items()}
    # The number of steps of a loop that the pass built is a scalar, which no call would supply.
    numbers = [x for x in walk(final) if x.kind == "scalar" and isinstance(x.attr, Number)]
    return graph.replace(final, own | {x: graph.constant(x.attr.value, x.dtype) for x in numbers})


class Scope:
    """A program, a loop's body or a combine function, as it stands between two changes."""

    def __init__(self, roots: Sequence[Node]) -> None:
        self.roots = roots
        self.readers: dict[Node, list[Node]] = {node: [] for node in walk(roots)}
        """Of every node, arguments first."""
        for node in self.readers:
            for arg in dict.fromkeys(node.args):
                self.readers[arg].append(node)


class Rewriter:
    """Of one scope. What that takes from outside is `settled`."""

    def __init__(self, step: Step, once: bool, roots: Sequence[Node], settled: Iterable[Node] = ()) -> None:
        self._step, self._once, self._roots = step, once, roots
        self._done = {node: node for node in settled}
        """The fixed point of each node."""
        self._next: dict[Node, Node] = {}
        self.spared: set[Node] = set()
        """What a step that goes through once has built."""

    @functools.cached_property
    def scope(self) -> Scope:
        images = self._images()
        return Scope([images[root] for root in self._roots])

    def run(self) -> tuple[Node, ...]:
        least, stalls = math.inf, 0
        for node in reversed(self._waiting()):  # what an operation is made of has its line, for messages
            for arg in node.args:
                arg.origin = arg.origin or (node.origin if arg.args else None)
        while several := next(filter(None, map(self._follow, waiting := self._waiting())), None):
            least, stalls = min(least, len(waiting)), 0 if len(waiting) < least else stalls + 1
            if stalls > _SPARE_STEPS:
                raise _endless(next(iter(several)))
            self._exchange(several)
        return tuple([self._done[root] for root in self._roots])

    def _waiting(self) -> list[Node]:
        return [node for node in walk(self._roots, stop=self._done.__contains__) if node not in self._done]

    def _follow(self, start: Node) -> Replacements | None:
        """Follow one node through all that it becomes, so that a rule with no end shows at its first match.

        It stops at a step that replaces other nodes, and returns that.
        """
        done, pending, steps, most = self._done, [start], 0, _SPARE_STEPS
        while pending:
            node = pending[-1]
            if node in done:
                pending.pop()
            elif waiting := [arg for arg in node.args if arg not in done]:
                pending += waiting
            elif node not in self._next:
                if several := self._take_step(node):
                    return several
            elif (following := self._next[node]) is node or following in done:
                done[node] = done.get(following, node)
            else:
                pending.append(following)
                steps += 1
                most += 3 * len(walk([start])) if steps == _SPARE_STEPS else 0
                if steps > most:
                    raise _endless(start)
        return None

    def _take_step(self, node: Node) -> Replacements | None:
        """Find what follows a node whose arguments are done."""
        following = _rebuilt(node, tuple([self._done[arg] for arg in node.args]))
        if node in self.spared:
            self.spared.add(following)
        elif following is node and (changes := self._changes(node)):
            self._note(node, changes)
            if list(changes) != [node]:
                return changes
            following = changes[node]
            self._done |= {following: following} if self._once or node.kind == "loop" else {}
            vars(self).pop("scope", None)
        self._next[node] = following
        return None

    def _note(self, node: Node, changes: Replacements) -> None:
        """What is new takes the line of what it replaces."""
        for old, new in changes.items():
            if new.serial > old.serial:
                new.origin = old.origin or new.origin
        if self._once:
            known = self._done if list(changes) == [node] else self.scope.readers
            self.spared.update(x for x in walk(changes.values(), stop=known.__contains__) if x not in known)

    def _images(self) -> dict[Node, Node]:
        """What each node has become so far."""

        def parts(node: Node) -> Sequence[Node]:
            return () if node in self._done else node.args if self._next.get(node, node) is node else [self._next[node]]

        images: dict[Node, Node] = {}
        for node in post_order(self._roots, parts):
            found = tuple([images.get(part, part) for part in parts(node)])
            is_followed = self._next.get(node, node) is not node
            images[node] = self._done.get(node) or (found[0] if is_followed else _rebuilt(node, found))
        return images

    def _exchange(self, changes: Replacements) -> None:
        """Replace several nodes of the scope at once, and start again with what is settled by now."""
        settled, images = walk(self._done.values()), self._images()
        spared = [images.get(node, node) for node in self.spared] + settled * self._once
        moved: Replacements = {}
        for node in self.scope.readers:
            moved[node] = changes.get(node) or _rebuilt(node, tuple([moved[arg] for arg in node.args]))
        self._roots, self._next = [moved[root] for root in self.scope.roots], {}
        self._done = {node: node for node in settled}
        self.spared = {*(moved.get(node, node) for node in spared), *(changes if self._once else ())}
        del self.scope

    def _changes(self, node: Node) -> Replacements:
        if node.kind == "loop":
            found = {node: self._in_rows(node) if node.attr.batch else self._in_loop(node)}
        elif node.kind in ("reduce", "scan"):
            found = {node: self._in_functions(node)} if node.op in _USERS_FUNCTIONS else {}
        else:
            found = (self._step(node, self) if node.args and node.kind != "external" else None) or {}
        return {old: new for old, new in found.items() if new is not old and (old is node or old in self.scope.readers)}

    def _in_loop(self, node: Node) -> Node:
        loop, (count, *captured) = node.attr, node.args
        own = _stand_ins([loop.step, *loop.states])
        opened = graph.replace(loop.roots, own | dict(zip(loop.captures, captured)))
        if (final := Rewriter(self._step, self._once, opened, captured).run()) == opened:
            return node
        (step, *states), changed = own.values(), loop.with_roots(final)
        built = build_loop(count, step, states, changed.initial, changed.results, most=loop.most)
        return graph.loop(dataclasses.replace(built.attr, conditional=loop.conditional), count, built.args[1:])

    def _in_rows(self, node: Node) -> Node:
        loop, (count, *captured) = node.attr, node.args
        leaves, known = [loop.step, *loop.states, *loop.captures], _constants(loop.captures, captured)
        return graph.loop(loop.with_roots(_closed(self._step, self._once, loop.roots, leaves, known)), count, captured)

    def _in_functions(self, node: Node) -> Node:
        attr = node.attr
        captured = node.args[2 * attr.count :] if node.kind == "reduce" else attr.split(node.args)[2]

        def change(function: Function) -> Function:
            known = _constants(function.parameters[::-1], captured[::-1])
            results = _closed(self._step, self._once, function.results, function.parameters, known)
            is_elementwise = all(x.kind in ("map", "constant", "argument") and not x.shape for x in walk(results))
            return Function(function.parameters, results) if is_elementwise else function

        if node.kind == "reduce":
            attr = dataclasses.replace(attr, combine=change(attr.combine))
        else:
            operator = attr.operator and AssociativeOperator(*map(change, attr.operator))
            attr = dataclasses.replace(attr, step=change(attr.step), operator=operator)
        return graph.make(node.kind, node.args, attr, node.shape, node.dtype)


def _rebuilt(node: Node, args: tuple[Node, ...]) -> Node:
    """The node on other arguments. Reshapes that then cancel are dropped."""
    fresh = graph.rebuild(node, args)
    return source if fresh is not node and (source := beneath_reshapes(fresh)).shape == node.shape else fresh


def _endless(start: Node) -> ValueError:
    return ValueError(f"it kept replacing what it had made of {start}, and never settled{ONCE}")


def beneath_spreads(node: Node) -> Node:
    """The number or the constant that `node` only repeats, or else `node`."""
    source = node
    while source.kind == "view" and not is_padded(source):
        source = source.args[0]
    return source if source.kind == "constant" or not source.shape else node


def computed_from(nodes: Iterable[Node], sources: Collection[Node]) -> bool:
    """Whether any of `nodes` is one of the `sources`, or needs one."""
    least = min(source.depth for source in sources)
    return not set(sources).isdisjoint(walk(nodes, stop=lambda node: node.depth <= least))


def _stand_ins(leaves: Sequence[Node]) -> dict[Node, Node]:
    return {x: context.placeholder(x.shape, x.dtype, "scalar" if x.kind == "scalar" else "input") for x in leaves}


def _constants(parameters: Sequence[Node], values: Sequence[Node]) -> dict[Node, Node]:
    pairs = zip(parameters, map(beneath_spreads, values))
    return {x: graph.make("constant", (), y.attr, x.shape, x.dtype) for x, y in pairs if y.kind == "constant"}
