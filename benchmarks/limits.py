"""The machine's bandwidth and FLOP/s: the most that tensorc or an eager peer reaches on work that needs little else."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .arena import Arena
from .cases import Case, is_gpu, shrunk
from .results import Row
from .timing import Schedule
from .workloads import WORKLOADS

_SCHEDULE = Schedule(5, 0.03)


def cost(case: Case) -> tuple[int, int] | None:
    """The fewest bytes to move, and the floating-point operations of the products."""
    count = WORKLOADS[case.workload].cost if case.workload in WORKLOADS and not case.cold else None
    if count is None:
        return None
    elements, flops = count(*case.size)
    return elements * np.dtype(case.dtype.removeprefix("t")).itemsize, flops


def measure(cases: Sequence[Case], peers: Sequence[str], arena: Arena) -> dict[str, float]:
    """Only the limits that these cases need. Reading alone can be faster than copying, so both are tried."""
    costs = [(case.dtype, counted[1]) for case in cases if (counted := cost(case))]
    on_gpu = is_gpu(arena.device)
    probes = [("memory", Case(name, "float32", (8192, 16384 if on_gpu else 8192))) for name in ("sum_all", "call")]
    for dtype in dict.fromkeys(dtype for dtype, flops in costs if flops):
        probes.append((dtype, Case("product", dtype, (4096 if on_gpu else 2048,) * 3)))
    limits: dict[str, float] = {}
    for name, case in probes if costs else ():
        row = arena.measure(shrunk(case) if arena.tiny else case, peers, _SCHEDULE)
        nbytes, flops = cost(row.case) or (0, 0)
        for cell in row.timed.values():
            limits[name] = max(limits.get(name, 0), (flops or nbytes) / cell.median)
    return limits


def apply(limits: dict[str, float], row: Row) -> None:
    """Give the row its floor, if it has a cost and its limits are known."""
    nbytes, flops = cost(row.case) or (0, 0)
    if nbytes and "memory" in limits and (not flops or row.case.dtype in limits):
        arithmetic = flops / limits[row.case.dtype] if flops else 0
        row.floor, row.bound = max((nbytes / limits["memory"], "memory"), (arithmetic, "arithmetic"))
