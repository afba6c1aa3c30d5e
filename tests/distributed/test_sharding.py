"""`split` and `total` give what the function gives for the whole batch, or refuse it and name the operation."""

import random

import numpy as np
import pytest

import tensorc as tc
from tensorc import distributed
from tensorc.distributed import pytrees, rows

RNG = np.random.default_rng(0)
N = 6
X, W, LABELS = RNG.normal(size=(N, 4)), RNG.normal(size=(4, 4)), RNG.integers(0, 4, N)
WEIGHTS = RNG.normal(size=N)


@pytest.fixture(autouse=True)
def _without_compiling():
    with tc.options(device="reference"):
        yield


@pytest.fixture
def split(monkeypatch):
    """What ranks with these shares would gather."""

    def split(function, in_axes=0):
        def gathered(*args):
            found = []
            for share in (slice(0, 3), slice(3, 4), slice(4, N)):
                with monkeypatch.context() as patch:
                    patch.setattr(rows, "share", lambda _, share=share: share)
                    found.append(distributed.split(function, in_axes)(*args))
            return np.concatenate(found)

        return gathered

    return split


def recurrent(w, x):
    return tc.fori_loop(0, 3, lambda i, h: tc.tanh(h @ w + x[:, i, None]), tc.zeros(x.shape, dtype=x.dtype))


def assigned(w, x, y):
    x = x @ w
    x[:, 1] = 2
    x[tc.arange(len(x)), y] *= 3
    return x


def halved(row):
    return tc.while_loop(lambda x: tc.sum(x * x) > 0.1, lambda x: x / 2, row)


def attended(w, x, y):
    q = (x[:, :, None] * w).reshape(len(x), 4, 2, 2).transpose(0, 2, 1, 3)
    return tc.nn.attention(q, q, q).reshape(len(x), -1)


PER_ROW = {
    "dense": lambda w, x, y: tc.nn.softmax(tc.tanh(x @ w + w[0]) @ w),
    "linear": lambda w, x, y: x + w[0],
    "parameters first": lambda w, x, y: x @ tc.cumsum(tc.exp(w) / tc.sum(w * w), axis=0),
    "merged axes": lambda w, x, y: ((x[:, :, None] * w).reshape(-1, 4) @ w).reshape(len(x), -1),
    "rows last": lambda w, x, y: tc.cumsum(w @ x.T, axis=0).ravel().reshape(4, -1).T,
    "labels": lambda w, x, y: tc.take_along_axis(tc.log(tc.nn.softmax(x @ w)), y[:, None], axis=1),
    "arange": lambda w, x, y: (x @ w)[tc.arange(len(x)), y] * (x @ w)[np.arange(len(x)), y],
    "embedding": lambda w, x, y: (w[y] * x) @ w.T,
    "columns": lambda w, x, y: tc.concat([tc.roll(x @ w, 1, 1)[:, [0, 2, 2]], tc.pad(x, ((0, 0), (1, 0)))], axis=1),
    "assigned": assigned,
    "sorted": lambda w, x, y: tc.sort(x @ w, axis=1) * tc.argmax(x, axis=1)[:, None],
    "selected": lambda w, x, y: tc.top_k(x @ w, 2).values * tc.median(x @ w, axis=1, keepdims=True),
    "convolution": lambda w, x, y: tc.nn.conv2d(x.reshape(-1, 1, 2, 2), w.reshape(4, 1, 2, 2), padding=1),
    "attention": attended,
    "loop": lambda w, x, y: recurrent(w, x),
    "mapped loop": lambda w, x, y: tc.vmap(lambda row: recurrent(w, row[None])[0])(x),
    "loop over mapped": lambda w, x, y: tc.vmap(lambda scale: recurrent(w * scale, x), out_axes=1)(w[0]),
    "mapped indexing": lambda w, x, y: tc.vmap(lambda row, i: tc.tanh(row @ w)[i])(x, y),
    "mapped update": lambda w, x, y: tc.vmap(lambda row, i: tc.scatter_add(row @ w, i, row[0]))(x, y),
    "window": lambda w, x, y: tc.vmap(lambda row, i: tc.dynamic_slice(row @ w, [i], [2]))(x, y),
    "by place": lambda w, x, y: x @ w * (WEIGHTS + tc.arange(len(x)))[:, None] / len(x),
    "dropout": lambda w, x, y: x @ w * tc.random.bernoulli(tc.random.key(0), shape=x.shape),
    "green": lambda w, x, y: tc.bk.green_diagonal(x * w[0], w[1, :3], w[2, :3], 0.5j).imag,
}


