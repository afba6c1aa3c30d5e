"""The adapters that wgpu finds, and the guard around every call into it."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from typing import Any

from tensorc.rendering import DeviceError

_WITHOUT_IT = 'tc.source(y, target="wgsl") works without it.'
_BACKENDS = ("Vulkan", "Metal", "D3D12")
_BEST_FIRST = ("DiscreteGPU", "IntegratedGPU", "Unknown", "CPU")


def count() -> int:
    return len(driver().adapters)


class Driver:
    """wgpu and its adapters, GPUs first."""

    def __init__(self) -> None:
        try:
            import wgpu

            with _no_display_needed():
                found = wgpu.gpu.enumerate_adapters_sync()
        except (ImportError, OSError, RuntimeError) as error:
            raise DeviceError(
                f'device "webgpu" needs wgpu ({error}): pip install "tensorc[webgpu]". {_WITHOUT_IT}'
            ) from None
        self.api: Any = wgpu
        self.adapters: list[Any] = sorted((x for x in found if x.info["backend_type"] in _BACKENDS), key=_rank)
        if not self.adapters:
            raise DeviceError(
                'device "webgpu" needs a Vulkan, Metal or Direct3D 12 driver, and none with an adapter was found. '
                "Install your GPU's, or for one that runs on the processor, Mesa's (mesa-vulkan-drivers on Debian). "
                + _WITHOUT_IT
            )
        self._process, self._lock = os.getpid(), threading.RLock()

    def __enter__(self) -> Any:
        """One thread at a time, since a launch writes its arguments and then submits."""
        if os.getpid() != self._process:
            raise DeviceError(
                'device "webgpu" cannot be used after a fork, since the driver\'s threads stay with the parent. '
                'Start the process with multiprocessing\'s "spawn" method, or use device "cpu" in it.'
            )
        self._lock.acquire()
        return self.api

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._lock.release()
        if isinstance(error, self.api.GPUError):
            is_full = isinstance(error, MemoryError) or "not enough memory" in str(error).lower()
            raise (MemoryError if is_full else DeviceError)(f"WebGPU: {error}") from None


driver = functools.cache(Driver)


def _rank(adapter: Any) -> int:
    kind = adapter.info["adapter_type"]
    return _BEST_FIRST.index(kind if kind in _BEST_FIRST else "Unknown")


@contextlib.contextmanager
def _no_display_needed() -> Iterator[None]:
    """Mesa looks for a Wayland display, and prints errors if it is not told where. This place has none."""
    if "XDG_RUNTIME_DIR" in os.environ:
        yield
        return
    os.environ["XDG_RUNTIME_DIR"] = os.devnull
    try:
        yield
    finally:
        del os.environ["XDG_RUNTIME_DIR"]
