"""What tuning found: one record on disk for each kernel, at its sizes, on one model of device.

A record that is damaged, is of another version or holds an illegal schedule counts as none.
"""

from __future__ import annotations

import dataclasses
import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import VerificationError
from ...ir import index
from ...ir.handwritten import Handwritten
from ...ir.legality import verify_schedule
from ...ir.nest import Kernel
from ...passes.manager import Decision
from ...planning.commands import LaunchCommand, Plan
from ...planning.plan import render
from ...schedule.instructions import function_instructions
from ...settings import Options
from .. import cache
from ..debug import quantity
from ..device import Device

VERSION = 1
"""Of the format, and of what a schedule's fields mean."""
_unsaved: dict[Path, bytes] = {}
"""Records that the disk did not take, which still hold for this process."""


class Record(NamedTuple):
    kernel: Kernel
    """Under the fastest schedule."""
    timed: int
    """How many schedules were."""
    default_seconds: float
    seconds: float


class Records:
    """Those of one device, for plans made under these options. Each is found by a kernel under its default schedule."""

    def __init__(self, device: Device, options: Options) -> None:
        self._target = device.target
        passes = [each.name for each in options.passes("schedule")]
        self._context = (VERSION, device.description, device.target.name, device.capabilities.units, passes)

    def find(self, kernel: Kernel) -> Record | None:
        if isinstance(kernel, Handwritten):  # it has no other schedule
            return Record(kernel, 0, 0.0, 0.0)
        path = self._path(kernel)
        try:
            saved = json.loads(cache.read_entry(path) or _unsaved[path])
            tuned = kernel.scheduled(**saved["schedule"])
            verify_schedule(tuned, self._target)
            record = Record(tuned, int(saved["timed"]), float(saved["default_seconds"]), float(saved["seconds"]))
            return record if saved["version"] == VERSION else None
        except (LookupError, TypeError, ValueError, VerificationError):
            return None

    def keep(self, kernel: Kernel, record: Record) -> None:
        saved = record._asdict() | {"version": VERSION, "kernel": kernel.name, "schedule": vars(record.kernel.schedule)}
        path, text = self._path(kernel), json.dumps(saved).encode()
        cache.write_entry(path, text)
        if cache.read_entry(path) is None:
            _unsaved[path] = text

    def _path(self, kernel: Kernel) -> Path:
        key = repr((self._context, kernel.schedule, _outline(kernel)))
        return cache.private_folder() / "tuning" / hashlib.sha256(key.encode()).hexdigest()

    def applied(self, plan: Plan) -> Plan:
        """The plan with the schedules that are on record."""
        records = {x: self.find(x.kernel) for x in dict.fromkeys(plan.launches())}
        notes = [_decision(number, x, records[x]) for number, x in enumerate(plan.launches())]
        changed = {x: self.rescheduled(x, record.kernel) for x, record in records.items() if record}
        return dataclasses.replace(plan.with_launches(changed), decisions=(*plan.decisions, *notes))

    def rescheduled(self, command: LaunchCommand, kernel: Kernel) -> LaunchCommand:
        if kernel.schedule == command.kernel.schedule:
            return command
        return dataclasses.replace(command, kernel=kernel, launch=render(kernel, self._target))


def _outline(kernel: Kernel) -> Any:
    """What it computes, and at which sizes. Constants are left out: whether one is an argument must change no bit."""
    arrays = [(array.dtype.name, array.size) for array in kernel.arrays]
    if kernel.repeat:
        return kernel.operations, arrays, kernel.rows
    loops = [
        *kernel.axes,
        *(sweep.position for sweep in kernel.sweeps),
        *(x.attr.position for x in kernel.dots),
    ]
    strides = sorted({repr([index.stride(at, var) for var in loops]) for _, at in kernel.accesses})
    scans = [(scan.reverse, function_instructions(scan.step)) for scan in kernel.scans]
    return kernel.operations, arrays, list(map(index.extent, loops)), strides, scans


def _decision(number: int, command: LaunchCommand, record: Record | None) -> Decision:
    if record is None:
        return Decision("tune", "no record yet; its schedules are timed when it first runs", False, number)
    if record.timed == 0:
        return Decision("tune", "it has too little work, or no other schedule, to time", False, number)
    default, best = (quantity(seconds, "s") for seconds in (record.default_seconds, record.seconds))
    if record.kernel.schedule == command.kernel.schedule:
        return Decision("tune", f"of {record.timed} schedules timed, none beat the default's {default}", False, number)
    outcome = f"{record.kernel.schedule} took {best}, and the default {default}"
    return Decision("tune", f"of {record.timed} schedules timed, {outcome}", True, number)
