"""Which floating-point errors are to be raised. The setting is NumPy's own, so `np.errstate` and `np.seterr` hold."""

from __future__ import annotations

import contextvars
import functools
from typing import Any

import numpy as np

_NONE = frozenset[str]()


def _numpy_variable() -> contextvars.ContextVar[Any]:
    """NumPy keeps the setting in a context variable that has no public name. An empty context holds only that."""
    with np.errstate():
        (variable,) = contextvars.copy_context()
    return variable


_setting = contextvars.Context().run(_numpy_variable).get


def raising() -> frozenset[str]:
    """Those of "divide", "over", "under" and "invalid" that are set to "raise"."""
    setting = _setting(None)
    return _NONE if setting is None else _raising_under(setting)


@functools.lru_cache(16)
def _raising_under(setting: object) -> frozenset[str]:
    return frozenset(kind for kind, action in np.geterr().items() if action == "raise")
