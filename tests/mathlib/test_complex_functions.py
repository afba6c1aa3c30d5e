"""Complex functions: their error over the whole plane, their branch cuts and their special values."""

import numpy as np
import pytest
from scalar_evaluator import assert_same, assert_within, exact_answer, needs_long_double, numpy_answer, run

from tensorc.ir.dtypes import as_dtype, round_to
from tools.floats import WIDER, combinations, edge_values, real_parts, sweep, to_complex, ulps

pytestmark = needs_long_double

INF, NAN = np.inf, np.nan
WITH_CUTS = ["sqrt", "log", "log1p", "log2", "log10", "asin", "acos", "atan", "asinh", "acosh", "atanh"]
PERIODIC = ["exp", "expm1", "sin", "cos", "tan", "sinh", "cosh", "tanh"]
SAMPLES = {"complex64": 24_000, "complex128": 4000}
each_dtype = pytest.mark.parametrize("dtype", SAMPLES)


@pytest.fixture
def rng():
    return np.random.default_rng(11)


def plane(rng, dtype):
    return to_complex(*(sweep(rng, as_dtype(dtype).real.dtype, SAMPLES[dtype]) for _ in range(2)))


def reference(op, z):
    """NumPy's log1p rounds 1 + z, so near zero this takes 2 atanh(z / (2 + z))."""
    exact = exact_answer(op, z)
    if op != "log1p":
        return exact
    wide = z.astype(exact.dtype)
    with np.errstate(all="ignore"):
        return np.where((abs(wide) < 0.5) & (z != 0), 2 * np.arctanh(wide / (2 + wide)), exact)


def assert_same_special_values(found, wanted, *operands):
    """Zeros, infinities and NaNs agree. As in C, the sign of a part that stands beside a NaN is left open."""
    found, wanted = real_parts(found), real_parts(wanted)
    open_sign = np.isnan(wanted).any(axis=0)
    for got, want in zip(np.where(open_sign, abs(found), found), np.where(open_sign, abs(wanted), wanted)):
        ordinary = np.isfinite(want) & (want != 0) & np.isclose(got, want, rtol=1e-5, atol=0)
        assert_same(np.where(ordinary, want, got), want, *operands)


@each_dtype
@pytest.mark.parametrize("op", [*WITH_CUTS, *PERIODIC, "abs", "sign"])
def test_error_over_the_whole_plane(op, dtype, rng):
    z = plane(rng, dtype)
    each_part = op not in ("expm1", "log1p", "tan", "tanh")
    assert_within(4, ulps(run(op, z), reference(op, z), each_part), z)


@each_dtype
@pytest.mark.parametrize("op", [op for op in (*WITH_CUTS, *PERIODIC, "abs", "sign") if op != "expm1"])
def test_special_values(op, dtype):
    z = edge_values(dtype)
    z = z[z != 0] if op == "log1p" else z
    if op == "acosh" and np.isnan(np.arccosh(complex(0, NAN)).imag):  # as NumPy 2.1 has it, unlike the standard
        z = z[(z.real != 0) | ~np.isnan(z.imag)]
    assert_same_special_values(run(op, z), numpy_answer(op, z), z)


@each_dtype
def test_special_values_of_expm1_are_the_array_api_standards(dtype):
    z = to_complex(*np.array([[0, INF, -INF, -INF, -INF, INF, INF, NAN, 1], [0, 0, 1, INF, NAN, INF, NAN, 0, INF]]))
    wanted = to_complex(*np.array([[0, INF, -1, -1, -1, INF, INF, NAN, NAN], [0, 0, 0, 0, 0, NAN, NAN, 0, NAN]]))
    assert_same(run("expm1", z.astype(dtype)), wanted.astype(dtype), z)


@each_dtype
@pytest.mark.parametrize("op", WITH_CUTS)
def test_both_sides_of_the_cuts_and_the_extremes_of_the_range(op, dtype):
    info = np.finfo(dtype)
    sizes = np.array([0, info.smallest_subnormal, info.tiny, 1e-20, 0.5, 1 - info.epsneg, 1, 1 + info.eps, 3, info.max])
    z = to_complex(*combinations(np.concatenate([sizes, -sizes]).astype(info.dtype), 2))
    found, exact = run(op, z), reference(op, z)
    assert_within(4, ulps(found, exact, each_part=op != "log1p"), z)
    known = (z != 0) & (abs(z) > 0.25) if op == "log1p" else slice(None)
    assert np.array_equal(np.signbit(found.imag[known]), np.signbit(exact.imag[known]))


