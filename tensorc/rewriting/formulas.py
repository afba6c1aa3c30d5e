"""Elementwise tensor code, traced once and kept as plain data, which can be compared, pickled and run anywhere."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..ir import graph
from ..ir.dtypes import DType, as_dtype
from ..ir.graph import Apply, Function, Node, Number
from ..ir.index import Shape
from ..ir.interpret import evaluate_map
from ..ir.walk import walk
from ..ops.conversion import asarray, cast
from ..ops.operands import MixedDevices
from ..runtime.devices import REFERENCE
from ..tensor import context
from ..tensor.promotion import NUMBERS
from ..tracing.trace import tracing
from .graph_passes import NO_OTHER_ARRAYS, as_tensor
from .rewriter import beneath_spreads

_STAND_IN_SHAPES = (1,), (2, 3)
"""Code that moves elements shows only at the second, and code that reads a size or a rank gives another trace there."""


class Step(NamedTuple):
    """A node of a formula. Its operands are the places of earlier steps."""

    kind: str
    attr: int | bytes | Apply
    dtype: str
    operands: tuple[int, ...] = ()


class Formula(NamedTuple):
    """Its first steps are its parameters."""

    steps: tuple[Step, ...]
    results: tuple[int, ...]

    def function(self) -> Function:
        nodes: list[Node] = []
        for kind, attr, dtype, operands in self.steps:
            nodes.append(graph.make(kind, tuple(nodes[place] for place in operands), attr, (), as_dtype(dtype)))
        parameters = tuple(node for node in nodes if node.kind == "argument")
        return Function(parameters, tuple(nodes[place] for place in self.results))


def traced(label: str, code: Callable[..., Sequence[Any]], dtype: DType, count: int) -> Formula:
    """What `code` makes of so many operands, whatever trace and options are around. A result keeps their precision."""
    first, second = (contextvars.Context().run(_traced, label, code, dtype, count, x) for x in _STAND_IN_SHAPES)
    if first != second:
        raise ValueError(f"{label} must be elementwise, and it depends on its operands' shape or on the call")
    return first


def _traced(label: str, code: Callable[..., Sequence[Any]], dtype: DType, count: int, shape: Shape) -> Formula:
    parameters = [context.placeholder(shape, dtype) for _ in range(count)]
    with tracing(REFERENCE), np.errstate(all="ignore"):
        try:
            given = code(*map(as_tensor, parameters))
            results = [asarray(x, dtype if isinstance(x, NUMBERS) else None).node for x in given]
        except MixedDevices:
            raise ValueError(f"{label} {NO_OTHER_ARRAYS}") from None
    results = [cast(x, dtype) if x.dtype.kind == dtype.kind else x for x in results]
    places = {node: place for place, node in enumerate(parameters)}
    steps = [Step("argument", place, dtype.name) for place in range(count)]
    for node in walk(results):
        if node not in places:
            places[node] = places[node.args[0]] if _only_repeats(node) else len(steps)
            steps += [] if _only_repeats(node) else [_step(label, node, [places[arg] for arg in node.args])]
    return Formula(tuple(steps), tuple(places[node] for node in results))


def _only_repeats(node: Node) -> bool:
    return node.kind == "view" and beneath_spreads(node) is not node


def _step(label: str, node: Node, operands: Sequence[int]) -> Step:
    if node.kind == "scalar" and isinstance(node.attr, Number):
        node = graph.constant(node.attr.value, node.dtype)
    if node.kind in ("input", "scalar"):
        raise ValueError(f"{label} {NO_OTHER_ARRAYS}; make that an operand")
    if node.kind not in ("map", "constant"):
        raise ValueError(f"{label} must be elementwise, and it takes a {node.label}")
    return Step(node.kind, node.attr, node.dtype.name, tuple(operands))


def evaluate(function: Function, arrays: Sequence[Any]) -> Any:
    """Its one result, on NumPy's arrays."""
    values = dict(zip(function.parameters, arrays))
    for node in walk(function.results):
        if node not in values:
            values[node] = evaluate_map(node, [values[arg] for arg in node.args]) if node.args else node.value
    return np.broadcast_to(values[function.results[0]], np.broadcast_shapes(*map(np.shape, arrays)))
