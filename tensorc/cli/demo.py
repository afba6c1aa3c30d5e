"""`tensorc demo`: one expression, from its passes to its time."""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import tensorc as tc

_EXPRESSION = "tanh(x * y + z) * exp(-x * x)"


def _chain(library: Any, x: Any, y: Any, z: Any) -> Any:
    return library.tanh(x * y + z) * library.exp(-x * x)


def _milliseconds(run: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        run()
        tc.synchronize()
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times)


def _demo(arguments: argparse.Namespace) -> int:
    arrays = np.random.default_rng(0).standard_normal((3, 1 << 22), np.float32)
    tensors = [tc.asarray(array, device=arguments.device) for array in arrays]
    result = _chain(tc, *tensors)
    program = tc.compile(result)
    print(f"The expression, on {result.size:,} float32 elements:\n\n    {_EXPRESSION}\n")
    print(f"Suggesters applied: {', '.join(program.applied)}\n")
    print(program.source)
    first = _milliseconds(lambda: tc.realize(result))
    error = float(np.abs(result.numpy() - _chain(np, *arrays)).max())
    ours = _milliseconds(lambda: tc.realize(_chain(tc, *tensors)), repeats=9)
    theirs = _milliseconds(lambda: _chain(np, *arrays), repeats=9)
    print(f"On {result.device.name} ({result.device.description}); the answers differ by at most {error:.1e}.")
    print(f"    tensorc {ours:8.2f} ms   (the first call took {first:.0f} ms)")
    print(f"    NumPy   {theirs:8.2f} ms   ({theirs / ours:.1f} times as long)")
    return 0


def add_parser(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser("demo", help="compile an expression, show its kernel, and time it beside NumPy")
    parser.add_argument("--device", help="one that `tensorc devices` lists; by default TENSORC_DEVICE, or else cpu")
    parser.set_defaults(run=_demo)
