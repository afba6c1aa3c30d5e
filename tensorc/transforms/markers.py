"""The node that carries a user's own backward pass or a checkpoint, and the count of gradients that may ask for it.

A marker's arguments are the results that it passes on, the inputs that get cotangents, what the forward pass closed
over, and what the backward pass reads. Markers exist only on traced values inside a gradient, and in the bodies of
loops over such values, so no plan meets one.
"""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

from ..ir import graph
from ..ir.batching import RULES, Batch
from ..ir.builders import built_since
from ..ir.graph import Node
from ..scoped import scoped
from ..tensor import context
from .nodes import Cotangents, zeros_for

T = TypeVar("T")
KIND = "custom_vjp"


class Mode(enum.Flag):
    """How a trace may be differentiated."""

    FORWARD = enum.auto()
    REVERSE = enum.auto()
    TRANSPOSED = enum.auto()
    """It is a user's backward pass, of which forward mode takes the transpose."""


_modes: ContextVar[tuple[Mode, ...]] = ContextVar("tensorc_derivatives", default=())
"""One for each derivative that is being traced, from the outermost."""
_in_backward: ContextVar[bool] = ContextVar("tensorc_in_backward", default=False)


@dataclass(frozen=True, eq=False)
class Backward:
    """A traced backward pass: the graph from the placeholders `results` and `residuals` to `inputs`."""

    name: str
    results: tuple[Node, ...]
    """The cotangents of the marker's results."""
    inputs: tuple[Node, ...]
    """The cotangents of its inputs."""
    residuals: tuple[Node, ...] = ()

    def split(self, args: Sequence[T]) -> tuple[Sequence[T], Sequence[T], Sequence[T], Sequence[T]]:
        """The results, the inputs, the values closed over, and the residuals."""
        first, last = len(self.results), len(args) - len(self.residuals)
        middle = first + len(self.inputs)
        return args[:first], args[first:middle], args[middle:last], args[last:]


@dataclass(frozen=True, eq=False)
class Forward:
    """A checkpoint's function, which its backward pass runs again: the graph from the placeholders `inputs`."""

    results: tuple[Node, ...]
    inputs: tuple[Node, ...]

    def split(self, args: Sequence[T]) -> tuple[Sequence[T], Sequence[T], Sequence[T], Sequence[T]]:
        return args[: len(self.results)], args[len(self.results) :], (), ()


@contextlib.contextmanager
def _under(modes: tuple[Mode, ...], is_backward: bool = False) -> Iterator[None]:
    with scoped(_modes, modes), scoped(_in_backward, is_backward or _in_backward.get()):
        yield


def differentiating(mode: Mode) -> contextlib.AbstractContextManager[None]:
    """What is built in this block may be differentiated once more than what is built around it."""
    return _under((*_modes.get(), mode))


def undifferentiated() -> contextlib.AbstractContextManager[None]:
    """For code whose graph is only ever run."""
    return _under(())


def in_rule(is_backward: bool) -> contextlib.AbstractContextManager[None]:
    """For a pass of a user's rule, which takes the place of the innermost derivative."""
    *outer, own = _modes.get()
    return _under((*outer, *[Mode.TRANSPOSED] * (is_backward and Mode.FORWARD in own)), is_backward)


def is_differentiating() -> bool:
    return bool(_modes.get())


def is_in_backward() -> bool:
    return _in_backward.get()


def may_be_recorded(nodes: Sequence[Node]) -> bool:
    """A user's backward pass raises nothing, so it could not tell that a record is full."""
    return not _in_backward.get() and any(Mode.REVERSE in mode for mode in _modes.get()) and context.is_traced(nodes)


def may_be_differentiated(nodes: Sequence[Node]) -> bool:
    return is_differentiating() and context.is_traced(nodes)


def mark(rule: Backward | Forward, args: Sequence[Node]) -> Node:
    return graph.make(KIND, tuple(args), rule, (), args[0].dtype)


