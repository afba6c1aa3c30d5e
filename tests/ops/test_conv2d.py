"""Convolutions against a loop over the weight's positions, and their windows as views."""

import numpy as np
import pytest
from api_checks import assert_same, sample

import tensorc as tc


def looped(x, w, bias, stride, margins, dilation, groups):
    x = np.pad(x, [(0, 0), (0, 0), *margins])
    sizes = [(x.shape[2 + i] - (w.shape[2 + i] - 1) * dilation[i] - 1) // stride[i] + 1 for i in (0, 1)]
    y = np.zeros((len(x), len(w), *sizes)) + bias[:, None, None]
    for f, c, i, j in np.ndindex(w.shape):
        channel = f // (len(w) // groups) * w.shape[1] + c
        seen = x[:, channel, i * dilation[0] :: stride[0], j * dilation[1] :: stride[1]]
        y[:, f] += w[f, c, i, j] * seen[:, : sizes[0], : sizes[1]]
    return y


@pytest.mark.parametrize(
    ("stride", "padding", "margins", "dilation", "groups"),
    [
        ((1, 1), "valid", [(0, 0), (0, 0)], (1, 1), 1),
        ((2, 3), (1, 2), [(1, 1), (2, 2)], (1, 1), 2),
        ((1, 1), "same", [(2, 2), (0, 1)], (2, 1), 4),
        ((3, 1), 1, [(1, 1), (1, 1)], (2, 3), 1),
    ],
)
def test_options(stride, padding, margins, dilation, groups):
    x, w, bias = sample((2, 4, 7, 8)), sample((8, 4 // groups, 3, 2), seed=1), sample((8,))
    want = looped(x, w, bias, stride, margins, dilation, groups)
    assert_same(tc.nn.conv2d(x, w, bias, stride, padding, dilation, groups), want, slack=50)
    assert_same(tc.nn.conv2d(x[1], w, bias, stride, padding, dilation, groups), want[1], slack=50)


def test_one_axis():
    x, w, bias = sample((2, 4, 9)), sample((6, 2, 3), seed=1), sample((6,))
    want = looped(x[:, :, None], w[:, :, None], bias, (1, 2), [(0, 0), (3, 3)], (1, 2), 2)[:, :, 0]
    assert_same(tc.nn.conv1d(x, w, bias, 2, 3, 2, 2), want, slack=50)
    assert_same(tc.nn.conv1d(x[1], w, bias, (2,), 3, 2, 2), want[1], slack=50)
    with pytest.raises(ValueError, match="conv1d: stride is one integer"):
        tc.nn.conv1d(x, w, stride=(1, 1), groups=2)


def test_a_layer_is_one_kernel(device):
    x, w, bias = sample((2, 8, 13, 12), "float32"), sample((16, 8, 3, 3), "float32", 1), sample((16,), "float32")
    y = tc.nn.relu(tc.nn.conv2d(x, w, bias, padding=1))
    if device != "reference":
        assert len(tc.compile(y).kernels) == 1
    want = np.maximum(looped(x, w, bias, (1, 1), [(1, 1)] * 2, (1, 1), 1), 0)
    assert_same(y, want.astype(np.float32), slack=100)


def test_gradients_are_the_transposes():
    x, w, seed = sample((2, 4, 6, 5)), sample((2, 2, 3, 2), seed=1), sample((2, 2, 3, 3), seed=2)
    gradients = tc.grad(lambda x, w: (tc.nn.conv2d(x, w, None, 2, 1, 1, 2) * seed).sum(), (0, 1))(x, w)
    other_x, other_w = sample(x.shape, seed=3), sample(w.shape, seed=4)
    for gradient, direction, pair in zip(gradients, (other_x, other_w), ((other_x, w), (x, other_w))):
        want = (looped(*pair, np.zeros(2), (2, 2), [(1, 1)] * 2, (1, 1), 2) * seed).sum()
        assert_same((gradient * direction).sum(), want, slack=1000)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": 2}, "groups=2"),
        ({"stride": 0}, "stride"),
        ({"padding": -1}, "padding"),
        ({"padding": "full"}, "padding"),
        ({"padding": "same", "stride": 2}, "stride of 1"),
        ({"dilation": 3}, "larger than the padded image"),
        ({"bias": np.ones(3)}, "bias"),
    ],
)
def test_what_does_not_fit(options, message):
    with pytest.raises(ValueError, match=message):
        tc.nn.conv2d(np.ones((1, 2, 5, 5)), np.ones((4, 2, 3, 3)), **options)


def test_windows_are_one_view():
    x = tc.asarray(sample((5, 6)))
    windows = tc.sliding_window_view(x, (2, 3))
    assert (windows.node.kind, windows.node.args) == ("view", (x.node,))
