"""`map_graph`: change a graph with tensor code, inside its loops and combine functions too.

A pass sees stand-ins for the graph's inputs, so it cannot come to depend on one call's data. A loop's body is shown
with what it captured put back in its place, as it was written.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from .. import settings
from ..errors import TraceError
from ..ir import graph
from ..ir.graph import AssociativeOperator, Function, Graph, Node, Number
from ..ir.iteration import build_loop
from ..ir.views import is_padded
from ..ir.walk import walk
from ..ops.conversion import asarray
from ..ops.operands import MixedDevices
from ..runtime.devices import REFERENCE
from ..tensor import context
from ..tensor.tensor import Tensor
from ..tracing.trace import tracing

Rule = Callable[[Node], Node | None]
NO_OTHER_ARRAYS = "is made of the tensors that it is given and of numbers, not of other tensors or arrays"
_SPARE_STEPS = 300
"""Replacements that one operation may lead to, besides one for each node beneath it."""
_USERS_FUNCTIONS = ("reduce", "scan", "adjoint_scan")
"""Those whose combine function is the user's, or its derivative. The addition in a sum is not."""


class Operation(NamedTuple):
    """One step of a graph, as `map_graph` shows it."""

    name: str
    """As in `print(graph)`: "exp", "add", "sum", "view", "contract"."""
    operands: tuple[Tensor, ...]
    result: Tensor
    axes: tuple[int, ...]
    """Those that a reduction or a scan runs along."""

    def producer(self, place: int) -> Operation:
        """The operation that makes one of the operands. That of an input or a constant has no operands itself."""
        return _operation(self.operands[place].node)


def map_graph(subject: Graph, visit: Callable[[Operation], Any]) -> Graph:
    """The graph with `visit(operation)` in the place of each operation for which that is not None.

    It goes from the inputs up, and visits what `visit` builds as well. The tensors have no elements, so an operation
    stays as it is if `visit` reads one that is not a constant.

    >>> import tensorc as tc
    >>> class Halve(tc.Suggester):
    ...     name, subjects = "halve", (tc.Graph,)
    ...     def suggest(self, graph, target):
    ...         def visit(op):
    ...             if op.name == "divide" and op.operands[1].ndim == 0 and op.operands[1].item() == 2:
    ...                 return op.operands[0] * 0.5
    ...         yield tc.Suggestion("multiply by a half", lambda: tc.map_graph(graph, visit))
    >>> with tc.options(suggesters=[Halve()]):
    ...     "halve" in tc.compile(tc.asarray([3.0]) / 2).applied
    True
    """
    if not isinstance(subject, Graph) or not callable(visit):
        raise TypeError("map_graph takes a tc.Graph, and a function of one tc.Operation")

    def rule(node: Node) -> Node | None:
        try:
            built = build(lambda: visit(_operation(node)), node)
        except TraceError:
            return None
        return built and require_alike(built, node)

    return rewritten(subject, rule)


def _operation(node: Node) -> Operation:
    source = node.args[0] if node.kind == "pick" else node
    operands, axes = source.args, tuple[int, ...]()
    if source.kind in ("reduce", "scan"):
        operands = operands[: source.attr.count]
        axes = source.attr.axes if source.kind == "reduce" else (source.attr.axis,)
    return Operation(source.op, tuple(map(as_tensor, operands)), as_tensor(node), axes)


def as_tensor(node: Node) -> Tensor:
    return Tensor(node, REFERENCE)


def build(code: Callable[[], Any], like: Node) -> Node | None:
    """What tensor code makes to stand for `like`. A number takes its shape and dtype."""
    is_fast = like.kind == "map" and like.attr.fast
    with tracing(REFERENCE), settings.options(math="fast" if is_fast else "exact"):
        try:
            result = code()
        except MixedDevices:
            raise ValueError(f"a replacement {NO_OTHER_ARRAYS}") from None
        if isinstance(result, (bool, int, float, complex)):
            return graph.constant(result, like.dtype, like.shape)
        return None if result is None else asarray(result).node


def require_alike(built: Node, node: Node) -> Node:
    if (built.shape, built.dtype) != (node.shape, node.dtype):
        raise ValueError(f"it replaces a {node.dtype}{list(node.shape)} with a {built.dtype}{list(built.shape)}")
    return built


def beneath_spreads(node: Node) -> Node:
    """The number or the constant that `node` only repeats, or else `node`."""
    source = node
    while source.kind == "view" and not is_padded(source):
        source = source.args[0]
    return source if source.kind == "constant" or not source.shape else node


def rewritten(subject: Graph, rule: Rule) -> Graph:
    """The graph once `rule` accepts none of its nodes."""
    inputs = [node for node in subject.nodes() if node.kind in ("input", "scalar")]
    return Graph(_Rewriter(rule).closed(subject.outputs, inputs, {}))


