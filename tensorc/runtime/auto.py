"""The device that runs each plan wherever it should be done soonest: on the CPU, or on the first GPU that works."""

from __future__ import annotations

import collections
import functools
import time
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .. import host, registry
from ..errors import CompileError, CustomSourceError, DeviceError, TensorcError
from ..ir.builders import beneath_reshapes
from ..ir.dtypes import DType, uint8
from ..ir.external import externals
from ..ir.graph import Graph, Node
from ..ir.handwritten import CustomKernel
from ..ir.index import Shape
from ..ir.target import Target
from ..schedule.work import Work, work
from . import debug, dlpack
from .device import Array, Buffer, Device, Runner

_CORE_RATE = 20e9
"""Instructions a second, vectors counted by their lanes. Rates are first guesses, until a plan has been timed."""
_GPU_INSTRUCTION_SECONDS = 1e-9
_CALL_SECONDS = 10e-6
_TRANSFER_RATE = 10e9
_WORTH_STARTING = 0.05
"""The seconds that the CPU may spend on work that a GPU might do sooner, before one is started."""
_WORTH_TRYING = 4
"""How many times too slow the guess for a device may be."""
_UNKNOWN_STEPS = 16
_FIRST_CHOICES, _CALLS_A_CHOICE = 16, 64
_CPU_TIMINGS, _GPU_TIMINGS = 6, 2
_FAILURES_TO_START = (TensorcError, MemoryError, OSError)


class AutoDevice(Device):
    """Its buffers are other devices'. New ones are the CPU's, and results stay where they were computed."""

    name = "auto"
    description = "the CPU or a GPU, by the work and by where its data is"
    dlpack_device = dlpack.HOST

    def __init__(self, resolve: Callable[[str], Device]) -> None:
        self.cpu, self._resolve = resolve("cpu"), resolve
        self.threads = getattr(self.cpu, "threads", None) or host.cores()
        self.memory_bytes = self.cpu.memory_bytes
        self.spent = 0.0
        self.gpu_runs = self._awaited_runs = 0
        self._waiting = self._gpus()
        self._gpu: Device | None = None
        self._failures: dict[str, str] = {}
        self._warned: set[str] = set()
        host.after_fork(self._leave_gpu)

    def _leave_gpu(self) -> None:
        """One that has started stays with the parent of a fork."""
        if self._gpu is not None:
            self._gpu, self._waiting = None, iter(())

    def still_has(self, device: Device) -> bool:
        return device is self.cpu or device is self._gpu

    @property
    def target(self) -> Target:  # type: ignore[override]
        """That of the GPU: a program that is shaped for one loses less on a CPU than the other way round."""
        return (self.gpu() or self.cpu).target

    @property
    def home(self) -> Device:
        return self.cpu

    def gpu(self) -> Device | None:
        """The first that starts, and has not failed since."""
        if self._gpu is None:
            self._gpu = next(self._waiting, None)
            reasons = [f"{name}: {reason}" for name, reason in self._failures.items() if name not in self._warned]
            self._warned.update(self._failures)
            if reasons:
                outcome = f'device "auto" goes on with "{self._gpu or self.cpu}"'
                warnings.warn("\n".join([outcome, *reasons]), stacklevel=2)
        return self._gpu

    def _gpus(self) -> Iterator[Device]:
        registry.discover_renderers()
        for kind in sorted(registry.device_kinds.keys() - {"cpu", "pycuda"}, key=lambda kind: (kind != "cuda", kind)):
            try:
                count = registry.renderer(registry.device_kinds[kind]).device_count()
            except _FAILURES_TO_START as error:
                count, self._failures[kind] = 0, str(error)
            for number in range(count):
                try:
                    device = self._resolve(f"{kind}:{number}")
                except _FAILURES_TO_START as error:
                    self._failures[f"{kind}:{number}" if count > 1 else kind] = str(error)
                    continue
                if device.is_accelerator:
                    yield device

    def give_up(self, device: Device, error: Exception) -> None:
        self._failures[device.name], self._gpu = str(error), None

    def upload(self, array: Array) -> Buffer:
        return self.cpu.upload(array)

    def download(self, buffer: Buffer, shape: Shape, dtype: DType, own: bool = True) -> Array:
        return buffer.device.download(buffer, shape, dtype, own)

    def borrow(self, array: Array) -> Buffer | None:
        return self.cpu.borrow(array)

    def lend(self, buffer: Buffer, stream: int | None) -> int:
        return self.cpu.lend(_moved(buffer, self.cpu), stream)

    def synchronize(self) -> None:
        """Asking an idle GPU takes as long as a small program, so one that has run nothing new is not asked."""
        runs = self.gpu_runs
        (self._gpu if self._gpu and runs != self._awaited_runs else self.cpu).synchronize()
        self._awaited_runs = runs

    def prepare(self, graph: Graph, parameters: Sequence[Node]) -> Runner:
        return _Chooser(self, graph, parameters)


