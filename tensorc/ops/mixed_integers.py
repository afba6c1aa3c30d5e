"""A traced number that is a Python int on one path and a narrow NumPy integer on another.

It has the narrow dtype. Arithmetic with Python's numbers would wrap on only one path, so there that is an error.
"""

from __future__ import annotations

import weakref
from typing import Any

from ..ir import graph
from ..ir.builders import any_of
from ..ir.dtypes import DType, float64
from ..ir.graph import Node
from ..tensor.checks import BeyondTrace, checking
from ..tensor.numbers import number_node
from ..tensor.promotion import integer_range
from ..tensor.tensor import Tensor
from .python_numbers import ESTIMATES, is_python_number

_mixed: weakref.WeakSet[Node] = weakref.WeakSet()


def is_mixed(x: Any) -> bool:
    return type(x) is Tensor and bool(_mixed) and not x.shape and x.node in _mixed


def mark(node: Node) -> None:
    _mixed.add(node)


def mixes(x: Any, dtype: DType | type) -> bool:
    """Whether `x` is mixed once it has this dtype. A signed zero is not: it starts most sums, and does no harm."""
    if isinstance(dtype, type) or dtype.kind not in "iu" or (dtype.kind == "i" and dtype.bits == 64):
        return False
    return is_mixed(x) or (is_python_number(x) and not (type(x) is int and x == 0 and dtype.kind == "i"))


def checked(op: str, result: Tensor, *operands: Any) -> Tensor:
    """The `result` of an operator, where some operand is mixed."""
    if result.dtype.kind not in "iu" or not all(is_mixed(x) or is_python_number(x) for x in operands):
        return result
    mark(result.node)
    if op in _EXACT:
        args = [graph.cast(x.node, float64) if type(x) is Tensor else number_node(x, float64) for x in operands]
        exact, (low, high) = _EXACT[op](*args), (graph.constant(x, float64) for x in integer_range(result.dtype))
        with checking(result.device) as checks:
            message = (
                f"{op} overflows a number that is {result.dtype} on one path and a Python int on another; "
                f"make it int(...) on both, or to wrap, np.{result.dtype}(...)"
            )
            wraps = any_of(graph.elementwise("less", exact, low), graph.elementwise("less", high, exact))
            checks.add(wraps, BeyondTrace, message)
    return result


_EXACT = ESTIMATES | {"bitwise_invert": lambda x: graph.elementwise("subtract", graph.constant(-1, float64), x)}
