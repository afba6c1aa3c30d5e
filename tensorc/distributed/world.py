"""The ranks of the job, and what keeps them from waiting for one that will never come.

Ranks send nothing until they have all said what they are about to do, and one that leaves the script says that too.
If they differ, or one fails while they exchange, the job ends.
"""

from __future__ import annotations

import atexit
import contextlib
import hashlib
import os
import sys
import time
import traceback
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, NoReturn

import numpy as np

import tensorc as tc

from .launch import started_mpi

MPI = started_mpi()
ranks: Any = MPI and MPI.COMM_WORLD.Dup()
"""A communicator of its own, so that the user's messages are never taken. It is None for one rank."""
_EAGER_SECONDS, _NAP_SECONDS = 0.05, 5e-4
_FLUSH_SECONDS = 0.2
"""For the launcher to pass a last message on, before it is ended too."""
_LEAVING = "has left the script"
_pid = os.getpid()
_calls = 0
_is_in_call = ContextVar("in_distributed_call", default=False)
_last_error = ""
_give_way = getattr(os, "sched_yield", lambda: time.sleep(0))


def rank() -> int:
    """This process's number, from 0 to `size() - 1`."""
    return int(ranks.rank) if MPI else 0


def size() -> int:
    """The number of processes in the job."""
    return int(ranks.size) if MPI else 1


@contextlib.contextmanager
def call() -> Iterator[None]:
    """Around each public function that all ranks must call. Counting them shows if one rank has skipped any."""
    global _calls, _last_error
    if _is_in_call.get():
        raise tc.TensorcError(
            "a function given to distributed.split or total has only its own rows, so it cannot call split, total, "
            "gather or spread; make that call before or after it"
        )
    _calls += 1
    token = _is_in_call.set(True)
    try:
        yield
    except Exception as error:
        _last_error = f"; its call {_calls} raised {type(error).__name__}: {error}"
        raise
    finally:
        _is_in_call.reset(token)


@contextlib.contextmanager
def together(purpose: str) -> Iterator[None]:
    """Around messages. The others count on this rank from here on, so no error can be handed to the caller."""
    if not MPI:
        yield
        return
    try:
        _agree(f"is in call {_calls}, {purpose}")
        yield
    except BaseException as error:
        _fail(type(error), error, error.__traceback__)


def wait(*requests: Any, may_nap: bool = False) -> None:
    """MPI's own waits hold on to the core, which ranks may share, and take no Ctrl-C."""
    began = time.monotonic()
    while not MPI.Request.Testall(requests):
        if may_nap and time.monotonic() - began > _EAGER_SECONDS:
            time.sleep(_NAP_SECONDS)
        else:
            _give_way()


def _agree(doing: str) -> None:
    global _last_error
    code = int.from_bytes(hashlib.sha256(doing.encode()).digest()[:7], "little")
    extremes = np.array([code, -code], np.int64)
    wait(ranks.Iallreduce(MPI.IN_PLACE, extremes, MPI.MAX), may_nap=True)
    if extremes[0] == -extremes[1]:
        _last_error = ""
        return
    firsts: dict[str, int] = {}
    for number, said in enumerate(ranks.allgather(doing + _last_error)):
        firsts.setdefault(said, number)
    if rank() == 0:
        lines = "".join(f"  rank {number} {said}\n" for said, number in firsts.items())
        _abort(f"tensorc.distributed: every rank must make the same calls, with the same arguments, but\n{lines}")
    sys.stdout.flush()
    ranks.Barrier()  # until rank 0 ends the job


def _fail(kind: type[BaseException], error: BaseException, trace: Any) -> NoReturn:
    _abort(f"rank {rank()} of {size()} failed:\n{''.join(traceback.format_exception(kind, error, trace))}")


def _abort(message: str) -> NoReturn:
    with contextlib.suppress(Exception):
        sys.stdout.flush()
    with contextlib.suppress(Exception):
        print(message, end="", file=sys.stderr, flush=True)
    if os.getpid() == _pid and not MPI.Is_finalized():
        time.sleep(_FLUSH_SECONDS)
        MPI.COMM_WORLD.Abort(1)
    os._exit(1)


def _leave() -> None:
    if os.getpid() == _pid and not MPI.Is_finalized():
        _agree(_LEAVING)


if MPI:
    sys.excepthook = _fail
    atexit.register(_leave)
