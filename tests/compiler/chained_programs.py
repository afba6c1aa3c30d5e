"""Plain NumPy in which a product's result goes on into reductions and other products."""

import numpy as np

import tensorc as tc


def softmax(xp, scores):
    weights = xp.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def attention(xp, q, k, v):
    return softmax(xp, q @ k.mT * 0.25) @ v


def divided_last(xp, q, k, v, bias):
    scores = xp.where(xp.tril(xp.ones(bias.shape, bool)), q @ k.mT + bias, -np.inf)
    weights = xp.exp((scores - scores.max(-1, keepdims=True)) / 4)
    return weights @ v / weights.sum(-1, keepdims=True)


def logsumexp(xp, x, w):
    logits = x @ w / 8
    top = logits.max(-1)
    return top + xp.log(xp.exp(logits - top[..., None]).sum(-1))


def soft_minimum(xp, x, w):
    costs = abs(x @ w)
    return softmax_weighted(xp, xp.exp(costs.min(0) - costs), costs)


def softmax_weighted(xp, weights, values):
    return (weights * values).sum(0) / weights.sum(0)


def gated(xp, x, a, b):
    return x @ a / (1 + xp.exp(-(x @ a) / 8)) * (x @ b)


PROGRAMS = {
    "attention": (attention, [(2, 3, 70, 24), (2, 3, 205, 24), (2, 3, 205, 40)]),
    "causal, with a bias, and divided last": (divided_last, [(2, 128, 32)] * 3 + [(128, 128)]),
    "scaled in float64": (lambda xp, q, k, v: softmax(xp, q @ k.mT / np.sqrt(7)) @ v, [(33, 7), (150, 7), (150, 19)]),
    "no softmax": (lambda xp, q, k, v: xp.tanh(q @ k.mT) @ v, [(33, 7), (150, 7), (150, 19)]),
    "logsumexp": (logsumexp, [(50, 300), (300, 1000)]),
    "a soft minimum down the columns": (soft_minimum, [(130, 9), (9, 37)]),
    "argmin": (lambda xp, x, c, norms: (norms - 2 * (x @ c.T)).argmin(1), [(100, 30), (333, 30), (333,)]),
    "gated": (gated, [(2, 50, 300), (300, 77), (300, 77)]),
    "gated by its own half": (lambda xp, x, w: xp.tanh((x @ w)[:, :40]) * (x @ w)[:, 40:], [(50, 30), (30, 80)]),
}


def inputs(shapes, dtype=tc.float32):
    return [tc.asarray(np.random.default_rng(n).standard_normal(x), dtype=dtype) for n, x in enumerate(shapes)]


def check(function, tensors, tolerance=2e-5):
    """It is one kernel, which is returned, and within `tolerance` of the largest of NumPy's answers in float64."""
    result = function(tc, *tensors)
    (kernel,) = tc.compile(result).kernels
    expected = function(np, *(x.numpy().astype(np.float64) for x in tensors))
    np.testing.assert_allclose(
        result.numpy().astype(np.float64), expected, rtol=0, atol=tolerance * abs(expected).max()
    )
    return kernel
