"""A dump takes only the sizes that may vary, is right at all that its header allows, and has the user's names."""

import inspect
import os
import re
import weakref

import numpy as np
import pytest
from pasted_kernels import Header, in_c, in_opencl, run

import tensorc as tc

SEEDS = int(os.environ.get("TENSORC_TEST_SEEDS", "1"))


def softmax(xp, x):
    weights = xp.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


KERNELS = {
    "product": (lambda xp, a, b: a @ b, [(48, 160), (160, 160)], "M N K"),
    "linear": (lambda xp, x, w, b: xp.tanh(x @ w.T + b), [(128, 128), (128, 128), (128,)], "M N K"),
    "softmax": (softmax, [(300, 300)], "rows length"),
    "variance": (lambda xp, x: x.var(1, ddof=1), [(128, 128)], "rows length"),
    "broadcast": (lambda xp, x, y: x * y.T, [(256, 256), (256, 256)], "n0 n1"),
    "attention": (lambda xp, q, k, v: softmax(xp, q @ k.mT / 4) @ v, [(2, 256, 16)] * 3, "rows0 rows1 length"),
}
MORE_KERNELS = {
    "map": (lambda xp, x: xp.exp(x) + 1, [(1 << 18,)], "n"),
    "bias": (lambda xp, x, b: x + b, [(512, 512), (512,)], "n0 n1"),
    "three axes": (lambda xp, x, y: x + y[:, None, :], [(24, 24, 24), (24, 24)], "n0 n1 n2"),
    "square": (lambda xp, a: a @ a, [(96, 96)], "M"),
    "gram": (lambda xp, a: a.T @ a, [(70, 70)], "M K"),
    "long product": (lambda xp, a, b: a @ b, [(200, 600), (600, 333)], "M N K"),
    "batched": (lambda xp, a, b: a @ b, [(32, 32, 32), (32, 32, 32)], "batches M N K"),
    "matrix and vector": (lambda xp, a, x: a @ x, [(512, 512), (512,)], "rows length"),
    "columns": (lambda xp, x: x.mean(0), [(512, 512)], "rows length"),
    "short rows": (lambda xp, x: x.sum(1), [(4096, 3)], "n"),
    "odd rows": (softmax, [(301, 1001)], "rows length"),
    "centred": (lambda xp, x, g: (x - x.mean(1, keepdims=True)) * g, [(256, 256), (256,)], "rows length"),
    "argmax": (lambda xp, x: x.argmax(1), [(200, 200)], "rows length"),
    "scan": (lambda xp, x: xp.cumsum(x, axis=1), [(200, 200)], "rows length"),
    "scan down": (lambda xp, x: xp.cumsum(x, axis=0), [(200, 200)], "rows length"),
    "slice": (lambda xp, x: x[:, 1:] - x[:, :-1], [(64, 65)], "n0"),
    "own count": (lambda xp, x: x.sum(1) / x.shape[1], [(90, 300)], "rows"),
    "middle": (lambda xp, x: x.max(1), [(40, 40, 40)], "rows0 rows1 length"),
    "distances": (lambda xp, x, y: ((x[:, None] - y) ** 2).sum(-1), [(256, 4), (256, 4)], ""),
    "scalar": (lambda xp, x: x.sum(), [(1000,)], "length"),
}
CASES = [*((name, "c") for name in KERNELS), ("broadcast", "opencl")]
CASES += [pytest.param(name, "c", marks=pytest.mark.slow) for name in MORE_KERNELS]
CASES += [pytest.param(name, "opencl", marks=pytest.mark.slow) for name in ("product", "softmax", "odd rows")]
if SEEDS > 1:
    CASES = [(name, target) for name in KERNELS | MORE_KERNELS for target in ("c", "opencl")]


def dumped(function, shapes, target):
    """With the function's own names for its arrays."""
    names = list(inspect.signature(function).parameters)[1:]
    arrays = {name: np.ones(shape, np.float32) for name, shape in zip(names, shapes)}
    (kernel,) = tc.compile(function, tc, **arrays, target=target).kernels
    return kernel.source, names


def check_pasted(function, shapes, free, target, folder):
    if target == "opencl" and "opencl" not in tc.devices():
        pytest.skip("no opencl device starts on this machine")
    (source, names), rng = dumped(function, shapes, target), np.random.default_rng(0)
    header = Header(source)
    assert set(header.here) >= set(free.split()) and header.allows(header.here)
    call = in_c(source, folder) if target == "c" else in_opencl(source, tc.asarray(0, device=target).device._device)
    own = {x.rstrip("_"): x for x in header.arrays}
    for sizes in [header.here, *header.other_sizes(rng, 3 * SEEDS, 60_000 if SEEDS == 1 else 400_000)]:
        given = {own[x]: rng.standard_normal(header.shape(own[x], sizes), np.float32) for x in names}
        with np.errstate(all="ignore"):
            expected = function(np, *(x.astype(float) for x in given.values()))
        got = run(call, header, sizes, given)["out"]
        np.testing.assert_allclose(got.ravel(), np.ravel(expected), rtol=2e-4, atol=2e-4, err_msg=str(sizes))