def _has(buffer: Buffer, device: Device) -> bool:
    return buffer.device is device or (buffer.twin is not None and buffer.twin.device is device)


def _moved(buffer: Buffer, device: Device) -> Buffer:
    """The buffer or a copy on `device`. A copy is kept, unless someone else may write to the memory."""
    if _has(buffer, device):
        return buffer if buffer.device is device or buffer.twin is None else buffer.twin
    copy = device.upload(buffer.read((buffer.nbytes,), uint8, own=False))
    buffer.twin = None if buffer.borrowed else copy
    return copy


class _Chooser:
    """One plan, which learns what each device really takes."""

    def __init__(self, auto: AutoDevice, graph: Graph, parameters: Sequence[Node]) -> None:
        self._auto, self._graph, self._parameters = auto, graph, parameters
        self._inputs = [place for place, x in enumerate(parameters) if x.kind == "input"]
        counts = {beneath_reshapes(x.args[0]) for x in graph.nodes() if x.kind == "loop" and not x.attr.conditional}
        self._counts = {x: place for place, x in enumerate(parameters) if x in counts}
        self._work = functools.lru_cache(16)(self._measure_work)
        custom = [each for x in graph.nodes() for each in externals(x) if isinstance(each, CustomKernel)]
        self._needs_gpu = any(not (each.plain or each.source_for("c")) for each in custom)
        self._result_bytes = sum(x.nbytes for x in graph.outputs)
        self._runners: dict[Device, Runner | None] = {}
        self._timed: dict[Device, float] = {}
        """Each device's real time over the guess."""
        self._timings: collections.Counter[Device] = collections.Counter()
        self._calls = 0
        self._last_steps: tuple[int, ...] = ()
        self._lost: weakref.WeakKeyDictionary[Buffer, float] = weakref.WeakKeyDictionary()
        """For want of a copy of each buffer on the faster device."""
        self._last: Device = auto
        self._run: Runner

    def _measure_work(self, counts: tuple[int, ...]) -> Work:
        known = dict(zip(self._counts, counts))
        return work(self._graph.outputs, lambda loop: known.get(beneath_reshapes(loop.args[0]), _UNKNOWN_STEPS))

    def _guess(self, device: Device, work: Work) -> float:
        if device is self._auto.cpu:
            return _CALL_SECONDS / 2 + work.instructions / _CORE_RATE / self._auto.threads + work.depth / _CORE_RATE
        return _CALL_SECONDS + work.instructions / device.capabilities.flops * 4 + work.depth * _GPU_INSTRUCTION_SECONDS

    def __call__(self, values: Sequence[Any]) -> list[Buffer]:
        results = self._run_or_choose(values)
        self._auto.gpu_runs += self._last is not self._auto.cpu
        return results

    def _run_or_choose(self, values: Sequence[Any]) -> list[Buffer]:
        """Choosing costs as much as a small kernel, so a choice holds for some calls whose data is there."""
        self._calls += 1
        if self._calls % _CALLS_A_CHOICE and self._calls > _FIRST_CHOICES and self._auto.still_has(self._last):
            device, given = self._last, list(values)
            for place in self._inputs:
                buffer = given[place]
                given[place] = buffer = buffer if buffer.device is device else buffer.twin
                if buffer is None or buffer.device is not device:
                    break
            else:
                if not self._counts or self._steps(values) == self._last_steps:
                    return self._run(given)
        return self._choose_and_run(values)

    def _steps(self, values: Sequence[Any]) -> tuple[int, ...]:
        return tuple([max(values[place], 0) for place in self._counts.values()])

    def _choose_and_run(self, values: Sequence[Any]) -> list[Buffer]:
        self._last_steps = self._steps(values)
        work = self._work(self._last_steps)
        while True:
            device = self._choose(work, [values[place] for place in self._inputs])
            is_warm = device in self._runners
            if (run := self._runners.get(device) or self._prepare(device)) is None:
                continue
            try:
                self._run = run
                return self._run_on(device, work, values, is_warm)
            except (CompileError, DeviceError, MemoryError) as error:  # such as a buffer that is too large for it
                self._rule_out(device, error)

    def _run_on(self, device: Device, work: Work, values: Sequence[Any], is_warm: bool) -> list[Buffer]:
        run, given = self._run, [_moved(x, device) if type(x) is Buffer else x for x in values]
        # A first run pays for loading. A GPU is waited for only a few times, and the CPU is timed for nothing.
        if not is_warm or (device is not self._auto.cpu and self._timings[device] >= _GPU_TIMINGS):
            return run(given)
        device.synchronize()
        started = time.perf_counter()
        results = run(given)
        device.synchronize()
        ratio = (time.perf_counter() - started) / self._guess(device, work)
        self._timed[device] = min(ratio, 1.1 * self._timed.get(device, ratio))
        self._timings[device] += 1
        return results

    def _prepare(self, device: Device) -> Runner | None:
        try:
            self._runners[device] = device.prepare(self._graph, self._parameters)
        except (CompileError, DeviceError, MemoryError) as error:
            self._rule_out(device, error)
        return self._runners[device]

    def _rule_out(self, device: Device, error: Exception) -> None:
        if device is self._auto.cpu or isinstance(error, CustomSourceError):
            raise error
        self._runners[device] = None
        if isinstance(error, CompileError):
            self._auto.give_up(device, error)
        debug.logger().info('"auto" cannot run this on "%s": %s', device, error)

    def _choose(self, work: Work, buffers: list[Buffer]) -> Device:
        auto, cpu, calls = self._auto, self._auto.cpu, _CALLS_A_CHOICE if self._calls > _FIRST_CHOICES else 1
        if self._needs_gpu and (gpu := auto.gpu()) and self._runners.get(gpu, True) is not None:
            return self._noting(gpu, "it has a custom kernel for no other")
        on_cpu = self._guess(cpu, work) * self._timed.get(cpu, 1)
        if all(buffer.device is cpu for buffer in buffers):
            auto.spent += calls * on_cpu * (on_cpu > 1.5 * _CALL_SECONDS)
            if on_cpu <= 1.5 * _CALL_SECONDS or auto.spent < _WORTH_STARTING:
                return self._noting(cpu, f"it is small: about {debug.quantity(on_cpu, 's')}")
        gpu = auto.gpu()
        if gpu is None or self._runners.get(gpu, True) is None:
            return self._noting(cpu, "no GPU can run it")
        is_unsure = self._timings[gpu] >= _GPU_TIMINGS and self._timings[cpu] < _CPU_TIMINGS
        on_cpu /= _WORTH_TRYING if is_unsure else 1  # its first runs find its threads asleep
        on_gpu = self._guess(gpu, work) * self._timed.get(gpu, 1 / _WORTH_TRYING if cpu in self._timed else 1)
        faster, slower = (cpu, gpu) if on_cpu <= on_gpu else (gpu, cpu)
        times = f"about {debug.quantity(on_cpu, 's')} on the CPU and {debug.quantity(on_gpu, 's')} on the GPU"
        gain = abs(on_cpu - on_gpu) + self._moving(buffers, slower) - self._moving(buffers, faster)
        if gain >= 0:
            return self._noting(faster, times)
        # Data that is used again and again moves once staying has cost as much as moving would.
        absent, loss = [x for x in buffers if not _has(x, faster)], abs(on_cpu - on_gpu)
        self._lost.update({x: self._lost[x] + calls * loss if x in self._lost else 0.0 for x in absent})
        if absent and min(self._lost[x] for x in absent) + gain >= 0:
            return self._noting(faster, f"{times}, and its data is used again")
        return self._noting(slower, f"{times}, but its data lies there")

    def _moving(self, buffers: list[Buffer], device: Device) -> float:
        """Whoever has just brought data from the host is taken to want the results there."""
        absent = [buffer.nbytes for buffer in buffers if not _has(buffer, device)]
        sizes = [*absent, self._result_bytes] if absent and device is not self._auto.cpu else absent
        return sum(2 * _CALL_SECONDS + nbytes / _TRANSFER_RATE for nbytes in sizes)

    def _noting(self, device: Device, reason: str) -> Device:
        if device is not self._last:
            debug.logger().info('"auto" takes "%s": %s', device, reason)
        self._last = device
        return device
