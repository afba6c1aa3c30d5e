"""`cache_graph`: run a function's Python once, and from then on only put new tensors into the graph that it built."""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from .. import settings
from ..ir import graph
from ..ir.external import host_calls
from ..ir.graph import Node
from ..ir.walk import walk
from ..ops.operands import common_device
from ..runtime.device import Device
from ..tensor import context
from ..tensor.checks import report
from ..tensor.errstate import raising
from ..tensor.tensor import Tensor, realize_all, wrap
from ..transforms import markers, printing
from ..transforms.capacity import growing
from . import pytree
from .environment import Environment
from .generators import no_draws
from .trace import Trace, trace, tracing

_MAX_SIGNATURES = 256
_LARGE, _DEEP = 64, 128
"""The nodes of a function, and the depth of an argument, past which the two are planned apart."""


class _Cached(NamedTuple):
    parameters: list[Node]
    trace: Trace
    holds: Callable[[], bool] | None
    """Whether what the function read from outside itself is unchanged."""
    has_effects: bool
    """It writes to its arguments or calls the host, and so is run each time."""
    is_large: bool


def _suits_a_trace(args: tuple[Any, ...]) -> bool:
    """Whether the graph is the same within this trace as outside. A derivative needs its markers."""
    are_plain = all(not x._is_weak if type(x) is Tensor else type(x) in (bool, int, str) for x in args)
    return are_plain and not (markers.is_differentiating() or context.is_captured() or raising())


def _apart(work: Callable[[], Trace]) -> Trace:
    """Outside every trace, loop and mask that is around, but with the same options."""
    options = settings.current()

    def with_options() -> Trace:
        with settings.options(math=options.math, batch_invariant=options.batch_invariant):
            return work()

    return work() if context.tracing.get() is None else contextvars.Context().run(with_options)


def cache_graph(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `jit`, but the results stay lazy, so they fuse with what comes before and after. It suits library code.

    The arguments are positional: tensors, and hashable values, each of which is traced apart.

    >>> import tensorc as tc
    >>> power = tc.cache_graph(lambda x, exponent: x**exponent)
    >>> power(tc.arange(3, device="reference"), 2).tolist()
    [0, 1, 4]
    """

    @functools.lru_cache(_MAX_SIGNATURES)
    def traced(signature: tuple[tuple[type, Any], ...], device: Device, _: Hashable) -> _Cached:
        parameters = [context.placeholder(*value) for kind, value in signature if kind is Tensor]
        fixed = [value for kind, value in signature if kind is not Tensor]
        environment, has_effects = Environment([function, *fixed]), False

        def call(*tensors: Tensor) -> Any:
            nonlocal has_effects
            given = iter(tensors)
            results = function(*[next(given) if kind is Tensor else value for kind, value in signature])
            has_effects = any(x._cell.version for x in tensors)
            return results

        with no_draws("cache_graph's function", environment.generators, environment.names_random):
            traced, caller = _apart(lambda: trace(call, parameters, device)), context.user_line()
        for node in (nodes := walk(traced.outputs)):  # or dumps would give the first caller's line for every later one
            node.origin = None if node.origin == caller else node.origin
        has_effects = has_effects or bool(host_calls(nodes))
        return _Cached(parameters, traced, environment.guard(), has_effects, len(nodes) > _LARGE)

    @growing
    def checked(args: tuple[Any, ...], device: Device) -> Any:
        """An error names its caller's line, so checks are not cached."""
        with tracing(device) as checks:
            results = function(*args)
        report(checks.code(), checks.errors, device, [x for x in pytree.flatten(results)[0] if type(x) is Tensor])
        printing.pass_on(printing.logged(checks), device)
        return results

    @functools.cache
    def is_closed() -> bool:
        """Whether it reads nothing from outside itself, which a trace might have replaced."""
        return Environment([function]).guard() is None

    @functools.wraps(function)
    def cached(*args: Any) -> Any:
        in_trace = context.tracing.get() is not None
        if in_trace and not (_suits_a_trace(args) and is_closed()):
            return function(*args)
        device = common_device("cache_graph", args)
        if raising():
            return checked(args, device)
        signature: tuple[Any, ...] = tuple([(type(x), (x.shape, x.dtype) if type(x) is Tensor else x) for x in args])
        options = settings.current()
        key = signature, device, (options.math, options.batch_invariant)
        if (found := traced(*key)).holds is not None and not found.holds():
            traced.cache_clear()
            found = traced(*key)
        if found.has_effects or (in_trace and found.trace.has_checks):
            return function(*args)
        parameters, (outputs, structure, has_checks) = found[:2]
        if has_checks:
            return checked(args, device)
        tensors = [x for x in args if type(x) is Tensor]
        if found.is_large and not in_trace:
            _compute_deep(tensors, 2 * max(x.size for x in outputs))
        nodes = graph.replace(outputs, dict(zip(parameters, [x.node for x in tensors])))
        return pytree.unflatten(structure, [wrap(node, device) for node in nodes])

    return cached


def _compute_deep(arguments: list[Tensor], most: int) -> None:
    """A Python loop of large calls is cut between them, so that its rounds share a few plans."""
    if deep := [x for x in arguments if x.node.depth > _DEEP and x.size <= most]:
        realize_all(deep)
