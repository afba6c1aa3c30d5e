"""`tensorc report`: one HTML page on the programs that a script runs."""

from __future__ import annotations

import argparse
from pathlib import Path

from .scripts import add_arguments, run_script


def _report(arguments: argparse.Namespace) -> int:
    from ..inspection.report import Chapter, check_path, write_report

    path = Path(arguments.output)
    check_path(path)
    if path.exists() and path.samefile(arguments.script):
        raise ValueError(f"the report would be written over the script {path}")
    programs, status = run_script(arguments, arguments.measure)
    chapters = [
        Chapter(x.program._plan, x.program._interface, x.program._disabled, x.timings, x.remark) for x in programs
    ]
    if chapters:
        print(write_report(path, Path(arguments.script).name, chapters))
    return status or int(not chapters)


def add_parser(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser("report", help="run a script, and write a page with its graphs, kernels and times")
    parser.add_argument("-o", "--output", default="report.html", metavar="page", help="by default %(default)s")
    parser.add_argument(
        "--no-measure", dest="measure", action="store_false", help="do not run programs again for times"
    )
    add_arguments(parser)
    parser.set_defaults(run=_report)
