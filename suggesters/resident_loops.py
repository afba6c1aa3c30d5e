"""Resident loops."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any

from tensorc.ir import graph
from tensorc.ir.graph import Graph, Node
from tensorc.ir.iteration import by_elements
from tensorc.ir.kernel import Kernel
from tensorc.ir.target import DeviceCapabilities, Target
from tensorc.ir.walk import walk
from tensorc.lowering.inner import lanes_across
from tensorc.planning.instructions import power_of_two
from tensorc.planning.loop_cost import largest
from tensorc.planning.work import work
from tensorc.registry import Suggester, Suggestion

_MOST_WORK = {False: 1 << 20, True: 1 << 21}
"""In one step of a CPU thread, and of a GPU block. Past that, the whole device is done sooner in spite of launches."""
_LARGE_PRODUCT = 1 << 18
_MOST_SCRATCH = 1 << 22
"""Elements in the largest operation of all the rows of one vector."""


class ResidentLoops(Suggester):
    """Keep a whole loop in one kernel, where a GPU block, a thread or a SIMD lane takes each of its rows.

    Rows are independent, so no step waits for another unit. A loop with too much work in a row is left to replay its
    launches, each of which has the whole device.
    """

    name = "resident_loops"

    def suggest(self, subject: Graph | Kernel, target: Target) -> Iterator[Suggestion]:
        device = target.capabilities
        if isinstance(subject, Kernel):
            for changes in _schedules(subject, device) if subject.repeat else ():
                change = functools.partial(subject.scheduled, **changes)
                yield Suggestion(
                    f"{'one row each' if changes['across'] else 'share a row'}: {change().schedule}", change
                )
            return
        loops = [node for node in subject.nodes() if node.kind == "loop" and not node.attr.resident]
        if loops:
            yield Suggestion("give each element of an elementwise loop a row", lambda: subject.rewrite(by_elements))
            yield Suggestion("keep loops in one kernel", lambda: subject.rewrite(functools.partial(_keep, device)))
        for reason in filter(None, (_objection(node, device) for node in loops)):
            yield Suggestion(f"a loop replays its launches: {reason}")


def _keep(device: DeviceCapabilities, node: Node) -> Node | None:
    if node.kind != "loop" or _objection(node, device):
        return None
    return graph.loop(dataclasses.replace(node.attr, resident=True), node.args[0], node.args[1:])


def _objection(node: Node, device: DeviceCapabilities) -> str | None:
    loop, rows = node.attr, math.prod(node.attr.batch)
    if len(set(node.args)) + len(loop.states) + 4 > device.max_buffers:
        return f"it needs more than {device.max_buffers} buffers"
    for product in (x for x in walk(loop.results) if x.kind == "contract"):
        terms = product.size * product.args[0].shape[2]
        if max(min(product.shape[1:]), rows) >= 8 and terms >= 4096 and rows * terms >= _LARGE_PRODUCT:
            return "its matrix products are worth tiling"
    step = round(work(loop.results, lambda _: 4).instructions)
    if rows < device.units and step > _MOST_WORK[device.gpu] * max(rows // (8 if device.gpu else 2), 1):
        return f"about {step} instructions in one step are too many for each of {rows} rows"
    return None


def _schedules(kernel: Kernel, device: DeviceCapabilities) -> Iterator[dict[str, Any]]:
    elements = largest(kernel)
    if device.gpu:
        yield {"across": True, "threads": min(64, device.max_threads)}
        each = 4 if kernel.rows < 2 * device.units else 16
        threads = min(max(power_of_two(elements / each), 32), device.max_threads)
        yield {"across": False, "threads": threads, "row_threads": threads}
        return
    lanes = lanes_across(kernel, device) if kernel.rows > 1 else 1
    if elements * lanes <= _MOST_SCRATCH:
        yield {"across": True, "lanes": lanes, "grain": lanes * math.ceil(kernel.rows / lanes / 256)}
    yield {"across": False, "grain": math.ceil(kernel.rows / 256)}
