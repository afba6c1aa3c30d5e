"""`checkpoint`: a marker whose backward pass computes its function again, and no sooner than it must."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..control.calls import callee
from ..ir import graph
from ..ir.builders import after, token
from ..ir.graph import Node
from ..ir.walk import walk
from ..tensor.tensor import Tensor
from ..tracing import pytree
from . import markers
from .backward import Rule, backpropagate
from .gathers import is_sparse
from .nodes import Cotangents, is_inexact, like
from .operands import name_of

Code = Callable[..., Any]


def checkpoint(function: Code) -> Code:
    """The same function, of which a gradient keeps only the arguments and what it closes over, as in JAX.

    The backward pass computes its intermediates again when it comes to them, so they take no memory until then.

    >>> import tensorc as tc
    >>> cube = tc.checkpoint(lambda x: x * x * x)
    >>> tc.grad(lambda x: tc.sum(cube(x)))(tc.asarray([1.0, 2.0])).tolist()
    [3.0, 12.0]
    """
    name_of("checkpoint", function)

    @functools.wraps(function, updated=())
    def checkpointed(*args: Any, **keywords: Any) -> Any:
        first = graph.next_serial()
        returned = callee(function)(*args, **keywords)
        if not markers.is_differentiating():
            return returned
        leaves, structure = pytree.flatten(returned)
        nodes = dict.fromkeys(x.node for x in leaves if type(x) is Tensor)
        results = [x for x in nodes if x.serial > first and is_inexact(x) and markers.may_be_differentiated([x])]
        if not results:
            return returned
        marker = _marked(results, first)
        picks = {x: markers.pick(marker, place) for place, x in enumerate(results)}
        leaves = [
            Tensor(picks[x.node], x.device, x._is_weak) if type(x) is Tensor and x.node in picks else x for x in leaves
        ]
        return pytree.unflatten(structure, leaves)

    return checkpointed


def _marked(results: Sequence[Node], first: int) -> Node:
    """The function is what has been built since the serial number `first`."""

    def is_input(node: Node) -> bool:
        is_outside = node.serial < first or not node.args
        return is_outside and node.kind not in ("constant", "iota") and not hasattr(node.attr, "results")

    inputs = list(filter(is_input, walk(results, stop=is_input)))
    slots = {x: like(x) for x in inputs}
    return markers.mark(markers.Forward(graph.replace(results, slots), tuple(slots.values())), [*results, *inputs])


def checkpoint_cotangents(
    node: Node, cotangents: Cotangents, wanted: Sequence[bool], rules: Mapping[str, Rule]
) -> Cotangents:
    """The function runs again after its cotangents are known, and earlier ones after all of its own are."""
    forward: markers.Forward = node.attr
    inputs, wanted, ready = forward.split(node.args)[1], forward.split(wanted)[1], token(cotangents)
    late = {slot: after(ready, x) for slot, x in zip(forward.inputs, inputs)}
    leaves = {x: like(x) for x, is_wanted in zip(forward.inputs, wanted) if is_wanted}
    results = graph.replace(forward.results, late | leaves)
    pulled = backpropagate(zip(results, cotangents), list(leaves.values()), rules)
    parts = {slot: x for slot, x in zip(leaves, pulled) if x is not None}
    parts = dict(zip(parts, graph.replace(list(parts.values()), {leaves[slot]: late[slot] for slot in leaves})))
    dense = {slot: x for slot, x in parts.items() if not is_sparse(x)}
    if len(dense) > 1:
        ready = token(list(dense.values()))
        parts |= {
            slot: after(ready, dense[slot]) for slot, x in zip(forward.inputs, inputs) if x.args and slot in dense
        }
    return [*[None] * len(cotangents), *map(parts.get, forward.inputs)]
