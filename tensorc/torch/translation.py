"""Runs one node of a graph of ATen operations as tensor code, by the rules of `aten.py`, or says why it cannot."""

from __future__ import annotations

import functools
import inspect
import operator
import re
import types
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import fx

import tensorc as tc

from .aten import ELEMENTWISE, RULES, wide
from .memory import order_of
from .running import PYTORCH, is_usable

_NAMES = """bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float8_e4m3fn float8_e5m2 bfloat16 float16 float32
float64 complex64 complex128"""
_DTYPES = {getattr(torch, name): getattr(tc, name) for name in _NAMES.split()}
_IMPLIED = frozenset(("dtype", "device", "layout", "memory_format", "pin_memory", "non_blocking"))
"""Keywords that only say what the traced result is like."""
_SYMBOLS = torch.SymInt, torch.SymFloat, torch.SymBool
_CALLER = (lambda function, *args: function(*args)).__code__

_probed: dict[str, str | None] = {}


def example(node: Any) -> Any:
    """What PyTorch has traced of its value: a fake tensor, a symbolic number, or several."""
    return node.meta.get("val")


def tensors_in(value: Any) -> list[Any]:
    return [x for x in (value if isinstance(value, (tuple, list)) else [value]) if isinstance(x, torch.Tensor)]


def is_number(value: Any) -> bool:
    return isinstance(value, (int, float, *_SYMBOLS))


def hint(number: Any) -> Any:
    """Its value in the call that was traced, or None if that depends on data. Asking adds no guard."""
    return number.node.hint if isinstance(number, _SYMBOLS) else number


def name_of(target: Any) -> str:
    return str(getattr(target, "overloadpacket", None) or getattr(target, "__name__", target))


def rule_of(target: Any) -> Callable[..., Any] | None:
    if not isinstance(target, torch._ops.OpOverload) or target.namespace not in ("aten", "prims", "tensorc"):
        return None
    name = _key(target)
    return RULES.get(f"{name}.{target._overloadname}") or RULES.get(name) or ELEMENTWISE.get(name)


def _key(target: Any) -> str:
    return name_of(target).removeprefix("aten.")


@functools.cache
def _keywords(rule: Callable[..., Any]) -> frozenset[str]:
    """Those that a rule asks for."""
    found = inspect.signature(rule).parameters.values()
    return frozenset(x.name for x in found if x.kind is x.KEYWORD_ONLY and x.default is x.empty)


def draws(node: Any) -> bool:
    rule = rule_of(node.target)
    return rule is not None and "key" in _keywords(rule)


def evaluate(node: Any, known: Mapping[Any, Any], key: tc.Tensor | None) -> Any:
    """Its value, from those that are `known` of its arguments."""
    args, keywords = fx.node.map_arg((node.args, node.kwargs), known.__getitem__)
    rule, like = rule_of(node.target), example(node)
    if rule is None:
        return node.target(*args, **keywords)
    if is_number(like):
        return rule(*args, **keywords)
    keywords = {name: value for name, value in keywords.items() if name not in _IMPLIED}
    if rule is ELEMENTWISE.get(_key(node.target)):
        common = _common_dtype(node)
        args = [_operand(x, common) for x in args]
    asked = {"dtype": _DTYPES[tensors_in(like)[0].dtype], "key": key}
    if "order" in _keywords(rule):
        asked["order"] = _dense_order(example(node.args[0]))
    result = rule(*args, **keywords, **{name: asked[name] for name in _keywords(rule)})
    if isinstance(like, torch.Tensor):
        return _like(result, like)
    return [_like(x, y) for x, y in zip(result, like)] if len(result) == len(like) else list(result)


def from_line_of(node: Any) -> Callable[..., Any]:
    """Calls a function as if from the model's line that made the node, which dumps and tracebacks then name."""
    frames = re.findall(r'File "(.*)", line (\d+), in (.*)', node.meta.get("stack_trace") or "")
    file, line, name = ([x for x in frames if not x[0].startswith(PYTORCH)] or [(__file__, 1, "")])[-1]
    return types.FunctionType(_CALLER.replace(co_filename=file, co_firstlineno=int(line), co_name=name), {})


def _dense_order(x: Any) -> tuple[int, ...] | None:
    """The order of its axes in memory, if it starts that memory and has no gaps."""
    shape, strides, _, start = _outline(x)
    order, size = order_of(strides), 1
    for axis in reversed(order):
        if shape[axis] != 1 and strides[axis] != size:
            return None
        size *= shape[axis]
    return None if start else order


