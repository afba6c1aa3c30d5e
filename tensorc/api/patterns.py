"""`rewrite`: a pass written as two functions of tensors.

The pattern is traced once on stand-ins, which gives its outline. Wherever a graph has that outline, the pattern is
run again on the nodes that its parameters would be, and it matches if that builds the very same expression.
"""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .. import settings
from ..ir import graph
from ..ir.dtypes import bool_, complex64, float32, int32
from ..ir.graph import Graph, Node
from ..ir.ops import OPS
from ..ir.target import Target
from ..registry import Suggester, Suggestion
from ..runtime.devices import REFERENCE
from .conversion import asarray
from .tensor import Tensor
from .tracing import tracing

Choices = dict[Node, list[Node]]
"""For each of the pattern's parameters, the nodes that it may stand for."""
_STAND_IN_SHAPES = ((6, 6), (6, 6, 6), (6, 6, 6, 6), (6,))
_UNFIT = (TypeError, ValueError, IndexError)


def rewrite(
    pattern: Callable[..., Any],
    replacement: Callable[..., Any],
    *,
    name: str | None = None,
    when: Callable[..., bool] | None = None,
) -> Suggester:
    """A pass that computes `replacement(...)` wherever a graph has `pattern(...)`, to give to `register_suggester`.

    Each parameter stands for any tensor, and operands that commute match in either order. `when` takes the same
    tensors, and may refuse a match by their shapes and dtypes. The replacement keeps the shape and the dtype.

    >>> import tensorc as tc
    >>> rule = tc.register_suggester(tc.rewrite(lambda x: tc.log(1 + x), lambda x: tc.log1p(x), name="log1p"))
    >>> "log1p" in tc.compile(tc.log(tc.asarray([1e-20]) + 1)).applied
    True
    >>> tc.unregister_suggester("log1p")
    """
    return _Rule(pattern, replacement, getattr(replacement, "__name__", "rewrite") if name is None else name, when)


class _Rule(Suggester):
    subjects = (Graph,)

    def __init__(
        self, pattern: Callable[..., Any], replacement: Callable[..., Any], name: str, when: Callable[..., bool] | None
    ) -> None:
        if not callable(pattern) or not callable(replacement):
            raise TypeError("rewrite takes two functions of tensors: the pattern and its replacement")
        self.name, self._pattern, self._replacement, self._when = name, pattern, replacement, when
        self._outlines = _outlines(pattern)

    def suggest(self, subject: Graph, target: Target) -> Iterator[Suggestion]:
        yield Suggestion("replace its pattern", lambda: subject.rewrite(self._replace))

    def _replace(self, node: Node) -> Node | None:
        for parameters, outline in self._outlines:
            for choices in _match(outline, node, {}):
                for arguments in itertools.product(*(choices[parameter] for parameter in parameters)):
                    if self._matches(node, arguments):
                        return self._build(node, arguments)
        return None

    def _matches(self, node: Node, arguments: Sequence[Node]) -> bool:
        try:
            same = _same(_call(self._pattern, arguments), node)
        except _UNFIT:
            return False
        return same and (self._when is None or bool(self._when(*(Tensor(x, REFERENCE) for x in arguments))))

    def _build(self, node: Node, arguments: Sequence[Node]) -> Node:
        with settings.options(math="fast" if node.kind == "map" and node.attr.fast else "exact"):
            built = _call(self._replacement, arguments, like=node)
        if (built.shape, built.dtype) != (node.shape, node.dtype):
            raise ValueError(f"it replaces a {node.dtype}{list(node.shape)} with a {built.dtype}{list(built.shape)}")
        return built


def _call(function: Callable[..., Any], arguments: Sequence[Node], like: Node | None = None) -> Node:
    with tracing(REFERENCE):
        result = function(*(Tensor(node, REFERENCE) for node in arguments))
        if like is not None and isinstance(result, (bool, int, float, complex)):
            return graph.constant(result, like.dtype, like.shape)
        return asarray(result).node


def _outlines(pattern: Callable[..., Any]) -> list[tuple[list[Node], Node]]:
    """The pattern's parameters and result, for each kind of dtype that it takes."""
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    count = sum(x.kind in positional and x.default is x.empty for x in inspect.signature(pattern).parameters.values())
    found, failures = [], []
    for dtype in (float32, int32, complex64, bool_):
        for shape in _STAND_IN_SHAPES:
            parameters = [graph.input_(graph.Parameter(), shape, dtype) for _ in range(count)]
            try:
                outline = _call(pattern, parameters)
            except _UNFIT as error:
                failures.append(error)
                continue
            if set(parameters) <= set(Graph((outline,)).nodes()) and outline not in parameters:
                found.append((parameters, outline))
            break
    if found:
        return found
    if len(failures) == 4 * len(_STAND_IN_SHAPES):
        raise ValueError(f"rewrite: the pattern cannot be built from tensors: {failures[0]}") from failures[0]
    raise ValueError("rewrite: a pattern must compute something, and use each of its parameters")


def _layers(node: Node) -> list[Node]:
    """`node` and what lies under its views and casts, innermost first. Which it has depends on shapes and dtypes."""
    layers = [node]
    while layers[0].kind == "view" or layers[0].op in ("cast", "narrow"):
        layers.insert(0, layers[0].args[0])
    return layers


def _orders(node: Node) -> list[tuple[Node, ...]]:
    return [node.args, node.args[::-1]] if node.kind == "map" and OPS[node.op].commutative else [node.args]


def _match(outline: Node, node: Node, choices: Choices) -> Iterator[Choices]:
    wanted, layers = _layers(outline)[0], _layers(node)
    if wanted.kind == "input":
        left = [layer for layer in layers if layer in choices.get(wanted, layers)]
        if left:
            yield choices | {wanted: left}
    elif (wanted.op, len(wanted.args)) == (layers[0].op, len(layers[0].args)):
        for args in _orders(layers[0]):
            yield from _match_all(wanted.args, args, choices)


def _match_all(outlines: Sequence[Node], nodes: Sequence[Node], choices: Choices) -> Iterator[Choices]:
    if not outlines:
        yield choices
        return
    for narrowed in _match(outlines[0], nodes[0], choices):
        yield from _match_all(outlines[1:], nodes[1:], narrowed)


def _same(built: Node, node: Node) -> bool:
    """Whether the two are one expression, but for the order of operands that commute."""
    if built is node:
        return True
    alike = (built.op, built.shape, built.dtype, len(built.args)) == (node.op, node.shape, node.dtype, len(node.args))
    if not alike or (node.kind != "map" and built.attr != node.attr):
        return False
    return any(all(map(_same, built.args, args)) for args in _orders(node))
