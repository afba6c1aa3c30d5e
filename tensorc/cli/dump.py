"""`tensorc dump`: the source of the kernels that a script runs."""

from __future__ import annotations

import argparse
import dataclasses
from pathlib import Path

from ..inspection.sources import Located, dump, plain_name, renamed
from ..inspection.text import distinct
from ..ir.target import Target
from .scripts import add_arguments, run_script


def _dump(arguments: argparse.Namespace) -> int:
    if arguments.save and Path(arguments.save).is_file():
        raise ValueError(f"--save takes a folder, and {arguments.save} is a file")
    programs, status = run_script(arguments)
    if arguments.save:
        for number, each in enumerate(programs, 1):
            print(f"{each.program.save(Path(arguments.save, f'program_{number}'), f'program_{number}')}: {each}")
        return status
    files: dict[Target, dict[str, Located]] = {}
    for kernel in (kernel for each in programs for kernel in each.program._located):
        files.setdefault(kernel.target, {}).setdefault(dump([kernel]), kernel)
    for target, kernels in files.items():
        if len(files) > 1:
            print(f"// For {target.name}\n")
        print(_one_file(list(kernels.values()), target))
    return status


def _one_file(kernels: list[Located], target: Target) -> str:
    names = distinct(plain_name(each.command) for each in kernels)
    commands = [renamed(each.command, name, target) for each, name in zip(kernels, names)]
    return dump([dataclasses.replace(each, command=command) for each, command in zip(kernels, commands)])


def add_parser(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser("dump", help="run a script, and print the source of its kernels")
    parser.add_argument("--save", metavar="folder", help="save each program in a folder within this one instead")
    add_arguments(parser)
    parser.set_defaults(run=_dump)
