"""Gradients that multiply a large product again, and store none of it."""

import math

import numpy as np
import pytest
from chained_programs import inputs, softmax
from plan_memory import peak_bytes

import tensorc as tc
from tensorc.fusion import families
from tensorc.suggesters import strip_mining

LENGTH = 1100


def attention_gradients(q, k, v, cotangent, visible):
    weights = softmax(np, np.where(visible, q @ k.mT / 4, -np.inf))
    of_weights = cotangent @ v.mT
    of_scores = weights * (of_weights - (of_weights * weights).sum(-1, keepdims=True)) / 4
    return weights @ v, of_scores @ k, of_scores.mT @ q, weights.mT @ cotangent


def with_gradients(function):
    def run(q, k, v, cotangent):
        result, backward = tc.vjp(function, q, k, v)
        return result, *backward(cotangent)

    return run


FORMS = {
    "causal": (lambda q, k, v: tc.nn.attention(q, k, v, causal=True), np.tri),
    "by hand": (lambda q, k, v: softmax(tc, q @ k.mT / 4) @ v, lambda length: True),
}


@pytest.mark.parametrize("device", ["cpu", "cuda"], indirect=True)
@pytest.mark.parametrize(("form", "dtype"), [("causal", tc.float32), ("by hand", tc.float32), ("causal", tc.bfloat16)])
def test_attentions_gradients_take_linear_memory(device, form, dtype):
    (function, mask), tensors = FORMS[form], inputs([(2, LENGTH, 16)] * 2 + [(2, LENGTH, 24)] * 2, dtype)
    run, before = tc.jit(with_gradients(function)), tc.stats().allocated_bytes
    found = run(*tensors)
    assert tc.stats().allocated_bytes - before < 2 * LENGTH**2
    expected = attention_gradients(*(x.numpy().astype(np.float64) for x in tensors), mask(LENGTH))
    for ours, theirs, again in zip(found, expected, run(*tensors)):
        tolerance = (2e-6 if dtype is tc.float32 else 2e-2) * abs(theirs).max()
        np.testing.assert_allclose(ours.numpy().astype(np.float64), theirs, rtol=0, atol=tolerance)
        assert ours.numpy().tobytes() == again.numpy().tobytes()


@pytest.mark.parametrize("device", ["opencl"], indirect=True)
def test_a_block_sweeps_several_products(device, monkeypatch):
    monkeypatch.setattr(families, "_LEAST_ELEMENTS", 0)
    tensors = inputs([(2, 200, 16)] * 4)
    found = with_gradients(FORMS["causal"][0])(*tensors)
    assert "recomputation" in tc.compile(*found).applied
    for ours, theirs in zip(tc.realize(*found), attention_gradients(*(x.numpy() for x in tensors), np.tri(200))):
        np.testing.assert_allclose(ours.numpy(), theirs, atol=1e-5)


@pytest.mark.parametrize("device", ["cpu", "cuda"], indirect=True)
def test_a_cross_entropy_stores_no_logits_forward_or_back(device):
    (x, w), labels = inputs([(1200, 16), (16, 1500)]), np.arange(1200)
    run, before = tc.jit(tc.grad(lambda x, w: tc.nn.cross_entropy(x @ w, labels).sum(), (0, 1))), tc.stats()
    found = run(x, w)
    assert tc.stats().allocated_bytes - before.allocated_bytes < 1200 * 1500 / 2
    x, w = x.numpy().astype(np.float64), w.numpy().astype(np.float64)
    of_logits = softmax(np, x @ w) - np.eye(1200, 1500)
    np.testing.assert_allclose(found[0].numpy(), of_logits @ w.T, atol=2e-5)
    np.testing.assert_allclose(found[1].numpy(), x.T @ of_logits, atol=1e-4)


def test_the_gradient_of_a_maximum_keeps_the_product():
    x, w = inputs([(1200, 8), (8, 1500)])
    gradients = tc.grad(lambda x, w: (x @ w).max(1).sum(), (0, 1))(x, w)
    assert "recomputation" not in tc.compile(*gradients).applied
    np.testing.assert_array_equal(gradients[0].numpy(), w.numpy().T[(x.numpy() @ w.numpy()).argmax(1)])


def test_explain_says_why_it_is_stored_after_all():
    run = tc.grad(lambda x, w: tc.logsumexp(x @ w, 1).sum(), (0, 1))
    program = tc.compile(run, tc.zeros((8192, 768), tc.float32), tc.zeros((768, 50_304), tc.float32), target="cuda")
    assert "stored after all: each row would carry 3,072 bytes" in program.explain()


@pytest.mark.parametrize("device", ["cpu", "cuda"], indirect=True)
@pytest.mark.parametrize("rows", [(67,), (4, 10)])
def test_logits_too_wide_for_the_chip_are_taken_in_strips(device, monkeypatch, rows):
    monkeypatch.setattr(strip_mining, "_LARGE_BYTES", 0)
    monkeypatch.setattr(strip_mining, "most_row_bytes", lambda _: 0)
    (x, w, bias), labels = inputs([(*rows, 8), (8, 300), (300,)]), np.arange(math.prod(rows)).reshape(rows)
    run = tc.value_and_grad(lambda x, w, bias: tc.nn.cross_entropy(x @ w + bias, labels).sum(), (0, 1, 2))
    loss, gradients = run(x, w, bias)
    assert "strip_mining" in tc.compile(loss, *gradients).applied
    tc.realize(loss, *gradients)
    x, w, bias = (each.numpy().astype(np.float64) for each in (x.reshape(-1, 8), w, bias))
    weights = softmax(np, x @ w + bias)
    of_logits = weights - np.eye(*weights.shape)
    np.testing.assert_allclose(loss.item(), -np.log(weights.diagonal()).sum(), rtol=1e-6)
    for ours, theirs in zip(gradients, (of_logits @ w.T, x.T @ of_logits, of_logits.sum(0))):
        np.testing.assert_allclose(ours.numpy().reshape(theirs.shape), theirs, atol=2e-5)


def test_an_odd_vocabulary_is_not_split_before_it_is_recomputed():
    x, w = (tc.asarray(np.zeros(shape, np.float32), device="cpu") for shape in [(4096, 64), (64, 50_257)])
    gradients = tc.grad(lambda x, w: tc.nn.cross_entropy(x @ w, np.zeros(4096, int)).mean(), (0, 1))(x, w)
    assert peak_bytes(gradients, "c") < 4 * w.nbytes


def test_one_strip_of_a_vocabularys_logits_is_alive_at_a_time():
    x, w = (tc.asarray(np.zeros(shape, np.float16), device="cpu") for shape in [(8, 512, 320), (320, 32_768)])
    gradients = tc.grad(lambda x, w: tc.nn.cross_entropy(x @ w, np.zeros((8, 512), int)).mean(), (0, 1))(x, w)
    assert peak_bytes(gradients, "cuda:sm_90") < 8 * 512 * 32_768 * 2 * 0.75
