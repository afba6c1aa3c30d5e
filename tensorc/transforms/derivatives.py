"""The chain rule for maps, in both directions, from the partial derivatives in their rows.

16-bit floats are worked on in float32.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence

from .. import settings
from ..ir import graph
from ..ir.builders import expand
from ..ir.graph import Node
from ..ir.ops import OPS, Linear, Partial
from ..mathlib.slopes import is_ordinary, over, times
from ..ops import elementwise as xp
from ..ops.conversion import cast
from ..runtime.devices import REFERENCE
from ..tensor.tensor import Tensor
from .nodes import Cotangents, Tangents, convert, cotangent_dtype, total, widen


def _pull(partial: Partial | Linear, g: Tensor, *values: Tensor) -> Tensor | None:
    """From the result's cotangent, the result and the operands, to one operand's cotangent."""
    if isinstance(partial, Linear):
        pulled: Tensor | None = (partial.transpose or partial.apply)(xp, g, *values)
        return pulled
    if partial.over:
        g = over(xp, g, xp.conj(partial.over(xp, *values)))
    if partial.times:
        slope = partial.times(xp, *values)
        if partial.overflows and not is_ordinary(g):
            # An overflow that had no effect, as in exp(-exp(x)), has none on the higher derivatives either.
            slope = xp.where(xp.equal(g, 0) & xp.apply("isinf", slope), 0, slope)
        g = times(xp, g, xp.conj(slope), "absorbing_multiply" if partial.absorbs else "strong_multiply")
    return -g if partial.negated else g


def _push(partial: Partial | Linear, t: Tensor, *values: Tensor) -> Tensor | None:
    """From one operand's tangent to its part of the result's. A zero slope ends it, as it would a cotangent's way."""
    if isinstance(partial, Linear):
        pushed: Tensor | None = partial.apply(xp, t, *values)
        return pushed
    if partial.over:
        t = over(xp, t, partial.over(xp, *values))
    if partial.times:
        slope = partial.times(xp, *values)
        t = xp.apply("absorbing_multiply", t, slope) if partial.absorbs else times(xp, t, slope, "absorbing_multiply")
    return -t if partial.negated else t


def _partials(node: Node) -> Sequence[Partial | Linear | None]:
    if not (partials := OPS[node.op].partials):
        raise TypeError(f"{node.op} has no derivative; give its row `partials`, or use tc.custom_vjp")
    return partials


def _as_fast_as(node: Node) -> contextlib.AbstractContextManager[object]:
    return settings.options(math="fast") if node.attr.fast else contextlib.nullcontext()


def _tensor(x: Node) -> Tensor:
    return Tensor(widen(x), REFERENCE)


def map_cotangents(node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
    """A real operand takes the real part of its cotangent."""
    (cotangent,) = cotangents
    assert cotangent is not None
    values = list(map(_tensor, (cotangent, node, *node.args)))

    def pull(partial: Partial | Linear, operand: Node) -> Node | None:
        pulled, dtype = _pull(partial, *values), cotangent_dtype(operand.dtype)
        if pulled is None:
            return None
        part = cast(expand(pulled.node, (), node.shape), dtype.accumulator)
        return convert(part if operand.shape == node.shape else total(part, range(len(node.shape))), dtype)

    with _as_fast_as(node):
        rules = zip(_partials(node), node.args, wanted)
        return [pull(rule, arg) if rule and is_wanted else None for rule, arg, is_wanted in rules]


def map_tangents(node: Node, tangents: Tangents) -> Tangents:
    """A real result takes the real part of its tangent."""
    values, dtype = list(map(_tensor, (node, *node.args))), cotangent_dtype(node.dtype)
    with _as_fast_as(node):
        pushed = [_push(rule, _tensor(t), *values) for rule, t in zip(_partials(node), tangents) if rule and t]
    parts = [cast(expand(x.node, (), node.shape), dtype.accumulator) for x in pushed if x is not None]
    if not parts:
        return [None]
    return [convert(functools.reduce(functools.partial(graph.elementwise, "add", fast=node.attr.fast), parts), dtype)]