def assert_close(found, expected):
    for got, wanted in zip(pytrees.leaves(found), pytrees.leaves(expected), strict=True):
        np.testing.assert_allclose(got, tc.asarray(wanted).numpy(), rtol=1e-9, atol=1e-12, strict=True)


@pytest.mark.parametrize("name", PER_ROW)
def test_rows_and_the_gradients_of_their_sums_are_those_of_the_whole_batch(name, split):
    function, args = PER_ROW[name], [tc.asarray(x) for x in (W, X, LABELS)]
    assert_close(split(function, (None, 0, 0))(*args), function(*args))
    for loss in (
        lambda *args: tc.sum(function(*args)),
        lambda w, *args: tc.mean(function(w, *args) ** 2) + w[0] @ w[1],
    ):
        step = tc.value_and_grad(loss)
        assert_close(distributed.total(step, (None, 0, 0), parts=4)(*args), step(*args))
    slopes = tc.grad(lambda *args: tc.sum(function(*args) ** 2), argnums=1)
    assert_close(split(slopes, (None, 0, 0))(*args), slopes(*args))


def test_a_loop_may_write_a_window_of_each_row(split):
    def sums(x):
        return tc.fori_loop(1, 4, lambda i, x: tc.dynamic_update_slice(x, (x[:, i - 1] + x[:, i])[:, None], [0, i]), x)

    assert_close(split(sums)(X), np.cumsum(X, axis=1))


def test_errors_that_depend_on_data_are_raised(split):
    step = distributed.total(tc.grad(lambda w, x: tc.sum(tc.log(tc.fori_loop(0, 2, lambda _, x: x * w, x)))), (None, 0))
    with tc.errstate(all="raise"):
        assert_close(step(1.0, abs(X)), 2.0 * X.size)
        assert_close(split(tc.log)(abs(X)), np.log(abs(X)))
        for call in (lambda: split(tc.log)(X), lambda: step(1.0, X)):
            with pytest.raises(FloatingPointError, match="invalid value encountered in log"):
                call()
        with pytest.raises(FloatingPointError, match="overflow encountered in sum"):
            distributed.total(tc.sum)(np.full(4, 1e308))


def test_each_row_may_have_its_own_steps_updates_and_gradient(split):
    assert_close(split(tc.vmap(halved))(X), tc.vmap(halved)(X))
    added = split(tc.vmap(lambda row, i: tc.scatter(row, i, 1.0, mode="drop")))(X, LABELS - 1)
    assert_close(added, np.where(np.arange(4) == LABELS[:, None] - 1, 1, X))
    slopes = split(tc.vmap(tc.grad(lambda w, row, i: w[i] @ row), (None, 0, 0)), (None, 0, 0))(W, X, LABELS)
    assert_close(slopes, np.eye(4)[LABELS][:, :, None] * X[:, None])


@pytest.mark.parametrize(
    "function",
    [
        lambda xp, x: xp.mean(x),
        lambda xp, x: xp.sqrt(xp.sum(x * x, axis=0)) + 1,
        lambda xp, x: (xp.sum(x) / xp.sum(x > 0), len(x)),
        lambda xp, x: xp.max(x.T @ x),
        lambda xp, x: xp.sum(xp.concat([x, 2 * x]) ** 2, initial=3.0),
        lambda xp, x: xp.sum(x) + (xp.sum(x * x) + 5),
    ],
)
def test_what_is_made_of_sums_is_made_of_their_totals(function):
    assert_close(distributed.total(lambda x: function(tc, x), parts=4)(X), function(np, X))


def written(x):
    x[:, 0] = 0
    return x


