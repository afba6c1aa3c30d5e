"""`python -m benchmarks.crossover`: the time under device="auto" over that of the best device, size by size."""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import tensorc as tc
from tensorc import pbit

from .workloads import arrays, bk_core

Call = Callable[[], Any]
_WARMING_SECONDS, _TURN_SECONDS = 0.3, 0.01
_ROUNDS = 11


def chain(length: int) -> Call:
    inputs = [tc.asarray(np.full(length, 0.5, np.float32)) for _ in range(3)]
    function = tc.jit(lambda *given: arrays.chain(tc, *given))
    return lambda: function(*inputs)


def chain_from_the_host(length: int) -> Call:
    array, function = np.full(length, 0.5, np.float32), tc.jit(lambda x: arrays.chain(tc, x, x, x))
    return lambda: np.asarray(function(array))


def green_diagonal(rows: int) -> Call:
    rng = np.random.default_rng(0)
    inputs = [tc.asarray(rng.standard_normal(shape, np.float32)) for shape in bk_core.shapes(rows, 512)]
    function = tc.jit(lambda *given: bk_core.in_tensorc(tc, *given))
    return lambda: function(*inputs)


def ising(side: int) -> Call:
    model = pbit.Model.lattice((side, side))
    return lambda: pbit.sample(model, 2.0, sweeps=100, seed=0)


SIZES: dict[Callable[[int], Call], tuple[int, ...]] = {
    chain: (2**6, 2**12, 2**16, 2**20, 2**24),
    chain_from_the_host: (2**6, 2**16, 2**20, 2**24),
    green_diagonal: (1, 8, 64, 1024),
    ising: (8, 64, 256, 1024),
}


def _turn(call: Call, device: str, duration: float) -> float:
    with tc.options(device=device):
        call()
        tc.synchronize(device)
        count, started = 0, time.perf_counter()
        while time.perf_counter() - started < duration:
            call()
            tc.synchronize(device)
            count += 1
        return (time.perf_counter() - started) / count


def seconds(make: Callable[[int], Call], size: int, devices: Sequence[str]) -> list[float]:
    """The median of a warm call on each device, in interleaved rounds. Warming lets "auto" settle."""
    calls = {}
    for device in devices:
        with tc.options(device=device):
            calls[device] = make(size)
        _turn(calls[device], device, _WARMING_SECONDS)
    rounds = [[_turn(call, device, _TURN_SECONDS) for device, call in calls.items()] for _ in range(_ROUNDS)]
    return list(map(statistics.median, zip(*rounds)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gpu", nargs="?", default="cuda", help="the device beside the CPU (default: cuda)")
    devices = ("cpu", parser.parse_args().gpu, "auto")
    print(f"| Work | Size | {' | '.join(f'`{device}`, us' for device in devices)} | Over the best |\n{'|---' * 6}|")
    for make, sizes in SIZES.items():
        for size in sizes:
            *own, chosen = seconds(make, size, devices)
            figures = " | ".join(f"{each * 1e6:.0f}" for each in (*own, chosen))
            print(f"| {make.__name__.replace('_', ' ')} | {size} | {figures} | {chosen / min(own):.2f} |", flush=True)


if __name__ == "__main__":
    main()
