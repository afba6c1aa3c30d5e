"""Pooling and its gradients against a loop over the windows."""

import numpy as np
import pytest
from api_checks import assert_same, sample

import tensorc as tc

X = sample((2, 3, 7, 6)).round()  # with ties


def windows(places, size, stride, padding, dilation=1):
    """Each place, and the rows and columns of its window, which may lie outside the image."""
    for place in np.ndindex(places):
        yield place, [at * step - padding + dilation * np.arange(n) for at, step, n in zip(place[2:], stride, size)]


def inside(lines, margin=0):
    return [line[(line >= -margin) & (line < size + margin)] for line, size in zip(lines, X.shape[2:])]


@pytest.mark.parametrize(
    ("size", "stride", "padding", "dilation", "ceil_mode", "places"),
    [((3, 3), (2, 2), 1, 1, False, (4, 3)), ((2, 3), (3, 2), 0, 2, True, (3, 2)), ((2, 2), (2, 2), 1, 1, True, (4, 4))],
)
def test_the_first_greatest_takes_the_gradient(size, stride, padding, dilation, ceil_mode, places):
    seed = sample((2, 3, *places), seed=1)
    want, gradient = np.zeros_like(seed), np.zeros_like(X)
    for place, lines in windows(seed.shape, size, stride, padding, dilation):
        rows, columns = inside(lines)
        first = max(((*place[:2], i, j) for i in rows for j in columns), key=X.__getitem__)
        want[place] = X[first]
        gradient[first] += seed[place]
    y, pullback = tc.vjp(lambda x: tc.nn.max_pool2d(x, size, stride, padding, dilation, ceil_mode), X)
    assert_same([y, *pullback(seed)], [want, gradient], slack=10)
    assert_same(tc.nn.max_pool2d(np.int8(X[1] - 9), size, stride, padding, dilation, ceil_mode), np.int8(want[1] - 9))


@pytest.mark.parametrize(("counts_padding", "divisor"), [(True, None), (False, None), (True, 5)])
def test_the_overhang_never_counts(counts_padding, divisor):
    seed = sample((2, 3, 4, 4), seed=1)
    want, gradient = np.zeros_like(seed), np.zeros_like(X)
    for place, lines in windows(seed.shape, (3, 3), (2, 2), 1):
        count = divisor or np.prod([len(line) for line in inside(lines, counts_padding)])
        pixels = (*place[:2], *np.ix_(*inside(lines)))
        want[place] = X[pixels].sum() / count
        gradient[pixels] += seed[place] / count
    y, pullback = tc.vjp(lambda x: tc.nn.avg_pool2d(x, 3, 2, 1, True, counts_padding, divisor), X)
    assert_same([y, *pullback(seed)], [want, gradient], slack=10)


@pytest.mark.parametrize("device", ["reference", "cpu", "cuda"], indirect=True)
def test_16_bits_and_nan(device):
    x = np.float16([[[60000, 60000, 1, np.nan], [60000, 60000, 2, 3]]])
    for pool in (tc.nn.max_pool2d, tc.nn.avg_pool2d):
        assert_same(pool(x, 2), np.float16([[[60000, np.nan]]]))


@pytest.mark.parametrize("pool", [tc.nn.max_pool2d, tc.nn.avg_pool2d])
def test_what_does_not_fit(pool):
    for arguments, message in [
        ((X[0, 0], 2), r"shape \(7, 6\)"),
        ((X, 0), "kernel_size"),
        ((X, 2, (1, 1, 1)), "stride"),
        ((X, 3, 1, 2), "more than half"),
        ((X, 7), "larger than the padded image"),
    ]:
        with pytest.raises(ValueError, match=message):
            pool(*arguments)
