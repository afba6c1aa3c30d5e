"""NVIDIA's architectures, as the passes see them."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

from tensorc.ir.target import DeviceCapabilities, Target

from . import instructions

OLDEST = 70
SHARED_BYTES = 48 << 10
"""What a block may use without asking the driver for more."""
DRIVER_FEATURES = frozenset({"graphs", "tensor_maps"})
"""The features that the library in front of the driver must offer, as well as the GPU."""
_DEFAULT = 80
_HOPPER = 90


class _Generation(NamedTuple):
    """Round figures for a typical card."""

    tensor_cores: int
    units: int
    bandwidth: float
    flops: float
    wmma_flops: float
    """In float16."""
    shared_kibibytes: int
    """The most that a block may ask for."""


_GENERATIONS = {
    70: _Generation(1, 80, 0.9e12, 15e12, 100e12, 96),
    75: _Generation(2, 40, 0.3e12, 8e12, 50e12, 64),
    80: _Generation(3, 108, 1.6e12, 19e12, 250e12, 163),
    86: _Generation(3, 84, 0.7e12, 35e12, 140e12, 99),
    89: _Generation(4, 142, 0.9e12, 80e12, 300e12, 99),
    90: _Generation(4, 132, 3e12, 60e12, 400e12, 227),
    100: _Generation(5, 148, 7e12, 75e12, 500e12, 227),
    120: _Generation(5, 170, 1.7e12, 100e12, 300e12, 99),
}


def target(name: str, driver_features: frozenset[str] = DRIVER_FEATURES) -> Target:
    kind, colon, suffix = name.partition(":")
    match = re.fullmatch(r"sm_([1-9][0-9]{1,2})a?", suffix if colon else f"sm_{_DEFAULT}")
    if kind not in ("cuda", "pycuda") or match is None or int(match[1]) < OLDEST:
        raise ValueError(f'unknown target {name!r}; write "cuda:sm_NN" with NN from {OLDEST} up, such as "cuda:sm_90"')
    return describe(int(match[1]), None, driver_features)


@functools.cache
def describe(architecture: int, units: int | None = None, driver_features: frozenset[str] = DRIVER_FEATURES) -> Target:
    """The target for sm_`architecture`, with a typical number of multiprocessors unless `units` is given."""
    features = driver_features if architecture == _HOPPER else driver_features - {"tensor_maps"}
    generation = _GENERATIONS[max(first for first in _GENERATIONS if first <= architecture)]
    capabilities = DeviceCapabilities(
        gpu=True,
        vector_bytes=16,
        units=units or generation.units,
        bandwidth=generation.bandwidth,
        flops=generation.flops,
        max_threads=1024,
        shared_bytes=SHARED_BYTES,
        scratch_bytes=(generation.shared_kibibytes << 10) - SHARED_BYTES,
        shuffle_width=32,
        half_precision=True,
        compute_capability=divmod(architecture, 10),
        tensor_core_generation=generation.tensor_cores,
        matrix_instructions=instructions.offered(architecture, generation.wmma_flops, "tensor_maps" in features),
        features=features | {"atomics", "float_atomics", "forward_progress", "skips_barriers"},
    )
    return Target(f"cuda:sm_{architecture}", capabilities)
