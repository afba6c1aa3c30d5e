"""Loop fusion."""

from __future__ import annotations

from collections.abc import Iterator

from tensorc.ir.target import Target
from tensorc.planning.fusion import Fuser
from tensorc.planning.partition import Partition
from tensorc.registry import Suggester, Suggestion


class LoopFusion(Suggester):
    """Compute each value in the kernel that uses it, unless storing it is cheaper than computing it again.

    Maps fuse with their readers, reductions become stages of their readers' rows, products take their readers as an
    epilogue, and kernels over one index space that read the same memory become one. Every operation still rounds
    to its own dtype, so fusing changes no result.
    """

    name = "loop_fusion"
    subjects = (Partition,)

    def suggest(self, subject: Partition, target: Target) -> Iterator[Suggestion]:
        if subject.groups is not None:
            return
        fused = Fuser(subject.graph, target).run()
        operations = sum(
            node.kind in ("map", "reduce", "scan", "scatter", "contract", "gather", "concat")
            for node in subject.graph.nodes()
        )
        operations += sum(node.kind == "view" and bool(node.args[0].args) for node in subject.graph.outputs)
        kernels = len(fused.groups or ())
        if operations > 1:
            yield Suggestion(f"fuse {operations} operations into {kernels} kernel{'s' * (kernels != 1)}", lambda: fused)
