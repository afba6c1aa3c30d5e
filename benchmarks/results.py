"""What a run yields, and its form in JSON."""

from __future__ import annotations

import dataclasses
import json
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .cases import KEPT, Case

VERSION = 1
"""Of the JSON. It rises when a field changes its meaning or is removed."""


@dataclass
class Cell:
    """One library on one case."""

    seconds: list[float] = field(default_factory=list)
    """For one call, in each round."""
    difference: float | None = None
    """The largest from tensorc's answer; see `data.compare`."""
    first_call: float | None = None
    """In seconds, with its compiling. The caches hold only what the rows before it have compiled."""
    peak_bytes: int | None = None
    error: str = ""

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    @property
    def quartiles(self) -> list[float]:
        return statistics.quantiles(self.seconds, method="inclusive") if self.seconds[1:] else self.seconds * 3

    @property
    def spread(self) -> float | None:
        """Half the distance between the quartiles, as a share of the median. A single round has none."""
        lower, middle, upper = self.quartiles
        return (upper - lower) / 2 / middle if self.seconds[1:] else None


@dataclass
class Row:
    case: Case
    cells: dict[str, Cell]
    """tensorc's, and then the peers'."""
    note: str = ""
    floor: float | None = None
    """The seconds that the case would take at the machine's limit."""
    bound: str = ""
    """Which limit that is: "memory" or "arithmetic"."""

    @property
    def error(self) -> str:
        """tensorc has failed, or some peer disputes its answer and none bears it out."""
        own, *peers = self.cells.values()
        disputes = [cell.error for cell in peers if cell.error.startswith("WrongAnswerError")]
        return own.error or (disputes[0] if disputes and all(cell.error for cell in peers) else "")

    @property
    def timed(self) -> dict[str, Cell]:
        return {name: cell for name, cell in self.cells.items() if cell.seconds and not cell.error and not self.error}

    @property
    def fastest(self) -> str:
        """Of the peers, if any was timed."""
        medians = {name: cell.median for name, cell in self.timed.items() if name != "tensorc"}
        return min(medians, key=medians.__getitem__, default="")

    @property
    def ratio_as_installed(self) -> float | None:
        """Against the fastest peer whose memory is glibc's to give back, if others were timed too."""
        plain = [name for name in self.timed if name != "tensorc" and not name.endswith(KEPT)]
        return min(filter(None, map(self.ratio, plain)), default=None) if len(plain) + 1 < len(self.timed) else None

    def ratio(self, peer: str = "") -> float | None:
        """Against the fastest peer, unless one is named. It is above 1 where tensorc is the faster."""
        cell = self.timed.get(peer or self.fastest)
        return cell.median / self.cells["tensorc"].median if cell else None

    @property
    def share(self) -> float | None:
        """Of the machine's limit, that tensorc reaches."""
        return self.floor / self.cells["tensorc"].median if self.floor and self.timed else None

    @property
    def misses_aim(self) -> bool:
        ratio = self.ratio(self.case.baseline if self.case.cold else "")
        return bool(ratio and self.case.aim and ratio < self.case.aim)


@dataclass
class Run:
    """Of one device."""

    device: str
    machine: dict[str, str]
    kind: str = "table"
    """Or "sweep", "compare", or "tiny" if its times mean nothing."""
    limits: dict[str, float] = field(default_factory=dict)
    """Bytes a second under "memory", and floating-point operations a second under each dtype."""
    rows: list[Row] = field(default_factory=list)


def save(path: Path, runs: Sequence[Run]) -> None:
    """The file is replaced whole, so that a run which is cut short leaves one that can be read."""
    saved = [dataclasses.asdict(run) for run in runs]
    for run, fields in zip(runs, saved):
        for row, entry in zip(run.rows, fields["rows"]):
            entry["summary"] = {"error": row.error, "fastest": row.fastest, "ratio": row.ratio(), "share": row.share}
    draft = path.with_name(f"{path.name}.part")
    draft.write_text(json.dumps({"version": VERSION, "runs": saved}, indent=1) + "\n")
    draft.replace(path)


def load(path: Path) -> list[Run]:
    try:
        saved = json.loads(path.read_text())
    except ValueError as error:
        raise ValueError(f"{path} is not JSON: {error}") from None
    if not isinstance(saved, dict) or saved.get("version") != VERSION:
        raise ValueError(f"{path} is not in version {VERSION} of the format that `python -m benchmarks --json` writes")
    return [Run(**run | {"rows": [_row(**row) for row in run["rows"]]}) for run in saved["runs"]]


def _row(case: dict[str, Any], cells: dict[str, Any], summary: Any, **rest: Any) -> Row:
    tuples = {name: tuple(case[name]) for name in ("size", "without")}
    return Row(Case(**case | tuples), {name: Cell(**cell) for name, cell in cells.items()}, **rest)
