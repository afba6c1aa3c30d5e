"""Elementwise functions. They broadcast, promote as NumPy 2 does, and take tensors, arrays and scalars."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, overload

import numpy as np

from .. import settings
from ..ir import graph, views
from ..ir.dtypes import DType, as_dtype, bool_, float16, float32, float64, int8, uint64
from ..ir.graph import Apply, Node
from ..ir.ops import OPS
from ..tensor import intervals
from ..tensor.errstate import raising
from ..tensor.numbers import number_node
from ..tensor.promotion import NUMBERS, integer_range, promote, type_of
from ..tensor.tensor import Tensor, view, wrap, wrap_map
from . import eager
from .conversion import asarray, astype, cast, is_scalar, require_room
from .float_errors import check_map, check_number
from .operands import broadcast, common_device, refuse_if, tensors
from .ufuncs import Ufunc, takes_out

_broadcast = functools.lru_cache(4096)(broadcast)
Unary = Callable[[Any], Tensor]


@functools.cache
def _operand_dtype(op: str, *types: DType | type) -> DType:
    """The dtype that `op` works in: the promoted one, or the smallest above it that the operation takes."""
    dtype, kinds = promote(*types), OPS[op].kinds
    if op == "complex":
        dtype = promote(dtype, float32)
    if dtype.kind in kinds:
        return dtype
    if dtype.kind in "biu" and "i" not in kinds:
        strong = [x for x in types if isinstance(x, DType)]  # each by itself: int8 and uint8 both fit in float16
        return float64 if op == "divide" or promote(*strong) is not dtype else promote(float16, *strong)
    if dtype is bool_ and op not in ("subtract", "negative", "sign"):
        return int8
    names = " and ".join(x.name if isinstance(x, DType) else f"a Python {x.__name__}" for x in types)
    raise TypeError(f"{op} does not take {names}" + "; use ^ or ~ on bools" * (dtype is bool_))


@functools.cache
def _unpromoted(op: str, name: str, math: str) -> tuple[Apply, DType] | None:
    """The attr and the dtype of a map, if it takes operands of this dtype as they are."""
    dtype = as_dtype(name)
    if dtype.kind not in OPS[op].kinds or _operand_dtype(op, dtype) is not dtype:
        return None
    return Apply(op, math == "fast"), OPS[op].result_dtype(dtype)


def _prepare(name: str, operands: tuple[Any, ...]) -> list[Any]:
    """`operands` as tensors and scalars."""
    return [
        x if type(x) is Tensor or isinstance(x, NUMBERS) else asarray(x, device=common_device(name, operands))
        for x in operands
    ]


def apply(op: str, *operands: Any, name: str | None = None) -> Tensor:
    """One operation of the IR's table, with promotion and broadcasting. An error may give it another `name`."""
    x, y, is_checked = operands[0], operands[-1], raising()
    if type(x) is Tensor and not (x._is_weak or is_checked or (cell := x._cell).loop) and len(operands) <= 2:
        # The commonest cases need no promotion.
        own = cell.node or cell.current()
        args: tuple[Node, ...] = ()
        if type(y) is Tensor:
            other = y._cell
            if other.dtype is own.dtype and other.shape == own.shape and y.device is x.device and not other.loop:
                args = (own,) if len(operands) == 1 else (own, other.node or other.current())
        elif (type(y) is float or type(y) is int) and own.dtype.kind == "f":
            args = own, number_node(y, own.dtype)
        if args and (plain := _unpromoted(op, own.dtype.name, settings.current().math)):
            return wrap_map(graph.make("map", args, plain[0], own.shape, plain[1]), x.device)
    for x in operands:
        if type(x) is Tensor and x._cell.loop and (found := eager.apply(op, operands, _operand_dtype)) is not None:
            return found
    device = common_device(op, operands)
    values = _prepare(op, operands)
    nodes: list[Node] = []
    if has_condition := op in ("where", "needed"):
        nodes.append(cast(asarray(values.pop(0), device=device).node, bool_))
    types = [type_of(x) for x in values]
    dtype = _operand_dtype(op, *types)
    nodes += [cast(x.node, dtype) if type(x) is Tensor else number_node(x, dtype) for x in values]
    for x, node in zip(values, nodes[has_condition:]):
        if type(x) is Tensor and x._is_weak:
            require_room(x, dtype)
        elif is_checked and OPS[op].result != "bool":
            check_number(x, node, device)
    shapes = {node.shape for node in nodes if node.shape}
    if len(shapes) > 1:
        shape = _broadcast(op, tuple([node.shape for node in nodes]))
        nodes = [views.broadcast(node, shape) if node.shape else node for node in nodes]
    node = graph.elementwise(op, *nodes, fast=settings.current().math == "fast")
    result = wrap(node, device)
    if is_checked:
        check_map(name or op, node, result)
    if type(types[0]) is type and type(types[-1]) is type and not result.shape:  # as Python's numbers give Python's
        are_weak = all(type(x) is type for x in types) and any(type(x) is Tensor for x in values)
        result._is_weak = are_weak and result.dtype is not bool_  # a function's truth is NumPy's, on which ~ is "not"
    return result


