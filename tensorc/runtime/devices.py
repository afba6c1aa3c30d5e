"""From a device's name to the one object that stands for it. Nothing here falls back to another device."""

from __future__ import annotations

import contextlib
import os
from abc import abstractmethod

from .. import host, registry, settings
from ..errors import DeviceError, TensorcError
from ..ir.locks import lasting_lock
from .device import Device
from .reference import ReferenceDevice

REFERENCE = ReferenceDevice()
_started: dict[str, Device] = {"reference": REFERENCE, "reference:0": REFERENCE}
_in_contexts: dict[str, Device] = {}
_inherited: set[Device] = set()
"""Those that had started before a fork. This process has launched nothing on them that is still running."""
_lock = lasting_lock()
host.after_fork(lambda: _inherited.update(_started.values(), _in_contexts.values()))


class ContextRenderer(registry.Renderer):
    """Its devices live in another library's contexts, so what a name means is asked each time that it is used."""

    @abstractmethod
    def open(self, number: int | None) -> Device:
        """The one device of the current context, with a name of its own. None is a name without :N."""


def resolve(device: Device | str | None = None) -> Device:
    """The device with this name, started. None asks `tc.options`, then `TENSORC_DEVICE`, and then means "cpu"."""
    if device is None:
        device = chosen() or "cpu"
    if isinstance(device, str):
        return _started.get(device) or _start(device)
    if not isinstance(device, Device):
        raise TypeError(f'a device is a name such as "cpu", or one of tc.devices(), not {device!r}')
    return device


Device._by_name = resolve


def chosen() -> Device | str | None:
    """The default device, if the user has set one."""
    return settings.current().device or os.environ.get("TENSORC_DEVICE", "").strip() or None


def _start(name: str) -> Device:
    if name == "auto":
        from .auto import AutoDevice  # few programs need it

        with _lock:
            return _started.setdefault(name, AutoDevice(resolve))
    kind, colon, suffix = name.partition(":")
    if kind not in registry.device_kinds:
        registry.discover_renderers()
    if kind not in registry.device_kinds or (colon and not suffix.isdecimal()):
        if name in _in_contexts:
            return _in_contexts[name]
        known = ", ".join([*registry.device_kinds, "reference", "auto"])
        raise ValueError(f"unknown device {name!r}; the devices are {known}, with :N to choose one of several")
    number = int(suffix or 0)
    full_name = f"{kind}:{number}"
    with _lock:
        if full_name not in _started:
            renderer = registry.renderer(registry.device_kinds[kind])
            if isinstance(renderer, ContextRenderer):
                device = renderer.open(number if colon else None)
                return _in_contexts.setdefault(device.name, device)
            count = renderer.device_count()
            if number >= count:
                raise DeviceError(f'there is no device "{name}": this machine has {count} of the kind "{kind}"')
            _started[full_name] = renderer.open(number)
        return _started.setdefault(name, _started[full_name])


def devices() -> list[Device]:
    """Every device that starts on this machine. To learn why one is missing, ask for it by name.

    >>> import tensorc as tc
    >>> "reference" in tc.devices()
    True
    """
    found = []
    registry.discover_renderers()
    for kind, renderer in list(registry.device_kinds.items()):
        with contextlib.suppress(TensorcError):
            for number in range(registry.renderer(renderer).device_count()):
                with contextlib.suppress(TensorcError):
                    found.append(resolve(f"{kind}:{number}"))
    return [*found, REFERENCE]


def synchronize(device: Device | str | None = None) -> None:
    """Wait for the kernels launched so far, on one device or on all that have started."""
    for each in {*_started.values(), *_in_contexts.values()} - _inherited if device is None else [resolve(device)]:
        if device is not None or each.name != "auto":  # whose devices are among the others
            each.synchronize()
