"""Products of int8 and float8, which stay that narrow until they are multiplied."""

import contextlib
import dataclasses
import platform
import subprocess

import numpy as np
import pytest
from matrix_model import modelling

import tensorc as tc
from tensorc import registry
from tensorc.renderers.cuda import nvrtc
from tensorc.suggesters import register_tiling

BYTES = [tc.int8, tc.float8_e4m3fn, tc.float8_e5m2]


def matrix(dtype, *shape):
    """Every sum of their products is exact."""
    low, high = (-128, 128) if dtype is tc.int8 else (-7, 8)
    return tc.asarray(np.random.default_rng(shape).integers(low, high, shape).astype(dtype.dtype))


def product(dtype, m, n, k, transposed=False):
    a, b = (matrix(dtype, k, m).T, matrix(dtype, n, k).T) if transposed else (matrix(dtype, m, k), matrix(dtype, k, n))
    return tc.matmul(a, b, dtype=tc.int32 if dtype is tc.int8 else tc.float32), a, b


def check(dtype, *sizes):
    result, a, b = product(dtype, *sizes)
    (kernel,) = tc.compile(result).kernels
    np.testing.assert_array_equal(result.numpy(), a.numpy().astype(np.float64) @ b.numpy().astype(np.float64))
    return kernel


@pytest.mark.parametrize("dtype", BYTES[:2], ids=str)
def test_sums_are_exact(device, dtype):
    result, a, b = product(dtype, 21, 35, 301)
    np.testing.assert_array_equal(result.numpy(), a.numpy().astype(np.float64) @ b.numpy().astype(np.float64))


def test_int8_sums_wrap_unless_a_dtype_is_named():
    with tc.options(device="cpu"):
        _, a, b = product(tc.int8, 21, 35, 30)
        np.testing.assert_array_equal((a @ b).numpy(), a.numpy() @ b.numpy(), strict=True)


@pytest.mark.parametrize(("features", "name"), [({"avx2"}, "vpmaddwd"), ({"avx2", "vnni"}, "vpdpbusd")])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_cpu_multiplies_several_k_in_a_word(features, name, transposed):
    """Where the processor lacks the instruction, plain C stands in for it."""
    with tc.options(device="cpu"):
        device = type(tc.zeros(()).device)(0)
    capabilities = dataclasses.replace(device.capabilities, features=frozenset(features), matrix_instructions=())
    device.target = dataclasses.replace(device.target, capabilities=capabilities)
    with tc.options(device=device):
        assert name in check(tc.int8, 21, 35, 301, transposed).source


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an assembler for x86-64")
def test_vnni_assembles(tmp_path):
    (kernel,) = tc.compile(product(tc.int8, 12, 64, 64)[0], target="c:amx").kernels
    command = ["cc", "-march=cascadelake", "-O1", "-c", "-xc", "-", "-o", tmp_path / "kernel.o"]
    assert "vpdpbusd" in kernel.source
    assert subprocess.run(command, input=kernel.source, text=True).returncode == 0


@pytest.mark.parametrize("device", ["opencl", "cuda"], indirect=True)
@pytest.mark.parametrize(
    ("dtype", "sizes"), [(BYTES[0], (48, 80, 160)), (BYTES[1], (35, 37, 75, True)), (BYTES[2], (35, 37, 75))], ids=str
)
def test_mma(device, dtype, sizes):
    if device == "cuda" and not tc.zeros(()).device.capabilities.matrix_instruction("mma", dtype):
        pytest.skip(f"this GPU has no mma for {dtype}")
    with modelling(89, "mma") if device == "opencl" else contextlib.nullcontext():
        assert check(dtype, *sizes).schedule.instruction == "mma"


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
@pytest.mark.parametrize("n", [512, 330, 331])
def test_int8_operands_that_lie_along_k(device, n):
    a, b = matrix(tc.int8, 700, 400), matrix(tc.int8, n, 400)
    expected = a.numpy().astype(np.int64) @ b.numpy().T.astype(np.int64)
    np.testing.assert_array_equal(tc.matmul(a, b.T, dtype=tc.int32).numpy(), expected)
    np.testing.assert_array_equal((tc.matmul(a, b.T, dtype=tc.int32).astype(tc.float32) / 4).numpy(), expected / 4)


@pytest.mark.parametrize("device", ["opencl", "cuda"], indirect=True)
@pytest.mark.parametrize("dtype", [tc.int8, tc.float16], ids=str)
def test_a_gpu_reads_narrow_columns_in_runs(device, monkeypatch, dtype):
    monkeypatch.setattr(register_tiling, "_LEAST_RUN_BYTES", 0)
    row, weights = matrix(tc.float32, 3, 1, 301), matrix(dtype, 3, 301, 2064)
    result = row @ weights.astype(tc.float32)
    assert tc.compile(result).kernels[0].schedule.registers == (1, 8)
    np.testing.assert_array_equal(result.numpy(), row.numpy() @ weights.numpy().astype(np.float32))


@pytest.mark.parametrize(("target", "dtype"), list(zip(["sm_80", "sm_89", "sm_90"], BYTES)))
def test_nvrtc_compiles_mma(target, dtype):
    pytest.importorskip("cuda.bindings")
    result = product(dtype, 256, 256, 256)[0]
    (kernel,) = tc.compile(result + matrix(dtype, 256).astype(result.dtype), target=f"cuda:{target}").kernels
    assert "mma.sync.aligned.m16n8k32" in kernel.source
    assert nvrtc.compile_cubin(kernel.source, registry.target(f"cuda:{target}"))
