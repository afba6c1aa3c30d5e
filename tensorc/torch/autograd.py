"""`wrap`: tensor code as an operation of PyTorch's autograd. Its derivatives are such operations too."""

from __future__ import annotations

import contextvars
import functools
import inspect
import itertools
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch

import tensorc as tc

from ..tracing.arguments import Flat, Outline, build, paths
from .closure import Snapshot
from .memory import overlap
from .running import Code, Runner


class _Results:
    """How a function's results are nested. After them come the new values of the inputs that it has `written`."""

    def __init__(self, outline: Outline, written: Sequence[int]) -> None:
        self.outline, self.written = outline, written


class _Operation:
    def __init__(self, code: Code, names: Sequence[str], closure: Snapshot) -> None:
        self.code, self.names, self.closure, self.run = code, names, closure, Runner(code, names)
        self._derived: dict[Any, _Operation] = {}

    def derived(self, transform: Callable[..., Code], *how: Any, extra: Sequence[str] = ()) -> _Operation:
        if (transform, *how) not in self._derived:
            self._derived[transform, *how] = _Operation(transform(self.code, *how), [*self.names, *extra], self.closure)
        return self._derived[transform, *how]


def _opaque(function: Callable[..., Any]) -> Callable[..., Any]:
    """`torch.compile` does not look inside it. This imports no compiler, which would take seconds."""
    disabled = torch._disable_dynamo(function)
    return lambda *args, **keywords: (disabled if "torch._dynamo" in sys.modules else function)(*args, **keywords)


def wrap(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, which is tensor code, as a differentiable function of torch tensors, in any pytrees.

    It runs under `tc.jit` on the tensors' own memory, and its results are torch tensors. The backward pass traces it
    again under `tc.vjp`, so only the inputs are saved. It has derivatives of any order, and works under `torch.func`.

    >>> import tensorc.torch
    >>> x = torch.tensor([1.0, 2.0], requires_grad=True)
    >>> tensorc.torch.wrap(lambda x: tc.sum(x**3))(x).backward()
    >>> x.grad.tolist()
    [3.0, 12.0]
    """
    if not callable(function):
        raise TypeError(f"wrap takes a function, not {type(function).__name__}")
    name, jitted = getattr(function, "__name__", type(function).__name__), tc.jit(function)

    @functools.lru_cache(256)
    def operation(outline: Outline) -> _Operation:
        closure = Snapshot(name, [function, outline])
        return _Operation(_on_leaves(jitted, name, outline), _names(function, outline), closure)

    def call(*args: Any, **keywords: Any) -> Any:
        flat = Flat((args, keywords))
        if any(isinstance(x, tc.Tensor) for x in flat.leaves) and not any(map(torch.is_tensor, flat.leaves)):
            return jitted(*args, **keywords)
        _refuse_recording(name)
        *tensors, results = _Call.apply(operation(flat.outline), *flat.leaves)
        for place in reversed(results.written):
            flat.leaves[place][...] = tensors.pop()
        return build(results.outline, iter(tensors), [])

    return functools.wraps(function)(_opaque(call))


def _refuse_recording(name: str) -> None:
    """PyTorch's tracers would take the results for constants."""
    if torch.jit.is_tracing() or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY):
        raise tc.TraceError(f"wrap: make_fx, torch.func.linearize and torch.jit.trace cannot record {name}'s kernels")


def _names(function: Callable[..., Any], outline: Outline) -> list[str]:
    """Of the leaves of a call, for its dumps."""
    try:
        parameters = list(inspect.signature(function).parameters)
    except ValueError:
        parameters = []
    (_, _, positional), (_, keywords, named, *_) = outline[2]
    labels = itertools.chain(parameters, (f"x{place}" for place in itertools.count()))
    arguments = [*zip(labels, positional), *zip(keywords, named)]
    return [label + path for label, part in arguments for path in paths(part)]


def _on_leaves(function: Callable[..., Any], name: str, outline: Outline) -> Code:
    def code(*leaves: Any) -> tuple[list[tc.Tensor], _Results]:
        own = [x.copy() if isinstance(x, tc.Tensor) else x for x in leaves]
        args, keywords = build(outline, iter(own), [])
        before = Flat((args, keywords))
        results = Flat(function(*args, **keywords), known=())
        after = Flat((args, keywords))
        if after.outline != before.outline or any(map(operator.is_not, after.leaves, before.leaves)):
            raise tc.TraceError(
                f"wrap: {name} assigns an item or an attribute of an argument; return the value instead"
            )
        written = [place for place, x in enumerate(own) if isinstance(x, tc.Tensor) and x._cell.version]
        tensors = [tc.asarray(x).copy() for x in results.leaves] + [own[place] for place in written]
        return tensors, _Results(results.outline, written)

    code.__name__ = name
    return code


