"""What the compiler knows of an elementwise operation. The rows themselves are in `mathlib.table`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from .dtypes import DType, bool_, complex64, complex128, float64

Definitions = Mapping[str | tuple[DType, ...], Callable[..., Any]]
"""Formulas in the scalar language, by the operands' dtype: NumPy's letters for its kinds, or the dtypes themselves.

A real operand is an `Expr`, and a complex one a pair of them.
"""


@dataclass(frozen=True)
class Partial:
    """The partial derivative `times / over`, either of which is 1 if it is not given.

    Each is tensor code, `(xp, y, *operands)`, where `xp` holds the elementwise functions and `y` is the result.
    A tangent is multiplied by the derivative, and a cotangent by its conjugate.
    """

    times: Callable[..., Any] | None = None
    over: Callable[..., Any] | None = None
    negated: bool = False
    overflows: bool = False
    """`times` may be infinite where the operands are finite."""
    absorbs: bool = False
    """A zero of `times` gives zero, even beside NaN."""


@dataclass(frozen=True)
class Linear:
    """A partial derivative that is no factor, such as a selection, as the linear map of a tangent `g`.

    Each is tensor code, `(xp, g, y, *operands)`, and may give None for zero.
    """

    apply: Callable[..., Any]
    transpose: Callable[..., Any] | None = None
    """The map of a cotangent, unless it is the same."""


@dataclass(frozen=True, eq=False)
class Op:
    """An operation on operands that share one dtype; promotion has already happened."""

    name: str
    numpy: Callable[..., Any]
    arity: int
    definitions: Definitions
    partials: tuple[Partial | Linear | None, ...] = ()
    """One for each operand, and None where it is zero. An operation without them cannot be differentiated."""
    _: KW_ONLY
    result: str = "same"
    """The result's dtype: "same" as the operands', "bool", "real" or "complex"."""
    cost: int = 1
    """Roughly the instructions that one real element takes."""
    commutative: bool = False
    libm: str | None = None
    """The C library's name for it, which is also CUDA's and OpenCL's. Such results are not exactly rounded."""
    fast: Definitions = field(default_factory=dict)
    """What takes the place of a definition under `math="fast"`."""
    rounded: bool = False
    """Its results are values of their dtype already, however narrow that is."""
    analytic: bool = True
    """On complex numbers, each partial derivative is one complex factor."""
    folds: bool = True
    """Unless it is in `libm`, NumPy gives the bits that every device does, so constants may be folded."""

    @functools.cached_property
    def kinds(self) -> str:
        """The kinds of which it takes every dtype."""
        return "".join(key for key in self.definitions if isinstance(key, str))

    @property
    def is_stepwise(self) -> bool:
        """Whether its derivative is zero."""
        return bool(self.partials) and not any(self.partials)

    def definition(self, dtype: DType, fast: bool = False) -> Callable[..., Any] | None:
        """The formula for operands of `dtype`, if it takes them."""
        for key, formula in (*(self.fast.items() if fast else ()), *self.definitions.items()):
            if dtype.kind in key if isinstance(key, str) else dtype in key:
                return formula
        return None

    def result_dtype(self, operand: DType) -> DType:
        if self.result == "complex":
            return complex128 if operand is float64 else complex64
        return {"same": operand, "bool": bool_, "real": operand.real}[self.result]


class OwnName(str):
    """The name of an operation of the user's. It carries its row, which is in no table."""

    row: Op


class _Table(dict[str, Op]):
    def __missing__(self, name: str) -> Op:
        if isinstance(name, OwnName):
            return name.row
        raise KeyError(name)


OPS = _Table()
CONVERSIONS = ("cast", "narrow", "materialise", "bitcast")
"""The operations that take the result's dtype from their node."""


def define(*rows: Op) -> None:
    """Add operations. Graphs and caches know one by its name, so a name keeps its meaning."""
    for op in rows:
        if op.name in OPS:
            raise ValueError(f"there is already an elementwise operation named {op.name!r}")
        if len(op.partials) not in (0, op.arity):
            raise ValueError(f"{op.name} has {op.arity} operands, but {len(op.partials)} partial derivatives")
        OPS[op.name] = op
