"""Loops that run on the device: the body is traced once, and the number of steps is no part of any kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from ..ir import graph, views
from ..ir.dtypes import bool_, int64
from ..ir.graph import Node
from ..ir.iteration import build_loop
from ..ir.pieces import row_at, size_node, with_row
from ..runtime.device import Device
from . import context, pytree
from .conversion import asarray, cast
from .numbers import argument_node
from .operands import MixedDevices, common_device
from .promotion import NUMBERS, promote, type_of
from .tensor import Tensor, wrap
from .tracing import tracing

T = TypeVar("T")
_NUMERIC = (Tensor, np.ndarray, *NUMBERS)


class ChangedState(TypeError, ValueError):
    """A dtype is a matter of type and a shape one of value, and JAX raises `TypeError` for both."""


def fori_loop(lower: Any, upper: Any, body: Callable[[Tensor, Any], Any], state: Any) -> Any:
    """The state after `state = body(i, state)` for each `i` in `range(lower, upper)`.

    The state is a tensor or a nest of them, and keeps its shapes and dtypes. The bounds are integers, or 0-d tensors
    of them. `i` is a 0-d tensor that promotes as a Python int does, so it leaves float32 as it is.

    >>> import tensorc as tc
    >>> tc.fori_loop(1, 6, lambda i, product: product * i, tc.asarray(1, device="reference")).item()
    120
    """
    loop = _Loop("fori_loop", state, lower, upper)
    lower, upper = (_bound(loop.device, name, x) for name, x in (("lower", lower), ("upper", upper)))
    if isinstance(lower, Tensor) or isinstance(upper, Tensor):
        first, last = (x.node if isinstance(x, Tensor) else argument_node(x, int64) for x in (lower, upper))
        count = graph.elementwise("subtract", last, first)
    else:
        first, count = argument_node(lower, int64), argument_node(upper - lower, int64)
    position = graph.elementwise("add", loop.step, first)
    loop.trace(lambda state: (body(Tensor(position, loop.device, weak=True), state), None))
    return loop.finish(count)[0]


def while_loop(condition: Callable[[Any], Any], body: Callable[[Any], Any], state: Any) -> Any:
    """The state after `state = body(state)` has been repeated for as long as `condition(state)`, a 0-d bool.

    Under `vmap` each row ends by itself. It has no gradient.

    >>> import tensorc as tc
    >>> tc.while_loop(lambda x: x < 100, lambda x: x * 2, tc.asarray(3, device="reference")).item()
    192
    """
    loop = _Loop("while_loop", state)
    loop.trace(lambda state: (body(state), None), condition)
    return loop.finish(graph.UNCOUNTED)[0]


def scan(
    body: Callable[[Any, Any], tuple[Any, Any]],
    state: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Run `state, y = body(state, x)` for each `x` along the first axis of `xs`. Returns the state and the stacked ys.

    Each may be a nest of tensors, or None. Without `xs`, `length` counts the steps. In `reverse` they run from the
    last `x` to the first, and each `y` still lies beside its `x`.

    >>> import tensorc as tc
    >>> last, before = tc.scan(lambda total, x: (total + x, total), 0, tc.asarray([1, 2, 3], device="reference"))
    >>> last.item(), before.tolist()
    (6, [0, 1, 3])
    """
    leaves, structure = pytree.flatten(xs)
    loop = _Loop("scan", state, *leaves)
    sequences = [loop.node("xs", leaf) for leaf in leaves]
    steps = _common_length(sequences, length)
    position = graph.elementwise("subtract", size_node(steps - 1), loop.step) if reverse else loop.step

    def call(state: Any) -> tuple[Any, tuple[list[Node], pytree.Structure]]:
        returned = body(
            state, pytree.unflatten(structure, [Tensor(row_at(x, position), loop.device) for x in sequences])
        )
        if not isinstance(returned, (tuple, list)) or len(returned) != 2:
            raise TypeError("scan: the body must return a pair, the next state and an output; the output may be None")
        outputs, nesting = pytree.flatten(returned[1])
        return returned[0], ([loop.node("an output", y) for y in outputs], nesting)

    outputs, nesting = loop.trace(call)
    for y in outputs:
        record = context.placeholder((steps, *y.shape), y.dtype)
        loop.states.append(record)
        loop.initial.append(None)
        loop.results.append(with_row(record, position, y))
    state, ys = loop.finish(argument_node(steps, int64))
    return state, pytree.unflatten(nesting, ys)


def _bound(device: Device, name: str, x: Any) -> Any:
    if isinstance(x, (int, np.integer)):
        return x if isinstance(x, int) else int(x)
    bound = asarray(x, device=device) if isinstance(x, (Tensor, np.ndarray)) else None
    if bound is None or bound.shape or bound.dtype.kind not in "iu":
        found = type(x).__name__ if bound is None else _describe(bound.node)
        raise TypeError(f"fori_loop: the {name} bound must be one integer, not {found}")
    return bound.astype(int64)


