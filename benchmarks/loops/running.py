"""One program in one library, in a process of its own."""

from __future__ import annotations

import copy
import importlib
import statistics
import time
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import tensorc as tc

from . import for_numba

_SECONDS, _FEWEST_CALLS = 0.5, 3


class Measured(NamedTuple):
    first: float
    warm: float
    answer: list[Any]
    """The results, and then the arguments as the call has left them."""


def _with_module(module: types.ModuleType, namespace: Any, wrap: Callable[[Any], Any]) -> dict[str, Any]:
    """The module's functions, wrapped, as after `import namespace as np`."""
    scope = vars(module) | {"np": namespace}
    for name, f in vars(module).items():
        if getattr(f, "__globals__", None) is vars(module):
            scope[name] = wrap(types.FunctionType(f.__code__, scope, name, f.__defaults__))
    return scope


def compiled(module: types.ModuleType, name: str, library: str) -> Callable[..., Any]:
    if library == "numpy":
        return getattr(module, name)
    if library == "numba":
        import numba

        numba.njit(lambda: 0)()  # it loads its compiler at the first call, as others do at their import
        return _with_module(for_numba if hasattr(for_numba, name) else module, np, numba.njit)[name]
    function = _with_module(module, tc, lambda f: f)[name]
    return tc.jit(function) if library == "tensorc" else function


def _leaves(x: Any) -> list[Any]:
    return [z for y in x for z in _leaves(y)] if isinstance(x, (tuple, list)) else [] if x is None else [x]


def measure(module_name: str, name: str, library: str, device: str) -> Measured:
    """Each call gets new copies of the arguments, which it may write into. The library "unjitted" is tensorc too."""
    module = importlib.import_module(module_name)
    function, inputs = compiled(module, name, library), module.INPUTS[name](np.random.default_rng(0))
    takes_tensors = library == "unjitted" or (library == "tensorc" and device != "cpu")
    times: list[float] = []
    with tc.options(device=device if library in ("tensorc", "unjitted") else "reference"):
        while len(times) <= _FEWEST_CALLS or sum(times[1:]) < _SECONDS:
            args = [tc.asarray(x) if takes_tensors and isinstance(x, np.ndarray) else copy.copy(x) for x in inputs]
            tc.synchronize()
            start = time.perf_counter()
            answer = _leaves([function(*args), args])
            tc.realize(*(x for x in answer if isinstance(x, tc.Tensor)))
            tc.synchronize()
            times.append(time.perf_counter() - start)
    return Measured(times[0], statistics.median(times[1:]), [np.asarray(x) for x in answer])
