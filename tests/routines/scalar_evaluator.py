"""Runs scalar expressions on NumPy arrays, holding them to the language's rules, and measures errors in ulps."""

import itertools
import operator

import numpy as np
import pytest

from tensorc import routines
from tensorc.ir.dtypes import as_dtype, round_to
from tensorc.ir.ops import OPS
from tensorc.ir.scalar import variable

WIDER = {"float32": np.float64, "float64": np.longdouble, "complex64": np.complex128, "complex128": np.clongdouble}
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
        return routines.literal(array, dtype)
    stored = np.ascontiguousarray(array).view(dtype.storage.dtype).reshape(-1, dtype.parts)
    parts = [variable(f"{name}{part}", dtype.storage.register) for part in range(dtype.parts)]
    values.update({var: stored[:, part].astype(var.dtype.dtype) for part, var in enumerate(parts)})
    return tuple(routines.decode(var, dtype) for var in parts)


def run(op, *operands, dtype=None, result=None, fast=False):
    """What a kernel would store for `op` of these operands."""
    dtype = as_dtype(dtype or operands[-1].dtype)
    result = as_dtype(result or OPS[op].result_dtype(dtype))
    dtypes = [as_dtype(bool) if op == "where" and place == 0 else dtype for place in range(len(operands))]
    values = {}
    loaded = [_load(*operand, values) for operand in zip(operands, dtypes, "abc")]
    value = routines.apply(op, loaded, dtype, result, fast)
    value = value if routines.is_settled(op) else routines.settle(value, result)
    length = max(np.size(operand) for operand in operands)
    parts = [np.broadcast_to(evaluate(routines.encode(part, result), values), length) for part in value]
    stored = np.stack(parts, axis=-1).astype(result.storage.dtype).view(result.dtype)[:, 0]
    if result.kind in "iu" or result.name in ("float16", "bfloat16", "tfloat32"):
        assert_same(evaluate(value[0], values), stored.astype(result.register.dtype), "the register is not settled")
    return stored


def numpy_answer(op, *operands):
    with np.errstate(all="ignore"):
        return OPS[op].numpy(*operands)


def exact_answer(op, *operands):
    """NumPy's answer in the next wider type."""
    return numpy_answer(op, *(x.astype(WIDER[x.dtype.name]) for x in operands))


def real_parts(x):
    """One row for each part."""
    return np.stack([x.real, x.imag]) if x.dtype.kind == "c" else x[None]


def ulps(found, exact, each_part=False):
    """The error in units of the last place: of a complex number's greater part, unless `each_part` stands alone.

    A wrong NaN is infinitely far off, and infinity counts as the number after the greatest finite one.
    """
    info = np.finfo(found.dtype)
    found, exact = real_parts(found.astype(exact.dtype)), real_parts(exact)
    with np.errstate(all="ignore"):
        limit = np.ldexp(exact.dtype.type(1), info.maxexp)
        found, exact = np.clip(found, -limit, limit), np.clip(exact, -limit, limit)
        size = abs(exact) if each_part else np.fmax.reduce(abs(exact), axis=0)
        exponent = np.frexp(np.clip(size, info.tiny, info.max))[1]
        error = np.ldexp(abs(found - exact), info.nmant + 1 - exponent)
    return np.where(np.isnan(found) & np.isnan(exact), 0, np.nan_to_num(error, nan=np.inf)).max(axis=0)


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


def combinations(values, count):
    """`count` arrays that hold every choice of that many `values`."""
    return list(values[np.array(list(itertools.product(range(len(values)), repeat=count))).T])


def to_complex(real, imag):
    return OPS["complex"].numpy(real, imag)


def edge_values(dtype):
    """The values of a dtype where formulas break."""
    dtype = as_dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        limits = np.iinfo(dtype.dtype)
        small = [0, 1, 2, 3, 5, 7, 8, 17, 31, 32, 33, 63, 64, 100]
        values = {*small, *(-x for x in small), limits.min, limits.min + 1, limits.max - 1, limits.max}
        return np.array(sorted(x for x in values if limits.min <= x <= limits.max), dtype.dtype)
    if dtype.kind == "c":
        return to_complex(*combinations(round_to([0, -0.0, 1, -1, 0.5, -2.5, np.inf, -np.inf, np.nan], dtype.real), 2))
    info = np.finfo(np.float16 if dtype.name == "float16" else dtype.register.dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.14, 0.4, 0.5, 1, 1.5, 2, 2.5, 3, 7, 1000, info.max, np.inf]
    return round_to([*sizes, *(-float(x) for x in sizes), np.nan], dtype)


def any_floats(rng, dtype, count):
    """Finite floats of both signs, every exponent as likely as any other."""
    values = np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)
    return np.where(np.isfinite(values), values, 1)


def sweep(rng, dtype, count):
    """Floats from the whole range, with more of them where the functions change formula or leave the range."""
    info, share = np.finfo(dtype), count // 8
    signs = rng.choice([-1, 1], share)
    stretches = [
        rng.uniform(-1, 1, share),
        rng.uniform(-4, 4, share),
        rng.uniform(-0.85, 0.85, share) * info.maxexp,
        signs * 2 ** rng.uniform(-info.nmant - 4, info.nmant + 4, share),
        signs * 2 ** rng.uniform(-6, 6, share),
        signs * (1 + rng.uniform(-1, 1, share) * 2 ** rng.uniform(-info.nmant, 0, share)),
        signs * np.rint(2 ** rng.uniform(0, info.nmant, share)) * (np.pi / 2),
    ]
    return rng.permutation(np.concatenate([any_floats(rng, dtype, share), *stretches]).astype(dtype))
