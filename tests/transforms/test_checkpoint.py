"""`checkpoint` changes when values are computed, and never what they are."""

import numpy as np
import pytest
from plan_memory import peak_bytes

import tensorc as tc

RANDOM = np.random.default_rng(0)
X, W = RANDOM.normal(size=(3, 4)), RANDOM.normal(size=(4, 4))


def layer(x, w):
    return tc.tanh(tc.sin(x @ w) * x)


def nested(wrap, x, w):
    return wrap(lambda x: wrap(layer)(tc.exp(x / 4), w))(x)


def with_pytrees(wrap, x, w):
    def function(tree, *, power):
        return {"y": layer(tree["x"], tree["w"][0]) ** power, "same": tree["x"], "best": tc.argmax(x), "name": "n"}

    found = wrap(function)({"x": x, "w": [w]}, power=2)
    assert found["name"] == "n"
    return found["y"] + found["same"] * found["best"]


def with_own_rules(wrap, x, w):
    return wrap(lambda x: layer(x, w) * tc.stop_gradient(x) + tc.max(x))(x + tc.max(x))


def assigning(wrap, x, w):
    def function(y):
        y[0] = tc.sin(y[1])
        return layer(y, w[tc.asarray([1, 1, 0, 3])])

    y = x * 2
    return wrap(function)(y) + y


PROGRAMS = {
    "twice": lambda wrap, x, w: wrap(layer)(wrap(layer)(x, w), w) + wrap(layer)(x, w),
    "closure": lambda wrap, x, w: wrap(lambda: layer(x, w * 2))(),
    "nested": nested,
    "pytrees": with_pytrees,
    "own rules": with_own_rules,
    "assigning": assigning,
    "of jit": lambda wrap, x, w: wrap(tc.jit(layer))(x, w),
    "in jit": lambda wrap, x, w: tc.jit(wrap(layer))(x, w),
    "in vmap": lambda wrap, x, w: tc.vmap(lambda row: wrap(layer)(row, w))(x),
    "in a loop": lambda wrap, x, w: tc.fori_loop(0, 3, lambda i, x: wrap(lambda x: layer(x, w) + i)(x), x),
    "of a loop": lambda wrap, x, w: wrap(lambda x: tc.fori_loop(0, 3, lambda _, x: layer(x, w), x))(x),
}
TRANSFORMS = {
    "grad": lambda f: tc.grad(f, (0, 1)),
    "second": lambda f: tc.grad(lambda x, w: tc.sum(tc.grad(f)(x, w) ** 2), (0, 1)),
    "vmap": lambda f: lambda x, w: tc.vmap(lambda x: tc.grad(f, (0, 1))(x, w))(tc.stack([x, x / 2])),
}


def answer(program, transform, wrap, device):
    with tc.options(device=device):
        function = TRANSFORMS[transform](lambda x, w: tc.sum(PROGRAMS[program](wrap, x, w) ** 2))
        return [x.numpy() for x in tc.jit(function)(tc.asarray(X), tc.asarray(W))]


@pytest.mark.parametrize(
    ("program", "transform", "where"),
    [(x, y, "reference") for x in PROGRAMS for y in TRANSFORMS] + [("closure", "grad", "cpu")],
)
def test_gradients_are_those_of_the_plain_function(program, transform, where):
    expected = answer(program, transform, lambda f: f, "reference")
    for found, wanted in zip(answer(program, transform, tc.checkpoint, where), expected):
        np.testing.assert_allclose(found, wanted, rtol=1e-9, atol=1e-12)


def test_outside_a_gradient_it_is_the_plain_function():
    x, w = tc.asarray(X), tc.asarray(W)
    assert tc.checkpoint(layer)(x, w).node is layer(x, w).node
    with pytest.raises(TypeError, match="checkpoint"):
        tc.checkpoint(x)


def peak_of_layers(wrap):
    def loss(weights, x):
        for up, down in weights:
            x = wrap(lambda x, up, down: x + tc.tanh(x @ up) @ down)(x, up, down)
        return tc.sum(x * x)

    def ones(*shape):
        return tc.asarray(np.ones(shape, np.float32), device="cpu")

    value, gradients = tc.value_and_grad(loss)([(ones(16, 256), ones(256, 16)) for _ in range(6)], ones(1024, 16))
    return peak_bytes([value, *(x for pair in gradients for x in pair)], "c")


def test_only_one_layer_holds_its_intermediates_at_a_time():
    hidden = 1024 * 256 * 4
    assert peak_of_layers(tc.checkpoint) < 4 * hidden < 6 * hidden < peak_of_layers(lambda f: f)
