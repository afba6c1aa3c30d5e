"""The QuASIM kernels in tensorc, and on NumPy's and PyTorch's arrays. Each takes the library's namespace first."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from .arrays import passes
from .base import ARRAYS, EAGER, Workload, in_numba

RANK = 3


def generate_in_tensorc(tc: Any, batches: int, dimension: int, device: str) -> Any:
    return tc.quasim.generate(RANK, dimension, batches)


def generate_in_numpy(np: Any, batches: int, dimension: int, device: str) -> Any:
    ranks = np.arange(RANK + 1, RANK + 1 + batches, dtype=np.complex128)
    return np.outer(ranks, np.linspace(0, 1 - 1j, dimension))


def generate_in_torch(torch: Any, batches: int, dimension: int, device: str) -> Any:
    ranks = torch.linspace(RANK + 1, RANK + batches, batches, dtype=torch.complex128, device=device)
    return torch.outer(ranks, torch.linspace(0, 1 - 1j, dimension, dtype=torch.complex128, device=device))


GENERATE: dict[str, Callable[..., Any]] = {
    "tensorc": generate_in_tensorc,
    "numpy": generate_in_numpy,
    "torch": generate_in_torch,
}


def contract(xp: Any, tensors: Any) -> Any:
    return tensors.sum(1)


def contract_in_tensorc(tc: Any, tensors: Any) -> Any:
    return tc.quasim.contract(tensors)


FUSED: dict[str, Callable[..., Any]] = {
    "tensorc": lambda tc, *settings: contract_in_tensorc(tc, generate_in_tensorc(tc, *settings)),
    "numpy": lambda np, *settings: contract(np, generate_in_numpy(np, *settings)),
    "torch": lambda torch, *settings: contract(torch, generate_in_torch(torch, *settings)),
}


def columnar_sum(np: Any, table: Mapping[int, Any]) -> list[float]:
    return [float(column.sum()) for column in table.values()]


def columnar_sum_in_tensorc(tc: Any, table: Mapping[int, Any]) -> list[float]:
    return list(tc.quasim.columnar_sum(table).values())


WORKLOADS = {
    # A compiler would fold a peer's function of no inputs into a constant, so those run only as they are.
    "generate": Workload(lambda *size: [], generate_in_numpy, GENERATE, peers=EAGER, cost=passes(1)),
    "contract": Workload(
        lambda *size: [size],
        contract,
        {"tensorc": contract_in_tensorc, "numba": in_numba("sum_rows")},
        peers=(*ARRAYS, "numba"),
        cost=passes(1),
    ),
    "quasim_fused": Workload(lambda *size: [], FUSED["numpy"], FUSED, peers=EAGER),
    "columnar_sum": Workload(
        lambda *size: [size],
        columnar_sum,
        {"tensorc": columnar_sum_in_tensorc},
        peers=("numpy",),
        prepare=lambda columns: [dict(enumerate(columns))],
        on_host=True,
    ),
}
