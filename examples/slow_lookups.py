"""A schedule suggester that knows something the cost model does not, and the speed-up that it wins on a CPU."""

import argparse
import statistics
import time

import numpy as np

import tensorc as tc

LOOKUPS = 30_000


class SlowLookups(tc.Suggester):
    """Share even a few lookups among the threads, since this program's table is far larger than the cache.

    The cost model cannot see the indices, so it takes a lookup for a cheap load, and this many for too few to wake a
    thread. But each waits for memory, and every core can wait at once.
    """

    name = "slow_lookups"
    subjects = (tc.Kernel,)

    def suggest(self, kernel, target):
        if kernel.form == "map" and "gather" in kernel.operations and not target.capabilities.gpu:
            yield tc.Suggestion("tasks of 1024 lookups", lambda: kernel.scheduled(grain=1024), speedup=2)


@tc.jit
def look_up(table, places):
    return table[places]


def seconds(table, rng):
    places = tc.asarray(rng.integers(0, len(table), LOOKUPS))
    started = time.perf_counter()
    look_up(table, places)
    tc.synchronize()
    return time.perf_counter() - started


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=256, help="of the table (default: 256)")
    megabytes = parser.parse_args(arguments).megabytes
    if megabytes < 1:
        parser.error("--megabytes must be 1 or more")
    suggester, rng = SlowLookups(), np.random.default_rng(0)
    with tc.options(device="cpu"):
        tc.testing.check_suggester(suggester, lambda x: x[tc.arange(LOOKUPS) ** 2 % 997], (997,), trials=1)
        table = tc.asarray(rng.random(megabytes << 18, np.float32), copy=False)
        times = [], []
        for _ in range(200):
            for passes, found in zip(([], [suggester]), times):
                with tc.options(suggesters=passes):
                    found.append(seconds(table, rng))
    default, shared = map(statistics.median, times)
    print(f"default {default * 1e6:.0f} us, shared among threads {shared * 1e6:.0f} us")
    print(f"speed-up: {default / shared:.2f}x")


if __name__ == "__main__":
    main()
