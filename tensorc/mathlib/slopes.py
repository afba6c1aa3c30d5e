"""The partial derivatives that are too long for their rows.

They are tensor code. Tensors lie above this package, so each function is handed the elementwise functions as `xp`.
"""

from __future__ import annotations

import cmath
import math
from typing import Any, TypeAlias

Tensor: TypeAlias = Any


def is_ordinary(x: Tensor) -> bool:
    """Whether it is known to be finite and not zero, so that a plain operation keeps the zeros of the other operand."""
    return bool(x.node.kind == "constant" and x.node.value != 0 and cmath.isfinite(x.node.value))


def times(xp: Any, g: Tensor, slope: Tensor, op: str = "strong_multiply") -> Tensor:
    """g * slope, which is zero where `g` is."""
    if g.node.kind == "constant" and g.node.value == 1:
        return slope
    return xp.apply("multiply" if is_ordinary(g) or is_ordinary(slope) else op, g, slope)


def over(xp: Any, g: Tensor, run: Tensor) -> Tensor:
    """g / run, which is zero where `g` is."""
    return xp.apply("divide" if is_ordinary(g) or is_ordinary(run) else "strong_divide", g, run)


def _or_one(xp: Any, x: Tensor) -> Tensor:
    return xp.where(xp.equal(x, 0), 1, x)


def pow_base(xp: Any, y: Tensor, x: Tensor, power: Tensor) -> Tensor:
    if power.node.kind == "constant" and power.dtype.kind == "f":
        fixed = float(power.node.value)
        return power * x ** (fixed - 1) if fixed else power
    return power * xp.where(xp.equal(power, 0) & xp.equal(x, 0), 1, x) ** (power - 1)


def pow_exponent(xp: Any, y: Tensor, x: Tensor, power: Tensor) -> Tensor:
    return y * xp.log(_or_one(xp, x))


def selected(xp: Any, g: Tensor, y: Tensor, condition: Tensor, *others: Tensor) -> Tensor:
    return xp.where(condition, g, 0)


def times_i(xp: Any, g: Tensor, *values: Tensor) -> Tensor:
    return xp.apply("complex", 0, g)


def imaginary_part(xp: Any, g: Tensor, *values: Tensor) -> Tensor:
    return xp.imag(g)


def share(xp: Any, g: Tensor, wins: Tensor, ties: Tensor) -> Tensor:
    """What one operand of an extremum gets of `g`."""
    return xp.where(wins | ties, xp.where(ties, 0.5 * g, g), 0)


def sign(xp: Any, g: Tensor, y: Tensor, x: Tensor) -> Tensor | None:
    """Only what lies across the direction of a complex number turns it."""
    if x.dtype.kind == "f":
        return None
    is_zero = xp.equal(x, 0)
    across = g - times(xp, xp.real(times(xp, g, xp.conj(y))), y)
    return xp.where(is_zero, 0, over(xp, across, _or_one(xp, abs(x))))


def over_squares(xp: Any, top: Tensor, a: Tensor, b: Tensor) -> Tensor:
    length = _or_one(xp, xp.hypot(a, b))
    return top / length / length


def hypot(xp: Any, y: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """a / y. Near 1 and -1 it takes a form whose own derivative does not cancel."""
    is_longer = abs(a) > abs(b)
    ratio = xp.where(is_longer, b, 0) / _or_one(xp, a)
    return xp.where(is_longer, xp.sign(a) / xp.sqrt(1 + ratio * ratio), a / _or_one(xp, y))


def one_less_square(xp: Any, x: Tensor) -> Tensor:
    """1 - x^2, which cancels neither near 1, nor in its derivative near 0."""
    return xp.where(abs(xp.real(x)) < 0.5, 1 - x * x, (1 - x) * (1 + x))


def tanh(xp: Any, y: Tensor, x: Tensor) -> Tensor:
    """1 - y^2 cancels as y nears 1 or -1, where 1 - |y| is exp(-2 |x|) (1 + |y|)."""
    is_left = xp.real(x) < 0
    rest = 1 + xp.where(is_left, -y, y)
    return xp.where(abs(xp.real(x)) < 0.5, 1 - y * y, xp.exp(2 * xp.where(is_left, x, -x)) * (rest * rest))


def tan(xp: Any, y: Tensor, x: Tensor) -> Tensor:
    if x.dtype.kind == "f":
        return 1 + y * y
    return tanh(xp, *(xp.apply("complex", -xp.imag(z), xp.real(z)) for z in (y, x)))


def erf(xp: Any, y: Tensor, x: Tensor) -> Tensor:
    return xp.exp(-(x * x)) * (2 / math.sqrt(math.pi))


def asin_run(xp: Any, y: Tensor, x: Tensor) -> Tensor:
    """A run is the reciprocal of a slope."""
    return xp.sqrt(one_less_square(xp, x))


def asinh_run(xp: Any, y: Tensor, x: Tensor) -> Tensor:
    return xp.hypot(x, 1) if x.dtype.kind == "f" else xp.cosh(y)


def acosh_run(xp: Any, y: Tensor, x: Tensor) -> Tensor:
    return xp.sqrt(x - 1) * xp.sqrt(x + 1)
