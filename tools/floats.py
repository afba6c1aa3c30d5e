"""Samples of numbers where formulas break, and errors in ulps: shared by `measure_ulps` and the tests."""

from __future__ import annotations

import itertools
from typing import Any

import ml_dtypes
import numpy as np

from tensorc.ir.dtypes import as_dtype, round_to
from tensorc.ir.ops import OPS

Array = np.ndarray[Any, Any]
WIDER = {
    **dict.fromkeys(("float16", "bfloat16", "float32"), np.float64),
    **{"float64": np.longdouble, "complex64": np.complex128, "complex128": np.clongdouble},
}


def real_parts(x: Array) -> Array:
    """One row for each part."""
    return np.stack([x.real, x.imag]) if x.dtype.kind == "c" else x[None]


def ulps(found: Array, exact: Array, each_part: bool = False, least: Any = 0) -> Array:
    """The error in units of the last place: of a complex number's greater part, unless `each_part` stands alone.

    A wrong NaN is infinitely far off, and infinity counts as the number after the greatest finite one. The unit
    is never less than that of `least`.
    """
    info = ml_dtypes.finfo(found.dtype)
    found, exact = real_parts(found.astype(exact.dtype)), real_parts(exact)
    with np.errstate(all="ignore"):
        limit = np.ldexp(exact.dtype.type(1), info.maxexp)
        found, exact = np.clip(found, -limit, limit), np.clip(exact, -limit, limit)
        size = abs(exact) if each_part else np.fmax.reduce(abs(exact), axis=0)
        exponent = np.frexp(np.clip(np.fmax(size, least), float(info.tiny), float(info.max)))[1]
        error = np.ldexp(abs(found - exact), info.nmant + 1 - exponent)
    return np.where(np.isnan(found) & np.isnan(exact), 0, np.nan_to_num(error, nan=np.inf)).max(axis=0)


def combinations(values: Array, count: int) -> list[Array]:
    """`count` arrays that hold every choice of that many `values`."""
    return list(values[np.array(list(itertools.product(range(len(values)), repeat=count))).T])


def to_complex(real: Any, imag: Any) -> Array:
    return OPS["complex"].numpy(real, imag)


def edge_values(dtype: Any) -> Array:
    """The values of a dtype where formulas break."""
    dtype = as_dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        limits = np.iinfo(dtype.dtype)
        small = [0, 1, 2, 3, 5, 7, 8, 17, 31, 32, 33, 63, 64, 100]
        values = {*small, *(-x for x in small), limits.min, limits.min + 1, limits.max - 1, limits.max}
        return np.array(sorted(x for x in values if limits.min <= x <= limits.max), dtype.dtype)
    if dtype.kind == "c":
        return to_complex(*combinations(round_to([0, -0.0, 1, -1, 0.5, -2.5, np.inf, -np.inf, np.nan], dtype.real), 2))
    info = np.finfo(np.float16 if dtype.name == "float16" else dtype.register.dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.14, 0.4, 0.5, 1, 1.5, 2, 2.5, 3, 7, 1000, info.max, np.inf]
    return round_to([*sizes, *(-float(x) for x in sizes), np.nan], dtype)


def any_floats(rng: np.random.Generator, dtype: Any, count: int) -> Array:
    """Finite floats of both signs, every exponent as likely as any other."""
    values = np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)
    return np.where(np.isfinite(values), values, 1)


def sweep(rng: np.random.Generator, dtype: Any, count: int) -> Array:
    """Floats from the whole range, with more of them where the functions change formula or leave the range."""
    info, share = np.finfo(dtype), count // 8
    signs = rng.choice([-1, 1], share)
    stretches = [
        rng.uniform(-1, 1, share),
        rng.uniform(-4, 4, share),
        rng.uniform(-0.85, 0.85, share) * info.maxexp,
        signs * 2 ** rng.uniform(-info.nmant - 4, info.nmant + 4, share),
        signs * 2 ** rng.uniform(-6, 6, share),
        signs * (1 + rng.uniform(-1, 1, share) * 2 ** rng.uniform(-info.nmant, 0, share)),
        signs * np.rint(2 ** rng.uniform(0, info.nmant, share)) * (np.pi / 2),
    ]
    return rng.permutation(np.concatenate([any_floats(rng, dtype, share), *stretches]).astype(dtype))
