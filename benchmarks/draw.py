"""Rewrite each device's section of a page from saved results, and draw its plot into `images` beside the page.

A section lies between `<!-- cpu -->` and `<!-- /cpu -->`, and likewise for cuda. Several files may hold parts of one
device's table. Where two have the same row, the later one counts.
"""

from __future__ import annotations

import argparse
import itertools
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from . import cases, report, results
from .results import Row, Run

_COLUMNS = (
    "Work",
    "Size",
    "tensorc",
    "Fastest peer",
    "Ratio",
    "As installed",
    "Other peers",
    "Of the limit",
    "First call",
    "Peak",
)
_AS_INSTALLED = _COLUMNS.index("As installed")
_WIN, _LOSS = "#0072b2", "#d55e00"


def merge(runs: Iterable[Run]) -> dict[str, Run]:
    """One run for each kind of device, with its rows in the table's order."""
    merged: dict[str, Run] = {}
    for run in runs:
        if run.kind != "table":
            raise ValueError(f"a run with --{run.kind} has no place in the table")
        whole = merged.setdefault(run.device.partition(":")[0], Run(run.device, run.machine))
        if whole.machine["device"] != run.machine["device"]:
            raise ValueError(f"one table cannot hold both {whole.machine['device']} and {run.machine['device']}")
        whole.limits |= run.limits
        order = {case: place for place, case in enumerate(cases.select(run.device, [], tiny=False))}
        rows = {row.case: row for row in [*whole.rows, *run.rows]}
        whole.rows = sorted(rows.values(), key=lambda row: order.get(row.case, len(order)))
    return merged


def _cells(row: Row) -> list[str]:
    work = [f"`{row.case.name}` {row.case.dtype}".strip(), row.case.shape]
    if row.error:
        return [*work, "**failed**", "", "", "", report.brief(row.error), "", "", ""]
    own, ratio = row.cells["tensorc"], row.ratio()
    peer = f"{report.starred(row, row.fastest)} {report.timed(row.cells[row.fastest])}" if ratio else "none answered"
    shown = f"**{report.ratio(ratio)}**" if ratio and round(ratio, 2) < 1 else report.ratio(ratio)
    rest = [report.others(row), *(f"{name} failed" for name, cell in row.cells.items() if cell.error)]
    costs = report.share(row), report.duration(own.first_call), report.memory(own.peak_bytes)
    return [
        *work,
        report.timed(own),
        peer,
        shown,
        report.ratio(row.ratio_as_installed),
        ", ".join(filter(None, rest)),
        *costs,
    ]


def _line(cells: Iterable[str]) -> str:
    text = " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells)
    return f"| {text} |".replace("+-", "±").replace("* ", "\\* ").replace("*\\* ", "** ")


def section(run: Run, image: str) -> str:
    facts = {**run.machine, **({"measured limits": report.limits(run.limits)} if run.limits else {})}
    ratios = [ratio for row in run.rows if row.fastest != "forward" and (ratio := row.ratio())]
    losses = sum(round(ratio, 2) < 1 for ratio in ratios)
    summary = f"tensorc is slower than the fastest peer in {losses} of {len(ratios)} rows. Ratios below 1 are in bold."
    table = [list(_COLUMNS), *map(_cells, run.rows)]
    if not any(row.ratio_as_installed for row in run.rows):
        table = [cells[:_AS_INSTALLED] + cells[_AS_INSTALLED + 1 :] for cells in table]
    parts = [
        "\n".join(f"- {name[0].upper()}{name[1:]}: {fact}" for name, fact in facts.items()),
        "\n".join(filter(None, [summary, report.programs(run.rows)])),
        f"![The fastest peer's time over tensorc's, row by row]({image})",
        "\n".join([_line(table[0]), "|---" * len(table[0]) + "|", *map(_line, table[1:])]),
        "\n".join(f"- `{row.case.name}`, {row.case.shape}: {row.note}" for row in run.rows if row.note),
    ]
    return "\n\n".join(filter(None, parts))


def plot(run: Run, path: Path) -> None:
    """A bar for each row, from 1 on a logarithmic scale, so that half the speed looks as large as twice."""
    from matplotlib.figure import Figure

    rows = [row for row in run.rows if row.fastest != "forward"]
    ratios = [row.ratio() or 1 for row in rows]
    figure = Figure(figsize=(9, 1.2 + 0.19 * len(rows)), layout="constrained")
    axes = figure.subplots()
    axes.barh(range(len(rows)), [x - 1 for x in ratios], left=1, color=[_WIN if x >= 1 else _LOSS for x in ratios])
    for place, row, ratio in zip(itertools.count(), rows, ratios):
        words = "failed" if row.error else f"{report.ratio(row.ratio())} {row.fastest or 'no peer'}"
        axes.annotate(f" {words} ", (ratio, place), ha="left" if ratio >= 1 else "right", va="center", fontsize=7)
    reach = 4 * max([1, *ratios, *(1 / ratio for ratio in ratios)])
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(lambda value, _: f"{value:g}x" if value >= 1 else f"1/{1 / value:g}")
    axes.set(xlim=(1 / reach, reach), ylim=(len(rows), -1), xlabel="the fastest peer's time over tensorc's")
    axes.set_yticks(range(len(rows)), [" ".join(report.label(row.case).split()) for row in rows], fontsize=7)
    axes.set_title(run.machine["device"], fontsize=9)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=110)


def draw(files: Sequence[Path], page: Path) -> None:
    """Nothing is written unless the page has a place for every device."""
    runs, text = merge(run for file in files for run in results.load(file)), page.read_text(encoding="utf-8")
    images = {kind: f"images/performance_{kind}.png" for kind in runs}
    for kind, run in runs.items():
        before, opening, rest = text.partition(f"<!-- {kind} -->")
        _, closing, after = rest.partition(f"<!-- /{kind} -->")
        if not closing:
            raise ValueError(f"{page} needs the lines <!-- {kind} --> and <!-- /{kind} -->, in that order")
        text = f"{before}{opening}\n{section(run, images[kind])}\n\n{closing}{after}"
    for kind, run in runs.items():
        plot(run, page.parent / images[kind])
    page.write_text(text, encoding="utf-8")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.draw", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE.json", help="from python -m benchmarks --json")
    parser.add_argument("--page", type=Path, default=Path("docs/performance.md"), help="(default: %(default)s)")
    options = parser.parse_args(arguments)
    try:
        draw(options.files, options.page)
    except (OSError, ValueError, ModuleNotFoundError) as error:
        sys.exit(f"{parser.prog}: error: {error}")


if __name__ == "__main__":
    main()
