"""Random numbers as pure functions of a key and a position: Philox4x32-10, with the same bits on every device.

A key is a tensor of two uint32. Element `i` of `bits(key, shape)` is word `i % 4` of the block whose counter is
`(i // 4, 0)`, in two 64-bit halves. `fold_in` and `split` make keys from the counters `(data, 1)` and `(place, 2)`.
"""

from __future__ import annotations

import functools
import math
import operator
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import settings
from .ir import graph, index
from .ir.dtypes import DType, as_dtype, bfloat16, float16, float32, float64, int64, uint32, uint64
from .ir.index import Shape
from .ops import bits as words
from .ops.conversion import asarray
from .ops.datatypes import finfo
from .ops.elementwise import clip, floor, maximum, minimum, nextafter, sqrt, where
from .ops.legacy_random import advice, refusing_legacy_calls
from .ops.manipulation import broadcast_to, stack
from .ops.operands import as_shape, broadcast, common_device, require_broadcastable
from .runtime.device import Device
from .runtime.devices import resolve
from .tensor.numbers import TracedNumber, argument_node
from .tensor.promotion import NUMBERS, integer_range, promote, type_of
from .tensor.tensor import Tensor, wrap
from .tracing.graph_cache import cache_graph
from .tracing.loops import python_int

__all__ = ["bernoulli", "bits", "default_rng", "fold_in", "key", "normal", "philox", "randint", "split", "uniform"]

_BITS, _FOLDED, _SPLIT = range(3)
_PRECISION = {bfloat16: 8, float16: 11, float32: 24, float64: 53}
_SERIES_TERMS = {float32: 6, float64: 11}
_NUMPYS = ("BitGenerator", "MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64", "SeedSequence")
Size = int | Sequence[int]


def default_rng(seed: Any = None) -> Any:
    """NumPy's generator for `seed`, with NumPy's numbers and methods. What would be an array is a tensor.

    It draws on the host, so a jitted function cannot use one from outside it: pass the draws in, or use a `key`.

    >>> import tensorc as tc
    >>> tc.random.default_rng(0).integers(0, 10, 3).tolist()
    [8, 6, 5]
    """
    kind = __getattr__("Generator")
    if isinstance(seed, kind):
        return seed
    return kind(np.random.default_rng(seed.tolist() if type(seed) is Tensor else seed).bit_generator)


def key(seed: Any, *, device: Device | str | None = None) -> Tensor:
    """The key for an integer of up to 64 bits, which may be traced: its low word, then its high one."""
    if type(seed) is not TracedNumber and isinstance(seed, (int, np.integer)):
        return asarray(np.array(_low_and_high("key", int(seed)), np.uint32), device=device)
    return stack(_halves("key", seed, device))


def fold_in(key: Any, data: Any) -> Tensor:
    """A new key for each value of one integer, such as a loop's counter."""
    key = _as_key("fold_in", key, data)
    derived: Tensor = _derived(key, *_halves("fold_in", data, key.device), _FOLDED)
    return derived


def split(key: Any, num: Size = 2) -> Tensor:
    """`num` new keys, as the rows of a tensor; or a shape of them. Each depends on its place alone, not on `num`.

    >>> import tensorc as tc
    >>> first, second = tc.random.split(tc.random.key(0, device="reference"))
    >>> first.shape
    (2,)
    """
    key = _as_key("split", key)
    derived: Tensor = _derived(key, *_counter(key, as_shape("split", num), 1), _SPLIT)
    return derived


def philox(key: Any, counter: Any, *rest: Any) -> Any:
    """The generator itself: the four words for each counter of four uint32, along the last axis.

    The counter may be four arguments instead, which broadcast. The words are then a tuple, with no interleaving.
    """
    key = _as_key("philox", key, counter, *rest)
    if len(rest) not in (0, 3):
        raise TypeError(f"philox: a counter is one argument or four, not {1 + len(rest)}")
    if rest:
        parts = [asarray(x, uint32, device=key.device) for x in (counter, *rest)]
        shape = broadcast("philox", [x.shape for x in parts])
        return tuple(_block(key, [broadcast_to(x, shape) if x.shape else x for x in parts]))
    counter = asarray(counter, uint32, device=key.device)
    if counter.shape[-1:] != (4,):
        raise ValueError(f"philox: a counter is 4 words along the last axis, not of shape {counter.shape}")
    return stack(_block(key, [counter[..., word] for word in range(4)]), axis=-1)


