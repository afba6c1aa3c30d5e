"""Dispatches a kernel within WebGPU's rules: so many workgroups, so many bindings, and no buffer in two roles."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorc.rendering import Buffer, Launcher

from .adapters import driver
from .printer import Dispatch

_QUEUE_DEPTH = 256
"""Submissions between waits, which let wgpu free what they held."""
Transfer = tuple[Any, int, Any, int, int]
"""A source and an offset in it, the same for a target, and a number of bytes."""


def whole_words(nbytes: int) -> int:
    return nbytes + -nbytes % 4


class Pipeline(NamedTuple):
    pipeline: Any
    layout: Any

    @classmethod
    def of(cls, device: Any, launch: Dispatch) -> Pipeline:
        gathered = dict(launch.gathered)
        written = [x for place, x in enumerate(launch.written) if place not in gathered]
        written += [True] * (bool(launch.pauses) + bool(gathered))
        kinds = ["uniform", *("storage" if x else "read-only-storage" for x in written)]
        layout = device.create_bind_group_layout(
            entries=[{"binding": n, "visibility": "COMPUTE", "buffer": {"type": kind}} for n, kind in enumerate(kinds)]
        )
        pipeline = device.create_compute_pipeline(
            layout=device.create_pipeline_layout(bind_group_layouts=[layout]),
            compute={"module": device.create_shader_module(code=launch.source), "entry_point": launch.name},
        )
        return cls(pipeline, layout)


class Queue:
    """A device's work, which runs in the order that it is given."""

    def __init__(self, device: Any, allocate: Callable[[int], Buffer]) -> None:
        self.allocate = allocate
        self.most_groups: int = device.limits["max-compute-workgroups-per-dimension"]
        self._device, self._queued = device, 0
        with driver():
            self._arguments = device.create_buffer(size=1 << 14, usage="UNIFORM|COPY_DST|COPY_SRC")

    def write(self, handle: Any, data: Any) -> None:
        with driver():
            self._device.queue.write_buffer(handle, 0, data)
            self._submit(self._device.create_command_encoder())

    def read(self, handle: Any, nbytes: int) -> memoryview:
        with driver():
            self._queued = 0
            return memoryview(self._device.queue.read_buffer(handle, 0, nbytes))

    def finish(self) -> None:
        self.read(self._arguments, 4)

    def clear(self, handle: Any, nbytes: int) -> None:
        if nbytes:
            with driver():
                encoder = self._device.create_command_encoder()
                encoder.clear_buffer(handle, 0, nbytes)
                self._submit(encoder)

    def copy(self, transfers: Sequence[Transfer]) -> None:
        if transfers := [transfer for transfer in transfers if transfer[-1]]:
            with driver():
                encoder = self._device.create_command_encoder()
                for transfer in transfers:
                    encoder.copy_buffer_to_buffer(*transfer)
                self._submit(encoder)

    def dispatch(self, pipeline: Pipeline, arguments: bytes, handles: Sequence[Any], groups: int) -> None:
        device = self._device
        with driver():
            device.queue.write_buffer(self._arguments, 0, arguments)
            entries = [{"binding": n, "resource": x} for n, x in enumerate([self._arguments, *handles])]
            encoder = device.create_command_encoder()
            work = encoder.begin_compute_pass()
            work.set_pipeline(pipeline.pipeline)
            work.set_bind_group(0, device.create_bind_group(layout=pipeline.layout, entries=entries))
            work.dispatch_workgroups(groups)
            work.end()
            self._submit(encoder)

    def _submit(self, encoder: Any) -> None:
        self._device.queue.submit([encoder.finish()])
        self._queued += 1
        if self._queued >= _QUEUE_DEPTH:
            self.finish()


def bind(queue: Queue, pipeline: Pipeline, launch: Dispatch) -> Launcher:
    return _Launcher(queue, pipeline, launch) if launch.blocks else lambda *arguments: None


class _Launcher:
    def __init__(self, queue: Queue, pipeline: Pipeline, launch: Dispatch) -> None:
        self._queue, self._pipeline, self._launch = queue, pipeline, launch
        self._lengths = {place: whole_words(nbytes) for place, nbytes in launch.gathered}
        self._starts = dict(zip(self._lengths, itertools.accumulate(self._lengths.values(), initial=0)))
        numbers = [dtype.dtype for dtype in (*launch.scalars, *[launch.size_dtype] * len(launch.sizes))]
        fields = [np.dtype(np.uint32)] * (2 + len(self._starts)) + numbers
        self._layout = np.dtype([("", field) for field in fields], align=True)

    def __call__(self, *arguments: Any) -> None:
        queue, launch = self._queue, self._launch
        handles, scalars = list(arguments[: launch.arrays]), arguments[launch.arrays :]
        spare = self._copies_of_overwritten(handles)
        bound = [spare[x].handle if x in spare and not written else x for x, written in zip(handles, launch.written)]
        if not self._starts:
            return self._run(bound, [], scalars)
        gathered = queue.allocate(sum(self._lengths.values()))
        queue.copy([(bound[x], 0, gathered.handle, start, self._lengths[x]) for x, start in self._starts.items()])
        self._run([x for place, x in enumerate(bound) if place not in self._starts], [gathered.handle], scalars)
        changed = [(x, start) for x, start in self._starts.items() if launch.written[x]]
        return queue.copy([(gathered.handle, start, bound[x], 0, self._lengths[x]) for x, start in changed])

    def _copies_of_overwritten(self, handles: list[Any]) -> dict[Any, Buffer]:
        """A dispatch may not bind one buffer both to read and to write, so it reads a copy."""
        read, written = ({x for x, y in zip(handles, self._launch.written) if y == side} for side in (False, True))
        copies = {handle: self._queue.allocate(handle.size) for handle in read & written}
        self._queue.copy([(handle, 0, copy.handle, 0, handle.size) for handle, copy in copies.items()])
        return copies

    def _run(self, own: list[Any], gathered: list[Any], scalars: Sequence[Any]) -> None:
        queue, launch = self._queue, self._launch
        together, saved_bytes = launch.pauses or (queue.most_groups, 0)
        saved = queue.allocate(saved_bytes) if launch.pauses else None
        handles = [*own, *([saved.handle] if saved else []), *gathered]
        for first in range(0, launch.blocks, together):
            with np.errstate(over="ignore"):
                numbers = (first, 0, *(start // 4 for start in self._starts.values()), *scalars, *launch.sizes)
                work = self._pipeline, np.array(numbers, self._layout).tobytes(), handles
            groups = min(together, launch.blocks - first)
            if saved:
                queue.clear(saved.handle, saved_bytes)
            queue.dispatch(*work, groups)
            while saved and any(queue.read(saved.handle, 4)):
                queue.clear(saved.handle, 4)
                queue.dispatch(*work, groups)
