"""Keeps a lazy expression from growing without bound, by computing its older part."""

from __future__ import annotations

import collections
import weakref

from ..ir import graph
from ..ir.graph import Node
from ..ir.walk import walk
from ..runtime import execute, segments
from ..runtime.device import Device
from . import context

MAX_DEPTH = 4096
"""Outside a trace, a longer chain of operations is computed without being asked for."""

_settled: dict[Device, weakref.WeakKeyDictionary[Node, Node]] = collections.defaultdict(weakref.WeakKeyDictionary)
"""The buffers of computed nodes, for as long as other tensors, such as a loop's other states, still lead to those."""


def shortened(node: Node, device: Device) -> Node:
    """The same value, from buffers that hold what its last segment reads.

    That segment stays lazy: `node` may be a step on the way that is far too large to store.
    """
    node = segments.rebuilt([node], _settled[device].get)[node]
    if node.depth <= MAX_DEPTH // 2:
        return node
    context.require_values([node])
    nodes = walk([node])
    older = list(segments.cut(nodes, [node])[-1].stand_ins.values())
    if not older:
        return node
    buffers = execute.execute(older, device)
    found = {x: graph.input_(buffer.unshared(x.shape, x.dtype), x.shape, x.dtype) for x, buffer in zip(older, buffers)}
    if not any(x.kind == "input" and x.attr.borrowed for x in nodes):  # whose owner may write to it
        _settled[device].update(found)
    return segments.rebuilt([node], found.get)[node]
