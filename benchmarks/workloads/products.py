"""Matrix products with their epilogues. A size is M, N and K, after the length of the batch if there is one."""

from __future__ import annotations

from typing import Any

from .base import ARRAYS, Shape, Workload, shrink

_PEERS = (*ARRAYS, "tinygrad")


def product(xp: Any, a: Any, b: Any, bias: Any) -> Any:
    return a @ b + bias


def product_in_numpy(np: Any, a: Any, b: Any, bias: Any) -> Any:
    result = a @ b
    result += bias
    return result.astype(a.dtype, copy=False)  # it widens bfloat16


def gated_in_numpy(np: Any, a: Any, b: Any, bias: Any, r: Any) -> Any:
    x = a @ b + bias
    return (x / (1 + np.exp(-x)) * r).astype(a.dtype, copy=False)


def gated_in_jax(jnp: Any, a: Any, b: Any, bias: Any, r: Any) -> Any:
    import jax

    return jax.nn.silu(a @ b + bias) * r


def scaled(array: Any, factor: float) -> Any:
    return (array * factor).astype(array.dtype)


def _shapes(m: int, n: int, k: int) -> list[Shape]:
    return [(m, k), (k, n), (n,)]


def _cost(m: int, n: int, k: int, batch: int = 1, results: int = 1) -> tuple[int, int]:
    return batch * (m * k + k * n + results * m * n) + n, 2 * batch * m * n * k


WORKLOADS = {
    "product": Workload(
        _shapes,
        product,
        {
            "numpy": product_in_numpy,
            "torch": lambda torch, a, b, bias: torch.addmm(bias, a, b),  # cuBLASLt, with the bias in its epilogue
        },
        peers=_PEERS,
        cost=_cost,
    ),
    "batched_product": Workload(
        lambda batch, m, n, k: [(batch, m, k), (batch, k, n), (n,)],
        product,
        {"numpy": product_in_numpy, "torch": lambda torch, a, b, bias: torch.baddbmm(bias, a, b)},
        peers=_PEERS,
        cost=lambda batch, m, n, k: _cost(m, n, k, batch),
        tiny=lambda batch, *size: (3, *shrink(*size)),
    ),
    "gated_product": Workload(
        lambda m, n, k: [*_shapes(m, n, k), (m, n)],
        gated_in_numpy,
        {
            "tensorc": lambda tc, a, b, bias, r: tc.nn.silu(a @ b + bias) * r,
            "jax": gated_in_jax,
            "torch": lambda torch, a, b, bias, r: torch.nn.functional.silu(torch.addmm(bias, a, b)) * r,
            "tinygrad": lambda _, a, b, bias, r: (a @ b + bias).silu() * r,
        },
        peers=_PEERS,
        prepare=lambda a, b, bias, r: [a, scaled(b, len(b) ** -0.5), scaled(bias, 0.1), r],  # as a layer's are
        slack=3,  # the libraries round at different steps
        cost=lambda m, n, k: _cost(m, n, k, results=2),
    ),
}
