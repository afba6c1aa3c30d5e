"""WebGPU adapters, as the passes and the printer see them."""

from __future__ import annotations

from tensorc.rendering import DeviceCapabilities, Target

FUSED_FMA = "fused_fma"
"""The feature of an adapter whose `fma` rounds once. WGSL lets it round twice."""
SHORT_LOOPS = "short_loops"
"""The feature of an adapter that silently ends a thread's loops after 65,535 iterations in all, as Mesa's llvmpipe."""


def target(name: str) -> Target:
    """The limits that WebGPU promises everywhere."""
    if name != "wgsl":
        raise ValueError(f'unknown target {name!r}; "wgsl" takes no suffix')
    return describe(units=32, max_threads=256, shared_bytes=16 << 10, max_buffers=8)


def describe(
    *, units: int, max_threads: int, shared_bytes: int, max_buffers: int, features: frozenset[str] = frozenset()
) -> Target:
    capabilities = DeviceCapabilities(
        gpu=True,
        vector_bytes=16,
        units=units,
        bandwidth=units * 16e9,
        flops=units * 320e9,
        max_threads=min(max_threads, 256),
        shared_bytes=min(shared_bytes, 48 << 10),
        max_buffers=min(max_buffers, 48),
        float64=False,
        subnormals=False,
        exact_division=False,
        features=features,
    )
    return Target("wgsl", capabilities)
