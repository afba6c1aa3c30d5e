"""`tensorc explain`: what was fused and scheduled in the programs that a script runs."""

from __future__ import annotations

import argparse

from .scripts import add_arguments, run_script


def _explain(arguments: argparse.Namespace) -> int:
    programs, status = run_script(arguments)
    for number, each in enumerate(programs, 1):
        print(f"== Program {number} of {len(programs)}: {each}\n{each.program.explain(arguments.full)}\n")
    return status


def add_parser(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser("explain", help="run a script, and say what was fused and scheduled, and why")
    parser.add_argument("--full", action="store_true", help="explain every kernel of a large program")
    add_arguments(parser)
    parser.set_defaults(run=_explain)
