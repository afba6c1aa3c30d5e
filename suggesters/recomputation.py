"""Recomputation, or rematerialisation: a large product that several kernels read is multiplied again in each."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from tensorc.fusion.families import Family, is_expanded, swept_families
from tensorc.fusion.merging import by_rows, replacing, side_by_side
from tensorc.fusion.one_pass import as_one_pass, objection, terms
from tensorc.ir.partition import Group, Partition
from tensorc.ir.target import DeviceCapabilities, Target
from tensorc.ir.walk import post_order
from tensorc.registry import Suggester, Suggestion


class Recomputation(Suggester):
    """Store nothing of a product that is far larger than its operands, if only reductions and products read it.

    Each of those multiplies the tiles that it needs, as the backward pass of attention does with its scores, and those
    that take the same rows share a kernel. A product gives the same sums each time, but for their grouping.
    """

    name = "recomputation"
    phase = "fuse"
    order = 97
    trusted = True

    def suggest(self, subject: Partition, target: Target) -> Iterator[Suggestion]:
        if subject.groups is None or target.scope != "device":
            return
        if subject.recomputed is None:
            stored = {root.node for group in subject.groups for root in group.roots}
            families = [x for x in _families(subject) if not stored.isdisjoint(x)]
            if families:
                description = f"multiply {len(families)} large result{'s' * (len(families) > 1)} again in each reader"
                yield Suggestion(description, lambda: subject.recomputing(itertools.chain(*families)))
            return
        yield from _finish(subject, subject.recomputed, target.capabilities)


def _finish(partition: Partition, recomputed: Family, device: DeviceCapabilities) -> Iterator[Suggestion]:
    """Have each reader sweep its rows, and join those that can share their tiles. If one cannot, store its product."""
    waiting = [group for group in partition.groups or () if group.recomputes]
    swept = {group: by_rows(group, recomputed) for group in waiting}
    nests = {group: as_one_pass(own, device) for group, own in swept.items()}
    reasons = {
        x: objection(nest, device) if nest else "a reader cannot take it in one pass" for x, nest in nests.items()
    }
    if refused := [group for group in waiting if reasons[group]]:
        read = {next(x for x in group.computed if x in recomputed) for group in refused}
        stored = [family for family in _families(partition) if not read.isdisjoint(family)]
        yield from (Suggestion(f"a large product is stored after all: {reasons[group]}") for group in refused)
        yield Suggestion("store it", lambda: partition.recomputing(recomputed.difference(*stored)))
        return
    done: dict[Group, list[Group]] = {}
    for group in waiting:
        for other, members in list(done.items()):
            if _may_join(members, group, done) and (both := _sharing(other, swept[group], device)):
                done[both] = [*done.pop(other), group]
                break
        else:
            done[swept[group]] = [group]
    if waiting:
        yield Suggestion(f"sweep them in {len(done)} kernels", lambda: replacing(partition, done))


def _may_join(members: list[Group], group: Group, done: dict[Group, list[Group]]) -> bool:
    """Not if a kernel that is none of them must run between them."""
    together = {each: chain for chain in done.values() for each in chain}

    def needs(x: Group) -> Iterator[Group]:
        return (needed for each in together.get(x, [x]) for needed in each.needs)

    before_group = post_order((x for x in group.needs if x not in members), needs)
    before_members = post_order((x for x in needs(members[0]) if x not in members), needs)
    return group not in before_members and not any(x in members for x in before_group)


def _sharing(first: Group, second: Group, device: DeviceCapabilities) -> Group | None:
    """The two as one, if they then multiply less."""
    both = side_by_side(first, second)
    nest = as_one_pass(both, device) if both else None
    if nest is None or objection(nest, device):
        return None
    apart = filter(None, (as_one_pass(each, device) for each in (first, second)))
    return both if terms(nest) < sum(map(terms, apart)) else None


def _families(partition: Partition) -> list[Family]:
    """Those that several reductions and products read, and nothing else."""
    found = swept_families(partition.nodes(), is_expanded, {*partition.graph.outputs, *partition.stored})
    return [family for family, readers in found.items() if len(readers) > 1 and not _is_tested(family)]


def _is_tested(family: Family) -> bool:
    """A test for equality, as in the gradient of a maximum, needs the very bits that were reduced."""
    return any(x.op in ("equal", "not_equal") and all(y.kind != "constant" for y in x.args) for x in family)
