"""A map on bools and short integers, in lanes of 8 or 16 bits in the place of the scalar language's 32.

A narrow lane holds the low bits of its value. Those of a sum, a product or a bitwise operation follow from the low
bits of the operands. A comparison and a right shift need the whole value, so its range must show that it fits.
"""

from __future__ import annotations

import dataclasses
import operator

from . import index
from .dtypes import INDEX, DType, bool_, int8, int16, uint8, uint16
from .nest import Array, Kernel, Once, Store
from .scalar import Expr, constant, make, rebuild, select
from .walk import walk

SIGNED = {uint8: int8, uint16: int16}
"""The dtypes of narrow lanes, and their signed views."""
COMPARISONS = ("less", "less_equal", "equal", "not_equal")
_ARITHMETIC = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}
_BITWISE = ("and", "or", "xor", "not")
Range = tuple[int, int]


def narrowed(kernel: Kernel, lanes: int) -> tuple[Kernel, DType] | None:
    """The kernel in its narrowest lanes, and their dtype; or None if this many need 32 bits or more.

    Positions have no narrow form, so its lanes must take adjacent elements of every array.
    """
    if kernel.form != "map" or not kernel.axes or kernel.in_order or kernel.schedule.joined:
        return None
    for dtype in SIGNED:
        narrowing = _Narrowing(kernel.axes[-1], lanes, dtype)
        try:
            stores = tuple(map(narrowing.store, kernel.stores))
        except _TooWideError:
            continue
        return dataclasses.replace(kernel, stages=(Once(stores),)), dtype
    return None


class _TooWideError(Exception):
    """Something in the kernel has no form in these lanes."""


def _require(holds: bool) -> None:
    if not holds:
        raise _TooWideError


def _limits(dtype: DType) -> Range:
    lowest = -(2 ** (dtype.bits - 1)) if dtype.kind == "i" else 0
    return lowest, lowest + 2**dtype.bits - 1


def _fits(values: Range, dtype: DType) -> bool:
    lowest, highest = _limits(dtype)
    return lowest <= values[0] and values[1] <= highest


def _range(x: Expr, args: list[Range]) -> Range:
    """The least and greatest value of an integer, from those of its integer arguments."""
    found = _limits(x.dtype)
    if x.op == "constant":
        found = x.attr, x.attr
    elif x.op == "load":
        found = _limits(x.attr[0].dtype.storage)
    elif x.op in _ARITHMETIC:
        corners = [_ARITHMETIC[x.op](a, b) for a in args[0] for b in args[1]]
        found = min(corners), max(corners)
    elif x.op == "select" or (x.op in ("cast", "bitcast") and args):
        found = min(low for low, _ in args), max(high for _, high in args)
    elif x.op == "shift_right" and x.args[1].op == "constant":
        found = args[0][0] >> x.args[1].attr, args[0][1] >> x.args[1].attr
    elif x.op == "and" and any(low >= 0 for low, _ in args):
        found = 0, min(high for low, high in args if low >= 0)
    elif x.op in ("and", "or", "xor"):
        size = 1 << max(max(~low, high) for low, high in args).bit_length()
        found = -size if any(low < 0 for low, _ in args) else 0, size - 1
    return found if _fits(found, x.dtype) else _limits(x.dtype)


def _is_integer(x: Expr) -> bool:
    return x.dtype.kind in "iu" and x.dtype is not INDEX


