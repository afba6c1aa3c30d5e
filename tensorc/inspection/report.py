"""One HTML page that needs nothing else: no script, no network and no other file."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pygments
from markupsafe import Markup
from pygments.formatters import HtmlFormatter
from pygments.lexers import find_lexer_class_by_name, find_lexer_class_for_filename

from ..files import write_atomically
from ..ir.graph import Graph, Node
from ..ir.partition import Partition
from ..planning.commands import Plan
from ..runtime.debug import quantity
from ..schedule import cost
from . import drawing, explanation, roofline, sources
from .drawing import Mark
from .interface import Interface
from .measuring import Timing, Timings
from .templates import render
from .text import counted, printable

_MOST_DRAWN = 24_000
"""Nodes in all the drawings of a page. They take about 200 bytes each."""
_FEW_KERNELS = 3
_COLOURS = 8
_UNCOLOURED = re.compile('<span class="[nopw]">([^<]*)</span>')
"""Names, operators, punctuation and spaces, whose markup would be most of the page."""


class Chapter(NamedTuple):
    """One program."""

    plan: Plan
    interface: Interface
    disabled: frozenset[str]
    timings: Timings
    remark: str = ""


def check_path(path: Path) -> None:
    """Before the work of measuring."""
    if path.is_dir():
        raise IsADirectoryError(errno.EISDIR, "a report is one file, and this is a folder", os.fspath(path))
    path.parent.mkdir(parents=True, exist_ok=True)


def write_report(path: Path, title: str, chapters: Sequence[Chapter]) -> Path:
    page = _Page()
    programs = [page.program(f"p{number}", chapter) for number, chapter in enumerate(chapters, 1)]
    formatters: list[Any] = [HtmlFormatter(style=name) for name in ("default", "github-dark")]
    light, dark = (Markup("\n".join(each.get_token_style_defs("pre"))) for each in formatters)
    text = render("report.html.j2", title=printable(title), programs=programs, light=light, dark=dark)
    write_atomically(path, text.encode())
    return path


class _Page:
    def __init__(self) -> None:
        self._room = _MOST_DRAWN
        self._shown: dict[str, tuple[str, str]] = {}
        """The anchor and the name of the first kernel with each source."""

    def program(self, anchor: str, chapter: Chapter) -> dict[str, Any]:
        plan, timings = chapter.plan, chapter.timings
        located, stored = sources.locate(plan, chapter.interface.labels(plan)), explanation.boundaries(plan)
        kernels = [self._kernel(f"{anchor}-{x.number + 1}", x.number, x, chapter, stored[x.number]) for x in located]
        device, used = plan.target.capabilities, {each.command.kernel.schedule.instruction for each in located}
        peaks = {"arithmetic": device.flops} | {x.name: x.flops for x in device.matrix_instructions if x.name in used}
        points = [kernel["point"] for kernel in kernels if kernel["point"]]
        seconds = sum(each.seconds for each in timings.kernels.values())
        facts = [f"{counted(len(kernels), 'kernel')} for {plan.target.name}"]
        facts += [f"from {counted(len(drawing.drawn_nodes(chapter.interface.graph)), 'node')}"]
        facts += filter(None, [f"{quantity(seconds, 's')} in all" * bool(seconds), chapter.remark])
        return {
            "anchor": anchor,
            "name": printable(chapter.interface.name),
            "facts": ", ".join(facts),
            "measuring": printable(timings.note),
            "kernels": kernels,
            "is_short": len(kernels) <= _FEW_KERNELS,
            "roofline": roofline.draw(points, device.bandwidth, peaks) if points else None,
            "verdicts": explanation.verdicts(plan, None),
            "disabled": sorted(map(printable, chapter.disabled)),
            "passes": list(self._passes(chapter)),
            "helpers": _highlighted(sources.helpers(located), plan),
        }

    def _kernel(
        self, anchor: str, number: int, located: sources.Located, chapter: Chapter, stored: list[str]
    ) -> dict[str, Any]:
        plan, command, kernel = chapter.plan, located.command, located.command.kernel
        costs = [each.cost for each in plan.decisions if each.kernel == number and each.taken and each.cost]
        modelled = costs[-1] if costs else cost.roofline(kernel, plan.target.capabilities)
        timing = chapter.timings.kernels.get(kernel.name)
        seconds, launches, flops = timing or Timing(modelled, 1, None if command.steps else kernel.flops)
        rates = [
            quantity(kernel.bytes * launches / seconds, "B/s"),
            quantity(flops / seconds, "FLOP/s") if flops else "",
        ]
        note = f"{kernel.name}: {quantity(seconds / launches, 's')}, {', '.join(rates)}"
        point = flops and kernel.bytes and (flops / launches / kernel.bytes, flops / seconds, bool(timing))
        first = self._shown.setdefault(
            "".join(command.launch.body.replace(kernel.name, "").split()), (anchor, kernel.name)
        )
        body = located.dumped.body * (first[0] == anchor)
        return {
            "anchor": anchor,
            "number": number + 1,
            "name": kernel.name,
            "place": located.place,
            "operations": sources.operations(command),
            "work": explanation.work(command),
            "schedule": str(kernel.schedule),
            "modelled": quantity(modelled, "s") + " a step" * bool(command.steps),
            "measured": quantity(seconds / launches, "s") + f" x {launches}" * (launches > 1) if timing else "",
            "rates": rates if timing else ["", ""],
            "point": point and roofline.Point(number + 1, anchor, note, *point),
            "stored": stored,
            "verdicts": explanation.verdicts(plan, number),
            "twin": None if body else first,
            "source": _highlighted(located.dumped.header + body, plan),
        }

    def _passes(self, chapter: Chapter) -> Iterator[dict[str, Any]]:
        changes = [(each, *each.change) for each in chapter.plan.decisions if each.taken and each.change]
        if not changes:
            yield {
                "title": "No pass changed the graph",
                "sides": [self._side("The graph", chapter.interface.graph, {})],
            }
        for decision, before, after in changes:
            if isinstance(after, Partition):
                marks = _by_kernel(after, chapter.plan)
                sides = [self._side("Before", before.graph, {}), self._side("After, by kernel", after.graph, marks)]
            else:
                gone = dict.fromkeys(drawing.differing(before, after), Mark("gone"))
                new = dict.fromkeys(drawing.differing(after, before), Mark("new"))
                sides = [self._side("Before", before, gone, "removed"), self._side("After", after, new, "added")]
            yield {"title": printable(f"{decision.suggester}: {decision.description}"), "sides": sides}

    def _side(self, title: str, graph: Graph, marks: dict[Node, Mark], marked: str = "") -> tuple[str, Markup | None]:
        count = len(drawing.drawn_nodes(graph))
        self._room -= min(count, drawing.MOST_NODES)
        caption = f"{title}: {counted(count, 'node')}" + f", {len(marks)} {marked}" * bool(marked and marks)
        return caption, drawing.draw(graph, marks) if self._room >= 0 else None


def _by_kernel(partition: Partition, plan: Plan) -> dict[Node, Mark]:
    """Its first kernel's colour and number for each node. Those of a loop that is one kernel have no numbers."""
    writers = {node: (n, x.kernel.name) for n, x in enumerate(plan.launches(), 1) for node in x.binding.writes}
    marks: dict[Node, Mark] = {}
    for place, group in enumerate(partition.groups or ()):
        own = [group.loop, *(x for x in writers if x.args[:1] == (group.loop,))] if group.loop else []
        own += [root.node for root in group.roots]
        number, name = next((writers[node] for node in own if node in writers), ("", ""))
        for node in dict.fromkeys([*group.computed, *own]):
            if first := marks.get(node):
                marks[node] = first._replace(badge=first.badge.rstrip("+") + "+", note=f"{first.note}, {name}")
            else:
                reason = f"not fused: {partition.reasons[node]}\n" if node in partition.reasons else ""
                marks[node] = Mark(f"k{place % _COLOURS}", str(number), reason + name)
    return marks


def _highlighted(text: str, plan: Plan) -> Markup:
    is_known = plan.target.renderer != "opencl"  # its suffix is also Common Lisp's
    lexer = (is_known and find_lexer_class_for_filename(f"program.{sources.suffix(plan)}")) or find_lexer_class_by_name(
        "c"
    )
    marked = pygments.highlight(text, lexer(), HtmlFormatter(nowrap=True)) if text else ""
    return Markup(_UNCOLOURED.sub(r"\1", marked))
