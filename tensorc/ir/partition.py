"""The subject of fusion: a graph's nodes in groups, each of which becomes a kernel."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from . import index
from .dtypes import INDEX
from .graph import OPAQUE, Graph, Node, describe
from .index import Index
from .nest import trips
from .scalar import Expr, Role, variable
from .walk import post_order, walk

SHORT = 8
"""A reduction this long may run as a plain loop inside one element's code."""
SWEPT = ("scan", "sort")
"""The kinds of node that a kernel has only where its sweep along their `axis` stands."""


class Root(NamedTuple):
    """A store: element `at` of `node` is element `source_at` of `source`. The two differ for a piece of a concat."""

    node: Node
    at: Index
    source: Node
    source_at: Index
    scatters: bool = False
    """`source` is the updates of the scatter `node`, and `at` counts through them."""

    def renamed(self, values: Mapping[Expr, Expr]) -> Root:
        return self._replace(at=index.substitute(self.at, values), source_at=index.substitute(self.source_at, values))


@dataclass(eq=False)
class Group:
    """The makings of one kernel."""

    axes: list[Expr]
    """The variables of its roots, outermost first."""
    roots: list[Root]
    computed: dict[Node, None] = field(default_factory=dict)
    reads: dict[Node, dict[Index, int]] = field(default_factory=dict)
    """Every other node that it uses: at which indices, and how many times each is evaluated."""
    rows: frozenset[Expr] | None = None
    """The axes that its reductions share, once it has one."""
    product: Node | None = None
    awaits: Node | None = None
    """The product whose epilogue it is to be."""
    loop: Node | None = None
    """It is this loop or external operation and nothing else, and its arguments are stored for it."""
    closed: bool = False
    """It takes no further stage, and joins no other group."""
    recomputes: bool = False
    """It computes values that others do too, and has yet to be given the rows that its tiles sweep."""
    parts: int = 1
    """Its tiles sweep each row in so many parts, whose results a second kernel merges."""
    copies: int = 1
    """It is unrolled over the axes of stacks, so each of its elements stores so many of its roots'."""
    needs: dict[Group, None] = field(default_factory=dict)

    @property
    def is_open(self) -> bool:
        """Whether it is a plain map so far, whose axes may still be changed."""
        return self.rows is None and self.product is None and self.awaits is None and not self.closed

    def rename(self, values: Mapping[Expr, Expr], axes: Sequence[Expr]) -> None:
        """Change to other variables."""
        self.axes = list(axes)
        self.roots = [root.renamed(values) for root in self.roots]
        for node, uses in self.reads.items():
            self.reads[node] = {index.substitute(at, values): count for at, count in uses.items()}

    def refine(self, node: Node) -> None:
        """Split each axis that `node` is read at a quotient or remainder of, as after a reshape."""
        while self.is_open:
            at = next(iter(self.reads[node]))
            found = split_point(at, self.axes)
            if found is None and node.kind in SWEPT and not any(root.scatters for root in self.roots):
                # A scan that was split into parts: the last may be short.
                along = at[node.attr.axis]
                is_split = along.op == "mod" and index.floor_div(along.args[0], along.attr) in at
                found = split_point([along], self.axes, uneven=True) if is_split else None
            if found is None:
                return
            self.split(*found)

    def split(self, var: Expr, parts: Index, value: Expr) -> None:
        """Put `parts` in the place of an axis, which has this value in them."""
        place = self.axes.index(var)
        self.rename({var: value}, [*self.axes[:place], *parts, *self.axes[place + 1 :]])
        for uses in self.reads.values():
            uses.update({at: count * trips(parts) // index.extent(var) for at, count in uses.items()})

    def reaches(self, other: Group) -> bool:
        """Whether it needs `other`'s results, directly or not."""
        return other in post_order(self.needs, lambda group: group.needs)


@dataclass(frozen=True)
class Partition:
    """The subject of the phase "fuse": which kernel computes each of a graph's values, and which are stored."""

    graph: Graph
    groups: tuple[Group, ...] | None = None
    """One for each kernel, in an order that they can run in. None, until a pass fuses, is one for each operation."""
    stored: frozenset[Node] = frozenset()
    """The values that a pass has asked not to fuse with their readers."""
    fused: frozenset[Node] = frozenset()
    """Those that a pass has asked each reader to compute, whatever that costs."""
    recomputed: frozenset[Node] | None = None
    """Products, and what is made of them, that each reader computes for itself. None, until a pass has chosen."""
    reasons: Mapping[Node, str] = field(default_factory=dict, compare=False)
    """Why each node that was not fused with its readers is stored."""

    def nodes(self) -> list[Node]:
        """The graph's values, arguments first. Each has an `op` as in `print(graph)`, `args`, `shape` and `dtype`."""
        return self.graph.nodes()

    def readers(self, value: Node) -> list[Node]:
        """Those of its `nodes()` that have this one among their `args`."""
        return list(self._readers.get(value, ()))

    @functools.cached_property
    def _readers(self) -> dict[Node, list[Node]]:
        found: dict[Node, list[Node]] = {}
        for node in self.nodes():
            for arg in dict.fromkeys(node.args):
                found.setdefault(arg, []).append(node)
        return found

    def storing(self, values: Iterable[Node]) -> Partition:
        """The partition that also stores these of its `nodes()`. If that is news, it has yet to be fused."""
        return self._asking(self.stored | self._own("storing", values), self.fused)

    def fusing(self, values: Iterable[Node]) -> Partition:
        """The partition whose kernels compute these of its `nodes()` where they read them, whatever that costs.

        If one must be stored all the same, planning ends in a `SuggesterError` that says why.
        """
        return self._asking(self.stored, self.fused | self._own("fusing", values))

    def _own(self, name: str, values: Iterable[Node]) -> set[Node]:
        """The results of a reduction, a scan or a loop are stored or fused together."""
        values = list(values) if isinstance(values, Iterable) else [values]
        if not all(isinstance(x, Node) for x in values) or not set(values).issubset(self.nodes()):
            raise ValueError(f"{name} takes some of the partition's own nodes()")
        return {x.args[0] if x.kind == "pick" else x for x in values}

    def _asking(self, stored: frozenset[Node], fused: frozenset[Node]) -> Partition:
        for node in stored & fused:
            raise ValueError(f"the {describe(node)} cannot be both stored and fused")
        is_news = (stored, fused) != (self.stored, self.fused)
        return Partition(self.graph, stored=stored, fused=fused) if is_news else self

    def recomputing(self, values: Iterable[Node]) -> Partition:
        """The partition that recomputes just these, and has yet to be fused."""
        return Partition(self.graph, stored=self.stored, fused=self.fused, recomputed=frozenset(values))

    def unfused(self) -> list[Node]:
        """The values that were to be `fused`, and that some kernel or loop takes from memory."""
        loaded = [x for group in self.groups or () for x in (group.loop.args[1:] if group.loop else group.reads)]
        sources = (x.args[0] if x.kind == "pick" else x for x in loaded) if self.fused else ()
        return [x for x in sources if x in self.fused and x.args]


def split_point(exprs: Sequence[Expr], axes: Sequence[Expr], uneven: bool = False) -> tuple[Expr, Index, Expr] | None:
    """An axis that `exprs` divide evenly: the axis, the two to take its place, and its value in them.

    If it may be `uneven`, the two can reach past the ends of the axis, where nothing must be stored.
    """
    for x in walk(exprs):
        steps, lead = index.terms(x.args[0]) if x.op in ("div", "mod") else ({}, 0)
        var = next((var for var in axes if steps == {var: 1}), None)
        if var is not None and ((uneven and lead < x.attr) or lead == index.extent(var) % x.attr == 0):
            high = variable(f"{var.attr[0]}h", INDEX, math.ceil((index.extent(var) + lead) / x.attr))
            low = variable(f"{var.attr[0]}l", INDEX, x.attr)
            return var, (high, low), high * x.attr + low - lead
    return None


def is_loop_result(node: Node) -> bool:
    return node.kind == "pick" and node.args[0].kind == "loop"


def is_opaque_result(node: Node) -> bool:
    return node.kind == "pick" and node.args[0].kind in OPAQUE


def row_index(scan: Node, at: Index) -> Index:
    """Which row of a scan or a sort an element is in."""
    return at[: scan.attr.axis] + at[scan.attr.axis + 1 :]


def variables(at: Index) -> frozenset[Expr]:
    return frozenset().union(*(x.free for x in at))


def reduced_length(node: Node) -> int:
    return math.prod(node.args[0].shape[axis] for axis in node.attr.axes)


def operand_index(node: Node, at: Index, positions: Index) -> Index:
    """Where a reduction reads its operands, for its element `at` and these positions along its axes."""
    kept, folded = iter(at), iter(positions)
    return tuple(next(folded if axis in node.attr.axes else kept) for axis in range(len(node.args[0].shape)))


def piece_indices(node: Node, at: Index) -> Iterator[tuple[Node, Index]]:
    """Each piece of a concat, and where the element `at` would lie in it. A constant place is in only one."""
    axis, start = node.attr, 0
    place = min(max(at[axis].attr, 0), node.shape[axis] - 1) if at[axis].op == "constant" else None
    for piece in node.args:
        if place is None or start <= place < start + piece.shape[axis]:
            yield piece, (*at[:axis], at[axis] - start, *at[axis + 1 :])
        start += piece.shape[axis]


def product_axes(node: Node, role: Role | None = None) -> Index:
    """Variables for the batch, m, n and k of a contraction."""
    extents = (*node.shape, node.args[0].shape[2])
    return tuple(variable(name, INDEX, n, role) for name, n in zip(("batch", "m", "n", "k"), extents))


def in_operand(at: Index) -> bool:
    """Whether this read feeds a product, not its epilogue."""
    return any(var.role is Role.OPERAND for var in variables(at))
