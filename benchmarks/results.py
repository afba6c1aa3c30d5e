"""What a case yields."""

from __future__ import annotations

import statistics
from dataclasses import dataclass

from .cases import Case


@dataclass(frozen=True)
class Timing:
    seconds: list[float]
    """For one call, in each round."""

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    @property
    def spread(self) -> float | None:
        """Half the distance between the quartiles, as a share of the median. A single round has none."""
        if len(self.seconds) < 2:
            return None
        lower, _, upper = statistics.quantiles(self.seconds, method="inclusive")
        return (upper - lower) / 2 / self.median


@dataclass(frozen=True)
class Measurement:
    case: Case
    tensorc: Timing
    peer: Timing
    difference: float
    """The largest between the two answers; see `data.compare`."""
    allocated_bytes: int | None = None
    """All that one warm call of tensorc asks for, its results included, which bounds its peak."""
    note: str = ""

    @property
    def ratio(self) -> float:
        """Above 1 where tensorc is the faster."""
        return self.peer.median / self.tensorc.median


@dataclass(frozen=True)
class Failure:
    case: Case
    error: str
