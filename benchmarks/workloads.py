"""What is computed, as each library's own users would write it. Every function takes the library's namespace first."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

Shape = tuple[int, ...]
EPSILON = 1e-5


@dataclass(frozen=True)
class Workload:
    shapes: Callable[..., list[Shape]]
    """The shapes of the inputs, from the numbers of a size."""
    formula: Callable[..., Any]
    idioms: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    """Takes the formula's place in a library that has a function for the job."""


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


WORKLOADS = {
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
}
