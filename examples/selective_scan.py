"""A selective state-space recurrence, as in Mamba, written as a scan with a combine function of one's own.

    python examples/selective_scan.py
    python examples/selective_scan.py --length 65536 --channels 64 --device cuda --picture scan.png

The signal is noise, but for a few marked tokens that are to be remembered. A step size that depends on the input
opens the state at those tokens and holds it between them. No fixed step size can do both.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tensorc as tc

Affine = tuple[tc.Tensor, tc.Tensor]
MARKS = 8


def compose(earlier: Affine, later: Affine) -> Affine:
    """Two maps h -> gain h + offset, as one."""
    return earlier[0] * later[0], later[0] * earlier[1] + later[1]


@tc.jit
def selective_scan(x: tc.Tensor, delta: tc.Tensor, a: tc.Tensor, b: tc.Tensor, c: tc.Tensor) -> tc.Tensor:
    """y = c . h, where dh/dt = a h + b x, and each token is held for a time `delta` of its own.

    `x`, `delta` and y are (channels, length), `a` is (channels, states) and negative, and `b` and `c` are
    (states, length).
    """
    x, delta, a = x[:, None, :], delta[:, None, :], a[:, :, None]
    gains, offsets = tc.exp(delta * a), tc.expm1(delta * a) / a * b * x
    _, h = tc.associative_scan(compose, (gains, offsets))
    return tc.sum(c * h, axis=1)


def remember(x: tc.Tensor, delta: tc.Tensor, states: int) -> tc.Tensor:
    """The mean of states that follow `x` at rates from 1 to 2."""
    rates = tc.linspace(1, 2, states, dtype=x.dtype, device=x.device)
    a, b = tc.broadcast_to(-rates, (len(x), states)), tc.broadcast_to(rates[:, None], (states, x.shape[1]))
    return selective_scan(x, delta, a, b, tc.full_like(b, 1 / states))


def draw(file: str, x: NDArray[Any], marked: NDArray[Any], outputs: dict[str, NDArray[Any]]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3), dpi=90, layout="constrained")
    axes = figure.subplots()
    axes.plot(x[0], color="0.85", linewidth=0.7, label="input")
    for name, y in outputs.items():
        axes.plot(y[0], label=name)
    axes.plot(np.flatnonzero(marked), x[0, marked], "ko", markersize=5, label="marked token")
    axes.set(xlabel="position", ylabel="first channel")
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(file)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--length", type=int, default=512, help="default: %(default)s")
    parser.add_argument("--channels", type=int, default=8, help="default: %(default)s")
    parser.add_argument("--states", type=int, default=16, help="for each channel (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", help="one that `tensorc devices` lists (default: TENSORC_DEVICE, or else cpu)")
    parser.add_argument("--picture", metavar="FILE", help="draw the result; needs matplotlib")
    options = parser.parse_args(arguments)
    if min(options.length, options.channels, options.states) < 1:
        parser.error("--length, --channels and --states must be 1 or more")

    try:
        rng = np.random.default_rng(options.seed)
        x = rng.standard_normal((options.channels, options.length), np.float32)
        marked = np.isin(np.arange(options.length), [0, *rng.integers(options.length, size=MARKS - 1)])
        wanted = x[:, np.flatnonzero(marked)[np.cumsum(marked) - 1]]

        signal = tc.asarray(x, device=options.device)
        fixed = tc.full_like(signal, MARKS / options.length)
        selective = tc.where(marked, 10, fixed / 1000)  # a trained model computes this from its input
        deltas = {"selective step": selective, "fixed step": fixed}
        outputs = {name: remember(signal, delta, options.states).numpy() for name, delta in deltas.items()}
        print("root mean square distance from the last marked token")
        for name, y in outputs.items():
            print(f"{name:>14}  {np.sqrt(np.mean((y - wanted) ** 2)):.4f}")
        if options.picture:
            draw(options.picture, x, marked, outputs)
    except (ImportError, OSError, ValueError, MemoryError, tc.TensorcError) as error:
        sys.exit(f"{parser.prog}: error: {error}")


if __name__ == "__main__":
    main()
