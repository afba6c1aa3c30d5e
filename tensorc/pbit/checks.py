"""What the user hands over, checked and put in one form."""

from __future__ import annotations

import math
import operator
import secrets
import weakref
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

import tensorc as tc

Array: TypeAlias = np.ndarray[Any, Any]
Device: TypeAlias = Any

LARGEST = 1e30
"""Fields are summed in float32, which must not overflow."""
_valid: weakref.WeakSet[Any] = weakref.WeakSet()
"""The contents of tensors that are known to hold spins, so that using them again waits for no device."""


def unmasked(name: str, values: Any, filling: str = "...") -> Array:
    if isinstance(values, np.ndarray) and hasattr(values, "mask"):
        raise ValueError(f"{name} is a masked array, and the mask would be lost; pass array.filled({filling})")
    return np.asarray(values)


def real_array(name: str, values: Any) -> Array:
    """Finite real numbers, in float32 if they came so and otherwise in float64. It may be the caller's own array."""
    array = unmasked(name, values, "0")
    if not np.can_cast(array.dtype, np.longdouble):
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}")
    if array.dtype.kind in "iu":
        for large in array[(array > 2**53) | (array < -(2**53))].tolist():
            if float(large) != large:
                raise ValueError(f"{name} holds {large}, which float64 would round; rescale the model")
    array = array if array.dtype == np.float32 else array.astype(np.float64, copy=False)
    for extreme in (array.min(initial=0), array.max(initial=0)):
        if not np.isfinite(extreme):
            raise ValueError(f"{name} must be finite, and it holds {extreme}")
        if abs(extreme) > LARGEST:
            raise ValueError(f"{name} holds {extreme}, and the limit is {LARGEST:g}; rescale the model")
    return array


def real_number(name: str, value: Any) -> float:
    array = real_array(name, value)
    if array.ndim:
        raise ValueError(f"{name} is one number, not an array of shape {array.shape}")
    return float(array)


def count(name: str, value: Any, least: int = 0) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if not least <= number < 2**62:
        raise ValueError(f"{name} must be at least {least} and below 2**62, not {number}")
    return number


def seed(value: Any) -> int:
    """For None, a new one."""
    if value is None:
        return secrets.randbits(63)
    if not hasattr(value, "__index__"):
        raise TypeError(f"seed must be an integer, not {value!r}")
    if not -(2**63) <= operator.index(value) < 2**64:
        raise ValueError(f"seed must fit in 64 bits, and {value} does not")
    return operator.index(value)


def choice(name: str, value: Any, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name}={value!r} is unknown; choose from {', '.join(choices)}")
    return value


def temperatures(values: Any) -> Array:
    array = unmasked("the temperature", values)
    if not np.can_cast(array.dtype, np.longdouble):
        raise ValueError(f"a temperature must be a positive number, not {values!r}")
    if not (array > 0).all():
        raise ValueError(f"a temperature must be positive, not {array[~(array > 0)][0]}")
    return array.astype(np.float64)


def one_each(temperature: Any) -> Array:
    """A column of temperatures, with a row for each replica or one for all."""
    found = temperatures(temperature)
    if found.ndim > 1 or not found.size:
        raise ValueError(f"the temperature is one number, or one for each replica, not of shape {found.shape}")
    return found.reshape(-1, 1)


def row_each(name: str, values: Any) -> Array:
    found = temperatures(values)
    if found.ndim not in (1, 2) or not found.size:
        raise ValueError(
            f"{name} must be a row of at least one temperature, or such a row for each replica, "
            f"not of shape {found.shape}"
        )
    return np.atleast_2d(found)


def replica_count(replicas: int | None, rows: Mapping[str, int]) -> int:
    """The number that was asked for, or else that of the named `rows`, with which they must all agree."""
    counts = {name: length for name, length in rows.items() if length != 1}
    source, wanted = next(iter(counts.items()), ("", 1))
    if replicas is not None:
        source, wanted = "the run", count("replicas", replicas, 1)
    for name, length in counts.items():
        if length != wanted:
            raise ValueError(f"{name} is given for {length} replicas, and {source} has {wanted}")
    return wanted


def sites(name: str, indices: Any, n: int) -> Array:
    array = np.asarray(indices)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise ValueError(f"{name} must be a row of integers, not {array.dtype} of shape {array.shape}")
    if array.size and not 0 <= array.min() <= array.max() < n:
        raise ValueError(f"{name} holds {array.min() if array.min() < 0 else array.max()}, outside range({n})")
    return array.astype(np.int64, copy=False)


def per_site(values: Array, shape: tuple[int, ...]) -> Array | None:
    """A row with a value for each site of a model of this shape, or such a row for each replica. Otherwise None."""
    n = math.prod(shape)
    if values.shape in ((n,), shape):
        return values.reshape(n)
    return values.reshape(-1, n) if values.size and values.shape[1:] in ((n,), shape) else None


def spins(name: str, states: Any, device: Device) -> tc.Tensor:
    """`states` as a tensor on `device`. A traced one has no values to check."""
    if not isinstance(states, tc.Tensor):
        return tc.asarray(host_spins(name, states), device=device)
    if states.dtype.kind == "c":
        raise ValueError(f"{name} must be -1 or +1, not {states.dtype}")
    if states.node not in _valid:
        try:
            if not tc.all(abs(tc.realize(states)) == 1):
                host_spins(name, states)
        except tc.TraceError:
            return states
        trust(states)
    return states.to_device(device)


def trust(states: tc.Tensor) -> tc.Tensor:
    _valid.add(states.node)
    return states


def host_spins(name: str, states: Any) -> Array:
    array = unmasked(name, states)
    if not np.can_cast(array.dtype, np.longdouble):
        raise ValueError(f"{name} must be -1 or +1, not {array.dtype}")
    is_wrong = abs(array) != 1
    if is_wrong.any():
        raise ValueError(f"{name} must be -1 or +1, not {array[is_wrong][0]}; bits x become spins as 2 * x - 1")
    return array.astype(np.int8)
