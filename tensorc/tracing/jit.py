"""`jit`: trace a function once for each kind of arguments, and from then on only launch its kernels."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from .. import registry, settings
from ..ir import graph
from ..ir.dtypes import as_dtype
from ..ir.graph import Node
from ..ir.walk import walk
from ..ops.conversion import asarray, host_array
from ..ops.operands import common_device
from ..runtime import execute
from ..runtime.device import Buffer, Device
from ..tensor import context
from ..tensor.checks import PASSED, raise_first
from ..tensor.errstate import raising
from ..tensor.numbers import GuardFailed, Tape, replay
from ..tensor.promotion import NUMBERS
from ..tensor.tensor import Tensor, realize, result_node
from . import pytree
from .trace import tracing

_MAX_SIGNATURES = 1024
_MAX_VARIANTS = 64
"""Traces kept for one signature, which differ in the scalars that they are specialised to."""
_CHEAP_DEPTH = 16
"""A shallower graph that reads no memory, such as a mask, costs less to recompute than to load."""
_BARE = frozenset((Tensor, np.ndarray, float, int, complex))


def jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make `function` cheap to call again: its Python runs once for each set of shapes, dtypes and options.

    It takes tensors, NumPy arrays and scalars, in tuples, lists and dicts, and returns tensors whose kernels are
    already launched. A new float or int is no new trace, unless it is used as a shape, an axis or a condition.
    Any other argument must be hashable, and each value of it is traced apart. What the function reads from outside
    itself is fixed when it is traced, and assigning to an argument leaves the caller's tensor as it was.

    >>> import tensorc as tc
    >>> scale = tc.jit(lambda x, factor: x * (factor / 2))
    >>> scale(tc.arange(3.0, device="reference"), 5.0).tolist()
    [0.0, 2.5, 5.0]
    """
    if not callable(function):
        raise TypeError(f"jit takes a function, not {type(function).__name__}")
    cache: dict[Hashable, tuple[_Variant, ...]] = {}

    @functools.wraps(function)
    def jitted(*args: Any, **keywords: Any) -> Any:
        if context.tracing.get():
            args, keywords = pytree.map_leaves(_own_tensor, (args, keywords))
            return pytree.map_leaves(_own_tensor, function(*args, **keywords))
        leaves: Sequence[Any] = args
        structure = None
        if keywords or not _BARE.issuperset(map(type, args)):
            leaves, structure = pytree.flatten((args, keywords))
        signature, buffers, numbers, device = _describe(leaves)
        key = (structure, settings.current(), raising(), registry.version, device.name, *signature)
        variants = cache.get(key, ())
        for variant in variants:
            try:
                scalars = replay(variant.steps, numbers) if variant.steps else numbers
            except GuardFailed:
                continue
            return variant.call(buffers, scalars)
        variant = _Variant(Traced(function, structure, leaves, numbers, device))
        if len(cache) >= _MAX_SIGNATURES:
            cache.clear()
        cache[key] = (variant, *variants[: _MAX_VARIANTS - 1])
        return variant.call(buffers, replay(variant.steps, numbers))

    return jitted


def _own_tensor(leaf: Any) -> Any:
    return asarray(leaf).copy() if isinstance(leaf, (Tensor, np.ndarray)) else leaf


def is_argument(leaf: Any) -> bool:
    """Whether `leaf` is a number that changes from call to call, unlike a flag or a member of an enum."""
    return type(leaf) in (float, int, complex) or (isinstance(leaf, np.generic) and not isinstance(leaf, np.flexible))


def _describe(leaves: Sequence[Any]) -> tuple[list[Any], list[Buffer], list[Any], Device]:
    """What a trace depends on, the arrays' buffers, the scalars, and the device that the call runs on."""
    device = common_device("jit", leaves)
    signature: list[Any] = []
    buffers, numbers = [], []
    for leaf in leaves:
        if type(leaf) is Tensor:
            if type(leaf.node.attr) is not Buffer:
                realize(leaves)
            node = leaf.node
            signature.append((node.shape, node.dtype.name))
            buffers.append(node.attr)
        elif isinstance(leaf, np.ndarray):
            plain = type(leaf) is np.ndarray and leaf.dtype.kind in "biufc" and leaf.dtype.isnative
            array = leaf if plain else host_array(leaf)
            signature.append((array.shape, array.dtype))
            buffers.append(device.borrow(array) or device.upload(array))
        elif is_argument(leaf):
            signature.append(type(leaf))
            numbers.append(leaf)
        elif isinstance(leaf, Hashable):
            signature.append((type(leaf), leaf))
        else:
            raise TypeError(
                f"jit: an argument of type {type(leaf).__name__} is no tensor, array or scalar, and is not hashable; "
                "pass its parts in a tuple or a dict"
            )
    return signature, buffers, numbers, device


