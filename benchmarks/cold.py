"""The time of the first call in a new process with empty caches, once the library is imported and the device is up."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from typing import Any

from numpy.typing import NDArray

from . import data
from .cases import Case
from .contenders import CONTENDERS
from .results import Measurement, Timing
from .worker import Worker
from .workloads import WORKLOADS

ROUNDS = 5
PATIENCE_SECONDS = 5.0
"""A contender whose processes have lasted this long in all takes no more turns."""
_IMPORTS = """
from time import perf_counter as now
start = now(); import numpy; middle = now(); import tensorc
print(middle - start, now() - middle)
"""
_CACHES = ("TENSORC_CACHE_DIR", "POCL_CACHE_DIR", "CUDA_CACHE_PATH", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")


def measure(case: Case, device: str, tiny: bool, timeout: float) -> Measurement:
    names = ("tensorc", case.peer)
    seconds: dict[str, list[float]] = {name: [] for name in names}
    spent = dict.fromkeys(names, 0.0)
    answers = {}
    for _ in range(1 if tiny else ROUNDS):
        for name in [name for name in names if spent[name] < PATIENCE_SECONDS]:
            start = time.perf_counter()
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as empty:
                environment = {**dict.fromkeys(_CACHES, empty), "JAX_ENABLE_COMPILATION_CACHE": "false"}
                with Worker(timeout, environment) as worker:
                    taken, answers[name] = worker.call(_first_call, name, case, device)
            seconds[name].append(taken)
            spent[name] += time.perf_counter() - start
        difference = data.compare(*answers.values())
    return Measurement(case, Timing(seconds["tensorc"]), Timing(seconds[case.peer]), difference)


def measure_import(case: Case, tiny: bool) -> Measurement:
    """What tensorc adds to NumPy's import, beside that. A first process writes the bytecode, as an installer does."""
    with tempfile.TemporaryDirectory() as bytecode:
        environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": bytecode}
        command = [sys.executable, "-c", _IMPORTS]
        printed = [subprocess.check_output(command, env=environment) for _ in range(2 if tiny else 2 * ROUNDS)]
    theirs, ours = zip(*(map(float, line.split()) for line in printed[1:]))
    return Measurement(case, Timing(list(ours)), Timing(list(theirs)), 0.0)


def _first_call(name: str, case: Case, device: str) -> tuple[float, NDArray[Any]]:
    contender = CONTENDERS[name](device)
    call = contender.bind(WORKLOADS[case.workload], case.size, data.inputs(case))
    start = time.perf_counter()
    result = call()
    contender.synchronize()
    return time.perf_counter() - start, contender.download(result)
