"""The table of one device: which peers meet each case, and how each kind of case is measured."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

from . import cold, contenders, limits, report, sampling
from .arena import PATIENCE, Arena
from .cases import GRAPHS, GROUPS, KEPT, OWN, RECORDED, Case, is_gpu
from .results import Cell, Row, Run
from .worker import describe
from .workloads import WORKLOADS
from .workloads.base import EAGER


def suitable(case: Case, device: str) -> list[str]:
    """The peers that have the workload on this device, whether or not they are installed."""
    if case.cold:
        names: Sequence[str] = cold.PEERS
    elif chain := sampling.CHAINS.get(case.workload):
        names = [name for name, peer in contenders.PEERS.items() if peer.library in chain.samplers]
    else:
        names = WORKLOADS[case.workload].peers if case.workload in WORKLOADS else [case.baseline]
    names = [name for name in names if name not in case.without]
    return [name for name in names if contenders.runs_on(name, device) or name == case.baseline]


def peers_of(case: Case, device: str, allowed: Sequence[str]) -> list[str]:
    """Where none is to be had, NumPy stands in so that the answer is checked. It has no samplers."""
    names = [name for name in suitable(case, device) if name in (*allowed, *OWN)]
    is_sampler = case.workload in (*sampling.CHAINS, "anneal")
    return names or ([] if is_sampler else ["numpy"])


def with_twins(case: Case, device: str, peers: Sequence[str]) -> list[str]:
    """The peers, and the same again with what tensorc gives itself: memory that is reused, and CUDA graphs."""
    if case.cold or case.workload not in WORKLOADS:
        return list(peers)
    twins = [name + KEPT for name in peers] + [GRAPHS] * ("torch.compile" in peers and case.workload in RECORDED)
    return [*peers, *(name for name in twins if name in contenders.CONTENDERS and contenders.runs_on(name, device))]


def measure(case: Case, peers: Sequence[str], arena: Arena, instances: Path | None = None) -> Row:
    try:
        if case.cold:
            return cold.measure(case, peers, arena)
        if case.workload == "import":
            return cold.measure_import(case, arena.tiny)
        settings = case, arena.device, arena.tiny, instances
        if case.workload in GROUPS["cliffs"]:
            return arena.worker("tensorc").call(sampling.pair, *settings)
        if case.workload == "anneal":
            return arena.worker("tensorc").call(sampling.anneal, *settings, patience=PATIENCE["anneal"])
        row = arena.measure(case, peers)
    except Exception as error:
        return Row(case, {"tensorc": Cell(error=describe(error))})
    if case.workload in sampling.CHAINS:
        row.note = sampling.rates(row, arena.tiny)
    return row


def main(
    run: Run,
    cases: Sequence[Case],
    arena: Arena,
    allowed: Sequence[str],
    instances: Path | None,
    save: Callable[[], None],
) -> int:
    """Print and save each row as it is measured. It returns 1 if tensorc failed in one."""
    lineups = {case: peers_of(case, arena.device, allowed) for case in cases}
    for name, case in {case.name: case for case, peers in lineups.items() if not peers}.items():
        print(f"Left out, as it needs {' or '.join(suitable(case, arena.device))}: {name}")
    # The limits are the machine's, so they do not depend on which peers are asked for.
    eager = [name for name in EAGER if contenders.is_installed(name) and contenders.runs_on(name, arena.device)]
    run.limits = limits.measure(cases, [name for name in eager if name in allowed or not arena.tiny], arena)
    if run.limits:
        arena.forget("tensorc")  # the limits were measured with some of the rows' own kernels
        print(f"limits: {report.limits(run.limits)}")
    print(f"\n{report.HEADER}", flush=True)
    for case in filter(lineups.get, cases):
        row = measure(case, with_twins(case, arena.device, lineups[case]), arena, instances)
        limits.apply(run.limits, row)
        run.rows.append(row)
        print(report.lines(row), flush=True)
        save()
    has_samplers = any(row.case.workload in (*sampling.CHAINS, "anneal") for row in run.rows)
    notes = [report.programs(run.rows), report.LEGEND, report.SAMPLING * has_samplers]
    print("", *filter(None, [*notes, report.PAGE_FAULTS * (not is_gpu(arena.device))]), "", sep="\n")
    return int(any(row.error for row in run.rows))
