"""The host processor, as the passes see it."""

from __future__ import annotations

import functools

from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found, unused-ignore]

from tensorc.ir.target import DeviceCapabilities, Target

_UNITS = 16
_CLOCK = 3e9
_USUAL_NAMES = {"FMA3": "fma"}


def target(name: str) -> Target:
    if name != "c":
        raise ValueError(f'unknown target {name!r}; "c" takes no suffix, and describes this machine\'s processor')
    return _host()


@functools.cache
def _host() -> Target:
    features = frozenset(_USUAL_NAMES.get(name, name.lower()) for name, found in __cpu_features__.items() if found)
    vector_bytes = 64 if "avx512f" in features else 32 if "avx2" in features else 16
    flops_a_cycle = 2 * 2 * vector_bytes // 4  # two multiply-adds on float32 lanes
    capabilities = DeviceCapabilities(
        gpu=False,
        vector_bytes=vector_bytes,
        vector_registers=32 if features & {"avx512f", "asimd"} else 16,
        units=_UNITS,
        bandwidth=100e9,
        flops=_UNITS * _CLOCK * flops_a_cycle,
        features=features,
    )
    return Target("c", capabilities)
