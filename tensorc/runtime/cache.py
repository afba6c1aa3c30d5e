"""Compiled kernels, remembered in memory and on disk.

An entry on disk is a checksum followed by a binary. It is written whole or not at all, and one that cannot be read,
written or trusted is simply built again.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
import tempfile
import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Generic, TypeVar

import platformdirs

from .. import host
from ..errors import CompileError, TensorcError
from .counters import totals

Loaded = TypeVar("Loaded")

SIZE_LIMIT = 256 << 20
"""Bytes on disk, past which the entries unused for longest are deleted."""
MOST_LOADED = 2048
"""Kernels that one cache holds in memory. Those unused for longest are dropped, and die with their last launcher."""
_SHELVES = 16  # one subfolder for each first digit of a key, so that a write need not look at every entry
_CHECKSUM_BYTES = hashlib.sha256().digest_size


class KernelCache(Generic[Loaded]):
    """One device's kernels: `build` compiles a source in any thread, and `load` makes the binary ready to run.

    `identity` describes all that a binary depends on besides its source: the compiler, its flags and the hardware.
    """

    def __init__(
        self, identity: Callable[[], str], build: Callable[[str], bytes], load: Callable[[bytes], Loaded]
    ) -> None:
        self._identity = identity
        self._build = build
        self._load = load
        self._kernels: OrderedDict[str, Loaded] = OrderedDict()
        self._helpers: dict[str, Loaded] = {}

    def fetch(self, kernels: Sequence[str], helpers: Sequence[str] = ()) -> list[Loaded]:
        """Each source loaded, the `kernels` and then the `helpers`, which stay loaded and are not counted."""
        sources = [*kernels, *helpers]
        found = {x: loaded for x in sources if (loaded := self._kernels.get(x, self._helpers.get(x))) is not None}
        missing = [source for source in dict.fromkeys(sources) if source not in found]
        compiles = len(self._load_missing(missing, found).difference(helpers)) if missing else 0
        totals.compiles += compiles
        totals.cache_hits += len(kernels) - compiles
        for source in helpers:  # another thread may have loaded it meanwhile, and be running that copy
            found[source] = self._helpers.setdefault(source, found[source])
        for source in kernels:
            self._kernels.pop(source, None)
            self._kernels[source] = found[source]
        while len(self._kernels) > MOST_LOADED:
            self._kernels.popitem(last=False)
        return [found[source] for source in sources]

    def _load_missing(self, sources: list[str], loaded: dict[str, Loaded]) -> set[str]:
        """Load each source from disk or else from the compiler, and return those that had to be built."""
        folder, identity = private_folder(), self._identity()
        paths = {source: _entry_path(folder, identity, source) for source in sources}
        binaries = {source: binary for source in sources if (binary := read_entry(paths[source])) is not None}
        unbuilt = [source for source in sources if source not in binaries]

        def build(source: str) -> None:
            binaries[source] = self._build(source)
            write_entry(paths[source], binaries[source])

        _side_by_side(build, unbuilt)
        loaded.update({source: self._load(binaries[source]) for source in sources})
        return set(unbuilt)


def compile_error(compiler: str, log: str, source: str, suffix: str) -> CompileError:
    """The error for a source that `compiler` refused. The source is kept in a file, for the reader of the log."""
    try:
        with tempfile.NamedTemporaryFile(prefix="tensorc-", suffix=suffix, delete=False) as file:
            file.write(source.encode())
        whereabouts = f"is kept at {file.name}"
    except OSError as error:
        whereabouts = f"could not be kept ({error})"
    return CompileError(f"{compiler} failed on generated source, which {whereabouts}\n{log.strip()}")


def private_folder() -> Path:
    """Where the entries lie. They are run as native code, so a folder that others can write to is refused."""
    folder = Path(os.environ.get("TENSORC_CACHE_DIR") or platformdirs.user_cache_dir("tensorc")).expanduser()
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not _is_private(folder.stat()):
            raise TensorcError(
                f"the kernel cache {folder} is refused: it holds native code, and other users can write to it. "
                f"Make it private (own it, and `chmod 700` it), or set TENSORC_CACHE_DIR to a folder that is."
            )
    return folder


def _is_private(status: os.stat_result) -> bool:
    if not hasattr(os, "geteuid"):  # Windows keeps its permissions elsewhere, and reports that all may write
        return True
    return status.st_uid in (os.geteuid(), 0) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _entry_path(folder: Path, identity: str, source: str) -> Path:
    key = hashlib.sha256(f"{identity}\0{source}".encode()).hexdigest()
    return folder / f"kernels-{key[0]}" / key


def _checksum(path: Path, binary: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + binary).digest()


def read_entry(path: Path) -> bytes | None:
    try:
        with path.open("rb") as file:
            private = _is_private(os.fstat(file.fileno()))
            checksum, binary = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    if not private or checksum != _checksum(path, binary):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # marks it as recently used
    return binary


def write_entry(path: Path, binary: bytes) -> None:
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, exist_ok=True)
        _make_room(path.parent, len(binary) + _CHECKSUM_BYTES)
        descriptor, partial = tempfile.mkstemp(dir=path.parent, suffix=".partial")
        try:
            with open(descriptor, "wb") as file:
                file.write(_checksum(path, binary) + binary)
            os.replace(partial, path)
        except OSError:
            os.unlink(partial)


def _make_room(shelf: Path, needed: int) -> None:
    """Delete the oldest files until `needed` more bytes fit. What a killed writer left goes the same way."""
    files = []
    for path in shelf.iterdir():
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            files.append((status.st_mtime_ns, status.st_size, path))
    for _, size, path in sorted(files, reverse=True):
        needed += size
        if needed > SIZE_LIMIT // _SHELVES:
            path.unlink(missing_ok=True)


def _side_by_side(build: Callable[[str], None], sources: list[str]) -> None:
    """Build in daemon threads, so that Ctrl-C and the exit after it never wait for a compiler."""
    waiting = deque(sources)
    errors: list[Exception] = []

    def work() -> None:
        with contextlib.suppress(IndexError):
            while not errors:
                source = waiting.popleft()
                try:
                    build(source)
                except Exception as error:
                    errors.append(error)

    threads = [threading.Thread(target=work, daemon=True) for _ in sources[: host.cores()]]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            while thread.is_alive():
                thread.join(0.1)  # NVRTC sets the flags of SIGINT so that an endless wait would go on after it
    finally:
        waiting.clear()
    if errors:
        raise errors[0]
