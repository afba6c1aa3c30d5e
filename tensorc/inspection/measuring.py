"""Times a program's kernels on its own inputs. They are real ones, since indices and loops depend on them."""

from __future__ import annotations

import collections
import dataclasses
import time
from collections.abc import Mapping
from typing import NamedTuple

from .. import registry
from ..errors import DeviceError, TensorcError
from ..planning.plan import Plan, Step
from ..runtime import debug
from ..runtime.counters import totals
from ..runtime.device import Buffer
from ..runtime.devices import resolve
from ..runtime.kernel_device import KernelDevice
from ..runtime.runner import PlanRunner
from ..tensor.tensor import Tensor
from ..tracing.evaluation import realize
from .interface import Interface
from .sources import plain_name, renamed

_MOST_RUNS = 7
_ENOUGH_SECONDS = 0.5


class Timing(NamedTuple):
    """Totals over one run of the program."""

    seconds: float = 0
    launches: int = 0
    flops: int | None = 0
    """None where a condition decides how many steps there are."""


class Timings(NamedTuple):
    note: str
    """Where they were taken, or why there are none."""
    kernels: Mapping[str, Timing] = {}


UNMEASURED = Timings("Times were not asked for.")


def measured(plan: Plan, interface: Interface) -> Timings:
    counters = dataclasses.replace(totals)
    try:
        device = _device_for(plan, interface)
        kernels = _best_times(plan, interface, device)
    except (TensorcError, MemoryError, IndexError) as error:
        return Timings(f"Nothing was measured: {error}")
    finally:
        vars(totals).update(vars(counters))
    return Timings(f"Measured on {device.name} ({device.description}), waiting for each launch.", kernels)


def _device_for(plan: Plan, interface: Interface) -> KernelDevice:
    if isinstance(interface.device, KernelDevice) and interface.device.target.name == plan.target.name:
        return interface.device
    registry.discover_renderers()
    for kind in (kind for kind, renderer in registry.device_kinds.items() if renderer == plan.target.renderer):
        for number in range(registry.renderer(plan.target.renderer).device_count()):
            device = resolve(f"{kind}:{number}")
            if isinstance(device, KernelDevice) and device.target.name == plan.target.name:
                return device
    raise DeviceError(f"no device on this machine runs {plan.target.name}")


def _best_times(plan: Plan, interface: Interface, device: KernelDevice) -> dict[str, Timing]:
    steps, best = list(plan.launches()), dict[str, Timing]()
    latest: collections.defaultdict[str, Timing] = collections.defaultdict(Timing)

    def note(step: Step, seconds: float, flops: int | None) -> None:
        before = latest[step.kernel.name]
        total = None if flops is None or before.flops is None else before.flops + flops
        latest[step.kernel.name] = Timing(before.seconds + seconds, before.launches + 1, total)

    # Under their plain names they are the kernels that really run, and the cache may have them.
    distinct = {step.kernel.name: step for step in steps}
    plain = {name: renamed(step, plain_name(step), plan.target).launch for name, step in distinct.items()}
    launches = [plain[step.kernel.name] for step in steps]
    launchers = debug.Timed(device, steps, device.load(launches), note)
    run = PlanRunner(device, plan, list(interface.values), launchers)
    values = [x if node.kind == "scalar" else _buffer(x, device) for node, x in interface.values.items()]
    started = time.perf_counter()
    for _ in range(_MOST_RUNS):
        latest.clear()
        run(values)
        best = {name: min(timing, best.get(name, timing), key=lambda x: x.seconds) for name, timing in latest.items()}
        if time.perf_counter() - started > _ENOUGH_SECONDS:
            break
    return best


def _buffer(tensor: Tensor, device: KernelDevice) -> Buffer:
    buffer: Buffer = realize(tensor.copy().to_device(device)).node.attr
    return buffer
