"""`tc.random.default_rng` against NumPy's, and the advice for calls in NumPy's legacy style."""

import copy
import pickle
import random

import numpy as np
import pytest

import tensorc as tc

TABLE = np.arange(12.0).reshape(3, 4)
CALLS = {
    **dict.fromkeys(("random", "standard_normal", "standard_cauchy", "standard_exponential"), ()),
    **dict.fromkeys(("chisquare", "exponential", "pareto", "poisson", "power", "rayleigh", "standard_gamma"), (2.0,)),
    **dict.fromkeys(("standard_t", "weibull", "zipf"), (2.0,)),
    **dict.fromkeys(("beta", "f", "gamma", "gumbel", "laplace", "logistic", "lognormal"), (2.0, 3.0)),
    **dict.fromkeys(("noncentral_chisquare", "normal", "uniform", "vonmises", "wald"), (TABLE[1], 9.0)),
    **dict.fromkeys(("geometric", "logseries"), (0.4,)),
    **dict.fromkeys(("binomial", "negative_binomial"), (9, 0.4)),
    **dict.fromkeys(("noncentral_f", "triangular"), (1.0, 2.0, 3.0)),
    "integers": (3, np.array([5, 6, 7, 99])),
    "hypergeometric": (5, 6, 4),
    "dirichlet": (TABLE[1],),
    "multinomial": (7, TABLE[0] / 6),
    "multivariate_hypergeometric": (np.array([4, 5]), 3),
    "multivariate_normal": (TABLE[0], np.eye(4) + 1),
    "choice": (TABLE,),
}


def both(seed=7):
    return tc.random.default_rng(seed), np.random.default_rng(seed)


def same(found, wanted):
    assert type(found) is tc.Tensor
    np.testing.assert_array_equal(found.numpy(), wanted, strict=True)


def test_every_method_gives_numpys_numbers():
    ours, theirs = both()
    others = {"bit_generator", "bytes", "permutation", "permuted", "shuffle", "spawn"}
    assert {name for name in dir(theirs) if not name.startswith("_")} == CALLS.keys() | others
    for name, args in CALLS.items():
        tensors = [tc.asarray(x) if isinstance(x, np.ndarray) else x for x in args]
        same(getattr(ours, name)(*tensors, size=(2, 4)), getattr(theirs, name)(*args, size=(2, 4)))
    same(ours.random(3, tc.float32), theirs.random(3, np.float32))
    same(ours.choice(tc.asarray(4), 3, False, tc.asarray(TABLE[0] / 6)), theirs.choice(4, 3, False, TABLE[0] / 6))
    same(ours.choice(tc.asarray(TABLE), axis=1), theirs.choice(TABLE, axis=1))
    assert ours.bytes(5) == theirs.bytes(5)


def test_one_number_and_strings_stay_on_the_host():
    ours, theirs = both()
    for draw in (lambda rng: rng.random(), lambda rng: rng.integers(9), lambda rng: rng.choice(["a", "b"], 3)):
        found, wanted = draw(ours), draw(theirs)
        assert type(found) is type(wanted) and np.array_equal(found, wanted)


@pytest.mark.parametrize("axis", [0, -1])
def test_shuffles_and_writes_in_place(axis):
    def program(xp, rng):
        x, items = xp.array(TABLE), list(range(9))
        for each in (x[:, 1:], x[0], x[:0], x[:, :0]):
            rng.shuffle(each, axis)
        rng.shuffle(items)
        assert rng.permuted(x, axis=axis, out=x) is x
        rng.random(out=x[1])
        return x, rng.permutation(x, axis), rng.permutation(5), rng.permuted(x), rng.permutation(items)

    ours, theirs = both()
    for found, wanted in zip(program(tc, ours), program(np, theirs), strict=True):
        same(found, wanted)


def test_generators_are_made_copied_and_spawned_as_numpys():
    ours, theirs = both()
    assert tc.random.default_rng(ours) is ours and np.random.default_rng(ours) is ours
    same(ours.spawn(2)[1].random(2), theirs.spawn(2)[1].random(2))
    copies, wanted = [pickle.loads(pickle.dumps(ours)), copy.deepcopy(ours), ours], theirs.random(2)
    for rng in copies:
        same(rng.random(2), wanted)
    same(tc.random.default_rng(tc.asarray([1, 2])).random(2), np.random.default_rng([1, 2]).random(2))
    same(tc.random.Generator(tc.random.Philox(3)).random(2), np.random.Generator(np.random.Philox(3)).random(2))


def test_a_draw_goes_to_the_device_of_its_parameters():
    assert tc.random.default_rng(0).normal(tc.zeros(2, device="cpu")).device.name == "cpu"


def test_jit_refuses_a_draw_that_it_would_repeat():
    def walk(xp, x):
        rng = xp.random.default_rng(1)
        for _ in range(40):
            x = x / 2 + rng.normal(size=4)
        return rng.permutation(x)

    rng = tc.random.default_rng(0)
    for draw in (lambda x: x + rng.random(4), lambda x: x + tc.random.default_rng().random(4)):
        with pytest.raises(tc.TraceError, match="a generator on the host"):
            tc.jit(draw)(TABLE)
    same(tc.jit(lambda x: walk(tc, x))(TABLE), walk(np, TABLE))


def legacy(seed):
    return np.random.RandomState(np.random.PCG64(seed))


@pytest.mark.parametrize("kind", [np.random.default_rng, legacy, random.Random])
def test_a_loop_that_is_run_for_its_draws_loses_none(kind):
    def walk(x):
        rng = kind(1)
        for _ in range(40):
            x = x / 2 + rng.random()
        return x

    same(tc.jit(walk)(TABLE), walk(TABLE))


@pytest.mark.parametrize(
    ("call", "error", "advice"),
    [
        (lambda: tc.random.randint(0, 10, 3), TypeError, r"rng\.integers\(low, high, size\)"),
        (lambda: tc.random.normal(size=3), TypeError, r"rng\.normal\(loc, scale, size\)"),
        (lambda: tc.random.uniform(tc.zeros(2), 1), TypeError, r"rng\.uniform\(low, high, size\)"),
        (lambda: tc.random.rand(3), AttributeError, r"rng\.random\(shape\)"),
        (lambda: tc.random.poisson(3), AttributeError, r"rng\.poisson"),
        (lambda: tc.random.seed(0), AttributeError, "draw from that"),
    ],
)
def test_a_legacy_call_says_what_to_write(call, error, advice):
    with pytest.raises(error, match=rf"write rng = tc\.random\.default_rng\(seed\), and {advice}"):
        call()


def test_scipy_draws_a_sparse_matrix_with_it():
    import scipy.sparse

    ours, theirs = (scipy.sparse.random_array((4, 4), density=0.5, rng=x.random.default_rng(0)) for x in (tc, np))
    np.testing.assert_array_equal(ours.toarray(), theirs.toarray())
