"""Max-cut problems and QUBOs from the files that they are published in."""

from __future__ import annotations

import gzip
import os
import re
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from . import checks
from .checks import Array
from .lines import MOST_ENTRIES, MOST_SPINS, Line, Lines, is_number
from .model import Model

FORMATS = ("gset", "biqmac", "qubo", "mtx")
_SUFFIXES = {
    ".gset": "gset",
    ".mc": "gset",
    ".sparse": "biqmac",
    ".biqmac": "biqmac",
    ".bq": "biqmac",
    ".qubo": "qubo",
    ".mtx": "mtx",
}
_QUBO_COMMENTS = "%cC"
_BANNER = (("matrix",), ("coordinate", "array"), ("real", "double", "integer", "pattern"), ("general", "symmetric"))
_ASK = "say which it is with format= (on the command line, --format)"


class Instance(NamedTuple):
    model: Model
    is_graph: bool
    """Its answer is a cut, and not an objective."""
    labels: Sequence[int]
    """The nodes or variables that the file has, as it writes them."""
    base: int
    """The label of spin 0."""


def read(path: str | os.PathLike[str], format: str | None = None, maximize: bool = False) -> Model:
    """The model of a "gset", "biqmac", "qubo" or "mtx" file. By default its content and its name tell which.

    A graph (gset, mtx) is a max-cut problem, J = -w, whatever `maximize` says. A QUBO's energy is its objective, or
    with `maximize` the negative of that. Spin k is a qubo file's label k, even if the labels have gaps, and the other
    formats' k + 1. A fault in the file, or more than 2**24 spins or 2**30 entries, is a `ValueError` naming the line.
    The file is UTF-8 text, compressed by gzip if its name ends in .gz.
    """
    return read_instance(path, format, maximize).model


def read_instance(path: str | os.PathLike[str], format: str | None = None, maximize: bool = False) -> Instance:
    if format is not None:
        checks.choice("format", format, FORMATS)
    name = Path(path).name.lower()
    named = _SUFFIXES.get(Path(name.removesuffix(".gz")).suffix)
    try:
        with (gzip.open if name.endswith(".gz") else open)(path, "rt", encoding="utf-8-sig") as text:
            return _instance(Lines(text), format, named, maximize)
    except UnicodeDecodeError:
        cause = "it is not UTF-8 text; save it as UTF-8, or if it is compressed, unpack it or name a gzip file .gz"
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        cause = f"it is named .gz, and is damaged or no gzip file ({error})"
    except ValueError as error:
        cause = str(error)
    raise ValueError(f"cannot read {os.fspath(path)!r}: {cause}")


def _instance(lines: Lines, format: str | None, named: str | None, maximize: bool) -> Instance:
    header = lines.header()
    format = format or _recognised(lines, header, named)
    if format == "qubo":
        return _qubo(lines, lines.header(_QUBO_COMMENTS) if header.words[0][0] in _QUBO_COMMENTS else header, maximize)
    if format == "mtx":
        return _matrix_market(lines, header)
    if lines.banner:
        raise lines.banner.error(f"this is a Matrix Market file, not {format}")
    return _triples(lines, header, format, maximize)


def _recognised(lines: Lines, header: Line, named: str | None) -> str | None:
    """None is gset or biqmac, which have the same header."""
    numbers = next((place for place, word in enumerate(header.words) if not is_number(word)), len(header.words))
    if lines.banner or (numbers == 3 and named == "mtx"):
        return "mtx"
    if re.match(r"[cp]\b", header.words[0].lower()) or (named == "qubo" and not numbers):
        return "qubo"
    if numbers == 2 and named not in ("qubo", "mtx"):
        return named
    if numbers == 2:
        raise header.error(f"the file is named as {named}, and has the header of gset or biqmac; {_ASK}")
    raise ValueError(f"{header.unlike(f'the header of {_either(FORMATS)}')}; if it is one of them, {_ASK}")