def first_row_doubled(x):
    x = x.copy()
    x[0] *= 2
    return x


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x - tc.mean(x, axis=0), r"subtract at .*test_sharding.py:\d+ gives each row a value"),
        (lambda x: tc.var(x, axis=0), "a sum over all rows"),
        (lambda x: tc.nn.softmax(x, axis=0), "max .* is no sum"),
        (tc.max, "max .* is no sum"),
        (tc.prod, "prod .* is no sum"),
        (tc.any, "any .* is no sum"),
        (lambda x: tc.cumsum(x, axis=0), "runs along the rows"),
        (lambda x: tc.sort(x, axis=0), "sort .* runs along the rows"),
        (lambda x: x[::-1], "slice .* by their places"),
        (lambda x: x - x[0], "slice .* by their places"),
        (lambda x: tc.roll(x, 1, 0), "by their places"),
        (lambda x: x.T.reshape(x.shape), "by their places"),
        (first_row_doubled, "by their places"),
        (lambda x: x @ x.T, "matmul .* pairs each row with other rows"),
        (lambda x: x[:, :1] - x[:, 0], "subtract .* pairs each row"),
        (lambda x: x[LABELS], "indexing .* may read other rows"),
        (lambda x: tc.scatter_add(x, LABELS, x), "may write into other rows"),
        (lambda x: tc.fori_loop(0, 2, lambda _, x: x / tc.sum(x), x), "a sum over all rows"),
        (halved, "loop .* each other"),
        (written, "writes into an argument"),
    ],
)
def test_rows_that_depend_on_each_other_are_refused(function, cause):
    for call in (distributed.split(function), distributed.total(lambda x: tc.sum(function(x)))):
        with pytest.raises(ValueError, match=cause):
            call(X)


def test_a_function_that_reads_values_is_refused_with_the_way_out():
    with pytest.raises(tc.TraceError, match=r"distributed\.share"):
        distributed.total(lambda x: tc.sum(x[x > 0]))(X)


def test_nothing_that_the_function_reads_is_stale():
    scale = {"by": 1.0}
    total = distributed.total(lambda x: tc.sum(x * scale["by"]))
    for scale["by"] in (2.0, 3.0, tc.asarray(4.0), tc.asarray(5.0)):
        assert_close(total(X), X.sum() * float(scale["by"]))


STEPS = [
    lambda xp, x, k: x.T,
    lambda xp, x, k: x.reshape(N, -1) if x.size % N == 0 else x,
    lambda xp, x, k: x.reshape(-1, 2) if x.size % 2 == 0 else x,
    lambda xp, x, k: xp.flip(x, k),
    lambda xp, x, k: xp.roll(x, 1, k),
    lambda xp, x, k: xp.cumsum(x, axis=k),
    lambda xp, x, k: xp.sort(x, axis=k),
    lambda xp, x, k: xp.concat([x, x * x], axis=k),
    lambda xp, x, k: xp.repeat(x, 2, axis=k),
    lambda xp, x, k: xp.pad(x, [(k, 0), (0, 1 - k)]),
    lambda xp, x, k: xp.take(x, [0, -1, 0], axis=k),
    lambda xp, x, k: xp.take_along_axis(x, xp.argmax(x, axis=k, keepdims=True), axis=k),
    lambda xp, x, k: x[::2] if k else x[:, ::2],
    lambda xp, x, k: x - xp.sum(x, axis=k, keepdims=True) / 3,
    lambda xp, x, k: xp.sum(x, axis=k, keepdims=True),
    lambda xp, x, k: x * xp.arange(x.size).reshape(x.shape),
    lambda xp, x, k: x @ x.T if k else x.T @ x,
]


def test_random_programs_give_numpys_answer_or_are_refused(split):
    rng, accepted = random.Random(0), 0
    for _ in range(400):
        steps = [(rng.choice(STEPS), rng.randrange(2)) for _ in range(rng.randint(1, 4))]

        def program(x, xp=tc, steps=steps):
            for step, axis in steps:
                x = step(xp, x, axis)
            return x

        whole = program(X, np)
        for call, expected in (
            (split(program), whole),
            (distributed.total(lambda x, program=program: tc.sum(program(x) ** 2), parts=4), np.sum(whole**2)),
        ):
            try:
                found = call(X)
            except ValueError as error:
                assert "distributed." in str(error)
                continue
            assert_close(found, expected)
            accepted += 1
    assert accepted > 150
