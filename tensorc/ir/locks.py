"""Locks that a forked child finds open, though the thread that held one stayed with the parent."""

from __future__ import annotations

import threading

from .. import host


def lasting_lock() -> threading.RLock:
    """A re-entrant lock that lives as long as the process."""
    lock = threading.RLock()
    host.after_fork(lambda: lock._at_fork_reinit())  # type: ignore[attr-defined]
    return lock
