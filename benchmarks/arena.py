"""Runs a case in each library's own process, compares the answers, and then lets the libraries take turns."""

from __future__ import annotations

import collections
import functools
import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

from . import machine, seat, timing
from .cases import KEPT, Case, is_gpu
from .contenders import CONTENDERS
from .results import Cell, Row
from .worker import CallError, Worker, describe

PATIENCE = {"encoder": 3, "gpt2_token": 3, "gpt2_step": 3, "anneal": 3}
"""Multiplies the timeout of a workload that is long in compiling or running."""
_HANGS = 2
"""After so many on one workload, a peer sits out its other sizes."""
_CACHES = ("TENSORC_CACHE_DIR", "POCL_CACHE_DIR", "CUDA_CACHE_PATH", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")


def empty_caches(folder: Path) -> dict[str, str]:
    """The settings under which no library finds anything compiled by an earlier run."""
    places = {name: str(folder / name) for name in (*_CACHES, "NUMBA_CACHE_DIR", "CACHEDB")}
    return {**places, "JAX_ENABLE_COMPILATION_CACHE": "false"}


class Arena:
    """The processes of one device's run. `trees` gives a contender a checkout of its own to import tensorc from."""

    def __init__(
        self, device: str, timeout: float, tiny: bool, keep_caches: bool, trees: Mapping[str, Path] | None = None
    ) -> None:
        self.device, self.timeout, self.tiny = device, timeout, tiny
        self._keep_caches, self._trees = keep_caches, trees or {}
        self._folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self._workers: dict[str, Worker] = {}
        self._started: set[str] = set()
        self._absent: dict[str, str] = {}
        self._hangs: collections.Counter[tuple[str, str]] = collections.Counter()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *details: object) -> None:
        _together(
            lambda name: self._workers[name].close() if kind is None else self._workers[name].kill(), self._workers
        )
        self._folder.cleanup()

    def worker(self, name: str) -> Worker:
        if name not in self._workers:
            # A pool of compilers would still be starting while calls are timed.
            environment = self.environment(name) | {"TORCHINDUCTOR_COMPILE_THREADS": "1"}
            environment |= {} if self._keep_caches else empty_caches(Path(self._folder.name, name))
            self._workers[name] = Worker(self.timeout, environment, self._trees.get(name))
        return self._workers[name]

    def forget(self, name: str) -> None:
        """End its process and empty its caches, so that its next first call has to compile."""
        if name in self._workers and not self._keep_caches:
            self._workers.pop(name).close()
            self._started.discard(name)
            shutil.rmtree(Path(self._folder.name, name), ignore_errors=True)

    def environment(self, name: str) -> dict[str, str]:
        return {"TENSORC_DEVICE": self.device if CONTENDERS[name].library == "tensorc" else "cpu"}

    def measure(self, case: Case, peers: Sequence[str], schedule: timing.Schedule = timing.USUAL) -> Row:
        row, file = Row(case, {name: Cell() for name in ("tensorc", *peers)}), Path(self._folder.name, "answer")

        def enter(name: str) -> None:
            row.cells[name].error = self._obstacle(name, case)
            self._step(row, name, seat.enter, name, self.device, case, self.tiny)

        def warm(name: str) -> None:
            seconds = self._step(row, name, seat.first_call)
            row.cells[name].first_call = None if self._keep_caches else seconds

        def check(name: str) -> None:
            row.cells[name].difference = self._step(row, name, seat.answer, file, name == "tensorc")

        def warm_and_check(name: str) -> None:
            warm(name)
            check(name)

        _together(enter, row.cells)
        warm_and_check("tensorc")
        if row.cells["tensorc"].error:
            return Row(case, {"tensorc": row.cells["tensorc"]})
        if is_gpu(self.device):  # a peer times its candidate kernels as it compiles, and needs the GPU to itself
            for name in peers:
                warm(name)
        _together(check if is_gpu(self.device) else warm_and_check, peers)
        if not row.error:
            self._time(row, timing.TINY if self.tiny else schedule)
        return row

    def _time(self, row: Row, schedule: timing.Schedule) -> None:
        turns = {name: functools.partial(self._step, row, name, seat.turn) for name in row.cells}
        for name, seconds in timing.take_turns(turns, schedule, [row.case.baseline, row.case.baseline + KEPT]).items():
            row.cells[name].seconds = seconds

        def leave(name: str) -> None:
            row.cells[name].peak_bytes = self._step(row, name, seat.leave)

        _together(leave, row.timed)

    def _obstacle(self, name: str, case: Case) -> str:
        """Why a library cannot take part, if it cannot. One that does not start is not tried again."""
        if name != "tensorc" and self._hangs[name, case.workload] >= _HANGS:
            return "left out, after two hangs on this workload"
        if name not in self._started:
            self._started.add(name)
            try:
                self.worker(name).call(seat.start, name, self.device, patience=2)
            except Exception as error:
                self._absent[name] = f"cannot start: {describe(error)}"
        return self._absent.get(name, "")

    def _step(self, row: Row, name: str, step: Callable[..., Any], *arguments: Any) -> Any:
        """The step's result, or None once the library has failed in this row."""
        if row.cells[name].error:
            return None
        try:
            return self.worker(name).call(step, *arguments, patience=PATIENCE.get(row.case.workload, 1))
        except Exception as error:
            row.cells[name].error = describe(error)
            self._hangs[name, row.case.workload] += isinstance(error, TimeoutError)
            if isinstance(error, CallError):
                self._restart_if_broken(name)
            return None

    def _restart_if_broken(self, name: str) -> None:
        """Most errors leave a process fit for the next case. After a fault on a GPU, every call fails."""
        try:
            self.worker(name).call(seat.start, name, self.device)
        except Exception:
            self.worker(name).kill()


def _together(function: Callable[[str], None], names: Iterable[str]) -> None:
    """For work that is not timed. The slowest to compile goes first."""
    threads = ThreadPoolExecutor(machine.cores())
    try:
        list(threads.map(function, sorted(names, key=lambda name: not name.startswith("torch.compile"))))
    finally:
        threads.shutdown(wait=False, cancel_futures=True)  # after Ctrl-C the arena ends the processes that they wait on
