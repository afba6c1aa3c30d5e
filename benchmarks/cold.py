"""The time of the first call in a new process with empty caches, once the library is imported and the device is up."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from . import seat
from .arena import PATIENCE, Arena, empty_caches
from .cases import Case
from .results import Cell, Row
from .worker import Worker, describe

PEERS = ("jax.jit", "torch.compile")
"""Those that compile."""
ROUNDS = 5
ENOUGH_SECONDS = 5.0
"""A contender whose processes have lasted this long in all takes no more turns."""
_IMPORTS = """
from time import perf_counter as now
start = now(); import numpy; middle = now(); import tensorc
print(middle - start, now() - middle)
"""


def measure(case: Case, peers: Sequence[str], arena: Arena) -> Row:
    row = Row(case, {name: Cell() for name in ("tensorc", *peers)})
    spent = dict.fromkeys(row.cells, 0.0)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        for number in range(1 if arena.tiny else ROUNDS):
            for name, cell in row.cells.items():
                if spent[name] < ENOUGH_SECONDS and not cell.error and not row.cells["tensorc"].error:
                    start = time.perf_counter()
                    _first_call(row, name, arena, Path(folder, f"{name}-{number}"))
                    spent[name] += time.perf_counter() - start
    return row


def _first_call(row: Row, name: str, arena: Arena, caches: Path) -> None:
    cell, timeout = row.cells[name], arena.timeout * PATIENCE.get(row.case.workload, 1)
    try:
        with Worker(timeout, arena.environment(name) | empty_caches(caches)) as worker:
            worker.call(seat.enter, name, arena.device, row.case, arena.tiny)
            cell.seconds.append(worker.call(seat.first_call))
            cell.difference = worker.call(seat.answer, caches.parent / "answer", name == "tensorc")
    except Exception as error:
        cell.error = describe(error)


def measure_import(case: Case, tiny: bool) -> Row:
    """What tensorc adds to NumPy's import, beside that. A first process writes the bytecode, as an installer does."""
    with tempfile.TemporaryDirectory() as bytecode:
        environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": bytecode}
        command = [sys.executable, "-c", _IMPORTS]
        printed = [subprocess.check_output(command, env=environment) for _ in range(2 if tiny else 2 * ROUNDS)]
    theirs, ours = zip(*(map(float, line.split()) for line in printed[1:]))
    return Row(case, {"tensorc": Cell(list(ours)), "numpy": Cell(list(theirs))})
