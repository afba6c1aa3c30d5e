"""The last touches to printed source, for its readers: no dead lines, and no long ones."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from .expressions import WIDTH

_WORD = re.compile(r"[A-Za-z_]\w*")
_CONSTANT = re.compile(r" +const [\w ]+ (\w+) = (?!.*(?:atomic|, \w+ = ))[^;]*;")
_BREAK = re.compile(r"[(\[{]|[)\]}]|(?<=[,=;]) | (?=[-+?:*&|]+ )")
_CONTINUATION = " " * 4


def without_dead_constants(lines: Sequence[str]) -> list[str]:
    """Leave out each local constant that the rest of its block does not mention. Blocks are told by their indent."""
    kept: list[str] = []
    mentioned: dict[int, set[str]] = {}
    for line in reversed(lines):
        indent = len(line) - len(line.lstrip())
        words = mentioned.setdefault(indent, set())
        for deeper in [each for each in mentioned if each > indent]:
            words |= mentioned.pop(deeper)
        constant = _CONSTANT.fullmatch(line)
        if constant is None or constant[1] in words:
            words.update(_WORD.findall(line))
            kept.append(line)
    return kept[::-1]


def needed(helpers: Mapping[str, str], text: str) -> list[str]:
    """The helpers, less the functions that nothing calls. Each comes after those that it uses."""
    words, kept = set(_WORD.findall(text)), []
    for name, definition in reversed(list(helpers.items())):
        if name in words or f" {name}(" not in definition:
            words.update(_WORD.findall(definition))
            kept.append(definition)
    return kept[::-1]


def folded(text: str) -> str:
    return "\n".join(part for line in text.split("\n") for part in _parts(line))


def _parts(line: str) -> Iterator[str]:
    """Break where the rest fits, under the fewest brackets, and late. Comments, strings and macros stay whole."""
    if len(line) > WIDTH and not re.search(r'//|["#\\]', line):
        indent = line[: len(line) - len(line.lstrip())] + _CONTINUATION
        while len(line) > WIDTH and (breaks := [x for x in _breaks(line) if len(indent) + 16 < -x[1] <= WIDTH]):
            place = -min(breaks, key=lambda x: (len(indent) + len(line) + x[1] - 1 > WIDTH, x))[1]
            yield line[:place]
            line = indent + line[place + 1 :]
    yield line


def _breaks(line: str) -> Iterator[tuple[int, int]]:
    """The depth of each space that a line may end at, and its place, negated."""
    depth = 0
    for found in _BREAK.finditer(line):
        if found[0] == " ":
            yield depth, -found.start()
        else:
            depth += 1 if found[0] in "([{" else -1