def pick(marker: Node, place: int) -> Node:
    """One of a marker's results, which unlike a scan's may differ in shape."""
    result = marker.args[place]
    return graph.make("pick", (marker,), place, result.shape, result.dtype)


def marker_cotangents(node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
    backward: Backward = node.attr
    if any(backward.split(wanted)[2]):
        raise TypeError(
            f"custom_vjp: {backward.name} closes over a value that is being differentiated, and its bwd gives "
            "cotangents only for arguments; pass that value as one"
        )
    given = [x or zeros_for(result) for x, result in zip(cotangents, backward.results)]
    values = dict(zip((*backward.results, *backward.residuals), (*given, *backward.split(node.args)[3])))
    return [*[None] * len(cotangents), *graph.replace(backward.inputs, values)]


def substitute(roots: Sequence[Node], values: Mapping[Node, Node]) -> list[Node]:
    """End a trace: `roots` with values for its placeholders, and without the markers that no gradient can reach."""
    done, spent = dict(values), set()
    for node in built_since(values, roots):
        if node in done or not all(arg in done for arg in node.args):
            done.setdefault(node, node)
        elif node.kind == "pick" and node.args[0] in spent:
            done[node] = done[node.args[0].args[node.attr]]
        else:
            done[node] = graph.rebuild(node, tuple([done[arg] for arg in node.args]))
            if node.kind == KIND and not may_be_differentiated(done[node].args):
                spent.add(node)
            elif node.kind == "loop":
                done[node] = stripped(done[node])
    return [done[root] for root in roots]


def stripped(loop: Node) -> Node:
    """A loop node, without the markers in its body if no gradient can reach it."""
    return loop if may_be_differentiated(loop.args) else _unmarked(loop) or loop


def _unmarked(node: Node) -> Node | None:
    if node.kind == "pick" and node.args[0].kind == KIND:
        result: Node = node.args[0].args[node.attr]
        return result
    if node.kind != "loop":
        return None
    roots = graph.Graph(node.attr.roots).rewrite(_unmarked).outputs
    plain = graph.loop(node.attr.with_roots(roots), node.args[0], node.args[1:])
    plain.origin = plain.origin or node.origin
    return plain


def _batched(batch: Batch, node: Node) -> Node:
    """The backward pass is batched too. A shared input is repeated, so that its rows' cotangents are summed."""
    if isinstance(node.attr, Forward):
        return _batched_checkpoint(batch, node)
    backward: Backward = node.attr
    results, inputs, closed, residuals = backward.split(node.args)
    varying = [slot for slot, x in zip(backward.residuals, residuals) if x in batch.done]
    slots = {x: context.placeholder(batch.shape(x), x.dtype) for x in (*backward.results, *varying)}
    inner = Batch(batch.size, slots, backward.inputs)
    batched = Backward(
        backward.name,
        tuple(slots[x] for x in backward.results),
        tuple(map(inner.rows, backward.inputs)),
        tuple(slots.get(x, x) for x in backward.residuals),
    )
    kept = [batch.done.get(x, x) for x in (*closed, *residuals)]
    return mark(batched, [*map(batch.rows, (*results, *inputs)), *kept])


def _batched_checkpoint(batch: Batch, node: Node) -> Node:
    forward: Forward = node.attr
    results, inputs, _, _ = forward.split(node.args)
    varying = [slot for slot, x in zip(forward.inputs, inputs) if x in batch.done]
    slots = {x: context.placeholder(batch.shape(x), x.dtype) for x in varying}
    inner = Batch(batch.size, slots, forward.results)
    batched = Forward(tuple(map(inner.rows, forward.results)), tuple(slots.get(x, x) for x in forward.inputs))
    return mark(batched, [*map(batch.rows, results), *(batch.done.get(x, x) for x in inputs)])


RULES[KIND] = _batched
