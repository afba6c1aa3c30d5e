"""A process to run cases in, so that a kernel that crashes, hangs or loses the GPU costs only its own row."""

from __future__ import annotations

import multiprocessing
import os
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from typing import Any, Self, TypeVar

Answer = TypeVar("Answer")


class Worker:
    """Starts on first use, and again after any call that raised."""

    def __init__(self, timeout: float, environment: Mapping[str, str] | None = None) -> None:
        self._timeout = timeout
        self._environment = dict(environment or {})
        self._executor: ProcessPoolExecutor | None = None

    def call(self, function: Callable[..., Answer], *arguments: Any) -> Answer:
        if self._executor is None:
            self._executor = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            self._process = self._executor.submit(_start, self._environment).result()
        try:
            return self._executor.submit(function, *arguments).result(self._timeout)
        except BaseException as error:
            for child in multiprocessing.active_children():
                if child.pid == self._process:
                    child.kill()
            self.close()
            if isinstance(error, TimeoutError):
                raise TimeoutError(f"no answer in {self._timeout:g} seconds") from None
            raise

    def close(self) -> None:
        if self._executor is not None:
            self._executor.shutdown()
            self._executor = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _start(environment: Mapping[str, str]) -> int:
    os.environ.update(environment)
    return os.getpid()
