"""The real math functions: their error over the whole range, and their special values."""

import mpmath
import numpy as np
import pytest
from scalar_evaluator import assert_same, assert_within, exact_answer, needs_long_double, numpy_answer, run

from tensorc.ir.dtypes import as_dtype, round_to
from tensorc.ir.ops import OPS
from tools.floats import WIDER, any_floats, combinations, edge_values, sweep, ulps

pytestmark = needs_long_double

ULPS = {
    **dict.fromkeys(("log", "log1p", "pow"), 1),
    **dict.fromkeys(("log2", "log10", "hypot"), 1.5),
    **dict.fromkeys(("exp", "expm1", "sin", "cos", "acos", "atan", "atan2"), 2),
    **dict.fromkeys(("erf", "tanh", "sinh", "cosh", "asin", "asinh", "acosh", "atanh"), 3),
    **dict.fromkeys(("tan", "erfc"), 4),
}
SAMPLES = {"float32": 80_000, "float64": 16_000}
each_dtype = pytest.mark.parametrize("dtype", SAMPLES)


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def exact_erf(op, x):
    with mpmath.workprec(80):
        values = [getattr(mpmath, op)(float(value)) for value in np.clip(x, -30, 30)]
        return np.array([WIDER[x.dtype.name](mpmath.nstr(value, 25)) for value in values])


def test_every_function_has_a_bound():
    assert set(ULPS) == {op.name for op in OPS.values() if op.libm}


@each_dtype
@pytest.mark.parametrize("op", ULPS)
def test_error_over_the_whole_range(op, dtype, rng):
    operands = [sweep(rng, dtype, 4000 if "erf" in op else SAMPLES[dtype]) for _ in range(OPS[op].arity)]
    exact = exact_erf(op, *operands) if "erf" in op else exact_answer(op, *operands)
    assert_within(ULPS[op], ulps(run(op, *operands), exact), *operands)


@each_dtype
@pytest.mark.parametrize("op", ULPS)
def test_special_values(op, dtype):
    operands = combinations(edge_values(dtype), OPS[op].arity)
    found, exact = run(op, *operands), exact_answer(op, *operands)
    wanted = round_to(exact, as_dtype(dtype))
    special = ~np.isfinite(wanted) | (wanted == 0) | (abs(exact) == 1)
    assert_same(found[special], wanted[special], *(x[special] for x in operands))
    assert_within(ULPS[op], ulps(found, exact), *operands)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("op", [op for op in ULPS if OPS[op].arity == 1])
def test_short_floats_are_within_one_step(op, dtype):
    dtype = as_dtype(dtype)
    x = np.arange(0, 2**16, 7, dtype=np.uint16).view(dtype.dtype)
    found, wanted = run(op, x), round_to(numpy_answer(op, round_to(x, as_dtype("float64"))), dtype)
    with np.errstate(invalid="ignore"):
        both_nan = np.isnan(found) & np.isnan(wanted)
    assert np.all(both_nan | (abs(found.view(np.uint16).astype(int) - wanted.view(np.uint16)) <= 1))


@each_dtype
@pytest.mark.parametrize("op", ["exp", "expm1", "sinh", "cosh"])
def test_the_edges_of_the_range(op, dtype):
    info = np.finfo(dtype)
    edges = np.log(2) * np.array([info.maxexp, info.maxexp + 1, info.minexp, info.minexp - info.nmant - 1])
    x = (edges[:, None] * (1 + np.arange(-200, 200) * float(info.eps) / 2)).ravel().astype(dtype)
    found, exact = run(op, x), exact_answer(op, x)
    assert_within(ULPS[op], ulps(found, exact), x)
    assert np.array_equal(np.isinf(found), np.isinf(round_to(exact, as_dtype(dtype))))


@each_dtype
@pytest.mark.parametrize("op", ["sin", "cos", "tan"])
def test_arguments_next_to_multiples_of_half_pi(op, dtype):
    x = (np.arange(1, 170_000, dtype=np.longdouble) * (2 * np.arctan(np.longdouble(1)))).astype(dtype)
    x = x if dtype == "float32" else x[::10]
    assert_within(ULPS[op], ulps(run(op, x), exact_answer(op, x)), x)


@each_dtype
def test_powers_that_span_the_range(dtype, rng):
    info, count = np.finfo(dtype), SAMPLES[dtype] // 2
    base = np.concatenate([abs(any_floats(rng, dtype, count)), rng.uniform(0.5, 2, count).astype(dtype)])
    octaves = rng.uniform(info.minexp - info.nmant - 2, info.maxexp + 1, 2 * count)
    with np.errstate(divide="ignore"):
        exponent = (octaves / np.log2(base)).astype(dtype)
    assert_within(1.5, ulps(run("pow", base, exponent), exact_answer("pow", base, exponent)), base, exponent)


@each_dtype
def test_powers_that_are_floats_come_out_exactly(dtype):
    limit = 2 ** (np.finfo(dtype).nmant + 1)
    rows = [(b, n, b**n) for b in range(-300, 300) for n in range(54) if abs(b**n) <= limit]
    rows += [(b * b, 0.5, b) for b in range(4000)] + [(2, n, 2.0**n) for n in range(-149, 128)]
    base, exponent, wanted = np.array(rows, dtype).T
    assert_same(run("pow", base, exponent), wanted, base, exponent)


@each_dtype
@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 4, 5, -1, -2, 0.5, 2.5])
def test_constant_exponents(exponent, dtype, rng):
    x = np.concatenate([edge_values(dtype), sweep(rng, dtype, 2000)])
    exact = exact_answer("pow", x, np.full_like(x, exponent))
    assert_within(3, ulps(run("pow", x, x.dtype.type(exponent)), exact), x)


@each_dtype
def test_logarithms_of_powers_of_their_base_are_whole(dtype):
    info = np.finfo(dtype)
    twos, tens = np.arange(info.minexp - info.nmant, info.maxexp), np.arange(23)
    assert_same(run("log2", np.ldexp(np.ones(1, dtype), twos)), twos.astype(dtype))
    assert_same(run("log10", (10.0**tens).astype(dtype)), tens.astype(dtype))


@each_dtype
@pytest.mark.parametrize("op", ["sin", "cos", "tanh", "erf"])
def test_bounded_functions_never_pass_one(op, dtype):
    assert abs(run(op, np.linspace(-22, 22, SAMPLES[dtype], dtype=dtype))).max() <= 1


@pytest.mark.parametrize("op", ["exp", "log", "tanh", "sin", "cos", "divide"])
def test_fast_functions_are_the_precise_ones_unless_a_renderer_knows_better(op, rng):
    operands = [sweep(rng, "float32", 800) for _ in range(OPS[op].arity)]
    assert_same(run(op, *operands, fast=True), run(op, *operands))
