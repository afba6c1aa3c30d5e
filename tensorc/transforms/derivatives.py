"""The chain rule for maps, from the partial derivatives in their rows. 16-bit floats are worked on in float32."""

from __future__ import annotations

from collections.abc import Sequence

from .. import settings
from ..ir.builders import expand
from ..ir.graph import Node
from ..ir.ops import OPS, Partial, Transpose
from ..mathlib.slopes import is_ordinary, over, times
from ..ops import elementwise as xp
from ..ops.conversion import cast
from ..runtime.devices import REFERENCE
from ..tensor.tensor import Tensor
from .nodes import Cotangents, convert, cotangent_dtype, total, widen


def _pull(partial: Partial | Transpose, g: Tensor, *values: Tensor) -> Tensor | None:
    """From the result's cotangent, the result and the operands, to one operand's cotangent."""
    if isinstance(partial, Transpose):
        pulled: Tensor | None = partial.pull(xp, g, *values)
        return pulled
    if partial.over:
        g = over(xp, g, partial.over(xp, *values))
    if partial.times:
        slope = partial.times(xp, *values)
        if partial.overflows and not is_ordinary(g):
            # An overflow that had no effect, as in exp(-exp(x)), has none on the higher derivatives either.
            slope = xp.where(xp.equal(g, 0) & xp.apply("isinf", slope), 0, slope)
        g = times(xp, g, slope, "absorbing_multiply" if partial.absorbs else "strong_multiply")
    return -g if partial.negated else g


def map_cotangents(node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
    """A real operand takes the real part of its cotangent."""
    if node.attr.fast and settings.current().math != "fast":
        with settings.options(math="fast"):
            return map_cotangents(node, cotangents, wanted)
    (cotangent,), partials = cotangents, OPS[node.op].partials
    assert cotangent is not None
    if not partials:
        raise TypeError(f"{node.op} has no derivative; give its row `partials`, or use tc.custom_vjp")
    values = [Tensor(widen(x), REFERENCE) for x in (cotangent, node, *node.args)]

    def pull(partial: Partial | Transpose, operand: Node) -> Node | None:
        pulled, dtype = _pull(partial, *values), cotangent_dtype(operand.dtype)
        if pulled is None:
            return None
        part = cast(expand(pulled.node, (), node.shape), dtype.accumulator)
        return convert(part if operand.shape == node.shape else total(part, range(len(node.shape))), dtype)

    return [
        pull(rule, arg) if rule and is_wanted else None for rule, arg, is_wanted in zip(partials, node.args, wanted)
    ]