class _Call(torch.autograd.Function):  # type: ignore[misc]
    """Gives an operation's tensors, and last what describes them."""

    @staticmethod
    def forward(operation: _Operation, *inputs: Any) -> tuple[Any, ...]:
        operation.closure = operation.closure.renewed()
        tensors, description = operation.run(inputs, _home(inputs))
        for place in description.written if description else ():
            others = [x for other, x in enumerate(inputs) if other != place and torch.is_tensor(x)]
            if torch.is_tensor(inputs[place]) and any(overlap(inputs[place], x) for x in others):
                raise ValueError(f"wrap: {operation.names[place]} is written, and overlaps another argument; clone one")
        return *tensors, description

    @staticmethod
    def setup_context(ctx: Any, given: Sequence[Any], outputs: Sequence[Any]) -> None:
        operation, *inputs = given
        tensors = [x if torch.is_tensor(x) else None for x in inputs]
        with torch.enable_grad():
            for place in outputs[-1].written if outputs[-1] else ():
                tensors[place] = torch.as_tensor(inputs[place]).clone()
        ctx.operation, ctx.numbers = operation, [None if torch.is_tensor(x) else x for x in inputs]
        ctx.closure = operation.closure
        ctx.is_inexact = tuple(x.is_floating_point() or x.is_complex() for x in outputs[:-1])
        ctx.variables = contextvars.copy_context()  # a GPU's backward pass has a thread of its own
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)

    @staticmethod
    @_opaque
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        varies, is_used = tuple(ctx.needs_input_grad[1:]), tuple(x is not None for x in cotangents[:-1])
        saved = ctx.saved_tensors  # a checkpoint gives them only once
        found = _derivatives(ctx, saved, _pullback, varies, is_used, "cotangent", cotangents)
        return None, *[next(found).to(x.device) if does else None for x, does in zip(saved, varies)]

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Any) -> tuple[Any, ...]:
        varies = tuple(x is not None for x in tangents)
        found = _derivatives(ctx, ctx.saved_tensors, _pushforward, varies, ctx.is_inexact, "tangent", tangents)
        return *[next(found) if is_inexact else None for is_inexact in ctx.is_inexact], None

    @staticmethod
    def vmap(info: Any, axes: tuple[int | None, ...], operation: _Operation, *inputs: Any) -> tuple[Any, Any]:
        outputs = _Call.apply(operation.derived(_mapped, axes[1:]), *inputs)
        return outputs, (*[0] * (len(outputs) - 1), None)


def _home(inputs: Sequence[Any]) -> Any:
    """The tensors' device. As in PyTorch, a 0-d tensor on the CPU goes with any."""
    if layouts := {x.layout for x in inputs if torch.is_tensor(x)} - {torch.strided}:
        raise TypeError(f"wrap takes dense tensors, not those of {layouts.pop()}; call to_dense()")
    devices = {x.device for x in inputs if torch.is_tensor(x) and (x.ndim or not x.is_cpu)}
    if len(devices) > 1:
        raise ValueError(f"the torch tensors are on different devices: {', '.join(sorted(map(str, devices)))}")
    return devices.pop() if devices else torch.device("cpu")


def _derivatives(
    ctx: Any,
    saved: Sequence[Any],
    transform: Callable[..., Code],
    varies: tuple[bool, ...],
    is_used: tuple[bool, ...],
    label: str,
    seeds: Sequence[Any],
) -> Any:
    inputs = [number if x is None else x for x, number in zip(saved, ctx.numbers)]
    seeds = [x for x in seeds if x is not None]
    names = [f"{label}{len(inputs) + place}" for place in range(len(seeds))]
    operation = ctx.operation.derived(transform, varies, is_used, extra=names)
    with ctx.closure.rewound():
        return iter(ctx.variables.copy().run(_Call.apply, operation, *inputs, *seeds))


def _of_varying(code: Code, varies: Sequence[bool], is_used: Sequence[bool], inputs: Sequence[Any]) -> Any:
    def restricted(*values: tc.Tensor) -> list[tc.Tensor]:
        given = iter(values)
        results, _ = code(*[next(given) if does else x for x, does in zip(inputs, varies)])
        return list(itertools.compress(results, is_used))

    return restricted


def _pullback(code: Code, varies: Sequence[bool], is_used: Sequence[bool]) -> Code:
    """From the inputs and then the used results' cotangents, to those of the inputs that vary."""

    def backward(*args: Any) -> Any:
        _, pullback = tc.vjp(_of_varying(code, varies, is_used, args), *itertools.compress(args, varies))
        return pullback(list(args[len(varies) :])), None

    return backward


def _pushforward(code: Code, varies: Sequence[bool], is_used: Sequence[bool]) -> Code:
    """From the inputs and then the tangents of those that vary, to the used results'."""

    def forward(*args: Any) -> Any:
        primals = tuple(itertools.compress(args, varies))
        return tc.jvp(_of_varying(code, varies, is_used, args), primals, args[len(varies) :])[1], None

    return forward


def _mapped(code: Code, axes: tuple[int | None, ...]) -> Code:
    def mapped(*args: Any) -> Any:
        descriptions = []

        def one(*values: Any) -> Sequence[tc.Tensor]:
            results, description = code(*values)
            descriptions.append(description)
            return results

        return tc.vmap(one, axes)(*args), descriptions[-1]

    return mapped
