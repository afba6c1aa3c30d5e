"""Cheaper spellings of what a CPU's maps and rows do with narrow numbers."""

from __future__ import annotations

from ..ir.dtypes import DType, float32, int32, uint8
from ..ir.index import Index
from ..ir.nest import Kernel, is_staged, rewritten
from ..ir.scalar import Expr, constant, fma, rebuild, routine, rule, select
from ..ir.target import DeviceCapabilities
from ..mathlib.conversions import bfloat16_to_float, drop_bits, float_to_bfloat16
from ..mathlib.toolkit import bits_of

_ARITHMETIC = ("add", "subtract", "multiply", "divide")


def with_peepholes(kernel: Kernel, device: DeviceCapabilities) -> Kernel:
    if all(array.dtype.itemsize >= 4 for array in kernel.arrays):
        return kernel
    has_fma, shifts_lanes = "fma" in device.features, "avx2" in device.features and not kernel.schedule.across
    has_short_nan: set[Expr] = set()

    def visit(x: Expr, args: Index) -> Expr:
        x = rebuild(x, args)
        if _calls(x, float_to_bfloat16) and args[0].op in _ARITHMETIC and args[0] in has_short_nan:
            x = result_to_bfloat16(*args)
        elif _calls(x, bfloat16_to_float) and _calls(args[0], result_to_bfloat16):
            x = round_result(*args[0].args)
        elif is_staged(x) and has_fma:
            x = _with_exact_products(x)
        elif x.op == "select" and x.dtype is int32 and shifts_lanes:
            x = _as_one_field(x)
        if x.dtype is float32 and _keeps_nan_short(x, has_short_nan):
            has_short_nan.add(x)
        return x

    return rewritten(kernel, visit)


def _calls(x: Expr, *routines: object) -> bool:
    return x.op == "call" and x.attr in routines


def _keeps_nan_short(x: Expr, known: set[Expr]) -> bool:
    """Whether the low half is zero if it is NaN. A CPU passes on an operand's NaN, or makes one with no payload."""
    if x.op in (*_ARITHMETIC, "negative", "select"):
        return known.issuperset(x.args[x.op == "select" :])
    is_number = x.attr == x.attr if x.op == "constant" else x.op == "cast" and x.args[0].dtype.kind != "f"
    return is_number or _calls(x, bfloat16_to_float, round_result)


@routine
def result_to_bfloat16(x: Expr) -> Expr:
    """Of arithmetic on bfloat16, whose NaN has no low bits that could carry."""
    return drop_bits(bits_of(x), 16).bitcast(int32)


@routine
def round_result(x: Expr) -> Expr:
    """Of arithmetic on bfloat16, whose NaN has no low bits that could carry."""
    bits = bits_of(x)
    return ((bits + 0x7FFF + ((bits >> 16) & 1)) & 0xFFFF0000).bitcast(float32)


def _with_exact_products(fold: Expr) -> Expr:
    """A sum of products of narrow numbers is a thin matrix product, and a multiply-add drops no rounding from it."""
    term, combine = fold.args[0], fold.attr.combine
    is_sum = len(combine.parameters) == 2 and combine.results == (combine.parameters[0] + combine.parameters[1],)
    if is_sum and term.op == "multiply" and term.dtype is float32 and all(map(_is_narrow, term.args)):
        return rebuild(fold, (exact_product(*term.args), *fold.args[1:]))
    return fold


def _is_narrow(x: Expr) -> bool:
    if x.op == "cast":
        return x.args[0].op == "load" and x.args[0].attr[0].dtype.itemsize == 1
    return x.op == "call" and (x.attr.decodes is not None or x.attr is round_result)


@routine
def exact_product(a: Expr, b: Expr) -> Expr:
    return a * b


@rule("add")
def _fused_exact_product(args: Index, dtype: DType, attr: object) -> Expr | None:
    total, term = args
    return fma(term.args[0], term.args[1], total) if _calls(term, exact_product) else None


def _as_one_field(choice: Expr) -> Expr:
    """A choice among the bit fields of one number is a shift by a count that each lane chooses."""
    yes, no = map(_field, choice.args[1:])
    if yes is None or no is None or yes[0] is not no[0] or yes[2] != no[2]:
        return choice
    return (yes[0] >> select(choice.args[0], yes[1], no[1])) & yes[2]


def _field(x: Expr) -> tuple[Expr, Expr, int] | None:
    """The number, the count and the mask with which `x` is `number >> count & mask`."""
    if x.op == "and" and x.args[1].op == "constant":
        inner, mask = x.args[0], x.args[1].attr
        return (inner.args[0], inner.args[1], mask) if inner.op == "shift_right" else (inner, constant(0, int32), mask)
    if x.op == "shift_right" and x.args[1].op == "constant" and x.args[0].op == "load":
        return (x.args[0], x.args[1], 0xFF >> x.args[1].attr) if x.args[0].attr[0].dtype is uint8 else None
    return None
