"""Split a graph's nodes in two so that the most edges cross, by annealing many replicas at once.

    python examples/max_cut.py --picture cut.png
    python examples/max_cut.py --nodes 2000 --replicas 1024 --device cuda

The nodes are random points in a square, and each is joined to its nearest. An edge is a coupling of -1, so that it
lowers the energy when its ends differ. For a graph in a file there is `tensorc anneal FILE`.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tensorc as tc
from tensorc import pbit

NEIGHBOURS = 4


def nearest_neighbours(points: NDArray[Any]) -> NDArray[Any]:
    """The graph's edges, as rows of two nodes."""
    nearest = np.array([np.argsort(np.hypot(*(points - point).T))[1 : NEIGHBOURS + 1] for point in points])
    edges = np.column_stack([np.indices(nearest.shape)[0].ravel(), nearest.ravel()])
    return np.unique(np.sort(edges, axis=1), axis=0)


def draw(file: str, points: NDArray[Any], edges: NDArray[Any], sides: NDArray[Any], history: pbit.History) -> None:
    from matplotlib.collections import LineCollection
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3.8), dpi=90, layout="constrained")
    graph, progress = figure.subplots(1, 2)
    is_cut = sides[edges[:, 0]] != sides[edges[:, 1]]
    graph.add_collection(LineCollection(points[edges], colors=np.where(is_cut, "0.75", "crimson"), linewidths=1))
    graph.scatter(*points.T, s=14, c=np.where(sides > 0, "tab:blue", "tab:orange"), zorder=2)
    graph.set(title="The best split; uncut edges are red", aspect="equal", xticks=[], yticks=[])
    cuts = (len(edges) - history.energies) / 2
    progress.fill_between(history.times, cuts.min(axis=0), cuts.max(axis=0), alpha=0.3, label="all replicas")
    progress.plot(history.times, cuts.mean(axis=0), label="their mean")
    progress.set(xlabel="sweep", ylabel=f"edges cut, of {len(edges)}", title="Annealing")
    progress.legend(loc="lower right")
    figure.savefig(file)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nodes", type=int, default=150, help="default: %(default)s")
    parser.add_argument("--replicas", type=int, default=64, help="default: %(default)s")
    parser.add_argument("--sweeps", type=int, default=1000, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", help="one that `tensorc devices` lists (default: TENSORC_DEVICE, or else cpu)")
    parser.add_argument("--picture", metavar="FILE", help="draw the result; needs matplotlib")
    options = parser.parse_args(arguments)
    if min(options.nodes, options.replicas, options.sweeps) < 1:
        parser.error("--nodes, --replicas and --sweeps must be 1 or more")

    try:
        points = np.random.default_rng(options.seed).random((options.nodes, 2))
        edges = nearest_neighbours(points)
        model, every = pbit.Model.from_edges(options.nodes, *edges.T, -1.0), max(options.sweeps // 100, 1)
        run = pbit.anneal(
            model, options.sweeps, replicas=options.replicas, record=every, seed=options.seed, device=options.device
        )
        cuts = model.cut(run.states).numpy()
        print(f"Of {len(edges)} edges, the replicas cut {cuts.mean():.1f} on average, and at best {cuts.max():.0f}")
        if options.picture:
            draw(options.picture, points, edges, run.states.numpy()[cuts.argmax()], run.history)
    except (ImportError, OSError, ValueError, MemoryError, tc.TensorcError) as error:
        sys.exit(f"{parser.prog}: error: {error}")


if __name__ == "__main__":
    main()
