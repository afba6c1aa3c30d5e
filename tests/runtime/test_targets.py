"""What each target says of its hardware."""

import pytest
from runtime_kernels import shared_device

from tensorc.ir.dtypes import bfloat16, float8_e4m3fn, float8_e5m2, float16, float64, int8, tfloat32
from tensorc.renderers.c.target import target as c_target
from tensorc.renderers.cuda.target import target as cuda_target
from tensorc.renderers.opencl.target import target as opencl_target

WMMA = [("wmma", float16), ("wmma", bfloat16), ("wmma", tfloat32)]
WGMMA = [("wgmma", float16), ("wgmma", bfloat16), ("wgmma", tfloat32), ("wgmma", int8)]
MMA = [("mma", dtype) for _, dtype in WMMA]
BYTES = [("mma", dtype) for dtype in (int8, float8_e4m3fn, float8_e5m2)]
DMMA = [("dmma", float64)]


def test_the_host():
    host = c_target("c").capabilities
    assert (host.gpu, host.units) == (False, 16)
    assert host.vector_bytes == (64 if "avx512f" in host.features else 32 if "avx2" in host.features else 16)
    assert all(feature == feature.lower() for feature in host.features)


def test_an_opencl_device_runs_a_gpus_schedules():
    target = shared_device("opencl").target
    assert (target.name, target.capabilities.gpu) == ("opencl", True)
    assert target.capabilities.max_threads <= 256
    assert target.capabilities.shared_bytes <= 48 * 1024


@pytest.mark.parametrize(
    ("architecture", "expected"),
    [
        (70, WMMA[:1]),
        (75, WMMA[:1] + MMA[:1]),
        (80, WMMA + MMA + BYTES[:1] + DMMA),
        (89, WMMA + MMA + BYTES),
        (90, WGMMA + WMMA + MMA + BYTES + DMMA),
        (100, WMMA + MMA + BYTES + DMMA),
        (121, WMMA + MMA + BYTES),
    ],
)
def test_matrix_instructions(architecture, expected):
    gpu = cuda_target(f"cuda:sm_{architecture}").capabilities
    assert [(each.name, each.dtype) for each in gpu.matrix_instructions] == expected
    assert gpu.compute_capability == divmod(architecture, 10)
    assert ("tensor_maps" in gpu.features) == (architecture == 90)


def test_other_spellings_of_a_cuda_target():
    assert cuda_target("cuda") == cuda_target("cuda:sm_80")
    assert cuda_target("cuda:sm_90a") == cuda_target("cuda:sm_90")


@pytest.mark.parametrize(
    ("target", "name"),
    [
        (c_target, "c:avx2"),
        (opencl_target, "opencl:0"),
        *((cuda_target, f"cuda:{suffix}") for suffix in ("", "0", "sm_", "sm_61", "sm_9000", "sm_90b")),
    ],
)
def test_a_bad_name(target, name):
    with pytest.raises(ValueError, match=f"unknown target '{name}'"):
        target(name)