def _named(function: Callable[..., Tensor], name: str, doc: str) -> Ufunc:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return Ufunc(function)


def _unary(op: str, doc: str) -> Ufunc:
    return _applying(op, _named(lambda x, /: apply(op, x), op, doc))


def _binary(op: str, doc: str) -> Ufunc:
    return _applying(op, _named(lambda x1, x2, /: apply(op, x1, x2), op, doc))


def _applying(op: str, ufunc: Ufunc) -> Ufunc:
    ufunc.function = functools.partial(apply, op)  # which saves each operation a frame
    return ufunc


def _unchanged(x: Tensor) -> Tensor:
    return x.copy() if x._is_weak else wrap(cast(x.node, promote(x.dtype)), x.device)


def _filled(x: Tensor, value: bool, dtype: DType) -> Tensor:
    return wrap(graph.constant(value, dtype, x.shape), x.device)


def _for_kinds(op: str, kinds: str, otherwise: Callable[[Tensor], Tensor], doc: str) -> Ufunc:
    """An operation whose answer is known for the other kinds of dtype."""

    def function(x: Any, /) -> Tensor:
        x = asarray(x)
        return apply(op, x) if x.dtype.kind in kinds else otherwise(x)

    return _named(function, op, doc)


def _part(op: str, x: Tensor) -> Tensor:
    if x.dtype.kind == "c":
        window = x._cell.layout._replace(dtype=x.dtype.real, part=op)
        return apply(op, x) if is_scalar(x) else view(x, window, lambda z: graph.elementwise(op, z))
    if op == "real":
        return _unchanged(x) if is_scalar(x) or x.dtype is not promote(x.dtype) else x
    zeros = _filled(x, False, promote(x.dtype))
    return zeros if is_scalar(x) else view(zeros, zeros._cell.layout._replace(writeable=False), lambda same: same)