def _triples(lines: Lines, header: Line, format: str | None, maximize: bool) -> Instance:
    """gset's edges, or one triangle of biqmac's symmetric Q."""
    if len(header.words) < 2:
        raise header.unlike("the header 'nodes entries'")
    n, count = header.size(0, "nodes", 1, MOST_SPINS), header.size(1, "entries", 0, MOST_ENTRIES)
    table = lines.table(header, count, "i j weight")
    i, j, weights = table.sites(0, n, 1), table.sites(1, n, 1), table.weights()
    if format == "biqmac":
        model = Model.from_qubo_entries(n, i, j, np.where(i == j, weights, 2 * weights), maximize)
        return Instance(model, False, range(1, n + 1), 1)
    if format is None and (i == j).any():
        raise ValueError(
            f"line {table.lines[np.argmax(i == j)]}: an entry on the diagonal may belong to a QUBO (biqmac) "
            f"or to a graph with loops (gset); {_ASK}"
        )
    return _graph(n, i, j, weights)


def _qubo(lines: Lines, header: Line, maximize: bool) -> Instance:
    if len(header.words) < 6 or [word.lower() for word in header.words[:2]] != ["p", "qubo"]:
        raise header.unlike("the header 'p qubo topology labels nodes couplers'")
    n, nodes = header.size(3, "labels", 1, MOST_SPINS), header.size(4, "nodes", 0, MOST_ENTRIES)
    count = nodes + header.size(5, "couplers", 0, MOST_ENTRIES - nodes)
    table = lines.table(header, count, "i j weight", _QUBO_COMMENTS)
    i, j = table.sites(0, n, 0), table.sites(1, n, 0)
    return Instance(Model.from_qubo_entries(n, i, j, table.weights(), maximize), False, np.union1d(i, j).tolist(), 0)


def _matrix_market(lines: Lines, header: Line) -> Instance:
    layout, field, symmetry = _kind(lines.banner) if lines.banner else ("coordinate", "real", "general")
    if len(header.words) < (2 if layout == "array" else 3):
        raise header.unlike("the header 'rows columns'" if layout == "array" else "the header 'rows columns entries'")
    n, columns = header.size(0, "rows", 1, MOST_SPINS), header.size(1, "columns", 1, MOST_SPINS)
    if n != columns:
        raise header.error(f"a graph's matrix is square, not {n} by {columns}")
    if layout == "array":
        if n * n > MOST_ENTRIES:
            raise header.error(f"a file has at most {MOST_ENTRIES:,} entries, not {n} by {n}")
        table = lines.table(header, n * n if symmetry == "general" else n * (n + 1) // 2, "weight")
        j, i = np.divmod(np.arange(n * n), n) if symmetry == "general" else np.triu_indices(n)
    else:
        count = header.size(2, "entries", 0, MOST_ENTRIES)
        table = lines.table(header, count, "i j" if field == "pattern" else "i j weight")
        i, j = table.sites(0, n, 1), table.sites(1, n, 1)
    weights = np.ones(len(i)) if field == "pattern" else table.weights()
    return _graph(n, i, j, weights / _listings(n, i, j, weights, table.lines) if symmetry == "general" else weights)


def _kind(banner: Line) -> list[str]:
    if len(banner.words) < 5 or banner.words[2:4] == ["array", "pattern"]:
        raise banner.unlike("a banner like '%%MatrixMarket matrix coordinate real symmetric'")
    for word, choices in zip(banner.words[1:], _BANNER):
        if word not in choices:
            raise Line(banner.number, [word]).unlike(f"{_either(choices)} in a graph's banner")
    return banner.words[2:5]


def _listings(n: int, i: Array, j: Array, weights: Array, lines: Array) -> int:
    """How often a general matrix lists each edge: once, or in both halves, which must then agree."""
    _, pairs = np.unique(np.minimum(i, j) * n + np.maximum(i, j), return_inverse=True)
    above, below = (np.bincount(pairs, weights * is_in_half)[pairs] for is_in_half in (i < j, i > j))
    if not ((above != 0) & (below != 0)).any():
        return 1
    is_apart = ~np.isclose(above, below, rtol=1e-6, atol=0)
    if is_apart.any():
        first = np.argmax(is_apart)
        low, high = sorted((i[first] + 1, j[first] + 1))
        raise ValueError(
            f"line {lines[first]}: a graph's matrix must be symmetric, and ({low}, {high}) is {above[first]:.15g} "
            f"but ({high}, {low}) is {below[first]:.15g}"
        )
    return 2


def _graph(n: int, i: Array, j: Array, weights: Array) -> Instance:
    return Instance(Model.from_edges(n, i, j, -weights), True, range(1, n + 1), 1)


def _either(choices: Sequence[str]) -> str:
    return " or ".join(filter(None, [", ".join(choices[:-1]), choices[-1]]))
