"""Under `batch_invariant`, a row has the same bits in a batch of any size, and at any place in it."""

import numpy as np
import pytest
from numpy_answers import FACTOR

import tensorc as tc
from tensorc import pbit

SEEDS = {"cpu": 3, "opencl": 1, "cuda": 24}
LENGTHS = (2, 7, 9, 33, 64, 65, 130, 300, 1000, 2049, 4500)
DTYPES = ("float32", "float64", "float32", "complex64", "float32", "float16")
MOST_ELEMENTS = 1 << 20


@pytest.fixture
def compiled(device):
    if device == "reference":
        pytest.skip("the reference device has no schedules")
    return device


def drawn(rng, shape, dtype="float32"):
    real, imaginary = rng.uniform(-1, 1, (2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def bits(x):
    return np.ascontiguousarray(x).view(np.uint8)


def check(function, *batch, sizes=(1, 3, 70), tolerance=1e-4, **options):
    """Slices of the batch give the bits that the whole does, and those are near the reference's."""
    jitted, rows = tc.jit(function), len(batch[0])
    with tc.options(batch_invariant=True):
        whole = jitted(*batch).numpy()
        for size in sizes:
            for start in (0, (rows - size) // 2, rows - size) if size < rows else ():
                with tc.options(**options):
                    part = jitted(*(x[start : start + size] for x in batch)).numpy()
                np.testing.assert_array_equal(bits(part), bits(whole[start : start + size]), f"{size} from {start}")
    with tc.options(device="reference"):
        expected = function(*(tc.asarray(x[:2]) for x in batch)).numpy().astype(np.complex128)
    np.testing.assert_allclose(whole[:2], expected, rtol=0, atol=tolerance * max(1, abs(expected).max()))


def compose(first, second):
    return first[0] * second[0], second[0] * first[1] + second[1]


def random_steps(rng, length, dtype):
    """Functions from one row to another of its length, with values near 1."""
    inner = int(rng.choice([1, 3, 20, 70]))
    down, up = drawn(rng, (length, inner), dtype) / length**0.5, drawn(rng, (inner, length), dtype) / inner**0.5
    places, reverse = rng.integers(max(length // 5, 1), size=length), bool(rng.integers(2))
    side = max(n for n in range(1, 40) if length % n == 0)

    def square(x):
        matrix = x.reshape(side, -1)
        return ((matrix @ matrix.T) @ matrix).ravel() / length

    return [
        lambda x: x - tc.mean(x),
        lambda x: x / (tc.std(x) + 1),
        lambda x: x * tc.nn.softmax(x.real) * 2 + x / 2,
        lambda x: x * tc.prod(1 + x / length),
        lambda x: (x.reshape(side, -1) - tc.mean(x.reshape(side, -1), axis=0)).ravel(),
        lambda x: tc.cumsum(x) / length**0.5,
        lambda x: tc.associative_scan(compose, (x / (1 + 2 * abs(x)), x), reverse=reverse)[1] / 2,
        lambda x: x / 2 + tc.reduce(compose, (x / (1 + 2 * abs(x)), x), (1, 0))[1] / 4,
        lambda x: tc.tanh((x @ tc.asarray(down)).real * 0.7) @ tc.asarray(up),
        lambda x: x - tc.vecdot(x, x[::-1]) / length,
        square,
        lambda x: tc.scatter_add(x, tc.asarray(places), x * 0.3) / 2,
    ]


@pytest.mark.slow
@pytest.mark.parametrize("group", range(5))
def test_random_programs(compiled, group):
    for seed in range(group, SEEDS[compiled] * FACTOR, 5):
        rng, dtype = np.random.default_rng(seed), DTYPES[seed % len(DTYPES)]
        length = int(rng.choice(LENGTHS))
        steps = random_steps(rng, length, dtype)
        chosen, form = rng.integers(len(steps), size=3), rng.choice(["plain", "plain", "loop", "gradient"])
        print("seed", seed, dtype, length, chosen, form)

        def plain(x, steps=steps, chosen=chosen):
            for place in chosen:
                x = steps[place](x).astype(x.dtype)
            return x

        forms = {
            "plain": plain,
            "loop": lambda x, plain=plain: tc.fori_loop(0, 2, lambda _, state: plain(state), x),
            "gradient": tc.grad(lambda x, plain=plain: tc.mean(tc.sin(plain(x).real))),
        }
        rows = min(int(rng.choice([150, 10_000])), MOST_ELEMENTS // length)
        sizes, tolerance = (1, int(rng.choice([2, 3, 5, 17, 70]))), 0.05 if dtype == "float16" else 1e-3
        check(tc.vmap(forms[form]), drawn(rng, (rows, length), dtype), sizes=sizes, tolerance=tolerance)


def test_the_usual_grouping_does_depend_on_the_batch():
    x = drawn(np.random.default_rng(0), (64, 300_000))
    alone = [tc.sum(tc.asarray(row)).item() for row in x]
    assert tc.sum(tc.asarray(x), axis=1).tolist() != alone
    with tc.options(batch_invariant=True):
        assert tc.sum(tc.asarray(x), axis=1).tolist() == [tc.sum(tc.asarray(row)).item() for row in x]


def test_long_rows_do_not_drift(compiled):
    x = np.random.default_rng(1).uniform(0.1, 0.2, (3, 1_000_003)).astype(np.float32)

    def sums(x):
        return tc.stack([tc.sum(x, axis=1), tc.cumsum(x, axis=1)[:, -2], tc.vecdot(x, x)], axis=1)

    check(sums, x, sizes=(1,), tolerance=2e-6)


def test_a_batch_along_the_last_axis(compiled):
    x = drawn(np.random.default_rng(2), (600, 700))
    with tc.options(batch_invariant=True):
        rows, columns = tc.sum(tc.asarray(x), axis=1).numpy(), tc.sum(tc.asarray(x.T.copy()), axis=0).numpy()
    np.testing.assert_array_equal(bits(rows), bits(columns))


def test_a_maximum_finds_the_same_zero(compiled):
    check(lambda x: tc.max(x, axis=1), drawn(np.random.default_rng(3), (5000, 20)) * 0, sizes=(1, 7))


@pytest.mark.parametrize(("dtype", "k"), [("float32", 300), ("float32", 4500), ("bfloat16", 64), ("complex64", 33)])
def test_products_of_any_height(compiled, dtype, k):
    rng, wide = np.random.default_rng(4), "float32" if dtype == "bfloat16" else dtype
    w = drawn(rng, (k, 48), wide)

    def layer(x):
        y = x.astype(dtype) @ tc.asarray(w, dtype)
        return (y * y / k + y).astype(wide)

    check(layer, drawn(rng, (200, k), wide), sizes=(1, 9), tolerance=0.03 if dtype == "bfloat16" else 1e-5)


def test_einsum_takes_the_same_path_for_any_batch():
    rng = np.random.default_rng(5)
    u, v, w = drawn(rng, (20, 30)), drawn(rng, (30, 25)), drawn(rng, (6, 5, 4))
    check(lambda x: tc.einsum("bi,ij,jk->bk", x, u, v), drawn(rng, (300, 20)), sizes=(1,))
    check(lambda x: tc.einsum("bij,njk->nbik", x, w).transpose(1, 0, 2, 3), drawn(rng, (30, 1, 5)), sizes=(1,))
    check(lambda x: tc.einsum("bji,nij->nb", x, w).T, drawn(rng, (30, 4, 5)), sizes=(1,))


def test_fast_math_changes_no_row(compiled):
    def fast(x):
        with tc.options(math="fast"):
            squares = x * x
            return squares + tc.sum(squares + x, axis=1, keepdims=True)

    check(fast, drawn(np.random.default_rng(6), (3000, 100)), sizes=(1,))


def test_rows_whose_loops_end_apart(compiled):
    w = drawn(np.random.default_rng(7), (40, 40)) / 8

    def settle(x):
        return tc.while_loop(lambda x: tc.sum(x * x) > 0.01, lambda x: tc.tanh(x @ tc.asarray(w)), x)

    check(tc.vmap(settle), drawn(np.random.default_rng(8), (2000, 40)), sizes=(1, 5))


def test_gradients_through_a_loop(compiled):
    rng = np.random.default_rng(9)
    w = drawn(rng, (24, 24)) / 5

    def loss(xs):
        return tc.sum(tc.scan(lambda h, x: (tc.tanh(h @ tc.asarray(w) + x), tc.mean(h)), xs[0], xs)[1])

    check(tc.grad(lambda batch: tc.sum(tc.vmap(loss)(batch))), drawn(rng, (600, 5, 24)), sizes=(1, 3))


@pytest.mark.slow
@pytest.mark.parametrize("length", [100, 5000])
def test_bk_core_and_its_gradient(compiled, length):
    a, b = drawn(np.random.default_rng(10), (2, 40, length), "float64")

    def green(a, b):
        return tc.bk.green_diagonal(a, b[:, 1:], b[:, 1:], 0.3 + 0.5j)

    def both(a, b):
        return tc.concat([green(a, b), tc.grad(lambda a: tc.sum(abs(green(a, b)) ** 2))(a)], axis=1)

    check(both, a, b, sizes=(1,), tolerance=1e-10)


def test_a_replica_does_not_depend_on_how_many_run_beside_it(compiled):
    J = np.triu(np.random.default_rng(11).normal(size=(70, 70)), 1)
    model = pbit.Model(J + J.T)
    with tc.options(batch_invariant=True):
        many = pbit.gillespie(model, 3.0, steps=50, replicas=40, seed=0)
        one = pbit.gillespie(model, 3.0, steps=50, first_replica=33, seed=0)
        for name in ("states", "times", "energies"):
            np.testing.assert_array_equal(getattr(one, name)[0], getattr(many, name)[33])


@pytest.mark.parametrize(
    "options",
    [{"tune": True}, {"search": "beam"}, {"disable": ["tiling"]}, {"disable": ["loop_fusion", "vectorising"]}],
    ids=str,
)
def test_no_schedule_changes_a_row(compiled, options):
    if compiled == "opencl" and "tune" in options:
        pytest.skip("PoCL compiles too slowly for a race")
    rng = np.random.default_rng(12)
    w = drawn(rng, (300, 40))
    check(
        lambda x: tc.cumsum(x @ w, axis=1) + tc.sum(x, axis=1)[:, None], drawn(rng, (90, 300)), sizes=(20,), **options
    )


def test_a_users_schedule_cannot_regroup_a_product(compiled):
    teams = {"tile": (16, 16, 16), "registers": (4, 4), "lanes": 4, "threads": 64, "row_threads": 4, "pipeline": 1}

    class Regrouping(tc.Suggester):
        name = "regrouping"

        def suggest(self, kernel, target):
            if isinstance(kernel, tc.Kernel) and kernel.dots:
                changes = teams if target.capabilities.gpu else {"tile": (*kernel.schedule.tile[:2], 512)}
                yield tc.Suggestion("another grouping", lambda: kernel.scheduled(**changes), 1000)

    rng = np.random.default_rng(13)
    w = drawn(rng, (700, 40))
    check(lambda x: x @ w, drawn(rng, (90, 700)), sizes=(20,), suggesters=[Regrouping()])


@pytest.mark.parametrize("dtype", ["bfloat16", "tfloat32", "float64"])
def test_a_large_product_is_tiled_without_tensor_cores(dtype):
    x = tc.asarray(np.ones((2048, 2048), np.float32)).astype(dtype)
    with tc.options(batch_invariant=True):
        kernels = tc.compile(x @ x, target="cuda:sm_90").kernels
    assert [each.schedule.instruction for each in kernels if len(each.schedule.tile) == 3] == ["fma"]


def test_a_built_in_pass_cannot_undo_the_order(monkeypatch):
    """The pass that writes thin products as sums is let in, and told that every product of 20 rows is thin."""
    monkeypatch.setattr("tensorc.settings._BY_THE_BATCH", frozenset(["tensor_core"]))
    monkeypatch.setattr("tensorc.suggesters.contraction._is_thin", lambda *sizes: 20 in sizes)
    rng = np.random.default_rng(14)
    w = drawn(rng, (500, 41))
    check(lambda x: x @ w, drawn(rng, (90, 500)), sizes=(20,))


def test_the_option_is_a_bool():
    with pytest.raises(TypeError, match="batch_invariant is True or False, not 1"), tc.options(batch_invariant=1):
        pass
