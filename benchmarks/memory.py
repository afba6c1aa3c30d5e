"""The peak memory of one warm call, beyond its inputs, and how the process's allocator treats freed memory."""

from __future__ import annotations

import contextlib
import ctypes
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorc as tc

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8


def keep_pages() -> None:
    """As MALLOC_ARENA_MAX=1, MALLOC_MMAP_MAX_=0 and no trimming do in glibc. Call it before any thread allocates."""
    for option, value in ((_ARENA_MAX, 1), (_MMAP_MAX, 0), (_TRIM_THRESHOLD, -1)):
        if not ctypes.CDLL(None).mallopt(option, value):
            raise OSError(f"glibc refused mallopt({option}, {value})")


def resident_peak(call: Callable[[], Any]) -> int | None:
    """How far the process's resident memory rises. Only Linux can start that record afresh."""
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)  # or freed memory would be reused unseen
    try:
        Path("/proc/self/clear_refs").write_text("5")
        before = _status("VmRSS")
    except OSError:
        return None
    call()
    return max(0, _status("VmHWM") - before)


def pool_peak(call: Callable[[], Any], device: str) -> int | None:
    """What tensorc's pool has to obtain for a call when it starts empty, all of which comes back to it."""
    pool = getattr(tc.asarray([0], device=device).device, "_pool", None)
    if pool is None:
        return None
    tc.synchronize()
    pool.empty()
    asked = tc.stats().allocated_bytes
    call()
    tc.synchronize()
    asked = tc.stats().allocated_bytes - asked
    # A call that asks for more than the pool may keep could have made it let some go.
    return int(asked if asked > pool._idle_limit else min(asked, pool.idle_bytes))


def _status(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])
