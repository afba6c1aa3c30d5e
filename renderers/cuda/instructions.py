"""NVIDIA's matrix instructions. The layouts are those of the PTX manual's "Matrix Fragments" for each shape."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace
from typing import Any

from tensorc.ir.dtypes import bfloat16, float8_e4m3fn, float8_e5m2, float16, float64, int8, tfloat32
from tensorc.ir.instructions import Layouts, MatrixInstruction


def _pairs(thread: Any, element: Any) -> tuple[Any, Any]:
    """Four threads share a line of an 8 x 8 matrix, in pairs. Further matrices lie below it, and then beside those."""
    return thread // 4 + element // 2 % 2 * 8, thread % 4 * 2 + element % 2 + element // 4 * 8


def _pairs_along_k(thread: Any, element: Any) -> tuple[Any, Any]:
    return thread // 4, thread % 4 * 2 + element % 2 + element // 2 * 8


def _singles(thread: Any, element: Any) -> tuple[Any, Any]:
    """The same with one element of each 8 x 4 matrix."""
    return thread // 4 + element % 2 * 8, thread % 4 + element // 2 * 4


def _singles_along_k(thread: Any, element: Any) -> tuple[Any, Any]:
    return thread // 4, thread % 4 + element * 4


def _quads(thread: Any, element: Any) -> tuple[Any, Any]:
    """The same with four of each 8 x 16 matrix."""
    return thread // 4 + element // 4 % 2 * 8, thread % 4 * 4 + element % 4 + element // 8 * 16


def _quads_along_k(thread: Any, element: Any) -> tuple[Any, Any]:
    return thread // 4, thread % 4 * 4 + element % 4 + element // 4 * 16


def _since(first: int) -> range:
    return range(first, 1000)


_NARROW: dict[str, Any] = {"layouts": Layouts(_pairs, _pairs_along_k, _pairs), "loads_matrices": True}
_BYTES: dict[str, Any] = {**_NARROW, "layouts": Layouts(_quads, _quads_along_k, _pairs), "k_major_only": True}
_WIDE: dict[str, Any] = {"layouts": Layouts(_singles, _singles_along_k, _pairs)}
_LARGE: dict[str, Any] = {**_WIDE, "least_shape": (256, 256, 1)}
_BY_TMA: dict[str, Any] = {"needs_tensor_maps": True}
_TABLE: list[tuple[Container[int], MatrixInstruction]] = [
    (
        (90,),
        MatrixInstruction("wgmma", float16, (64, 256, 16), 2, "f32.f16.f16", **_BY_TMA, layouts=_NARROW["layouts"]),
    ),
    (
        (90,),
        MatrixInstruction("wgmma", bfloat16, (64, 256, 16), 2, "f32.bf16.bf16", **_BY_TMA, layouts=_NARROW["layouts"]),
    ),
    ((90,), MatrixInstruction("wgmma", tfloat32, (64, 256, 8), 1, "f32.tf32.tf32", **_BY_TMA, k_major_only=True)),
    ((90,), MatrixInstruction("wgmma", int8, (64, 256, 32), 4, "s32.s8.s8", **_BY_TMA, k_major_only=True)),
    (_since(70), MatrixInstruction("wmma", float16, (16, 16, 16), 1, "__half", room=16)),
    (_since(80), MatrixInstruction("wmma", bfloat16, (16, 16, 16), 1, "__nv_bfloat16", room=8)),
    (_since(80), MatrixInstruction("wmma", tfloat32, (16, 16, 8), 0.5, "wmma::precision::tf32")),
    (range(75, 80), MatrixInstruction("mma", float16, (16, 8, 8), 1, "f32.f16.f16.f32", **_NARROW)),
    (_since(80), MatrixInstruction("mma", float16, (16, 8, 16), 1, "f32.f16.f16.f32", **_NARROW)),
    (_since(80), MatrixInstruction("mma", bfloat16, (16, 8, 16), 1, "f32.bf16.bf16.f32", **_NARROW)),
    (_since(80), MatrixInstruction("mma", tfloat32, (16, 8, 8), 0.5, "f32.tf32.tf32.f32", **_WIDE)),
    (_since(80), MatrixInstruction("mma", int8, (16, 8, 32), 2, "s32.s8.s8.s32", **_BYTES)),
    (_since(89), MatrixInstruction("mma", float8_e4m3fn, (16, 8, 32), 2, "f32.e4m3.e4m3.f32", **_BYTES)),
    (_since(89), MatrixInstruction("mma", float8_e5m2, (16, 8, 32), 2, "f32.e5m2.e5m2.f32", **_BYTES)),
    ((80,), MatrixInstruction("dmma", float64, (8, 8, 4), 0.125, "f64.f64.f64.f64", **_LARGE)),
    ((90, 100), MatrixInstruction("dmma", float64, (16, 8, 4), 0.125, "f64.f64.f64.f64", **_LARGE)),
]
"""The architectures that have each, the best first. Rates are multiples of WMMA's in float16."""


def offered(architecture: int, wmma_flops: float, tensor_maps: bool) -> tuple[MatrixInstruction, ...]:
    rows = (row for where, row in _TABLE if architecture in where and (tensor_maps or not row.needs_tensor_maps))
    return tuple(replace(row, flops=row.flops * wmma_flops) for row in rows)
