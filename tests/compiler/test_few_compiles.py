"""A new length or number is seldom a new kernel, and a repeated expression is not planned again."""

import numpy as np
import pytest

import tensorc as tc
from tensorc.runtime import kernel_device

EXPRESSIONS = {
    "chain": lambda x: tc.tanh(x * 2 + 1),
    "differences": lambda x: x[1:] - x[:-1],
    "roll": lambda x: tc.roll(x, 1) + x,
    "variance": tc.var,
    "softmax": tc.nn.softmax,
    "cumulative sum": tc.cumsum,
    "sum of a broadcast": lambda x: tc.sum(x * tc.arange(3, dtype=tc.float32)[:, None]),
    "rows of a layer norm": lambda x: tc.nn.layer_norm(x * tc.arange(8, dtype=tc.float32)[:, None]),
}


@pytest.mark.parametrize("target", ["c", "cuda:sm_90"])
@pytest.mark.parametrize("name", EXPRESSIONS)
def test_many_lengths_share_few_sources(name, target):
    lengths = [1, 2, 3, 4, 7, 8, 9, 16, 33, 64, 65, 128, 200, 1000, 1023]
    programs = [tc.compile(EXPRESSIONS[name](tc.asarray(np.ones(n, np.float32))), target=target) for n in lengths]
    code = {"".join(command.launch.source for command in each._plan.launches()) for each in programs}
    assert len(code) <= 5


@pytest.mark.parametrize("wrap", [tc.jit, lambda function: function], ids=["jit", "lazy"])
def test_200_lengths_and_numbers_compile_at_most_5_kernels(wrap):
    function, before = wrap(lambda x, scale: tc.sum(tc.abs(x - scale)) + 17), tc.stats().compiles
    for length in range(1, 201):
        x = np.arange(length, dtype=np.float32)
        assert function(tc.asarray(x, device="cpu"), length / 4).item() == np.abs(x - length / 4).sum() + 17
    assert tc.stats().compiles - before <= 5


def test_a_number_that_happens_to_equal_another_is_no_new_kernel():
    x, before = np.arange(5.0), tc.stats().compiles
    for step in (7, 8, *range(7)):
        for _ in range(2):
            y = tc.asarray(x, device="cpu")
            assert ((y * step + 1) * 2 - y**2 / 4 + 5).tolist() == ((x * step + 1) * 2 - x**2 / 4 + 5).tolist()
            assert tc.full(3, step, device="cpu").tolist() == [step] * 3
    assert tc.stats().compiles - before <= 4


def test_lanes_divide_by_an_argument_exactly():
    for columns in (3, 41, 4093):
        rows = (1 << 17) // columns
        x, weights = np.arange(rows * columns).reshape(rows, columns) % 1009, np.arange(columns) ** 2
        assert tc.sum(tc.asarray(x, device="cpu") * weights * x[:, :1]).item() == np.sum(x * weights * x[:, :1])


def test_a_repeated_expression_reuses_its_plan_and_takes_its_new_numbers(monkeypatch):
    x = tc.asarray([1.0, 2.0, 3.0], device="cpu")

    def expression(scale, exponent):
        return (x * scale + 0.25) ** exponent

    tc.realize(expression(3.0, 2)), tc.realize(expression(4.0, 2))
    with monkeypatch.context() as patched:
        patched.setattr(kernel_device, "make_plan", None)
        assert expression(5.0, 2).tolist() == [5.25**2, 10.25**2, 15.25**2]
    assert expression(5.0, 1).tolist() == [5.25, 10.25, 15.25]
    assert expression(0.25, 1).tolist() == [0.5, 0.75, 1.0]
