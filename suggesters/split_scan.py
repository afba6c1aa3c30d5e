"""Split scan."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from tensorc.ir.graph import Graph, Node
from tensorc.ir.target import DeviceCapabilities, Target
from tensorc.passes.scan_parts import in_parts
from tensorc.registry import Suggester, Suggestion
from tensorc.schedule.cost import part_length, parts_to_fill


class SplitScan(Suggester):
    """Share a long scan among tasks or blocks when there are too few rows to fill the device.

    One pass joins each part into an element, a short scan of those gives the state before each part, and a last pass
    scans the parts side by side. Where blocks may wait for each other, `threading` does it in one pass instead.
    """

    name = "split_scan"
    phase = "optimise"
    order = 70
    trusted = True

    def suggest(self, subject: Graph, target: Target) -> Iterator[Suggestion]:
        if "forward_progress" not in target.capabilities.features:
            split = functools.partial(_split, target.capabilities)
            yield Suggestion("scan long rows in parts", lambda: subject.rewrite(split))


def _split(device: DeviceCapabilities, pick: Node) -> Node | None:
    node = pick.args[0] if pick.kind == "pick" else pick
    if pick.kind != "pick" or node.kind != "scan" or node.attr.operator is None or node.size == 0:
        return None
    axis, length = node.attr.axis, node.shape[node.attr.axis]
    parts = parts_to_fill(node.shape, (axis,), device)
    if parts < 8 or node.size // length >= 256 * device.units:
        return None
    return in_parts(pick, part_length(length, parts))
