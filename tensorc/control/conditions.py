"""The algebra of 0-d conditions, which folds all that is known."""

from __future__ import annotations

from ..ir import graph
from ..ir.dtypes import bool_
from ..ir.extents import ALWAYS
from ..ir.graph import Node

NEVER = graph.constant(False, bool_)


def selected(condition: Node, yes: Node, no: Node) -> Node:
    """`where`, in its simplest form."""
    if yes is no or condition is ALWAYS or condition is NEVER:
        return no if condition is NEVER else yes
    if yes.dtype is bool_ and not yes.shape and (yes.kind == "constant" or no.kind == "constant"):
        if yes.kind == "constant":
            return either(condition, no) if yes.value else also(negated(condition), no)
        return either(negated(condition), yes) if no.value else also(condition, yes)
    return graph.elementwise("where", condition, yes, no)


def negated(x: Node) -> Node:
    if x.kind == "constant":
        return NEVER if x.value else ALWAYS
    return x.args[0] if x.op == "bitwise_invert" else graph.elementwise("bitwise_invert", x)


def also(a: Node, b: Node) -> Node:
    if NEVER in (a, b) or a is negated(b):
        return NEVER
    return b if a is ALWAYS or a is b else a if b is ALWAYS else graph.elementwise("bitwise_and", a, b)


def either(a: Node, b: Node) -> Node:
    if ALWAYS in (a, b) or a is negated(b):
        return ALWAYS
    return b if a is NEVER or a is b else a if b is NEVER else graph.elementwise("bitwise_or", a, b)