@pytest.mark.filterwarnings("ignore:Degrees of freedom")
@pytest.mark.parametrize(("name", "target"), CASES)
def test_it_is_right_at_the_sizes_that_its_header_allows(name, target, tmp_path):
    check_pasted(*(KERNELS | MORE_KERNELS)[name], target, tmp_path)


def test_what_shows_in_a_mask_a_slice_or_a_constant_is_no_parameter():
    x = np.ones((40, 64), np.float32)
    for function in (lambda x: tc.tril(x), lambda x: x[1:, ::2] + 1, lambda x: x.T - 64 + 1 / 40, tc.sort):
        for target in ("c", "cuda:sm_90"):
            header = Header(tc.source(function, x, target=target))
            assert header.here.keys() <= ({"rows"} if function is tc.sort else set())
            assert set(header.parameters) <= {"task", "scratch", *header.arrays, *header.here}


def test_a_dump_leaves_nothing_in_the_kernels_that_run():
    x = tc.asarray(np.ones((2000, 64), np.float32))
    result = tc.sum(tc.abs(x[:, None] - x), axis=-1)
    before = tc.compile(result, target="cuda:sm_90")
    assert before.kernels[0].schedule.registers != (1, 1) and not Header(before.source).here
    after = tc.compile(result, target="cuda:sm_90")
    assert next(after._plan.launches()).launch == next(before._plan.launches()).launch
    assert after.source == before.source


def test_a_gpus_wide_loads_are_conditions():
    header = Header(
        tc.source(lambda x, bias: x + bias, np.ones((512, 512), "f4"), np.ones(512, "f4"), target="cuda:sm_90")
    )
    assert header.allows({"n0": 3, "n1": 8}) and not header.allows({"n0": 3, "n1": 6})
    assert header.parts["aligned"] == "x to 16 bytes, bias to 16 bytes, out to 16 bytes"


def test_parameters_have_the_names_of_arguments_paths_and_closures():
    x, table = np.ones((64, 64), np.float32), tc.asarray(np.ones(64, np.float32))

    def layer(b, a, x, rate):
        return {"y": (b @ a["w"][0] + x) * rate + table}

    header = Header(tc.source(layer, x, {"w": [x + 1]}, x[0] + 2, 0.5, target="cuda:sm_90"))
    assert header.parameters[:6] == ["b", "a_w_0", "x", "table", "out_y", "rate"]
    assert [header.arrays[name][1] for name in ("b", "a_w_0", "x")] == ["M, K", "K, N", "N"]


def test_a_lazy_expression_has_the_names_of_its_variables():
    signal, model = tc.asarray(np.ones((300, 200))), {"gain": tc.asarray(np.ones(200))}
    centred = signal - tc.sum(signal * model["gain"], axis=0) * tc.sum(signal, axis=1, keepdims=True)
    first, second = (Header(kernel.source).arrays for kernel in tc.compile(centred, target="c").kernels)
    assert set(first) | set(second) == {"signal", "model_gain", "centred", *(set(first) & set(second))}
    assert any(name.endswith("_result") for name in set(first) & set(second))


@pytest.mark.parametrize("target", ["c", "opencl", "cuda:sm_90", "wgsl"])
def test_names_are_safe_in_every_language(target, tmp_path):
    words = [
        "int",
        "block",
        "thread",
        "task",
        "n",
        "NAN",
        "half",
        "kernel",
        "fn",
        "float4",
        "out",
        "_",
        "é",
        "x1",
        "x0",
    ]
    arrays = {word: np.full(9, place, np.float32) for place, word in enumerate([*words, "x_value", "x", "9"])}
    source = tc.source(lambda **arrays: tc.exp(sum(x * x for x in arrays.values()) / 2000), **arrays, target=target)
    if target == "wgsl":
        assert {"fn_", "x_value", "x0"} <= set(re.findall(r"let (\w+) = &", source))
    elif target == "cuda:sm_90":
        pytest.importorskip("cuda.bindings")
        from tensorc.renderers.cuda.nvrtc import compile_cubin

        assert compile_cubin(source, tc.registry.target(target))
    elif target == "c" or "opencl" in tc.devices():
        header = Header(source)
        call = (
            in_c(source, tmp_path) if target == "c" else in_opencl(source, tc.asarray(0, device=target).device._device)
        )
        *_, got = run(call, header, header.here, dict(zip(header.arrays, arrays.values()))).values()
        np.testing.assert_allclose(got, np.exp(sum(x * x for x in arrays.values()) / 2000), rtol=1e-6)


def test_finding_names_keeps_no_variable_alive():
    x, other = tc.asarray(np.ones(3)), np.ones(3)
    source, reference = tc.source(x + 1), weakref.ref(other)
    del other
    assert reference() is None and "x" in Header(source).arrays


def test_names_are_no_part_of_what_runs():
    x, before = np.arange(77.0), tc.stats().compiles
    for function in (lambda first: first * 3.125 - 7, lambda second: second * 3.125 - 7):
        assert next(iter(Header(tc.source(function, x)).arrays)) in ("first", "second")
        np.testing.assert_array_equal(tc.jit(function)(tc.asarray(x, device="cpu")), function(x))
    assert tc.stats().compiles - before <= 1
