"""Scalar operations that users add with `tc.elementwise`."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

import tensorc as tc
from tensorc.ir.ops import OPS

X = np.linspace(-3, 3, 38, dtype=np.float32)


@tc.elementwise
def softsign(x):
    return x / (1 + abs(x))


blend = tc.elementwise(lambda a, b, t: a + t * (b - a), name="blend")
squash = tc.elementwise(lambda x: 1 - 2 / (tc.exp(2 * x) + 1), derivative=lambda x, y: 1 - y * y, name="squash")
WRONG = {"c": "fabsf(x) + 7", "opencl": "fabs(x) + 7", "cuda": "fabsf(x) + 7", "wgsl": "abs(x) + 7.0"}
marked = tc.elementwise(lambda x: x, spellings=WRONG, name="marked")


def on_reference(x, dtype=None):
    return tc.asarray(x, dtype, device="reference")


def loss(x):
    return tc.sum(softsign(2 * x) * x)


def test_it_runs_and_is_differentiated_twice(device):
    x, below = tc.asarray(X, device=device), 1 + np.abs(2 * X.astype(float))
    first = tc.grad(loss)
    found = tc.jit(lambda x: (softsign(2 * x), first(x), tc.grad(lambda x: tc.sum(first(x)))(x)))(x)
    for ours, wanted in zip(found, (2 * X / below, 2 * X / below + 2 * X / below**2, 4 / below**3)):
        np.testing.assert_allclose(ours.numpy(), wanted, rtol=2e-4)


def test_a_target_takes_its_spelling_for_that_dtype_alone(device):
    x = tc.asarray(X, device=device)
    single, double = tc.realize(marked(x), marked(x.astype(tc.float64)))
    np.testing.assert_allclose(single.numpy(), X if device == "reference" else abs(X) + 7)
    np.testing.assert_array_equal(double.numpy(), X)


def test_spellings_reach_the_source_and_no_constant_is_folded():
    for target, text in WRONG.items():
        y = marked(tc.full(5, 2.0, dtype=tc.float32))
        assert text in tc.source(y, target="cuda:sm_90" if target == "cuda" else target)


def test_it_fuses_promotes_broadcasts_and_is_transformed():
    x = on_reference(X)
    assert len(tc.compile(loss(x), target="c").kernels) == len(tc.compile(tc.grad(loss)(x), target="c").kernels) == 1
    assert tc.vmap(softsign)(on_reference([[1, -3], [0, 7]])).tolist() == [[0.5, -0.75], [0, 0.875]]
    assert softsign(on_reference([3], tc.bfloat16)).dtype == tc.bfloat16
    np.testing.assert_allclose(blend(x[:, None], x, 0.25).numpy(), 0.75 * X[:, None] + 0.25 * X, atol=1e-6)
    slopes = tc.grad(lambda *x: tc.sum(blend(*x)), argnums=(0, 1, 2))(x, x[0], on_reference(0.25, tc.float32))
    np.testing.assert_allclose([slopes[0][0].item(), slopes[1].item(), slopes[2].item()], [0.75, 9.5, -114], rtol=1e-6)
    np.testing.assert_allclose(tc.jvp(squash, (x,), (x,))[1].numpy(), X / np.cosh(X) ** 2, atol=1e-5)
    np.testing.assert_allclose(
        tc.grad(tc.grad(squash))(on_reference(0.5)).item(), -2 * np.tanh(0.5) / np.cosh(0.5) ** 2
    )


def test_a_given_derivative_takes_the_place_of_the_definitions():
    straight = tc.elementwise(lambda x, step: tc.round(x / step) * step, derivative=lambda x, step: (1, None))
    dx, dstep = tc.grad(lambda *x: tc.sum(straight(*x)), argnums=(0, 1))(on_reference([0.3, 1.9]), on_reference(0.5))
    assert dx.tolist() == [1, 1] and dstep.item() == 0


def test_integers_complex_numbers_and_tests_on_the_cpu():
    gray = tc.elementwise(lambda n: (n ^ (n >> 1)) * 3, kinds="iu", name="gray")
    twice = tc.elementwise(lambda z: z * z + 1, derivative=lambda z: 2 * z, kinds="fc", name="twice")
    small = tc.elementwise(lambda x: abs(softsign(x)) < 0.5, spellings={"c": "fabsf(x) < 1"}, name="small")
    n, z = np.arange(38, dtype=np.int8) * 3, X + 2j
    found = tc.realize(*(f(tc.asarray(x, device="cpu")) for f, x in ((gray, n), (twice, z), (small, X))))
    for ours, wanted in zip(found, ((n ^ (n >> 1)) * 3, z * z + 1, abs(X) < 1)):
        assert ours.dtype == wanted.dtype
        np.testing.assert_allclose(ours.numpy(), wanted, rtol=1e-6)
    with pytest.raises(TypeError, match="gray does not take float32"):
        gray(on_reference(X))


def test_a_new_definition_finds_nothing_of_the_last():
    x, versions = tc.asarray(X, device="cpu"), []
    jitted = tc.jit(lambda x: scaled(x) + 1)
    for factor in (2, 3, 2):
        versions.append(scaled := tc.elementwise(lambda x, factor=factor: x * factor, name="scaled"))
        np.testing.assert_allclose(jitted(x).numpy(), X * factor + 1)
    np.testing.assert_allclose((versions[0](x) - versions[1](x)).numpy(), -X, atol=1e-6)
    assert tc.source(versions[0](x)) == tc.source(versions[2](x)) != tc.source(versions[1](x))


def test_it_runs_in_a_hot_loop_and_as_a_combine_function():
    x = tc.asarray(np.linspace(1, 2, 400), device="cpu")
    for i in range(400):
        x[i] = softsign(x[i])
    np.testing.assert_allclose(x.numpy(), 1 - 1 / np.linspace(2, 3, 400))
    mean = tc.elementwise(lambda a, b: a + b, name="plus")
    assert tc.associative_scan(mean, on_reference([1.0, 2.0, 4.0])).tolist() == [1, 3, 7]


def test_it_is_a_pattern_and_a_replacement():
    x = on_reference(X)
    rules = tc.rewrite(lambda x: x / (1 + abs(x)), softsign, name="join"), tc.rewrite(squash, tc.tanh, name="tanh")
    with tc.options(suggesters=rules):
        program = tc.compile(squash(x / (abs(x) + 1)))
    assert {"join", "tanh"} <= set(program.applied) and program.kernels[0].name == "softsign_tanh_map"


def test_a_name_of_tensorcs_own_keeps_its_meaning():
    own = tc.elementwise(lambda x: x + 1, name="exp")
    assert own(on_reference(0.0)).item() == tc.exp(on_reference(0.0)).item() == 1 != own(on_reference(2.0)).item() - 6
    assert own.__name__ == "own_exp" and "own_exp" not in OPS


def test_a_pickle_needs_none_of_the_code():
    nested = tc.elementwise(lambda x: softsign(x) * 2, name="nested")
    code = (
        "import pickle, sys, tensorc as tc; f = pickle.load(sys.stdin.buffer); x = tc.asarray(1., device='reference')"
    )
    code += "; print(f(x).item(), tc.grad(f)(x).item())"
    done = subprocess.run([sys.executable, "-c", code], input=pickle.dumps(nested), capture_output=True, check=True)
    assert done.stdout.split() == [b"1.0", b"0.5"]


@pytest.mark.parametrize(
    ("definition", "keywords", "error", "words"),
    [
        (lambda x: x - tc.sum(x), {}, ValueError, "must be elementwise, and it takes a sum"),
        (lambda x: x - x[0], {}, ValueError, "must be elementwise"),
        (lambda x: x * np.ones(1), {}, ValueError, "not of other tensors"),
        (lambda x: x if x > 0 else 0, {}, tc.TraceError, "tc.where"),
        (lambda x: (x, x), {}, TypeError, "one tensor, not 2"),
        (lambda x: x.astype(tc.int32), {}, TypeError, "turns float32 into int32"),
        (lambda *x: x[0], {}, TypeError, "named parameter"),
        (tc.exp, {"name": "a b"}, ValueError, "a name is"),
        (tc.exp, {"kinds": "float"}, ValueError, "choose from"),
        (tc.add, {"derivative": lambda a, b: 1}, TypeError, "a slope for each of 2"),
        (tc.exp, {"spellings": {"cude": "x"}}, ValueError, "unknown target 'cude'"),
        (tc.exp, {"spellings": {"c": {tc.float16: "x"}}}, ValueError, "float32, float64, not float16"),
    ],
)
def test_a_bad_definition_is_refused_at_once(definition, keywords, error, words):
    with pytest.raises(error, match=words):
        tc.elementwise(definition, **keywords)


def test_a_spelling_that_does_not_compile_shows_the_compilers_words():
    with pytest.raises(tc.CompileError, match="no_such_name"):
        tc.elementwise(tc.exp, spellings={"c": "x + no_such_name"})(tc.asarray(X, device="cpu")).numpy()


@pytest.mark.parametrize(
    "definition", [lambda x: x[::-1], lambda x: x / x.size, lambda x: x - tc.roll(x, 1), tc.cumsum]
)
def test_what_is_elementwise_only_for_one_element_is_refused(definition):
    with pytest.raises(ValueError, match="must be elementwise"):
        tc.elementwise(definition)


def test_a_number_need_fit_only_the_integers_that_it_is_used_with():
    mixed, words = tc.elementwise(lambda x: x * 2654435761 >> 7, kinds="iu"), np.array([3, 9], np.uint32)
    assert mixed(on_reference(words)).tolist() == (words * 2654435761 >> 7).tolist()
    with pytest.raises(OverflowError, match="out of bounds for int32"):
        mixed(on_reference(words, tc.int32))


def test_a_spelling_may_have_comments_and_must_define_what_it_calls():
    x = tc.asarray(X, device="cpu")
    assert tc.elementwise(tc.exp, spellings={"c": "2 * x  // return twice x"})(x).tolist() == (2 * X).tolist()
    with pytest.raises(tc.CompileError, match="no_such_function"):
        tc.elementwise(tc.exp, spellings={"c": "no_such_function(x)"})(x).numpy()
