"""What all parts of the samplers need of a device: starting it, sending arrays to it, and indexing there."""

from __future__ import annotations

from typing import Any, NamedTuple

import tensorc as tc

from .checks import Array, Device

Parts = tuple[tc.Tensor, ...]
"""A value for each site, in the form that a sweep keeps it in."""


class Sites(NamedTuple):
    """What a sweep knows of each site."""

    h: Parts
    free: Parts | None


def started(device: Device) -> Device:
    """The device of a name, or for None the current one."""
    return tc.zeros((), dtype=tc.int8, device=device).device


def widest_float(device: Device) -> tc.DType:
    return tc.float64 if device.capabilities.float64 else tc.float32


def send(array: Array, dtype: Any, device: Device) -> tc.Tensor:
    sent: tc.Tensor = tc.realize(tc.asarray(array.astype(dtype, copy=False), device=device))
    return sent


def at(x: tc.Tensor, places: Any) -> tc.Tensor:
    """x[places], for places that are known to be in range."""
    found: tc.Tensor = tc.take(x, tc.asarray(places).astype(tc.uint32), axis=0, mode="clip")
    return found
