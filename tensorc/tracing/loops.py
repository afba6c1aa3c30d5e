"""Loops that run on the device: the body is traced once, and the number of steps is no part of any kernel."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from ..control.calls import callee
from ..ir import graph, views
from ..ir.builders import all_of, row_at, size_node, where, with_row
from ..ir.dtypes import DType, bool_, int32, int64
from ..ir.graph import Node
from ..ir.iteration import build_loop, trimmed
from ..ir.walk import walk
from ..ops.conversion import asarray, cast, require_room
from ..ops.operands import MixedDevices, common_device
from ..scoped import scoped
from ..tensor import context, intervals
from ..tensor.checks import PASSED, Checks, Error, collecting, report
from ..tensor.numbers import TracedNumber, argument_node
from ..tensor.promotion import NUMBERS, promote, type_of
from ..tensor.tensor import Tensor, wrap
from ..transforms import markers, printing
from ..transforms.capacity import growing, with_room
from . import pytree
from .once import traced_once

T = TypeVar("T")
_NUMERIC = (Tensor, np.ndarray, *NUMBERS)


class ChangedState(TypeError, ValueError):
    """A dtype is a matter of type and a shape one of value, and JAX raises `TypeError` for both."""


@growing
def fori_loop(lower: Any, upper: Any, body: Callable[[Tensor, Any], Any], state: Any) -> Any:
    """The state after `state = body(i, state)` for each `i` in `range(lower, upper)`.

    The state is a tensor or a pytree of them, and keeps its shapes and dtypes. The bounds are integers, or 0-d tensors
    of them. `i` is a 0-d tensor that promotes as a Python int does, so it leaves float32 as it is.

    >>> import tensorc as tc
    >>> tc.fori_loop(1, 6, lambda i, product: product * i, tc.asarray(1, device="reference")).item()
    120
    """
    loop = _Loop("fori_loop", {"body": body}, state, lower, upper)
    lower, upper = (_bound(name, x) for name, x in (("lower", lower), ("upper", upper)))
    if isinstance(lower, Tensor) or isinstance(upper, Tensor):
        first, last = (x.node if isinstance(x, Tensor) else argument_node(x, int64) for x in (lower, upper))
        count = graph.elementwise("subtract", last, first)
    else:
        first, count = argument_node(lower, int64), argument_node(upper - lower, int64)
    position = graph.elementwise("add", loop.step, first)
    intervals.note_step(loop.step, count)
    try:
        loop.trace(lambda state: (callee(body)(Tensor(position, loop.device, weak=True), state), None))
    except Exception:
        if _is_known_false(lambda: operator.lt(lower, upper)):
            return loop.unchanged()
        raise
    return loop.finish(count)[0]


@growing
def while_loop(condition: Callable[[Any], Any], body: Callable[[Any], Any], state: Any) -> Any:
    """The state after `state = body(state)` has been repeated for as long as `condition(state)`, a 0-d bool.

    Under `vmap` each row ends by itself.

    >>> import tensorc as tc
    >>> tc.while_loop(lambda x: x < 100, lambda x: x * 2, tc.asarray(3, device="reference")).item()
    192
    """
    loop = _Loop("while_loop", {"body": body, "condition": condition}, state)
    try:
        loop.trace(lambda state: (callee(body)(state), None), callee(condition))
    except Exception:
        if _is_known_false(lambda: condition(state)):
            return loop.unchanged()
        raise
    return loop.finish(graph.UNCOUNTED)[0]


@growing
def scan(
    body: Callable[[Any, Any], tuple[Any, Any]],
    state: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Run `state, y = body(state, x)` for each `x` along the first axis of `xs`. Returns the state and the stacked ys.

    Each may be a pytree of tensors, or None. Without `xs`, `length` counts the steps. In `reverse` they run from the
    last `x` to the first, and each `y` still lies beside its `x`.

    >>> import tensorc as tc
    >>> last, before = tc.scan(lambda total, x: (total + x, total), 0, tc.asarray([1, 2, 3], device="reference"))
    >>> last.item(), before.tolist()
    (6, [0, 1, 3])
    """
    leaves, structure = pytree.flatten(xs)
    loop = _Loop("scan", {"body": body}, state, *leaves)
    steps = _common_length(leaves, structure, length)
    position = graph.elementwise("subtract", size_node(steps - 1), loop.step) if reverse else loop.step

    def call(state: Any) -> tuple[Any, tuple[list[Node], pytree.Structure]]:
        rows = [Tensor(row_at(loop.node("xs", leaf), position), loop.device) for leaf in leaves]
        returned = callee(body)(state, pytree.unflatten(structure, rows))
        if not isinstance(returned, (tuple, list)) or len(returned) != 2:
            raise TypeError(
                "scan: the body must return a pair, the next state and an output that may be None, "
                f"and it returns {pytree.describe(returned)}"
            )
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


def _is_known_false(begins: Callable[[], Any]) -> bool:
    """Whether a loop surely takes no step. Python would then never call its body, so that need not be traceable."""
    try:
        holds = begins()
        return type_of(holds) in (bool, bool_) and not holds
    except Exception:  # such as a TraceError; the body's error is the one to tell of
        return False


