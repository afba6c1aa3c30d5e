"""A text file as numbered lines of numbers, with errors that say where they are."""

from __future__ import annotations

import array
import math
import reprlib
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from .checks import LARGEST, Array

MOST_SPINS = 2**24
MOST_ENTRIES = 2**30


class Line(NamedTuple):
    number: int
    words: list[str]

    def error(self, cause: str) -> ValueError:
        return ValueError(f"line {self.number}: {cause}")

    def unlike(self, wanted: str) -> ValueError:
        if "\0" in "".join(self.words):
            return self.error("it holds a zero byte, so it is not UTF-8 text; save it as UTF-8")
        return self.error(f"expected {wanted}, and found {reprlib.repr(' '.join(self.words))}")

    def size(self, place: int, what: str, least: int, most: int) -> int:
        """One of a header's sizes."""
        word = self.words[place]
        if not is_number(word) or not float(word).is_integer():
            raise self.error(f"the number of {what} must be a whole number, not {reprlib.repr(word)}")
        if not least <= float(word) <= most:
            raise self.error(f"the number of {what} must be from {least} to {most:,}, not {float(word):.15g}")
        return int(float(word))


class Table(NamedTuple):
    """The entries after a header."""

    rows: Array
    lines: Array
    """The number of each row's line."""

    def require(self, is_right: Array, values: Array, cause: str) -> None:
        if not is_right.all():
            first = np.argmin(is_right)
            raise ValueError(f"line {self.lines[first]}: {cause}, not {values[first]:.15g}")

    def sites(self, column: int, n: int, base: int) -> Array:
        """A column of indices that count from `base`, counted from 0."""
        indices = self.rows[:, column]
        is_right = (indices >= base) & (indices < n + base) & (indices == np.floor(indices))
        self.require(is_right, indices, f"an index must be a whole number in the range {base} to {n + base - 1}")
        return indices.astype(np.int64) - base

    def weights(self) -> Array:
        weights = self.rows[:, -1]
        self.require(abs(weights) <= LARGEST, weights, f"a weight must be finite and within +-{LARGEST:g}")
        return weights


class Lines:
    """Reads on from line to line, past blank ones and comments."""

    def __init__(self, text: Iterable[str]) -> None:
        self._numbered = enumerate(text, 1)
        self.banner: Line | None = None
        """Matrix Market's first line, which looks like a comment."""

    def header(self, comments: str = "%") -> Line:
        """The next line that says something. One that starts with a character of `comments` does not."""
        number = 1
        for number, text in self._numbered:
            words = text.partition("#")[0].split()
            if words and words[0][0] not in comments:
                return Line(number, words)
            if words and words[0].lstrip("%").lower() == "matrixmarket":
                self.banner = Line(number, [word.lower() for word in words])
        raise ValueError(f"line {number}: the file ends before its header")

    def table(self, header: Line, count: int, columns: str, comments: str = "%") -> Table:
        """The rest of the file, which must be `count` entries. Memory grows with those that are there."""
        numbers, lines, width, number = array.array("d"), array.array("q"), len(columns.split()), header.number
        for number, text in self._numbered:
            text = text.partition("#")[0]
            words = text.split()
            if not words or words[0][0] in comments:
                continue
            if len(words) != width:
                raise Line(number, words).unlike(f"an entry '{columns}'")
            if len(lines) == count:
                raise ValueError(f"line {number}: the header on line {header.number} promises only {count} entries")
            try:
                if "_" in text:  # which Python alone takes for part of a number
                    raise ValueError
                numbers.extend(map(float, words))
            except ValueError:
                wrong = next(word for word in words if not is_number(word))
                raise ValueError(f"line {number}: {reprlib.repr(wrong)} is not a number") from None
            lines.append(number)
        if len(lines) < count:
            raise ValueError(
                f"line {number}: the file ends after {len(lines)} entries, "
                f"and the header on line {header.number} promises {count}"
            )
        return Table(np.asarray(numbers).reshape(-1, width), np.asarray(lines))


def is_number(word: str) -> bool:
    try:
        return not math.isnan(float(word)) and "_" not in word
    except ValueError:
        return False
