"""The commonest operations of a hot loop, launched at once and with no graph.

Each gives None or False for a case that it leaves to the lazy operation, which also words the errors.
"""

from .arithmetic import apply, constant, contract, copy, reduce, search
from .indexing import assign, select, warm

__all__ = ["apply", "assign", "constant", "contract", "copy", "reduce", "search", "select", "warm"]
