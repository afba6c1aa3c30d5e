"""Finds where a rule matches, and builds its replacement there."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ..errors import TraceError
from ..ir import views
from ..ir.builders import beneath_reshapes
from ..ir.graph import Node
from ..ir.walk import walk
from ..ops.conversion import asarray
from ..runtime.devices import REFERENCE
from ..tracing.trace import tracing
from .graph_passes import as_tensor, build, require_alike
from .matching import Choices, agreed, core, is_like, is_same, likeliest, match, may_end_at
from .near_misses import Miss, Misses, Nearness, detail_miss, outline_miss
from .rewriter import Replacements, Rewriter, Scope, computed_from

_MOST_READINGS = 400
"""Of one operation: the ways to choose the other results, and what each parameter stands for."""
UNFIT = (TypeError, ValueError, IndexError, OverflowError, TraceError)


class Outline(NamedTuple):
    parameters: list[Node]
    results: tuple[Node, ...]


class Parts(NamedTuple):
    """Of a rule."""

    pattern: Callable[..., Any]
    replacement: Callable[..., Any]
    when: Callable[..., bool] | None
    parameters: list[str]
    outlines: list[Outline]


class Search:
    """The `Rewriter`'s step for one rule, on one way through a graph."""

    def __init__(self, rule: Parts) -> None:
        self._rule, self.misses = rule, Misses()
        self._match, self._outline_miss = functools.cache(match), functools.cache(outline_miss)
        self._catalogue = functools.lru_cache(1)(functools.partial(_Catalogue, self._match))
        self._needs = functools.cache(computed_from)
        self._built = functools.lru_cache(_MOST_READINGS)(functools.partial(results_of, rule.pattern))

    def __call__(self, node: Node, rewriter: Rewriter) -> Replacements | None:
        """A parameter may be a tensor or its broadcast or cast. The first for which the replacement fits is taken."""
        built: Replacements = {}
        if core(node) in rewriter.spared:
            return None
        for arguments, matched in self._matches(node, rewriter):
            made = build(functools.partial(self._replacements, arguments, list(matched)), node)
            built = {
                matched[x]: views.reshape(y, matched[x].shape) if x.shape == y.shape else y for x, y in made.items()
            }
            if all((new.shape, new.dtype) == (old.shape, old.dtype) for old, new in built.items()):
                self.misses.ignore(walk([*built, *built.values()], stop=arguments.__contains__), but=arguments)
                break
        return require_alike(built)

    def _replacements(self, arguments: Sequence[Node], results: Sequence[Node]) -> dict[Node, Any]:
        made = self._rule.replacement(*map(as_tensor, arguments))
        if made is None:
            raise TypeError("its replacement returned None; to refuse a match, use `when`")
        if len(made := several(made)) != len(results):
            raise TypeError(f"its pattern has {len(results)} results, and its replacement {len(made)}")
        return dict(zip(results, made))

    def _matches(self, node: Node, rewriter: Rewriter) -> Iterator[tuple[Sequence[Node], Replacements]]:
        """The arguments, and for each result that the pattern builds from them, the node that it is."""
        tried = set()
        for count, (arguments, places) in enumerate(self._readings(node, rewriter)):
            if count == _MOST_READINGS:
                return self.misses.add(node, Miss(Nearness.OPERANDS, lambda: f"none of {_MOST_READINGS} readings fits"))
            if (key := (arguments, *(each[0] for each in places))) not in tried and node not in arguments:
                tried.add(key)
                if isinstance(found := self._attempt(arguments, places), Miss):
                    self.misses.add(node, found)
                else:
                    yield arguments, found

    def _readings(self, node: Node, rewriter: Rewriter) -> Iterator[tuple[tuple[Node, ...], list[list[Node]]]]:
        """What the parameters may stand for if `node` is the first result, and where each result may be."""
        for parameters, (first, *others) in self._rule.outlines:
            if not may_end_at(first, node):
                continue
            ways = self._match(first, core(node))
            if not ways and (miss := self._outline_miss(first, core(node))):
                self.misses.add(node, miss)
            for choices, places in self._with_others(others, ways, [[node]], rewriter) if ways else ():
                operands, results = (frozenset(core(x[0]) for x in each) for each in (choices.values(), places))
                if others and self._needs(operands, results):
                    self.misses.add(
                        node, Miss(Nearness.CONDITION, lambda: "one of its results is needed to compute another")
                    )
                else:
                    yield from ((x, places) for x in likeliest([choices[parameter] for parameter in parameters]))

    def _with_others(
        self, outlines: Sequence[Node], ways: list[Choices], places: list[list[Node]], rewriter: Rewriter
    ) -> Iterator[tuple[Choices, list[list[Node]]]]:
        if not outlines:
            yield from ((choices, places) for choices in ways)
            return
        wanted, taken, is_found = core(outlines[0]), {core(each[0]) for each in places}, False
        catalogue = self._catalogue(rewriter.scope)
        for found in catalogue.candidates(wanted, ways):
            is_free = found not in taken and found not in rewriter.spared
            if is_free and (joined := agreed(ways, self._match(wanted, found))):
                is_found = True
                yield from self._with_others(outlines[1:], joined, [*places, catalogue.places[found]], rewriter)
        if not is_found and len(places) + len(outlines) <= 2 * len(places):
            reason = f"the program has {len(places)} of the pattern's results, and lacks its next {wanted.label}"
            self.misses.add(places[0][0], Miss(Nearness.OPERANDS, lambda: reason))

    def _attempt(self, arguments: Sequence[Node], places: Sequence[Sequence[Node]]) -> Replacements | Miss:
        try:
            results = self._built(arguments)
        except UNFIT as error:
            why = str(error)
            return Miss(Nearness.OPERANDS, lambda: f"the pattern cannot be built from {self._listed(arguments)}: {why}")
        matched = {}
        for built, place in zip(results, places):
            if (node := next((x for x in place if is_same(_as_in(built, x), x, arguments)), None)) is None:
                return detail_miss(_as_in(built, place[-1]), place[-1], arguments)
            matched[built] = node
        if len(matched) < len(places):
            return Miss(Nearness.OPERANDS, lambda: "two of the pattern's results would be the same")
        return self._objection(arguments) or matched

    def _objection(self, arguments: Sequence[Node]) -> Miss | None:
        try:
            with tracing(REFERENCE):
                if self._rule.when is None or self._rule.when(*map(as_tensor, arguments)):
                    return None
        except TraceError:
            return Miss(Nearness.CONDITION, lambda: "its condition reads the value of a tensor that is no constant")
        return Miss(Nearness.CONDITION, lambda: f"its condition is false for {self._listed(arguments)}")

    def _listed(self, arguments: Sequence[Node]) -> str:
        values = (x.value if x.kind == "constant" and not x.shape else f"{x.dtype}{list(x.shape)}" for x in arguments)
        return ", ".join(f"{name} = {value!s}" for name, value in zip(self._rule.parameters, values))


