"""The derivative of each elementwise operation, as tensor code. 16-bit floats are worked on in float32."""

from __future__ import annotations

import cmath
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
from .nodes import Cotangents, convert, cotangent_dtype, is_constant, total, widen

Pull = Callable[..., Tensor]
"""From the result's cotangent g, the result y and the operands, to one operand's cotangent."""


def _is_ordinary(x: Tensor) -> bool:
    """Whether it is known to be finite and not zero, so that a plain operation keeps the zeros of the other operand."""
    return x.node.kind == "constant" and x.node.value != 0 and cmath.isfinite(x.node.value)


def _times(g: Tensor, slope: Tensor, op: str = "strong_multiply") -> Tensor:
    if is_constant(g.node, 1):
        return conj(slope)
    return apply("multiply" if _is_ordinary(g) or _is_ordinary(slope) else op, g, conj(slope))


def _over(g: Tensor, run: Tensor) -> Tensor:
    return apply("divide" if _is_ordinary(g) or _is_ordinary(run) else "strong_divide", g, conj(run))


def _slope(slope: Callable[..., Tensor]) -> Pull:
    """For an analytic function, whose derivative is `slope(y, *operands)`."""
    return lambda g, *values: _times(g, slope(*values))


def _run(run: Callable[..., Tensor]) -> Pull:
    """For an analytic function, whose derivative is `1 / run(y, *operands)`."""
    return lambda g, *values: _over(g, run(*values))


def _same(g: Tensor, *values: Tensor) -> Tensor:
    return g


def _opposite(g: Tensor, *values: Tensor) -> Tensor:
    return -g


def _overflowing(slope: Callable[..., Tensor]) -> Pull:
    """An overflow that had no effect, as in exp(-exp(x)), has none on the higher derivatives either."""

    def pull(g: Tensor, *values: Tensor) -> Tensor:
        steep = slope(*values)
        if _is_ordinary(g):
            return _times(g, steep)
        return _times(g, where(equal(g, 0) & apply("isinf", steep), 0, steep))

    return pull


def _absorbed(g: Tensor, slope: Tensor) -> Tensor:
    """For the derivatives of a backward pass. Where its cotangent was zero the slope had no say, whatever `g` is."""
    return _times(g, slope, "absorbing_multiply")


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
    return where(equal(x, 0), 0, _over(g - _times(real(_times(g, y)), conj(y)), _or_one(abs(x))))


def _over_squares(top: Tensor, a: Tensor, b: Tensor) -> Tensor:
    length = _or_one(hypot(a, b))
    return top / length / length


