"""Turns a user's elementwise Python function into the `Function` that a scan or a reduction carries."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..ir import graph, views
from ..ir.dtypes import DType
from ..ir.graph import Function, Node
from ..ir.index import Shape
from ..ir.walk import walk
from ..ops.conversion import asarray
from ..runtime.device import Device
from ..tensor import context
from ..tensor.promotion import NUMBERS
from ..tensor.tensor import Tensor
from . import pytree
from .trace import tracing


class Layout(NamedTuple):
    """What a function takes or returns: a tensor, or a pytree of them."""

    structure: pytree.Structure
    dtypes: tuple[DType, ...]

    def __str__(self) -> str:
        return repr(pytree.unflatten(self.structure, self.dtypes))


class Traced(NamedTuple):
    parameters: list[Node]
    results: list[Node]
    layout: Layout
    """Of the results."""


class Tracer:
    """Traces functions on one position of every row, and collects what they use from outside: their captures.

    The stand-ins have the first of `shapes` that the function keeps, so that what it closes over broadcasts to them
    with the axis there or without it. The last of `shapes` is that of the rows.
    """

    def __init__(self, name: str, shapes: Sequence[Shape], device: Device) -> None:
        self._name, self._shapes, self._device = name, shapes, device
        self._captures: dict[Node, None] = {}

    def trace(
        self, role: str, function: Callable[..., Any], takes: Sequence[Layout], gives: Layout | None = None
    ) -> Traced:
        if not callable(function):
            raise TypeError(f"{self._name}: {role} must be a function, not {type(function).__name__}")
        label = f"{self._name}: {role} ({getattr(function, '__name__', type(function).__name__)})"
        failures = []
        for shape in self._shapes:
            try:
                return self._trace_at(label, function, takes, gives, shape)
            except ValueError as error:
                failures.append(error)
        raise failures[-1]

    def _trace_at(
        self, label: str, function: Callable[..., Any], takes: Sequence[Layout], gives: Layout | None, shape: Shape
    ) -> Traced:
        groups = [[context.placeholder(shape, dtype.accumulator) for dtype in layout.dtypes] for layout in takes]
        parameters = [node for group in groups for node in group]
        with tracing(self._device):
            tensors = [[Tensor(node, self._device) for node in group] for group in groups]
            leaves, structure = pytree.flatten(function(*map(pytree.unflatten, (x.structure for x in takes), tensors)))
            if gives and not _same_nesting(structure, gives.structure):
                nesting = pytree.unflatten(structure, [getattr(leaf, "dtype", leaf) for leaf in leaves])
                raise TypeError(f"{label} changes the structure: it returns {nesting!r} where {gives} is needed")
            if gives:
                leaves = _in_order_of(gives.structure, pytree.unflatten(structure, leaves))
            wanted = gives.dtypes if gives else [None] * len(leaves)
            results = [asarray(x, dtype if isinstance(x, NUMBERS) else None).node for x, dtype in zip(leaves, wanted)]
        for result, dtype in zip(results, wanted):
            if result.shape not in ((), shape):
                raise ValueError(f"{label} changes the shape: it turns operands of {shape} into {result.shape}")
            if dtype and result.dtype.accumulator is not dtype.accumulator:
                raise TypeError(f"{label} changes the dtype: it returns {result.dtype} where {dtype} is needed")
        results = [graph.cast(result, result.dtype.accumulator) for result in results]
        for node in _dependent(parameters, results):
            if node.kind == "custom_vjp":
                raise TypeError(
                    f"{label} calls {node.attr.name} inside a gradient, and a combine function cannot have a "
                    "derivative of its own; give the whole call one with tc.custom_vjp, or write it with tc.scan"
                )
            if node.args and (node.kind != "map" or node.shape != shape):
                raise ValueError(
                    f"{label} must be elementwise, and it takes a {node.op} that changes the shape or the order of "
                    "its operands; pass the entries of a vector or a matrix as a tuple of tensors"
                )
        self._captures.update(dict.fromkeys(_outside(parameters, results)))
        return Traced(parameters, results, gives or Layout(structure, tuple(result.dtype for result in results)))

    @property
    def captures(self) -> list[Node]:
        return [views.reshape(node, self._shapes[-1]) if node.shape else node for node in self._captures]

    def function(self, traced: Traced) -> Function:
        """Once every function is traced: one of them, which takes all the captures after its own parameters."""
        given = [*traced.parameters, *self._captures]
        done = {node: graph.argument(place, node.dtype) for place, node in enumerate(given)}
        for node in walk(traced.results, stop=done.__contains__):
            if node.kind == "constant" and node not in done:
                done[node] = graph.constant(node.value, node.dtype)
            elif node not in done:
                done[node] = graph.make("map", tuple(done[arg] for arg in node.args), node.attr, (), node.dtype)
        return Function(tuple(done[node] for node in given), tuple(done[node] for node in traced.results))


def _dependent(parameters: Sequence[Node], results: Sequence[Node]) -> dict[Node, None]:
    """The nodes that are computed from the parameters. None is older than they are."""
    found, first = dict.fromkeys(parameters), min(node.serial for node in parameters)
    for node in walk(results, stop=lambda node: node.serial < first):
        if any(arg in found for arg in node.args):
            found[node] = None
    return found


def _outside(parameters: Sequence[Node], results: Sequence[Node]) -> list[Node]:
    """What the function captures. Most constants count, so that a new value of one is not a new function."""
    inside = _dependent(parameters, results)
    used = [*results, *(arg for node in inside for arg in node.args)]
    exponents = {node.args[1] for node in inside if node.op == "pow"}
    stays = {node for node in used if node.kind == "constant" and (node in exponents or node.value in (0, 1))}
    return [node for node in used if node not in inside and node not in stays]


def _same_nesting(one: pytree.Structure, other: pytree.Structure) -> bool:
    """A list may stand for a tuple, and a dict's keys may come in any order."""
    if one is None or other is None:
        return one is other
    parts, wanted = (dict(zip(keys or range(len(children)), children)) for _, keys, children in (one, other))
    return parts.keys() == wanted.keys() and all(_same_nesting(parts[key], wanted[key]) for key in parts)


def _in_order_of(structure: pytree.Structure, tree: Any) -> list[Any]:
    """The leaves of a pytree that is like `structure`, in the order that it has them."""
    if structure is None:
        return [tree]
    return pytree.align(tree, structure) or []