@each_dtype
def test_the_logarithm_keeps_its_real_part_on_the_unit_circle(dtype, rng):
    z = np.exp(1j * rng.uniform(-np.pi, np.pi, 4000)).astype(dtype)
    assert_within(4, ulps(run("log", z), exact_answer("log", z), each_part=True), z)


@each_dtype
@pytest.mark.parametrize("op", ["exp", "sinh", "cosh"])
def test_a_small_sine_brings_an_overflowing_exponential_back(op, dtype, rng):
    info = np.finfo(dtype)
    octaves = rng.uniform(0, info.nmant - info.minexp - 1, 2000)
    z = to_complex((info.maxexp - 1 + octaves) * np.log(2), 2**-octaves).astype(dtype)
    found = run(op, z)
    assert np.isfinite(found.imag).all()
    assert_within(4, ulps(found, exact_answer(op, z), each_part=True), z)


@each_dtype
@pytest.mark.parametrize("op", ["multiply", "divide"])
def test_products_and_quotients(op, dtype, rng):
    a, b = plane(rng, dtype), plane(rng, dtype)
    exact = exact_answer(op, a, b)
    in_range = abs(exact) < np.finfo(dtype).max / 2
    a, b = a[in_range], b[in_range]
    assert_within(4, ulps(run(op, a, b), exact[in_range]), a, b)


@each_dtype
def test_a_subnormal_dividend_keeps_its_digits(dtype, rng):
    a = (to_complex(*rng.integers(-200, 200, (2, 500)) * 1.0) * float(np.finfo(dtype).smallest_subnormal)).astype(dtype)
    b = (to_complex(*rng.normal(size=(2, 500))) * 10 ** rng.uniform(-20, 1, 500)).astype(dtype)
    assert_within(4, ulps(run("divide", a, b), exact_answer("divide", a, b)), a, b)


@each_dtype
@pytest.mark.parametrize("op", ["multiply", "divide"])
def test_special_values_of_products_and_quotients(op, dtype):
    a, b = combinations(edge_values(dtype), 2)
    assert_same_special_values(run(op, a, b), numpy_answer(op, a, b), a, b)


@each_dtype
def test_the_error_of_a_power_grows_only_with_its_logarithm(dtype, rng):
    base, exponent = (to_complex(*rng.normal(0, 3, (2, 4000))).astype(dtype) for _ in range(2))
    exponent[::2] = np.rint(exponent[::2].real)
    errors = ulps(run("pow", base, exponent), exact_answer("pow", base, exponent))
    assert_within(4, errors / (1 + abs(exponent * np.log(base.astype(WIDER[dtype])))), base, exponent)


@each_dtype
def test_whole_powers_of_gaussian_integers_are_exact(dtype):
    base = to_complex(*combinations(np.arange(-3.0, 4), 2)).astype(dtype)
    for count in range(10):
        wanted = round_to([complex(z) ** count for z in base], as_dtype(dtype))
        assert_same(run("pow", base, np.full_like(base, count)), wanted, signed_zeros=False)
        assert_same(run("pow", base, base.dtype.type(count)), wanted, signed_zeros=False)
    for count in (-3, -99, 99):
        assert_same(run("pow", base, base.dtype.type(count)), run("pow", base, np.full_like(base, count)), base)


@each_dtype
def test_special_values_of_powers(dtype):
    """NumPy starts a negative power from 1 * base, which turns infinities into NaN; that is not copied."""
    base, exponent = combinations(edge_values(dtype), 2)
    kept = np.isfinite(base) | (exponent != -1)
    base, exponent = base[kept], exponent[kept]
    found, wanted = real_parts(run("pow", base, exponent)), real_parts(numpy_answer("pow", base, exponent))
    wrong = ~np.isclose(found, wanted, rtol=1e-5, atol=1e-5, equal_nan=True).all(axis=0)
    assert not wrong.any(), (base[wrong], exponent[wrong])
