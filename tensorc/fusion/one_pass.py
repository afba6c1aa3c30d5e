"""Whether a group that has several kernels' work can be one pass over its products' tiles, and whether that pays."""

from __future__ import annotations

import math

from ..ir import index
from ..ir.nest import is_dot
from ..ir.partition import SHORT, Group, reduced_length
from ..ir.scalar import Role
from ..ir.target import DeviceCapabilities
from ..ir.tiles import Tiled, has_tiles, tiled
from .inline import product_heights
from .kernels import build_kernel

_MOST_PRODUCTS, _MOST_OPERATIONS, _MOST_SCALARS = 3, 200, 48


def terms(nest: Tiled) -> int:
    return sum(math.prod(each.shape) for each in (*nest.products, *nest.carried))


def as_one_pass(group: Group, device: DeviceCapabilities) -> Tiled | None:
    """Its tiles, if they can run it within the limits of a kernel, and would multiply nothing twice."""
    lengths = {n for x in group.computed if x.kind == "reduce" and (n := reduced_length(x)) > SHORT}
    if len(group.computed) > _MOST_OPERATIONS or len(lengths) > 1 or 3 in product_heights(group).values():
        return None
    kernel, _ = build_kernel(group)
    if len(kernel.scalars) > _MOST_SCALARS or len(kernel.arrays) > device.max_buffers or not has_tiles(kernel):
        return None
    serial = [x.attr.position for x in kernel.exprs if x.op == "fold" and not is_dot(x)]
    if any(each.role is Role.SERIAL and index.extent(each) > SHORT for each in serial):
        return None
    nest, needed = tiled(kernel), sum(x.size * x.args[0].shape[2] for x in group.computed if x.kind == "contract")
    return nest if terms(nest) <= needed and len(nest.products) <= _MOST_PRODUCTS else None


def most_row_bytes(device: DeviceCapabilities) -> int:
    """Of the sums that one row carries: in a GPU's registers, or in a CPU's cache."""
    return 1024 if device.gpu else 8192


def objection(nest: Tiled, device: DeviceCapabilities) -> str | None:
    """Why its products are better stored."""
    row_bytes = sum(x.shape[2] * max(total.dtype.itemsize, 4) for x in nest.carried for total in x.total)
    most = most_row_bytes(device)
    most = min(most, device.shared_bytes // 32) if device.gpu and len(nest.carried) > 1 else most
    return (
        f"each row would carry {row_bytes:,} bytes of sums, and {most:,} stay on the chip" if row_bytes > most else None
    )
