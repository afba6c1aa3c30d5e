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
from ..ir.dtypes import DType, bool_, complex64, float32, int32
from ..ir.graph import Graph, Node
from ..ir.index import Shape
from ..ir.ops import OPS
from ..ir.target import Target
from ..ops.conversion import asarray
from ..ops.operands import MixedDevices, as_shape
from ..registry import Suggester, Suggestion
from ..runtime.devices import REFERENCE
from ..tensor import context
from ..tracing.trace import tracing
from .graph_passes import NO_OTHER_ARRAYS, as_tensor, beneath_spreads, build, require_alike, rewritten

Choices = dict[Node, tuple[Node, ...]]
"""For each of the pattern's parameters, the nodes that it may stand for."""
_STAND_IN_SHAPES: tuple[Shape, ...] = ((6, 6), (6, 6, 6), (6, 6, 6, 6), (6,))
_MOST_MIXTURES = 64
_unnamed = itertools.count(1)
_UNFIT = (TypeError, ValueError, IndexError, OverflowError, TraceError)


def rewrite(
    pattern: Callable[..., Any],
    replacement: Callable[..., Any],
    *,
    name: str | None = None,
    when: Callable[..., bool] | None = None,
    shapes: Sequence[Sequence[int]] | None = None,
) -> Suggester:
    """A pass that computes `replacement(...)` wherever a graph has `pattern(...)`, to give to `register_suggester`.

    Each parameter stands for any tensor, and operands that commute match in either order. `when` takes the same
    tensors, and may refuse a match by their shapes and dtypes, or by the value of a constant; if it reads any other
    value, there is no match. The replacement keeps the shape and the dtype. A pattern that needs certain sizes, as
    a reshape does, is given `shapes`: one for each parameter that it can be built from. It matches at others too.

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
    return Rule(pattern, replacement, name, when, shapes)


class Rule(Suggester):
    subjects = (Graph,)

    def __init__(
        self,
        pattern: Callable[..., Any],
        replacement: Callable[..., Any],
        name: str,
        when: Callable[..., bool] | None,
        shapes: Sequence[Sequence[int]] | None,
    ) -> None:
        self.name, self.pattern, self._replacement, self._when = name, pattern, replacement, when
        self.arity = _arity(pattern)
        self.shapes = None if shapes is None else [as_shape("rewrite", shape) for shape in shapes]
        if self.shapes is not None and len(self.shapes) != self.arity:
            raise ValueError(f"rewrite: the pattern has {self.arity} parameters, and there are the shapes {shapes}")
        guesses = [[shape] * self.arity for shape in _STAND_IN_SHAPES]
        self._outlines = _outlines(pattern, guesses if self.shapes is None else [self.shapes])
        self.dtypes = [[x.dtype for x in parameters] for parameters, _ in self._outlines]
        """Some that the pattern takes, for each parameter."""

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
            for choices in _match(outline, node):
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
        result = function(*map(as_tensor, arguments))
        if isinstance(result, (tuple, list)):
            raise TypeError(f"it must return one tensor, not a {type(result).__name__}")
        return asarray(result).node


def _arity(pattern: Callable[..., Any]) -> int:
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return sum(x.kind in positional and x.default is x.empty for x in inspect.signature(pattern).parameters.values())


def _outlines(pattern: Callable[..., Any], guesses: list[list[Shape]]) -> list[tuple[list[Node], Node]]:
    """The pattern's parameters and result, for each kind of dtype that it takes."""
    count, failures = len(guesses[0]), list[Exception]()

    def traced(dtypes: Sequence[DType]) -> list[tuple[list[Node], Node]]:
        for shapes in guesses:
            parameters = list(map(context.placeholder, shapes, dtypes))
            try:
                return [(parameters, _call(pattern, parameters))]
            except MixedDevices:
                raise ValueError(f"rewrite: a pattern {NO_OTHER_ARRAYS}") from None
            except _UNFIT as error:
                failures.append(error)
        return []

    found = traced([float32] * count)
    if not found:  # some parameters may be indices
        mixtures = itertools.product((float32, int32), repeat=count)
        found = next(filter(None, map(traced, itertools.islice(mixtures, _MOST_MIXTURES))), [])
    found += [each for dtype in (int32, complex64, bool_) for each in traced([dtype] * count)]
    if not found:
        advice = "; if it needs certain sizes, give `shapes`" * isinstance(failures[0], (ValueError, IndexError))
        raise ValueError(f"rewrite: the pattern cannot be built from tensors: {failures[0]}{advice}") from failures[0]
    usable = []
    for parameters, outline in found:
        inputs = {node for node in Graph((outline,)).nodes() if node.kind == "input"}
        if not inputs <= set(parameters):
            raise ValueError(f"rewrite: a pattern {NO_OTHER_ARRAYS}")
        if inputs == set(parameters) and outline not in parameters:
            usable.append((parameters, outline))
    if not usable:
        raise ValueError("rewrite: a pattern must compute something, and use each of its parameters")
    return usable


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


def _match(outline: Node, node: Node) -> list[Choices]:
    """Each way to lay the outline over `node`. A pattern may use a value many times, so each pair is tried once."""
    known: dict[tuple[Node, Node], list[Choices]] = {}

    def ways(outline: Node, node: Node, spread: Shape) -> list[Choices]:
        """A 0-d operand of a map is also that number `spread` to the map's shape."""
        wanted, layers = _layers(outline)[0], _layers(node)
        if wanted.kind == "input":
            layers += [views.broadcast(node, spread)] if spread and not node.shape else []
            return [{wanted: tuple(layers)}]
        found = layers[0]
        if (wanted.op, len(wanted.args)) != (found.op, len(found.args)):
            return []
        key = wanted, found
        if key not in known:
            every: list[Choices] = []
            for args in _orders(found):
                so_far: list[Choices] = [{}]
                for pair in zip(wanted.args, args):
                    so_far = so_far and _agreed(so_far, ways(*pair, found.shape if found.kind == "map" else ()))
                every += so_far
            known[key] = list({frozenset(choices.items()): choices for choices in every}.values())
        return known[key]

    return ways(outline, node, ())


def _agreed(firsts: list[Choices], seconds: list[Choices]) -> list[Choices]:
    """The pairs that leave each parameter something to stand for."""
    joined = [
        first | {x: tuple(node for node in nodes if node in first.get(x, nodes)) for x, nodes in second.items()}
        for first, second in itertools.product(firsts, seconds)
    ]
    return [choices for choices in joined if all(choices.values())]


def _same(built: Node, node: Node, arguments: Sequence[Node]) -> bool:
    """Whether the two are one expression of `arguments`, but for the order of operands that commute."""

    @functools.cache
    def same(built: Node, node: Node) -> bool:
        if built is node:
            return True
        if built in arguments or (built.op, built.dtype, len(built.args)) != (node.op, node.dtype, len(node.args)):
            return False
        if node.kind == "map":
            operands = [beneath_spreads(arg) for arg in built.args]
            return any(all(map(same, operands, map(beneath_spreads, args))) for args in _orders(node))
        is_alike = built.attr == node.attr and (built.shape == node.shape or node.kind == "constant")
        return is_alike and all(map(same, built.args, node.args))

    return same(built, node)
