"""`custom_kernel`: the user's own C, CUDA or OpenCL source as an operation of the graph."""

from __future__ import annotations

import functools
import inspect
import math
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, SupportsIndex

import numpy as np

from ..ir import graph
from ..ir.dtypes import DType, as_dtype, float32, float64, int32, int64
from ..ir.graph import Function, Node, Origin
from ..ir.handwritten import CustomKernel, Operand, Source, Text
from ..ir.index import Shape
from ..ops.conversion import asarray
from ..ops.operands import common_device, integers
from ..runtime.device import Device
from ..tensor import context
from ..tensor.tensor import Tensor, wrap
from ..tracing import pytree
from ..tracing.inlining import inlined
from ..tracing.trace import tracing
from ..transforms import markers
from ..transforms.custom import stop_gradient
from ..transforms.nodes import closed_over
from .callbacks import applied, layouts, operand
from .parameters import number_type, require_identifier, require_names

Code = Callable[..., Any]
Written = str | os.PathLike[str]
_RENDERERS = ("c", "cuda", "opencl")
_THREADS = 256


def custom_kernel(
    function: Code | None = None,
    /,
    *,
    c: Written | None = None,
    cuda: Written | None = None,
    opencl: Written | None = None,
    header: Written | Mapping[str, Written] = "",
    outputs: str | Sequence[str] | None = None,
    like: Code | None = None,
    grid: Any = None,
    threads: Any = None,
    scratch: Any = None,
    zeroed: bool = False,
    name: str | None = None,
) -> Any:
    """An operation that runs your own source. `function` says the same in tensor code; leave it out for a decorator.

    `c`, `cuda` and `opencl` are each a kernel's body, as text or a `Path`, and `header` goes before the kernel. Any
    other target runs `function`, and derivatives are those of `function`. Without one, `like` takes the same
    arguments, and returns tensors with the results' shapes and dtypes.

    The source names its arguments as the function does, and its results `out`, or `out0`, `out1` and so on, or as
    `outputs` says. A tensor `x` is a pointer to dense elements, and has `x_t`, `x_size`, `x_shape` and `x_ndim`. A
    number is a value, and a keyword-only int or dtype is known when the kernel is compiled.

    `grid` counts blocks, `threads` those of a GPU's block, and `scratch` the bytes of a block's `scratch`. Each is a
    number, for the first two up to three, or a function of the arguments, or a dict of those by target. By default a
    GPU has a thread for each element of the first result, and the CPU one block. `zeroed` results start as zeros.

    >>> import tensorc as tc
    >>> @tc.custom_kernel(
    ...     c="for (long i = 0; i < x_size; i++) out[i] = a * x[i] + y[i];",
    ...     cuda="long i = blockIdx.x * 256L + threadIdx.x; if (i < x_size) out[i] = a * x[i] + y[i];",
    ... )
    ... def axpy(a, x, y):
    ...     return a * x + y
    >>> axpy(2.0, tc.asarray([1.0, 2.0]), tc.ones(2, tc.float64)).tolist()
    [3.0, 5.0]
    """
    given = {key: code for key, code in zip(_RENDERERS, (c, cuda, opencl)) if code is not None}
    if not given:
        raise TypeError("custom_kernel needs a source for at least one target: c=, cuda= or opencl=")
    options = {"header": header, "grid": grid, "threads": threads, "scratch": scratch}
    launches = {key: {option: _for(key, option, x) for option, x in options.items()} for key in given}
    texts = {key: (_text("header", launches[key].pop("header") or ""), _body(key, given[key])) for key in given}
    make = functools.partial(_Kernel, like=like, name=name, outputs=outputs, zeroed=zeroed, texts=texts, by=launches)
    return make if function is None and like is None else make(function)


def _for(renderer: str, option: str, value: Any) -> Any:
    if not isinstance(value, Mapping):
        return value
    for key in value.keys() - set(_RENDERERS):
        raise ValueError(f"custom_kernel: {option} has the key {key!r}, and the targets are c, cuda and opencl")
    return value.get(renderer)


def _text(role: str, written: Written) -> Text:
    if isinstance(written, os.PathLike):
        return Text(Path(written).read_text(encoding="utf-8"), Origin(os.fspath(written), 0))
    if not isinstance(written, str):
        raise TypeError(f"custom_kernel: {role} is text or a Path, not {type(written).__name__}")
    return Text(written, context.user_line())


