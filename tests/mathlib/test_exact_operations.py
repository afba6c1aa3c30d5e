"""The operations whose answer is NumPy's to the bit, in every dtype."""

import numpy as np
import pytest
from scalar_evaluator import assert_same, evaluate, numpy_answer, run

from tensorc import mathlib
from tensorc.ir.dtypes import ALL, as_dtype, round_to
from tensorc.ir.ops import CONVERSIONS, OPS
from tools.floats import combinations, edge_values, sweep

INTEGERS = [dtype for dtype in ALL if dtype.kind in "iu"]


def is_exact(op, dtype):
    if op.name in (*CONVERSIONS, "where", "fma") or dtype.kind not in op.kinds or op.libm:
        return False
    if op.name == "complex":
        return dtype is dtype.register
    if op.name == "nextafter":
        return dtype.name in ("float16", "float32", "float64")
    return dtype.kind != "c" or op.name not in ("multiply", "divide", "abs", "sign", "sqrt")


def operands_of(op, dtype):
    """Every choice of edge values, then random ones."""
    rng, edges = np.random.default_rng(3), combinations(edge_values(dtype), OPS[op].arity)
    if dtype.kind == "f":
        return [np.concatenate([x, round_to(sweep(rng, dtype.register.dtype, 2000), dtype)]) for x in edges]
    if dtype.kind in "iu":
        return [np.concatenate([x, np.frombuffer(rng.bytes(4000), dtype.dtype)]) for x in edges]
    return edges


def wanted_for(op, dtype, *operands):
    """bfloat16 follows float16's rules: the float32 answer, rounded. Only its sign of zero is its own."""
    widened = [x.astype(np.float32) if dtype.name == "bfloat16" and op != "sign" else x for x in operands]
    return round_to(numpy_answer(op, *widened), OPS[op].result_dtype(dtype))


@pytest.mark.parametrize("op", [op.name for op in OPS.values() if any(is_exact(op, dtype) for dtype in ALL)])
def test_numpys_answer_in_every_dtype(op):
    for dtype in (dtype for dtype in ALL if is_exact(OPS[op], dtype)):
        operands = operands_of(op, dtype)
        found, wanted = run(op, *operands, dtype=dtype), wanted_for(op, dtype, *operands)
        # Which of two equal zeros NumPy returns depends on the processor.
        assert_same(found, wanted, dtype, *operands, signed_zeros=op not in ("maximum", "minimum"))


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
@pytest.mark.parametrize("op", ["floor_divide", "remainder", "bitwise_left_shift", "bitwise_right_shift"])
def test_constant_divisors_and_shifts(op, dtype):
    x = edge_values(dtype)
    for constant in x:
        assert_same(run(op, x, constant), numpy_answer(op, x, constant), x, constant)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_powers_wrap(dtype):
    base, exponent = operands_of("pow", dtype)
    base, exponent = base[exponent >= 0], exponent[exponent >= 0]
    assert_same(run("pow", base, exponent), np.power(base, exponent), base, exponent)
    for constant in np.array([0, 1, 2, 7, 100], dtype.dtype):
        assert_same(run("pow", base, constant), np.power(base, constant), base, constant)


def test_a_negative_integer_power_is_truncated():
    base, exponent = np.array([[1, -1, -1, 2, -7], [-5, -3, -4, -1, -2]], np.int32)
    assert run("pow", base, exponent).tolist() == [1, -1, 1, 0, 0]


@pytest.mark.parametrize(("dtype", "step"), [("bfloat16", 2.0**-7), ("tfloat32", 2.0**-10)])
def test_nextafter_steps_in_the_dtype_and_not_in_its_register(dtype, step):
    x, toward = (round_to(row, as_dtype(dtype)) for row in ([1, 1, -1, 0, 1], [2, 0, -2, -1, 1]))
    assert run("nextafter", x, toward, dtype=dtype).tolist() == [1 + step, 1 - step / 2, -1 - step, -step * 2**-126, 1]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_fma_and_fast_sums_round_once(dtype):
    eps = np.finfo(dtype).eps
    a, b, c = (np.array([value], dtype) for value in (1 + eps, 1 - eps, -1))
    assert run("fma", a, b, c)[0] == -eps * eps

    dtype = as_dtype(dtype)
    a, b, c = (mathlib.literal(x[0], dtype) for x in (a, b, -c))
    product = mathlib.apply("multiply", [a, b], dtype, dtype)
    for fast, operands, wanted in [(False, [product, c], 0), (True, [product, c], -1), (True, [c, product], 1)]:
        assert evaluate(mathlib.apply("subtract", operands, dtype, dtype, fast)[0], {})[0] == wanted * eps * eps


def test_where_leaves_the_other_side_out():
    for dtype in ALL:
        yes, no = combinations(edge_values(dtype), 2)
        condition = np.arange(len(yes)) % 2 == 0
        assert_same(run("where", condition, yes, no, dtype=dtype), np.where(condition, yes, no), dtype)


@pytest.mark.parametrize(
    ("dtype", "values", "wanted"),
    [
        ("bool", (1, 1, 0), [1]),
        ("int32", (3, -4, 5), [-7]),
        ("float32", (3, 4, 5), [17]),
        ("complex64", (2j, 3 + 1j, 1), [-1, 6]),
    ],
)
def test_one_step_of_a_contraction(dtype, values, wanted):
    total = mathlib.multiply_add(*(mathlib.literal(value, as_dtype(dtype)) for value in values))
    assert [evaluate(part, {})[0] for part in total] == wanted
