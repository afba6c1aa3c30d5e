"""One row is all that a new elementwise operation needs."""

import numpy as np
import pytest

import tensorc as tc
from tensorc.ir.ops import OPS, Op, Partial, define
from tensorc.ir.scalar import libm
from tensorc.ops.elementwise import apply

X = np.linspace(-3, 3, 38, dtype=np.float32)


@pytest.fixture(scope="module", autouse=True)
def rows():
    rows = (
        Op(
            "softsign",
            lambda x: x / (1 + np.abs(x)),
            1,
            {"f": lambda x: x / (1 + abs(x))},
            (Partial(over=lambda xp, y, x: xp.square(1 + abs(x))),),
            cost=8,
        ),
        Op("cube_root", np.cbrt, 1, {"f": lambda x: libm("cbrt", x)}, cost=40, libm="cbrt"),
    )
    define(*rows)
    yield
    for op in rows:
        del OPS[op.name]


def loss(x):
    return tc.sum(apply("softsign", 2 * x) * x)


def test_it_runs_and_is_differentiated_twice(device):
    x, below = tc.asarray(X, device=device), 1 + np.abs(2 * X.astype(float))
    first = tc.grad(loss)
    found = tc.jit(lambda x: (apply("softsign", 2 * x), first(x), tc.grad(lambda x: tc.sum(first(x)))(x)))(x)
    for ours, wanted in zip(found, (2 * X / below, 2 * X / below + 2 * X / below**2, 4 / below**3)):
        np.testing.assert_allclose(ours.numpy(), wanted, rtol=2e-5)


def test_it_fuses_promotes_and_is_batched():
    x = tc.asarray(X)
    assert len(tc.compile(loss(x), target="c").kernels) == len(tc.compile(tc.grad(loss)(x), target="c").kernels) == 1
    batched = tc.vmap(lambda row: apply("softsign", row))(tc.asarray([[1, -3], [0, 7]], device="reference"))
    assert batched.dtype == tc.float64 and batched.tolist() == [[0.5, -0.75], [0, 0.875]]


def test_a_spelling_may_stand_for_a_definition():
    y = apply("cube_root", tc.asarray(X, device="cpu"))
    assert "cbrtf(" in tc.source(y, target="cuda:sm_90") and "cbrt(" in tc.source(y, target="opencl")
    np.testing.assert_allclose(y.numpy(), np.cbrt(X), rtol=1e-6)


def test_what_a_row_lacks_is_refused_by_name():
    with pytest.raises(TypeError, match="softsign does not take complex64"):
        apply("softsign", tc.asarray(X, tc.complex64))
    with pytest.raises(TypeError, match="cube_root has no derivative"):
        tc.grad(lambda x: apply("cube_root", x))(tc.asarray(2.0))
    with pytest.raises(ValueError, match="already an elementwise operation named 'softsign'"):
        define(OPS["softsign"])
    with pytest.raises(ValueError, match="mean has 2 operands, but 1 partial"):
        define(Op("mean", lambda a, b: (a + b) / 2, 2, {"f": lambda a, b: (a + b) / 2}, (Partial(),)))
