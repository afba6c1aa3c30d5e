"""Two revisions' tensorc on the working tree's workloads, each in its own process, taking turns."""

from __future__ import annotations

import io
import subprocess
import tarfile
from collections.abc import Callable, Sequence
from pathlib import Path

from . import report, timing
from .arena import Arena
from .cases import GROUPS, Case
from .results import Row, Run

ALLOWED = 0.05
CHECKOUT = Path(__file__).parents[1]
_PARTS = ("tensorc", "renderers", "suggesters", "pyproject.toml")
_LEFT_OUT = ("import", "anneal", *GROUPS["cliffs"])
_FIGURES = " {:>17} {:>17} {:>8} {:>11}  {}"


def export(revision: str, folder: Path) -> Path:
    """The revision's compiler, as files in the folder."""
    command = ["git", "-C", str(CHECKOUT), "archive", "--end-of-options", revision, *_PARTS]
    try:
        archive = subprocess.run(command, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        reason = error.stderr.decode().strip() if isinstance(error, subprocess.CalledProcessError) else error
        raise SystemExit(f"--compare cannot read {revision}: {reason}") from None
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return folder


def is_slower(row: Row) -> bool:
    """By more than is allowed, and by so much that the middle halves of the two sets of rounds do not meet."""
    if "before" not in row.timed:
        return False
    before, after = row.cells["before"], row.cells["tensorc"]
    return after.median > (1 + ALLOWED) * before.median and after.quartiles[0] > before.quartiles[2]


def measure(case: Case, arena: Arena) -> Row:
    """A slowdown has to show again on new buffers, since where they lie can change a time by several percent."""
    row = arena.measure(case, ["before"], timing.CAREFUL)
    if not is_slower(row):
        return row
    again = arena.measure(case, ["before"], timing.CAREFUL)
    for name, cell in again.cells.items():  # by now its kernels are cached
        cell.first_call = row.cells[name].first_call
    return again


def _line(row: Row, is_judged: bool) -> str:
    if row.error:
        return f"{report.label(row.case)} FAILED: {row.error}"
    before, after = row.cells["before"], row.cells["tensorc"]
    if before.error:
        return f"{report.label(row.case)} only the later revision runs: {report.brief(before.error)}"
    change, mark = f"{after.median / before.median - 1:+.1%}", "SLOWER" if is_judged and is_slower(row) else ""
    first = f"{after.first_call / before.first_call - 1:+.0%}" if after.first_call and before.first_call else ""
    figures = report.timed(before), report.timed(after), change, first, mark
    return (report.label(row.case) + _FIGURES.format(*figures)).rstrip()


def main(run: Run, cases: Sequence[Case], arena: Arena, save: Callable[[], None]) -> int:
    """It returns 1 if a row is slower, fails or changes its answer. At tiny sizes only the answers count."""
    print(
        f"\n{report.CASE_HEADER}{_FIGURES.format('before', 'after', 'change', 'first call', '')}".rstrip(), flush=True
    )
    for case in [case for case in cases if not case.cold and case.workload not in _LEFT_OUT]:
        run.rows.append(measure(case, arena))
        print(_line(run.rows[-1], not arena.tiny), flush=True)
        save()
    slower = sum(is_slower(row) and not arena.tiny for row in run.rows)
    failed, compared = sum(bool(row.error) for row in run.rows), sum("before" in row.timed for row in run.rows)
    print(f"\nOf {compared} rows compared, {slower} are over {ALLOWED:.0%} slower beyond the noise. {failed} failed.\n")
    return int(bool(slower or failed or not compared))
