"""Bufferization: kernels in order, with scatters and loops writing over the buffers that nothing needs any more."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ..fusion.kernels import Binding, build_kernel
from ..ir import graph as graphs
from ..ir.builders import beneath_reshapes
from ..ir.graph import Node
from ..ir.nest import Kernel
from ..ir.partition import Group
from ..ir.walk import post_order


class Job(NamedTuple):
    kernel: Kernel | None
    """A loop that is replayed has none."""
    binding: Binding
    loop: Node | None = None
    donations: tuple[tuple[Node, Node], ...] = ()
    """Each is a node that it reads only to copy it, and the copy. If nothing later reads the first, they can be one."""

    @classmethod
    def of_loop(cls, node: Node) -> Job:
        values = dict.fromkeys(x for x in map(beneath_reshapes, node.args) if x.kind != "constant")
        reads, scalars = (tuple(x for x in values if (x.kind == "scalar") == wanted) for wanted in (False, True))
        writes = tuple(graphs.pick(node, place) for place in range(len(node.attr.states)))
        return cls(None, Binding(reads, writes, scalars, node.origin), node)


def kernel_job(group: Group) -> Job:
    kernel, binding = build_kernel(group)
    root = group.roots[0]
    is_target = len(group.roots) == 1 and root.node.kind == "scatter" and not root.scatters
    is_copy = is_target and binding.reads == (beneath_reshapes(root.source),)
    return Job(kernel, binding, donations=((binding.reads[0], root.node),) if is_copy else ())


def in_place(
    jobs: dict[Group, Job], outputs: tuple[Node, ...], may_change: Callable[[Node], bool]
) -> tuple[list[Job], tuple[Node, ...]]:
    """Put each node's other readers before the job that it could be donated to, and if they all can be, donate it."""
    same: dict[Node, Node] = {}
    for group, job in jobs.items():
        for old, new in job.donations:
            others = [other for other in jobs if other is not group and old in jobs[other].binding.reads]
            if may_change(old) and not any(other.reaches(group) for other in others):
                group.needs.update(dict.fromkeys(others))
                same[new] = same.get(old, old)

    def renamed(nodes: tuple[Node, ...]) -> tuple[Node, ...]:
        return tuple(same.get(node, node) for node in nodes)

    ordered = [jobs[group] for group in post_order(jobs, lambda group: group.needs)]
    kept = [job for job in ordered if job.loop or not any(new in same for _, new in job.donations)]
    bindings = [
        job.binding._replace(reads=renamed(job.binding.reads), writes=renamed(job.binding.writes)) for job in kept
    ]
    return [job._replace(binding=binding) for job, binding in zip(kept, bindings)], renamed(outputs)