class _Catalogue:
    """The operations of a scope, among which a pattern's further results are looked up."""

    def __init__(self, match: Callable[[Node, Node], list[Choices]], scope: Scope) -> None:
        self._match, self._by_operand = match, functools.cache(self._index)
        self.places: dict[Node, list[Node]] = {}
        """Each operation, with itself and the views and casts of its result."""
        for node in scope.readers:
            self.places.setdefault(core(node), []).append(node)

    def candidates(self, wanted: Node, ways: list[Choices]) -> Iterable[Node]:
        """Those that may have this outline, and agree with one of the ways on a parameter that they share."""
        index, shared = self._by_operand(wanted), next((x for x in walk([wanted]) if x in ways[0]), None)
        keys = [(shared, shared and core(choices[shared][0])) for choices in ways]
        return {found: None for key in keys for found in index.get(key, ())}

    def _index(self, wanted: Node) -> dict[tuple[Node | None, Node | None], list[Node]]:
        index: dict[tuple[Node | None, Node | None], list[Node]] = {}
        for found in self.places:
            for choices in self._match(wanted, found) if is_like(wanted, found) else ():
                for key in (None, None), *((parameter, core(nodes[0])) for parameter, nodes in choices.items()):
                    index.setdefault(key, []).append(found)
        return index


def _as_in(built: Node, node: Node) -> Node:
    """A graph's products have three axes, and are reshaped. One matches before that, with its operands as written."""
    return beneath_reshapes(built) if node.kind == "contract" else built


def several(results: Any) -> Sequence[Any]:
    return results if isinstance(results, (tuple, list)) else [results]


def results_of(function: Callable[..., Any], arguments: Sequence[Node]) -> tuple[Node, ...]:
    with tracing(REFERENCE):
        return tuple(asarray(x).node for x in several(function(*map(as_tensor, arguments))))
