"""The rows of the table: each workload's sizes, precision and peer on each kind of device."""

from __future__ import annotations

from dataclasses import dataclass, replace

from .spins import INSTANCES
from .workloads import Shape


@dataclass(frozen=True)
class Case:
    workload: str
    dtype: str
    size: Shape
    peer: str
    cold: bool = False
    """Time the first call in a new process with empty caches, and not the calls after it."""

    @property
    def name(self) -> str:
        return "first_call" if self.cold else self.workload


def _rows(workload: str, dtype: str, peer: str, *sizes: Shape) -> list[Case]:
    return [Case(workload, dtype, size, peer) for size in sizes]


def _quasim(peer: str, *sizes: Shape) -> list[Case]:
    kernels = ("generate", "contract", "quasim_fused")
    rows = [case for name in kernels for case in _rows(name, "complex128", peer, (8, 256), (32, 2048), *sizes)]
    return [*rows, Case("columnar_sum", "float64", (50, 10_000), "numpy")]


CPU = [
    *_rows("chain", "float32", "jax.jit", (2**24,), (2**24 + 1,)),
    *_rows("complex_chain", "complex64", "jax.jit", (2**23,), (2**23 + 1,)),
    *_rows("softmax", "float32", "jax.jit", (4096, 4096), (4095, 4097)),
    *_rows("layer_norm", "float32", "jax.jit", (4096, 4096), (4095, 4097)),
    *_rows("product", "float32", "numpy", (2048, 2048, 2048), (2047, 2049, 2051)),
    *_rows("bk_core", "float32", "numba", (16, 4096)),
    *_rows("bk_gradient", "float32", "forward", (16, 4096)),
    *_rows("recurrence", "float32", "numba", (64, 65536)),
    *_rows("cumulative_sum", "float32", "numpy", (2**24,)),
    *_quasim("numpy", (64, 4096)),
    *_rows("gillespie", "float32", "numba", (1000,)),
    *_rows("ising", "int8", "numba", (256, 256)),
    *_rows("anneal", "int8", "dwave", *INSTANCES),
    Case("call", "float32", (16,), "jax.jit"),
    Case("ten_lazy_ops", "float32", (16,), "numpy"),
    Case("import", "", (1,), "numpy"),
    Case("chain", "float32", (2**20,), "jax.jit", cold=True),
]

CUDA = [
    *_rows("chain", "float32", "torch.compile", (2**26,), (2**26 + 1,)),
    *_rows("complex_chain", "complex64", "torch.compile", (2**25,), (2**25 + 1,)),
    *_rows("softmax", "float32", "torch.compile", (8192, 8192), (8191, 8193)),
    *_rows("layer_norm", "float32", "torch.compile", (8192, 8192), (8191, 8193)),
    # Rows of a multiple of 8 elements are aligned as the fastest kernels need, ours and cuBLASLt's; odd ones are not.
    *_rows("product", "bfloat16", "torch", (4096, 4096, 4096), (4088, 4104, 4072), (4095, 4097, 4099)),
    *_rows("product", "bfloat16", "torch", (8192, 8192, 8192), (8184, 8200, 8168), (8191, 8193, 8195)),
    *_rows("bk_core", "float32", "jax.jit", (16, 4096)),
    *_rows("bk_core", "float32", "triton", (16, 4096), (4096, 4096)),
    *_rows("bk_gradient", "float32", "forward", (16, 4096), (4096, 4096)),
    *_rows("recurrence", "float32", "jax.jit", (1024, 65536)),
    *_rows("cumulative_sum", "float32", "torch", (2**26,)),
    *_quasim("torch", (64, 4096), (4096, 4096)),
    *_rows("propensities", "float32", "torch.compile", (10_000,)),
    *_rows("gillespie", "float32", "jax.jit", (10_000,)),
    *_rows("sparse_events", "float32", "jax.jit", (100_000,)),
    *_rows("ising", "int8", "jax.jit", (4096, 4096)),
    Case("call", "float32", (16,), "torch.compile"),
    Case("ten_lazy_ops", "float32", (16,), "torch"),
    Case("chain", "float32", (2**20,), "torch.compile", cold=True),
]

NAMES = list(dict.fromkeys(case.name for case in CPU + CUDA))


def select(device: str, names: list[str], tiny: bool, scale: int = 1) -> list[Case]:
    """The cases with these names, or with none given all of them. `scale` multiplies the last number of each size."""
    cases = [case for case in (CUDA if device.startswith("cuda") else CPU) if case.name in (names or NAMES)]
    if tiny:
        cases = [replace(case, size=tuple(map(_shrink, case.size))) for case in cases]
    return [replace(case, size=(*case.size[:-1], case.size[-1] * scale)) for case in dict.fromkeys(cases)]


def _shrink(extent: int) -> int:
    """A small extent that is as far from round as this one."""
    return 128 + (extent + 32) % 64 - 32
