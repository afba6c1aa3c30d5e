"""One HTML page that needs nothing else: no script, no network and no other file."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Iterator, Mapping, Sequence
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
from . import drawing, explanation, roofline, sources
from .drawing import Mark
from .interface import Interface
from .measuring import Timing, Timings
from .summary import Alike, dearest_first, memory
from .templates import render
from .text import abridged, counted, printable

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
        plan, interface, timings = chapter.plan, chapter.interface, chapter.timings
        located, stored = sources.locate(plan, interface.labels(plan)), explanation.boundaries(plan)
        device, machine = roofline.roofs(plan.target, timings.threads)
        groups = dearest_first(plan, located, interface.values, device)
        measured = {each.first.number: _timing(each, timings) for each in groups}
        totals = {x.first.number: measured[x.first.number].seconds if timings.kernels else x.total for x in groups}
        groups.sort(key=lambda each: -totals[each.first.number])
        seconds, kernels = sum(totals.values()), list[dict[str, Any]]()
        for rank, group in enumerate(groups, 1):
            link, own = f"{anchor}-{rank}", group.first.number
            kernels.append({"anchor": link, "number": rank, "share": totals[own] / (seconds or 1)})
            kernels[-1] |= _figures(group, measured[own], rank, link) | self._kernel(link, group, plan, stored)
        used = {each.command.kernel.schedule.instruction for each in located}
        peaks = {"arithmetic": device.flops} | {x.name: x.flops for x in device.matrix_instructions if x.name in used}
        points = [kernel["point"] for kernel in kernels if kernel["point"]]
        time = quantity(seconds, "s") + (" in its kernels" if timings.kernels else " by the cost model")
        ranks = {each.command.kernel.name: rank for rank, group in enumerate(groups, 1) for each in group.kernels}
        return {
            "anchor": anchor,
            "name": printable(interface.name),
            "facts": ", ".join(filter(None, [explanation.overview(plan, groups), chapter.remark])),
            "time": time,
            "memory": memory(plan),
            "nodes": counted(len(drawing.drawn_nodes(interface.graph)), "node"),
            "measuring": printable(timings.note),
            "is_measured": bool(timings.kernels),
            "kernels": kernels,
            "is_short": len(kernels) <= _FEW_KERNELS,
            "roofline": roofline.draw(points, device.bandwidth, peaks) if points else None,
            "machine": machine,
            "verdicts": explanation.verdicts(plan, None),
            "disabled": sorted(map(printable, chapter.disabled)),
            "passes": list(self._passes(chapter, ranks)),
            "helpers": _highlighted(sources.helpers(each.first for each in groups), plan),
        }

    def _kernel(self, anchor: str, group: Alike, plan: Plan, stored: Mapping[int, list[str]]) -> dict[str, Any]:
        located, command, kernel = group.first, group.first.command, group.first.command.kernel
        text = "".join(located.dumped.body.replace(kernel.name, "").split())
        first = self._shown.setdefault(text, (anchor, kernel.name))
        body = located.dumped.body * (first[0] == anchor)
        return {
            "name": kernel.name,
            "others": abridged([each.command.kernel.name for each in group.kernels[1:]]),
            "place": located.place,
            "shapes": "".join(f"{x.dtype}{list(x.shape)}" for x in command.binding.writes[:1]),
            "operations": sources.operations(command),
            "work": explanation.work(command),
            "schedule": str(kernel.schedule),
            "stored": explanation.reasons(group, stored),
            "verdicts": explanation.verdicts(plan, located.number),
            "twin": None if body else first,
            "source": _highlighted(located.dumped.header + body, plan),
        }

    def _passes(self, chapter: Chapter, ranks: Mapping[str, int]) -> Iterator[dict[str, Any]]:
        changes = [(each, *each.change) for each in chapter.plan.decisions if each.taken and each.change]
        if not changes:
            yield {
                "title": "No pass changed the graph",
                "sides": [self._side("The graph", chapter.interface.graph, {})],
            }
        for decision, before, after in changes:
            if isinstance(after, Partition):
                marks = _by_kernel(after, chapter.plan, ranks)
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


def _timing(group: Alike, timings: Timings) -> Timing:
    own = [timings.kernels.get(each.command.kernel.name, Timing()) for each in group.kernels]
    flops = None if any(each.flops is None for each in own) else sum(each.flops or 0 for each in own)
    return Timing(sum(each.seconds for each in own), sum(each.launches for each in own), flops)


def _figures(group: Alike, timing: Timing, rank: int, anchor: str) -> dict[str, Any]:
    """Its times in a whole run, its rates, and its point on the roofline."""
    command, is_measured = group.first.command, timing.launches > 0
    kernel = command.kernel
    seconds, launches, flops = timing if is_measured else (group.seconds, 1, None if command.steps else kernel.flops)
    rates = [quantity(kernel.bytes * launches / seconds, "B/s"), quantity(flops / seconds, "FLOP/s") if flops else ""]
    note = f"{rank}. {kernel.name}: {quantity(seconds / launches, 's')}, {', '.join(rates)}"
    point = flops and kernel.bytes and (flops / launches / kernel.bytes, flops / seconds, is_measured)
    return {
        "launches": f"{timing.launches or group.launches:,}",
        "modelled": quantity(group.total, "s") + " a step" * group.is_open_ended,
        "measured": quantity(seconds, "s") * is_measured,
        "rates": rates if is_measured else ["", ""],
        "point": point and roofline.Point(rank, anchor, note, *point),
    }


def _by_kernel(partition: Partition, plan: Plan, ranks: Mapping[str, int]) -> dict[Node, Mark]:
    """Its first kernel's colour and number for each node. Those of a loop that is one kernel have no numbers."""
    writers = {node: (ranks[x.kernel.name], x.kernel.name) for x in plan.launches() for node in x.binding.writes}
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
