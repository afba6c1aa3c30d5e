"""What renderers count on: that every operation has a formula, how wide its values are, and how long it is."""

import pytest

from tensorc import mathlib
from tensorc.ir.dtypes import ALL, complex64, float32, float64
from tensorc.ir.ops import CONVERSIONS, OPS
from tensorc.ir.scalar import variable
from tensorc.ir.walk import walk

MAPS = [op for op in OPS.values() if op.name not in (*CONVERSIONS, "where")]


def formula(op, dtype, fast=False):
    operands = [tuple(variable(f"{x}{part}", dtype.register) for part in range(dtype.parts)) for x in "abc"[: op.arity]]
    return mathlib.apply(op.name, operands, dtype, op.result_dtype(dtype), fast)


def steps(roots):
    """Every expression that `roots` reach, and those of each routine that they call."""
    for expr in walk(roots):
        yield expr
        if expr.op == "call":
            yield from steps([expr.attr.body(tuple(arg.dtype for arg in expr.args))[1]])


@pytest.mark.parametrize("dtype", ALL, ids=str)
def test_every_operation_has_a_formula_in_registers_no_wider_than_its_own(dtype):
    for op in (op for op in MAPS if dtype.kind in op.kinds):
        value, result = formula(op, dtype), op.result_dtype(dtype)
        assert [part.dtype for part in value] == [result.register] * result.parts, op.name
        widest = 64 if op.name == "multiply_high" else dtype.register.bits
        assert all(expr.dtype.bits <= widest for expr in steps(value)), op.name


def test_only_rare_inputs_go_to_the_c_library():
    every = [expr for op in MAPS for dtype in ALL if dtype.kind in op.kinds for expr in steps(formula(op, dtype))]
    calls = [expr for expr in every if expr.op == "libm"]
    assert {call.attr for call in calls} == {"sin", "cos", "tan", "fmod"}
    assert all(call.args[0].op != "constant" for call in calls)


@pytest.mark.parametrize("dtype", [float32, float64], ids=str)
def test_a_math_function_is_one_call_under_its_c_name(dtype):
    for op in (op for op in MAPS if op.libm):
        (call,) = formula(op, dtype)
        assert (call.op, call.attr.name) == ("call", op.libm)


@pytest.mark.parametrize("name", ["exp", "log", "tanh", "sin", "cos", "divide"])
def test_fast_math_names_what_hardware_may_approximate(name):
    assert formula(OPS[name], float32, fast=True)[0].attr.name == f"fast_{name}"
    assert formula(OPS[name], float64, fast=True) == formula(OPS[name], float64)


@pytest.mark.parametrize(
    ("name", "dtype", "most"),
    [("exp", float32, 18), ("tanh", float32, 20), ("erf", float32, 29), ("exp", complex64, 85)],
    ids=str,
)
def test_the_common_functions_stay_short_enough_to_be_memory_bound(name, dtype, most):
    free = ("constant", "variable", "bitcast", "call")
    assert sum(expr.op not in free for expr in set(steps(formula(OPS[name], dtype)))) <= most
