"""Creation, rearranging, indexing and assignment, against NumPy."""

import random

import numpy as np
import pytest
from api_checks import check, sample

import tensorc as tc

X = np.arange(60).reshape(3, 4, 5) + 1


@pytest.mark.parametrize(
    "program",
    [
        lambda xp: (xp.zeros((2, 0)), xp.ones(3, dtype="int8"), xp.ones((), dtype=bool), xp.zeros(-0)),
        lambda xp: (xp.full((2, 2), 7), xp.full(2, 1j), xp.full((2, 3), [1, 2, 3]), xp.full(2, 2.7, dtype="int32")),
        lambda xp: (xp.ones_like(X, dtype="float32"), xp.zeros_like(X), xp.full_like(X, 2.5)),
        lambda xp: xp.zeros((2, -1)),
        lambda xp: xp.zeros(2.0),
        lambda xp: (xp.arange(5), xp.arange(2, 11, 4), xp.arange(5, 0, -2), xp.arange(3, 3), xp.arange(1)),
        lambda xp: (xp.arange(0, 1, 0.1), xp.arange(3.0), xp.arange(1, 2, 0.13, dtype="float32")),
        lambda xp: (xp.arange(2**62, 2**62 + 3), xp.arange(300, dtype="uint8"), xp.arange(4, dtype="float16")),
        lambda xp: xp.arange(0, 3, 0),
        lambda xp: (xp.linspace(0, 1, 7), xp.linspace(2, -3, 4, endpoint=False), xp.linspace(1, 2, 1)),
        lambda xp: (xp.linspace(0, 1j, 3), xp.linspace(-3, 3, 5, dtype="int32"), xp.linspace(0, 1, 0)),
        lambda xp: (xp.eye(3), xp.eye(2, 4, k=1, dtype="int8"), xp.eye(1), xp.eye(3, k=-5)),
        lambda xp: (xp.tril(X), xp.triu(X, k=2), xp.tril(X > 9, k=-1), xp.triu(X[0, 0])),
        lambda xp: (*xp.meshgrid(X[0, 0], X[0, :, 0], [1.5]), *xp.meshgrid([1, 2], [3], indexing="ij")),
    ],
)
def test_creation(program):
    check(program)


@pytest.mark.parametrize(
    "program",
    [
        lambda xp, x: (xp.reshape(x, (-1, 6)), x.reshape(5, 12).T.reshape(-1), x[:0].reshape(7, 0), x.ravel()),
        lambda xp, x: x.reshape(7, -1),
        lambda xp, x: x.reshape(-1, -1),
        lambda xp, x: x[:0].reshape(0, -1),
        lambda xp, x: (xp.permute_dims(x, (2, 0, 1)), x.T, x.mT, x.transpose(1, 0, -1), x.swapaxes(0, -1)),
        lambda xp, x: xp.permute_dims(x, (0, 1)),
        lambda xp, x: xp.permute_dims(x, (0, 1, 1)),
        lambda xp, x: (xp.moveaxis(x, 0, -1), xp.moveaxis(x, (0, 1), (2, 0))),
        lambda xp, x: (xp.expand_dims(x, -1), xp.expand_dims(x, (0, 3)), x[:1, :, :1].squeeze(), x[:1].squeeze(0)),
        lambda xp, x: xp.expand_dims(x, 5),
        lambda xp, x: x.squeeze(1),
        lambda xp, x: (xp.broadcast_to(x[:, :1], (2, 3, 6, 5)), *xp.broadcast_arrays(x[0], x[:, :1, :1])),
        lambda xp, x: xp.broadcast_to(x, (3, 1, 5)),
        lambda xp, x: (xp.flip(x), xp.flip(x, axis=(0, 2)), xp.flip(x[:0], axis=0)),
        lambda xp, x: (xp.roll(x, 7), xp.roll(x, -1, 1), xp.roll(x, (1, 2), (0, 2)), xp.roll(x, 1, (1, 1))),
        lambda xp, x: (xp.roll(x[:0], 2, 0), xp.roll(x[:1], 2, 0)),
        lambda xp, x: (xp.concat([x, x[:, :0], x * 0.5], axis=1), xp.concat([x, x[0]], axis=None)),
        lambda xp, x: xp.concat([x, x[:2]], axis=1),
        lambda xp, x: xp.concat([]),
        lambda xp, x: (xp.stack([x, -x], axis=-1), xp.stack([x[0, 0, 0]]), *xp.unstack(x, axis=1)),
        lambda xp, x: xp.stack([x, x[0]]),
        lambda xp, x: (*xp.split(x, 2, axis=1), *xp.split(x, [1, 4, 9], axis=-1)),
        lambda xp, x: xp.split(x, 2),
        lambda xp, x: (xp.tile(x, 2), xp.tile(x[0], (2, 1, 3)), xp.repeat(x, 2, axis=1), xp.repeat(x, 3)),
        lambda xp, x: (xp.take(x, [[0, -1]], axis=1), xp.take(x, 59), xp.take(x, x[0] % 5, axis=2)),
        lambda xp, x: xp.take(x, [3], axis=0),
        lambda xp, x: (xp.take_along_axis(x, x[:1] % 4 - 2, axis=1), xp.take_along_axis(x[:1], x % 5, axis=2)),
        lambda xp, x: (x[X % 7 == 0], x[:, X[0] > 9], x[[True, False, True], :, [0, 1]], x[[]]),
        lambda xp, x: x[[True, False]],
        lambda xp, x: x[1.0],
        lambda xp, x: x[x * 0.5],
        lambda xp, x: x[..., 0, ...],
        lambda xp, x: x[::0],
    ],
)
def test_rearranging(program):
    check(program, X)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric", "wrap"])
