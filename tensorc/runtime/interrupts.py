"""Ctrl-C: it is never dropped, and it waits while memory is half written."""

from __future__ import annotations

import _thread
import contextlib
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from typing import Any

_OURS = ("tensorc", "weakref", "_weakrefset")


def keep_ctrl_c() -> None:
    """Python drops an exception that is raised in a finaliser, and a busy loop of small calls is often in one of ours.

    From now on, send a Ctrl-C again if it lands there. Anything else goes to the hook that was in place.
    """
    previous = sys.unraisablehook

    def hook(lost: Any) -> None:
        modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(lost.exc_traceback))
        is_ours = lost.exc_type is KeyboardInterrupt and any(name.partition(".")[0] in _OURS for name in modules)
        if is_ours and not sys.is_finalizing():
            _thread.start_new_thread(_press_ctrl_c, ())  # from this thread, it would land here
        else:
            previous(lost)

    sys.unraisablehook = hook


def _press_ctrl_c() -> None:
    if sys.platform == "win32":  # where `os.kill` ends the process
        _thread.interrupt_main()
    else:
        os.kill(os.getpid(), signal.SIGINT)


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """A Ctrl-C in this block takes effect at its end."""
    if threading.current_thread() is not threading.main_thread() or not callable(signal.getsignal(signal.SIGINT)):
        yield
        return
    caught: list[int] = []
    previous = signal.signal(signal.SIGINT, lambda number, frame: caught.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
        if caught:
            signal.raise_signal(signal.SIGINT)
