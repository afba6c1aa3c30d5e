"""One script on several processes, GPUs and machines, over MPI. Any number of ranks gives the same bits.

Start the script with `mpiexec -n 4 python script.py`; started alone, it is one rank and needs no MPI. Every rank makes
the same calls with the same arguments, and gets the whole result. An error on one rank ends them all.
"""

from .batches import split, total
from .devices import device
from .rows import gather, share
from .samplers import spread
from .world import rank, size

__all__ = ["device", "gather", "rank", "share", "size", "split", "spread", "total"]