class _Rewriter:
    def __init__(self, rule: Rule) -> None:
        self._rule = rule
        self._done: dict[Node, Node] = {}
        """The fixed point of each node."""
        self._next: dict[Node, Node] = {}

    def closed(self, roots: Sequence[Node], leaves: Sequence[Node], known: Mapping[Node, Node]) -> tuple[Node, ...]:
        """Rewrite what is computed from `leaves` alone. Those that are `known` are seen as their constants."""
        stand_ins = _stand_ins([leaf for leaf in leaves if leaf not in known])
        opened = graph.replace(roots, {**stand_ins, **known})
        final = self._fixed_points(opened)
        if final == opened:
            return tuple(roots)
        own = {stand_in: leaf for leaf, stand_in in stand_ins.items()}
        # The number of steps of a loop that the pass built is a scalar, which no call would supply.
        numbers = [x for x in walk(final) if x.kind == "scalar" and isinstance(x.attr, Number)]
        return graph.replace(final, own | {x: graph.constant(x.attr.value, x.dtype) for x in numbers})

    def _fixed_points(self, roots: Sequence[Node]) -> tuple[Node, ...]:
        for node in walk(roots, stop=self._done.__contains__):
            self._follow(node)
        return tuple([self._done[root] for root in roots])

    def _follow(self, start: Node) -> None:
        """Follow one node through all that it becomes, so that a rule with no end shows at its first match."""
        done, pending, steps, most = self._done, [start], 0, _SPARE_STEPS
        while pending:
            node = pending[-1]
            if node in done:
                pending.pop()
            elif waiting := [arg for arg in node.args if arg not in done]:
                pending += waiting
            elif (following := self._following(node)) is node or following in done:
                done[node] = done.get(following, node)
            else:
                pending.append(following)
                steps += 1
                most += 3 * len(walk([start])) if steps == _SPARE_STEPS else 0
                if steps > most:
                    raise ValueError(f"it kept replacing what it had made of {start}, and never settled")

    def _following(self, node: Node) -> Node:
        if node not in self._next:
            rebuilt = graph.rebuild(node, tuple([self._done[arg] for arg in node.args]))
            following = rebuilt if rebuilt is not node else self._changed(node) or node
            if following.serial > node.serial:
                following.origin = node.origin or following.origin
            self._next[node] = following
        return self._next[node]

    def _changed(self, node: Node) -> Node | None:
        if node.kind == "loop":
            return self._in_rows(node) if node.attr.batch else self._in_loop(node)
        if node.kind in ("reduce", "scan"):
            return self._in_functions(node) if node.op in _USERS_FUNCTIONS else None
        return self._rule(node) if node.args else None

    def _in_loop(self, node: Node) -> Node | None:
        loop, (count, *captured) = node.attr, node.args
        own = _stand_ins([loop.step, *loop.states])
        opened = graph.replace(loop.roots, own | dict(zip(loop.captures, captured)))
        if (final := self._fixed_points(opened)) == opened:
            return None
        (step, *states), changed = own.values(), loop.with_roots(final)
        built = build_loop(count, step, states, changed.initial, changed.results)
        return graph.loop(dataclasses.replace(built.attr, conditional=loop.conditional), count, built.args[1:])

    def _in_rows(self, node: Node) -> Node:
        loop, (count, *captured) = node.attr, node.args
        roots = self.closed(loop.roots, [loop.step, *loop.states, *loop.captures], _constants(loop.captures, captured))
        return graph.loop(loop.with_roots(roots), count, captured)

    def _in_functions(self, node: Node) -> Node:
        attr = node.attr
        captured = node.args[2 * attr.count :] if node.kind == "reduce" else attr.split(node.args)[2]

        def change(function: Function) -> Function:
            known = _constants(function.parameters[::-1], captured[::-1])
            results = self.closed(function.results, function.parameters, known)
            is_elementwise = all(x.kind in ("map", "constant", "argument") and not x.shape for x in walk(results))
            return Function(function.parameters, results) if is_elementwise else function

        if node.kind == "reduce":
            attr = dataclasses.replace(attr, combine=change(attr.combine))
        else:
            operator = attr.operator and AssociativeOperator(*map(change, attr.operator))
            attr = dataclasses.replace(attr, step=change(attr.step), operator=operator)
        return graph.make(node.kind, node.args, attr, node.shape, node.dtype)


def _stand_ins(leaves: Sequence[Node]) -> dict[Node, Node]:
    return {x: context.placeholder(x.shape, x.dtype, "scalar" if x.kind == "scalar" else "input") for x in leaves}


def _constants(parameters: Sequence[Node], values: Sequence[Node]) -> dict[Node, Node]:
    pairs = zip(parameters, map(beneath_spreads, values))
    return {x: graph.make("constant", (), y.attr, x.shape, x.dtype) for x, y in pairs if y.kind == "constant"}