class Traced:
    """One trace of a function: its graph, and what it did with its scalars."""

    def __init__(
        self,
        function: Callable[..., Any],
        structure: pytree.Structure,
        leaves: Sequence[Any],
        numbers: Sequence[Any],
        device: Device,
    ) -> None:
        tape, first_serial = Tape(numbers), graph.next_serial()
        inputs: list[Node] = []
        scalars = iter(tape.arguments)

        def stand_in(leaf: Any) -> Any:
            if not isinstance(leaf, (Tensor, np.ndarray)):
                return next(scalars) if is_argument(leaf) else leaf
            inputs.append(context.placeholder(leaf.shape, as_dtype(leaf.dtype)))
            return Tensor(inputs[-1], device)

        stand_ins = [stand_in(leaf) for leaf in leaves]
        args, keywords = (stand_ins, {}) if structure is None else pytree.unflatten(structure, stand_ins)
        with tracing(device) as checks:
            results, self.structure = pytree.flatten(function(*args, **keywords))
            results = [asarray(x) if isinstance(x, (np.ndarray, *NUMBERS)) else x for x in results]
            self.device = common_device("jit", results)
        outputs = list(dict.fromkeys(x.node for x in results if type(x) is Tensor))
        self.layouts = [(node.shape, node.dtype) for node in outputs]
        places = {node: place for place, node in enumerate(outputs)}
        self.results = [(places[x.node], None) if type(x) is Tensor else (None, x) for x in results]
        """Which output each result is, or else the object that it always is."""
        code = checks.code()
        self.errors = [] if code is PASSED else checks.errors
        """If there are any, one more output comes last: the code that says which to raise."""
        outputs += [code] * bool(self.errors)
        self.steps = tuple(tape.steps)

        own = {node: place for place, node in enumerate(inputs)}
        own.update({node: len(inputs) + slot for node, slot in tape.slots.items()})
        context.require_values(node for node in walk(outputs) if not node.args and node not in own)
        self.outputs, self.own = _settle_captures(outputs, first_serial, self.device), own
        """`own` says where each placeholder's value lies among a call's buffers and then its scalars."""


class _Variant:
    """A trace, ready to launch. It keeps no graph."""

    def __init__(self, traced: Traced) -> None:
        self.structure, self.layouts, self.results = traced.structure, traced.layouts, traced.results
        self.device, self.steps, self.errors, own = traced.device, traced.steps, traced.errors, dict(traced.own)
        self.run, needed = execute.prepare(traced.outputs, self.device)
        fixed = [leaf for leaf in needed if leaf not in own]
        self.fixed = [execute.leaf_value(leaf) for leaf in fixed]
        own.update({leaf: place - len(fixed) for place, leaf in enumerate(fixed)})
        self.order = [own[leaf] for leaf in needed]
        """Where the runner's arguments lie among a call's buffers, then its scalars, then `fixed`."""

    def call(self, buffers: list[Buffer], scalars: list[Any]) -> Any:
        values = buffers + scalars + self.fixed
        outputs = self.run([values[place] for place in self.order])
        if self.errors:
            raise_first(outputs.pop(), self.errors)
        if self.structure is None and outputs:
            return Tensor(result_node(outputs[0], *self.layouts[0]), self.device)
        nodes = [result_node(buffer, *layout) for buffer, layout in zip(outputs, self.layouts)]
        results = [other if place is None else Tensor(nodes[place], self.device) for place, other in self.results]
        return pytree.unflatten(self.structure, results)


def _settle_captures(outputs: Sequence[Node], first_serial: int, device: Device) -> tuple[Node, ...]:
    """Compute the lazy tensors that the function closed over now, so that each call does not."""

    def is_captured(node: Node) -> bool:
        if node.serial > first_serial or not node.args or node.kind in ("view", "reduce", "scan"):
            return False
        return node.depth > _CHEAP_DEPTH or any(each.kind == "input" for each in walk([node]))

    captured = {node: Tensor(node, device) for node in walk(outputs, stop=is_captured) if is_captured(node)}
    realize(*captured.values())
    return graph.replace(outputs, {node: tensor.node for node, tensor in captured.items()})
