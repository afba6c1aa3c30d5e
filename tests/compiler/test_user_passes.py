"""Rules and suggesters of a user's own."""

import numpy as np
import pytest

import tensorc as tc
from tensorc import registry

VALUES = np.array([[1e-20, 0.5], [2.0, 3.0]], np.float32)


@pytest.fixture
def register():
    names = []

    def add(suggester):
        names.append(tc.register_suggester(suggester).name)

    yield add
    for name in names:
        tc.unregister_suggester(name)


def log1p_rule(**keywords):
    return tc.rewrite(lambda x: tc.log(1 + x), lambda x: tc.log1p(x), name="log1p", **keywords)


def test_the_built_in_passes_are_registered_like_any_other():
    names = {each.name for phase in registry.PHASES for each in registry.suggesters(phase, frozenset())}
    assert names >= {"algebra", "view_folding", "contraction", "tensor_core", "tiling", "vectorising", "staging"}


def test_a_rule_changes_the_result_until_it_is_disabled_or_unregistered():
    function = tc.jit(lambda x: tc.log(x + 1))
    assert function(VALUES)[0, 0].item() == 0
    tc.register_suggester(log1p_rule())
    try:
        assert function(VALUES)[0, 0].item() == VALUES[0, 0]
        with tc.options(disable=["log1p"]):
            assert function(VALUES)[0, 0].item() == 0
    finally:
        tc.unregister_suggester("log1p")
    assert function(VALUES)[0, 0].item() == 0


@pytest.mark.parametrize("dtype", [tc.float16, tc.float64, tc.int32, tc.complex64])
def test_a_rule_matches_any_dtype_and_shape_but_no_other_constant(register, dtype):
    register(log1p_rule())
    x = tc.asarray(np.ones((2, 1, 3)), dtype=dtype)
    assert "log1p" in tc.compile(tc.sin(tc.log(1 + x * x))).applied
    assert "log1p" not in tc.compile(tc.log(2 + x), tc.log(1 - x), tc.log2(1 + x)).applied


def test_a_rule_sees_a_constant_that_has_varied(register):
    register(log1p_rule())
    for number in (2, 3):
        tc.log(tc.asarray(VALUES) + number).numpy()
    assert tc.log(tc.asarray(VALUES) + 1)[0, 0].item() == VALUES[0, 0]


def test_repeated_parameters_broadcasts_and_conditions(register):
    register(tc.rewrite(lambda a, b: a * b + a, lambda a, b: a * (b + 1), name="factor", when=lambda a, b: b.ndim == 1))
    x, y, row = tc.asarray(VALUES), tc.asarray(VALUES + 1), tc.asarray(VALUES[1])
    assert "factor" in tc.compile(x + row * x).applied
    np.testing.assert_allclose((x + row * x).numpy(), VALUES * (VALUES[1] + 1))
    assert "factor" not in tc.compile(x * row + y).applied
    assert "factor" not in tc.compile(x * y + x).applied


def test_patterns_may_hold_products_and_reductions(register):
    register(tc.rewrite(lambda a, b: tc.sum(a @ b, axis=1), lambda a, b: a @ tc.sum(b, axis=1), name="sum first"))
    a, b = np.arange(12.0).reshape(3, 4), np.arange(20.0).reshape(4, 5)
    result = tc.sum(tc.asarray(a) @ tc.asarray(b), axis=1)
    assert "sum first" in tc.compile(result).applied
    assert "sum first" not in tc.compile(tc.sum(tc.asarray(a) @ tc.asarray(b), axis=0)).applied
    np.testing.assert_array_equal(result.numpy(), (a @ b).sum(axis=1))


class Schedule(tc.Suggester):
    name = "my schedule"

    def __init__(self, **changes):
        self.changes = changes

    def suggest(self, subject, target):
        if isinstance(subject, tc.Kernel):
            yield tc.Suggestion("try it my way", lambda: subject.scheduled(**self.changes))


def test_a_subclass_changes_a_schedule(register):
    register(Schedule(unroll=2))
    values = np.arange(1001, dtype=np.float32)
    result = tc.asarray(values) * 2
    program = tc.compile(result)
    assert "my schedule" in program.applied
    assert program.kernels[0].schedule.unroll == 2
    np.testing.assert_array_equal(result.numpy(), values * 2)


@pytest.mark.parametrize(
    ("suggester", "message"),
    [
        (Schedule(lanes=3), "my schedule.*powers of two"),
        (tc.rewrite(tc.exp, lambda x: tc.sum(x), name="shrinks"), r"shrinks.*float32\[2, 2\] with a float32\[\]"),
        (tc.rewrite(tc.exp, lambda x: tc.exp(x / 2) ** 2, name="grows"), "grows.*never settled"),
        (tc.rewrite(tc.exp, lambda x: 1 / 0, name="raises"), "raises.*ZeroDivisionError"),
    ],
)
def test_a_faulty_pass_is_named(register, suggester, message):
    register(suggester)
    with pytest.raises(tc.SuggesterError, match=message):
        tc.exp(tc.asarray(VALUES)).numpy()


def test_a_pattern_must_use_its_parameters():
    with pytest.raises(ValueError, match="use each of its parameters"):
        tc.rewrite(lambda x, y: tc.exp(x), lambda x, y: y, name="loose")


def test_algebra_keeps_signed_zeros_and_nan(device):
    values = np.array([-0.0, 0.0, np.nan, np.inf, 2.0], np.float32)
    for function in (
        lambda x: x + 0,
        lambda x: x - 0,
        lambda x: x * 1,
        lambda x: x * 0,
        lambda x: x - x,
        lambda x: 0 - x,
    ):
        with np.errstate(invalid="ignore"):
            expected = function(values)
        result = function(tc.asarray(values)).numpy()
        np.testing.assert_array_equal(result, expected)
        np.testing.assert_array_equal(np.signbit(result[:2]), np.signbit(expected[:2]))


def test_each_simplification_is_named_when_it_applies():
    x, y = tc.asarray(VALUES), tc.asarray(VALUES + 1)
    assert "algebra" in tc.compile(tc.exp(x * 1) * (tc.ones((), dtype=tc.float32) + 2)).applied
    assert "common_subexpressions" in tc.compile(tc.exp(x + y) * tc.exp(y + x)).applied
    assert tc.compile(x.T.reshape(4).reshape(2, 2).T).kernels == []
    assert not {"algebra", "common_subexpressions", "view_folding"} & set(tc.compile(x + y).applied)


def test_a_faulty_renderer_is_named(monkeypatch):
    monkeypatch.setattr(registry, "_renderers", dict(registry._renderers))
    with pytest.raises(TypeError, match="an instance of a Renderer subclass"):
        tc.register_renderer("mine", object())
    with pytest.raises(ValueError, match="without a colon"):
        tc.register_renderer("mine:2", "no_such_module:renderer")
    tc.register_renderer("mine", "no_such_module:renderer")
    with pytest.raises(tc.DeviceError, match=r"'mine'.*no_such_module"):
        tc.source(tc.ones(2), target="mine")
