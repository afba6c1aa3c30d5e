"""`tensorc devices`: what each device can do, and how to get those that are missing."""

from __future__ import annotations

import argparse
import textwrap
from collections.abc import Iterator

from .. import registry
from ..errors import TensorcError
from ..runtime.device import Device
from ..runtime.devices import REFERENCE, resolve
from ..runtime.pool import format_bytes


def _devices(arguments: argparse.Namespace) -> int:
    registry.discover_renderers()
    for kind, renderer in list(registry.device_kinds.items()):
        try:
            count = registry.renderer(renderer).device_count()
        except TensorcError as error:
            _show(kind, "missing", [str(error)])
            continue
        for number in range(count):
            try:
                device = resolve(f"{kind}:{number}")
                _show(device.name, device.description, list(_abilities(device)))
            except TensorcError as error:
                _show(f"{kind}:{number}", "does not start", [str(error)])
    _show(REFERENCE.name, REFERENCE.description, [])
    return 0


def _abilities(device: Device) -> Iterator[str]:
    able = device.capabilities
    yield f"target: {device.target.name}"
    if compiler := getattr(device, "compiler", None):
        yield f"compiler: {compiler}"
    limits = [f"{able.vector_bytes}-byte vectors", f"{able.max_buffers} buffers a kernel"]
    if able.gpu:
        limits += [f"{able.max_threads} threads and {format_bytes(able.shared_bytes)} of shared memory a block"]
    yield f"limits: {', '.join(limits)}"
    for numbers in (
        {"float64": able.float64, "float16 arithmetic": able.half_precision},
        {"float32 subnormals": able.subnormals, "correctly rounded division": able.exact_division},
    ):
        yield "; ".join(f"{name}: {'yes' if has_it else 'no'}" for name, has_it in numbers.items())
    if able.compute_capability:
        yield "compute capability: {}.{}, with {} multiprocessors".format(*able.compute_capability, able.units)
    if able.matrix_instructions:
        shapes = [f"{x.name} {x.dtype} {'x'.join(map(str, x.shape))}" for x in able.matrix_instructions]
        yield f"{'Tensor Cores' if able.gpu else 'matrix instructions'}: {', '.join(shapes)}"
    if able.features:
        yield f"features: {', '.join(sorted(able.features))}"


def _show(name: str, description: str, lines: list[str]) -> None:
    print(f"{name:11} {description}")
    for line in lines:
        print(textwrap.fill(line, 116, initial_indent=" " * 12, subsequent_indent=" " * 14, break_on_hyphens=False))


def add_parser(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser("devices", help="list the devices, and say how to get those that are missing")
    parser.set_defaults(run=_devices)
