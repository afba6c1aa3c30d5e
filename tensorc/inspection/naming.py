"""The user's own names: which variables hold a program's tensors, and a kernel's source in those names."""

from __future__ import annotations

import collections
import inspect
import itertools
import re
import sys
import textwrap
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from types import FrameType, FunctionType, ModuleType
from typing import Any

from ..tensor.tensor import Tensor
from .reserved import is_reserved
from .text import identifier

_MOST_VISITED = 4000
_DEEPEST = 5
_TOKEN = re.compile(r'//.*|"(?:[^"\\\n]|\\.)*"|(?<!_arguments)\.[A-Za-z_]\w*|\d[\w.]*|([A-Za-z_]\w*)')
"""Comments, strings, members and numbers, and in its group the other words. WGSL's arguments are members."""
_DECLARED = re.compile(r"\b(?:int|long|float|double|bool|let|var|[fiu]\d+x\d+) (\w+)(?: = |, )")
_KEPT = "block", "thread", "task", "lane"
_WIDTH = 120
_DERIVED = re.compile(r"(\w+?)((?:_(?:value|real|imag|loaded|ready|held|square|packed|tile)(?:_\d+)?)+)")


def variables(*scopes: Mapping[str, Any]) -> dict[Hashable, str]:
    """The shortest way to each tensor in these scopes, by its buffer; or by its node, if it is a lazy variable."""
    found: dict[Hashable, str] = {}
    views: dict[Hashable, str] = {}
    queue = collections.deque((name, value, 0) for scope in scopes for name, value in scope.items() if name[:2] != "__")
    seen: set[int] = set()
    while queue and len(seen) < _MOST_VISITED:
        label, value, depth = queue.popleft()
        if issubclass(type(value), Tensor):
            cell = value._cell
            key = cell.buffer or (None if depth else cell.node)
            (found if cell.base is None else views).setdefault(key, label)
        elif id(value) not in seen and depth < _DEEPEST:
            seen.add(id(value))
            queue += [(label + step, part, depth + 1) for step, part in itertools.islice(_parts(value), 1000)]
    return {key: label for key, label in (views | found).items() if key is not None}


def locals_of(frame: FrameType) -> dict[str, Any]:
    """Before Python 3.13 a function's frame keeps the copy that it hands out, and so all that is deleted later."""
    kept = frame.f_locals
    found = dict(kept)
    is_ours = sys.getrefcount(kept) == 3  # the frame's, this function's and the argument
    if sys.version_info < (3, 13) and frame.f_code.co_flags & inspect.CO_OPTIMIZED and is_ours:
        for name in (*frame.f_code.co_varnames, *frame.f_code.co_cellvars, *frame.f_code.co_freevars):
            kept.pop(name, None)
    return found


def _parts(value: Any) -> Iterator[tuple[str, Any]]:
    """None of the user's code is run to find them."""
    kind = type(value)
    if issubclass(kind, dict):
        yield from ((f"[{key!r}]", x) for key, x in list(dict.items(value)) if type(key) in (str, int))
    elif issubclass(kind, list | tuple):
        fields = getattr(kind, "_fields", ())
        items = (list if issubclass(kind, list) else tuple).__iter__(value)
        yield from ((f".{fields[n]}" if fields else f"[{n}]", x) for n, x in enumerate(items))
    elif kind.__dictoffset__ and not issubclass(kind, type | ModuleType | FunctionType):
        attributes = object.__getattribute__(value, "__dict__")
        yield from ((f".{name}", x) for name, x in list(attributes.items()))


def as_identifier(label: str) -> str:
    """One that begins with a letter."""
    name = identifier(label)
    return name if name[:1].isalpha() else f"in_{name}".rstrip("_")


def with_names(body: str, kernel: str, wanted: Mapping[str, str], others: Iterable[str]) -> tuple[str, dict[str, str]]:
    """A kernel's text with the names that are `wanted` for its parameters, and the names that they got.

    The variables that are named after a parameter follow it, and a local variable gives up its name. A name gets a
    mark if it would still be a word of the languages, of the text, or among the `others`.
    """
    words = {found[1] for found in _TOKEN.finditer(body) if found[1]}
    forms = {word: form for word in words if (form := _form(word, kernel, wanted))}
    declared = set(_DECLARED.findall(body)) - set(re.findall(r"(\w+)[(<]", body)) - forms.keys() - {*others, *_KEPT}
    displaced = {
        x: f"own_{x}" for x in wanted.values() if x in declared and not (is_reserved(x) or f"own_{x}" in words)
    }
    taken, names = (words - forms.keys() - displaced.keys()).union(others, displaced.values()), {}
    for own, name in wanted.items():
        patterns = {"{}", *(pattern for stem, pattern in forms.values() if stem == own)}
        for choice in itertools.chain([name, f"{name}_"], (f"{name}_{n}" for n in itertools.count(2))):
            new = {pattern.format(choice) for pattern in patterns}
            if not is_reserved(choice) and taken.isdisjoint(new):
                break
        names[own] = choice
        taken |= new
    spelled = {word: pattern.format(names[stem]) for word, (stem, pattern) in forms.items()} | displaced
    lines = _TOKEN.sub(lambda found: spelled.get(found[1], found[0]), body).split("\n")
    return "\n".join(part for line in lines for part in _within_width(line)), names


def _within_width(line: str) -> list[str]:
    """Comments, strings and macros stay whole."""
    if len(line) <= _WIDTH or re.search(r'//|["#\\]', line):
        return [line]
    indent = line[: len(line) - len(line.lstrip())] + " " * 4
    pieces = re.sub("(?<=[^, ]) ", "\0", line) if max(map(len, line.split(", "))) < _WIDTH - len(indent) else line
    lines = textwrap.wrap(pieces, _WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)
    return [each.replace("\0", " ") for each in lines]


def _form(word: str, kernel: str, parameters: Collection[str]) -> tuple[str, str] | None:
    """The parameter that a word is named after, and how."""
    if word in parameters:
        return word, "{}"
    if (found := _DERIVED.fullmatch(word)) and found[1] in parameters:
        return found[1], "{}" + found[2]
    stem = word.removeprefix(f"{kernel}_")  # WGSL's bindings
    return (stem, kernel + "_{}") if stem in parameters else None
