"""Writing a user's file so that a failure leaves the earlier one."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
import sys
import uuid
from pathlib import Path


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    """Whatever happens, a file holds what it held or all of `content`. It keeps its mode, and links still lead to it.

    A pipe, a device or an open descriptor such as /dev/stdout cannot be replaced, and is written to.
    """
    try:
        earlier = os.stat(path) if os.path.exists(path) else None
        if earlier and (descriptor := _standard_stream(earlier)):
            sys.stdout.flush()
            with open(descriptor, "wb", closefd=False) as stream:
                stream.write(content)
        elif earlier and (
            not stat.S_ISREG(earlier.st_mode) or Path(path).parent.resolve() == Path("/dev/fd").resolve()
        ):
            Path(path).write_bytes(content)
        else:
            _replace(Path(os.path.realpath(path)), content, earlier)
    except OSError as error:
        error.filename, error.filename2 = os.fspath(path), None
        raise


def _standard_stream(file: os.stat_result) -> int | None:
    """The descriptor by which this process's own output goes to the file."""
    for descriptor in (1, 2):
        with contextlib.suppress(OSError):
            if os.path.samestat(file, os.fstat(descriptor)):
                return descriptor
    return None


def _replace(target: Path, content: bytes, earlier: os.stat_result | None) -> None:
    if earlier and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            if earlier:
                keep_permissions(partial, earlier)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
    finally:
        partial.unlink(missing_ok=True)


def keep_permissions(path: Path, earlier: os.stat_result) -> None:
    """Give a file the group, owner and mode of the one that it replaces, as far as the system lets this user."""
    for owner, group in ((-1, earlier.st_gid), (earlier.st_uid, -1)):
        with contextlib.suppress(OSError, AttributeError):  # Windows has no owners
            os.chown(path, owner, group)
    with contextlib.suppress(PermissionError):
        path.chmod(stat.S_IMODE(earlier.st_mode))