def bits(key: Any, shape: Size = (), dtype: Any = uint32) -> Tensor:
    """Random unsigned integers. A uint64 takes two words, the low one first; a narrower one a word's high bits.

    >>> import tensorc as tc
    >>> [hex(word) for word in tc.random.bits(tc.random.key(0, device="reference"), 2).tolist()]
    ['0x6627e8d5', '0xe169c58d']
    """
    key, dtype = _as_key("bits", key), as_dtype(dtype)
    if dtype.kind != "u":
        raise TypeError(f"bits makes unsigned integers, not {dtype}")
    parts = _words(key, as_shape("bits", shape), max(dtype.bits // 32, 1))
    if dtype is uint64:
        return _joined(*parts)
    return asarray(parts[0] >> (32 - dtype.bits), dtype)


@refusing_legacy_calls
@np.errstate(under="ignore")
def uniform(key: Any, shape: Size = (), dtype: Any = float32, minval: Any = None, maxval: Any = None) -> Tensor:
    """Floats from `minval` up to but never `maxval`: by default [0, 1), in the steps that the dtype has below 1."""
    key = _as_key("uniform", key, minval, maxval)
    dtype, shape = _float_dtype("uniform", dtype), as_shape("uniform", shape)
    unit = _unit(_words(key, shape, 1 + (dtype is float64)), _PRECISION[dtype]).astype(dtype)
    if minval is None and maxval is None:
        return unit
    bounds = 0 if minval is None else minval, 1 if maxval is None else maxval
    largest = float(finfo(dtype).max)
    if all(isinstance(x, NUMBERS) for x in bounds) and not -largest <= bounds[0] <= bounds[1] <= largest:
        raise ValueError(f"uniform: the bounds must be finite in {dtype} and in order, not {bounds[0]} and {bounds[1]}")
    low, high = (_parameter("uniform", x, dtype, shape, key) for x in bounds)
    with settings.options(math="exact"):
        start, end = (x.astype(dtype.accumulator) * 0.5 for x in (low, high))  # halves, whose distance cannot overflow
        drawn = ((start + unit * (end - start)) * 2).astype(dtype)
        return maximum(low, minimum(drawn, nextafter(high, low)))


def bernoulli(key: Any, p: Any = 0.5, shape: Size | None = None) -> Tensor:
    """Bools that are true with the probability `p`, whose shape they have by default."""
    key = _as_key("bernoulli", key, p)
    if isinstance(p, (int, float, np.integer, np.floating)) and not 0 <= p <= 1:
        raise ValueError(f"bernoulli: a probability is from 0 to 1, not {p}")
    p = p if isinstance(p, NUMBERS) else asarray(p, device=key.device)
    shape = getattr(p, "shape", ()) if shape is None else as_shape("bernoulli", shape)
    require_broadcastable("bernoulli", getattr(p, "shape", ()), shape)
    if type_of(p) is float64:
        return uniform(key, shape, float64) < _parameter("bernoulli", p, float64, shape, key)
    if isinstance(p, Tensor):
        p = p.astype(promote(p.dtype, float32))
        fraction = where((p > 0) & (p < 1), p, 0) * 2.0**32
        digits = [x.astype(uint32) for x in (fraction, (fraction - floor(fraction)) * 2.0**32)]
    else:
        fraction = math.floor(p * np.float64(2.0**64)) % 2**64
        digits = [asarray(x, uint32, device=key.device) for x in (fraction >> 32, fraction & 0xFFFFFFFF)]
    below: Tensor = _is_below(key, shape, *digits) | (p >= 1)
    return below


@cache_graph
def _is_below(key: Tensor, shape: Shape, high: Tensor, low: Tensor) -> Tensor:
    """Whether 64 random bits are less. An element's word is their high half, and the rest of its block breaks a tie."""
    (word,), block = _words(key, shape, 1), _block(key, [*_counter(key, shape, 4), _BITS, 0])
    below: Tensor = (word < high) | (word == high) & (functools.reduce(operator.xor, block, word) < low)
    return below


@refusing_legacy_calls
@np.errstate(under="ignore")
def normal(key: Any, shape: Size = (), dtype: Any = float32) -> Tensor:
    """Standard normal floats, by Box and Muller's formula."""
    key, dtype = _as_key("normal", key), _float_dtype("normal", dtype)
    with settings.options(math="exact"):
        drawn: Tensor = _normal(key, as_shape("normal", shape), dtype)
    return drawn


@cache_graph
def _normal(key: Tensor, shape: Shape, dtype: DType) -> Tensor:
    parts = _words(key, shape, 4 if dtype is float64 else 2)
    half = len(parts) // 2
    if dtype is float64:
        depth = _unit(parts[:half], 53) + 2.0**-53
    else:  # all 32 bits, since small values make the tails
        depth = (parts[0].astype(float32) + 0.5) * 2.0**-32
    precision = _PRECISION[depth.dtype]
    angle = (_unit(parts[half:], precision) - 0.5 + 2.0 ** -(precision + 1)) * math.pi
    return (sqrt(abs(_log(depth)) * 2) * _sin(angle)).astype(dtype)


@refusing_legacy_calls
def randint(key: Any, shape: Size, minval: Any, maxval: Any, dtype: Any = int64) -> Tensor:
    """Integers in `range(minval, maxval)`. Each is as likely as another, to one part in 2^32; for 64 bits, in 2^64.

    Bounds that are arrays are clipped to the dtype, and where they leave no integer, the result is `minval`.
    """
    key = _as_key("randint", key, minval, maxval)
    dtype, shape = as_dtype(dtype), as_shape("randint", shape)
    bounds = [x if isinstance(x, NUMBERS) else asarray(x, device=key.device) for x in (minval, maxval)]
    for kind in (dtype, *(promote(type_of(x)) for x in bounds)):
        if kind.kind not in "iu":
            raise TypeError(f"randint makes integers between integers, not {kind}")
    lowest, highest = integer_range(dtype)
    low, high = (x if isinstance(x, Tensor) else python_int(x) for x in bounds)
    first, end = lowest if isinstance(low, Tensor) else low, highest + 1 if isinstance(high, Tensor) else high
    if not lowest <= first < end <= highest + 1:
        raise ValueError(f"randint: range({first}, {end}) is empty or does not fit in {dtype}")
    last = maximum(high, integer_range(high.dtype)[0] + 1) - 1 if isinstance(high, Tensor) else high - 1
    low, last = (_parameter("randint", _clipped(x, dtype), dtype, shape, key) for x in (low, last))
    span = maximum(last, low).astype(uint64) - low.astype(uint64)
    offset: Tensor = _up_to(key, shape, span, dtype.bits)
    return (low.astype(uint64) + offset).astype(dtype)


@cache_graph
def _up_to(key: Tensor, shape: Shape, span: Tensor, width: int) -> Tensor:
    """`span + 1` times a random fraction with twice the bits, rounded down. It is long multiplication in words."""
    fraction = [x.astype(uint64) for x in _words(key, shape, 4 if width == 64 else 2)]
    low, high, total = span & 0xFFFFFFFF, span >> 32, asarray(0, uint64, device=key.device)
    for word in fraction:  # total = (total + word * (span + 1)) >> 32, which fits though its terms do not
        lower = word * low + word + (total & 0xFFFFFFFF)
        total = (lower >> 32) + (word * high + (total >> 32) if width == 64 else 0)
    return total


def _clipped(x: Any, dtype: DType) -> Any:
    if not isinstance(x, Tensor) or x.dtype is dtype:
        return x
    (lowest, highest), (own_lowest, own_highest) = integer_range(dtype), integer_range(x.dtype)
    return clip(x, max(lowest, own_lowest), min(highest, own_highest))


def _block(key: Tensor, counter: Sequence[Any]) -> list[Tensor]:
    given = [key[0], key[1], *(asarray(x, uint32, device=key.device) for x in counter)]
    shape = max((x.shape for x in given), key=len)
    nodes = [broadcast_to(x, shape).node if x.shape else x.node for x in given]
    return [wrap(graph.elementwise("philox", *nodes, graph.constant(word, uint32)), key.device) for word in range(4)]


def _counter(key: Tensor, shape: Shape, sharing: int) -> list[Tensor]:
    """The low and high words of each element's position, where runs of `sharing` elements count as one."""
    position = index.floor_div(index.flatten(index.axes(shape), shape), sharing)
    number = Tensor(graph.iota(position, shape), key.device)
    high = number >> 32 if position.bounds[1] >> 32 else 0
    return [number.astype(uint32), asarray(high, device=key.device).astype(uint32)]


@cache_graph
def _words(key: Tensor, shape: Shape, each: int) -> list[Tensor]:
    """`each` words for every element, which divides the four of a block."""
    sharing = 4 // each
    block = _block(key, [*_counter(key, shape, sharing), _BITS, 0])
    place = Tensor(graph.iota(index.modulo(index.flatten(index.axes(shape), shape), sharing), shape), key.device)
    place, chosen = place.astype(uint32), block[-each:]
    for earlier in reversed(range(sharing - 1)):
        chosen = [where(place == earlier, x, y) for x, y in zip(block[earlier * each :], chosen)]
    return [broadcast_to(x, shape) for x in chosen]


@cache_graph
def _derived(key: Tensor, low: Tensor, high: Tensor, purpose: int) -> Tensor:
    return stack(_block(key, [low, high, purpose, 0])[:2], axis=-1)


def _joined(low: Tensor, high: Tensor) -> Tensor:
    joined: Tensor = low.astype(uint64) | (high.astype(uint64) << 32)
    return joined


def _unit(parts: Sequence[Tensor], precision: int) -> Tensor:
    """The leading bits of one word or two, as a fraction. Signed integers convert the fastest."""
    if len(parts) == 1:
        fraction: Tensor = words.bitcast(parts[0] >> (32 - precision), "int32").astype(float32) * 2.0**-precision
        return fraction
    high, low = (words.bitcast(x, "int32").astype(float64) for x in (parts[1] >> 5, parts[0] >> 6))
    fraction = (high * 2.0**26 + low) * 2.0**-53
    return fraction


def _log(x: Tensor) -> Tensor:
    """Of a positive normal float. Devices differ in their own logarithms, and not in plain arithmetic."""
    fraction, integer = _PRECISION[x.dtype] - 1, f"int{x.dtype.bits}"
    middle = int(np.array(math.sqrt(0.5), x.dtype.dtype).view(integer))
    exponent = (words.bitcast(x, integer) - middle) >> fraction
    near_one = words.bitcast(words.bitcast(x, integer) - (exponent << fraction), x.dtype)
    ratio = (near_one - 1) / (near_one + 1)
    found: Tensor = exponent.astype(x.dtype) * math.log(2) + _odd_series(ratio, lambda n: 2 / (2 * n + 1))
    return found


def _sin(x: Tensor) -> Tensor:
    """Between -pi/2 and pi/2."""
    return _odd_series(x, lambda n: (-1) ** n / math.factorial(2 * n + 1))


def _odd_series(x: Tensor, coefficient: Callable[[int], float]) -> Tensor:
    terms, square = _SERIES_TERMS[x.dtype], x * x
    total: Any = coefficient(terms - 1)
    for n in reversed(range(terms - 1)):
        total = total * square + coefficient(n)
    result: Tensor = total * x
    return result


def _low_and_high(name: str, number: Any) -> list[Any]:
    if not -(2**63) <= number < 2**64:
        raise OverflowError(f"{name}: {number} does not fit in 64 bits")
    return [number & 0xFFFFFFFF, number >> 32 & 0xFFFFFFFF]


def _halves(name: str, number: Any, device: Device | str | None) -> list[Tensor]:
    if isinstance(number, (int, np.integer)):
        halves = _low_and_high(name, python_int(number))
        return [Tensor(argument_node(x, uint32), resolve(device)) for x in halves]
    if not isinstance(number, (Tensor, np.ndarray)):
        raise TypeError(f"{name} takes an integer, not {number.__class__.__name__}")
    number = asarray(number, device=device)
    if number.shape or number.dtype.kind not in "iu":
        several = "; for several, use tc.vmap" * bool(number.shape)
        raise TypeError(f"{name} takes one integer, not {number.dtype} of shape {number.shape}{several}")
    return [number.astype(uint32), (number.astype(int64) >> 32).astype(uint32)]


def _as_key(name: str, key: Any, *others: Any) -> Tensor:
    if not isinstance(key, (Tensor, np.ndarray)) or key.shape != (2,) or key.dtype != uint32:
        found = f"{key.dtype} of shape {key.shape}" if isinstance(key, (Tensor, np.ndarray)) else key.__class__.__name__
        several = "; for several keys, use tc.vmap" * (getattr(key, "shape", ())[1:][-1:] == (2,))
        raise TypeError(f"{name} takes one key first, from tc.random.key(seed), not {found}{several}")
    return asarray(key, device=common_device(name, (key, *others)))


def _float_dtype(name: str, dtype: Any) -> DType:
    if as_dtype(dtype) not in _PRECISION:
        raise TypeError(f"{name} makes {', '.join(map(str, _PRECISION))}, not {as_dtype(dtype)}")
    return as_dtype(dtype)


def _parameter(name: str, value: Any, dtype: DType, shape: Shape, key: Tensor) -> Tensor:
    found = asarray(value, dtype, device=key.device)
    require_broadcastable(name, found.shape, shape)
    return found


def __getattr__(name: str) -> Any:
    """`numpy.random` is imported only when it is needed."""
    if name == "Generator":
        return pkgutil.resolve_name("tensorc.ops.generator:Generator")
    if name in _NUMPYS:
        return getattr(np.random, name)
    raise AttributeError(f"module 'tensorc.random' has no attribute {name!r}{advice(name)}")
