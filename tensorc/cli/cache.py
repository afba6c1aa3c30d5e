"""`tensorc cache`: where compiled kernels and tuning records are kept, and a way to delete them."""

from __future__ import annotations

import argparse
import contextlib
import re
from pathlib import Path

from ..inspection.text import counted
from ..runtime.pool import format_bytes

_OWN_FOLDER = re.compile("kernels-[0-9a-f]|tuning")
_OWN_FILE = re.compile(r"[0-9a-f]{64}|tmp\w+\.partial")


def _cache(arguments: argparse.Namespace) -> int:
    from ..runtime.cache import SIZE_LIMIT, private_folder

    folder = private_folder()
    sizes = _entries(folder)
    amount = f"{counted(len(sizes), 'file')}, {format_bytes(sum(sizes.values()))}"
    if not arguments.clear:
        print(f"{folder}\n{amount}; past {format_bytes(SIZE_LIMIT)}, those unused for longest are deleted")
        return 0
    for path in sizes:
        path.unlink(missing_ok=True)
    print(f"{folder}\ndeleted {amount}")
    return 0


def _entries(folder: Path) -> dict[Path, int]:
    """The bytes of each file that tensorc wrote. The folder may be one that holds others too."""
    sizes = {}
    for path in folder.glob("*/*"):
        if _OWN_FOLDER.fullmatch(path.parent.name) and _OWN_FILE.fullmatch(path.name):
            with contextlib.suppress(FileNotFoundError):
                sizes[path] = path.stat().st_size
    return sizes


def add_parser(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser("cache", help="show where compiled kernels are kept, or delete them")
    parser.add_argument("--clear", action="store_true", help="delete them, and no other file")
    parser.set_defaults(run=_cache)
