"""The derivative of each elementwise operation, as tensor code. 16-bit floats are worked on in float32."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from .. import settings
from ..ir.graph import Node
from ..ir.ops import OPS
from ..ir.pieces import expand
from ..ops.conversion import cast
from ..ops.elementwise import apply, conj, cos, cosh, equal, exp, hypot, imag, log, real, sign, sin, sinh, sqrt, where
from ..runtime.devices import REFERENCE
from ..tensor.tensor import Tensor
from .activity import STEPWISE
from .backward import masked, unmasked
from .nodes import Cotangents, convert, cotangent_dtype, is_constant, total, widen

Pull = Callable[..., Tensor]
"""From the result's cotangent g, the result y and the operands, to one operand's cotangent."""


def _times(g: Tensor, slope: Tensor) -> Tensor:
    return conj(slope) if is_constant(g.node, 1) else g * conj(slope)


def _slope(slope: Callable[..., Tensor]) -> Pull:
    """For an analytic function, whose derivative is `slope(y, *operands)`."""
    return lambda g, *values: _times(g, slope(*values))


def _run(run: Callable[..., Tensor]) -> Pull:
    """For an analytic function, whose derivative is `1 / run(y, *operands)`."""
    return lambda g, *values: g / conj(run(*values))


def _same(g: Tensor, *values: Tensor) -> Tensor:
    return g


def _opposite(g: Tensor, *values: Tensor) -> Tensor:
    return -g


def _exp(g: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """An overflow that had no effect, as in 1 / (1 + exp(x)), has none on the gradient."""
    if y.dtype.kind == "c" or g.node.kind == "constant":
        return _times(g, y)
    return g * where(equal(g, 0) & equal(y, math.inf), 0, y)


def _pow_base(y: Tensor, x: Tensor, power: Tensor) -> Tensor:
    if power.node.kind == "constant" and power.dtype.kind == "f":
        fixed = float(power.node.value)
        return power * x ** (fixed - 1) if fixed else power
    return power * where(equal(power, 0) & equal(x, 0), 1, x) ** (power - 1)


def _pow_exponent(y: Tensor, x: Tensor, power: Tensor) -> Tensor:
    return y * log(where(equal(x, 0), 1, x))


def _share(g: Tensor, wins: Tensor, ties: Tensor) -> Tensor:
    return where(wins | ties, where(ties, 0.5 * g, g), 0)


def _or_one(x: Tensor) -> Tensor:
    return where(equal(x, 0), 1, x)


def _sign(g: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """Only what lies across the direction of a complex number turns it."""
    return where(equal(x, 0), 0, (g - y * real(g * conj(y))) / _or_one(abs(x)))


def _over_squares(top: Tensor, a: Tensor, b: Tensor) -> Tensor:
    length = _or_one(hypot(a, b))
    return top / length / length


def _tanh_slope(y: Tensor, x: Tensor) -> Tensor:
    return (1 - y) * (1 + y)


def _asinh_run(y: Tensor, x: Tensor) -> Tensor:
    return hypot(x, 1) if x.dtype.kind == "f" else cosh(y)


ANALYTIC: dict[str, tuple[Pull | None, ...]] = {
    "add": (_same, _same),
    "subtract": (_same, _opposite),
    "negative": (_opposite,),
    "multiply": (_slope(lambda y, a, b: b), _slope(lambda y, a, b: a)),
    "divide": (_run(lambda y, a, b: b), lambda g, y, a, b: -(g / conj(b)) * conj(y)),
    "fma": (_slope(lambda y, a, b, c: b), _slope(lambda y, a, b, c: a), _same),
    "pow": (_slope(_pow_base), _slope(_pow_exponent)),
    "sqrt": (_run(lambda y, x: y + y),),
    "exp": (_exp,),
    "expm1": (_slope(lambda y, x: exp(x)),),
    "log": (_run(lambda y, x: x),),
    "log1p": (_run(lambda y, x: 1 + x),),
    "log2": (_run(lambda y, x: x * math.log(2)),),
    "log10": (_run(lambda y, x: x * math.log(10)),),
    "sin": (_slope(lambda y, x: cos(x)),),
    "cos": (_slope(lambda y, x: -sin(x)),),
    "tan": (_slope(lambda y, x: 1 + y * y),),
    "asin": (_run(lambda y, x: sqrt((1 - x) * (1 + x))),),
    "acos": (_run(lambda y, x: -sqrt((1 - x) * (1 + x))),),
    "atan": (_run(lambda y, x: 1 + x * x),),
    "sinh": (_slope(lambda y, x: cosh(x)),),
    "cosh": (_slope(lambda y, x: sinh(x)),),
    "tanh": (_slope(_tanh_slope),),
    "asinh": (_run(_asinh_run),),
    "acosh": (_run(lambda y, x: sqrt(x - 1) * sqrt(x + 1)),),
    "atanh": (_run(lambda y, x: (1 - x) * (1 + x)),),
    "erf": (_slope(lambda y, x: exp(-(x * x)) * (2 / math.sqrt(math.pi))),),
    "where": (None, lambda g, y, c, a, b: where(c, g, 0), lambda g, y, c, a, b: where(~c, g, 0)),
    "maximum": (lambda g, y, a, b: _share(g, a > b, a == b), lambda g, y, a, b: _share(g, b > a, a == b)),
    "minimum": (lambda g, y, a, b: _share(g, a < b, a == b), lambda g, y, a, b: _share(g, b < a, a == b)),
    **dict.fromkeys(("cast", "narrow", "materialise"), (_same,)),
}
"""The operations whose derivative, on complex numbers, is one complex factor."""

DERIVATIVES: dict[str, tuple[Pull | None, ...]] = {
    **ANALYTIC,
    "abs": (lambda g, y, x: g * sign(x),),
    "sign": (_sign,),
    "real": (_same,),
    "imag": (lambda g, y, x: apply("complex", 0, g),),
    "conj": (lambda g, y, x: conj(g),),
    "complex": (_same, lambda g, y, a, b: imag(g)),
    "hypot": (lambda g, y, a, b: g * (a / _or_one(y)), lambda g, y, a, b: g * (b / _or_one(y))),
    "atan2": (lambda g, y, a, b: g * _over_squares(b, a, b), lambda g, y, a, b: -g * _over_squares(a, a, b)),
    "remainder": (_same, lambda g, y, a, b: -g * (a // b)),
    "copysign": (lambda g, y, a, b: g * (sign(a) * sign(y)), None),
    "nextafter": (_same, None),
    **{op: (None,) * OPS[op].arity for op in STEPWISE},
}
"""For each operand, its rule, or None where the derivative is zero. A real operand takes the real part."""


def map_cotangents(node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
    if node.attr.fast and settings.current().math != "fast":
        with settings.options(math="fast"):
            return map_cotangents(node, cotangents, wanted)
    (cotangent,) = cotangents
    assert cotangent is not None
    if node.op == "sign" and node.dtype.kind == "f":
        return [None]
    masks, cotangent = unmasked(cotangent)
    values = [Tensor(widen(x), REFERENCE) for x in (cotangent, node, *node.args)]

    def pull(rule: Pull, operand: Node) -> Node:
        own_masks, part = unmasked(expand(rule(*values).node, (), node.shape))
        dtype = cotangent_dtype(operand.dtype)
        part = cast(part, dtype.accumulator)
        if operand.shape != node.shape:
            return convert(total(masked(masks + own_masks, part), range(len(node.shape))), dtype)
        return masked(masks + own_masks, convert(part, dtype))

    rules = DERIVATIVES[node.op]
    return [pull(rule, arg) if rule and is_wanted else None for rule, arg, is_wanted in zip(rules, node.args, wanted)]
