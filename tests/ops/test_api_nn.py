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


@pytest.mark.parametrize("mask_shape", [(4, 5), (6, 4, 5), (2, 1, 1, 5)])
def test_grouped_heads_share_their_keys(mask_shape):
    q, k, v, bias = sample((2, 6, 4, 8)), sample((2, 2, 5, 8), seed=1), sample((2, 5, 3), seed=2), sample(mask_shape)
    want = softmax(q @ k.repeat(3, -3).mT * 0.1 + bias) @ v.repeat(3, -3)
    assert_same(tc.nn.attention(q, k, v, bias, scale=0.1), want, slack=4)


def test_a_query_that_sees_no_key_has_no_gradient():
    q, k, v, seed = sample((4, 3, 8)), sample((2, 5, 8), seed=1), sample((2, 5, 2), seed=2), sample((4, 3, 2), seed=3)
    y, pullback = tc.vjp(lambda *qkv: tc.nn.attention(*qkv, np.arange(3)[:, None] != 1, scale=0.1), q, k, v)
    weights = softmax(q @ k.repeat(2, 0).mT * 0.1) * [[1], [0], [1]]
    slopes = seed @ v.repeat(2, 0).mT
    slopes = 0.1 * weights * (slopes - (weights * slopes).sum(-1, keepdims=True))
    shared = [each.reshape(2, 2, 5, -1).sum(1) for each in (slopes.mT @ q, weights.mT @ seed)]
    assert_same(pullback(seed), [slopes @ k.repeat(2, 0), *shared], slack=10)
    assert not y[:, 1].any() and not pullback(seed)[0][:, 1].any()


@pytest.mark.parametrize("target", ["c", "cuda:sm_90"])
def test_grouped_attention_and_a_cross_entropy_are_one_kernel(target):
    q, k, x, w = (tc.zeros(shape, tc.float16) for shape in [(8, 999, 64), (2, 999, 64), (999, 64), (64, 9999)])
    for call in [
        (lambda *qkv: tc.nn.attention(*qkv, causal=True), q, k, k),
        (lambda x, w, labels: tc.nn.cross_entropy(x @ w, labels), x, w, tc.arange(999)),
    ]:
        (kernel,) = tc.compile(*call, target=target).kernels
        assert kernel.bytes < 4_000_000


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_cross_entropy_and_its_gradient(dtype):
    x, labels = X.astype(dtype), np.arange(15, dtype=np.uint8).reshape(3, 5) % 8
    losses, pullback = tc.vjp(lambda x: tc.nn.cross_entropy(x, labels), x)
    probabilities, one_hot = softmax(x.astype(np.float64)), np.eye(8)[labels]
    assert_same(losses, -np.log((probabilities * one_hot).sum(-1)).astype(dtype))
    assert_same(pullback(tc.ones_like(losses))[0], (probabilities - one_hot).astype(dtype), slack=1)


@pytest.mark.parametrize("device", ["reference", "cpu", "cuda"], indirect=True)
def test_cross_entropy_at_the_extremes(device):
    x, tail = np.float32([[0, -50, -np.inf], [0, -np.inf, -np.inf], [-np.inf, 0, 0], [1e30, 1e30, 0]]), math.exp(-50)
    losses, pullback = tc.vjp(lambda x: tc.nn.cross_entropy(x, [0] * 4), x)
    assert_same(losses, np.float32([tail, 0, np.inf, math.log(2)]))
    want = np.float32([[-tail, tail, 0], [0, 0, 0], [-1, 0.5, 0.5], [-0.5, 0.5, 0]])
    assert_same(pullback(tc.ones_like(losses))[0], want)


@pytest.mark.parametrize("device", ["reference", "cpu", "cuda"], indirect=True)
@pytest.mark.parametrize("label", [8, -1, 2**32])
def test_a_label_out_of_range(label, device):
    for function in (tc.nn.cross_entropy, tc.grad(lambda *both: tc.nn.cross_entropy(*both).sum())):
        with pytest.raises(IndexError, match=r"out of (range|bounds)"):
            tc.jit(function)(X[0], np.array([0, 1, label, 2, 3])).numpy()


def test_errors_name_the_shapes():
    with pytest.raises(ValueError, match=r"\(7,\) .* \(3, 5, 8\)"):
        tc.nn.layer_norm(X, np.ones(7))
    with pytest.raises(ValueError, match=r"q \(3, 5, 8\), k \(3, 5, 2\)"):
        tc.nn.attention(X, X[..., :2], X)
    with pytest.raises(TypeError, match="mask is bool"):
        tc.nn.attention(X, X, X, np.ones(5, int))
    with pytest.raises(ValueError, match=r"3 heads of q .* 2 of k"):
        tc.nn.attention(X, X[:2], X[:2])
    with pytest.raises(ValueError, match=r"logits \(3, 5, 8\) and labels \(3,\)"):
        tc.nn.cross_entropy(X, [0, 1, 2])
    with pytest.raises(TypeError, match="integers of classes, not float64"):
        tc.nn.cross_entropy(X, X[..., 0])
