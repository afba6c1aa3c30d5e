"""Rewrite each device's sections of a page from saved results, and draw its plot into `images` beside the page.

Its table lies between `<!-- cpu -->` and `<!-- /cpu -->`, and its summary between `<!-- cpu summary -->` and
`<!-- /cpu summary -->`; likewise for cuda. Several files may hold parts of one device's table. Where two have the same
row, the later one counts.
"""

from __future__ import annotations

import argparse
import statistics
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
_BEHIND = 0.9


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
    rest = [*_other_libraries(row), *(f"{name} failed" for name, cell in row.cells.items() if cell.error)]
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


def _other_libraries(row: Row) -> list[str]:
    """The faster run of each peer behind the fastest, in order."""
    ratios: dict[str, str] = {}
    for name in sorted(row.timed.keys() - {"tensorc"}, key=lambda name: row.cells[name].median):
        ratios.setdefault(name.removesuffix(cases.KEPT), report.ratio(row.ratio(name)))
    return [f"{report.starred(row, name)} {ratio}" for name, ratio in ratios.items()][1:]


def _line(cells: Iterable[str]) -> str:
    text = " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells)
    return f"| {text} |".replace("+-", "±").replace("* ", "\\* ").replace("*\\* ", "** ")


def _table(header: Sequence[str], *rows: Sequence[str]) -> str:
    return "\n".join([_line(header), "|---" * len(header) + "|", *map(_line, rows)])


def section(run: Run) -> str:
    facts = {**run.machine, **({"measured limits": report.limits(run.limits)} if run.limits else {})}
    table = [list(_COLUMNS), *map(_cells, run.rows)]
    if not any(row.ratio_as_installed for row in run.rows):
        table = [cells[:_AS_INSTALLED] + cells[_AS_INSTALLED + 1 :] for cells in table]
    parts = [
        "\n".join(f"- {name[0].upper()}{name[1:]}: {fact}" for name, fact in facts.items()),
        _table(*table),
        "\n".join(f"- `{row.case.name}`, {row.case.shape}: {row.note}" for row in run.rows if row.note),
    ]
    return "\n\n".join(filter(None, parts))


def _by_group(run: Run) -> dict[str, list[tuple[float, str]]]:
    """The ratios against other libraries, from the least, each with its workload."""
    rows = [row for row in run.rows if row.fastest not in cases.OWN]
    ratios = sorted((ratio, row.case.name) for row in rows if (ratio := row.ratio()))
    groups = {group: [x for x in ratios if x[1] in names] for group, names in cases.GROUPS.items()}
    return {group: members for group, members in groups.items() if members}


def summary(run: Run, image: str) -> str:
    rows, groups = [], _by_group(run)
    for group, members in groups.items():
        behind = dict.fromkeys(f"`{name}`" for ratio, name in members if round(ratio, 2) < _BEHIND)
        mean = statistics.geometric_mean(ratio for ratio, _ in members)
        rows.append([group, str(len(members)), report.ratio(mean), ", ".join(behind)])
    ratios = [round(ratio, 2) for members in groups.values() for ratio, _ in members]
    parts = [
        f"tensorc is slower than the fastest peer in {sum(x < 1 for x in ratios)} of {len(ratios)} rows.",
        f"![The fastest peer's time over tensorc's, a dot for each row]({image})",
        _table(["Group", "Rows", "Geometric mean", f"Below {_BEHIND}x, at some size"], *rows),
    ]
    return "\n\n".join(parts)


def plot(run: Run, path: Path) -> None:
    """A dot for each row, on a logarithmic scale, so that half the speed looks as large as twice."""
    from matplotlib.figure import Figure

    groups = _by_group(run)
    figure = Figure(figsize=(8, 1.2 + 0.27 * len(groups)), layout="constrained")
    axes, reach = figure.subplots(), 1.0
    for place, members in enumerate(groups.values()):
        ratios = [ratio for ratio, _ in members]
        axes.scatter(ratios, [place] * len(ratios), c=[_WIN if x >= 1 else _LOSS for x in ratios], s=22, alpha=0.6)
        for (ratio, name), side in ((members[0], "right"), (members[-1], "left")):
            axes.annotate(f"  {name}  ", (ratio, place), ha=side, va="center", fontsize=7)
        reach = max(reach, ratios[-1], 1 / ratios[0])
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(lambda value, _: f"{value:g}x" if value >= 1 else f"1/{1 / value:g}")
    axes.set(xlim=(1 / reach / 4, reach * 4), ylim=(len(groups), -1), xlabel="the fastest peer's time over tensorc's")
    axes.set_yticks(range(len(groups)), list(groups), fontsize=8)
    axes.set_title(run.machine["device"], fontsize=9)
    axes.axvline(1, color="black", linewidth=0.8, zorder=0)
    axes.spines[["top", "right"]].set_visible(False)
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=110)


def draw(files: Sequence[Path], page: Path) -> None:
    """Nothing is written unless the page has its places for every device."""
    runs, text = merge(run for file in files for run in results.load(file)), page.read_text(encoding="utf-8")
    images = {kind: f"images/performance_{kind}.png" for kind in runs}
    for kind, run in runs.items():
        for mark, body in {kind: section(run), f"{kind} summary": summary(run, images[kind])}.items():
            before, opening, rest = text.partition(f"<!-- {mark} -->")
            _, closing, after = rest.partition(f"<!-- /{mark} -->")
            if not closing:
                raise ValueError(f"{page} needs the lines <!-- {mark} --> and <!-- /{mark} -->, in that order")
            text = f"{before}{opening}\n{body}\n\n{closing}{after}"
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