class _Narrowing:
    """Rewrites what varies `along` the lanes. What they share is computed as before, and then cut short."""

    def __init__(self, along: Expr, lanes: int, dtype: DType) -> None:
        self.along, self.lanes, self.dtype = along, lanes, dtype
        self._narrow: dict[Expr, Expr] = {}
        self._ranges: dict[Expr, Range] = {}

    def store(self, store: Store) -> Store:
        _require(self._holds(store.array) and index.stride(store.at, self.along) == 1 and self._is_run(store.guard))
        return dataclasses.replace(store, value=(self._rewrite(store.value[0]),))

    def _varies(self, x: Expr) -> bool:
        return self.along in x.free

    def _holds(self, array: Array) -> bool:
        return array.dtype.kind in "biu" and array.dtype.bits <= self.dtype.bits

    def _is_adjacent(self, at: Expr) -> bool:
        """But for a remainder, as in a roll, that wraps round at most once in a vector."""
        (atom, factor), *others = [term for term in index.terms(at)[0].items() if self._varies(term[0])] or [(at, 0)]
        wraps = atom.op == "mod" and atom.attr >= self.lanes and index.stride(atom.args[0], self.along) == 1
        return factor == 1 and not others and (atom is self.along or wraps)

    def _counts_lanes(self, x: Expr) -> bool:
        """Whether it compares two positions whose difference changes by one from lane to lane."""
        are_positions = x.op in COMPARISONS and x.args[0].dtype is INDEX
        steps = [index.stride(arg, self.along) for arg in x.args] if are_positions else []
        return steps in ([1, 0], [0, 1], [-1, 0], [0, -1])

    def _is_run(self, guard: Expr) -> bool:
        """Whether the lanes in which it holds are next to each other."""
        if guard.op == "and":
            return all(map(self._is_run, guard.args))
        bound = guard.args[0] if guard.op == "not" else guard
        return not self._varies(guard) or (bound.op in ("less", "less_equal") and self._counts_lanes(bound))

    def _rewrite(self, root: Expr) -> Expr:
        for x in walk([root], stop=lambda x: x in self._narrow or x.dtype is INDEX):
            if x in self._narrow or x.dtype is INDEX:
                continue
            if _is_integer(x):
                self._ranges[x] = _range(x, [self._ranges[arg] for arg in x.args if _is_integer(arg)])
            if self._varies(x):
                _require(x.dtype.kind != "f")
                self._narrow[x] = self._varying(x)
            else:
                self._narrow[x] = x.cast(self.dtype) if _is_integer(x) else x
        return self._narrow[root]

    def _varying(self, x: Expr) -> Expr:
        if x.op == "load":
            _require(self._holds(x.attr[0]) and self._is_adjacent(x.args[0]) and self._is_run(x.args[1]))
            return make("load", x.args, self.dtype, x.attr)
        if self._counts_lanes(x):
            return x
        _require(all(arg.dtype is bool_ or _is_integer(arg) for arg in x.args))
        if x.op == "call":
            _require(not x.attr.spellings)
            parameters, result = x.attr.body(tuple(arg.dtype for arg in x.args))
            return self._rewrite(*index.substitute([result], dict(zip(parameters, x.args))))
        if x.op in COMPARISONS:
            return self._compared(x)
        if x.op in ("shift_left", "shift_right"):
            _require(x.args[1].op == "constant")
            return self._shifted(x.op, x.args[0], x.args[1].attr)
        args = tuple(self._narrow[arg] for arg in x.args)
        keeps_all = x.op == "and" and args[1] is constant(-1, self.dtype)
        if keeps_all or (x.op in ("cast", "bitcast") and _is_integer(x) and _is_integer(x.args[0])):
            return args[0]
        _require(x.op in (*_ARITHMETIC, *_BITWISE, "negative", "select"))
        return make(x.op, args, bool_ if x.dtype is bool_ else self.dtype)

    def _view(self, *values: Expr) -> DType:
        """The dtype in which the lanes have the whole of each of these."""
        views = [each for each in (SIGNED[self.dtype], self.dtype) if all(_fits(self._ranges[x], each) for x in values)]
        _require(bool(views))
        return views[0]

    def _whole(self, x: Expr, view: DType) -> Expr:
        return self._narrow[x].bitcast(view) if self._varies(x) else x.cast(view)

    def _compared(self, x: Expr) -> Expr:
        """A shared operand that is outside the lanes' range gives the same answer in all of them."""
        _require(_is_integer(x.args[0]))
        view = self._view(*filter(self._varies, x.args))
        narrow = make(x.op, tuple(self._whole(arg, view) for arg in x.args), bool_)
        shared = next((arg for arg in x.args if not _fits(self._ranges[arg], view)), None)
        if shared is None:
            return narrow
        lowest, highest = _limits(view)
        is_inside = (shared >= max(lowest, _limits(shared.dtype)[0])) & (shared <= highest)
        return select(is_inside, narrow, rebuild(x, tuple(arg if arg is shared else arg.lift(0) for arg in x.args)))

    def _shifted(self, op: str, x: Expr, count: int) -> Expr:
        bits, signed = self.dtype.bits, SIGNED[self.dtype]
        if op == "shift_left":
            return self._narrow[x] << count if count < bits else constant(0, self.dtype)
        if x.op == "shift_left" and x.args[1] is x.lift(count) and x.dtype.kind == "i":  # it extends a sign
            low, spare = self._narrow[x.args[0]], bits - (x.dtype.bits - count)
            return low if spare <= 0 else ((low << spare).bitcast(signed) >> spare).bitcast(self.dtype)
        view = self._view(x)
        if view is self.dtype and count >= bits:
            return constant(0, self.dtype)
        return (self._whole(x, view) >> min(count, bits - 1)).bitcast(self.dtype)
