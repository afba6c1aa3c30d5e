"""Few long rows of a product's tiles are swept in parts, which a second kernel merges."""

import numpy as np
import pytest
from chained_programs import attention, inputs, logsumexp, softmax

import tensorc as tc
from tensorc.suggesters import split_reduction


@pytest.fixture
def eagerly_split(monkeypatch, device):
    monkeypatch.setattr(split_reduction, "_NOTICEABLE_SECONDS", 0)


def in_a_window(xp, q, k, v):
    """Most parts see nothing."""
    gap = 400 * xp.arange(len(q))[:, None] - xp.arange(len(k))
    return softmax(xp, xp.where(abs(gap) < 99, q @ k.T, -np.inf)) @ v


PROGRAMS = {
    "attention": (attention, [(5, 16), (2048, 16), (2048, 24)]),
    "an odd length, and a window": (in_a_window, [(6, 8), (2003, 8), (2003, 8)]),
    "no fold": (lambda xp, q, k, v: xp.tanh(q @ k.mT) @ v, [(7, 8), (1501, 8), (1501, 12)]),
    "logsumexp": (logsumexp, [(9, 30), (30, 1777)]),
    "argmin": (lambda xp, x, c: xp.round(x @ c.T).argmin(1), [(8, 5), (1999, 5)]),
}


@pytest.mark.parametrize("device", ["cpu", "opencl", "cuda"], indirect=True)
@pytest.mark.parametrize("name", PROGRAMS)
def test_parts_give_numpys_answer(device, eagerly_split, name):
    if device == "opencl" and "odd" not in name:
        pytest.skip("one is enough for a compiler so slow")
    function, shapes = PROGRAMS[name]
    result = function(tc, *inputs(shapes))
    assert [kernel.name for kernel in tc.compile(result).kernels][1:] == ["merge_rows"]
    np.testing.assert_allclose(result.numpy(), function(np, *(x.numpy() for x in inputs(shapes))), rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("device", ["cpu", "cuda"], indirect=True)
def test_infinities_and_nan_give_the_plain_forms_answer(device, eagerly_split):
    bias = np.full((6, 1300), -np.inf, np.float32)
    bias[0, 1299], bias[1, [0, 700]], bias[3:], bias[3, 5], bias[4, 900], bias[5, 600:] = 0, 0, 0, np.inf, np.nan, 3e38
    q, k, v = inputs([(6, 8), (1300, 8), (1300, 12)])
    result = softmax(tc, q @ k.T + bias) @ v
    assert len(tc.compile(result).kernels) == 2
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(result.numpy(), softmax(np, q.numpy() @ k.numpy().T + bias) @ v.numpy(), atol=1e-5)


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
@pytest.mark.parametrize("keys", [32_768, 30_001])
def test_on_tensor_cores(device, keys):
    tensors = inputs([(2, 16, 128), (2, keys, 128), (2, keys, 128)], tc.float16)
    result = tc.nn.attention(*tensors, scale=0.25)
    assert tc.compile(result).kernels[0].schedule.instruction != "fma"
    np.testing.assert_allclose(result.numpy(), attention(np, *(x.numpy().astype(float) for x in tensors)), atol=4e-3)


@pytest.mark.parametrize("target", ["c", "opencl", "wgsl", "cuda:sm_75", "cuda:sm_90"])
def test_few_queries_with_many_keys_store_no_scores(target):
    tensors = (tc.zeros((length, 128), tc.float16) for length in (8, 65_536, 65_536))
    program = tc.compile(tc.nn.attention, *tensors, target=target)
    assert len(program.kernels) == 2 and "each is swept in parts" in program.explain()
