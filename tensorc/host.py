"""What the operating system lets this process use. In a container that is less than the machine has."""

from __future__ import annotations

import contextlib
import ctypes
import math
import os
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath

_PROC = Path("/proc")
_WORTH_ASKING = 4 << 20
"""For fewer bytes, reading a cgroup's files costs a good part of what their page faults do."""


def after_fork(action: Callable[[], object]) -> None:
    """Have each forked child call `action`. Windows has no fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


def affinity() -> set[int]:
    """The cores that this process may run on."""
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def cpu_quota() -> float:
    """How many cores' worth of time its cgroups allow, which may be infinite."""
    quotas = [math.inf]
    for folder in _cgroups("cpu"):
        match _words(folder / "cpu.max") or _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us"):
            case [quota, period] if quota.isdecimal() and period.isdecimal() and int(period):
                quotas.append(int(quota) / int(period))
    return min(quotas)


def cores(processes: int = 1, on_these_cores: int = 1) -> int:
    """The threads that are worth running, if so many `processes` share the quota, and some of them the affinity."""
    return max(math.ceil(min(len(affinity()) // on_these_cores, cpu_quota() / processes)), 1)


class Memory:
    """The host's memory, within the limits that this process's cgroups have now."""

    def __init__(self) -> None:
        physical = _physical_bytes()
        self._limits = {folder: limit for folder in _cgroups("memory") if (limit := _memory_limit(folder)) < physical}
        self.total = int(min([physical, *self._limits.values()]))

    def require(self, nbytes: int) -> None:
        """Raise `MemoryError` if a cgroup cannot take so much more, even by dropping cached files or by swapping.

        Linux would grant the memory, and kill the process as it is filled.
        """
        if self._limits and nbytes >= _WORTH_ASKING:
            swap = _fields(_PROC / "meminfo").get("SwapFree", 0) * 1024
            if any(_bytes_in_use(folder) + nbytes > limit + swap for folder, limit in self._limits.items()):
                raise MemoryError


def _physical_bytes() -> int:
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX: its own size, and then ullTotalPhys
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return int(status[1])
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _memory_limit(folder: Path) -> float:
    """Version 1 also tells the limit of the groups above, which a container cannot see."""
    own = _words(folder / "memory.max") or _words(folder / "memory.limit_in_bytes")
    inherited = _fields(folder / "memory.stat").get("hierarchical_memory_limit", math.inf)
    return min([inherited, *map(int, filter(str.isdecimal, own))])


def _bytes_in_use(folder: Path) -> int:
    used = _fields(folder / "memory.stat")
    names = ("total_rss", "total_shmem") if "total_rss" in used else ("anon", "shmem")
    return sum(used.get(name, 0) for name in names)


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and of those above it, whose limits all hold, in versions 1 and 2."""
    memberships = re.findall(r"^\d+:([^:]*):(.*)$", _text(_PROC / "self" / "cgroup"), re.MULTILINE)
    groups = {name: PurePosixPath(path) for names, path in memberships for name in names.split(",")}
    mounts = r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S+ (\S+)$"
    for root, point, kind, options in re.findall(mounts, _text(_PROC / "self" / "mountinfo"), re.MULTILINE):
        group = groups.get("" if kind == "cgroup2" else controller if controller in options.split(",") else None)
        if group and group.is_relative_to(_unescaped(root)) and ".." not in group.parts:
            inner = group.relative_to(_unescaped(root))
            yield from (Path(_unescaped(point), each) for each in (inner, *inner.parents))


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), path)


def _text(path: Path) -> str:
    with contextlib.suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""


def _words(path: Path) -> list[str]:
    return _text(path).split()


def _fields(path: Path) -> dict[str, int]:
    return {name: int(number) for name, number in re.findall(r"^(\w+):? +(\d+)", _text(path), re.MULTILINE)}
