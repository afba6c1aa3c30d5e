"""Whole NumPy programs with only their import changed."""

import pytest
from control.same_source import assert_same, under_tensorc

import tensorc as tc

pytest.importorskip("scipy.sparse")
from simulations import PROGRAMS


@pytest.mark.parametrize("run", [lambda function: function, tc.jit], ids=["plain", "jit"])
@pytest.mark.parametrize("program", PROGRAMS)
def test_a_simulation_gives_numpys_answer(program, run):
    assert_same(program, (), jitted=run(under_tensorc(program)))
