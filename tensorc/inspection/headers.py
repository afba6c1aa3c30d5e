"""What the comment over a dumped kernel says of how to call it."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterable, Mapping

from ..ir import index
from ..ir.dtypes import int32
from ..ir.launch import TensorMap
from ..ir.nest import FAULT, Array
from ..ir.scalar import Expr
from .signatures import Bounds, Signature
from .text import counted

WIDTH = 116


def calling(
    signature: Signature, names: Mapping[str, str], remarks: Mapping[str, str], launches: int, unit: str
) -> list[str]:
    """`names` are the arrays' in the text, and `remarks` say what some must hold. Its `unit` is "block" or "task"."""
    launch, arrays = signature.launch, list(signature.shapes)
    typed = [f"{names[x.name]}: {x.dtype}[{', '.join(map(spelled, shape))}]" for x, shape in signature.shapes.items()]
    lines = _listed("arrays", [text + _remark(x, remarks) for x, text in zip(arrays, typed)])
    lines += _listed("needs", _needs(signature) or ["these sizes and no others"])
    lines += _listed("aligned", [f"{names[name]} to {nbytes} bytes" for name, nbytes in signature.alignments.items()])
    for window in launch.tensor_maps:
        lines += _listed("tensor map", _tensor_map(window, names[arrays[window.array].name]))
    sizes = [f"{name.attr[0]} = {value}" for name, value in signature.extents.items()]
    if sizes:
        lines += _listed("launch", [f"{spelled(signature.blocks)} {unit}s", *_scratch(signature.scratch_bytes, unit)])
    here = [counted(launch.blocks, unit), *_scratch(index.literal(launch.scratch_bytes), unit)]
    here += [f"launched {launches} times"] * (launches > 1)
    return lines + _listed("here", [*here[:-1], ": ".join(here[-1:] + sizes[:1]), *sizes[1:]])


def spelled(x: Expr) -> str:
    """In C's integer arithmetic."""
    if x.op == "affine":
        parts, offset = index.terms(x)
        terms = [spelled(atom) + f" * {c}" * (c != 1) for atom, c in parts.items()]
        return " + ".join(terms + [str(offset)] * bool(offset))
    if x.op in ("multiply", "quotient"):
        a, b = x.args
        is_sum = a.op == "affine" and len(a.args) + bool(a.attr[1]) > 1
        left = f"({spelled(a)})" if is_sum else spelled(a)
        return f"{left} {'*' if x.op == 'multiply' else '/'} {f'({spelled(b)})' if b.args else spelled(b)}"
    return str(x.attr[0] if x.op == "variable" else x.attr)


def _remark(array: Array, remarks: Mapping[str, str]) -> str:
    if array == FAULT:
        return " (set by a bad index; clear it first)"
    remark = "zeros at first" if array.space == "signals" else remarks.get(array.name)
    return f" ({remark})" if remark else ""


def _needs(signature: Signature) -> list[str]:
    found = []
    for x, (multiple, least, most) in (dict.fromkeys(signature.extents, Bounds()) | signature.conditions).items():
        found += [f"{spelled(x)} >= {math.ceil(least / multiple) * multiple}"] * (x in signature.extents or least > 1)
        found += [f"{spelled(x)} <= {most}"] * (most < math.inf)
        found += [f"{spelled(x)} % {multiple} == 0"] * (multiple > 1)
    is_narrow = bool(found) and signature.launch.size_dtype is int32
    return found + ["under 2^30 numbers in any array"] * is_narrow


def _scratch(nbytes: Expr, unit: str) -> list[str]:
    kind = "dynamic shared memory" if unit == "block" else "scratch at a multiple of 64"
    return [f"{spelled(nbytes)} bytes of {kind}"] * (nbytes is not index.ZERO)


def _tensor_map(window: TensorMap, array: str) -> list[str]:
    sides = {"extents": window.extents, "strides": window.strides, "box": window.box}
    start = f"of {array}" + f" + {window.offset}" * bool(window.offset)
    return [start, *(f"{role} {list(numbers)}" for role, numbers in sides.items()), "128-byte swizzle"]


def _listed(opening: str, items: Iterable[str]) -> list[str]:
    """Lines are broken between the items, unless one is too long."""
    text = ", ".join(item.replace(" ", "\0") if len(item) < WIDTH - 16 else item for item in items)
    lines = textwrap.wrap(text, WIDTH, initial_indent=f"{opening} ", subsequent_indent="  ", break_on_hyphens=False)
    return [line.replace("\0", " ") for line in lines]