add = _binary("add", "x1 + x2.")
subtract = _binary("subtract", "x1 - x2.")
multiply = _binary("multiply", "x1 * x2.")
divide = _binary("divide", "x1 / x2. Integers give float64.")
floor_divide = _binary("floor_divide", "x1 // x2, rounded down. An integer divided by zero is 0.")
remainder = _binary("remainder", "x1 % x2, with the sign of x2.")
maximum = _binary("maximum", "The greater of the two, or NaN if either is.")
minimum = _binary("minimum", "The lesser of the two, or NaN if either is.")
copysign = _binary("copysign", "The magnitude of x1 with the sign of x2.")
nextafter = _binary("nextafter", "The float next to x1 in the direction of x2.")
hypot = _binary("hypot", "sqrt(x1**2 + x2**2), without overflow on the way.")
atan2 = _binary("atan2", "The angle of the point (x2, x1), from -pi to pi.")
bitwise_and = _binary("bitwise_and", "x1 & x2.")
bitwise_or = _binary("bitwise_or", "x1 | x2.")
bitwise_xor = _binary("bitwise_xor", "x1 ^ x2.")
bitwise_left_shift = _binary("bitwise_left_shift", "x1 << x2. Shifting by the width or more gives 0.")
bitwise_right_shift = _binary("bitwise_right_shift", "x1 >> x2, keeping the sign.")
bitwise_invert = _unary("bitwise_invert", "~x.")
negative = _unary("negative", "-x.")
abs = _unary("abs", "The magnitude, which is real for complex numbers too.")
sign = _unary("sign", "-1, 0, 1 or NaN; x / abs(x) for complex numbers.")
signbit = _unary("signbit", "Whether the sign bit is set, as it is in -0.0.")
sqrt = _unary("sqrt", "The square root.")
exp = _unary("exp", "e ** x.")
expm1 = _unary("expm1", "exp(x) - 1, accurate near zero.")
log = _unary("log", "The natural logarithm.")
log1p = _unary("log1p", "log(1 + x), accurate near zero.")
log2 = _unary("log2", "The logarithm to base 2.")
log10 = _unary("log10", "The logarithm to base 10.")
sin = _unary("sin", "The sine of an angle in radians.")
cos = _unary("cos", "The cosine of an angle in radians.")
tan = _unary("tan", "The tangent of an angle in radians.")
asin = _unary("asin", "The inverse sine.")
acos = _unary("acos", "The inverse cosine.")
atan = _unary("atan", "The inverse tangent.")
sinh = _unary("sinh", "The hyperbolic sine.")
cosh = _unary("cosh", "The hyperbolic cosine.")
tanh = _unary("tanh", "The hyperbolic tangent.")
asinh = _unary("asinh", "The inverse hyperbolic sine.")
acosh = _unary("acosh", "The inverse hyperbolic cosine.")
atanh = _unary("atanh", "The inverse hyperbolic tangent.")
erf = _unary("erf", "The error function of a real number.")
erfc = _unary("erfc", "1 - erf(x), accurate where that is small.")
floor = _for_kinds("floor", "fc", _unchanged, "Round down.")
ceil = _for_kinds("ceil", "fc", _unchanged, "Round up.")
trunc = _for_kinds("trunc", "fc", _unchanged, "Round toward zero.")
conj = _for_kinds(
    "conj", "c", lambda x: _unchanged(astype(x, int8) if x.dtype is bool_ else x), "The complex conjugate."
)
real = _named(lambda x, /: _part("real", asarray(x)), "real", "The real part, as a view.")
imag = _named(lambda x, /: _part("imag", asarray(x)), "imag", "The imaginary part, as a view.")
isnan = _for_kinds("isnan", "fc", lambda x: _filled(x, False, bool_), "Whether any part is NaN.")
isinf = _for_kinds("isinf", "fc", lambda x: _filled(x, False, bool_), "Whether any part is infinite.")
isfinite = _for_kinds("isfinite", "fc", lambda x: _filled(x, True, bool_), "Whether no part is infinite or NaN.")


def _compare(op: str, decide: Callable[[Any, Any], bool], x1: Any, x2: Any) -> Tensor:
    """Integers are compared exactly, even where no integer dtype holds both sides."""
    if type(x1) is Tensor and type(x2) is Tensor and x1._cell.dtype is x2._cell.dtype and x1._is_weak == x2._is_weak:
        return apply(op, x1, x2)
    if type(x1) is Tensor and type(x2) is int and 0 <= x2 < 128:  # which every dtype holds
        return apply(op, x1, x2)
    x1, x2 = _prepare(op, (x1, x2))
    for x, other, ordered in ((x1, x2, decide), (x2, x1, lambda a, b: decide(b, a))):
        if type(x) is not Tensor or x.dtype.kind not in "iu":
            continue
        if type_of(other) is int and type(other) is Tensor:  # a loop's counter, whose value is not known
            if not x._is_weak:
                return _compare(op, decide, *(Tensor(y.node, y.device) for y in (x1, x2)))
        elif type_of(other) is int:
            lowest, highest = integer_range(x.dtype)
            if not lowest <= other <= highest:
                return _filled(x, ordered(0, other), bool_)
        elif x.dtype.kind == "i" and type_of(other) is uint64:
            unsigned = [astype(each, uint64, device=x.device) for each in (x1, x2)]
            return where(x < 0, ordered(-1, 0), apply(op, *unsigned))
    return apply(op, x1, x2)


@Ufunc
def equal(x1: Any, x2: Any, /) -> Tensor:
    """x1 == x2."""
    return _compare("equal", operator.eq, x1, x2)


@Ufunc
def not_equal(x1: Any, x2: Any, /) -> Tensor:
    """x1 != x2."""
    return _compare("not_equal", operator.ne, x1, x2)


