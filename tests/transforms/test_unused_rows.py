"""NaN in the rows that a program leaves out does not reach the gradients of its products."""

import numpy as np
import pytest

import tensorc as tc

RNG = np.random.default_rng(0)
X, W1, W2 = RNG.normal(size=(2, 5, 3)), RNG.normal(size=(3, 4)), RNG.normal(size=(4, 3))
VALID = np.arange(5) < 4
HOLES = np.where(VALID[:, None], X, np.nan)


def cleared(y):
    y[:, 4] = 0
    return y


def network(weights, x):
    return tc.nn.layer_norm(tc.tanh(x @ weights[0])) @ weights[1]


@pytest.mark.parametrize(
    "kept",
    [
        lambda y: y[:, :4],
        lambda y: y[:, [0, 1, 2, 3]],
        lambda y: tc.where(VALID[:, None], y, 0),
        lambda y: tc.where(VALID, tc.nn.log_softmax(y)[..., 0], 0),
        lambda y: (y * y).sum(-1)[:, :-1],
        cleared,
        lambda y: y[:, :4, 0],
        lambda y: tc.nn.log_softmax(y)[[0, 1], [1, 2], [2, 0]],
        lambda y: tc.nansum(y + HOLES, 1),
        lambda y: tc.where(np.isfinite(HOLES), y, 0),
    ],
)
@pytest.mark.parametrize("model", [network, tc.vmap(tc.vmap(network, (None, 0)), (None, 0))])
def test_rows(kept, model):
    spoiled = X.copy()
    spoiled[:, 4] = [np.nan, np.inf, 0]
    with tc.options(device="reference"):
        slopes = tc.grad(lambda weights, x: tc.sin(kept(model(weights, tc.asarray(x)))).sum())
        for got, expected in zip(slopes([W1, W2], spoiled), slopes([W1, W2], X)):
            np.testing.assert_allclose(got, expected)


def test_columns(device):
    keys = X[0].copy()
    keys[4] = np.nan
    slope = tc.grad(lambda queries: (queries @ keys.T)[:, :4].sum())(X[1])
    np.testing.assert_allclose(slope, np.tile(keys[:4].sum(0), (5, 1)))


def test_a_nan_that_is_used_stays():
    spoiled = X[0].copy()
    spoiled[1, 0] = np.nan
    slope = tc.grad(lambda w: (spoiled @ w)[:4].sum())(tc.asarray(W1, device="reference"))
    assert tc.isnan(slope).tolist() == [[True] * 4, [False] * 4, [False] * 4]


def test_an_ordinary_network_pays_nothing():
    def loss(weights, x):
        hidden = tc.nn.layer_norm(tc.nn.relu(x @ weights[0]))
        attended = tc.nn.attention(hidden, hidden, hidden, causal=True)
        return tc.take_along_axis(tc.nn.log_softmax(attended @ weights[1]), np.zeros((2, 5, 1), int)).sum()

    nodes = tc.Graph(tuple(x.node for x in tc.grad(loss)([W1, W2], tc.asarray(X)))).nodes()
    assert not any(x.kind == "reduce" and x.attr.is_guard for x in nodes)