def _bound(name: str, x: Any) -> Any:
    """A tensor of int64, or a Python int."""
    if not isinstance(x, (Tensor, np.ndarray, int, np.integer)):
        raise TypeError(f"fori_loop: the {name} bound must be one integer, not {x.__class__.__name__}")
    if isinstance(x, (Tensor, np.ndarray)) and (x.shape or x.dtype.kind not in "iu"):
        raise TypeError(f"fori_loop: the {name} bound must be one integer, not {pytree.describe(x)}")
    return x.astype(int64) if isinstance(x, Tensor) else python_int(x)


def python_int(number: Any) -> Any:
    """One of NumPy's integers as Python's, which does not wrap. Under `jit` it stays an argument."""
    return number.tape.record(int, number) if type(number) is TracedNumber else int(number)


def _common_length(leaves: Sequence[Any], structure: pytree.Structure, length: Any) -> int:
    lengths = {}
    for path, leaf in zip(pytree.paths(structure), leaves):
        if not isinstance(leaf, _NUMERIC):
            raise TypeError(f"scan: xs is made of tensors and arrays, and xs{path} is a {type(leaf).__name__}")
        if isinstance(leaf, NUMBERS) or not leaf.shape:
            raise ValueError(
                f"scan: xs{path} is 0-d, and has no first axis to step along; a list is a pytree, so for the elements "
                "of one write tc.asarray(xs)"
            )
        lengths[f"len(xs{path})"] = len(leaf)
    if length is not None:
        if not hasattr(length, "__index__"):
            raise TypeError(f"scan: the length must be an integer, not {type(length).__name__}")
        lengths["length"] = operator.index(length)
    if not lengths:
        raise ValueError("scan needs xs or a length")
    if len(set(lengths.values())) > 1 or min(lengths.values()) < 0:
        found = " and ".join(f"{name} is {steps}" for name, steps in lengths.items())
        raise ValueError(f"scan: there must be one number of steps, of 0 or more, and {found}")
    return min(lengths.values())


def _describe(node: Node) -> str:
    return f"{node.dtype}{list(node.shape)}"