@Ufunc
def less(x1: Any, x2: Any, /) -> Tensor:
    """x1 < x2."""
    return _compare("less", operator.lt, x1, x2)


@Ufunc
def less_equal(x1: Any, x2: Any, /) -> Tensor:
    """x1 <= x2."""
    return _compare("less_equal", operator.le, x1, x2)


@Ufunc
def greater(x1: Any, x2: Any, /) -> Tensor:
    """x1 > x2."""
    return less(x2, x1)


@Ufunc
def greater_equal(x1: Any, x2: Any, /) -> Tensor:
    """x1 >= x2."""
    return less_equal(x2, x1)


def _truth(name: str, *operands: Any) -> list[Tensor]:
    return [asarray(x, bool_) for x in tensors(name, operands)]


@Ufunc
def logical_and(x1: Any, x2: Any, /) -> Tensor:
    """Whether neither is zero."""
    return bitwise_and(*_truth("logical_and", x1, x2))


@Ufunc
def logical_or(x1: Any, x2: Any, /) -> Tensor:
    """Whether either is not zero."""
    return bitwise_or(*_truth("logical_or", x1, x2))


@Ufunc
def logical_xor(x1: Any, x2: Any, /) -> Tensor:
    """Whether exactly one is zero."""
    return bitwise_xor(*_truth("logical_xor", x1, x2))


@Ufunc
def logical_not(x: Any, /) -> Tensor:
    """Whether it is zero."""
    return bitwise_invert(*_truth("logical_not", x))


@Ufunc
def positive(x: Any, /) -> Tensor:
    """+x."""
    x = asarray(x)
    if x.dtype is bool_:
        raise TypeError("positive does not take bool")
    return _unchanged(x)


@Ufunc
def square(x: Any, /) -> Tensor:
    """x * x."""
    x = asarray(x)
    x = astype(x, int8) if x.dtype is bool_ else x
    return apply("multiply", x, x, name="square")


@Ufunc
def reciprocal(x: Any, /) -> Tensor:
    """1 / x. Integers stay integers, as in NumPy."""
    x = asarray(x)
    one = complex(1, -0.0) if x.dtype.kind == "c" else 1  # which gives a zero part NumPy's sign
    return astype(apply("divide", one, x, name="reciprocal"), int8 if x.dtype is bool_ else promote(x.dtype))


def _is_known_negative(x: Any) -> Any:
    """Whether a number is negative, or some element of an array that is still on the host."""
    if isinstance(x, (np.ndarray, list, tuple, range)):
        return any(map(_is_known_negative, [x.min(initial=0)] if isinstance(x, np.ndarray) else x))
    return isinstance(x, NUMBERS) and x < 0  # type: ignore[operator]


@Ufunc
def pow(x1: Any, x2: Any, /) -> Tensor:
    """x1 ** x2. The scalar exponents 2, 0.5 and -1 are a product, a square root and a division, as in NumPy."""
    given = x2
    x1, x2 = _prepare("pow", (x1, x2))
    dtype = _operand_dtype("pow", type_of(x1), type_of(x2))
    if dtype.kind == "i":
        error = ValueError("pow: integers cannot be raised to a negative integer power; make the base a float")
        if _is_known_negative(given):
            raise error
        if type(given) is Tensor and (given._is_weak or intervals.interval(given.node)[0] < 0):
            refuse_if(given < 0, error)
    is_number = type(x2) in (int, float) or issubclass(type(x2), np.floating)
    if type(x1) is Tensor and is_number and x2 in _POWERS and not (dtype.kind == "u" and x2 < 0):
        is_weak = x1._is_weak and type(x2) in (int, float)
        return _POWERS[x2](Tensor(cast(x1.node, dtype), x1.device, is_weak))
    return apply("pow", x1, x2, name="power")


_POWERS: dict[float, Unary] = {2: square, 1: _unchanged, 0.5: sqrt, -1: reciprocal}


