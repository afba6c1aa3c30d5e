"""`rewrite`: a pass written as two functions of tensors.

The pattern is traced once on stand-ins, which gives its outline. Wherever a graph has that outline, the pattern is
run again on the nodes that its parameters would be, and it matches if that builds the very same expression.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from ..control.calls import callee
from ..ir.dtypes import DType, bool_, complex64, float32, int32
from ..ir.graph import Graph
from ..ir.index import Shape
from ..ir.target import Target
from ..ir.walk import walk
from ..ops.operands import MixedDevices, as_shape, common_device
from ..passes.manager import remark
from ..registry import PHASES, Suggester, Suggestion, phases_of, require_suggester
from ..tensor import context
from ..tensor.checks import report
from ..tensor.tensor import Tensor, wrap
from ..tracing import pytree
from ..tracing.trace import tracing
from ..transforms import printing
from .graph_passes import NO_OTHER_ARRAYS
from .matching import core
from .rewriter import rewritten
from .search import UNFIT, Outline, Parts, Search, results_of

_STAND_IN_SHAPES: tuple[Shape, ...] = ((6, 6), (6, 6, 6), (6, 6, 6, 6), (6,))
_MOST_MIXTURES = 64
_unnamed = itertools.count(1)


def rewrite(
    pattern: Callable[..., Any],
    replacement: Callable[..., Any],
    *,
    name: str | None = None,
    when: Callable[..., bool] | None = None,
    shapes: Sequence[Sequence[int]] | None = None,
    phase: str = "program",
    once: bool = False,
) -> Rule:
    """A pass that computes `replacement(...)` wherever a graph has `pattern(...)`, to give to `register_suggester`.

    Each parameter stands for any tensor, and operands that commute match in either order. `when` takes the same
    tensors, and may refuse a match by their shapes and dtypes, or by the value of a constant; if it reads any other
    value, there is no match. The replacement keeps the shape and the dtype. Both may return a tuple of several
    tensors. A pattern that needs certain sizes, as a reshape does, is given `shapes`: one for each parameter that it
    can be built from. It matches at others too. With `once`, it does not match what its replacement has built.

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
    rule = Rule(pattern, replacement, name, when, shapes)
    rule.phase, rule.once = phase, once
    if any(PHASES.get(each, Graph) is not Graph for each in phases_of(rule)):
        choices = ", ".join(each for each, subject in PHASES.items() if subject is Graph)
        raise ValueError(f"rewrite: the phase {phase!r} changes no graph; those that do are {choices}")
    require_suggester(rule)
    return rule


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
        self.name, self.pattern, self.arity = name, pattern, len(positional(pattern))
        self.shapes = None if shapes is None else [as_shape("rewrite", shape) for shape in shapes]
        if self.shapes is not None and len(self.shapes) != self.arity:
            raise ValueError(f"rewrite: the pattern has {self.arity} parameters, and there are the shapes {shapes}")
        guesses = [[shape] * self.arity for shape in _STAND_IN_SHAPES]
        outlines = _outlines(pattern, guesses if self.shapes is None else [self.shapes])
        self._parts = Parts(pattern, replacement, when, positional(pattern), _distinct(outlines))
        self.dtypes = [[x.dtype for x in parameters] for parameters, _ in outlines]
        """Some that the pattern takes, for each parameter."""

    def __repr__(self) -> str:
        return f"<rewrite {self.name!r}>"

    def suggest(self, subject: Graph, target: Target) -> Iterator[Suggestion]:
        def change() -> Graph:
            changed = rewritten(subject, search := Search(self._parts), self.once)
            for line in search.misses.lines():
                remark(line)
            return changed

        yield Suggestion("replace its pattern", change)

    def applied_to(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function` with the rule applied to its results as they are built, so `tc.grad` sees the replacement."""

        @functools.wraps(function)
        def with_rule(*args: Any, **keywords: Any) -> Any:
            given = [x for x in pytree.reachable((args, keywords)) if type(x) is Tensor]
            with tracing(device := common_device(self.name, given)) as checks:
                leaves, structure = pytree.flatten(callee(function)(*args, **keywords))
            built = Graph(tuple(x.node for x in leaves if type(x) is Tensor))
            changed = rewritten(built, search := Search(self._parts), self.once, {x.node for x in given})
            if changed == built:
                lines = f"{self.name!r} changes nothing in this function", *search.misses.lines()
                warnings.warn("; ".join(lines), RuntimeWarning, stacklevel=2)
            nodes = iter(changed.outputs)
            leaves = [wrap(next(nodes), x.device) if type(x) is Tensor else x for x in leaves]
            report(checks.code(), checks.errors, device, [x for x in leaves if type(x) is Tensor])
            printing.pass_on(printing.logged(checks), device)
            return pytree.unflatten(structure, leaves)

        return with_rule


def positional(function: Callable[..., Any]) -> list[str]:
    """The names of the parameters that a call must give."""
    kinds = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return [x.name for x in inspect.signature(function).parameters.values() if x.kind in kinds and x.default is x.empty]


def _outlines(pattern: Callable[..., Any], guesses: list[list[Shape]]) -> list[Outline]:
    """One for each kind of dtype that the pattern takes."""
    count, failures = len(guesses[0]), list[Exception]()

    def traced(dtypes: Sequence[DType]) -> list[Outline]:
        for shapes in guesses:
            parameters = list(map(context.placeholder, shapes, dtypes))
            try:
                return [Outline(parameters, results_of(pattern, parameters))]
            except MixedDevices:
                raise ValueError(f"rewrite: a pattern {NO_OTHER_ARRAYS}") from None
            except UNFIT as error:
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
    for parameters, results in found:
        inputs = {node for node in walk(results) if node.kind == "input"}
        if not inputs <= set(parameters):
            raise ValueError(f"rewrite: a pattern {NO_OTHER_ARRAYS}")
        computes = all(x not in parameters for x in (map(core, results) if len(results) > 1 else results))
        if inputs == set(parameters) and computes and len(set(map(core, results))) == len(results):
            usable.append(Outline(parameters, results))
    if not usable:
        raise ValueError(
            "rewrite: a pattern must compute something else in each result, and use each of its parameters"
        )
    return usable


def _distinct(outlines: Sequence[Outline]) -> list[Outline]:
    """Those of different dtypes often have the same operations."""

    def operations(outline: Outline) -> Hashable:
        nodes = [x for x in walk([*outline.parameters, *outline.results]) if core(x) is x]
        return tuple((x.op, *(nodes.index(core(arg)) for arg in x.args)) for x in nodes)

    return list({operations(each): each for each in reversed(outlines)}.values())[::-1]
