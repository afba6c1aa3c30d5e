"""Product fusion: a product's tiles go on into the kernels that read it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from tensorc.fusion.kernels import build_kernel
from tensorc.fusion.merging import joined, replacing
from tensorc.ir import index
from tensorc.ir.graph import Node
from tensorc.ir.nest import Kernel, is_dot
from tensorc.ir.partition import SHORT, Group, Partition
from tensorc.ir.scalar import Role
from tensorc.ir.target import DeviceCapabilities, Target
from tensorc.ir.tiles import Tiled, has_tiles, tiled
from tensorc.registry import Suggester, Suggestion

_MOST_GROUPS, _MOST_PRODUCTS, _MOST_OPERATIONS, _MOST_SCALARS = 5, 3, 200, 48
_ROW_BYTES = 1024
"""Of the sums that one row carries, which a GPU holds in registers."""
_SHALLOW = 128
"""The k up to which a product takes less time than storing and loading its result."""
_USUAL_CORES = 4
_NOTICEABLE_SECONDS = 5e-4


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
                kernel = build_kernel(whole := joined(chain))[0]
                if not _is_one_pass(kernel, whole, target.capabilities):
                    continue
                if objection := _objection(tiled(kernel), target.capabilities):
                    yield Suggestion(f"a product of {' x '.join(map(str, _products(source)[0].shape))} {objection}")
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
    return is_plain and not any(x.kind == "scan" or (x.kind == "contract" and x.attr) for x in group.computed)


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


def _is_one_pass(kernel: Kernel, group: Group, device: DeviceCapabilities) -> bool:
    """Whether tiles can run it, within the limits of a kernel, and would compute nothing twice."""
    is_large = len(group.computed) > _MOST_OPERATIONS or len(kernel.scalars) > _MOST_SCALARS
    if is_large or len(kernel.arrays) > device.max_buffers or not has_tiles(kernel):
        return False
    serial = [x.attr.position for x in kernel.exprs if x.op == "fold" and not is_dot(x)]
    if any(each.role is Role.SERIAL and index.extent(each) > SHORT for each in serial):
        return False
    nest = tiled(kernel)
    terms = sum(math.prod(each.shape) for each in (*nest.products, *nest.carried))
    if terms > sum(x.size * x.args[0].shape[2] for x in _products(group)) or len(nest.products) > _MOST_PRODUCTS:
        return False
    first, *others = nest.products
    if nest.carried and not nest.folds and (first.shape[3] > _SHALLOW or first.shape[2] < 2 * nest.carried[0].shape[2]):
        return False
    return nest.is_swept or (bool(others) and all(x.a == first.a or x.b == first.b for x in others))


def _objection(nest: Tiled, device: DeviceCapabilities) -> str | None:
    row_bytes = sum(x.shape[2] * max(total.dtype.itemsize, 4) for x in nest.carried for total in x.total)
    if row_bytes > _ROW_BYTES:
        return f"is stored: each row would carry {row_bytes:,} bytes of sums, and {_ROW_BYTES:,} stay on the chip"
    batch, m, _, _ = nest.products[0].shape
    busy = batch * math.ceil(m / 32) / device.units if device.gpu else batch * math.ceil(m / 16) / _USUAL_CORES
    seconds = sum(2 * math.prod(x.shape) for x in (*nest.products, *nest.carried)) / device.flops
    if nest.is_swept and busy <= 1 / 4 and seconds / busy > _NOTICEABLE_SECONDS:
        return f"is stored: {batch * m} rows are too few to share its work among the device"
    return None
