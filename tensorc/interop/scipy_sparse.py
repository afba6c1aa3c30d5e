"""Tells SciPy's sparse matrices and arrays, and SciPy's code, without importing it."""

from __future__ import annotations

import sys
import traceback
from types import FrameType
from typing import Any

import numpy as np

from ..runtime.device import Array

_PACKAGE = "scipy.sparse"


def is_sparse_class(kind: type) -> bool:
    return issubclass(kind, getattr(sys.modules.get(_PACKAGE), "sparray", ())) or _is_matrix_class(kind)


def _is_matrix_class(kind: type) -> bool:
    return issubclass(kind, getattr(sys.modules.get(_PACKAGE), "spmatrix", ()))


def is_sparse(x: Any) -> bool:
    return is_sparse_class(type(x))


def multiplies_as_matrix(x: Any) -> bool:
    """Whether its `*` means `@`."""
    return _is_matrix_class(type(x))


def holds_objects(x: Any) -> bool:
    """Whether it is sparse, and keeps its entries in lists or a dict, not in arrays."""
    return is_sparse(x) and x.format in ("lil", "dok")


def as_bytes(x: Any) -> Array:
    """All that a matrix holds."""
    entries = x.tocoo()
    parts = np.array(x.shape), np.array(x.dtype.num), *entries.nonzero(), entries.data
    return np.frombuffer(b"".join(part.tobytes() for part in parts), np.uint8)


def _runs_in_scipy(frame: FrameType) -> bool:
    return bool(frame.f_globals.get("__name__", "").startswith(_PACKAGE))


def is_raised_in_scipy(error: BaseException) -> bool:
    return any(_runs_in_scipy(frame) for frame, _ in traceback.walk_tb(error.__traceback__))


def stand_in_for(caller: FrameType | None) -> Array | None:
    """What a sparse product is given when it asks for a tensor's elements, so that it leaves the work to the tensor.

    SciPy heeds neither `__array_priority__` nor `__array_ufunc__` there. It gives way only to an operand that makes
    a 0-d array of objects. `dot` refuses such an operand, and otherwise drops the array and goes on to `@`.
    """
    name = caller and caller.f_code.co_name
    if name not in ("_matmul_dispatch", "_mul_dispatch", "dot") or not (caller and _runs_in_scipy(caller)):
        return None
    if not is_sparse(caller.f_locals.get("self")) or caller.f_locals["self"].ndim > 2:
        return None
    return np.empty(0) if name == "dot" else np.empty((), object)