@takes_out
def round(x: Any, /, decimals: int = 0) -> Tensor:
    """Round to the nearest, ties going to even."""
    x, decimals = asarray(x), operator.index(decimals)
    if x.dtype.kind in "iu" and decimals >= 0:
        return _unchanged(x)
    if decimals == 0:
        return apply("round", x)
    if x.dtype is bool_:
        raise TypeError("round does not take bool with decimals")
    if x.dtype.kind == "c":
        return apply("complex", round(real(x), decimals), round(imag(x), decimals))
    if decimals > 0:
        return apply("round", x * 10.0**decimals) / 10.0**decimals
    return astype(apply("round", x / 10.0**-decimals) * 10.0**-decimals, promote(x.dtype))


@Ufunc
@np.errstate(all="ignore")  # its result is NaN or infinite only if an operand is
def logaddexp(x1: Any, x2: Any, /) -> Tensor:
    """log(exp(x1) + exp(x2)), without overflow."""
    values, device = _prepare("logaddexp", (x1, x2)), common_device("logaddexp", (x1, x2))
    dtype = _operand_dtype("log", *map(type_of, values))
    if dtype.kind == "c":
        raise TypeError(f"logaddexp does not take {dtype}")
    a, b = (astype(asarray(x, dtype, device=device), dtype.accumulator) for x in values)
    high, low = where(a < b, b, a), where(a < b, a, b)  # one choice for both, so a tie has its true derivatives
    gap = where(equal(a, b) & isinf(a), 0, low - high)
    lost = low - gap - high  # in rounding the gap, which the exponential would magnify
    share = where(gap > -0.5, 1 + expm1(gap), exp(gap))  # the first is the more exact, where that counts the most
    return astype(log1p(share) + (high + where(isfinite(lost), lost, 0) * share / (1 + share)), dtype)


@Ufunc
def fma(x1: Any, x2: Any, x3: Any, /) -> Tensor:
    """x1 * x2 + x3 on real floats, rounded once."""
    return apply("fma", x1, x2, x3)


@overload
def where(condition: Any, /) -> tuple[Tensor, ...]: ...
@overload
def where(condition: Any, x1: Any, x2: Any, /) -> Tensor: ...
def where(condition: Any, x1: Any = None, x2: Any = None, /) -> Tensor | tuple[Tensor, ...]:
    """`x1` where the condition holds, and `x2` elsewhere. A NaN on the side not taken stays there.

    With the condition alone, it is `nonzero`.

    >>> import tensorc as tc
    >>> x = tc.asarray([4.0, -1.0], device="reference")
    >>> tc.where(x > 0, tc.sqrt(x), 0).tolist()
    [2.0, 0.0]
    """
    if x1 is None and x2 is None:
        return tuple(asarray(condition).nonzero())
    if x1 is None or x2 is None:
        raise ValueError("where takes both x1 and x2, or neither")
    return apply("where", condition, x1, x2)


@takes_out
def clip(x: Any, /, min: Any = None, max: Any = None, *, a_min: Any = None, a_max: Any = None) -> Tensor:
    """`x` held between the bounds, either of which may be None. NaN stays NaN. NumPy also says `a_min` and `a_max`."""
    if a_min is not None or a_max is not None:
        if max is not None or (min is not None and a_min is not None):
            raise ValueError("clip: give the bounds as min and max, or as a_min and a_max, not both")
        min, max = (min if a_min is None else a_min), a_max
    result = _unchanged(asarray(x, device=common_device("clip", (x, min, max))))
    if result.dtype.kind in "iu":
        lowest, highest = integer_range(result.dtype)
        min = None if min.__class__ is int and min <= lowest else min
        max = None if max.__class__ is int and max >= highest else max
    if min is not None and max is not None:
        min, max = _prepare("clip", (result, min, max))[1:]
        result = astype(result, promote(*map(type_of, (result, min, max))), copy=False)
    if isinstance(min, NUMBERS) and isinstance(max, NUMBERS):  # between numbers, NumPy leaves a zero its sign
        return minimum(max, maximum(min, result))
    result = result if min is None else maximum(result, min)
    return result if max is None else minimum(result, max)


def isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    """Whether `a` is within `atol + rtol * abs(b)` of `b`."""
    a, b = tensors("isclose", (a, b))
    b = asarray(b, promote(b.dtype, float))
    with np.errstate(invalid="ignore"):  # of infinities
        close: Tensor = (abs(a - b) <= atol + rtol * abs(b)) & isfinite(b) | equal(a, b)
    return close | isnan(a) & isnan(b) if equal_nan else close
