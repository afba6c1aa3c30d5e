"""`tc.random` against Philox's published answers, a plain NumPy Philox, and the distributions that it promises."""

import numpy as np
import pytest
from scipy import stats

import tensorc as tc
from tensorc import random

KNOWN_ANSWERS = [  # philox4x32 with 10 rounds in Random123's tests/kat_vectors: the counter, the key and the block
    "00000000 00000000 00000000 00000000 00000000 00000000 6627e8d5 e169c58d bc57ac4c 9b00dbd8",
    "ffffffff ffffffff ffffffff ffffffff ffffffff ffffffff 408f276d 41c83b0e a20bc7c6 6d5451fd",
    "243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0 d16cfe09 94fdcceb 5001e420 24126ea1",
]
SEED, MANY, UNLIKELY = 0x0123456789ABCDEF, 50_000, 1e-4
FLOATS = [tc.bfloat16, tc.float16, tc.float32, tc.float64]


@pytest.fixture(autouse=True)
def _on_reference(request):
    with tc.options(**({} if "device" in request.fixturenames else {"device": "reference"})):
        yield


def philox(seed, counters):
    """The blocks for rows of four words, in 64-bit arithmetic."""
    state, mask = np.array(counters, np.uint64).T, 2**32 - 1
    for turn in range(10):
        keys = (seed + turn * 0x9E3779B9) & mask, ((seed >> 32) + turn * 0xBB67AE85) & mask
        left, right = state[0] * 0xD2511F53, state[2] * 0xCD9E8D57
        state = (right >> 32) ^ state[1] ^ keys[0], right & mask, (left >> 32) ^ state[3] ^ keys[1], left & mask
    return np.stack(state, -1).astype(np.uint32)


