"""`tensorc dump`: the source of the kernels that a script runs."""

from __future__ import annotations

import argparse
from pathlib import Path

from ..inspection.sources import Located, dump, locate
from .scripts import add_arguments, run_script


def _dump(arguments: argparse.Namespace) -> int:
    programs, status = run_script(arguments)
    if arguments.save:
        for number, each in enumerate(programs, 1):
            print(f"{each.program.save(Path(arguments.save, f'program_{number}'), f'program_{number}')}: {each}")
        return status
    files: dict[str, dict[str, Located]] = {}
    for each in programs:
        for kernel in locate(each.program._plan):
            files.setdefault(each.program.target, {}).setdefault(dump([kernel]), kernel)
    for target, kernels in files.items():
        print(f"// For {target}\n\n" * (len(files) > 1) + dump(list(kernels.values())))
    return status


def add_parser(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser("dump", help="run a script, and print the source of its kernels")
    parser.add_argument("--save", metavar="folder", help="save each program in a folder within this one instead")
    add_arguments(parser)
    parser.set_defaults(run=_dump)
