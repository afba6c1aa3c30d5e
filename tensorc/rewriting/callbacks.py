"""`callback`: a function on the host as an operation of the graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import TraceError
from ..ir import graph
from ..ir.dtypes import as_dtype, bool_
from ..ir.extents import ALWAYS
from ..ir.external import Array, Callback
from ..ir.graph import External, Node, Origin
from ..ops.conversion import asarray
from ..ops.operands import as_shape, common_device
from ..ops.ragged.array import Ragged
from ..runtime.device import Device
from ..tensor import context
from ..tensor.checks import checking
from ..tensor.promotion import NUMBERS
from ..tensor.tensor import Tensor, wrap
from ..tracing import pytree
from ..tracing.closures import Closure
from ..transforms import markers


def callback(function: Callable[..., Any], like: Any, /, *tensors: Any) -> Any:
    """`function(*tensors)` as an operation: it is called on the host, with NumPy arrays, when its result is needed.

    It returns arrays with the shapes and dtypes of `like`, which is a tensor, an array or a pytree of them. If `like`
    is None it returns nothing, and is called for its effects. Under `jit` it runs on every call, in a loop at every
    step, and under `vmap` for each row.

    >>> import numpy as np, tensorc as tc
    >>> unwrapped = tc.jit(lambda x: tc.callback(np.unwrap, x, 2 * x) / 2)
    >>> unwrapped(tc.asarray([0.0, 3.0])).numpy().round(2)
    array([ 0.  , -0.14])
    """
    if not callable(function):
        raise TypeError(f"callback takes a function first, not {type(function).__name__}")
    name = str(getattr(getattr(function, "func", function), "__name__", type(function).__name__))
    (given, arguments), (wanted, structure) = pytree.flatten(tensors), pytree.flatten(like)
    label, device = f"callback: {name}", common_device("callback", [*given, *wanted])
    results = layouts(label, wanted)
    count, closure = len(given), Closure(function, given)
    operands = [operand(label, x, device).node for x in given]
    host = _Host(label, context.user_line(), closure, count, arguments, structure, results)
    call = Callback(name=name, results=results or (graph.argument(0, bool_),), function=host, turn=graph.next_serial())
    picks = applied(call, operands)
    if not results:
        _keep_for_effects(label, picks[0], device)
    return pytree.unflatten(structure, [wrap(x, device) for x in picks])


def layouts(label: str, leaves: Sequence[Any]) -> tuple[Node, ...]:
    """An argument node with the shape and dtype of each."""
    found = []
    for place, x in enumerate(leaves):
        if type(x) is Ragged or not (hasattr(x, "shape") and hasattr(x, "dtype")):
            raise TypeError(
                f"{label}: `like` holds a {type(x).__name__}, and each result needs a fixed shape and a dtype; give a "
                "tensor for each, such as tc.empty(shape, dtype), which costs nothing"
            )
        found.append(graph.argument(place, as_dtype(x.dtype), as_shape(label, x.shape)))
    return tuple(found)


def operand(label: str, x: Any, device: Device) -> Tensor:
    if isinstance(x, (str, bytes)) or callable(x):
        raise TypeError(f"{label} is given a {type(x).__name__}, and takes only tensors, arrays and numbers")
    return x if type(x) is Tensor else asarray(x, device=device)


def applied(call: External, operands: Sequence[Node]) -> list[Node]:
    """Its results. It does not run once an earlier branch of the trace has raised."""
    scope = context.tracing.get()
    node = graph.external(call, (scope and scope.alive) or ALWAYS, operands)
    picks = [graph.pick(node, place) for place in range(len(call.results))]
    for each in (node, *picks):
        each.origin = context.user_line()
    return picks


def _keep_for_effects(label: str, never: Node, device: Device) -> None:
    """A trace computes all its checks, through loops, branches and rows. So this is one that never fails."""
    if markers.is_in_backward():
        raise TypeError(f"{label} has no result, and a bwd runs only what its cotangents need; pass one through it")
    with checking(device) as checks:
        checks.add(never, RuntimeError, f"{label} failed")


@dataclass(frozen=True, eq=False)
class _Host:
    """The user's function, between flat lists of arrays."""

    label: str
    origin: Origin
    function: Closure
    count: int
    """Of its arguments' leaves. The other operands are traced numbers that it closes over."""
    arguments: pytree.Structure
    structure: pytree.Structure
    results: tuple[Node, ...]

    def __call__(self, arrays: list[Array]) -> list[Array]:
        args, numbers = pytree.unflatten(self.arguments, arrays), [x.item() for x in arrays[self.count :]]
        try:
            return self._flattened(self.function(numbers, args))
        except Exception as error:
            error.add_note(f"It comes from the callback at {self.origin.file}:{self.origin.line}.")
            if isinstance(error, TraceError):
                error.add_note("It runs after the trace has ended, so give it traced values as its arguments.")
            raise

    def _flattened(self, returned: Any) -> list[Array]:
        if not self.results:
            return [np.zeros((), bool)]
        leaves = pytree.align(returned, self.structure)
        if leaves is None or any(x is None for x in leaves):
            wanted = pytree.describe(pytree.unflatten(self.structure, self.results))
            raise TypeError(f"{self.label} returned {pytree.describe(returned):.200}, and `like` is {wanted}")
        return [self._checked(x, number) for number, x in enumerate(leaves)]

    def _checked(self, value: Any, number: int) -> Array:
        """A Python number takes the result's dtype, as it would in arithmetic."""
        like = self.results[number]
        is_weak = isinstance(value, NUMBERS) and not isinstance(value, np.generic)
        array = np.asarray(value, np.result_type(value, like.dtype.dtype) if is_weak else None)
        if (array.shape, array.dtype) == (like.shape, like.dtype.dtype):
            return array
        path = pytree.paths(self.structure)[number]
        raise (TypeError if array.shape == like.shape else ValueError)(
            f"{self.label} returned {array.dtype}{list(array.shape)}, and `like{path}` is "
            f"{like.dtype}{list(like.shape)}"
        )
