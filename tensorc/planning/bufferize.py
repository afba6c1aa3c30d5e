"""Bufferization: kernels in order, with scatters and loops writing over the buffers that nothing needs any more."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ..fusion.kernels import Binding, build_kernel
from ..fusion.splitting import in_parts
from ..ir import graph as graphs
from ..ir.builders import beneath_reshapes
from ..ir.external import host_calls
from ..ir.graph import Node
from ..ir.nest import Kernel
from ..ir.partition import Group
from ..ir.tiles import has_tiles
from ..ir.walk import post_order


class Dispatch(NamedTuple):
    """A kernel that has no schedule yet, and the nodes that it is called on."""

    kernel: Kernel | None
    """A loop that is replayed has none, nor has a callback."""
    binding: Binding
    loop: Node | None = None
    """The loop or the external operation that it is."""
    donations: tuple[tuple[Node, Node], ...] = ()
    """Each is a node that it reads only to copy it, and the copy. If nothing later reads the first, they can be one."""
    parts: int = 1
    copies: int = 1
    """The pieces of stacks that each of its elements stores."""

    @classmethod
    def of_loop(cls, node: Node) -> Dispatch:
        values = dict.fromkeys(x for x in map(beneath_reshapes, node.args) if x.kind != "constant" and x.size)
        reads, scalars = (tuple(x for x in values if (x.kind == "scalar") == wanted) for wanted in (False, True))
        writes = tuple(graphs.pick(node, place) for place in range(len(node.attr.results)))
        return cls(None, Binding(reads, writes, scalars, node.origin), node)


def kernel_dispatch(group: Group) -> Dispatch:
    kernel, binding = build_kernel(group)
    root = group.roots[0]
    is_target = len(group.roots) == 1 and root.node.kind == "scatter" and not root.scatters
    is_copy = is_target and binding.reads == (beneath_reshapes(root.source),)
    donations = ((binding.reads[0], root.node),) if is_copy else ()
    return Dispatch(kernel, binding, donations=donations, parts=group.parts, copies=group.copies)


def in_launches(dispatch: Dispatch) -> list[Dispatch]:
    """Two, if its sweep is split."""
    kernel, parts = dispatch.kernel, dispatch.parts
    if kernel is None or parts == 1 or not has_tiles(kernel):
        return [dispatch]
    return [Dispatch(*each) for each in in_parts(kernel, dispatch.binding, parts)]


def in_place(
    dispatches: dict[Group, Dispatch], outputs: tuple[Node, ...], may_change: Callable[[Node], bool]
) -> tuple[list[Dispatch], tuple[Node, ...]]:
    """Put a node's other readers before the dispatch that it could be donated to, and if all can be, donate it."""
    same: dict[Node, Node] = {}
    for group, dispatch in dispatches.items():
        for old, new in dispatch.donations:
            others = [other for other in dispatches if other is not group and old in dispatches[other].binding.reads]
            if may_change(old) and not any(other.reaches(group) for other in others):
                group.needs.update(dict.fromkeys(others))
                same[new] = same.get(old, old)

    def renamed(nodes: tuple[Node, ...]) -> tuple[Node, ...]:
        return tuple(same.get(node, node) for node in nodes)

    opaque = {group.loop: group for group in dispatches if group.loop}
    in_turn = [*(opaque[node] for node in host_calls(opaque)), *dispatches]
    ordered = [dispatches[group] for group in post_order(in_turn, lambda group: group.needs)]
    kept = [x for x in ordered if x.loop or not any(new in same for _, new in x.donations)]
    bindings = [x.binding._replace(reads=renamed(x.binding.reads), writes=renamed(x.binding.writes)) for x in kept]
    return [x._replace(binding=binding) for x, binding in zip(kept, bindings)], renamed(outputs)
