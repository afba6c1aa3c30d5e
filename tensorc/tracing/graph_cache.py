"""`cache_graph`: run a function's Python once, and from then on only put new tensors into the graph that it built."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any

from .. import settings
from ..ir import graph
from ..ir.graph import Node
from ..ir.walk import walk
from ..ops.operands import common_device
from ..runtime.device import Device
from ..tensor import context
from ..tensor.checks import report
from ..tensor.errstate import raising
from ..tensor.tensor import Tensor, wrap
from . import pytree
from .trace import Trace, trace, tracing

_MAX_SIGNATURES = 256


def cache_graph(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `jit`, but the results stay lazy, so they fuse with what comes before and after. It suits library code.

    The arguments are positional: tensors, and hashable values, each of which is traced apart.

    >>> import tensorc as tc
    >>> power = tc.cache_graph(lambda x, exponent: x**exponent)
    >>> power(tc.arange(3, device="reference"), 2).tolist()
    [0, 1, 4]
    """

    @functools.lru_cache(_MAX_SIGNATURES)
    def traced(signature: tuple[tuple[type, Any], ...], device: Device, _: Hashable) -> tuple[list[Node], Trace]:
        parameters = [context.placeholder(*value) for kind, value in signature if kind is Tensor]

        def call(*tensors: Tensor) -> Any:
            given = iter(tensors)
            return function(*[next(given) if kind is Tensor else value for kind, value in signature])

        traced, caller = trace(call, parameters, device), context.user_line()
        for node in walk(traced.outputs):  # or dumps would give the first caller's line for every later one
            node.origin = None if node.origin == caller else node.origin
        return parameters, traced

    def plain(args: tuple[Any, ...]) -> Any:
        return function(*[x.copy() if type(x) is Tensor else x for x in args])

    def checked(args: tuple[Any, ...], device: Device) -> Any:
        """An error names its caller's line, so checks are not cached."""
        with tracing(device) as checks:
            results = plain(args)
        report(checks.code(), checks.errors, device, [x for x in pytree.flatten(results)[0] if type(x) is Tensor])
        return results

    @functools.wraps(function)
    def cached(*args: Any) -> Any:
        if context.tracing.get():
            return plain(args)
        device = common_device("cache_graph", args)
        if raising():
            return checked(args, device)
        signature: tuple[Any, ...] = tuple([(type(x), (x.shape, x.dtype) if type(x) is Tensor else x) for x in args])
        options = settings.current()
        parameters, (outputs, structure, has_checks) = traced(
            signature, device, (options.math, options.batch_invariant)
        )
        if has_checks:
            return checked(args, device)
        nodes = graph.replace(outputs, dict(zip(parameters, [x.node for x in args if type(x) is Tensor])))
        return pytree.unflatten(structure, [wrap(node, device) for node in nodes])

    return cached
