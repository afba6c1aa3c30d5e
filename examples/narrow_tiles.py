"""A schedule suggester that knows something the cost model does not, and the speed-up that it wins on a CPU."""

import argparse
import time

import numpy as np

import tensorc as tc


class NarrowTiles(tc.Suggester):
    """Transpose in narrow tiles, where the source's rows are a multiple of 4 KB long.

    The elements of one of its columns then all fall in one set of the cache, which holds about eight lines. A wider
    tile loses each line before it comes back for the next element.
    """

    name = "narrow_tiles"
    subjects = (tc.Kernel,)

    def suggest(self, kernel, target):
        transposes = kernel.form == "map" and kernel.schedule.tile and not target.capabilities.gpu
        if transposes and kernel.shape[-2] % 1024 == 0:
            yield tc.Suggestion("1024 x 8 tiles", lambda: kernel.scheduled(tile=(1024, 8)), speedup=2)


@tc.jit
def transpose(x):
    return x.T * 2


def seconds(x):
    started = time.perf_counter()
    transpose(x)
    tc.synchronize()
    return time.perf_counter() - started


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2048, help="of 1024 columns each (default: 2048)")
    rows = parser.parse_args(arguments).rows
    if rows < 64:
        parser.error("--rows must be 64 or more: a smaller transpose is not tiled")
    suggester = NarrowTiles()
    with tc.options(device="cpu"):
        tc.testing.check_suggester(suggester, transpose, (rows, 1024), trials=1)
        x = tc.asarray(np.random.default_rng(0).random((rows, 1024), np.float32))
        default, narrow = [], []
        for _ in range(30):
            default.append(seconds(x))
            with tc.options(suggesters=[suggester]):
                narrow.append(seconds(x))
    print(f"default {min(default) * 1e3:.2f} ms, narrow tiles {min(narrow) * 1e3:.2f} ms")
    print(f"speed-up: {min(default) / min(narrow):.2f}x")


if __name__ == "__main__":
    main()
