"""Code that is written for the Array API takes tensors and returns tensors."""

import os
import subprocess
import sys

import array_api_extra as extra
import einops
import einops.array_api
import pytest
from api_checks import assert_same, check, sample

import tensorc as tc
import tensorc.einops

X = sample((2, 3, 4))


@pytest.mark.parametrize("transform", [lambda function: function, tc.jit])
@pytest.mark.parametrize("spelling", [einops, einops.array_api], ids=["plain", "array_api"])
def test_einops(transform, spelling):
    def program(ein, x):
        packed, shapes = ein.pack([x, x[..., 0]], "a b *")
        return (
            ein.rearrange(x, "a b (c d) -> (d a) b c", c=2),
            ein.rearrange([x, -x], "n a b c -> (a n) b c"),
            ein.repeat(x, "a b c -> a (b n) c m", n=2, m=3),
            *(ein.reduce(x, "a b (c d) -> c a", name, d=2) for name in ("max", "mean", "prod")),
            packed,
            *ein.unpack(packed, shapes, "a b *"),
        )

    assert_same(transform(lambda x: program(spelling, x))(tc.asarray(X)), program(einops, X))


def test_einops_einsum():
    check(lambda xp, x: einops.einsum(x, x[0], "batch row k, column k -> batch row column"), X, slack=8)


@pytest.mark.parametrize(
    "program",
    [
        lambda x: (extra.atleast_nd(x, ndim=4), extra.kron(x[0], x[1]), extra.cov(x[0]), extra.sinc(x)),
        lambda x: (extra.create_diagonal(x[0], offset=1), extra.pad(x, 1, constant_values=2), extra.nan_to_num(x / 0)),
        lambda x: (extra.isclose(x, x + 1e-9), extra.nunique(x.round()), extra.one_hot((x > 0).astype(int), 3)),
        lambda x: (extra.setdiff1d(x.round(), x[0].round()), extra.isin(x.round(), x[0, 0].round())),
        lambda x: (extra.at(x, x > 0).set(0, copy=True), extra.at(x)[0, 1:].add(2, copy=True)),
        lambda x: extra.apply_where(x > 0, x, lambda x: x**0.5, fill_value=-1.0),
        lambda x: extra.partition(x, 1)[..., 1],
    ],
)
def test_array_api_extra(program):
    check(lambda xp, x: program(x), X, slack=8)


SCIPY = """
import numpy as np, scipy.special as special, tensorc as tc
from api_checks import check, sample

x = sample((3, 4)) * 200
x[0, 1] = -np.inf
check(lambda xp, x: (special.logsumexp(x), special.logsumexp(x, axis=1, keepdims=True)), x)
check(lambda xp, x, b: special.logsumexp(x, 0, b, return_sign=True), x, sample((3, 4), seed=1))
check(lambda xp, x: (special.logsumexp(x), special.logsumexp(x[:0].real)), sample((5,), "complex64"), slack=8)
check(lambda xp, x: (special.softmax(x), special.softmax(x, 1), special.log_softmax(x, 0)), x, slack=8)
for function in (special.logsumexp, special.softmax):
    check(lambda xp, x: (tc.jit(function) if xp is tc else function)(x), x, slack=8)
check(lambda xp, x: (tc.grad(special.logsumexp) if xp is tc else special.softmax)(x), x / 200, slack=8)
"""


def test_scipy_special():
    """SciPy reads its switch when it is imported."""
    environment = os.environ | {"SCIPY_ARRAY_API": "1", "TENSORC_DEVICE": "reference"}
    result = subprocess.run([sys.executable, "-c", SCIPY], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
