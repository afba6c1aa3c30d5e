"""What `dump`, `explain` and `report` share: running a user's script as Python would, and noting its programs."""

from __future__ import annotations

import argparse
import contextlib
import contextvars
import ctypes
import functools
import os
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from .. import registry
from ..errors import TensorcError
from ..inspection import Program
from ..inspection.interface import of_run
from ..inspection.measuring import UNMEASURED, Timings, measured
from ..inspection.text import counted, printable
from ..ir.graph import Graph, Node
from ..runtime import execute
from ..runtime.device import Buffer, Device, Runner, kernel_count
from ..tensor import context


@dataclass
class Seen:
    """A program that the script ran."""

    program: Program
    timings: Timings
    calls: int = 1

    @property
    def remark(self) -> str:
        return f"run {counted(self.calls, 'time')}"

    def __str__(self) -> str:
        return f"{self.program._interface.name}, {self.remark}"


class _Watched:
    """A plan's runner, which is looked at after its first call, when any tuning is done, and counts the others."""

    def __init__(self, run: Runner, look: Callable[[Sequence[Any]], Seen | None]) -> None:
        self._run, self._look, self._is_new = run, look, True
        self._seen: Seen | None = None

    def __len__(self) -> int:
        return kernel_count(self._run)

    def __call__(self, values: Sequence[Any]) -> list[Buffer]:
        results = self._run(values)
        if self._is_new:
            self._is_new = False
            self._seen = self._look(values)
        elif self._seen:
            self._seen.calls += 1
        return results


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--target", help="c, c:amx, opencl, wgsl or cuda:sm_NN (default: that of the program's device)")
    parser.add_argument("script", help="a Python file, whose own output goes to stderr")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="all that follows the script is its own")


def run_script(arguments: argparse.Namespace, measure: bool = False) -> tuple[list[Seen], int]:
    """The programs that it ran, even if it then failed, and its exit status."""
    if arguments.target is not None:
        registry.target(arguments.target)
    os.stat(arguments.script)
    if any(word.partition("=")[0] == "--target" for word in arguments.arguments):
        _tell("--target went to the script; tensorc's own options come before its name")
    found: list[Seen] = []

    def look(graph: Graph, parameters: list[Node], device: Device, values: Sequence[Any]) -> Seen | None:
        file, line = context.user_line()
        interface = of_run(f"{printable(os.path.basename(file))}:{line}", graph, parameters, values, device)
        try:
            program = Program(interface, arguments.target)
        except TensorcError as error:
            _tell(f"the program at {interface.name} is left out: {error}")
            return None
        seen = Seen(program, measured(program._plan, interface) if measure else UNMEASURED)
        interface.values.update({port.node: None for port in interface.inputs})  # or every input would stay in memory
        if program.kernels:
            found.append(seen)
        return seen

    def watch(run: Runner, *plan: Any) -> Runner:
        """It is planned again as it was then, when some passes may have run already."""
        return _Watched(run, functools.partial(contextvars.copy_context().run, look, *plan))

    with execute.watching(watch):
        status = _run_as_main(arguments.script, arguments.arguments)
    if not found:
        _tell(f"{printable(arguments.script)} ran no kernel; an expression runs when its result is read")
    return found, status


def _run_as_main(script: str, arguments: Sequence[str]) -> int:
    argv, path, folder = sys.argv, sys.path[:], os.getcwd()
    script = os.path.join(folder, script)  # as Python gives `__file__`
    sys.argv = [script, *arguments]
    sys.path.insert(0, os.path.dirname(os.path.realpath(script)))
    try:
        with _output_to_stderr():
            runpy.run_path(script, run_name="__main__")
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except (Exception, KeyboardInterrupt) as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != script:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    finally:
        sys.argv, sys.path[:] = argv, path
        os.chdir(folder)
    return 0


@contextlib.contextmanager
def _output_to_stderr() -> Iterator[None]:
    """That of its child processes and C libraries too."""
    stdout = sys.stdout
    stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        stdout.flush()
        with contextlib.suppress(OSError, TypeError):
            ctypes.CDLL(None).fflush(None)
        os.dup2(kept, 1)
        os.close(kept)


def _tell(message: str) -> None:
    print(f"tensorc: {message}", file=sys.stderr)
