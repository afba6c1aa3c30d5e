"""OpenCL devices, as the passes see them."""

from __future__ import annotations

from tensorc.ir.target import DeviceCapabilities, Target

MAX_THREADS = 256
MAX_SHARED_BYTES = 48 << 10


def target(name: str) -> Target:
    """A GPU modest enough that its kernels run on nearly any device."""
    if name != "opencl":
        raise ValueError(f'unknown target {name!r}; "opencl" takes no suffix')
    return describe(units=32, max_threads=MAX_THREADS, shared_bytes=32 << 10, float64=True)


def describe(
    *,
    units: int,
    max_threads: int,
    shared_bytes: int,
    float64: bool,
    atomics: bool = False,
    subnormals: bool = True,
    exact_division: bool = True,
) -> Target:
    """The target with these limits. Even a processor is described as a GPU, so that it runs a GPU's schedules."""
    capabilities = DeviceCapabilities(
        gpu=True,
        vector_bytes=16,
        units=units,
        bandwidth=units * 16e9,
        flops=units * 320e9,
        max_threads=min(max_threads, MAX_THREADS),
        shared_bytes=min(shared_bytes, MAX_SHARED_BYTES),
        float64=float64,
        subnormals=subnormals,
        exact_division=exact_division,
        features=frozenset(["atomics"] * atomics),
    )
    return Target("opencl", capabilities)
