"""The rows of the table: each workload's sizes and precision on each kind of device, and the ratio aimed at."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from .workloads import (
    WORKLOADS,
    Shape,
    arrays,
    attention,
    cliffs,
    derivatives,
    fourier,
    gpt2,
    layers,
    linear_algebra,
    narrow,
    programs,
    quasim,
    scans,
    sorting,
)
from .workloads.base import shrink
from .workloads.spins import INSTANCES

KEPT = "+kept"
"""Ends the name of a peer in a process where glibc keeps its pages."""
GRAPHS = "torch.compile+graphs"
OWN = ("forward", "plain")
"""The peers that are tensorc itself, on a lighter job."""


@dataclass(frozen=True)
class Case:
    workload: str
    dtype: str
    size: Shape
    cold: bool = False
    """Time the first call in a new process with empty caches, and not the calls after it."""
    baseline: str = field(default="", compare=False)
    """A peer whose ratio is shown even when it is not the fastest."""
    aim: float | None = field(default=None, compare=False)
    """The least ratio wanted: against the fastest peer, or for a first call against the baseline."""
    without: tuple[str, ...] = field(default=(), compare=False)
    """Peers that would take many seconds a call."""

    @property
    def name(self) -> str:
        return f"cold_{self.workload}" if self.cold else self.workload

    @property
    def shape(self) -> str:
        return " x ".join(map(str, self.size))


def _rows(workloads: str, dtype: str, *sizes: Shape, **details: Any) -> list[Case]:
    return [Case(workload, dtype, size, **details) for workload in workloads.split() for size in sizes]


def _quasim(baseline: str, *sizes: Shape) -> list[Case]:
    rows = _rows("generate contract quasim_fused", "complex128", (8, 256), (32, 2048), *sizes, baseline=baseline)
    return [*rows, Case("columnar_sum", "float64", (50, 10_000), baseline="numpy")]


def _cliffs(on_gpu: bool) -> list[Case]:
    lattices = [(4096, 4096, 1), (1001, 1001, 1), (100, 100, 1), (101, 101, 1), (10, 10, 100), (5, 5, 400)]
    return [
        *_rows("temper dense_temper", "int8", (512, 32), baseline="plain", aim=0.67),
        Case("large_graph", "int8", (20_000, 64), baseline="plain", aim=0.67),
        *_rows("lattice", "int8", *lattices, baseline="plain"),
        *_rows("open_glass normal_glass", "int8", (4096, 4096, 1) if on_gpu else (100, 100, 2), baseline="plain"),
    ]


def _programs(on_gpu: bool) -> list[Case]:
    table = [
        ("n_body", "float32", (2000,), (10_000,)),
        ("heat", "float64", (1500, 1500), (5000, 5000)),
        ("k_means", "float64", (50_000, 16, 8), (1_000_000, 16, 8)),
        ("black_scholes", "float64", (2_000_000,), (20_000_000,)),
        ("mandelbrot", "complex64", (750, 1000), (3000, 4000)),
        ("covariance", "float64", (10_000, 250), (50_000, 1000)),
        ("distances", "float32", (1500, 1001, 16), (8000, 5001, 16)),
        ("convolution", "float32", (2000, 2001), (8000, 8001)),
        ("life", "int8", (2048, 2048), (8192, 8192)),
        ("logistic", "float32", (200_000, 100), (1_000_000, 100)),
    ]
    return [Case(name, dtype, sizes[on_gpu], baseline="jax.jit") for name, dtype, *sizes in table]


def _derivatives(on_gpu: bool) -> list[Case]:
    return [
        Case("hessian", "float64", (400 if on_gpu else 100,), baseline="jax.jit"),
        Case("sensitivity", "float32", (2**20 if on_gpu else 2**14,), baseline="jax.jit"),
        Case("conjugate_gradients", "float64", (512 if on_gpu else 128,), baseline="numpy"),
    ]


def _transformers(on_gpu: bool) -> list[Case]:
    """Each entry has the sizes and the aim on a CPU, and then those on a GPU."""
    heads = [(1, 8, 4096, 64), (1, 8, 4096, 128)], [(4, 16, 4096, 64), (4, 16, 4096, 128)]
    images = [[(batch, 64, 56), (batch, 128, 28), (batch, 256, 14), (batch, 512, 7)] for batch in (16, 64)]
    table = [
        ("attention causal", (heads[0], 1), (heads[1], 0.92)),
        ("attention_grad causal_grad", (heads[0], 1), (heads[1], 0.7)),
        ("soft_capped alibi sliding_window", (heads[0][:1], 1.5), (heads[1][1:], 1.5)),
        ("one_query", ([(8, 32, 4096, 64)], 1), ([(8, 32, 4096, 128)], 0.95)),
        ("loss_grad", ([(1024, 50_304)], 1), ([(8192, 50_304)], 0.95)),
        ("conv2d conv2d_grad", (images[0], 1), (images[1], 0.8)),
        ("gpt2_token", ([(12, 768, 50_257, 1024)], 1.3), ([(12, 768, 50_257, 1024)], 1.2)),
        ("gpt2_step", ([(1, 768, 1024)], 1), ([(8, 768, 1024)], 0.9)),
    ]
    dtype, chosen = "bfloat16" if on_gpu else "float32", [(names, *kinds[on_gpu]) for names, *kinds in table]
    return [
        *(case for names, sizes, aim in chosen for case in _rows(names, dtype, *sizes, aim=aim)),
        Case("int8_product", "int8", (4096 if on_gpu else 2048,) * 3, aim=0.85 if on_gpu else 0.8),
        *_rows("row_16_bits row_8_bits row_4_bits", "bfloat16", (4096, 14_336)),
    ]


def _fourier(on_gpu: bool) -> list[Case]:
    """Each entry has the sizes and the aim on a CPU, and then those on a GPU."""
    lengths = [[(elements // n, n) for n in (256, 1024, 4096)] for elements in (2**22, 2**24)]
    table = [
        ("fft", (lengths[0], 1.5), (lengths[1], 0.85)),
        ("fft", ([(4096, 1000), (256, 10_007), (4, 2**20)], 0.8), ([(16_384, 1000), (1024, 10_007), (16, 2**20)], 0.6)),
        ("fft2", ([(2048, 2048)], 0.8), ([(2048, 2048), (4096, 4096)], 0.6)),
        ("fft_filter", ([(4096, 4096)], 2), ([(4096, 4096)], 2)),
    ]
    chosen, baseline = [(name, *kinds[on_gpu]) for name, *kinds in table], "torch" if on_gpu else "numpy"
    return [
        case for name, sizes, aim in chosen for case in _rows(name, "complex64", *sizes, baseline=baseline, aim=aim)
    ]


def _sorting(on_gpu: bool) -> list[Case]:
    peer, terms = ("torch", 2**24) if on_gpu else ("numpy", 2_000_000)
    own = {"baseline": peer, "without": ("numpy",) if on_gpu else ("torch",)}
    return [
        *_rows("sort argsort median", "float32", (2_000_000,), (2000, 1000), aim=0.7, **own),
        *_rows("sort", "float32", *[(2**24,)] * on_gpu, **own),
        Case("top_k", "float32", (64, 50_000), baseline="torch", aim=1),
        Case("histogram", "float32", (terms,), aim=0.25 if on_gpu else 2, **own),
        *_rows("segment_sum", "float32", (terms, 1000), (terms, 2**20), aim=0.25 if on_gpu else 2, **own),
        *_rows("segment_sum_fast", "float32", *[(terms, 2**20)] * on_gpu, aim=0.9, **own),
    ]


def _linear_algebra(on_gpu: bool) -> list[Case]:
    """Each entry has the sizes and the aim on a CPU, and then those on a GPU."""
    batches = [(100_000, side) for side in (3, 8, 16)]
    table = [
        ("solve cholesky inv eigh", (batches, 5), (batches, 2)),
        ("solve cholesky qr", ([(1, 1024)], 0.7), ([(1, 4096)], 0.5)),
        ("eigh svd", ([(1, 512)], 0.3), ([(1, 512)], None)),
    ]
    dtype, baseline = ("float32", "torch") if on_gpu else ("float64", "numpy")
    chosen = [(names, *kinds[on_gpu]) for names, *kinds in table]
    return [case for names, sizes, aim in chosen for case in _rows(names, dtype, *sizes, baseline=baseline, aim=aim)]


_PLAIN = "sum_all sum_rows sum_columns transposed_add stencil"
_SLOW = ("tinygrad",)  # its large products on a CPU
_RAGGED = (1000, 1496, 712)
_STRIPS = (200, 1000, 4), (200, 1000, 8), (200, 1000, 16)

CPU = [
    *_rows("chain", "float32", (2**24,), (2**24 + 1,), baseline="jax.jit", aim=2),
    *_rows("complex_chain", "complex64", (2**23,), (2**23 + 1,), baseline="jax.jit", aim=2),
    *_rows("softmax layer_norm", "float32", (4096, 4096), (4095, 4097), baseline="jax.jit", aim=2),
    *_rows(_PLAIN, "float32", (4096, 4096), (4095, 4097), aim=0.95),
    *_rows("gaussian", "float32", (2000, 2001, 3), (2000, 2001, 16), baseline="torch.compile", aim=1),
    *_rows("product", "float32", (2048, 2048, 2048), (2047, 2049, 2051), baseline="numpy", aim=0.9, without=_SLOW),
    *_rows("product", "float64", (1024, 1024, 1024), _RAGGED, aim=0.9),
    *_rows("product", "bfloat16", (2048, 2048, 2048), (2047, 2049, 2051), baseline="torch", aim=0.9, without=_SLOW),
    *_rows("mlp_step", "float32", (1024, 784, 1024), (1001, 783, 1025), aim=0.9, without=_SLOW),
    Case("encoder", "float32", (32, 128), aim=0.9, without=_SLOW),
    Case("encoder", "float32", (1, 13), without=_SLOW),
    *_transformers(on_gpu=False),
    *_programs(on_gpu=False),
    *_fourier(on_gpu=False),
    *_linear_algebra(on_gpu=False),
    *_derivatives(on_gpu=False),
    *_sorting(on_gpu=False),
    Case("bk_core", "float32", (16, 4096), baseline="numba"),
    Case("bk_gradient", "float32", (16, 4096), baseline="forward"),
    *_rows("green_blocks", "float64", *_STRIPS, baseline="numpy", aim=5, without=("jax.jit",)),
    Case("recurrence", "float32", (64, 65536), baseline="numba"),
    Case("cumulative_sum", "float32", (2**24,), baseline="numpy"),
    *_quasim("numpy", (64, 4096)),
    Case("gillespie", "float32", (1000,), baseline="numba"),
    Case("ising", "int8", (256, 256), baseline="numba"),
    *_rows("anneal", "int8", *INSTANCES, baseline="dwave"),
    *_cliffs(on_gpu=False),
    Case("call", "float32", (16,), baseline="jax.jit"),
    Case("ten_lazy_ops", "float32", (16,), baseline="numpy"),
    Case("import", "", (1,), baseline="numpy"),
    Case("chain", "float32", (2**20,), cold=True, baseline="jax.jit"),
    Case("encoder", "float32", (32, 128), cold=True, baseline="torch.compile", aim=3),
]

# Rows of a multiple of 8 elements are aligned as the fastest kernels need, ours and cuBLASLt's; odd ones are not.
_CUBE = (4096, 4096, 4096), (4088, 4104, 4072), (4095, 4097, 4099)
_LARGE_CUBE = (8192, 8192, 8192), (8184, 8200, 8168), (8191, 8193, 8195)
_UNEVEN = _RAGGED, (8192, 3072, 768), (16, 4096, 4096)

CUDA = [
    *_rows("chain", "float32", (2**26,), (2**26 + 1,), baseline="torch.compile", aim=0.97),
    *_rows("complex_chain", "complex64", (2**25,), (2**25 + 1,), baseline="torch.compile", aim=1.3),
    *_rows("softmax layer_norm", "float32", (8192, 8192), (8191, 8193), baseline="torch.compile", aim=0.97),
    *_rows(_PLAIN, "float32", (8192, 8192), (8191, 8193), aim=0.97),
    *_rows("gaussian", "float32", (8000, 8001, 3), (8000, 8001, 16), baseline="torch.compile", aim=1),
    *_rows("product", "float32", *_CUBE[::2], aim=0.8),
    *_rows("product", "float64", *_CUBE[::2]),
    *_rows("product", "tfloat32", *_CUBE[::2], aim=0.6),
    *_rows("product", "bfloat16", *_CUBE, *_LARGE_CUBE, baseline="torch", aim=0.97),
    *_rows("product", "bfloat16", *_UNEVEN, aim=0.85),
    *_rows("product", "float16", *_CUBE[::2], _LARGE_CUBE[0], aim=0.97),
    *_rows("product", "float16", *_UNEVEN, aim=0.85),
    *_rows("batched_product", "bfloat16", (64, 512, 512, 512), (63, 511, 513, 515), aim=0.85),
    Case("batched_product", "float16", (64, 512, 512, 512), aim=0.85),
    *_rows("gated_product", "bfloat16", (8192, 3072, 768), (8191, 3073, 769), aim=1.25),
    *_rows("mlp_step", "float32", (4096, 784, 2048), (4001, 783, 2049), aim=0.9),
    Case("encoder", "float32", (32, 128), aim=0.9),
    Case("encoder", "float32", (1, 13), aim=1.2),
    Case("encoder", "float16", (32, 128), aim=0.9),
    *_transformers(on_gpu=True),
    *_programs(on_gpu=True),
    *_fourier(on_gpu=True),
    *_linear_algebra(on_gpu=True),
    *_derivatives(on_gpu=True),
    *_sorting(on_gpu=True),
    *_rows("bk_core", "float32", (16, 4096), (4096, 4096), baseline="triton"),
    *_rows("bk_gradient", "float32", (16, 4096), (4096, 4096), baseline="forward"),
    *_rows("green_blocks", "float64", *_STRIPS, baseline="jax.jit", aim=3),
    Case("recurrence", "float32", (1024, 65536), baseline="jax.jit"),
    Case("cumulative_sum", "float32", (2**26,), baseline="torch"),
    *_quasim("torch", (64, 4096), (4096, 4096)),
    Case("propensities", "float32", (10_000,), baseline="torch.compile"),
    Case("gillespie", "float32", (10_000,), baseline="jax.jit"),
    Case("sparse_events", "float32", (100_000,), baseline="jax.jit"),
    Case("ising", "int8", (4096, 4096), baseline="jax.jit"),
    *_cliffs(on_gpu=True),
    Case("call", "float32", (16,), baseline="torch.compile"),
    Case("ten_lazy_ops", "float32", (16,), baseline="torch"),
    Case("chain", "float32", (2**20,), cold=True, baseline="torch.compile"),
    Case("encoder", "float32", (32, 128), cold=True, baseline="torch.compile", aim=3),
]

_OVERHEADS = ("call", "ten_lazy_ops", "import")
GROUPS = {
    "arrays": tuple(name for name in arrays.WORKLOADS if name not in _OVERHEADS),
    "products": ("product", "batched_product", "gated_product"),
    "networks": ("mlp_step", "encoder"),
    "transformers": (*attention.WORKLOADS, *layers.WORKLOADS, *narrow.WORKLOADS, *gpt2.WORKLOADS),
    "programs": tuple(programs.WORKLOADS),
    "fourier": tuple(fourier.WORKLOADS),
    "linalg": tuple(linear_algebra.WORKLOADS),
    "derivatives": tuple(derivatives.WORKLOADS),
    "scans": tuple(scans.WORKLOADS),
    "sorting": tuple(sorting.WORKLOADS),
    "quasim": tuple(quasim.WORKLOADS),
    "spins": ("propensities", "gillespie", "sparse_events", "ising", "anneal"),
    "cliffs": tuple(cliffs.PAIRS),
    "overheads": _OVERHEADS,
    "cold": ("cold_chain", "cold_encoder"),
}
RECORDED = (*GROUPS["networks"], *gpt2.WORKLOADS, "heat", "k_means", "covariance", "life", "logistic", "call")
"""The workloads of several short kernels, which tensorc starts as one CUDA graph; and the cost of a call."""
NAMES = [name for group in GROUPS.values() for name in group]


def is_gpu(device: str) -> bool:
    """Whether it takes the GPU's sizes and peers. Every device but CUDA meets the CPU's."""
    return device.startswith("cuda")


def expand(names: Sequence[str]) -> list[str]:
    return [each for name in names for each in GROUPS.get(name, [name])] or NAMES


def select(device: str, names: Sequence[str], tiny: bool, scale: int = 1) -> list[Case]:
    """The cases with these names, or with none given all of them. `scale` multiplies the last number of each size."""
    cases = [case for case in (CUDA if is_gpu(device) else CPU) if case.name in expand(names)]
    cases = list(dict.fromkeys(map(shrunk, cases))) if tiny else cases
    return [replace(case, size=(*case.size[:-1], case.size[-1] * scale)) for case in cases]


def shrunk(case: Case) -> Case:
    smaller = WORKLOADS[case.workload].tiny if case.workload in WORKLOADS else shrink
    return replace(case, size=smaller(*case.size), aim=None, without=())
