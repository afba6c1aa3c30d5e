"""`grad`, `value_and_grad` and `vjp`.

The function is traced on new placeholders, one for each leaf. So nothing else can be mistaken for an argument, even
the same tensor passed twice or closed over. The arguments take the placeholders' places once the graph is built.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..control.calls import callee
from ..ir import graph
from ..ir.graph import Node
from ..ops.operands import common_device, integers
from ..runtime.device import Device
from ..tensor.cells import Cell
from ..tensor.checks import Checks, report
from ..tensor.errstate import raising
from ..tensor.tensor import Tensor
from ..tracing import pytree
from ..tracing.trace import tracing
from . import markers, printing
from .adjoints import ADJOINTS
from .backward import backpropagate
from .capacity import growing
from .float_errors import checked_backpropagate
from .loops import with_shared_steps
from .nodes import cotangent_dtype, exchanged, is_inexact, like, zeros_for
from .operands import as_cotangent, as_results, as_tensor, name_of, objects_unchanged

Code = Callable[..., Any]
Call = tuple[tuple[Any, ...], dict[str, Any]]
_INEXACT = (float, complex, np.inexact)


class Trace:
    """One call of a function, which can be differentiated any number of times."""

    def __init__(
        self,
        label: str,
        function: Code,
        primals: dict[int, Any],
        has_aux: bool,
        device: Device,
        mode: markers.Mode = markers.Mode.REVERSE,
    ) -> None:
        self.label, self.device = label, device
        self.values: dict[Node, Node] = {}
        self.aux: Any
        leaves, self.structure = pytree.flatten(tuple(primals.values()), _INEXACT)
        parts = zip(primals, self.structure[2] if self.structure else ())
        names = [f"{label}: argument {place}{path}" for place, part in parts for path in pytree.paths(part)]
        tensors = list(map(self._stand_in, names, leaves))
        stand_ins, own = pytree.unflatten(self.structure, tensors), {x._cell for x in tensors}
        self._written: dict[Cell, Node | None] = {}
        """The tensors from outside that the function has assigned into."""

        def note(cell: Cell) -> None:
            if cell not in own:
                self._written.setdefault(cell, cell.node)

        with self._undoing_on_error(), tracing(device, note) as self.checks, markers.differentiating(mode):
            with objects_unchanged(label, stand_ins):
                returned = callee(function)(*stand_ins)
            if has_aux and not (isinstance(returned, (tuple, list)) and len(returned) == 2):
                raise TypeError(f"{label}: has_aux needs a pair (result, aux), not {pytree.describe(returned)}")
            result, self.aux = returned if has_aux else (returned, None)
            self.result = pytree.map_leaves(lambda x: as_tensor(f"{label}: a result", x, device).copy(), result)
        self._write_back()

    @classmethod
    def of_call(
        cls, label: str, function: Code, chosen: Sequence[int], call: Call, has_aux: bool, mode: markers.Mode
    ) -> Trace:
        """With respect to the `chosen` ones among the positional arguments."""
        args, keywords = call
        places = positions(label, "argnums", chosen, len(args))

        def partial(*primals: Any) -> Any:
            given = dict(zip(places, primals))
            return callee(function)(*(given.get(place, arg) for place, arg in enumerate(args)), **keywords)

        device = common_device(label, pytree.reachable(call))
        return cls(label, partial, {place: args[place] for place in places}, has_aux, device, mode)

    @property
    def results(self) -> list[Node]:
        return [x.node for x in pytree.flatten(self.result)[0]]

    @contextlib.contextmanager
    def _undoing_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            for cell, node in self._written.items():
                cell.restate(node)
            raise

    def _write_back(self) -> None:
        """Give those tensors their new elements, computed from the arguments themselves."""
        nodes = markers.substitute([cell.current() for cell in self._written], self.values)
        for (cell, before), node in zip(self._written.items(), nodes):
            cell.restate(before)
            cell.write(node)

    def _stand_in(self, what: str, leaf: Any) -> Tensor:
        node = as_tensor(what, leaf, self.device).node
        if not is_inexact(node):
            raise TypeError(
                f"{what} has dtype {node.dtype}, and only floats and complex numbers have gradients; "
                "write 1.0 for 1, cast it, or do not differentiate with respect to it"
            )
        placeholder = like(node)
        self.values[placeholder] = node
        return Tensor(placeholder, self.device)

    def pull(self, cotangents: Sequence[Node | None]) -> Any:
        """The arguments' cotangents, still in terms of the placeholders."""
        leaves, results = list(self.values), self.results
        with tracing(self.device):
            if raising():
                found = checked_backpropagate(zip(results, cotangents), leaves, ADJOINTS, self.checks)
            else:
                found = backpropagate(zip(results, cotangents), leaves, ADJOINTS)
        tensors = [Tensor(x or zeros_for(leaf), self.device) for x, leaf in zip(found, leaves)]
        return pytree.unflatten(self.structure, tensors)

    def finish(self, tree: Any, same: Mapping[Node, Node] | None = None) -> Any:
        """`tree`, with its tensors computed from the arguments themselves. The checks so far are reported, once.

        The `same` values are taken from other nodes.
        """
        leaves, structure = pytree.flatten(tree)
        tensors = [leaf for leaf in leaves if type(leaf) is Tensor]
        checks, self.checks = self.checks, Checks()
        roots = [*(x.node for x in tensors), *printing.logged(checks), checks.code()]
        *nodes, code = markers.substitute(with_shared_steps(exchanged(roots, same or {})), self.values)
        finished = as_results(nodes[: len(tensors)], [x.device for x in tensors])
        report(code, checks.errors, self.device, finished)
        printing.pass_on(nodes[len(tensors) :], self.device)
        results = iter(finished)
        return pytree.unflatten(structure, [next(results) if type(leaf) is Tensor else leaf for leaf in leaves])

    def pullback(self, cotangent: Any) -> tuple[Any, ...]:
        """The cotangent of each argument, given one that is nested like the result. None is zero."""
        results, structure = pytree.flatten(self.result)
        given = pytree.align(cotangent, structure)
        if given is None:
            raise TypeError(
                f"{self.label}: the cotangent {pytree.describe(cotangent)} is not nested like the result "
                f"{pytree.describe(self.result)}"
            )
        seeds = [as_cotangent(f"{self.label}: a cotangent", x, y.node, y.device) for x, y in zip(given, results)]
        return tuple(self.finish(self.pull(seeds)))


