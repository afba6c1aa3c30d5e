"""What `dump`, `explain` and `report` share: running a user's script as Python would, and noting its programs."""

from __future__ import annotations

import argparse
import contextlib
import os
import runpy
import sys
import traceback
from collections.abc import Sequence, Sized
from typing import Any

from .. import registry
from ..api import context
from ..api.tensor import Tensor
from ..errors import TensorcError
from ..inspection import Program
from ..inspection.interface import of_run
from ..inspection.measuring import UNMEASURED, measured
from ..inspection.text import counted, printable
from ..ir import graph as graphs
from ..ir.graph import Graph, Node
from ..runtime import execute
from ..runtime.device import Buffer, Device, Runner


class Watched:
    """A plan's runner, which counts its calls. The inputs are measured on at the first, and not kept."""

    def __init__(self, run: Runner, parameters: list[Node], device: Device, program: Program, measure: bool) -> None:
        self._run, self._parameters, self._device, self._measure = run, parameters, device, measure
        self.program, self.calls, self.timings = program, 0, UNMEASURED

    def __len__(self) -> int:
        return len(self._run) if isinstance(self._run, Sized) else 0

    def __call__(self, values: Sequence[Any]) -> list[Buffer]:
        self.calls += 1
        if self.calls == 1:
            self._note(dict(zip(self._parameters, values)))
        return self._run(values)

    def _note(self, values: dict[Node, Any]) -> None:
        interface = self.program._interface
        arrays = {x: graphs.input_(value, x.shape, x.dtype) for x, value in values.items() if x.kind == "input"}
        interface.values.update(values | {x: Tensor(node, self._device) for x, node in arrays.items()})
        if self._measure:
            self.timings = measured(self.program._plan, interface)
        interface.values.update(dict.fromkeys(arrays))

    @property
    def remark(self) -> str:
        return f"run {counted(self.calls, 'time')}"

    def __str__(self) -> str:
        return f"{self.program._interface.name}, {self.remark}"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--target", help="c, opencl, wgsl or cuda:sm_NN; by default that of each program's device")
    parser.add_argument("script", help="a Python file, whose own output goes to stderr")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="all that follows the script is its own")


def run_script(arguments: argparse.Namespace, measure: bool = False) -> tuple[list[Watched], int]:
    """The programs that it ran, even if it then failed, and its exit status."""
    if arguments.target is not None:
        registry.target(arguments.target)
    os.stat(arguments.script)
    if any(word.partition("=")[0] == "--target" for word in arguments.arguments):
        _tell("--target went to the script; tensorc's own options come before its name")
    found: list[Watched] = []

    def watch(run: Runner, graph: Graph, parameters: list[Node], device: Device) -> Runner:
        file, line = context.user_line()
        name = f"{printable(os.path.basename(file))}:{line}"
        try:
            program = Program(of_run(name, graph, parameters, device), arguments.target)
        except TensorcError as error:
            _tell(f"the program at {name} is left out: {error}")
            return run
        found.append(watched := Watched(run, parameters, device, program, measure))
        return watched

    with execute.watching(watch):
        status = _run_as_main(arguments.script, arguments.arguments)
    found = [each for each in found if each.calls and each.program.kernels]
    if not found:
        _tell(f"{printable(arguments.script)} ran no kernel; an expression runs when its result is read")
    return found, status


def _run_as_main(script: str, arguments: Sequence[str]) -> int:
    argv, path, folder = sys.argv, sys.path[:], os.getcwd()
    sys.argv = [script, *arguments]
    sys.path.insert(0, os.path.dirname(os.path.realpath(script)))
    try:
        with contextlib.redirect_stdout(sys.stderr):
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


def _tell(message: str) -> None:
    print(f"tensorc: {message}", file=sys.stderr)
