"""The oracles for transformations: finite differences for gradients, and a Python loop for `vmap`."""

import numpy as np

import tensorc as tc
from tensorc.ir.verify import verify_graph
from tensorc.tracing import pytree

STEP = 1e-6


def sample(rng, shape, kind="f"):
    values = rng.normal(size=shape)
    return np.asarray(values + 1j * rng.normal(size=shape) if kind == "c" else values)


def leaves(tree):
    return pytree.flatten(tree)[0]


def verified(tree):
    """The arrays of a nest of tensors, whose graph must be well formed."""
    verify_graph(tc.Graph(tuple(x.node for x in leaves(tree))))
    return [x.numpy() for x in leaves(tc.realize(tree))]


def weighted(function, rng, args):
    """A real scalar that depends on every part of every result of `function`."""
    weights = [sample(rng, y.shape, y.dtype.kind) for y in leaves(function(*map(tc.asarray, args)))]
    return lambda *xs: sum(tc.sum(tc.real(y * w)) for y, w in zip(leaves(function(*xs)), weights))


def check_gradient(function, *args, order=1, tolerance=2e-6):
    """Compare the derivatives up to `order` with central differences, along a random direction for each argument.

    Forward mode must then agree with the gradient, along all those directions at once.
    """
    rng = np.random.default_rng(0)
    args = [np.asarray(arg) for arg in args]
    for _ in range(order):
        loss = weighted(function, rng, args)
        function = tc.grad(loss, tuple(range(len(args))))
        gradients, directions = verified(function(*args)), [sample(rng, arg.shape, arg.dtype.kind) for arg in args]
        for place, (arg, gradient, direction) in enumerate(zip(args, gradients, directions)):
            assert (gradient.shape, gradient.dtype) == (arg.shape, arg.dtype)
            after, before = (
                float(loss(*map(tc.asarray, [*args[:place], arg + step * direction, *args[place + 1 :]])))
                for step in (STEP, -STEP)
            )
            slope = np.vdot(gradient, direction).real
            np.testing.assert_allclose(slope, (after - before) / (2 * STEP), rtol=tolerance, atol=tolerance)
        (slope,) = verified(tc.jvp(loss, args, directions)[1])
        np.testing.assert_allclose(slope, sum(map(np.vdot, gradients, directions)).real, rtol=1e-9, atol=1e-9)


def check_vmap(function, *args):
    """Compare `vmap` with a loop, over all the arguments and over each alone."""
    rng = np.random.default_rng(1)
    stacks = [np.stack([arg, rng.permuted(np.ravel(arg)).reshape(np.shape(arg)), arg * 1]) for arg in args]
    stacks = [
        x * np.reshape([1, 0.99, 0.98], (3,) + (1,) * (x.ndim - 1)) if x.dtype.kind in "fc" else x for x in stacks
    ]
    for mapped in {tuple(range(len(args))), *((place,) for place in range(len(args)))}:
        axes = tuple(0 if place in mapped else None for place in range(len(args)))
        given = [tc.asarray(x if axis == 0 else x[0]) for x, axis in zip(stacks, axes)]
        rows = [verified(function(*(x[row] if axis == 0 else x for x, axis in zip(given, axes)))) for row in range(3)]
        for found, *wanted in zip(verified(tc.vmap(function, axes)(*given)), *rows, strict=True):
            np.testing.assert_allclose(found, np.stack(wanted), rtol=1e-10, atol=1e-12, strict=True)
