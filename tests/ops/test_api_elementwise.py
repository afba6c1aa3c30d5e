"""Elementwise functions, operators and promotion, against NumPy."""

import itertools
import math
import operator

import ml_dtypes
import numpy as np
import pytest
from api_checks import DTYPES, assert_same, check, sample

import tensorc as tc

UNARY = """abs acos acosh asin asinh atan atanh bitwise_invert ceil cos cosh exp expm1 floor imag isfinite isinf isnan
log log10 log1p log2 logical_not negative positive real round sign signbit sin sinh sqrt square tan tanh trunc"""
BINARY = """add atan2 bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor copysign divide equal
floor_divide greater greater_equal hypot less less_equal logaddexp logical_and logical_or logical_xor maximum minimum
multiply nextafter not_equal remainder subtract"""
OPERATORS = "add sub mul truediv floordiv mod and_ or_ xor lshift rshift lt le gt ge eq ne"
SPECIAL = np.array([0.0, -0.0, 1.0, -1.0, 0.5, 2.0**-140, 3e38, np.inf, -np.inf, np.nan], np.float32)


@pytest.mark.parametrize("name", UNARY.split())
def test_unary_functions(name):
    for x in [*(sample((7,), dtype) for dtype in DTYPES), SPECIAL]:
        check(lambda xp, x: getattr(xp, name)(x), x)


@pytest.mark.parametrize("name", BINARY.split())
def test_binary_functions(name):
    mixed = [
        ("int8", "float16"),
        ("int32", "float32"),
        ("uint64", "int64"),
        ("bool", "uint8"),
        ("float64", "complex64"),
    ]
    for a, b in [*zip(DTYPES, DTYPES), *mixed]:
        check(lambda xp, x, y: getattr(xp, name)(x, y), sample((3, 1), a), sample((4,), b, seed=1), slack=1)
    check(lambda xp, x, y: getattr(xp, name)(x, y), SPECIAL[:, None], SPECIAL, slack=1)


@pytest.mark.parametrize("name", OPERATORS.split())
def test_operators_with_scalars_on_either_side(name):
    apply = getattr(operator, name)
    scalars = [True, 3, -1, 300, 2.5, 1j, np.float64(2), np.int16(3)]
    for dtype, scalar in itertools.product(["bool", "int8", "uint64", "float16", "float32", "complex64"], scalars):
        check(lambda xp, x, s: (apply(x, s), apply(s, x)), sample((5,), dtype), scalar, slack=1)


def test_promotion_of_every_pair():
    for a, b in itertools.product(DTYPES, DTYPES):
        assert tc.result_type(a, b) == np.result_type(a, b)
        assert tc.can_cast(a, b) == np.can_cast(a, b)


@pytest.mark.parametrize(
    ("a", "b", "result"),
    [
        (tc.bfloat16, 1.5, tc.bfloat16),
        (tc.bfloat16, tc.int8, tc.bfloat16),
        (tc.bfloat16, tc.int16, tc.float32),
        (tc.bfloat16, tc.float16, tc.float32),
        (tc.bfloat16, 1j, tc.complex64),
        (tc.tfloat32, tc.tfloat32, tc.float32),
        (tc.tfloat32, 2, tc.float32),
        (tc.tfloat32, tc.float64, tc.float64),
    ],
)
def test_promotion_of_the_dtypes_that_numpy_lacks(a, b, result):
    assert (tc.ones(2, a) + (tc.ones(2, b) if isinstance(b, tc.DType) else b)).dtype is result


def test_bfloat16_rounds_after_each_operation():
    x = sample((50,)).astype(ml_dtypes.bfloat16)
    t = tc.asarray(x)
    np.testing.assert_array_equal((t * t + t).numpy(), x * x + x)


def test_tfloat32_keeps_ten_bits_of_fraction():
    x = tc.asarray(np.float32([1 + 2**-10, 1 + 2**-11, 1 + 3 * 2**-11]))
    assert x.astype(tc.tfloat32).tolist() == [1 + 2**-10, 1.0, 1 + 2**-9]


@pytest.mark.parametrize("exponent", [2, 0.5, -1, 1, 0, 3, 2.0, -2.5])
def test_powers(exponent):
    for x in (sample((6,), "int32"), sample((6,), "complex64"), SPECIAL):
        check(lambda xp, x: x**exponent, x)
    check(lambda xp, x: exponent**x, sample((6,), "float32"))


def test_integers_compare_exactly():
    signed, unsigned = np.array([-1, 2**62, 2**62 + 1]), np.array([2**64 - 1, 2**62 + 1, 2**62 + 1], np.uint64)
    check(lambda xp, a, b: (a == b, a < b, b <= a, a != b, a < 2**70, b > -(2**70)), signed, unsigned)


def test_casts_between_every_pair():
    for a, b in itertools.product(DTYPES, DTYPES):
        check(lambda xp, x, b: xp.astype(x, b), abs(sample((6,), a)).astype(a), b)
    check(lambda xp, z: xp.astype(z, "bool"), np.array([0, 1j, np.nan]))


@pytest.mark.parametrize(
    "program",
    [
        lambda xp, x, n: xp.where(x > 0, x, 0),
        lambda xp, x, n: xp.where(n, 1.5, n),
        lambda xp, x, n: xp.where(x[:, None] > 0, 1, 2),
        lambda xp, x, n: xp.where(True, x, n),
        lambda xp, x, n: xp.clip(x, -1, 1),
        lambda xp, x, n: xp.clip(x, n, None),
        lambda xp, x, n: xp.clip(n, -1000, 2),
        lambda xp, x, n: xp.round(x, 2),
        lambda xp, x, n: xp.round(n * 9, -1),
        lambda xp, x, n: (xp.reciprocal(x), xp.reciprocal(n | 1)),
        lambda xp, x, n: xp.conj(x + 1j * n),
        lambda xp, x, n: xp.isclose(x, x * (1 + 1e-5 * n), rtol=2.5e-5),
        lambda xp, x, n: (np.arange(9) + x, x * list(range(9)), np.arange(9) < x),
        lambda xp, x, n: (-x, +x, abs(x), ~n),
    ],
)
def test_other_functions(program):
    check(program, sample((9,), "float32"), sample((9,), "int8", seed=1))


def test_erf_and_fma():
    x = sample((9,))
    assert_same(tc.erf(x), np.vectorize(math.erf)(x))
    near_one = tc.asarray(np.float32(1 + 2**-12))
    assert tc.fma(near_one, near_one, -(1 + 2**-11)).item() == 2**-24


def test_the_two_zeros_are_different_constants():
    assert [(1 / (tc.ones(()) * zero)).item() for zero in (0.0, -0.0)] == [math.inf, -math.inf]


def test_fast_math_marks_only_what_is_built_under_it():
    exact = tc.ones(3) * 2
    with tc.options(math="fast"):
        fast = exact + 1
    assert (exact.node.attr.fast, fast.node.attr.fast, (fast + 1).node.attr.fast) == (False, True, False)


def test_errors_name_both_operands():
    with pytest.raises(ValueError, match=r"add: .*\(3, 4\) and \(5,\)"):
        tc.ones((3, 4)) + tc.ones(5)
    with pytest.raises(TypeError, match="float32 and int8"):
        tc.ones(3, tc.float32) & tc.ones(3, tc.int8)
    with pytest.raises(TypeError, match="unsupported operand"):
        tc.ones(3) + None
