"""`custom_vjp` and `stop_gradient`: derivatives of the user's own."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..control.calls import callee
from ..ir import graph
from ..ir.graph import Node
from ..ops.conversion import asarray
from ..ops.operands import common_device, integers
from ..runtime.device import Device
from ..tensor import context
from ..tensor.checks import Checks, collecting, report
from ..tensor.tensor import Tensor
from ..tracing import pytree
from ..tracing.trace import tracing
from . import markers, printing
from .gradients import positions
from .nodes import closed_over, cotangent_dtype, like
from .operands import as_cotangent, as_tensor, name_of

Code = Callable[..., Any]
_ARRAYS = (Tensor, np.ndarray)


class custom_vjp:
    """A function with a backward pass of its own, which `defvjp` gives it. The interface is JAX's.

    >>> import tensorc as tc
    >>> rounded = tc.custom_vjp(tc.floor)
    >>> rounded.defvjp(lambda x: (rounded(x), None), lambda residuals, cotangent: (cotangent,))
    >>> tc.grad(lambda x: tc.sum(3 * rounded(x)))(tc.asarray([0.2, 1.5])).tolist()
    [3.0, 3.0]
    """

    def __init__(self, function: Code, nondiff_argnums: int | Sequence[int] = ()) -> None:
        self._name = name_of("custom_vjp", function)
        functools.update_wrapper(self, function, updated=())
        self._function, self._fixed = function, integers(nondiff_argnums)
        self._passes: tuple[Code, Code] | None = None

    def defvjp(self, fwd: Code, bwd: Code) -> None:
        """`fwd(*args)` returns `(result, residuals)`, and `bwd(*nondiff_args, residuals, cotangent)` a tuple with
        the cotangent of each other argument, or None for zero.
        """
        for each in (fwd, bwd):
            name_of("defvjp", each)
        self._passes = fwd, bwd

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        label = f"custom_vjp: {self._name}"
        leaves = pytree.reachable((args, keywords))
        device = common_device(label, leaves)
        if not markers.may_be_differentiated([leaf.node for leaf in leaves if type(leaf) is Tensor]):
            return callee(self._function)(*args, **keywords)
        with tracing(device) as checks:
            result, (*logs, code) = self._marked(label, self._positional(label, args, keywords), device, checks)
        report(code, checks.errors, device)
        printing.pass_on(logs, device)
        return result

    def _positional(self, label: str, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, ...]:
        """All the arguments in order, defaults included."""
        try:
            signature = inspect.signature(self._function)
        except ValueError:
            return args
        bound = signature.bind(*args, **keywords)
        bound.apply_defaults()
        if keywords.keys() & bound.kwargs.keys():
            raise TypeError(f"{label} takes keyword-only arguments, and fwd is given only positional ones")
        return bound.args

    def _marked(self, label: str, args: tuple[Any, ...], device: Device, checks: Checks) -> tuple[Any, Sequence[Node]]:
        """Trace both passes now, so that from here on they are graphs like any other. Also `fwd`'s log and code."""
        if self._passes is None:
            raise TypeError(f"{label} is differentiated, and has no rule yet; call its defvjp(fwd, bwd) first")
        fwd, bwd = self._passes
        fixed = sorted(positions(label, "nondiff_argnums", self._fixed, len(args)))
        values: dict[Node, Node] = {}

        def stand_in(leaf: Any, kinds: tuple[type, ...]) -> Any:
            if not isinstance(leaf, kinds):
                return leaf
            node = asarray(leaf, device=device).node
            placeholder = like(node)
            values[placeholder] = node
            return Tensor(placeholder, device, weak=type(leaf) is Tensor and leaf._is_weak)

        args = tuple(
            pytree.map_leaves(functools.partial(stand_in, kinds=(Tensor,) if place in fixed else _ARRAYS), arg)
            for place, arg in enumerate(args)
        )
        free = tuple(arg for place, arg in enumerate(args) if place not in fixed)
        with markers.in_rule(is_backward=False):
            returned = callee(fwd)(*pytree.map_leaves(lambda x: x.copy() if type(x) is Tensor else x, args))
            if not isinstance(returned, (tuple, list)) or len(returned) != 2:
                raise TypeError(f"{label}: fwd must return a pair (result, residuals), not {pytree.describe(returned)}")
            leaves, structure = pytree.flatten(returned[0])
            results = [as_tensor(f"{label}: a result", leaf, device).node for leaf in leaves]
            seeds = [context.placeholder(x.shape, cotangent_dtype(x.dtype)) for x in results]
            effects = [*printing.logged(checks), checks.code()]
            cotangent = pytree.unflatten(structure, [Tensor(seed, device) for seed in seeds])
        # The backward pass checks it as one operation.
        with markers.in_rule(is_backward=True), collecting(), np.errstate(all="ignore"):
            pulled = _checked(label, bwd(*(args[place] for place in fixed), returned[1], cotangent), free, device)
        if not results:
            return returned[0], markers.substitute(effects, values)
        residuals = closed_over(seeds, list(pulled.values()))
        slots = [like(x) for x in residuals]
        inputs = graph.replace(list(pulled.values()), dict(zip(residuals, slots)))
        backward = markers.Backward(self._name, tuple(seeds), inputs, tuple(slots))
        marker = markers.mark(backward, [*results, *pulled, *closed_over(list(values), results), *residuals])
        picks = [markers.pick(marker, place) for place in range(len(results))]
        nodes = markers.substitute([*picks, *effects], values)
        return pytree.unflatten(structure, [Tensor(x, device) for x in nodes[: len(picks)]]), nodes[len(picks) :]


def _checked(label: str, returned: Any, args: tuple[Any, ...], device: Device) -> dict[Node, Node]:
    """The cotangent that `bwd` returned for each tensor among the arguments, unless it is zero."""
    leaves, structure = pytree.flatten(args)
    given = pytree.align(returned, structure) if isinstance(returned, (tuple, list)) else None
    if given is None:
        raise TypeError(
            f"{label}: bwd must return a tuple with a cotangent for each argument, "
            f"nested like {pytree.describe(args)}, and it returns {pytree.describe(returned)}"
        )
    what = f"{label}: a cotangent from bwd"
    pairs = [(x.node, as_cotangent(what, own, x.node, device)) for x, own in zip(leaves, given) if type(x) is Tensor]
    return {node: cotangent for node, cotangent in pairs if cotangent is not None}


def stop_gradient(x: Any, /) -> Any:
    """`x`, a tensor or a pytree of them, as a constant to every gradient.

    >>> import tensorc as tc
    >>> tc.grad(lambda x: x @ tc.stop_gradient(x))(tc.asarray([3.0, 4.0])).tolist()
    [3.0, 4.0]
    """

    def stopped(leaf: Any) -> Tensor:
        tensor = asarray(leaf).copy()
        if not markers.may_be_differentiated([tensor.node]):
            return tensor
        seed = context.placeholder(tensor.shape, cotangent_dtype(tensor.dtype))
        marker = markers.mark(markers.Backward("stop_gradient", (seed,), ()), [tensor.node])
        return Tensor(markers.pick(marker, 0), tensor.device, tensor._is_weak)

    return pytree.map_leaves(stopped, x)
