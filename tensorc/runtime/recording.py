"""Starts all the launches of a short plan with one call, once they have been seen to repeat exactly."""

from __future__ import annotations

import collections
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .counters import totals
from .device import Buffer

if TYPE_CHECKING:
    from .kernel_device import KernelDevice
    from .runner import PlanRunner

_LEAST_KERNELS = 3
_MOST_BYTES = 1 << 28
"""Of one buffer of each size, which a recorded run holds throughout. Larger kernels hide their launches."""
_SIGHTINGS = 3
_MOST_KEPT = 32
_FREE_RECORDINGS, _REPLAYS_A_RECORDING = 8, 16
"""Recording costs a few runs, so after the first ones each must have been earned."""


class _Recording(NamedTuple):
    replay: Callable[[int], None]
    outputs: list[tuple[int, list[int]]]
    """The place of each output, and of its fault flags, among a run's values and then its slots."""


def is_worth_recording(device: KernelDevice, runner: PlanRunner) -> bool:
    is_short = len(runner) >= _LEAST_KERNELS and sum(runner.allocation_sizes) <= _MOST_BYTES
    return "graphs" in device.capabilities.features and is_short and runner.never_waits


class RecordingRunner:
    """A recording holds addresses and numbers, so it serves only a run with the same ones. It owns no memory.

    Each run takes its buffers, its slots, from the pool at the start. In a steady loop those are the same few.
    """

    def __init__(self, device: KernelDevice, runner: PlanRunner) -> None:
        self._device, self._runner = device, runner
        self._sizes: list[int] | None = None
        self._sightings: collections.Counter[Hashable] = collections.Counter()
        self._recordings: dict[Hashable, _Recording] = {}
        self._credit = _FREE_RECORDINGS * _REPLAYS_A_RECORDING

    def __len__(self) -> int:
        return len(self._runner)

    def __call__(self, values: Sequence[Any]) -> list[Buffer]:
        if any([type(x) is Buffer and x.faults for x in values]):  # noqa: C419 - a list is the faster
            return self._runner(values)
        slots = [self._device.allocate(nbytes) for nbytes in self._sizes or ()]
        given = [*values, *slots]
        key = tuple([x.handle if type(x) is Buffer else repr(x) for x in given])
        recording = self._recordings.get(key) or self._record_if_usual(key, values, slots)
        if recording:
            recording.replay(0)
            totals.launches += len(self._runner)
            self._credit += 1
            outputs = recording.outputs
        else:
            outputs = self._run(values, slots)
            given, self._sizes = [*values, *slots], [slot.nbytes for slot in slots]
        for place, flags in outputs:
            given[place].faults = tuple([given[flag] for flag in flags])
        results = [given[place] for place, _ in outputs]
        del given
        while slots:  # last out, first in: the pool then gives the same addresses again
            slots.pop()
        return results

    def _record_if_usual(self, key: Hashable, values: Sequence[Any], slots: list[Buffer]) -> _Recording | None:
        if len(self._sightings) > 2 * _MOST_KEPT:
            self._sightings.clear()
        self._sightings[key] += 1
        if self._sightings[key] < _SIGHTINGS or self._credit < _REPLAYS_A_RECORDING or self._sizes is None:
            return None
        if len(self._recordings) >= _MOST_KEPT:
            self._recordings.clear()
        outputs: list[tuple[int, list[int]]] = []
        replay = self._device.record(lambda: outputs.extend(self._run(values, slots)), None)
        totals.launches -= len(self._runner)
        self._credit -= _REPLAYS_A_RECORDING
        self._recordings[key] = recording = _Recording(replay, outputs)
        return recording

    def _run(self, values: Sequence[Any], slots: list[Buffer]) -> list[tuple[int, list[int]]]:
        """Launch, with a dead buffer's slot going to the next of its size. The first run adds the slots it needs."""
        idle: collections.defaultdict[int, list[int]] = collections.defaultdict(list)
        for place, slot in reversed(list(enumerate(slots))):
            idle[slot.nbytes].append(place)

        def allocate(nbytes: int) -> Buffer:
            if not idle[nbytes]:
                idle[nbytes].append(len(slots))
                slots.append(self._device.allocate(nbytes))
            place = idle[nbytes].pop()
            return Buffer(self._device, nbytes, slots[place].handle, place, idle[nbytes].append)

        own = {id(x): place for place, x in enumerate(values)}

        def place_of(buffer: Buffer) -> int:
            return own[id(buffer)] if id(buffer) in own else len(values) + int(buffer.memory)

        return [(place_of(x), list(map(place_of, x.faults))) for x in self._runner(values, allocate)]
