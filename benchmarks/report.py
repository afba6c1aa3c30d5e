"""Results as lines of a table, and as JSON."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping, Sequence

from .results import Failure, Measurement, Timing

_CASE = "{:<14} {:<10} {:<19}"
_FIGURES = " {:>17}  {:<14}{:>17} {:>8} {:>11} {:>10}"
_TITLES = ("workload", "dtype", "size", "tensorc", "peer", "", "ratio", "difference", "allocated")
HEADER = (_CASE + _FIGURES).format(*_TITLES)
LEGEND = """\
Times are medians, +- half the distance between the quartiles. A ratio above 1 means that tensorc is the faster.
The difference is the largest between the two answers, relative to the element's size plus the typical size.
Allocated is all the memory that one call of tensorc asks for, its results included, which bounds its peak.
The peer "forward" is tensorc's own forward pass: 0.25x means that the value and gradient take 4 times as long."""
SAMPLING = """\
For a sampler, the difference is between the means of the statistic under its row, shown +- their standard errors.
A run's time includes its start, such as the first fields, and not the making of its model.
In "anneal" each anneals 64 replicas by its own schedule. tensorc's sweeps rise by 9% at a time, until two counts in
a row reach the peer's mean cut; the first is then timed, on other seeds.
dwave-samplers uses one core, and tensorc may use all. Numba's lattice runs with or without threads, as is faster."""
PAGE_FAULTS = "On a CPU, part of a lead is page faults: tensorc reuses its buffers, and the peers take new memory."


def row(result: Measurement | Failure) -> str:
    case = result.case
    label = _CASE.format(case.name, case.dtype, " x ".join(map(str, case.size)))
    if isinstance(result, Failure):
        return f"{label} FAILED: {result.error}"
    ours, theirs = _duration(result.tensorc), _duration(result.peer)
    ratio, difference = f"{result.ratio:.2f}x", f"{result.difference:.1e}"
    figures = _FIGURES.format(ours, case.peer, theirs, ratio, difference, _memory(result.allocated_bytes))
    return label + figures + (f"\n    {result.note}" if result.note else "")


def as_json(machine: Mapping[str, str], results: Sequence[Measurement | Failure]) -> str:
    rows = [
        dataclasses.asdict(result) | ({"ratio": result.ratio} if isinstance(result, Measurement) else {})
        for result in results
    ]
    return json.dumps({"machine": machine, "results": rows}, indent=1) + "\n"


def _memory(count: int | None) -> str:
    if count is None:
        return ""
    scale, unit = (1e9, "GB") if count >= 1e9 else (1e6, "MB") if count >= 1e6 else (1e3, "kB")
    return f"{count / scale:.4g} {unit}"


def _duration(timing: Timing) -> str:
    scale, unit = (1, "s ") if timing.median >= 1 else (1e3, "ms") if timing.median >= 1e-3 else (1e6, "us")
    spread = "once" if timing.spread is None else f"+-{timing.spread:.1%}"
    return f"{timing.median * scale:.4g} {unit} {spread:>7}"
