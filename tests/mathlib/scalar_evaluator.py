"""Runs scalar expressions on NumPy arrays, holding them to the language's rules."""

import operator

import numpy as np
import pytest

from tensorc import mathlib
from tensorc.ir.dtypes import as_dtype
from tensorc.ir.ops import OPS
from tensorc.ir.scalar import variable
from tools.floats import WIDER, real_parts

needs_long_double = pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="long double is only a double here")


def _halves(x):
    scaled = x * (2 ** ((np.finfo(x.dtype).nmant + 2) // 2) + 1)
    high = scaled - (scaled - x)
    return high, x - high


def _fma(a, b, c):
    """The product and the sum without error in a wider type, then rounded: twice, which very seldom shows."""
    dtype = a.dtype
    a, b, c = (x.astype(WIDER[dtype.name]) for x in (a, b, c))
    product = a * b
    total = product + c
    if dtype == np.float32:
        return total.astype(dtype)
    (a_high, a_low), (b_high, b_low), share = _halves(a), _halves(b), total - product
    lost = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    lost = lost + (product - (total - share)) + (c - share)
    return np.where(np.isfinite(lost) & (lost != 0), total + lost, total).astype(dtype)


def _modulo(a, b):
    assert np.all(b != 0), "an integer is divided by zero"
    assert a.dtype.kind == "u" or not np.any((a == np.iinfo(a.dtype).min) & (b == -1)), "a quotient overflows"
    return np.fmod(a, b)


def _shift(function):
    def shift(x, count):
        assert np.all((count >= 0) & (count < 8 * x.itemsize)), "a shift is out of range"
        return function(x, count)

    return shift


def _cast(x, dtype):
    if x.dtype.kind == "f" and dtype.kind in "iu":
        limits = np.iinfo(dtype)
        assert np.all((np.trunc(x) >= limits.min) & (x < float(limits.max + 1))), "a cast is out of range"
    return x.astype(dtype)


_MEANINGS = {
    "seldom": np.asarray,
    "below": np.less,
    "guarded": np.where,
    **{name: getattr(np, name) for name in ("add", "subtract", "multiply", "divide", "negative", "abs", "sqrt")},
    **{name: getattr(np, name) for name in ("floor", "ceil", "trunc", "rint")},
    **{name: getattr(np, name) for name in ("less", "less_equal", "equal", "not_equal")},
    **{"and": operator.and_, "or": operator.or_, "xor": operator.xor, "not": operator.invert},
    "select": np.where,
    "fma": _fma,
    "modulo": _modulo,
    "quotient": lambda a, b: (a - _modulo(a, b)) // b,
    "shift_left": _shift(operator.lshift),
    "shift_right": _shift(operator.rshift),
}


def evaluate(expr, values):
    """The value of `expr`. `values` maps its variables to arrays, and gains every value that is worked out."""
    if expr not in values:
        with np.errstate(all="ignore"):
            values[expr] = _step(expr, [evaluate(arg, values) for arg in expr.args])
        assert values[expr].dtype == expr.dtype.dtype
    return values[expr]


def _step(expr, args):
    if expr.op == "constant":
        return np.array([expr.attr], expr.dtype.dtype)
    if expr.op == "call":
        parameters, result = expr.attr.body(tuple(arg.dtype for arg in expr.args))
        return evaluate(result, dict(zip(parameters, args)))
    if expr.op == "libm":
        needed, otherwise, *operands = args
        if not needed.any():
            return otherwise
        exact = getattr(np, expr.attr)(*(x.astype(WIDER[x.dtype.name]) for x in operands))
        return np.where(needed, exact.astype(otherwise.dtype), otherwise)
    if expr.op == "cast":
        return _cast(args[0], expr.dtype.dtype)
    if expr.op == "bitcast":
        return args[0].view(expr.dtype.dtype)
    return _MEANINGS[expr.op](*args)


def _load(array, dtype, name, values):
    """An operand as a kernel has it: loaded from memory if it is an array, and a constant if it is a NumPy scalar."""
    if not isinstance(array, np.ndarray):
        return mathlib.literal(array, dtype)
    stored = np.ascontiguousarray(array).view(dtype.storage.dtype).reshape(-1, dtype.parts)
    parts = [variable(f"{name}{part}", dtype.storage.register) for part in range(dtype.parts)]
    values.update({var: stored[:, part].astype(var.dtype.dtype) for part, var in enumerate(parts)})
    return tuple(mathlib.decode(var, dtype) for var in parts)


def run(op, *operands, dtype=None, result=None, fast=False):
    """What a kernel would store for `op` of these operands."""
    dtype = as_dtype(dtype or operands[-1].dtype)
    result = as_dtype(result or OPS[op].result_dtype(dtype))
    dtypes = [as_dtype(bool) if op == "where" and place == 0 else dtype for place in range(len(operands))]
    values = {}
    loaded = [_load(*operand, values) for operand in zip(operands, dtypes, "abc")]
    value = mathlib.apply(op, loaded, dtype, result, fast)
    value = value if mathlib.is_rounded(op) else mathlib.round_to(value, result)
    length = max(np.size(operand) for operand in operands)
    parts = [np.broadcast_to(evaluate(mathlib.encode(part, result), values), length) for part in value]
    stored = np.stack(parts, axis=-1).astype(result.storage.dtype).view(result.dtype)[:, 0]
    if result.kind in "iu" or result.name in ("float16", "bfloat16", "tfloat32"):
        assert_same(evaluate(value[0], values), stored.astype(result.register.dtype), "the register is not rounded")
    return stored


def numpy_answer(op, *operands):
    with np.errstate(all="ignore"):
        return OPS[op].numpy(*operands)


def exact_answer(op, *operands):
    """NumPy's answer in the next wider type."""
    return numpy_answer(op, *(x.astype(WIDER[x.dtype.name]) for x in operands))


def assert_within(limit, errors, *operands):
    worst = np.argmax(errors)
    assert errors[worst] <= limit, f"{float(errors[worst]):.3g} ulp at {[x[worst] for x in operands]}"


def differs(found, wanted, signed_zeros=True):
    """Where two real arrays differ. All NaNs are alike."""
    if as_dtype(found.dtype).kind != "f":
        return found != wanted
    with np.errstate(invalid="ignore"):
        found, wanted = found.astype(np.float64), wanted.astype(np.float64)
    same = (found == wanted) & ((np.signbit(found) == np.signbit(wanted)) | (not signed_zeros))
    return ~(same | (np.isnan(found) & np.isnan(wanted)))


def assert_same(found, wanted, *context, signed_zeros=True):
    assert found.dtype == wanted.dtype
    wrong = differs(real_parts(found), real_parts(wanted), signed_zeros).any(axis=0)
    shown = [x[wrong][:8] if isinstance(x, np.ndarray) else x for x in context]
    assert not wrong.any(), f"{found[wrong][:8]} should be {wanted[wrong][:8]}: {shown}"