def _body(renderer: str, written: Written) -> Text:
    text = _text(renderer, written)
    if re.search(r'^\s*(extern "C"\s+)?(__global__|__kernel|#\s*include)\b', text.code, re.MULTILINE):
        raise ValueError(
            f"custom_kernel: {renderer} is only the statements between a kernel's braces, since its signature is "
            "written from the arguments. Functions and #include lines go in `header`"
        )
    return text


class _Kernel:
    def __init__(
        self,
        function: Code | None,
        like: Code | None,
        name: str | None,
        outputs: str | Sequence[str] | None,
        zeroed: bool,
        texts: Mapping[str, tuple[Text, Text]],
        by: Mapping[str, Mapping[str, Any]],
    ) -> None:
        """`texts` are each target's header and body, and it is launched `by` that target's options."""
        code = like if function is None else function
        if not callable(code) or (function is not None and like is not None):
            raise TypeError("custom_kernel takes either a function in tensor code, or a function as `like`")
        functools.update_wrapper(self, code, updated=())
        self._code, self._is_plain, self._signature = code, like is None, inspect.signature(code)
        self._texts, self._launches, self._zeroed = texts, by, bool(zeroed)
        self._options = tuple(x for options in by.values() for x in options.values())
        """Where `jit` finds the functions among them, to guard what those read."""
        own = name or getattr(code, "__name__", "")
        self.__name__ = own if name or (own.isidentifier() and own.isascii()) else "kernel"
        self._label = f"custom_kernel: {self.__name__}"
        self._outputs = None if outputs is None else tuple(outputs.split() if isinstance(outputs, str) else outputs)
        if any(x.kind in (x.VAR_POSITIONAL, x.VAR_KEYWORD) for x in self._signature.parameters.values()):
            raise TypeError(f"{self._label}: the source knows each argument by its name, so *args and ** have no use")
        require_identifier(self._label, self.__name__)
        require_names(self._label, [*self._signature.parameters, *(self._outputs or ())], texts)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """One that stands in its function's place in a module is pickled by name, as the function would be."""
        name = getattr(self, "__qualname__", "")
        return (
            name if getattr(sys.modules.get(self.__module__), name, None) is self else super().__reduce_ex__(protocol)
        )

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        try:
            bound = self._signature.bind(*args, **keywords)
        except TypeError as error:
            raise TypeError(f"{self._label}: {error}") from None
        bound.apply_defaults()
        device = common_device(self._label, bound.arguments.values())
        operands = self._operands(bound, device, is_wide=False)
        plain, closed, structure = self._traced(bound, operands, device)
        is_narrow = any(x.is_number and node.dtype is float32 for x, node in operands.items())
        if is_narrow and any(x.dtype.real is float64 for x in plain.results):
            operands = self._operands(bound, device, is_wide=True)
            plain, closed, structure = self._traced(bound, operands, device)
        if not any(x.size for x in plain.results):
            nodes = [graph.constant(0, x.dtype, x.shape) for x in plain.results]
        else:
            nodes = self._results(self._call(bound, operands, plain), bound, [*operands.values(), *closed], device)
        return pytree.unflatten(structure, [wrap(x, device) for x in nodes])

    def _operands(self, bound: inspect.BoundArguments, device: Device, is_wide: bool) -> dict[Operand, Node]:
        """It makes a tensor of each array among the arguments."""
        given = {name: x for name, x in bound.arguments.items() if name not in bound.kwargs}
        kinds = {name: number_type(self._label, self._signature.parameters[name], x) for name, x in given.items()}
        for name in (name for name, kind in kinds.items() if kind is None):
            bound.arguments[name] = operand(self._label, bound.arguments[name], device)
        is_wide |= any(kind is None and bound.arguments[name].dtype.real is float64 for name, kind in kinds.items())
        found = {}
        for name, kind in kinds.items():
            x = bound.arguments[name]
            if kind is not None:
                is_double = is_wide or (type(x) is Tensor and not x._is_weak and x.dtype is float64)
                x = asarray(x, int64 if kind is int else float64 if is_double else float32, device=device)
                if x.shape:
                    raise TypeError(f"{self._label}: {name} is one number, and is given the shape {x.shape}")
            found[Operand(name, kind is not None)] = x.node
        return found

    def _traced(
        self, bound: inspect.BoundArguments, operands: Mapping[Operand, Node], device: Device
    ) -> tuple[Function, list[Node], pytree.Structure]:
        """The function's graph, the values from outside that are its last parameters, and its results' structure."""
        stand_ins = [context.placeholder(x.shape, x.dtype) for x in operands.values()]
        own = {x.name: Tensor(node, device) for x, node in zip(operands, stand_ins) if not x.is_number}
        given = inspect.BoundArguments(self._signature, bound.arguments | own)
        with tracing(device), markers.undifferentiated():
            leaves, structure = pytree.flatten(inlined(self._code, given.args, given.kwargs))
        if not leaves:
            raise TypeError(f"{self._label}: its function must return the results, and returns none")
        if not self._is_plain:
            return Function((), layouts(self._label, leaves)), [], structure
        results = [asarray(x, device=device).node for x in leaves]
        numbers = {node: own for (x, node), own in zip(operands.items(), stand_ins) if x.is_number}
        results = list(graph.replace(results, numbers))  # so that other numbers find the same plan
        closed = closed_over(stand_ins, results)
        parameters = {x: graph.argument(place, x.dtype, x.shape) for place, x in enumerate([*stand_ins, *closed])}
        return Function(tuple(parameters.values()), graph.replace(results, parameters)), closed, structure

    def _call(self, bound: inspect.BoundArguments, operands: Mapping[Operand, Node], plain: Function) -> CustomKernel:
        count = len(plain.results)
        outputs = self._outputs or (("out",) if count == 1 else tuple(f"out{place}" for place in range(count)))
        if len(outputs) != count:
            raise ValueError(f"{self._label}: `outputs` names {len(outputs)} results, and its function returns {count}")
        require_names(self._label, [*bound.arguments, *outputs], self._texts)
        return CustomKernel(
            name=self.__name__,
            results=layouts(self._label, plain.results),
            operands=tuple(operands),
            outputs=outputs,
            constants=tuple((name, self._constant(name, x)) for name, x in bound.kwargs.items()),
            sources=tuple(self._source(renderer, bound, plain.results[0].size) for renderer in self._texts),
            zeroed=self._zeroed,
            plain=plain if self._is_plain else None,
        )

    def _constant(self, name: str, x: Any) -> int | DType:
        try:
            return np.array(x.__index__(), int32.dtype).item() if hasattr(x, "__index__") else as_dtype(x)
        except (TypeError, OverflowError):
            raise TypeError(
                f"{self._label}: {name} is keyword-only, and so a 32-bit int, a bool or a dtype that is known when "
                f"the kernel is compiled, not {x!r:.60}"
            ) from None

    def _source(self, renderer: str, bound: inspect.BoundArguments, elements: int) -> Source:
        def counts(option: str, default: int, least: int, most_axes: int = 3) -> Shape:
            given = self._launches[renderer][option]
            given = given(*bound.args, **bound.kwargs) if callable(given) else default if given is None else given
            try:
                found = integers(given)
            except TypeError:
                found = ()
            if not 1 <= len(found) <= most_axes or min(found) < least:
                wanted = "one to three whole numbers" if most_axes > 1 else "a whole number"
                raise ValueError(f"{self._label}: {option} is {wanted} of {least} or more, not {given!r:.60}")
            return found

        threads = (1,) if renderer == "c" else counts("threads", _THREADS, 1)
        grid = counts("grid", 1 if renderer == "c" else -(-elements // math.prod(threads)), 0)
        return Source(renderer, *self._texts[renderer], grid, threads, *counts("scratch", 0, 0, most_axes=1))

    def _results(
        self, call: CustomKernel, bound: inspect.BoundArguments, operands: list[Node], device: Device
    ) -> list[Node]:
        """Under a derivative they have the kernel's values, and the derivatives of the plain code."""
        if not (self._is_plain and markers.may_be_differentiated(operands)):
            return applied(call, operands)
        with tracing(device):
            own = [x.copy() if type(x) is Tensor else x for x in bound.args]
            twins = [asarray(x).node for x in pytree.flatten(inlined(self._code, tuple(own), bound.kwargs))[0]]
        return list(
            map(_with_derivative_of, twins, applied(call, [stop_gradient(Tensor(x, device)).node for x in operands]))
        )


def _with_derivative_of(twin: Node, x: Node) -> Node:
    if x.dtype.kind == "c":
        parts = [[graph.elementwise(part, each) for each in (twin, x)] for part in ("real", "imag")]
        return graph.elementwise("complex", *(_with_derivative_of(*pair) for pair in parts))
    return graph.elementwise("surrogate", twin, x) if x.dtype.kind == "f" else x
