"""A process to run one library in, so that a crash, a hang or a lost GPU costs only its own cell."""

from __future__ import annotations

import multiprocessing
import os
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, Self, TypeVar

Answer = TypeVar("Answer")


class CallError(Exception):
    """The function raised, and its process lives on."""


class Worker:
    """Starts on first use, and again after a crash or a hang. `path` is searched first for its imports."""

    def __init__(self, timeout: float, environment: Mapping[str, str] | None = None, path: Path | None = None) -> None:
        self._timeout = timeout
        self._settings = dict(environment or {}), path
        self._executor: ProcessPoolExecutor | None = None

    def call(self, function: Callable[..., Answer], *arguments: Any, patience: float = 1) -> Answer:
        """`patience` multiplies the timeout."""
        if self._executor is None:
            self._executor = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            self._process = self._executor.submit(_start, *self._settings).result()
        try:
            return self._executor.submit(_run, function, *arguments).result(self._timeout * patience)
        except CallError:
            raise
        except BaseException as error:
            self.kill()
            if isinstance(error, TimeoutError):
                raise TimeoutError(f"no answer in {self._timeout * patience:g} seconds") from None
            raise

    def kill(self) -> None:
        for child in multiprocessing.active_children() if self._executor else ():
            if child.pid == self._process:
                child.kill()
        self.close()

    def close(self) -> None:
        executor, self._executor = self._executor, None
        if executor is not None:
            executor.shutdown()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def describe(error: BaseException) -> str:
    return str(error) if isinstance(error, CallError) else f"{type(error).__name__}: {error}"


def _start(environment: Mapping[str, str], path: Path | None) -> int:
    os.environ.update(environment)
    if path:
        sys.path.insert(0, str(path))
    return os.getpid()


def _run(function: Callable[..., Answer], *arguments: Any) -> Answer:
    """An error goes back as text, since a library's own could not be read without importing that library."""
    try:
        return function(*arguments)
    except (Exception, SystemExit) as error:
        raise CallError(describe(error)) from None
