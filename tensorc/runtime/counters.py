"""Running totals of the work done in this process."""

from __future__ import annotations

import dataclasses


@dataclasses.dataclass
class Stats:
    compiles: int = 0
    """Kernels that a compiler built."""
    cache_hits: int = 0
    """Kernels that were needed and found compiled, in memory or on disk."""
    launches: int = 0
    """Kernels run, each once however many threads share it."""
    transfers: int = 0
    """Copies between the host and a device."""
    allocated_bytes: int = 0
    """Bytes asked of the buffer pools, whether the memory was new or reused."""


totals = Stats()


def stats() -> Stats:
    """A snapshot of the counters, which only grow: a counter's rise between two is what the code between them did."""
    return dataclasses.replace(totals)
