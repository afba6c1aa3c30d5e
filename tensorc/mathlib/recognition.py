"""Tells which operation a scalar expression came from. Expressions are interned, so building it again shows that."""

from __future__ import annotations

from ..ir.dtypes import bfloat16, float16, tfloat32
from ..ir.ops import OPS
from ..ir.scalar import Expr
from .conversions import round_to
from .operations import apply


def is_operation(op: str, x: Expr, *operands: Expr) -> bool:
    """Whether `x` is this operation of these operands, or of its own arguments, precise or fast."""
    operands = operands or x.args
    if len(operands) != OPS[op].arity or any(operand.dtype is not x.dtype for operand in operands):
        return False
    definitions = (fast for fast in (False, True) if OPS[op].definition(x.dtype, fast))
    return any(x is apply(op, [(y,) for y in operands], x.dtype, x.dtype, fast)[0] for fast in definitions)


def unrounded(x: Expr) -> Expr:
    """What it was before it was rounded to a short float, if it was."""
    inner = (*x.args[:1], *(y for arg in x.args[:1] for y in arg.args[:1]))
    pairs = ((y, dtype) for y in inner if y.dtype is x.dtype for dtype in (float16, bfloat16, tfloat32))
    found = (y for y, dtype in pairs if dtype.register is y.dtype and round_to((y,), dtype)[0] is x)
    earlier = next(found, None)
    return x if earlier is None else unrounded(earlier)


def scaled(x: Expr) -> tuple[Expr, float] | None:
    """What `x` is a constant multiple of, and which."""
    if x.op == "negative":
        return x.args[0], -1.0
    if x.op == "multiply" or is_operation("divide", x):
        for value, number in (x.args, x.args[::-1])[: 1 + (x.op == "multiply")]:
            if number.op == "constant" and number.attr != 0:
                return value, number.attr if x.op == "multiply" else 1 / number.attr
    return None
