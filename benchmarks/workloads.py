"""What is computed, as each library's own users would write it. Every function takes the library's namespace first."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from . import bk_core, quasim, recurrence, spins

Shape = tuple[int, ...]
EPSILON = 1e-5


@dataclass(frozen=True)
class Workload:
    shapes: Callable[..., list[Shape]]
    """The shapes of the inputs, from the numbers of a size. With none, the formula gets the size and the device."""
    formula: Callable[..., Any]
    idioms: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    """Takes the formula's place in a library that has a function for the job."""
    prepare: Callable[..., list[Any]] = lambda *arrays: list(arrays)
    """The inputs, from arrays of normal numbers."""
    pairs: Callable[..., list[tuple[Any, Any]]] = lambda inputs, ours, theirs: [(ours, theirs)]
    """The arrays that must agree, from the inputs and the two answers."""
    tolerance: float | None = None
    """Takes the place of the dtype's own."""
    on_host: bool = False
    """It takes and returns Python's and NumPy's objects, and is called as it is."""
    binders: Mapping[str, Callable[..., Callable[[], Any]]] = field(default_factory=dict)
    """Makes the call from the contender and the inputs, in a library that keeps them in an object of its own."""


def chain(xp: Any, x: Any, y: Any, z: Any) -> Any:
    return xp.tanh(x * y + z) * xp.exp(-x * x)


def complex_chain(xp: Any, a: Any, b: Any) -> Any:
    return xp.exp(a * b) / (xp.conj(a) + 2)


def softmax(xp: Any, x: Any) -> Any:
    weights = xp.exp(x - xp.max(x, axis=-1, keepdims=True))
    return weights / xp.sum(weights, axis=-1, keepdims=True)


def jax_softmax(xp: Any, x: Any) -> Any:
    import jax

    return jax.nn.softmax(x)


def layer_norm(xp: Any, x: Any, weight: Any, bias: Any) -> Any:
    centred = x - xp.mean(x, axis=-1, keepdims=True)
    scale = 1 / xp.sqrt(xp.mean(centred * centred, axis=-1, keepdims=True) + EPSILON)
    return centred * scale * weight + bias


def product(xp: Any, a: Any, b: Any, bias: Any) -> Any:
    return a @ b + bias


def ten_operations(xp: Any, x: Any) -> Any:
    for _ in range(2):
        x = xp.tanh(x * x + 0.5) * x - x
    return x


def _lazily(contender: Any, x: Any) -> Callable[[], Any]:
    tc, given = contender.namespace, contender.upload(x)
    return lambda: tc.realize(ten_operations(tc, given))


WORKLOADS = {
    "call": Workload(lambda length: [(length,)], lambda xp, x: x + 1),
    "ten_lazy_ops": Workload(lambda length: [(length,)], ten_operations, binders={"tensorc": _lazily}),
    "chain": Workload(lambda length: [(length,)] * 3, chain),
    "complex_chain": Workload(lambda length: [(length,)] * 2, complex_chain),
    "softmax": Workload(
        lambda rows, columns: [(rows, columns)],
        softmax,
        {
            "tensorc": lambda tc, x: tc.nn.softmax(x),
            "jax": jax_softmax,
            "torch": lambda torch, x: torch.softmax(x, -1),
        },
    ),
    "layer_norm": Workload(
        lambda rows, columns: [(rows, columns), (columns,), (columns,)],
        layer_norm,
        {
            "tensorc": lambda tc, x, weight, bias: tc.nn.layer_norm(x, weight, bias, eps=EPSILON),
            "torch": lambda torch, x, weight, bias: torch.layer_norm(x, weight.shape, weight, bias, EPSILON),
        },
    ),
    "product": Workload(
        lambda m, n, k: [(m, k), (k, n), (n,)],
        product,
        {
            "numpy": lambda np, a, b, bias: (a @ b + bias).astype(a.dtype, copy=False),  # it widens bfloat16
            "torch": lambda torch, a, b, bias: torch.addmm(bias, a, b),  # cuBLASLt, with the bias in its epilogue
        },
    ),
    "bk_core": Workload(
        bk_core.shapes,
        bk_core.in_numpy,
        {"tensorc": bk_core.in_tensorc, "numba": bk_core.in_numba, "jax": bk_core.in_jax, "triton": bk_core.in_triton},
        tolerance=1e-2,  # the peers work in float32, and among millions of entries a few lie very near a pole
    ),
    "bk_gradient": Workload(
        lambda rows, length: [*bk_core.shapes(rows, length), (rows, length), (rows, length)],
        bk_core.value_and_gradient,
        {"forward": lambda tc, a, b, c, *weights: bk_core.in_tensorc(tc, a, b, c)},
        pairs=bk_core.gradient_pairs,
    ),
    "recurrence": Workload(
        lambda rows, length: [(rows, length)] * 2,
        recurrence.in_numpy,
        {"tensorc": recurrence.in_tensorc, "numba": recurrence.in_numba, "jax": recurrence.in_jax},
        prepare=recurrence.with_gates,
    ),
    "cumulative_sum": Workload(
        lambda length: [(length,)],
        lambda xp, x: xp.cumsum(x, 0),
        {"tensorc": lambda tc, x: tc.cumulative_sum(x)},
        prepare=lambda x: [np.rint(2 * x)],  # whole numbers, whose sums are exact however they are grouped
    ),
    "propensities": Workload(
        lambda n: [(n, n), (n,)],
        spins.propensities,
        prepare=lambda square, row: [spins.glass_couplings(square), np.copysign(1, row)],
        binders={"tensorc": spins.propensities_in_tensorc},
    ),
    "generate": Workload(lambda batches, dimension: [], quasim.generate_in_numpy, quasim.GENERATE),
    "contract": Workload(
        lambda batches, dimension: [(batches, dimension)], quasim.contract, {"tensorc": quasim.contract_in_tensorc}
    ),
    "quasim_fused": Workload(lambda batches, dimension: [], quasim.FUSED["numpy"], quasim.FUSED),
    "columnar_sum": Workload(
        lambda columns, length: [(columns, length)],
        quasim.columnar_sum,
        {"tensorc": quasim.columnar_sum_in_tensorc},
        prepare=lambda columns: [dict(enumerate(columns))],
        on_host=True,
    ),
}
