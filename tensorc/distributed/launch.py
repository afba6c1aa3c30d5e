"""Whether a launcher such as mpiexec started this process, and MPI if one did."""

from __future__ import annotations

import faulthandler
import os
import sys
from typing import Any

import tensorc as tc

_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE")
_RANKS = ("PMIX_RANK", "PMI_RANK", "PMI_ID")
"""Set by the launchers that do not tell the size."""
_OWNER = "_TENSORC_RANK_PID"
"""The process that is the rank. Its children inherit the launcher's variables, and are no ranks."""
_START_SECONDS = 120


def started_mpi() -> Any:
    """The module `mpi4py.MPI`, or None for a process that is alone."""
    if os.environ.get(_OWNER, str(os.getpid())) != str(os.getpid()):
        return None
    told = next((int(os.environ[name]) for name in _SIZES if name in os.environ), None)
    is_launched = any(name in os.environ for name in _RANKS) if told is None else told > 1
    if not is_launched and "mpi4py.MPI" not in sys.modules:
        return None
    try:
        MPI = _wait_for_all_ranks_to_import_this()
    except (ImportError, RuntimeError) as error:
        raise tc.TensorcError(
            f"this process is one of several ranks, which need mpi4py and an MPI library, and they did not load "
            f'({error}); pip install "tensorc[mpi]", or run the script without mpiexec'
        ) from error
    size = MPI.COMM_WORLD.size
    if told not in (None, size):
        raise tc.TensorcError(
            f"mpiexec started {told} ranks, and {MPI.get_vendor()[0]} sees {size}: the two belong to different MPI "
            "libraries. Use the mpiexec that comes with the library that mpi4py loads"
        )
    if size == 1:
        return None
    os.environ[_OWNER] = str(os.getpid())
    return MPI


def _wait_for_all_ranks_to_import_this() -> Any:
    """MPI would wait for ever for a rank that ended before it came here. Its start holds Python's lock, so only
    faulthandler's timer can end it, and this function's name in the traceback is the message."""
    seconds = os.environ.get("TENSORC_MPI_TIMEOUT", "").strip() or str(_START_SECONDS)
    if not seconds.isdecimal() or not int(seconds):
        raise ValueError(f"TENSORC_MPI_TIMEOUT must be a positive whole number of seconds, not {seconds!r}")
    faulthandler.dump_traceback_later(int(seconds), exit=True, file=2)
    try:
        from mpi4py import MPI
    finally:
        faulthandler.cancel_dump_traceback_later()
    return MPI
