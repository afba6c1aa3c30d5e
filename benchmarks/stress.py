"""Trials that hang, crash or mislead an array library. Each checks its own answer, in a new process with a cold cache.

Run `python -m benchmarks.stress [--device D] [trial ...]`.
"""

from __future__ import annotations

import argparse
import contextlib
import itertools
import multiprocessing
import os
import re
import resource
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import tensorc as tc

ROW = np.linspace(0.1, 1, 1000, dtype=np.float32)
_CACHES = ("TENSORC_CACHE_DIR", "POCL_CACHE_DIR", "CUDA_CACHE_PATH")
TRIALS: dict[str, Callable[[], str | None]] = {}
"""Each runs on the default device, and may return a remark."""


def trial(function: Callable[..., str | None]) -> Callable[..., str | None]:
    TRIALS[function.__name__] = function
    return function


def repeated(step: Callable[[Any, Any, int], Any], rounds: int, m: Any, x: Any) -> Any:
    for number in range(rounds):
        x = step(m, x, number)
    return x


def check_repeated(step: Callable[[Any, Any, int], Any], rounds: int, start: Any = ROW) -> None:
    """`step` takes a namespace, the state and the round's number."""
    found = repeated(step, rounds, tc, tc.asarray(start)).numpy()
    np.testing.assert_allclose(found, repeated(step, rounds, np, start), rtol=1e-3)


def check_working() -> None:
    np.testing.assert_array_equal((tc.asarray(ROW) * 2).numpy(), ROW * 2)


def memory(field: str) -> int:
    """Bytes by Linux's count, such as VmRSS for those that are resident and VmHWM for their peak."""
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


@contextlib.contextmanager
def raising(kind: type[BaseException], message: str) -> Iterator[None]:
    try:
        yield
    except kind as error:
        assert re.search(message, str(error)), error
    else:
        raise AssertionError(f"no {kind.__name__} was raised")


