"""Lets the headers of several custom kernels stand in one file. Each was written for a file of its own."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

_NO_CODE = re.compile(r'//.*|/\*[\s\S]*?\*/|"(?:\\.|[^"\\\n])*"|^[ \t]*#[ \t]*include.*', re.MULTILINE)
_DIRECTIVE = re.compile(r"^[ \t]*#(?:.*\\\n)*.*", re.MULTILINE)
_INNERMOST = re.compile(r"\([^(){}]*\)|\{[^(){}]*\}|\[[^][(){}]*\]")
_FLATTENED = {"(": " % ", "{": " @ ", "[": " "}
"""What is left of a pair of brackets, and all between them."""


class Part(NamedTuple):
    """Of a dump: one kernel's text, and the header that the user gave it, if any."""

    header: str
    body: str


def without_clashes(parts: Sequence[Part], helpers: str) -> list[Part]:
    """A header's name gets a number if an earlier one defines it, or if it is a macro and other code has the word."""
    headers = list(dict.fromkeys(x.header for x in parts if x.header))
    if not headers:
        return list(parts)
    own = {header: _macros(header) | _declared(header) for header in ["", *headers]}
    words = _words(helpers).union(*(_words(x.header + x.body) for x in parts))
    defined, renames = set[str](), dict[str, dict[str, str]]()
    for header in headers:
        others = _words(helpers).union(
            *(_words(x.header + x.body) - own[x.header] for x in parts if x.header != header)
        )
        renames[header] = {}
        for name in sorted(own[header] & defined | _macros(header) & others):
            renames[header][name] = next(x for n in range(2, len(words) + 3) if (x := f"{name}_{n}") not in words)
            words.add(renames[header][name])
        defined |= own[header] - renames[header].keys()
    return [Part(*(_renamed(text, renames.get(x.header, {})) for text in x)) for x in parts]


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", _NO_CODE.sub(" ", text)))


def _macros(header: str) -> set[str]:
    return set(re.findall(r"^[ \t]*#[ \t]*define[ \t]+(\w+)", header, re.MULTILINE))


def _declared(header: str) -> set[str]:
    """Its functions, variables, types and enumerators. A prototype alone names what is defined elsewhere."""
    code = _DIRECTIVE.sub(" ", _NO_CODE.sub(" ", header))
    enumerators = [x for listed in re.findall(r"\benum\b[^{};(]*\{([^}]*)", code) for x in listed.split(",")]
    while (flatter := _INNERMOST.sub(lambda found: _FLATTENED[found[0][0]], code)) != code:
        code = flatter
    code = re.sub(r"\b(extern|using\s+namespace)\b[^;@]*;|<[^<>;]*>|=[^;,]*", ";", code)
    names = re.findall(r"(\w+)\s*(?:%\s*@|[;,])|\b(?:struct|union|enum|class)\s+(\w+)\s*@", code)
    found = {function or kind for function, kind in names} | {x.partition("=")[0].strip() for x in enumerators}
    return found - {"", "template", "operator"}


def _renamed(text: str, names: dict[str, str]) -> str:
    return re.sub(rf"{_NO_CODE.pattern}|\w+", lambda x: names.get(x[0], x[0]), text, flags=re.MULTILINE)
