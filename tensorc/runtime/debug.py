"""Timing each launch, and the log that `TENSORC_DEBUG` asks for. Launchers are wrapped as they are loaded, or never."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from ..planning.plan import Step
from .counters import totals

if TYPE_CHECKING:
    import logging

    from .kernel_device import KernelDevice, Launcher

Listener = Callable[[Step, float, int | None], None]
"""Is told of a launch, its seconds, and its floating-point operations where they are known."""


def is_on() -> bool:
    return os.environ.get("TENSORC_DEBUG", "").strip().lower() not in ("", "0", "false", "no", "off")


def logger() -> logging.Logger:
    """The "tensorc" logger. Under `TENSORC_DEBUG` it passes everything: to stderr, unless it has somewhere to go."""
    import logging

    found = logging.getLogger("tensorc")
    if is_on():
        found.setLevel(logging.DEBUG)
        if not found.hasHandlers():
            found.addHandler(logging.StreamHandler())
            found.handlers[0].setFormatter(logging.Formatter("tensorc: %(message)s"))
    return found


def quantity(value: float, unit: str) -> str:
    """Three digits, with a metric prefix.

    >>> quantity(0.00012345, "s"), quantity(2e9, "B/s")
    ('123 us', '2 GB/s')
    """
    value = float(f"{value:.3g}")
    scales = {"P": 1e15, "T": 1e12, "G": 1e9, "M": 1e6, "k": 1e3, "": 1, "m": 1e-3, "u": 1e-6, "n": 1e-9}
    prefix = next((prefix for prefix, scale in scales.items() if value >= scale), "")
    return f"{value / scales[prefix]:.3g} {prefix}{unit}"


class Timed(Iterator["Launcher"]):
    """Launchers that wait for the device before and after their kernels. They cannot be recorded for later."""

    def __init__(
        self, device: KernelDevice, steps: Sequence[Step], launchers: Sequence[Launcher], listener: Listener
    ) -> None:
        self._device, self._waiting, self._listener = device, zip(steps, launchers), listener

    def __next__(self) -> Launcher:
        step, launcher = next(self._waiting)
        flops = step.kernel.flops

        def timed(*arguments: Any) -> None:
            self._device.synchronize()
            started = time.perf_counter()
            launcher(*arguments)
            self._device.synchronize()
            seconds = time.perf_counter() - started
            if step.steps is None:
                self._listener(step, seconds, flops)
            else:
                first, end = arguments[-2:]
                self._listener(step, seconds, None if step.steps.count is None else flops * max(end - first, 0))

        return timed


def load(device: KernelDevice, steps: Sequence[Step]) -> Iterator[Launcher]:
    """The steps' launchers. Under `TENSORC_DEBUG` they are compiled one at a time, so that each has its own time."""
    if not is_on():
        return iter(device.load([step.launch for step in steps]))
    log, launchers = logger(), []
    for step in steps:
        compiles, started = totals.compiles, time.perf_counter()
        launchers += device.load([step.launch])
        event, seconds = "compile" if totals.compiles > compiles else "cached", time.perf_counter() - started
        log.debug(f"{event:7} {step.launch.name} for {device.name}: {quantity(seconds, 's')}")

    def tell(step: Step, seconds: float, flops: int | None) -> None:
        rates = [quantity(step.kernel.bytes / seconds, "B/s")]
        rates += [] if flops is None else [quantity(flops / seconds, "FLOP/s")]
        log.debug(f"launch  {step.launch.name} on {device.name}: {quantity(seconds, 's')}, {', '.join(rates)}")

    return Timed(device, steps, launchers, tell)
