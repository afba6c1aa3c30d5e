"""CUDA graphs: many launches that one call starts. A short plan and the steps of a loop are recorded the same way."""

from __future__ import annotations

import collections
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

from ..errors import DeviceError
from ..planning.commands import LaunchCommand, Plan
from .counters import totals
from .device import Allocate, Buffer

if TYPE_CHECKING:
    from .kernel_device import KernelDevice

_LEAST_KERNELS = 3
_MOST_BYTES = 1 << 28
"""Of one buffer of each size, which a recorded run holds throughout. Larger kernels hide their launches."""
_SIGHTINGS = 3
_MOST_KEPT = 32
_FREE_RECORDINGS, _REPLAYS_A_RECORDING = 8, 16
"""Recording costs a few runs, so after the first ones each must have been earned."""

_Run = Callable[[Sequence[Any], Allocate], list[Buffer]]
_Outputs = list[tuple[int, list[int]]]
"""The place of each output, and of its fault flags, among a run's values and then its slots."""


class Recording:
    """What `work` launches, noted and not run. It holds addresses and numbers, and owns no memory."""

    def __init__(self, start: Callable[[int], None], launches: int) -> None:
        self._start, self._launches = start, launches

    def replay(self, count: int = 0) -> None:
        """Put `count` in the counter, if there is one, and start the launches."""
        self._start(count)
        totals.launches += self._launches


def record(device: KernelDevice, work: Callable[[], None], counter: Buffer | None = None) -> Recording | None:
    """None if the device fails to, as when another thread invalidates its capture. Nothing has then been launched."""
    launched = totals.launches
    try:
        return Recording(device.record(work, counter), totals.launches - launched)
    except (DeviceError, MemoryError):
        return None
    finally:
        totals.launches = launched


class Arena:
    """Memory for recorded launches, which nothing else may have meanwhile. A dead buffer's slot goes to the next."""

    def __init__(self, device: KernelDevice, slots: list[Buffer]) -> None:
        """It adds to `slots` the ones that it lacks."""
        self._device, self._slots = device, slots
        self._idle: collections.defaultdict[int, list[Buffer]] = collections.defaultdict(list)
        for slot in reversed(slots):
            self._idle[slot.nbytes].append(slot)

    def allocate(self, nbytes: int) -> Buffer:
        """A buffer whose `memory` is its slot."""
        idle = self._idle[nbytes]
        if not idle:
            self._slots.append(self._device.allocate(nbytes))
            idle.append(self._slots[-1])
        slot = idle.pop()
        return Buffer(self._device, nbytes, slot.handle, slot, idle.append)


def is_worth_recording(device: KernelDevice, plan: Plan) -> bool:
    """Whether it is a few short launches, between which the host never waits."""
    if "graphs" not in device.capabilities.features or len(plan.commands) < _LEAST_KERNELS:
        return False
    written = {node for command in plan.commands for node in command.binding.writes}.difference(plan.parameters)
    is_short = sum({node.nbytes for node in written}) <= _MOST_BYTES
    return is_short and all(isinstance(x, LaunchCommand) and not x.steps for x in plan.commands)


class Recordings:
    """Those of one plan, each for the addresses and numbers that it has been seen to repeat with.

    Each run takes its slots from the pool at the start. In a steady loop those are the same few.
    """

    def __init__(self, device: KernelDevice) -> None:
        self._device = device
        self._sizes: list[int] | None = None
        self._sightings: collections.Counter[Hashable] = collections.Counter()
        self._kept: dict[Hashable, tuple[Recording, _Outputs]] = {}
        self._credit = _FREE_RECORDINGS * _REPLAYS_A_RECORDING

    def run(self, run: _Run, values: Sequence[Any]) -> list[Buffer]:
        slots = [self._device.allocate(nbytes) for nbytes in self._sizes or ()]
        given = [*values, *slots]
        key = tuple([x.handle if type(x) is Buffer else repr(x) for x in given])
        if found := self._kept.get(key) or self._record_if_usual(key, run, values, slots):
            recording, outputs = found
            recording.replay()
            self._credit += 1
        else:
            outputs = self._run_in(slots, run, values)
            given, self._sizes = [*values, *slots], [slot.nbytes for slot in slots]
        for place, flags in outputs:
            given[place].faults = tuple([given[flag] for flag in flags])
        results = [given[place] for place, _ in outputs]
        del given
        while slots:  # last out, first in: the pool then gives the same addresses again
            slots.pop()
        return results

    def _record_if_usual(
        self, key: Hashable, run: _Run, values: Sequence[Any], slots: list[Buffer]
    ) -> tuple[Recording, _Outputs] | None:
        if len(self._sightings) > 2 * _MOST_KEPT:
            self._sightings.clear()
        self._sightings[key] += 1
        if self._sightings[key] < _SIGHTINGS or self._credit < _REPLAYS_A_RECORDING or self._sizes is None:
            return None
        if len(self._kept) >= _MOST_KEPT:
            self._kept.clear()
        outputs: _Outputs = []
        recording = record(self._device, lambda: outputs.extend(self._run_in(slots, run, values)))
        self._credit -= _REPLAYS_A_RECORDING
        if recording is None:
            for value in values:  # one that was donated has taken on the flags of kernels that never ran
                if type(value) is Buffer:
                    value.faults = ()
            return None
        self._kept[key] = recording, outputs
        return recording, outputs

    def _run_in(self, slots: list[Buffer], run: _Run, values: Sequence[Any]) -> _Outputs:
        results = run(values, Arena(self._device, slots).allocate)
        places = {id(x): place for place, x in enumerate([*values, *slots])}

        def place_of(buffer: Buffer) -> int:
            return places[id(buffer if id(buffer) in places else buffer.memory)]

        return [(place_of(x), list(map(place_of, x.faults))) for x in results]
