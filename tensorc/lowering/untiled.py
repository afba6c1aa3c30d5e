"""A product that no pass has tiled is a map, each element of which sums over k in a plain loop."""

from __future__ import annotations

import dataclasses

from .. import mathlib
from ..ir import index
from ..ir.dtypes import bool_
from ..ir.nest import Combiner, Fold, Kernel, Once, Store
from ..ir.scalar import constant, variable


def without_product(kernel: Kernel) -> Kernel:
    product = kernel.product
    if product is None:
        return kernel
    zeros = tuple(constant(0, part.dtype) for part in product.total)
    earlier, later = ([variable(f"#{side}{n}", part.dtype) for n, part in enumerate(zeros)] for side in "ab")
    add = Combiner((*earlier, *later), tuple(a | b if a.dtype is bool_ else a + b for a, b in zip(earlier, later)))
    sums = Fold("sum", product.k, add, commutative=True)(*mathlib.multiply_add(product.a, product.b, zeros), *zeros)
    values = dict(zip(product.total, sums)) | {var: index.ZERO for var in kernel.axes if index.extent(var) == 1}
    stores = [
        Store(s.array, index.substitute([s.at], values)[0], index.substitute(s.value, values)) for s in kernel.stores
    ]
    axes = tuple(var for var in kernel.axes if var not in values)
    return dataclasses.replace(kernel, axes=axes, stages=(Once(tuple(stores)),), product=None)
