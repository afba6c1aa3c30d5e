"""Results in words, and as the lines that a run prints."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence

from .cases import GROUPS, Case
from .results import Cell, Row

_CASE = "{:<15} {:<10} {:<21}"
_FIGURES = " {:>17}  {:<21}{:>17} {:>8} {:>12} {:>6} {:>10} {:>9}"
CASE_HEADER = _CASE.format("workload", "dtype", "size")
HEADER = CASE_HEADER + _FIGURES.format(
    "tensorc", "fastest peer", "", "ratio", "as installed", "limit", "first call", "peak"
)
LEGEND = """\
Times are medians, +- half the distance between the quartiles. A ratio above 1 means that tensorc is the faster.
Under a row are the other peers and their ratios; * marks the row's baseline. Each timed peer agrees with tensorc.
The limit is tensorc's share of the measured bandwidth or FLOP/s, whichever binds. Data that fit a cache can pass 100%.
The first call includes compiling, with only the earlier rows' kernels cached; a cold_ row starts with none.
The peak is the memory that a warm call of tensorc takes beyond its inputs. The JSON has both for the peers too,
but they compile on one thread, and on a CPU side by side: only a cold_ row compares compile times.
The peer "forward" is tensorc's own forward pass: 0.25x means that the value and gradient take 4 times as long.
The peer "plain" is tensorc on a plainer job, which the row's note names. Both times are for 10^9 updates."""
SAMPLING = """\
Samplers must agree in the mean of a statistic. A run's time includes its start, and not the making of its model.
In "anneal" each anneals 64 replicas by its own schedule. tensorc's sweeps rise by 9% at a time, until two counts in
a row reach the peer's mean cut; the first is then timed, on other seeds.
dwave-samplers uses one core, and tensorc may use all. Numba's lattice runs with or without threads, as is faster."""
PAGE_FAULTS = """\
tensorc reuses its buffers, while glibc gives a peer's large ones back, and each call then pays for page faults.
So a peer also runs "+kept", with glibc keeping its pages. "As installed" is the ratio without those."""


def label(case: Case) -> str:
    return _CASE.format(case.name, case.dtype, case.shape)


def lines(row: Row) -> str:
    if row.error:
        return f"{label(row.case)} FAILED: {row.error}"
    own, fastest = row.cells["tensorc"], row.fastest
    peer = (starred(row, fastest), timed(row.cells[fastest])) if fastest else ("none answered", "")
    ratios = ratio(row.ratio()), ratio(row.ratio_as_installed)
    figures = timed(own), *peer, *ratios, share(row), duration(own.first_call), memory(own.peak_bytes)
    failures = [f"{name} failed: {brief(cell.error)}" for name, cell in row.cells.items() if cell.error]
    below = [others(row), *failures, row.note, f"BELOW the aim of {row.case.aim:g}x" if row.misses_aim else ""]
    return "\n    ".join([(label(row.case) + _FIGURES.format(*figures)).rstrip(), *filter(None, below)])


def others(row: Row) -> str:
    """The peers behind the fastest, in order."""
    names = sorted(row.timed.keys() - {"tensorc", row.fastest}, key=lambda name: row.cells[name].median)
    return ", ".join(f"{starred(row, x)} {duration(row.cells[x].median)} ({ratio(row.ratio(x))})" for x in names)


def starred(row: Row, name: str) -> str:
    return name + "*" * (name == row.case.baseline)


def programs(rows: Sequence[Row]) -> str:
    """The scientist's programs as a whole, each beside its fastest peer."""
    chosen = [row for row in rows if row.case.name in GROUPS["programs"] and row.ratio()]
    ratios = {row.case.name: row.ratio() or 1 for row in chosen}
    if not ratios:
        return ""
    mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.__getitem__)
    installed = [row.ratio_as_installed for row in chosen]
    both = f" ({statistics.geometric_mean(filter(None, installed)):.2f}x as installed)" if all(installed) else ""
    return (
        f"Against the fastest peer of each, {len(ratios)} of the {len(GROUPS['programs'])} programs have a geometric "
        f"mean of {mean:.2f}x{both}. The least is {worst}, {ratios[worst]:.2f}x."
    )


def limits(found: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {_scaled(rate, 'B/s' if name == 'memory' else 'FLOP/s')}" for name, rate in found.items())


def brief(error: str) -> str:
    return " ".join(error.split())[:200]


def ratio(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}x" if value < 100 else f"{value:.0f}x"


def share(row: Row) -> str:
    """Under 0.5% a case is bound by neither limit, but by the cost of a call."""
    return f"{row.share:.0%}" if row.share and row.share >= 0.005 else ""


def memory(count: int | None) -> str:
    return "" if count is None else _scaled(count, "B")


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{float(f'{seconds * scale:.3g}'):g} {unit}"


def timed(cell: Cell) -> str:
    return f"{duration(cell.median)} {'once' if cell.spread is None else f'+-{cell.spread:.1%}':>7}"


def _scaled(value: float, unit: str) -> str:
    power = sum(value >= 999.5 * 1000**each for each in range(4))
    return f"{value / 1000**power:.3g} {' kMGT'[power].strip()}{unit}"
