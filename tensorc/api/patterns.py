"""`rewrite`: a pass written as two functions of tensors.

The pattern is traced once on stand-ins, which gives its outline. Wherever a graph has that outline, the pattern is
run again on the nodes that its parameters would be, and it matches if that builds the very same expression.
"""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..errors import TraceError
from ..ir import views
from ..ir.dtypes import bool_, complex64, float32, int32
from ..ir.graph import Graph, Node
from ..ir.index import Shape
from ..ir.ops import OPS
from ..ir.target import Target
from ..registry import Suggester, Suggestion
from ..runtime.devices import REFERENCE
from . import context
from .conversion import asarray
from .graph_passes import as_tensor, beneath_spreads, build, require_alike, rewritten
from .tracing import tracing

Choices = dict[Node, list[Node]]
"""For each of the pattern's parameters, the nodes that it may stand for."""
_STAND_IN_SHAPES = ((6, 6), (6, 6, 6), (6, 6, 6, 6), (6,))
_unnamed = itertools.count(1)
_UNFIT = (TypeError, ValueError, IndexError, OverflowError)


def rewrite(
    pattern: Callable[..., Any],
    replacement: Callable[..., Any],
    *,
    name: str | None = None,
    when: Callable[..., bool] | None = None,
) -> Suggester:
    """A pass that computes `replacement(...)` wherever a graph has `pattern(...)`, to give to `register_suggester`.

    Each parameter stands for any tensor, and operands that commute match in either order. `when` takes the same
    tensors, and may refuse a match by their shapes and dtypes, or by the value of a constant; if it reads any other
    value, there is no match. The replacement keeps the shape and the dtype.

    >>> import tensorc as tc
    >>> rule = tc.register_suggester(tc.rewrite(lambda x: tc.log(1 + x), lambda x: tc.log1p(x), name="log1p"))
    >>> "log1p" in tc.compile(tc.log(tc.asarray([1e-20]) + 1)).applied
    True
    >>> tc.unregister_suggester("log1p")
    """
    if not callable(pattern) or not callable(replacement) or not (when is None or callable(when)):
        raise TypeError("rewrite takes functions of tensors: the pattern, its replacement, and perhaps `when`")
    if name is None:  # each has a name of its own, or registering one would unregister another
        name = getattr(replacement, "__name__", "<lambda>")
        name = f"rewrite {next(_unnamed)}" if name == "<lambda>" else name
    if not isinstance(name, str):
        raise TypeError(f"rewrite: a name is text, not {type(name).__name__}")
    return Rule(pattern, replacement, name, when)


class Rule(Suggester):
    subjects = (Graph,)

    def __init__(
        self, pattern: Callable[..., Any], replacement: Callable[..., Any], name: str, when: Callable[..., bool] | None
    ) -> None:
        self.name, self.pattern, self._replacement, self._when = name, pattern, replacement, when
        self._outlines = _outlines(pattern)
        self.arity = len(self._outlines[0][0])

    def __repr__(self) -> str:
        return f"<rewrite {self.name!r}>"

    def suggest(self, subject: Graph, target: Target) -> Iterator[Suggestion]:
        yield Suggestion("replace its pattern", lambda: rewritten(subject, self._replace))

    def _replace(self, node: Node) -> Node | None:
        """A parameter may be a tensor or its broadcast or cast. The first for which the replacement fits is taken."""
        built = None
        for arguments in self._readings(node):
            built = build(functools.partial(self._replacement, *map(as_tensor, arguments)), node)
            if built is None:
                raise TypeError("its replacement returned None; to refuse a match, use `when`")
            if (built.shape, built.dtype) == (node.shape, node.dtype):
                break
        return built and require_alike(built, node)

    def _readings(self, node: Node) -> Iterator[tuple[Node, ...]]:
        tried = set()
        for parameters, outline in self._outlines:
            for choices in _match(outline, node, {}, ()):
                for arguments in itertools.product(*(choices[parameter] for parameter in parameters)):
                    if arguments not in tried and node not in arguments and self._matches(node, arguments):
                        yield arguments
                    tried.add(arguments)

    def _matches(self, node: Node, arguments: Sequence[Node]) -> bool:
        try:
            built = _call(self.pattern, arguments)
        except _UNFIT:
            return False
        if built.shape != node.shape or not _same(built, node, arguments):
            return False
        try:
            with tracing(REFERENCE):
                return self._when is None or bool(self._when(*map(as_tensor, arguments)))
        except TraceError:
            return False


def _call(function: Callable[..., Any], arguments: Sequence[Node]) -> Node:
    with tracing(REFERENCE):
        return asarray(function(*map(as_tensor, arguments))).node


def _outlines(pattern: Callable[..., Any]) -> list[tuple[list[Node], Node]]:
    """The pattern's parameters and result, for each kind of dtype that it takes."""
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    count = sum(x.kind in positional and x.default is x.empty for x in inspect.signature(pattern).parameters.values())
    found, failures = [], []
    for dtype in (float32, int32, complex64, bool_):
        for shape in _STAND_IN_SHAPES:
            parameters = [context.placeholder(shape, dtype) for _ in range(count)]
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
    """`maximum` and `minimum` count, though their order decides between 0.0 and -0.0."""
    commutes = node.kind == "map" and (OPS[node.op].commutative or node.op in ("maximum", "minimum", "hypot", "fma"))
    return [node.args, (*node.args[1::-1], *node.args[2:])] if commutes else [node.args]


def _match(outline: Node, node: Node, choices: Choices, spread: Shape) -> Iterator[Choices]:
    """A 0-d operand of a map is also that number `spread` to the map's shape."""
    wanted, layers = _layers(outline)[0], _layers(node)
    if wanted.kind == "input":
        layers += [views.broadcast(node, spread)] if spread and not node.shape else []
        left = [layer for layer in layers if layer in choices.get(wanted, layers)]
        if left:
            yield choices | {wanted: left}
    elif (wanted.op, len(wanted.args)) == ((found := layers[0]).op, len(found.args)):
        for args in _orders(found):
            yield from _match_all(wanted.args, args, choices, found.shape if found.kind == "map" else ())


def _match_all(outlines: Sequence[Node], nodes: Sequence[Node], choices: Choices, spread: Shape) -> Iterator[Choices]:
    if not outlines:
        yield choices
        return
    for narrowed in _match(outlines[0], nodes[0], choices, spread):
        yield from _match_all(outlines[1:], nodes[1:], narrowed, spread)


def _same(built: Node, node: Node, arguments: Sequence[Node]) -> bool:
    """Whether the two are one expression of `arguments`, but for the order of operands that commute."""
    if built is node:
        return True
    if built in arguments or (built.op, built.dtype, len(built.args)) != (node.op, node.dtype, len(node.args)):
        return False
    same = functools.partial(_same, arguments=arguments)
    if node.kind == "map":
        operands = [beneath_spreads(arg) for arg in built.args]
        return any(all(map(same, operands, map(beneath_spreads, args))) for args in _orders(node))
    is_alike = built.attr == node.attr and (built.shape == node.shape or node.kind == "constant")
    return is_alike and all(map(same, built.args, node.args))