class _Loop:
    """A loop that is being built. Its `states` are placeholders."""

    def __init__(self, name: str, functions: dict[str, Any], state: Any, *others: Any) -> None:
        for role, function in functions.items():
            if not callable(function):
                raise TypeError(f"{name}: the {role} must be a function, not {type(function).__name__}")
        self._functions = list(functions.values())
        self.name, (self._leaves, self._structure) = name, pytree.flatten(state)
        self.device = common_device(name, [*self._leaves, *others])
        self._is_placed = any(isinstance(x, Tensor) for x in (*self._leaves, *others))
        self._types = [type_of(self._numeric("the state", leaf)) for leaf in self._leaves]
        """The dtype of each part of the state, or Python's type while it is a Python number."""
        self.step = context.placeholder((), int64)
        self.states: list[Node] = []
        self.initial: list[Node | None] = []
        self.results: list[Node] = []
        self.condition: Node | None = None
        self._errors: list[Error] = []
        self._log: tuple[Node, Node, Node] | None = None
        """The state, the first value and the next of what it prints."""
        self._step_code = self._condition_code = PASSED
        """Of the body's checks and of the condition's, from the states that each is given."""

    def _numeric(self, what: str, leaf: Any) -> Any:
        if not isinstance(leaf, _NUMERIC):
            raise TypeError(f"{self.name}: {what} is made of tensors, arrays and scalars, not {type(leaf).__name__}")
        return leaf

    def node(self, what: str, leaf: Any) -> Node:
        device = common_device(self.name, (Tensor(self.step, self.device), leaf))
        return asarray(self._numeric(what, leaf), device=device).node

    def trace(self, body: Callable[[Any], tuple[Any, T]], condition: Callable[[Any], Any] | None = None) -> T:
        """Find the next state, and return what else the body gives.

        Numbers have no device, and Python's no dtype. If the body turns out to give them one, it is traced again.
        """
        with scoped(context.in_loop_body, True):
            while True:
                try:
                    with traced_once(f"the body of {self.name}", self._functions, self.device) as checks:
                        rest, is_fixed_point = self._trace_once(body)
                        if is_fixed_point:
                            self._require_same_layout()
                            self._finish_trace(checks, condition)
                            return rest
                except MixedDevices as mixed:
                    if self._is_placed:
                        raise
                    self.device, self._is_placed = next(x for x in mixed.devices if x is not self.device), True

    def _finish_trace(self, checks: Checks, condition: Callable[[Any], Any] | None) -> None:
        for kind, state, initial, result in zip(self._types, self.states, self.initial, self.results):
            if kind is int and initial is not None:
                intervals.note_state(state, initial, result)
        for log in printing.logged(checks):
            state = context.placeholder((empty := printing.empty(True)).shape, empty.dtype)
            self._log = state, empty, printing.joined(state, log, self.device)
        self._step_code, following = checks.code(), Checks()
        following.errors = self._errors = checks.errors  # the condition's are numbered on from the body's
        if condition is not None:
            with collecting() as own:
                self.condition = self._as_condition(condition(self._given()))
            following.include(own.code(), own.errors)
            self._condition_code = following.code()

    def _trace_once(self, body: Callable[[Any], tuple[Any, T]]) -> tuple[T, bool]:
        """It also returns whether each Python number of the state kept its type."""
        initial = [self._converted(leaf, kind) for leaf, kind in zip(self._leaves, self._types)]
        self.initial, self.states = list(initial), [context.placeholder(x.shape, x.dtype) for x in initial]
        following, rest = body(self._given())
        leaves = self._like_state(following)
        self.results = [self._converted(leaf, state.dtype) for leaf, state in zip(leaves, self.states)]
        before, self._types = self._types, list(map(_joined, self._types, map(type_of, leaves)))
        return rest, all(map(operator.is_, before, self._types))

    def _converted(self, leaf: Any, kind: DType | type) -> Node:
        """A part of the state. A Python number takes this type if it fits."""
        if not isinstance(leaf, _NUMERIC) or not _is_weak(type_of(leaf)):
            return self.node("the state", leaf)
        dtype = promote(kind, type_of(leaf))
        if type(leaf) is not Tensor:
            return asarray(leaf, dtype).node
        require_room(leaf, dtype)
        return cast(self.node("the state", leaf), dtype)

    def _given(self) -> Any:
        tensors = [Tensor(x, self.device, weak=_is_weak(kind)) for x, kind in zip(self.states, self._types)]
        return pytree.unflatten(self._structure, tensors)

    def _like_state(self, following: Any) -> list[Any]:
        leaves = pytree.align(following, self._structure)
        if leaves is None or any(leaf is None for leaf in leaves) or len(pytree.flatten(following)[0]) != len(leaves):
            before, after = pytree.describe(self._given()), pytree.describe(following)
            advice = "; it must return the next state" * (following is None)
            raise TypeError(
                f"{self.name}: the body changes the structure of the state from {before} to {after}{advice}"
            )
        return leaves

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
        """The last state, and the states that were added to the user's.

        Inside another loop a Python number stays one, like the counter, so that it promotes nothing there.
        """
        for nodes, node in zip((self.states, self.initial, self.results), self._log or ()):
            nodes.append(node)  # type: ignore[attr-defined]
        node, code = self._checked(count)
        results = [wrap(graph.pick(node, place), self.device) for place in range(len(self.states))]
        report(code, self._errors, self.device, results)
        printing.pass_on([results.pop().node] if self._log else [], self.device)
        state = [
            Tensor(x.node, x.device, _is_weak(kind) and context.in_loop_body.get())
            for x, kind in zip(results, self._types)
        ]
        return pytree.unflatten(self._structure, state), results[len(state) :]

    def unchanged(self) -> Any:
        """The state after no steps."""
        nodes = [self.node("the state", leaf) for leaf in self._leaves]
        weak = [_is_weak(type_of(leaf)) and context.in_loop_body.get() for leaf in self._leaves]
        return pytree.unflatten(self._structure, [Tensor(x, self.device, is_weak) for x, is_weak in zip(nodes, weak)])

    def _checked(self, count: Node) -> tuple[Node, Node]:
        """The loop and its code, which one more state keeps from the first step that fails. That ends a condition."""
        if self._step_code is self._condition_code is PASSED:
            return self._built(count, self.states, self.initial, self.results, self.condition), PASSED
        state = context.placeholder((), int32)
        passed = graph.elementwise("equal", state, PASSED)
        first, following = (
            graph.replace([self._condition_code], dict(zip(self.states, filter(None, values))))[0]
            for values in (self.initial, self.results)
        )
        result = where(passed, graph.elementwise("minimum", self._step_code, following), state)
        condition = self.condition and all_of(self.condition, passed)
        node = self._built(count, [*self.states, state], [*self.initial, first], [*self.results, result], condition)
        apart, places = trimmed(node, [len(self.states)], {})
        if condition is None and not any(x.shape for x in walk(apart.attr.roots)) and len(places) <= len(self.states):
            # Checks on counters alone get a loop of their own, which leaves the real one its schedule.
            node = self._built(count, self.states, self.initial, self.results, None)
            return node, graph.pick(apart, places[len(self.states)])
        return node, graph.pick(node, len(self.states))

    def _built(
        self, count: Node, states: list[Node], initial: list[Node | None], results: list[Node], condition: Node | None
    ) -> Node:
        node = build_loop(count, self.step, states, initial, results, condition)
        node.origin = node.origin or context.user_line()
        return with_room(markers.stripped(node), self.device)


def _joined(kind: DType | type, following: DType | type) -> DType | type:
    """The type of a part of the state, given the one that the body turns it into. Only a Python number's may change."""
    return following if _is_weak(kind) and promote(following, kind) is promote(following) else kind


def _is_weak(kind: DType | type) -> bool:
    return isinstance(kind, type)
