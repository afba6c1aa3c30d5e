"""Maps, reductions and stencils, and the cost of a call. Each takes a namespace first."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .base import ARRAYS, EAGER, EVERY, Workload, in_numba

EPSILON = 1e-5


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


def layer_norm(xp: Any, x: Any, weight: Any, bias: Any, epsilon: float = EPSILON) -> Any:
    centred = x - xp.mean(x, axis=-1, keepdims=True)
    scale = 1 / xp.sqrt(xp.mean(centred * centred, axis=-1, keepdims=True) + epsilon)
    return centred * scale * weight + bias


def stencil(xp: Any, u: Any) -> Any:
    return 0.2 * (u[1:-1, 1:-1] + u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


def gaussian(xp: Any, x: Any, y: Any, weights: Any) -> Any:
    """A Gaussian kernel matrix times a vector."""
    return xp.exp(-((x[:, None] - y[None]) ** 2).sum(-1) / 2) @ weights


def ten_operations(xp: Any, x: Any) -> Any:
    for _ in range(2):
        x = xp.tanh(x * x + 0.5) * x - x
    return x


def _lazily(contender: Any, x: Any) -> Callable[[], Any]:
    tc, given = contender.namespace, contender.upload(x)
    return lambda: tc.realize(ten_operations(tc, given))


def whole_numbers(x: Any) -> list[Any]:
    """Their sums are exact however they are grouped."""
    return [np.rint(2 * x)]


def passes(count: int) -> Callable[..., tuple[int, int]]:
    """The cost of reading or writing so many arrays of the whole size."""
    return lambda *size: (count * math.prod(size), 0)


def _sum(name: str, formula: Callable[..., Any]) -> Workload:
    idioms = {"numba": in_numba(name)}
    return Workload(lambda *size: [size], formula, idioms, peers=EVERY, prepare=whole_numbers, cost=passes(1))


WORKLOADS = {
    "call": Workload(
        lambda *size: [size], lambda xp, x: x + 1, {"numba": in_numba("add_one")}, peers=EVERY, cost=passes(2)
    ),
    "ten_lazy_ops": Workload(lambda *size: [size], ten_operations, binders={"tensorc": _lazily}, peers=EAGER),
    "chain": Workload(lambda *size: [size] * 3, chain, {"numba": in_numba("chain")}, peers=EVERY, cost=passes(4)),
    "complex_chain": Workload(
        lambda *size: [size] * 2,
        complex_chain,
        {"numba": in_numba("complex_chain")},
        peers=(*ARRAYS, "numba"),  # which has no complex numbers
        cost=passes(3),
    ),
    "softmax": Workload(
        lambda *size: [size],
        softmax,
        {
            "tensorc": lambda tc, x: tc.nn.softmax(x),
            "jax": jax_softmax,
            "torch": lambda torch, x: torch.softmax(x, -1),
            "tinygrad": lambda _, x: x.softmax(),
            "numba": in_numba("softmax"),
        },
        peers=EVERY,
        cost=passes(2),
    ),
    "layer_norm": Workload(
        lambda rows, columns: [(rows, columns), (columns,), (columns,)],
        layer_norm,
        {
            "tensorc": lambda tc, x, weight, bias: tc.nn.layer_norm(x, weight, bias, eps=EPSILON),
            "torch": lambda torch, x, weight, bias: torch.layer_norm(x, weight.shape, weight, bias, EPSILON),
            "tinygrad": lambda _, x, weight, bias: x.layernorm(eps=EPSILON) * weight + bias,
            "numba": lambda kernels, *inputs: kernels.layer_norm(*inputs, np.float32(EPSILON)),
        },
        peers=EVERY,
        cost=passes(2),
    ),
    "sum_all": _sum("sum_all", lambda xp, x: x.sum()),
    "sum_rows": _sum("sum_rows", lambda xp, x: x.sum(1)),
    "sum_columns": _sum("sum_columns", lambda xp, x: x.sum(0)),
    "transposed_add": Workload(
        lambda rows, columns: [(rows, columns), (columns, rows)],
        lambda xp, a, b: a + b.T,
        {"numba": in_numba("transposed_add")},
        peers=EVERY,
        cost=passes(3),
    ),
    "stencil": Workload(lambda *size: [size], stencil, {"numba": in_numba("stencil")}, peers=EVERY, cost=passes(2)),
    "gaussian": Workload(
        lambda m, n, depth: [(m, depth), (n, depth), (n,)],
        gaussian,
        prepare=lambda x, y, weights: [x / x.shape[1] ** 0.5, y / y.shape[1] ** 0.5, 1 + np.abs(weights)],
    ),
}
