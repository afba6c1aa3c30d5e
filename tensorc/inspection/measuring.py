"""Times a program's kernels on its own inputs. They are real ones, since indices and loops depend on them."""

from __future__ import annotations

import collections
import dataclasses
import time
from collections.abc import Mapping
from typing import NamedTuple

from .. import registry
from ..errors import DeviceError, TensorcError
from ..ir.graph import Donated
from ..planning.commands import LaunchCommand, Plan
from ..runtime.counters import totals
from ..runtime.device import Buffer
from ..runtime.devices import resolve
from ..runtime.donation import duplicate
from ..runtime.kernel_device import KernelDevice
from ..runtime.launchers import timed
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
    threads: int | None = None
    """Those of the CPU that they were taken on."""


UNMEASURED = Timings("Times were not asked for.")


def measured(plan: Plan, interface: Interface) -> Timings:
    for command in plan.host_commands():
        return Timings(f"Nothing was measured, since that would call the callback {command.callback.name}.")
    counters = dataclasses.replace(totals)
    try:
        device = _device_for(plan, interface)
        kernels = _best_times(plan, interface, device)
    except (TensorcError, MemoryError, IndexError) as error:
        return Timings(f"Nothing was measured: {error}")
    finally:
        vars(totals).update(vars(counters))
    threads = getattr(device, "threads", None)
    return Timings(f"Measured on {device.name} ({device.description}), waiting for each launch.", kernels, threads)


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
    commands, best = list(dict.fromkeys(plan.launches())), dict[str, Timing]()
    latest: collections.defaultdict[str, Timing] = collections.defaultdict(Timing)

    def note(command: LaunchCommand, seconds: float, flops: int | None) -> None:
        before = latest[command.kernel.name]
        total = None if flops is None or before.flops is None else before.flops + flops
        latest[command.kernel.name] = Timing(before.seconds + seconds, before.launches + 1, total)

    # Under their plain names they are the kernels that really run, and the cache may have them.
    distinct = {command.kernel.name: command for command in commands}
    plain = {name: renamed(command, plain_name(command), plan.target).launch for name, command in distinct.items()}
    launchers = device.load([plain[command.kernel.name] for command in commands])
    run = PlanRunner(device, plan, timed(device, dict(zip(commands, launchers)), note))
    given = interface.values | {own: interface.values[x] for own, x in interface.donations(plan).items()}
    is_spent = [x in plan.donated or type(x.attr) is Donated for x in plan.parameters]
    values = [given[x] if x.kind == "scalar" else _buffer(given[x], device) for x in plan.parameters]
    started = time.perf_counter()
    for _ in range(_MOST_RUNS):
        latest.clear()
        run([duplicate(x) if spent else x for x, spent in zip(values, is_spent)])
        best = {name: min(timing, best.get(name, timing), key=lambda x: x.seconds) for name, timing in latest.items()}
        if time.perf_counter() - started > _ENOUGH_SECONDS:
            break
    return best


def _buffer(tensor: Tensor, device: KernelDevice) -> Buffer:
    buffer: Buffer = realize(tensor.copy().to_device(device)).node.attr
    return buffer
