"""The hardware, software and settings that a run's figures belong to."""

from __future__ import annotations

import contextlib
import importlib.metadata
import os
import platform
from pathlib import Path

import tensorc as tc
from tensorc.renderers.c.toolchain import processor

_PACKAGES = ("numpy", "jax", "numba", "torch", "triton", "tinygrad", "dwave-samplers", "nvidia-cuda-nvrtc")
_SETTINGS = ("CC", "TENSORC_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS", "XLA_FLAGS")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def describe(device: str) -> dict[str, str]:
    chosen = tc.asarray([0], device=device).device
    software = [f"Python {platform.python_version()}"]
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            software.append(f"{package} {importlib.metadata.version(package)}")
    facts = {
        "device": f"{chosen.name}, {chosen.description}",
        "host": f"{processor().get('model name', platform.machine())}, {cores()} cores, {platform.system()}",
        "software": ", ".join(software),
    }
    with contextlib.suppress(OSError):
        facts["huge pages"] = Path("/sys/kernel/mm/transparent_hugepage/enabled").read_text().strip()
    if forced := [name for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE") if name in os.environ]:
        facts["warning"] = f"NumPy's product may be slower than it can be: unset {' and '.join(forced)}"
    return facts | {name: os.environ[name] for name in _SETTINGS if name in os.environ}