def _hypot_slope(y: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """a / y. Near 1 and -1 it takes a form whose own derivative does not cancel."""
    is_longer = abs(a) > abs(b)
    ratio = where(is_longer, b, 0) / _or_one(a)
    return where(is_longer, sign(a) / sqrt(1 + ratio * ratio), a / _or_one(y))


def _one_less_square(x: Tensor) -> Tensor:
    """1 - x^2, which cancels neither near 1, nor in its derivative near 0."""
    return where(abs(real(x)) < 0.5, 1 - x * x, (1 - x) * (1 + x))


def _tanh_slope(y: Tensor, x: Tensor) -> Tensor:
    """1 - y^2 cancels as y nears 1 or -1, where 1 - |y| is exp(-2 |x|) (1 + |y|)."""
    is_left = real(x) < 0
    rest = 1 + where(is_left, -y, y)
    return where(abs(real(x)) < 0.5, 1 - y * y, exp(2 * where(is_left, x, -x)) * (rest * rest))


def _tan_slope(y: Tensor, x: Tensor) -> Tensor:
    if x.dtype.kind == "f":
        return 1 + y * y
    return _tanh_slope(*(apply("complex", -imag(z), real(z)) for z in (y, x)))


def _erf_slope(y: Tensor, x: Tensor) -> Tensor:
    return exp(-(x * x)) * (2 / math.sqrt(math.pi))


def _asinh_run(y: Tensor, x: Tensor) -> Tensor:
    return hypot(x, 1) if x.dtype.kind == "f" else cosh(y)


ANALYTIC: dict[str, tuple[Pull | None, ...]] = {
    "add": (_same, _same),
    "subtract": (_same, _opposite),
    "negative": (_opposite,),
    "multiply": (_slope(lambda y, a, b: b), _slope(lambda y, a, b: a)),
    "divide": (_run(lambda y, a, b: b), lambda g, y, a, b: -_times(_over(g, b), y)),
    **dict.fromkeys(
        ("strong_multiply", "absorbing_multiply"),
        (lambda g, y, a, b: _absorbed(g, b), lambda g, y, a, b: _absorbed(g, a)),
    ),
    "strong_divide": (_run(lambda y, a, b: b), lambda g, y, a, b: -_absorbed(_over(g, b), y)),
    "fma": (_slope(lambda y, a, b, c: b), _slope(lambda y, a, b, c: a), _same),
    "pow": (_slope(_pow_base), _slope(_pow_exponent)),
    "sqrt": (_run(lambda y, x: y + y),),
    "exp": (_overflowing(lambda y, x: y),),
    "expm1": (_overflowing(lambda y, x: exp(x)),),
    "log": (_run(lambda y, x: x),),
    "log1p": (_run(lambda y, x: 1 + x),),
    "log2": (_run(lambda y, x: x * math.log(2)),),
    "log10": (_run(lambda y, x: x * math.log(10)),),
    "sin": (_slope(lambda y, x: cos(x)),),
    "cos": (_slope(lambda y, x: -sin(x)),),
    "tan": (_slope(_tan_slope),),
    "asin": (_run(lambda y, x: sqrt(_one_less_square(x))),),
    "acos": (_run(lambda y, x: -sqrt(_one_less_square(x))),),
    "atan": (_run(lambda y, x: 1 + x * x),),
    "sinh": (_overflowing(lambda y, x: cosh(x)),),
    "cosh": (_overflowing(lambda y, x: sinh(x)),),
    "tanh": (_slope(_tanh_slope),),
    "asinh": (_run(_asinh_run),),
    "acosh": (_run(lambda y, x: sqrt(x - 1) * sqrt(x + 1)),),
    "atanh": (_run(lambda y, x: _one_less_square(x)),),
    "erf": (_slope(_erf_slope),),
    "erfc": (_slope(lambda y, x: -_erf_slope(y, x)),),
    "where": (None, lambda g, y, c, a, b: where(c, g, 0), lambda g, y, c, a, b: where(~c, g, 0)),
    "maximum": (lambda g, y, a, b: _share(g, a > b, a == b), lambda g, y, a, b: _share(g, b > a, a == b)),
    "minimum": (lambda g, y, a, b: _share(g, a < b, a == b), lambda g, y, a, b: _share(g, b < a, a == b)),
    **dict.fromkeys(("cast", "narrow", "materialise"), (_same,)),
}
"""The operations whose derivative, on complex numbers, is one complex factor."""

DERIVATIVES: dict[str, tuple[Pull | None, ...]] = {
    **ANALYTIC,
    "abs": (_slope(lambda y, x: conj(sign(x))),),
    "sign": (_sign,),
    "real": (_same,),
    "imag": (lambda g, y, x: apply("complex", 0, g),),
    "conj": (lambda g, y, x: conj(g),),
    "complex": (_same, lambda g, y, a, b: imag(g)),
    "hypot": (_slope(_hypot_slope), _slope(lambda y, a, b: _hypot_slope(y, b, a))),
    "atan2": (_slope(lambda y, a, b: _over_squares(b, a, b)), _slope(lambda y, a, b: -_over_squares(a, a, b))),
    "remainder": (_same, _slope(lambda y, a, b: -(a // b))),
    "copysign": (_slope(lambda y, a, b: sign(a) * sign(y)), None),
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
    values = [Tensor(widen(x), REFERENCE) for x in (cotangent, node, *node.args)]

    def pull(rule: Pull, operand: Node) -> Node:
        dtype = cotangent_dtype(operand.dtype)
        part = cast(expand(rule(*values).node, (), node.shape), dtype.accumulator)
        return convert(part if operand.shape == node.shape else total(part, range(len(node.shape))), dtype)

    rules = DERIVATIVES[node.op]
    return [pull(rule, arg) if rule and is_wanted else None for rule, arg, is_wanted in zip(rules, node.args, wanted)]
