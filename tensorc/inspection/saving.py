"""Writes a program's files. The manifest holds their checksums, by which a later save knows its own."""

from __future__ import annotations

import errno
import hashlib
import json
import os
import tempfile
from pathlib import Path

from ..files import keep_permissions
from ..planning.commands import Plan
from .entry import c_files, entry_point
from .interface import Interface
from .launcher import cuda_files
from .manifest import FORMAT, Entry, describe
from .sources import dump, locate, suffix

MANIFEST = "manifest.json"
_HOST_FILES = {"c": c_files, "cu": cuda_files}


def save(plan: Plan, interface: Interface, folder: Path, name: str) -> Path:
    kernels = locate(plan, interface.labels(plan))
    manifest, constants = describe(plan, interface, kernels, name)
    manifest["source"] = f"program.{suffix(plan)}"
    texts = {manifest["source"]: dump(kernels)}
    if host_files := _HOST_FILES.get(suffix(plan)):
        manifest["entry"] = entry_point(name)
        texts |= host_files(manifest, texts[manifest["source"]], constants)
    files = {file: text.encode() for file, text in texts.items()}
    files |= {"constants.bin": constants} if manifest["constants"] else {}
    manifest["files"] = {file: _checksum(data) for file, data in files.items()}
    manifest["checksum"] = _checksum(_encoded(manifest))
    _replace(folder, files | {MANIFEST: _encoded(manifest)})
    return folder


def _encoded(manifest: Entry) -> bytes:
    return (json.dumps(manifest, indent=2, default=str) + "\n").encode()


def _replace(folder: Path, files: dict[str, bytes]) -> None:
    """Put `files` in the place of those of the last save. If any other is in their way, nothing changes."""
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(errno.ENOTDIR, "save takes a folder, and this is a file", str(folder))
    folder.mkdir(parents=True, exist_ok=True)
    own = _own_files(folder)
    for name, data in files.items():
        if os.path.lexists(folder / name) and name not in own and _read(folder / name) != data:
            problem = "save did not write this file, or it has been changed since; move it, or choose another folder"
            raise FileExistsError(errno.EEXIST, problem, str(folder / name))
    with tempfile.TemporaryDirectory(prefix=".saving-", dir=folder) as staging:
        for name, data in files.items():
            Path(staging, name).write_bytes(data)
            if name in own:
                keep_permissions(Path(staging, name), (folder / name).stat())
        for name in own - set(files):
            (folder / name).unlink()
        for name in files:
            Path(staging, name).replace(folder / name)


def _own_files(folder: Path) -> set[str]:
    try:
        manifest = json.loads(_read(folder / MANIFEST) or b"")
        checksums = dict(manifest["files"]) if manifest["format"] == FORMAT else None
    except (ValueError, LookupError, TypeError):
        checksums = None
    if checksums is None:
        return set()
    present = {name: _read(folder / name) for name in os.listdir(folder) if name in checksums}
    own = {name for name, data in present.items() if data is not None and _checksum(data) == checksums[name]}
    recorded = manifest.pop("checksum", None)
    return own | {MANIFEST} if recorded == _checksum(_encoded(manifest)) else own


def _read(path: Path) -> bytes | None:
    """A plain file's bytes. A link is someone else's."""
    return path.read_bytes() if path.is_file() and not path.is_symlink() else None


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
