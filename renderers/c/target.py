"""The host processor, as the passes see it."""

from __future__ import annotations

import dataclasses
import functools

from tensorc.ir.dtypes import bfloat16, int8
from tensorc.ir.instructions import MatrixInstruction
from tensorc.ir.target import DeviceCapabilities, Target

from . import toolchain

_UNITS = 16
_CLOCK = 3e9
_AMX = tuple(
    MatrixInstruction(
        "amx", dtype, (16, 16, k), _UNITS * _CLOCK * 32 * k, least_shape=(16, 16, 16), least_terms=1 << 18
    )
    for dtype, k in ((bfloat16, 32), (int8, 64))
)
"""For less, padding to whole tiles and setting them up cost more than it gains."""
_DPBF16 = (dataclasses.replace(_AMX[0], name="dpbf16", flops=_UNITS * _CLOCK * 128, least_shape=(32, 32, 32)),)
"""AVX-512's dot product of pairs of bfloat16. It takes operands that are packed as for AMX."""


def target(name: str) -> Target:
    if name == "c:amx":
        return Target(name, _capabilities(frozenset({"avx2", "avx512f", "fma", "vnni"}), _AMX))
    if name != "c":
        raise ValueError(f'unknown target {name!r}; "c" describes this machine\'s processor, and "c:amx" one with AMX')
    return _host()


@functools.cache
def _host() -> Target:
    features = toolchain.features().union(["vnni"] * toolchain.has_vnni())
    instructions = _AMX if toolchain.has_amx() else _DPBF16 * toolchain.has_bfloat16_dot()
    return Target("c", _capabilities(features, instructions))


def _capabilities(features: frozenset[str], instructions: tuple[MatrixInstruction, ...]) -> DeviceCapabilities:
    vector_bytes = 64 if "avx512f" in features else 32 if "avx2" in features else 16
    flops_a_cycle = 2 * 2 * vector_bytes // 4  # two multiply-adds on float32 lanes
    return DeviceCapabilities(
        gpu=False,
        vector_bytes=vector_bytes,
        vector_registers=32 if features & {"avx512f", "asimd"} else 16,
        units=_UNITS,
        bandwidth=100e9,
        flops=_UNITS * _CLOCK * flops_a_cycle,
        matrix_instructions=instructions,
        features=features | {"jumps"},
    )