def _like(x: Any, like: Any) -> Any:
    if x is None or like is None:
        return None
    if like.ndim == 1 and isinstance(like.shape[0], int) and like.shape[0] == 0 and x.size:  # only a GPU gives it
        x = x[:0]
    return tc.asarray(x.real if like.dtype.is_floating_point else x, _DTYPES[like.dtype])


def _operand(x: Any, dtype: tc.DType) -> Any:
    """An integer that does not fit wraps around."""
    if isinstance(x, tc.Tensor):
        return x.astype(dtype)
    is_beyond = type(x) is int and dtype.kind in "iu" and not tc.iinfo(dtype).min <= x <= tc.iinfo(dtype).max
    return tc.asarray(x).astype(dtype) if is_beyond else x


def _common_dtype(node: Any) -> tc.DType:
    """What PyTorch computes an elementwise operation in."""
    operands = [example(x) if isinstance(x, fx.Node) else x for x in node.args]
    operands, dtype = [x if isinstance(x, torch.Tensor) else hint(x) for x in operands], example(node).dtype
    if dtype is torch.bool:
        return _DTYPES[torch.result_type(*operands[:2]) if len(operands) > 1 else operands[0].dtype]  # type: ignore[no-any-return]
    is_of_complex = not dtype.is_complex and any(x.is_complex() for x in tensors_in(operands))
    return wide(_DTYPES[operands[0].dtype if is_of_complex else dtype])


def obstacle(node: Any) -> str | None:
    """Why PyTorch must run it, or None if tensorc can."""
    like, operands = example(node), [example(x) for x in node.all_input_nodes]
    if node.target is operator.getitem:
        return None
    if rule_of(node.target) is None:
        return None if operands and all(map(is_number, [like, *operands])) else "it has no rule for it"
    tensors = [x for value in (like, *operands) for x in tensors_in(value)]
    numbers = [x for x in operands if is_number(x)] + [size for x in tensors for size in x.shape]
    if unknown := [x for x in tensors if x.dtype not in _DTYPES or x.layout is not torch.strided]:
        return f"it has no tensors of {unknown[0].dtype} in the layout {unknown[0].layout}"
    if None in map(hint, [*numbers, *(stride for x in tensors for stride in x.stride())]):
        return "a size depends on data"
    if len({x.device for x in tensors if x.ndim or x is tensors[0] or x.device.type != "cpu"}) > 1:
        return "it moves data between devices"
    if not is_usable(tensors[0].device):
        return f"it cannot use {tensors[0].device}"
    outline = fx.node.map_arg((node.args, node.kwargs), lambda x: _outline(example(x)))
    if (case := repr((node.target, outline))) not in _probed:
        _probed[case] = _probe(node)
    return _probed[case]


def _outline(value: Any) -> Any:
    if isinstance(value, (tuple, list)):
        return [_outline(x) for x in value]
    if isinstance(value, torch.Tensor):
        return (
            tuple(map(hint, value.shape)),
            tuple(map(hint, value.stride())),
            value.dtype,
            hint(value.storage_offset()),
        )
    return hint(value)


def _probe(node: Any) -> str | None:
    """Trace its rule alone, which computes nothing. A rule need not take every form of its operation."""
    tensors = [x for x in node.all_input_nodes if isinstance(example(x), torch.Tensor)]
    numbers = {x: hint(example(x)) for x in node.all_input_nodes if x not in tensors}

    def traced(key: tc.Tensor, *values: tc.Tensor) -> list[tc.Tensor]:
        result = evaluate(node, numbers | dict(zip(tensors, values)), key)
        return [x for x in (result if isinstance(result, list) else [result]) if isinstance(x, tc.Tensor)]

    try:
        with tc.options(device="reference"), tc.errstate(all="ignore"):
            stand_ins = [tc.zeros(_outline(x)[0], _DTYPES[x.dtype]) for x in map(example, tensors)]
            shapes = [x.shape for x in tc.cache_graph(traced)(tc.random.key(0), *stand_ins)]
    except (ArithmeticError, LookupError, NotImplementedError, TypeError, ValueError, tc.TensorcError) as error:
        return f"its rule does not take these arguments ({error})"
    wanted = [_outline(x)[0] for x in tensors_in(example(node))]
    return None if shapes == wanted else f"its rule gives the shapes {shapes} for {wanted}"