@growing
def vjp(function: Code, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`function(*primals)`, and the pullback: from a cotangent of that result to a tuple of one for each primal.

    With `has_aux` the function returns `(result, aux)`, and `aux` comes third.

    >>> import tensorc as tc
    >>> y, pullback = tc.vjp(tc.multiply, tc.asarray([1.0, 2.0]), 3.0)
    >>> [x.tolist() for x in pullback(tc.ones(2))]
    [[3.0, 3.0], 3.0]
    """
    label, device = f"vjp of {name_of('vjp', function)}", common_device("vjp", pytree.flatten(primals)[0])
    trace = Trace(label, function, dict(enumerate(primals)), has_aux, device)
    result, aux = trace.finish((trace.result, trace.aux))
    return (result, trace.pullback, aux) if has_aux else (result, trace.pullback)


def value_and_grad(function: Code, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Code:
    """As `grad`, but the new function returns `(value, gradient)`, or with `has_aux`, `((value, aux), gradient)`.

    The two share their work if they are computed together: under `jit`, or by `tc.realize(value, gradient)`.
    """
    return _gradient("value_and_grad", function, argnums, has_aux, with_value=True)


def grad(function: Code, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Code:
    """The function that gives the gradient of `function`, a real scalar, with respect to the arguments `argnums`.

    A gradient is nested like its argument. That of a complex z is dL/d(real z) + i dL/d(imag z), as in PyTorch.
    With `has_aux`, `function` returns `(value, aux)` and the new one `(gradient, aux)`.

    >>> import tensorc as tc
    >>> tc.grad(lambda x: tc.sum(x * x))(tc.asarray([1.0, 2.0])).tolist()
    [2.0, 4.0]
    """
    return _gradient("grad", function, argnums, has_aux, with_value=False)


def _gradient(name: str, function: Code, argnums: int | Sequence[int], has_aux: bool, with_value: bool) -> Code:
    label, chosen = f"{name} of {name_of(name, function)}", integers(argnums)

    @functools.wraps(function, updated=())
    @growing
    def differentiated(*args: Any, **keywords: Any) -> Any:
        trace = Trace.of_call(label, function, chosen, (args, keywords), has_aux, markers.Mode.REVERSE)
        value = trace.result
        if type(value) is not Tensor or value.shape or value.dtype.kind != "f":
            raise TypeError(
                f"{label}: the result must be a real scalar, and it is {pytree.describe(value)}; "
                "reduce it with tc.sum, take tc.real or tc.abs of a complex one, or use tc.vjp or has_aux=True"
            )
        gradients = trace.pull([graph.constant(1, cotangent_dtype(value.dtype))])
        gradient = gradients if isinstance(argnums, Sequence) else gradients[0]
        if with_value:
            return trace.finish(((value, trace.aux) if has_aux else value, gradient))
        return trace.finish((gradient, trace.aux) if has_aux else gradient)

    return differentiated


def positions(label: str, option: str, chosen: Sequence[int], count: int) -> list[int]:
    """Distinct places among `count` arguments, counted from the front."""
    if not all(-count <= place < count for place in chosen):
        raise TypeError(f"{label}: {option} is {tuple(chosen)}, and the call has {count} positional arguments")
    places = [place % count for place in chosen]
    if len(set(places)) < len(places):
        raise ValueError(f"{label}: an argument is repeated in {option} {tuple(chosen)}")
    return places
