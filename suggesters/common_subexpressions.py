"""Common subexpressions."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from tensorc.ir.graph import Graph, Node
from tensorc.ir.ops import OPS
from tensorc.ir.target import Target
from tensorc.registry import Suggester, Suggestion


class CommonSubexpressions(Suggester):
    """Compute `a + b` and `b + a` once. Nodes are interned, so expressions that are spelled alike are one already.

    Complex products are left alone: they use fused multiply-adds, which round differently in the other order.
    """

    name = "common_subexpressions"
    phase = "optimise"
    order = 30
    trusted = True

    def suggest(self, subject: Graph, target: Target) -> Iterator[Suggestion]:
        first: dict[Hashable, Node] = {}

        def earlier_twin(node: Node) -> Node | None:
            if node.kind != "map" or not OPS[node.op].commutative or (node.op, node.dtype.kind) == ("multiply", "c"):
                return None
            return first.setdefault((node.attr, frozenset(node.args)), node)

        yield Suggestion("share operations that differ only in operand order", lambda: subject.rewrite(earlier_twin))
