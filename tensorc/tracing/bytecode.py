"""The names that a function's code uses, and so what it can reach."""

from __future__ import annotations

import dis
import functools
import types
from typing import NamedTuple

_GLOBALS = ("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL", "DELETE_GLOBAL")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "STORE_ATTR", "DELETE_ATTR", "IMPORT_FROM")
_CELLS = ("LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")


class Names(NamedTuple):
    variables: frozenset[str]
    """Its globals and builtins."""
    assigned: frozenset[str]
    """The globals that it assigns."""
    attributes: frozenset[str]
    """With the strings that could name one."""
    modules: frozenset[str]
    read: frozenset[str]
    """The variables and attributes that it uses for more than to call `append` or `extend`, on them or on an item."""


def _only_appends(following: list[dis.Instruction]) -> bool:
    if len(following) == 3 and following[0].opname.startswith(("LOAD_CONST", "LOAD_FAST")):
        is_item = following[1].opname == "BINARY_SUBSCR" or following[1].argrepr == "[]"
        following = following[2:] if is_item else []
    return bool(following) and following[0].opname in _ATTRIBUTES and following[0].argval in ("append", "extend")


@functools.lru_cache(4096)
def names_in(code: types.CodeType) -> Names:
    """Those of the functions inside it too."""
    variables, assigned, attributes, modules, read = (set[str]() for _ in Names._fields)
    steps = [x for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG"]
    for place, step in enumerate(steps):
        if step.opname in (*_GLOBALS, *_ATTRIBUTES, *_CELLS) and not _only_appends(steps[place + 1 : place + 4]):
            read.add(step.argval)
        if step.opname in _GLOBALS:
            variables.add(step.argval)
            assigned.update([step.argval] * step.opname.startswith(("STORE", "DELETE")))
        elif step.opname in _ATTRIBUTES:
            attributes.add(step.argval)
        elif step.opname == "IMPORT_NAME":
            modules.add(step.argval)
    texts = [x for each in code.co_consts for x in (each if type(each) in (tuple, frozenset) else [each])]
    quoted = {x for x in texts if type(x) is str and x.isidentifier()}
    own = variables, assigned, attributes | quoted, modules, read | quoted
    inner = [names_in(x) for x in code.co_consts if type(x) is types.CodeType]
    return Names(*[frozenset().union(*sets) for sets in zip(own, *inner)])