def test_pad(mode):
    for widths in (1, (2, 0), [(0, 7), (1, 2), (9, 0)], -1, 1.5, [(1, 1)] * 2):
        check(lambda xp, x, widths: xp.pad(x, widths, mode), X, widths)
    check(lambda xp, x: xp.pad(x, 2, mode), X[0, :1])
    check(lambda xp, x: xp.pad(x, 2, mode), X[0, :0])


@pytest.mark.parametrize("values", [7, -0.0, np.nan, (1, 2), [(1, 2), (3, 4)]])
def test_pad_with_values(values):
    check(lambda xp, x: 1 / xp.pad(x, (1, 2), constant_values=values), sample((2, 3)))


def random_key(rng, arrays):
    def part():
        bound = lambda: rng.choice([None, rng.randint(-6, 6)])  # noqa: E731
        choices = [rng.randint(-4, 3), None, ..., *[slice(bound(), bound(), rng.choice([1, 1, 2, -1, -3]))] * 3]
        shape = rng.choice([(), (2,), (1,), (3, 1), (3, 2)])
        return rng.choice(choices + [np.resize([rng.randint(-3, 2) for _ in range(6)], shape)] * (2 * arrays))

    return tuple(part() for _ in range(rng.randint(0, 4)))


def test_random_indices():
    rng = random.Random(0)
    for _ in range(1200):
        check(lambda xp, x, *key: x[key], X, *random_key(rng, arrays=True))


def test_random_assignments():
    def assign(xp, x, value, *key):
        x[key] = value
        return x

    rng = random.Random(1)
    for _ in range(600):
        key = random_key(rng, arrays=False)
        try:
            shape = X[key].shape
        except IndexError:
            shape = ()
        value = rng.choice([-7, sample(shape) * 9, sample(shape[-1:]), sample((2, *shape[1:]) if shape else ())])
        check(assign, X, value, *key)


def test_assignment_through_a_mask():
    def program(xp, x):
        x[x % 3 == 0] = 0
        x[X[:, :, 0] > 40] = xp.arange(5)
        return x

    check(program, X)


def test_assignment_leaves_earlier_values_alone():
    x = tc.arange(4)
    alias, view, doubled = x, x[:], x * 2
    x[1:] = x[:-1]
    x += 10
    x[:2][0] = -1
    assert (x.tolist(), alias.tolist()) == ([-1, 10, 11, 12], [-1, 10, 11, 12])
    assert (view.tolist(), doubled.tolist()) == ([-1, 10, 11, 12], [0, 2, 4, 6])


@pytest.mark.parametrize("other", [sample((3,)), sample((2, 3)), sample((3,), "int64"), 1j, 2])
@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8"])
def test_in_place_operators_keep_shape_and_dtype(dtype, other):
    def program(xp, x, other):
        x += other
        return x

    check(program, sample((3,), dtype), other)


def test_a_computed_index_out_of_range_raises_when_it_is_read():
    picked = tc.arange(3)[tc.arange(2) * 5]
    with pytest.raises(IndexError):
        picked.numpy()
