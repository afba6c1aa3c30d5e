"""Product fusion: a product's tiles go on into the kernels that read it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tensorc.fusion.merging import joined, replacing
from tensorc.fusion.one_pass import as_one_pass, objection
from tensorc.ir.graph import Node
from tensorc.ir.partition import SWEPT, Group, Partition
from tensorc.ir.target import Target
from tensorc.ir.tiles import Tiled
from tensorc.registry import Suggester, Suggestion

_MOST_GROUPS = 5
_SHALLOW = 128
"""The k up to which a product takes less time than storing and loading its result."""


class ProductFusion(Suggester):
    """Join a product with the reductions and products that read it, so that its result is never stored.

    That takes one pass over its tiles: a reduction that reads another over the same positions must be an online one.
    Products that have an operand in common, and meet element for element, share their tiles too. Sums are only
    regrouped.
    """

    name = "product_fusion"
    phase = "fuse"
    order = 95
    trusted = True

    def suggest(self, subject: Partition, target: Target) -> Iterator[Suggestion]:
        sources = [group for group in subject.groups or () if _products(group)]
        if not sources or target.scope != "device":
            return
        readers: dict[Group, list[Group]] = {group: [] for group in subject.groups or ()}
        for group in readers:
            for needed in group.needs:
                readers[needed].append(group)
        chains: dict[Group, Sequence[Group]] = {}
        for source in sorted(sources, key=lambda group: -group.roots[0].node.size):
            for chain in reversed(list(_chains(source, readers, subject))):
                if any(group in taken for taken in chains.values() for group in chain):
                    continue
                nest = as_one_pass(whole := joined(chain), target.capabilities)
                is_asked = any(not subject.fused.isdisjoint(group.computed) for group in chain[:-1])
                if nest is None or not (is_asked or _gains(nest)):
                    continue
                if reason := objection(nest, target.capabilities):
                    shape = " x ".join(map(str, _products(source)[0].shape))
                    yield Suggestion(f"a product of {shape} is stored: {reason}")
                    continue
                chains[whole] = chain
        if chains:
            count = sum(map(len, chains.values()))
            description = f"keep products' tiles on the chip, in {len(chains)} of the {count} kernels that they took"
            yield Suggestion(description, lambda: replacing(subject, chains))


def _products(group: Group) -> list[Node]:
    return [node for node in group.computed if node.kind == "contract"]


def _can_join(group: Group) -> bool:
    """Not with a scan or a scatter, nor with a product whose order `batch_invariant` has fixed."""
    is_plain = not group.closed and all(root.node is root.source for root in group.roots)
    return is_plain and not any(x.kind in SWEPT or (x.kind == "contract" and x.attr) for x in group.computed)


def _chains(source: Group, readers: dict[Group, list[Group]], partition: Partition) -> Iterator[list[Group]]:
    """Ever longer runs of groups from `source`, whose last alone stores what anything else needs."""
    chain, waiting, places = [source], set[Group](), {group: place for place, group in enumerate(readers)}
    while _can_join(last := chain[-1]):
        if len(chain) > 1 and not waiting:
            yield list(chain)
        kept = (root.node for root in last.roots)
        is_needed = any(x in partition.graph.outputs or x in partition.stored or x.op == "materialise" for x in kept)
        waiting.update(readers[last])
        if is_needed or not waiting or len(chain) + len(waiting) > _MOST_GROUPS:
            return
        chain.append(min(waiting, key=places.__getitem__))
        waiting.remove(chain[-1])


def _gains(nest: Tiled) -> bool:
    """Products that are only stored must have an operand in common. With no reduction, a chain must narrow."""
    first, *others = nest.products
    if nest.carried and not nest.folds:
        return first.shape[3] <= _SHALLOW and first.shape[2] >= 2 * nest.carried[0].shape[2]
    return nest.is_swept or (bool(others) and all(x.a == first.a or x.b == first.b for x in others))
