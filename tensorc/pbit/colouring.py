"""Sorts a graph's sites into classes that hold no two neighbours, in O(edges) and always in the same way."""

from __future__ import annotations

import numpy as np

from .checks import Array
from .couplings import Sparse


def colours(graph: Sparse) -> Array:
    """Greedy colouring, from the largest degree down. Each round takes all sites whose earlier neighbours are done."""
    rank = np.empty(graph.n, np.int32)
    rank[np.lexsort((_scrambled(graph.n), -graph.degrees))] = np.arange(graph.n)
    rows = graph.rows
    waiting = np.bincount(rows[rank[graph.columns] < rank[rows]], minlength=graph.n)
    found, ready = np.full(graph.n, -1, np.int32), np.flatnonzero(waiting == 0)
    while len(ready):
        neighbours = graph.columns[graph.entries(ready)]
        around = found[neighbours]
        found[ready] = _least_missing(around, graph.starts[ready + 1] - graph.starts[ready])
        later, counts = np.unique(neighbours[around < 0], return_counts=True)
        waiting[later] -= counts
        ready = later[waiting[later] == 0]
    return found


def _least_missing(values: Array, lengths: Array) -> Array:
    """For each run of `values`, the least natural number that it lacks, which is at most its length."""
    starts = np.cumsum(lengths + 1) - (lengths + 1)
    is_missing = np.ones(len(values) + len(lengths), bool)
    counts = (values >= 0) & (values < np.repeat(lengths, lengths))
    is_missing[(np.repeat(starts, lengths) + values)[counts]] = False
    missing = np.flatnonzero(is_missing)
    least: Array = missing[np.searchsorted(missing, starts)] - starts
    return least


def _scrambled(n: int) -> Array:
    """SplitMix64 of each site. In their own order the sites of a ring would take a round each."""
    mixed = np.arange(1, n + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return mixed