def interrupt(work: Callable[[], Any], after: float = 0.3) -> str:
    """Send Ctrl-C into `work`, which must not end by itself."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    due = time.perf_counter() + after
    with raising(KeyboardInterrupt, ""):
        threading.Timer(after, os.kill, (os.getpid(), signal.SIGINT)).start()
        work()
    heard = time.perf_counter() - due
    check_working()
    return f"heard after {heard:.3f} s"


@trial
def chain_of_10000() -> None:
    check_repeated(lambda m, x, _: m.sin(x), 10_000)


@trial
def sixty_levels() -> None:
    check_repeated(lambda m, x, _: m.sin(x) + m.cos(x), 60)


@trial
def unread_100000() -> None:
    check_repeated(lambda m, x, number: x * 0.5 + 1 / (number + 1), 50_000)


@trial
def sum_of_2000() -> None:
    arrays = np.random.default_rng(0).integers(1000, size=(2000, 33), dtype=np.int32)
    np.testing.assert_array_equal(sum(map(tc.asarray, arrays)).numpy(), arrays.sum(axis=0))


@trial
def past_2_to_the_31() -> None:
    """It takes 2 GiB. An element depends on the high bits of its position too, so that no wrong one looks right."""
    shape, rare = (2**16 + 1, 2**15), 2**31 + 77

    def element(position: Any) -> Any:
        return (position + (position >> 27)) & 63

    position = tc.arange(shape[0] * shape[1])
    x = tc.realize(tc.where(position == rare, 100, element(position)).astype(tc.int8))
    places = np.array([0, 2**30, 2**31 - 1, 2**31, x.size - 1])
    np.testing.assert_array_equal(x[tc.asarray(places)].numpy(), element(places))
    np.testing.assert_array_equal(x[-50:].numpy(), element(np.arange(x.size - 50, x.size)))
    np.testing.assert_array_equal(x.reshape(shape).T[5].numpy(), element(np.arange(5, x.size, shape[1])))
    assert tc.argmax(x).item() == rare


@trial
def result_of_8_terabytes() -> None:
    x = tc.asarray(np.ones(10**6))
    with raising(MemoryError, r"\(8000000000000 bytes\)"):
        (x[:, None] * x).numpy()
    check_working()


@trial
def full_device() -> str:
    """A device that uses the host's memory is full at a limit on this process."""
    is_gpu, held = tc.zeros(()).device.is_accelerator, []
    size, limits = 1 << (30 if is_gpu else 26), resource.getrlimit(resource.RLIMIT_DATA)
    fill = tc.jit(lambda value: tc.broadcast_to(value, (size // 4,)) + 1)
    fill(np.float32(0))[-1].item()
    if not is_gpu:
        resource.setrlimit(resource.RLIMIT_DATA, (memory("VmData") + 4 * size + size // 2, limits[1]))
    with raising(MemoryError, rf"\({size} bytes\)"):
        while True:
            held.append(fill(np.float32(len(held))))
    count = len(held)
    del held[1:]
    assert (held[0][-1].item(), fill(np.float32(6))[-1].item()) == (1, 7)
    resource.setrlimit(resource.RLIMIT_DATA, limits)
    return f"full at {count * size / 2**30:.2f} GiB"


@trial
def eight_threads(rounds: int = 20) -> None:
    """All of them call the same jitted function, and build the same expressions with numbers of their own."""
    device, together = tc.zeros(()).device, threading.Barrier(8)
    choices = [{}, {"math": "fast"}, {"disable": ["loop_fusion"]}, {"search": "beam"}, {"device": "reference"}]
    settle = tc.jit(lambda x, rate: tc.fori_loop(0, 70, lambda _, x: x * rate + 1, x))

    def work(number: int) -> None:
        own, x = {"device": device} | choices[number % len(choices)], np.outer(ROW[:40], ROW[:40]) + number
        with tc.options(**own):
            together.wait()
            for scale in range(number + 2, number + 2 + rounds):
                y, rate = tc.asarray(x), 1 / scale
                slope = tc.grad(lambda y, scale=scale: tc.sum(y * y) * scale)(y)
                assert slope.device == own["device"]
                np.testing.assert_allclose(slope.numpy(), 2 * scale * x, rtol=1e-5)
                np.testing.assert_allclose((y @ y + scale).numpy(), x @ x + scale, rtol=1e-5)
                np.testing.assert_allclose(settle(y, rate).numpy(), 1 / (1 - rate), rtol=1e-5)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(8)))


def in_a_fork(work: Callable[[], None]) -> None:
    child = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


@trial
def fork_after_use() -> None:
    x = tc.realize(tc.arange(2**20, dtype=tc.int32) + 1)
    assert x.max().item() == 2**20

    def child() -> None:
        assert tc.arange(2**20, device="cpu").sum().item() == 2**19 * (2**20 - 1)
        tc.synchronize()
        with contextlib.nullcontext() if x.device.home == "cpu" else raising(tc.DeviceError, "after a fork.*spawn"):
            assert x.max().item() == 2**20

    in_a_fork(child)
    assert x.min().item() == 1


@trial
def ctrl_c_in_a_loop() -> str:
    run = tc.jit(lambda x, steps: tc.fori_loop(0, steps, lambda _, x: x * 0.5 + 1, x))
    run(ROW, 2).numpy()
    return interrupt(lambda: run(ROW, 10**15).numpy())


@trial
def ctrl_c_in_a_compile() -> str:
    def combine(earlier: Any, later: Any) -> Any:
        return tuple(tc.tanh(a + b * 1j).real for a, b in zip(earlier, later))

    def compile_ever_more() -> None:
        for count in itertools.count(20):
            tc.realize(tc.associative_scan(combine, tuple(tc.asarray(ROW) for _ in range(count))))

    return interrupt(compile_ever_more, after=2)


@trial
def million_calls(calls: int = 10**6) -> str:
    """One in fifty is lazy, and gathers. The device's memory is flat if its pool asks for next to nothing."""
    step, x, order = tc.jit(lambda x, n: x + n), tc.asarray(np.zeros(8, np.int32)), tc.asarray(np.arange(8)[::-1])
    pool, obtained = x.device.home._pool, []

    def run(x: tc.Tensor, count: int) -> tc.Tensor:
        for number in range(count):
            x = step(x, number % 2) if number % 50 else tc.realize(x[order])
        return x

    x = run(x, 10_000)
    tc.synchronize()
    before, obtain = memory("VmRSS"), pool._obtain
    pool._obtain = lambda size: obtained.append(size) or obtain(size)
    assert run(x, calls).tolist() == [(10_000 + calls) // 2] * 8
    growth = memory("VmRSS") - before
    assert growth < 1 << 21 and len(obtained) < 100, (growth, obtained)
    return f"grew by {growth // 1024} KiB, and {sum(obtained)} bytes on the device"


@trial
def index_out_of_range() -> None:
    x, written = tc.asarray(ROW), tc.asarray(ROW)
    positions = tc.arange(4) * tc.argmax(x)
    with raising(IndexError, "out of"):
        x[positions].numpy()
    with raising(IndexError, "out of"):
        written[positions] = 0
        written.numpy()
    check_working()


def _measure(name: str) -> None:
    tc.synchronize(tc.zeros(()).device)
    started = time.perf_counter()
    remark = TRIALS[name]() or ""
    seconds, peak = time.perf_counter() - started, memory("VmHWM") / 1e6
    print(f"{name:22} {seconds:8.2f} {peak:8.0f} {tc.stats().compiles:9}  {remark}".rstrip(), flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.stress", description=__doc__.splitlines()[0])
    parser.add_argument("trials", nargs="*", help=f"by default all of {', '.join(TRIALS)}")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--timeout", type=float, default=300, help="seconds for each trial")
    arguments, failures = parser.parse_args(), 0
    if unknown := [name for name in arguments.trials if name not in TRIALS]:
        parser.error(f"no trial is called {unknown[0]!r}")
    print(f"{'trial':22} {'seconds':>8} {'peak MB':>8} {'compiles':>9}", flush=True)
    for name in arguments.trials or TRIALS:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            os.environ.update({cache: f"{folder}/{cache}" for cache in _CACHES}, TENSORC_DEVICE=arguments.device)
            process = multiprocessing.get_context("spawn").Process(target=_measure, args=(name,))
            process.start()
            process.join(arguments.timeout)
            if (status := process.exitcode) != 0:
                process.kill()
                print(
                    f"{name:22} {'ran out of time' if status is None else f'failed with status {status}'}", flush=True
                )
                failures += 1
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
