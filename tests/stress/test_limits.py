"""Each limit of size or nesting can be reached, and what passes it is refused with a reason."""

import functools

import numpy as np
import pytest

import tensorc as tc


def nested(depth, leaf):
    return functools.reduce(lambda inner, _: [inner], range(depth), leaf)


def circular():
    items = [1.0]
    items.append(items)
    return items


def test_what_is_just_within_them():
    with tc.options(device="cpu"):
        assert (tc.asarray(nested(64, 1.0)) + 1).numpy().shape == (1,) * 64
        assert tc.arange(2**62)[-1].item() == 2**62 - 1
        assert tc.jit(lambda nest: nest)(nested(120, np.ones(()))) == nested(120, 1)
    assert tc.einsum(",".join("i" * 128), *[tc.asarray([1, -1], device="reference")] * 128).item() == 2


@pytest.mark.parametrize(
    ("work", "message"),
    [
        (lambda: tc.ones((1,) * 65), "at most 64 axes"),
        (lambda: tc.ones((1,) * 64)[None], "at most 64 axes"),
        (lambda: tc.arange(2**64), r"2\*\*62 elements"),
        (lambda: tc.zeros((0, 2**64)), r"2\*\*62 elements"),
        (lambda: tc.ones((2**40, 1)) * tc.ones(2**40), r"2\*\*62 elements"),
        (lambda: tc.asarray(nested(5000, 1.0)), "64 axes"),
        (lambda: tc.asarray(circular()), "hold themselves"),
        (lambda: tc.realize(circular()), "hold themselves"),
        (lambda: tc.jit(len)(nested(5000, 1.0)), "more than 128 deep"),
        (lambda: tc.grad(len)(nested(5000, 1.0)), "more than 128 deep"),
        (lambda: tc.einsum(",".join("i" * 129), *[tc.ones(2)] * 129), "at most 128 operands"),
    ],
)
def test_what_is_past_them(work, message):
    with pytest.raises(ValueError, match=message):
        work()
