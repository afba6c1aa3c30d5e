"""Whether a group that has several kernels' work can be one pass over its products' tiles, and whether that pays."""

from __future__ import annotations

import math

from ..ir import index
from ..ir.nest import is_dot
from ..ir.partition import SHORT, Group
from ..ir.scalar import Role
from ..ir.target import DeviceCapabilities
from ..ir.tiles import Tiled, has_tiles, tiled
from .kernels import build_kernel

_MOST_PRODUCTS, _MOST_OPERATIONS, _MOST_SCALARS = 3, 200, 48
_ROW_BYTES = {True: 1024, False: 8192}
"""Of the sums that one row carries: in a GPU's registers, and in a CPU's cache."""
_USUAL_CORES = 4
_NOTICEABLE_SECONDS = 5e-4


def terms(nest: Tiled) -> int:
    return sum(math.prod(each.shape) for each in (*nest.products, *nest.carried))


def as_one_pass(group: Group, device: DeviceCapabilities) -> Tiled | None:
    """Its tiles, if they can run it within the limits of a kernel, and would multiply nothing twice."""
    kernel, _ = build_kernel(group)
    is_large = len(group.computed) > _MOST_OPERATIONS or len(kernel.scalars) > _MOST_SCALARS
    if is_large or len(kernel.arrays) > device.max_buffers or not has_tiles(kernel):
        return None
    serial = [x.attr.position for x in kernel.exprs if x.op == "fold" and not is_dot(x)]
    if any(each.role is Role.SERIAL and index.extent(each) > SHORT for each in serial):
        return None
    nest, needed = tiled(kernel), sum(x.size * x.args[0].shape[2] for x in group.computed if x.kind == "contract")
    return nest if terms(nest) <= needed and len(nest.products) <= _MOST_PRODUCTS else None


def objection(nest: Tiled, device: DeviceCapabilities, is_optional: bool = False) -> str | None:
    """Why its products are better stored. If the pass saves no launch it `is_optional`, however short it is."""
    row_bytes = sum(x.shape[2] * max(total.dtype.itemsize, 4) for x in nest.carried for total in x.total)
    most = _ROW_BYTES[device.gpu]
    most = min(most, device.shared_bytes // 32) if device.gpu and len(nest.carried) > 1 else most
    if row_bytes > most:
        return f"each row would carry {row_bytes:,} bytes of sums, and {most:,} stay on the chip"
    batch, m, _, _ = nest.products[0].shape
    busy = batch * math.ceil(m / 32) / device.units if device.gpu else batch * math.ceil(m / 16) / _USUAL_CORES
    is_long = is_optional or 2 * terms(nest) / device.flops / busy > _NOTICEABLE_SECONDS
    return (
        f"{batch * m} rows are too few to share its work among the device"
        if nest.is_swept and busy <= 1 / 4 and is_long
        else None
    )