def _common_length(sequences: Sequence[Node], length: Any) -> int:
    if any(not x.shape for x in sequences):
        raise ValueError("scan: each of xs needs a first axis to step along, and one is 0-d")
    lengths = [x.shape[0] for x in sequences] + ([] if length is None else [length.__index__()])
    if not lengths:
        raise ValueError("scan needs xs or a length")
    if len(set(lengths)) > 1 or lengths[0] < 0:
        raise ValueError(f"scan: there must be one number of steps, not {' and '.join(map(str, lengths))}")
    return lengths[0]


def _describe(node: Node) -> str:
    return f"{node.dtype}{list(node.shape)}"


class _Loop:
    """A loop that is being built. Its `states` are placeholders."""

    def __init__(self, name: str, state: Any, *others: Any) -> None:
        self.name, (self._leaves, self._structure) = name, pytree.flatten(state)
        self.device = common_device(name, [*self._leaves, *others])
        self._is_placed = any(isinstance(x, Tensor) for x in (*self._leaves, *others))
        self.step = context.placeholder((), int64)
        self.states: list[Node] = []
        self.initial: list[Node | None] = []
        self.results: list[Node] = []
        self.condition: Node | None = None

    def node(self, what: str, leaf: Any) -> Node:
        if not isinstance(leaf, _NUMERIC):
            raise TypeError(f"{self.name}: {what} is made of tensors, arrays and scalars, not {type(leaf).__name__}")
        return asarray(leaf, device=common_device(self.name, (Tensor(self.step, self.device), leaf))).node

    def trace(self, body: Callable[[Any], tuple[Any, T]], condition: Callable[[Any], Any] | None = None) -> T:
        """Find the next state, and return what else the body gives.

        Numbers have no device, and Python's no dtype. If the body turns out to give them one, it is traced again.
        """
        while True:
            try:
                with tracing(self.device):
                    initial = [self.node("the state", leaf) for leaf in self._leaves]
                    self.initial, self.states = list(initial), [context.placeholder(x.shape, x.dtype) for x in initial]
                    following, rest = body(self._given())
                    self.results = [self._next(*pair) for pair in zip(self._like_state(following), self.states)]
                    if self._settle_dtypes():
                        continue
                    self._require_same_layout()
                    self.condition = self._as_condition(condition(self._given())) if condition else None
                    return rest
            except MixedDevices as mixed:
                if self._is_placed:
                    raise
                self.device, self._is_placed = next(x for x in mixed.devices if x is not self.device), True

    def _given(self) -> Any:
        tensors = [Tensor(x, self.device, weak=_is_weak(leaf)) for x, leaf in zip(self.states, self._leaves)]
        return pytree.unflatten(self._structure, tensors)

    def _like_state(self, following: Any) -> list[Any]:
        leaves = pytree.align(following, self._structure)
        if leaves is None or any(leaf is None for leaf in leaves):
            before, after = pytree.describe(self._given()), pytree.describe(following)
            raise TypeError(f"{self.name}: the body changes the structure of the state from {before} to {after}")
        return leaves

    def _next(self, leaf: Any, state: Node) -> Node:
        node = self.node("the state", leaf)
        return (
            cast(node, state.dtype) if _is_weak(leaf) and promote(state.dtype, type_of(leaf)) is state.dtype else node
        )

    def _settle_dtypes(self) -> bool:
        """Give each Python number of the state the dtype that the body turns it into. Returns whether any changed."""
        changed = False
        for place, (leaf, state, result) in enumerate(zip(self._leaves, self.states, self.results)):
            if (
                _is_weak(leaf)
                and result.dtype is not state.dtype
                and promote(result.dtype, type_of(leaf)) is result.dtype
            ):
                self._leaves[place], changed = asarray(leaf, result.dtype, device=self.device), True
        return changed

    def _require_same_layout(self) -> None:
        for path, state, result in zip(pytree.paths(self._structure), self.states, self.results):
            if (state.shape, state.dtype) != (result.shape, result.dtype):
                part = "dtype" if state.shape == result.shape else "shape"
                raise ChangedState(
                    f"{self.name}: the body changes the {part} of state{path}, "
                    f"from {state.dtype} of shape {state.shape} to {result.dtype} of shape {result.shape}"
                )

    def _as_condition(self, holds: Any) -> Node:
        node = self.node("the condition", holds)
        if node.size != 1 or node.dtype is not bool_:
            raise TypeError(f"{self.name}: the condition must be one bool, not {_describe(node)}; use tc.any or tc.all")
        return views.reshape(node, ())

    def finish(self, count: Node) -> tuple[Any, list[Tensor]]:
        """The last state, and the states that were added to the user's."""
        node = build_loop(count, self.step, self.states, self.initial, self.results, self.condition)
        node.origin = node.origin or context.user_line()
        results = [wrap(graph.pick(node, place), self.device) for place in range(len(self.states))]
        return pytree.unflatten(self._structure, results), results[len(self._leaves) :]


def _is_weak(leaf: Any) -> bool:
    return isinstance(type_of(leaf), type)
