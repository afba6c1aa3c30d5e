"""The time for an element at many shapes, to find cliffs: shapes where it is twice that of a round square."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from . import report, suite
from .arena import Arena
from .cases import Case, expand, is_gpu, shrunk
from .results import Row, Run
from .timing import Schedule
from .workloads import Shape

CLIFF = 2
NAMES = ("chain", "softmax", "layer_norm", "sum_all", "sum_rows", "sum_columns", "transposed_add", "stencil", "product")
_SCHEDULE = Schedule(5, 0.02)
_PRIMES = {1024: 1021, 4096: 4093, 8192: 8191}
_ROW = "{:<15} {:<7} {:<21} {:>9} {:>14} {:>8}  {:<14}{:>14} {:>8}  {}"
_RATE = ("an element", "/ square")
_LEGEND = f"""\
An element of a product is one multiply-add. A cliff takes {CLIFF} times the square's rate plus a bare call.
Where the peer slows as much as tensorc does, the cause is likely to be in the hardware."""


def shapes(name: str, on_gpu: bool) -> dict[str, Shape]:
    """Tall and wide have as many elements as the square, and large has ten times as many."""
    if name == "product":
        n = 4096 if on_gpu else 1024
        long, short, large = 16 * n, n // 4, round(n * 10 ** (1 / 3) / 64) * 64
        uneven = {"tall": (long, short, short), "wide": (short, long, short), "deep": (short, short, long)}
        return {"square": (n,) * 3, **uneven, "tiny": (16,) * 3, "prime": (_PRIMES[n],) * 3, "large": (large,) * 3}
    n = 8192 if on_gpu else 4096
    uneven = {"tall": (n * n // 16, 16), "wide": (16, n * n // 16)}
    return {"square": (n, n), **uneven, "tiny": (16, 16), "prime": (_PRIMES[n],) * 2, "large": (5 * n, 2 * n)}


def per_element(row: Row, name: str) -> float:
    return row.cells[name].median / math.prod(row.case.size)


def is_cliff(row: Row, square: Row, bare_call: float) -> bool:
    expected = per_element(square, "tensorc") * math.prod(row.case.size) + bare_call
    return row.cells["tensorc"].median >= CLIFF * expected


def _line(kind: str, row: Row, square: Row, bare_call: float) -> str:
    if row.error:
        return f"{report.label(row.case)} FAILED: {row.error}"

    def rate(name: str) -> tuple[str, str]:
        if name not in row.timed:
            return "", ""
        relative = per_element(row, name) / per_element(square, name) if name in square.timed else None
        return f"{per_element(row, name) * 1e12:.4g} ps", report.ratio(relative)

    mark = "CLIFF" if square.timed and is_cliff(row, square, bare_call) else ""
    whole, peer = report.duration(row.cells["tensorc"].median), row.fastest or "none answered"
    return _ROW.format(row.case.name, kind, row.case.shape, whole, *rate("tensorc"), peer, *rate(peer), mark).rstrip()


def main(run: Run, names: Sequence[str], arena: Arena, peers: Sequence[str], save: Callable[[], None]) -> int:
    """A cliff is only marked. It returns 1 if tensorc failed at some shape."""
    on_gpu = is_gpu(arena.device)
    bare = arena.measure(Case("call", "float32", (16,)), [], _SCHEDULE).timed
    bare_call = bare["tensorc"].median if bare else 0
    print("\n" + _ROW.format("workload", "shape", "size", "a call", *_RATE, "peer", *_RATE, "").rstrip())
    for name in [name for name in NAMES if name in expand(names)]:
        rows = []
        for kind, size in shapes(name, on_gpu).items():
            case = Case(name, "bfloat16" if on_gpu and name == "product" else "float32", size)
            case = shrunk(case) if arena.tiny else case
            rows.append(arena.measure(case, suite.peers_of(case, arena.device, peers), _SCHEDULE))
            rows[-1].note = kind
            print(_line(kind, rows[-1], rows[0], bare_call), flush=True)
            run.rows.append(rows[-1])
            save()
    print(f"\n{_LEGEND}\n")
    return int(any(row.error for row in run.rows))
