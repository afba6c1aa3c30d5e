"""`tc.nn` against the textbook formulas in float64."""

import math

import numpy as np
import pytest
from api_checks import assert_same, sample

import tensorc as tc

X = sample((3, 5, 8))


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def normalised(x, axis=-1):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5)


FORMULAS = [
    (tc.nn.relu, lambda x: np.maximum(x, 0)),
    (tc.nn.sigmoid, lambda x: 1 / (1 + np.exp(-x))),
    (tc.nn.silu, lambda x: x / (1 + np.exp(-x))),
    (tc.nn.gelu, lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2)))),
    (lambda x: tc.nn.gelu(x, True), lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))),
    (tc.nn.softmax, softmax),
    (lambda x: tc.nn.softmax(x, axis=0), lambda x: softmax(x, 0)),
    (tc.nn.log_softmax, lambda x: np.log(softmax(x))),
    (tc.nn.layer_norm, normalised),
    (lambda x: tc.nn.layer_norm(x, X[0, 0], X[0, 1]), lambda x: normalised(x) * X[0, 0] + X[0, 1]),
    (lambda x: tc.nn.layer_norm(x, X[0, :, 0], axis=1), lambda x: normalised(x, 1) * X[0, :, :1]),
    (lambda x: tc.nn.layer_norm(x, X[0], axis=(1, 2)), lambda x: normalised(x, (1, 2)) * X[0]),
    (lambda x: tc.nn.rms_norm(x, X[0, 0], eps=1), lambda x: x / np.sqrt((x * x).mean(-1, keepdims=True) + 1) * X[0, 0]),
    (lambda x: tc.nn.attention(x, x[0], x), lambda x: softmax(x @ x[0].T / math.sqrt(8)) @ x),
]


@pytest.mark.parametrize(("function", "formula"), FORMULAS)
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_formulas(function, formula, dtype):
    x = X.astype(dtype)
    assert_same(function(tc.asarray(x)), formula(x.astype(np.float64)).astype(dtype), slack=2)


def test_extreme_inputs():
    x = tc.asarray(np.float32([-np.inf, -1000, -100, 1000]))
    assert_same(tc.nn.softmax(x), np.float32([0, 0, 0, 1]))
    assert_same(tc.nn.log_softmax(x), np.float32([-np.inf, -2000, -1100, 0]))
    assert_same(tc.nn.sigmoid(x), np.float32([0, 0, math.exp(-100), 1]))
    assert_same(tc.nn.gelu(x[1:], approximate=True), np.float32([0, 0, 1000]))
    assert tc.nn.softmax(tc.ones((2, 0))).shape == (2, 0)


def test_16_bit_intermediates_do_not_overflow():
    x = tc.asarray(np.float16([[300, -300], [-300, 300]]))
    assert tc.nn.layer_norm(x).tolist() == tc.nn.rms_norm(x).tolist() == [[1, -1], [-1, 1]]
    assert tc.nn.attention(x, x, x).tolist() == x.tolist()


def test_attention_masks():
    q, k, v = X[:, :4], X[::-1], X[:, :, :3]
    allowed = np.tril(np.ones((4, 5), bool))
    bias = np.where(allowed, 0, -np.inf)
    want = softmax(q @ k.mT * 0.1 + bias) @ v
    for keywords in ({"causal": True}, {"mask": allowed}, {"mask": bias}):
        assert_same(tc.nn.attention(q, k, v, scale=0.1, **keywords), want, slack=4)
    assert not tc.nn.attention(q, k, v, np.zeros(5, bool)).any()


def test_errors_name_the_shapes():
    with pytest.raises(ValueError, match=r"\(7,\) .* \(3, 5, 8\)"):
        tc.nn.layer_norm(X, np.ones(7))
    with pytest.raises(ValueError, match=r"q \(3, 5, 8\), k \(3, 5, 2\)"):
        tc.nn.attention(X, X[..., :2], X)
    with pytest.raises(TypeError, match="mask is bool"):
        tc.nn.attention(X, X, X, np.ones(5, int))
