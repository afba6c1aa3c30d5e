"""Kernels written by hand in each device's language, and helpers to run them."""

import functools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tensorc.errors import DeviceError
from tensorc.ir.dtypes import float32, float64, int32, int64, uint32, uint64
from tensorc.ir.launch import Launch
from tensorc.renderers.c.device import CpuDevice
from tensorc.renderers.cuda.device import CudaDevice
from tensorc.renderers.opencl.device import OpenCLDevice

DEVICES = {"cpu": CpuDevice, "opencl": OpenCLDevice, "cuda": CudaDevice}
THREADS = 64
C_ARGUMENT = """union argument {
    void* pointer; float f32; double f64; int i32; unsigned u32; long long i64; unsigned long long u64;
};
"""
_SPELLINGS = {float32: "float", float64: "double", int32: "int", uint32: "unsigned", int64: "long"}
_SPELLINGS[uint64] = "unsigned long"


@functools.cache
def shared_device(kind):
    try:
        return DEVICES[kind](0)
    except DeviceError as error:
        pytest.skip(str(error))


def c_launch(body, blocks, arrays=1, scratch_bytes=0):
    """A CPU kernel whose `body` sees `arguments`, `first`, `last` and `scratch`."""
    head = "void custom_tasks(const union argument* arguments, long first, long last, char* scratch)"
    return Launch("custom", f"{C_ARGUMENT}{head} {{ {body} }}\n", arrays, (), (), int64, blocks, 1, scratch_bytes)


def elementwise(device, statement, length, arrays, scalars, size_dtype=int32):
    """A launch that runs `statement` for each `i` below `n`. `arrays` and `scalars` map names to dtypes."""
    space = "__global " if device.target.renderer == "opencl" else ""
    parameters = [f"{space}{_SPELLINGS[dtype]}* {name}" for name, dtype in arrays.items()]
    parameters += [f"{_SPELLINGS[dtype]} {name}" for name, dtype in {**scalars, "n": size_dtype}.items()]
    if device.target.renderer == "c":
        members = ["pointer"] * len(arrays) + [f"{dtype.kind}{dtype.bits}" for dtype in (*scalars.values(), int64)]
        unpack = "".join(f"{each} = arguments[{k}].{members[k]};" for k, each in enumerate(parameters))
        body = f"{unpack} for (long i = first * {THREADS}; i < last * {THREADS} && i < n; i++) {{ {statement} }}"
        source = c_launch(body, 0).source
    else:
        head, position = {
            "opencl": ("#pragma OPENCL FP_CONTRACT OFF\n__kernel", "get_global_id(0)"),
            "cuda": ('extern "C" __global__', "blockIdx.x * blockDim.x + threadIdx.x"),
        }[device.target.renderer]
        source = f"{head} void custom({', '.join(parameters)}) {{ long i = {position}; if (i < n) {{ {statement} }} }}"
    blocks = -(-length // THREADS)
    return Launch("custom", source, len(arrays), tuple(scalars.values()), (length,), size_dtype, blocks, THREADS)


def scale_launch(device, length, shift=1):
    """out = x * factor + shift. Each `shift` is another source."""
    arrays = {"out": float32, "x": float32}
    return elementwise(device, f"out[i] = x[i] * factor + {shift};", length, arrays, {"factor": float32})


def run_scale(device, launcher, values, factor):
    x, out = device.upload(values), device.allocate(values.nbytes)
    launcher(out.handle, x.handle, factor)
    return out.read(values.shape, float32)


def check_scale(device, length=1000, shift=1):
    values = np.arange(length, dtype=np.float32)
    (launcher,) = device.load([scale_launch(device, length, shift)])
    np.testing.assert_array_equal(run_scale(device, launcher, values, 2.0), values * 2 + shift)


def start_python(code, **environment):
    """Run `code` in a new process, with this module's names in scope."""
    here = Path(__file__).parent
    return subprocess.Popen(
        [sys.executable, "-c", f"from runtime_kernels import *\n{code}"],
        env={**os.environ, "PYTHONPATH": os.pathsep.join([str(here), *sys.path]), **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def output_of(process):
    try:
        output, _ = process.communicate(timeout=60)
    finally:
        process.kill()
    assert process.returncode == 0, output
    return output.strip()