def stream(count):
    return philox(SEED, [(n, 0, 0, 0) for n in range(count // 4 + 1)]).ravel()[:count]


def test_the_published_answers(device):
    lines = np.array([[int(word, 16) for word in line.split()] for line in KNOWN_ANSWERS], np.uint32)
    assert tc.vmap(random.philox)(lines[:, 4:6], lines[:, :4]).tolist() == lines[:, 6:].tolist()
    assert [philox(int(x[4]) | int(x[5]) << 32, x[:4]).tolist() for x in lines] == lines[:, 6:].tolist()


def test_bits_are_the_blocks_of_consecutive_counters():
    key, words = random.key(SEED), stream(70)
    np.testing.assert_array_equal(random.bits(key, (5, 7)), words[:35].reshape(5, 7), strict=True)
    np.testing.assert_array_equal(random.bits(key, 35, tc.uint64), words.view("<u8"), strict=True)
    np.testing.assert_array_equal(random.bits(key, 70, tc.uint8), (words >> 24).astype(np.uint8), strict=True)
    np.testing.assert_array_equal(random.uniform(key, 70), (words >> 8).astype(np.float32) / 2**24, strict=True)
    assert random.bits(key).item() == words[0] and random.bits(key, (0, 3)).numpy().shape == (0, 3)


def test_keys_are_blocks_of_their_own_counters():
    key, children = random.key(SEED), philox(SEED, [(n, 0, 2, 0) for n in range(6)])[:, :2]
    assert random.split(key).tolist() == children[:2].tolist() and random.split(key, 0).numpy().shape == (0, 2)
    assert random.split(key, (2, 3)).tolist() == children.reshape(2, 3, 2).tolist()
    for data, halves in (7, (7, 0)), (2**40 + 1, (1, 256)), (-1, (2**32 - 1,) * 2):
        for kind in int, np.int64, np.array, tc.asarray:
            assert random.fold_in(key, kind(data)).tolist() == philox(SEED, (*halves, 1, 0))[:2].tolist()
            assert random.key(kind(data)).tolist() == tc.jit(random.key)(kind(data)).tolist() == list(halves)
    assert random.key(2**64 - 1).tolist() == random.key(tc.asarray(-1, tc.int8)).tolist() == [2**32 - 1] * 2


def test_normals_are_box_and_mullers():
    key, words = random.key(SEED), stream(4000).astype(np.float64)
    depth, turn = (words[::2] + 0.5) / 2**32, (words[1::2] // 256 + 0.5) / 2**24
    expected = np.sqrt(-2 * np.log(depth)) * np.sin(np.pi * (turn - 0.5))
    np.testing.assert_allclose(random.normal(key, 2000), expected, atol=3e-6)
    depth, turn = ((words[n + 1 :: 4] // 32 * 2**26 + words[n::4] // 64) / 2**53 for n in (0, 2))
    expected = np.sqrt(-2 * np.log(depth + 2.0**-53)) * np.sin(np.pi * (turn - 0.5))
    np.testing.assert_allclose(random.normal(key, 1000, tc.float64), expected, atol=1e-14)


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        (tc.int64, -3, 4),
        (tc.int64, -(2**63), 2**63),
        (tc.int64, -(2**63), 2**62 + 12345),
        (tc.uint64, 0, 2**64),
        (tc.uint64, 2**64 - 1, 2**64),
        (tc.uint32, 0, 2**32),
        (tc.int32, -(2**31), 2**30),
        (tc.int8, np.int8(-128), np.uint8(128)),
    ],
)
def test_integers_are_a_random_fraction_of_the_range(dtype, low, high):
    size = 16 if dtype.bits == 64 else 8
    fractions = [int.from_bytes(x.tobytes(), "little") for x in stream(50 * size).astype("<u4").reshape(200, -1)]
    found = random.randint(random.key(SEED), 200, low, high, dtype)
    assert found.dtype == dtype
    assert found.tolist() == [int(low) + (x * (int(high) - int(low)) >> 8 * size) for x in fractions]


def draws(key):
    return [
        random.bits(key, 257, tc.uint64),
        random.uniform(key, 257, minval=-0.3, maxval=1.9),
        random.uniform(key, 257, tc.float16, 1, 3),
        random.normal(key, 257),
        random.normal(key, 257, tc.float64),
        random.randint(key, 257, -(2**62), 2**63 - 5),
        random.randint(key, 257, 0, 10, tc.int32),
    ]


def test_every_device_gives_the_same_bits(device):
    expected = [x.tobytes() for x in draws(random.key(SEED, device="reference"))]
    assert [x.tobytes() for x in tc.realize(draws(random.key(SEED)))] == expected


def test_fast_math_does_not_reach_the_draws():
    key = random.key(SEED)
    with tc.options(math="fast"):
        fast = tc.Graph(tuple(x.node for x in draws(key))).nodes()
    rounding = {x.op for x in fast if x.kind == "map" and x.attr.fast and x.dtype.kind == "f"}
    assert rounding <= {"multiply"}  # by powers of two


@pytest.mark.parametrize("target", ["c", "cuda:sm_90"])
def test_a_draw_is_fused_into_its_consumer(target):
    key, x = random.key(1), tc.asarray(np.ones((64, 100), np.float32))
    dropped = tc.where(random.bernoulli(key, 0.9, x.shape), x / 0.9, 0)
    for y in dropped, x + random.normal(key, x.shape), tc.sum(x * random.uniform(key, x.shape), axis=1):
        assert len(tc.compile(y, target=target).kernels) == 1


def test_a_long_sum_of_draws_shares_their_blocks():
    program = tc.compile(random.bernoulli(random.key(1), 0.5, (1 << 18, 1 << 16)).sum(1), target="cuda:sm_90")
    assert program.kernels[0].schedule.lanes == 4


def test_the_distributions():
    keys = random.split(random.key(3), 4)
    for dtype in FLOATS[2:]:
        assert stats.kstest(random.uniform(keys[0], MANY, dtype, -2, 3).numpy(), "uniform", (-2, 5)).pvalue > UNLIKELY
    for dtype in FLOATS:
        assert stats.kstest(random.normal(keys[1], MANY, dtype).astype(tc.float64).numpy(), "norm").pvalue > UNLIKELY
    assert stats.chisquare(np.bincount(random.randint(keys[2], MANY, 0, 37))).pvalue > UNLIKELY
    thirds = random.randint(keys[2], MANY, 0, 3 * 2**62, tc.uint64) >> 62
    assert stats.chisquare(np.bincount(thirds.astype(tc.int64))).pvalue > UNLIKELY
    counts = random.bernoulli(keys[3], [0, 0.2, 1], (MANY, 3)).sum(axis=0).tolist()
    assert counts[::2] == [0, MANY] and stats.binomtest(counts[1], MANY, 0.2).pvalue > UNLIKELY


def test_a_rare_event_has_its_probability_to_64_bits():
    key = random.key(3)
    words = random.bits(key, 2**16).numpy()
    for place in (words.argmin(), words.argmax()):
        rest = np.bitwise_xor.reduce(words[place // 4 * 4 :][:4]) ^ words[place]
        number = (int(words[place]) * 2**32 + int(rest)) / 2**64
        for p, is_true in ((number * (1 - 1e-15), False), (number * (1 + 1e-15) + 2**-64, True)):
            drawn = tc.jit(random.bernoulli)(key, p, words.shape).numpy()
            assert np.array_equal(drawn, (words < words[place]) | (words == words[place]) & is_true)
    p = np.float32(words.min() / 2**32)
    assert [random.bernoulli(key, tc.asarray(x), words.shape).sum().item() for x in (p, p + np.float32(2**-32))] == [
        0,
        1,
    ]
    assert random.bernoulli(key, np.float32([-1, 0, np.nan, 1, 2])).tolist() == [False, False, False, True, True]
    assert [random.bernoulli(key, p).item() for p in (0, 1, 1.0, np.float16(1))] == [False, True, True, True]


def test_neighbours_and_related_keys_are_uncorrelated():
    key = random.key(0)
    keys = [key, random.key(1), *random.split(key), random.fold_in(key, 0), random.fold_in(key, 1)]
    rows = [random.normal(each, MANY // 2).numpy() for each in keys]
    correlations = np.corrcoef([*rows, np.roll(rows[0], 1), np.roll(rows[0], 1) ** 2, rows[0] ** 2])
    assert np.abs(correlations - np.eye(9)).max() < 5 / np.sqrt(MANY // 2)


@pytest.mark.parametrize("dtype", FLOATS)
def test_uniform_stays_below_its_upper_bound(dtype):
    key, largest, step = random.key(5), float(tc.finfo(dtype).max), float(tc.finfo(dtype).eps)
    for low, high in (0, 1), (1, 1 + 2 * step), (-largest, largest):
        drawn = random.uniform(key, 4000, dtype, low, high)
        values = drawn.astype(tc.float64).numpy()
        assert drawn.dtype == dtype and low <= values.min() < values.max() < high
    assert 0.45 < np.mean(values < 0) < 0.55
    assert random.uniform(key, 2, dtype, 3, 3).astype(tc.float64).tolist() == [3, 3]


def test_bounds_may_be_arrays():
    key = random.key(2)
    drawn = random.randint(key, (3000, 4), [0, 5, -999, 7], tc.asarray([2, 6, 999, 0]), tc.uint8).numpy()
    assert drawn.min(axis=0).tolist() == [0, 5, 0, 7] and drawn.max(axis=0).tolist() == [1, 5, 255, 7]
    assert random.randint(key, 3, 0, np.zeros(3, np.uint8), tc.uint8).tolist() == [0, 0, 0]
    assert np.floor(random.uniform(key, 3, minval=np.arange(3), maxval=[1, 2, 3]).numpy()).tolist() == [0, 1, 2]
    assert random.bernoulli(key, np.array([0.0, 1.0])).tolist() == [False, True]
    slope = tc.grad(lambda high: random.uniform(key, 9, tc.float64, 0, high).sum())(2.0)
    assert slope.item() == pytest.approx(random.uniform(key, 9, tc.float64).sum().item())


def test_keys_and_seeds_under_vmap():
    def draw(key, n):
        child = random.split(random.fold_in(key, n))[1]
        return random.normal(child, (2, 3)) + random.randint(random.key(n), 3, 0, n + 1) + random.uniform(key)

    keys = random.split(random.key(4), 3)
    assert tc.vmap(draw)(keys, tc.arange(3)).tolist() == [draw(keys[n], n).tolist() for n in range(3)]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda key: random.key(1.5), TypeError, "takes an integer, not float"),
        (lambda key: random.key(None), TypeError, "takes an integer, not NoneType"),
        (lambda key: random.key(2**64), OverflowError, "64 bits"),
        (lambda key: random.fold_in(key, tc.arange(2)), TypeError, "one integer.*tc.vmap"),
        (lambda key: random.normal(0, 1, (3,)), TypeError, r"one key first, from tc.random.key\(seed\), not int"),
        (lambda key: random.uniform(random.split(key)), TypeError, r"shape \(2, 2\); for several keys, use tc.vmap"),
        (lambda key: random.split(key, -1), ValueError, "negative"),
        (lambda key: random.bits(key, 2, tc.int32), TypeError, "unsigned"),
        (lambda key: random.normal(key, 2, tc.int32), TypeError, "float32, float64, not int32"),
        (lambda key: random.uniform(key, 2, minval=2), ValueError, "in order, not 2 and 1"),
        (lambda key: random.uniform(key, 2, maxval=np.inf), ValueError, "finite"),
        (lambda key: random.uniform(key, 2, tc.float16, 0, 1e5), ValueError, "finite"),
        (lambda key: random.uniform(key, 2, maxval=np.ones(3)), ValueError, "broadcast"),
        (lambda key: random.bernoulli(key, 1.5), ValueError, "from 0 to 1"),
        (lambda key: random.randint(key, 2, 3, 3), ValueError, "empty"),
        (lambda key: random.randint(key, 2, 0, 257, tc.uint8), ValueError, "does not fit in uint8"),
        (lambda key: random.randint(key, 2, 0, 2.5), TypeError, "integers, not float64"),
        (lambda key: random.randint(key, 2, 0, 2, tc.float32), TypeError, "integers, not float32"),
        (lambda key: random.philox(key, [1, 2]), ValueError, "4 words"),
        (lambda key: random.seed, AttributeError, r"write key = tc.random.key\(seed\)"),
        (lambda key: random.rand, AttributeError, r"write tc.random.uniform\(key, shape\)"),
        (lambda key: random.poisson, AttributeError, "default_rng"),
        (lambda key: random.nonsense, AttributeError, "no attribute 'nonsense'$"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call(random.key(0))


def test_a_counter_may_be_four_arguments():
    key, (rows, columns) = tc.random.key(5, device="reference"), np.indices((2, 3), np.uint32)
    words = tc.random.philox(key, rows[:, :1], columns[0], 7, 0)
    wanted = tc.random.philox(key, np.stack([rows, columns, 0 * rows + 7, 0 * rows], axis=-1))
    np.testing.assert_array_equal(tc.stack(words, axis=-1), wanted)
    with pytest.raises(TypeError, match="one argument or four"):
        tc.random.philox(key, 1, 2)
