"""The elementwise operations: one row each, with its NumPy meaning, its cost and its spelling."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .dtypes import DType, bool_, complex64, complex128, float64

PHILOX_MULTIPLIERS, PHILOX_KEY_STEPS, PHILOX_ROUNDS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85), 10


@dataclass(frozen=True)
class Op:
    """An operation on operands that share one dtype; promotion has already happened."""

    name: str
    numpy: Callable[..., Any]
    arity: int
    kinds: str = "biufc"
    """The kinds of dtype that it takes. With none, it is only for uint32."""
    result: str = "same"
    """The result's dtype: "same" as the operands', "bool", "real" or "complex"."""
    cost: int = 1
    """Roughly the instructions that one real element takes."""
    commutative: bool = False
    libm: str | None = None
    """The C library's name for it, which is also CUDA's and OpenCL's. Such results are not exactly rounded."""

    def result_dtype(self, operand: DType) -> DType:
        if self.result == "complex":
            return complex128 if operand is float64 else complex64
        return {"same": operand, "bool": bool_, "real": operand.real}[self.result]


def _erf(x: Any) -> Any:
    return np.vectorize(math.erf, otypes=[np.float64])(x)


def _erfc(x: Any) -> Any:
    return np.vectorize(math.erfc, otypes=[np.float64])(x)


def _fma(a: Any, b: Any, c: Any) -> Any:
    return np.longdouble(a) * np.longdouble(b) + np.longdouble(c)


def _complex(real: Any, imag: Any) -> Any:
    return np.stack(np.broadcast_arrays(real, imag), axis=-1).view(np.result_type(real, np.complex64))[..., 0]


def _philox(key0: Any, key1: Any, a: Any, b: Any, c: Any, d: Any, word: Any) -> Any:
    for _ in range(PHILOX_ROUNDS):
        first, second = (x.astype(np.uint64) * np.uint64(y) for x, y in zip((a, c), PHILOX_MULTIPLIERS))
        mixed = (second >> 32) ^ b ^ key0, second, (first >> 32) ^ d ^ key1, first
        a, b, c, d = (x.astype(np.uint32) for x in mixed)
        key0, key1 = key0 + PHILOX_KEY_STEPS[0], key1 + PHILOX_KEY_STEPS[1]
    return np.choose(word, (a, b, c, d))


def _function(name: str, cost: int, kinds: str = "fc") -> Op:
    ufunc = getattr(np, name)
    return Op(name, ufunc, ufunc.nin, kinds, cost=cost, libm=name)


_TABLE = (
    Op("add", np.add, 2, commutative=True),
    Op("subtract", np.subtract, 2, "iufc"),
    Op("multiply", np.multiply, 2, commutative=True),
    Op("divide", np.divide, 2, "fc", cost=6),
    # For the chain rule: a strong zero, in the first operand, gives zero even beside NaN. So does either absorbing one.
    Op("strong_multiply", lambda a, b: np.where(a == 0, 0, a * b), 2, "fc"),
    Op("strong_divide", lambda a, b: np.where(a == 0, 0, a / b), 2, "fc", cost=6),
    Op("absorbing_multiply", lambda a, b: np.where((a == 0) | (b == 0), 0, a * b), 2, "fc"),
    Op("floor_divide", np.floor_divide, 2, "iuf", cost=24),
    Op("remainder", np.remainder, 2, "iuf", cost=24),
    Op("negative", np.negative, 1, "iufc"),
    Op("abs", np.abs, 1, result="real"),
    Op("sign", np.sign, 1, "iufc", cost=3),
    Op("maximum", np.maximum, 2, cost=2),
    Op("minimum", np.minimum, 2, cost=2),
    Op("fma", _fma, 3, "f"),
    Op("sqrt", np.sqrt, 1, "fc", cost=6),
    Op("floor", np.floor, 1, "f"),
    Op("ceil", np.ceil, 1, "f"),
    Op("trunc", np.trunc, 1, "f"),
    Op("round", np.rint, 1, "fc"),
    Op("copysign", np.copysign, 2, "f", cost=2),
    Op("nextafter", lambda x, toward: np.where(x == toward, toward, np.nextafter(x, toward)), 2, "f", cost=8),
    Op("equal", np.equal, 2, result="bool", commutative=True),
    Op("not_equal", np.not_equal, 2, result="bool", commutative=True),
    Op("less", np.less, 2, result="bool"),
    Op("less_equal", np.less_equal, 2, result="bool"),
    Op("isnan", np.isnan, 1, "fc", "bool"),
    Op("isinf", np.isinf, 1, "fc", "bool"),
    Op("isfinite", np.isfinite, 1, "fc", "bool"),
    Op("signbit", np.signbit, 1, "f", "bool"),
    Op("bitwise_and", np.bitwise_and, 2, "biu", commutative=True),
    Op("bitwise_or", np.bitwise_or, 2, "biu", commutative=True),
    Op("bitwise_xor", np.bitwise_xor, 2, "biu", commutative=True),
    Op("bitwise_invert", np.invert, 1, "biu"),
    Op("bitwise_left_shift", np.left_shift, 2, "iu", cost=2),
    Op("bitwise_right_shift", np.right_shift, 2, "iu", cost=2),
    Op("real", np.real, 1, "c", "real", cost=0),
    Op("imag", np.imag, 1, "c", "real", cost=0),
    Op("conj", np.conj, 1, "c"),
    Op("complex", _complex, 2, "f", "complex", cost=0),
    Op("erf", _erf, 1, "f", cost=24, libm="erf"),
    Op("erfc", _erfc, 1, "f", cost=32, libm="erfc"),
    _function("pow", 60, "iufc"),
    _function("hypot", 16, "f"),
    _function("atan2", 32, "f"),
    *(_function(name, 14) for name in ("exp", "expm1")),
    *(_function(name, 20) for name in ("log", "log1p", "log2", "log10", "sin", "cos", "tanh")),
    *(_function(name, 28) for name in ("tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh")),
    # Of uint32 alone: a key of two words, a counter of four, and which word of their block.
    Op("philox", _philox, 7, "", cost=6),
    # `where` takes a bool first. The rest take the result's dtype from their node: `narrow` is the cast that ends
    # an accumulation, which a fused epilogue may put off, and `materialise` is a copy that is always stored.
    Op("where", np.where, 3),
    Op("cast", np.asarray, 1),
    Op("narrow", np.asarray, 1, "f"),
    Op("materialise", np.asarray, 1, cost=0),
    Op("bitcast", np.asarray, 1, "iuf", cost=0),
)
OPS = {op.name: op for op in _TABLE}
CONVERSIONS = ("cast", "narrow", "materialise", "bitcast")
