"""The `tensorc` command. Each subcommand is a module whose `add_parser` adds its arguments and sets `run`."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence

import tensorc as tc

from . import anneal, cache, demo, devices, dump, explain, report

__all__ = ["main"]
_COMMANDS = (demo, devices, dump, explain, report, cache, anneal)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="tensorc", description=tc.__doc__)
    parser.add_argument("--version", action="version", version=f"tensorc {tc.__version__}")
    commands = parser.add_subparsers(required=True, metavar="command")
    for command in _COMMANDS:
        command.add_parser(commands)
    arguments = parser.parse_args(argv)
    try:
        status = int(arguments.run(arguments))
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # the reader has had enough, as `head` does; Python's last flush must not complain either
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except (tc.TensorcError, ValueError, MemoryError) as error:
        return _fail(str(error) or "out of memory")
    except KeyboardInterrupt:
        return 130


def _fail(message: str) -> int:
    print(f"tensorc: {message}", file=sys.stderr)
    return 1
