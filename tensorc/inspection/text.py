"""A user's names as text that cannot end a comment or a line, and as identifiers."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

_LONGEST_IDENTIFIER = 48


def printable(text: str) -> str:
    """With escapes for line ends, control codes and bytes that were no text."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def identifier(text: str) -> str:
    """Its runs of ASCII letters and digits, joined by underscores.

    >>> identifier("weights['layer.0'][1]")
    'weights_layer_0_1'
    """
    return "_".join(re.findall("[A-Za-z0-9]+", text))[:_LONGEST_IDENTIFIER].rstrip("_")


def distinct(names: Iterable[str]) -> list[str]:
    """The names, with a number after each that is taken already."""
    taken: dict[str, None] = {}
    for name in names:
        free, number = name, 1
        while free in taken:
            number += 1
            free = f"{name}_{number}"
        taken[free] = None
    return list(taken)


def abridged(names: Sequence[str]) -> str:
    return ", ".join(names) if len(names) <= 3 else f"{names[0]}, {names[1]} and {len(names) - 2} more"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
