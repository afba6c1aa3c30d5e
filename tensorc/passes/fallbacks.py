"""Keeps the plain form's answer where a pass has given a product more terms, with a zero for one of their factors.

Such a term is NaN if its other factor is not finite. So an element that comes out as NaN is summed again, from its own
terms alone. No other element runs that loop.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..ir import graph
from ..ir.builders import where
from ..ir.dtypes import bool_
from ..ir.graph import Function, Node, Reduction


def products(a: Node, b: Node) -> Node:
    """Of two operands' elements, in the dtype of a contraction."""
    return graph.elementwise("multiply", *(graph.cast(x, a.dtype.contracted) for x in (a, b)))


def with_fallback(fast: Node, terms: Node, axes: Sequence[int]) -> Node:
    """`fast`, or where that is NaN, the sum of `terms` along these axes."""
    pair, is_nan = [graph.argument(place, terms.dtype) for place in range(2)], graph.elementwise("isnan", fast)
    add = Function((*pair, graph.argument(2, bool_)), (graph.elementwise("add", *pair),))
    reduction = Reduction("fallback", tuple(axes), add, commutative=False, is_fallback=True)
    (total,) = graph.reduce(reduction, [terms], [graph.constant(0, terms.dtype)], [is_nan])
    return where(is_nan, graph.cast(total, fast.dtype, "narrow"), fast)
