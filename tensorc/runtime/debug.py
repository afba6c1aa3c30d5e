"""The log that `TENSORC_DEBUG` asks for."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import logging


def is_on() -> bool:
    return os.environ.get("TENSORC_DEBUG", "").strip().lower() not in ("", "0", "false", "no", "off")


def logger() -> logging.Logger:
    """The "tensorc" logger. Under `TENSORC_DEBUG` it passes everything: to stderr, unless it has somewhere to go."""
    import logging

    found = logging.getLogger("tensorc")
    if is_on():
        found.setLevel(logging.DEBUG)
        if not found.hasHandlers():
            found.addHandler(logging.StreamHandler())
            found.handlers[0].setFormatter(logging.Formatter("tensorc: %(message)s"))
    return found


def quantity(value: float, unit: str) -> str:
    """Three digits, with a metric prefix.

    >>> quantity(0.00012345, "s"), quantity(2e9, "B/s")
    ('123 us', '2 GB/s')
    """
    value = float(f"{value:.3g}")
    scales = {"P": 1e15, "T": 1e12, "G": 1e9, "M": 1e6, "k": 1e3, "": 1, "m": 1e-3, "u": 1e-6, "n": 1e-9}
    prefix = next((prefix for prefix, scale in scales.items() if value >= scale), "")
    return f"{value / scales[prefix]:.3g} {prefix}{unit}"
