"""A run's records, in the pages that its slices filled."""

from __future__ import annotations

from typing import Any

import numpy as np

from .checks import Array

Page = tuple[dict[str, Any], int]
"""Records along the second axis, and how many of them are filled."""
_LOOSE_PAGES = 8
"""Older pages that are not full are cut to size on the host."""


def extended(earlier: list[Page], later: list[Page]) -> list[Page]:
    pages = [*earlier, *later]
    for place in range(max(len(earlier) - _LOOSE_PAGES, 0), len(pages) - _LOOSE_PAGES):
        logs, count = pages[place]
        if count < logs["energies"].shape[1]:
            pages[place] = {name: np.asarray(log)[:, :count].copy() for name, log in logs.items()}, count
    return pages


def joined(pages: list[Page]) -> dict[str, Array]:
    """All their records, on the host."""
    names = pages[0][0] if pages else ()
    return {x: np.concatenate([np.asarray(page[x])[:, :count] for page, count in pages], 1) for x in names}


def paged(logs: dict[str, Any]) -> list[Page]:
    return [(logs, logs["energies"].shape[1])] if logs else []
