"""Backward and batched passes fuse like any graph, and every device agrees with `reference` on them."""

import numpy as np
import pytest

import tensorc as tc


def ones(*shape, dtype=tc.float32):
    return tc.asarray(np.ones(shape, np.float32), dtype)


def affine(earlier, later):
    return earlier[0] * later[0], later[0] * earlier[1] + later[1]


def pulled_back(function, *args):
    result, pullback = tc.vjp(function, *args)
    return pullback(ones(*result.shape))


@pytest.mark.parametrize("target", ["c", "cuda:sm_90"])
@pytest.mark.parametrize(
    ("function", "most"),
    [
        pytest.param(lambda x: tc.tanh(2 * x + 1) * tc.exp(-x), 1, id="chain"),
        pytest.param(tc.nn.softmax, 1, id="softmax"),
        pytest.param(tc.vmap(tc.nn.layer_norm), 1, id="layer norm of each row"),
        pytest.param(lambda x: (x[1:, ::2] - tc.roll(x, 1, 1)[:-1, 1::2]) ** 2, 1, id="stencil"),
        pytest.param(lambda x: tc.cumsum(x, 1), 1, id="cumsum"),
        pytest.param(lambda x: tc.prod(x, 1), 1, id="prod"),
        pytest.param(lambda x: tc.associative_scan(affine, (tc.tanh(x), x))[1], 2, id="recurrence"),
    ],
)
def test_kernel_counts(function, most, target):
    assert len(tc.compile(pulled_back(function, ones(512, 1024)), target=target).kernels) <= most


@pytest.mark.parametrize("dtype", [tc.float16, tc.bfloat16])
def test_backward_products_use_tensor_cores(dtype):
    def loss(weights, x):
        return tc.sum(tc.astype(tc.nn.relu(x @ weights[0]) @ weights[1], tc.float32) ** 2)

    gradients = tc.grad(loss)([ones(512, 1024, dtype=dtype), ones(1024, 256, dtype=dtype)], ones(512, 512, dtype=dtype))
    kernels = tc.compile(gradients, target="cuda:sm_90").kernels
    assert [x.dtype for x in gradients] == [dtype, dtype]
    assert len(kernels) == 5
    assert all(kernel.schedule.instruction != "fma" for kernel in kernels)


def nodes_of(kind, tensors):
    return [node for node in tc.Graph(tuple(x.node for x in tensors)).nodes() if node.kind == kind]


def test_rows_against_a_shared_matrix_are_one_product():
    (product,) = nodes_of("contract", [tc.vmap(tc.matmul, (0, None))(ones(64, 32), ones(32, 16))])
    assert product.shape == (1, 64, 16)


def test_an_embedding_scatters_whole_rows():
    (scatter,) = nodes_of("scatter", pulled_back(lambda table: table[np.zeros((4, 5), int)], ones(100, 16)))
    assert [arg.shape for arg in scatter.args] == [(100, 16), (20,), (20, 16)]


def test_views_are_transposed_without_a_scatter():
    def views(x):
        x = tc.pad(tc.roll(x, 3, 0), 2)[::-3].T.reshape(4, 5, 60)
        x[:, ::2] = tc.tile(x[:, :1, :20], (1, 3, 3))
        return x**2

    assert not nodes_of("scatter", pulled_back(tc.grad(lambda x: tc.sum(tc.vmap(views)(x))), ones(3, 56, 56)))


def test_a_linear_recurrence_carries_one_slope():
    gradients = pulled_back(lambda a, b: tc.associative_scan(affine, (a, b))[1], ones(8), ones(8))
    assert [node.attr.count for node in nodes_of("scan", gradients) if node.attr.reverse] == [2]


@pytest.mark.parametrize(
    "function",
    [
        pytest.param(lambda x, w: tc.nn.log_softmax(tc.tanh(x * w))[:, 0], id="rows"),
        pytest.param(lambda x, w: tc.associative_scan(affine, (0.5 * x, w))[1], id="scan"),
        pytest.param(tc.vmap(lambda x, w: tc.where(x > 0, tc.sqrt(x), w)[np.array([1, 1, 7])] ** 2), id="gather"),
    ],
)
def test_devices_agree(function, device):
    x, w = np.random.default_rng(0).normal(size=(2, 6, 37)).astype(np.float32)
    gradient = tc.jit(tc.grad(lambda *args: tc.sum(function(*args)), (0, 1)))
    with tc.options(device="reference"):
        wanted = gradient(x, w)
    for found, expected in zip(gradient(x, w), wanted):
        assert found.device.name.startswith(device)
        np.testing.assert_allclose(found.numpy(), expected.numpy(), rtol=2e-4, atol=2e-5)
