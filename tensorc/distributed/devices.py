"""A rank's part of its machine: a GPU of its own if there are enough, and its share of the cores."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import Any

import tensorc as tc

from .. import host
from .world import MPI, ranks


def device(kind: str | None = None) -> Any:
    """This rank's device of a kind such as "cuda": the ranks of a machine take its devices in turn.

    By default the kind is the current device's. A name that has a number already is taken as it is.
    """
    if kind is not None and not isinstance(kind, str):
        raise TypeError(f'device takes a kind such as "cuda", not {kind!r}')
    name = str(kind or _default())
    if name == "auto":
        raise ValueError('device "auto" chooses by the size of the work, so ranks would differ; name "cpu" or "cuda"')
    return _started(name if ":" in name or name == "reference" else _own(name, _place))


def like(other: Any) -> Any:
    """This rank's device of the kind of `other`, which may be None. The current device has the say among its kind."""
    kinds = [str(each).partition(":")[0] for each in (other, _default())]
    return device(None if other is None or kinds[0] == kinds[1] else kinds[0])


@contextlib.contextmanager
def working(own: Any) -> Iterator[Any]:
    """The options of a distributed call."""
    with tc.options(device=own, batch_invariant=True):
        yield own


def _default() -> Any:
    with tc.options() as current:
        return current.device or os.environ.get("TENSORC_DEVICE", "").strip() or "cpu"


def _started(name: str) -> Any:
    return tc.zeros((), dtype=tc.int8, device=name).device


@functools.cache
def _own(kind: str, place: int) -> str:
    """It looks for the last device from above, since listing them would start every one in every rank."""
    for last in range(place, 0, -1):
        with contextlib.suppress(tc.DeviceError):
            _started(f"{kind}:{last}")
            return f"{kind}:{place % (last + 1)}"
    return kind


def _join_machine() -> int:
    """Returns this rank's place on its machine."""
    machine = ranks.Split_type(MPI.COMM_TYPE_SHARED)
    cores = host.affinity()
    sharing = sum(not cores.isdisjoint(other) for other in machine.allgather(cores))
    os.environ.setdefault("TENSORC_THREADS", str(host.cores(machine.size, sharing)))
    return int(machine.rank)


_place = _join_machine() if MPI else 0
if _place and os.environ.get("TENSORC_DEVICE", "").strip() not in ("", "cpu", "auto"):
    os.environ["TENSORC_DEVICE"] = device(os.environ["TENSORC_DEVICE"].strip()).name
