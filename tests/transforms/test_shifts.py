"""A maximum gets no slope only where the result does not depend on it."""

import numpy as np
import pytest

import tensorc as tc

X = np.random.default_rng(0).standard_normal((9, 9))


def shifted(xp, x, rate=1):
    return xp.exp((x - x.max(1, keepdims=True)) * rate)


def guarded(xp, x):
    top = x.max(1, keepdims=True)
    top = xp.where(xp.isfinite(top), top, 0)
    return xp.log(xp.exp(x - top).sum(1, keepdims=True)) + top


IDLE = [
    lambda xp, x: shifted(xp, x, 0.5) / shifted(xp, x, 0.5).sum(1, keepdims=True),
    lambda xp, x: shifted(xp, x) @ x / shifted(xp, x).sum(1, keepdims=True),
    lambda xp, x: x - x.max(1, keepdims=True) - xp.log(shifted(xp, x).sum(1, keepdims=True)),
    guarded,
]
FELT = [
    shifted,
    lambda xp, x: shifted(xp, x) / (shifted(xp, x).sum(1, keepdims=True) + 0.1),
    lambda xp, x: shifted(xp, x) / shifted(xp, x).sum(1),
    lambda xp, x: shifted(xp, x) / shifted(xp, x).sum(0, keepdims=True),
    lambda xp, x: shifted(xp, x) / shifted(xp, x, 2).sum(1, keepdims=True),
    lambda xp, x: x @ shifted(xp, x) / shifted(xp, x).sum(1, keepdims=True),
    lambda xp, x: xp.where(x > 0, shifted(xp, x), 1) / shifted(xp, x).sum(1, keepdims=True),
    lambda xp, x: guarded(xp, x) + x.max(1, keepdims=True),
]


@pytest.mark.parametrize("function", IDLE + FELT)
def test_against_differences(function):
    def loss(xp, x):
        return xp.sin(function(xp, x)).sum()

    steps = np.eye(81).reshape(81, 9, 9) * 1e-6
    expected = [(loss(np, X + step) - loss(np, X - step)) / 2e-6 for step in steps]
    gradient = tc.grad(lambda x: loss(tc, x))(tc.asarray(X, device="reference"))
    has_ties_test = any(x.op == "equal" and x.args[1].kind == "view" for x in tc.Graph((gradient.node,)).nodes())
    assert has_ties_test == (function in FELT)
    np.testing.assert_allclose(gradient.numpy().ravel(), expected, atol=1e-7)
