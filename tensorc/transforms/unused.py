"""Keeps NaN in the rows that a program discards out of a product's gradients.

Matrix instructions make NaN of 0 times NaN. Testing a cotangent for rows of zeros costs a pass over it, so that is done
only where the graph shows that whole rows may be left out: by a `where`, a slice, an index or an assignment.
"""

from __future__ import annotations

import dataclasses
import weakref

from ..ir import graph, index
from ..ir.builders import expand, varying_axes, where
from ..ir.dtypes import bool_
from ..ir.graph import Node
from ..ir.scalar import TRUE
from ..ir.walk import walk
from .nodes import is_constant

Blank = frozenset[int] | None
"""The axes along which a whole line of elements may be left out; or None, if no element is."""

_found: weakref.WeakKeyDictionary[Node, Blank] = weakref.WeakKeyDictionary()
_SCALING = ("strong_multiply", "strong_divide", "multiply", "divide")


def without_unused(operand: Node, cotangent: Node, axis: int) -> Node:
    """An operand of a product, with zero for what is not finite and meets only a line of zeros along `axis`."""
    if axis not in (_blank_axes(cotangent) or ()):
        return operand
    is_nonzero = graph.elementwise("not_equal", cotangent, graph.constant(0, cotangent.dtype))
    (test,) = graph.reduce_with("bitwise_or", "any", is_nonzero, (axis,), False).args
    (used,) = graph.reduce(dataclasses.replace(test.attr, is_guard=True), [is_nonzero], [graph.constant(False, bool_)])
    stays = graph.elementwise("bitwise_or", expand(used, [axis], operand.shape), graph.elementwise("isfinite", operand))
    return where(stays, operand)


def _blank_axes(root: Node) -> Blank:
    for node in walk([root], stop=_found.__contains__):
        if node not in _found:
            _found[node] = _RULES[node.kind](node) if node.kind in _RULES else None
    return _found[root]


def _union(*blanks: Blank) -> Blank:
    some = [x for x in blanks if x is not None]
    return frozenset[int]().union(*some) if some else None


def _others(node: Node, axes: set[int]) -> frozenset[int]:
    return frozenset(range(len(node.shape))) - axes


def _operand(node: Node, arg: Node) -> Blank:
    return _found[arg] if arg.shape or _found[arg] is None else _others(node, set())


def _map(node: Node) -> Blank:
    if node.op in _SCALING:
        return _operand(node, node.args[0])
    if node.op != "where":
        return _union(*(_operand(node, arg) for arg in node.args))
    condition, *sides = node.args
    varying = set() if _marks_missing(condition) else varying_axes(condition)
    own = _others(node, varying) if any(is_constant(x, 0) for x in sides) else None
    return _union(own, *(_operand(node, side) for side in sides))


def _marks_missing(condition: Node) -> bool:
    """Whether it is a mask that was given, or a test for NaN. Either may leave out any elements."""
    tests = walk([condition], stop=lambda x: x.dtype is not bool_)
    return any(x.op in ("isnan", "isfinite", "isinf") or (x.kind == "input" and x.dtype is bool_) for x in tests)


def _view(node: Node) -> Blank:
    source, axes = node.args[0], index.axes(node.shape)

    def moving(places: list[int]) -> set[int]:
        return {axis for axis, var in enumerate(axes) if any(var in node.attr[place].free for place in places)}

    padded = [n for n, (at, size) in enumerate(zip(node.attr, source.shape)) if index.within([at], (size,)) is not TRUE]
    inner = _found[source]
    passed = None if inner is None else _others(node, moving(list(_others(source, set(inner)))))
    count = source.args[2].size if source.kind == "scatter" and _is_zeros(source.args[0]) else node.size
    too_few = frozenset(axis for axis, size in enumerate(node.shape) if count * size < node.size)
    return _union(passed, too_few or None, *(_others(node, moving([place])) for place in padded))


def _update(node: Node) -> Blank:
    target, value = node.args
    whole = [axis for axis, at in enumerate(node.attr) if at.bounds == (0, node.shape[axis] - 1)]
    return _union(_found[target], frozenset(whole) if is_constant(value, 0) else None)


def _scatter(node: Node) -> Blank:
    target, _, updates = node.args
    return _union(_found[target], frozenset([1]) if _is_zeros(target) or _is_zeros(updates) else None)


def _is_zeros(node: Node) -> bool:
    while node.kind == "view":
        node = node.args[0]
    return is_constant(node, 0)


def _contract(node: Node) -> Blank:
    a, b = (_found[x] or frozenset() for x in node.args)
    return _union(a & {0} | {2} if 2 in a else None, b & {0} | {1} if 1 in b else None)


def _reduce(node: Node) -> Blank:
    inner, axes = _found[node.args[0]], node.attr.axes
    kept = [axis for axis in range(len(node.args[0].shape)) if axis not in axes]
    return frozenset(map(kept.index, inner - set(axes))) if inner is not None and inner >= set(axes) else None


def _of_arguments(node: Node) -> Blank:
    return _union(*(_found[arg] for arg in node.args if len(arg.shape) == len(node.shape)))


_RULES = {
    "map": _map,
    "view": _view,
    "update": _update,
    "put": lambda node: _others(node, set()),
    "scatter": _scatter,
    "contract": _contract,
    "reduce": _reduce,
    **dict.fromkeys(("pick", "scan", "concat"), _of_arguments),
}
