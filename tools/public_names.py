"""The names that tensorc promises, with their signatures.

    python -m tools.public_names > tests/public_names.txt

The tests hold the package to that file. Programs are written against it, so a line may be added, or gain an optional
parameter, and is not otherwise changed.
"""

from __future__ import annotations

import ast
import importlib
import inspect
import itertools
import re
from collections.abc import Iterator
from types import ModuleType
from typing import Any, NamedTuple

import tensorc as tc
from tensorc.runtime.counters import Stats
from tensorc.settings import Options

MODULES = (
    "tensorc",
    *(f"tensorc.{name}" for name in tc.__all__ if inspect.ismodule(getattr(tc, name))),
    "tensorc.distributed",
    "tensorc.torch",
    "tensorc.bk.torch",
    "tensorc.pbit.dimod",
)
_ONLY = {
    "BKCoreFunction": "",
    "DType": "name kind itemsize bits dtype parts storage",
    "Graph": "",
    "Kernel": "name operations form shape rows length flops bytes schedule scheduled",
}
"""The promised members of the classes whose others serve the compiler."""
_INTERNAL = {"Tensor.node", "Buffer.faults", "Buffer.twin", "Buffer.unshared", "Device.home"}
_NOT_MADE_BY_USERS = {"CompiledKernel", "DType", "Graph", "History", "Kernel", "Operation", "Program", "Run", "Tensor"}
_RECORDS = {tc.options: Options, tc.stats: Stats}
"""The functions that take or give a record whose fields are promised."""


class Entry(NamedTuple):
    name: str
    signature: str
    """Its parameters in brackets, or nothing if it is not called."""
    doc: str
    members: tuple[Entry, ...] = ()


def is_ours(value: Any) -> bool:
    """Whether it is a function, a class or an indexer of tensorc's, rather than a constant or something of NumPy's."""
    is_used = callable(value) or hasattr(value, "__getitem__")
    return is_used and not isinstance(value, tc.DType) and getattr(value, "__module__", "").startswith("tensorc")


def entry(module: ModuleType, name: str) -> Entry:
    value = getattr(module, name)
    if not is_ours(value):
        return Entry(name, "", "")
    if not inspect.isclass(value):
        fields = [Entry(field, "", doc) for field, doc in _fields(_RECORDS[value])] if value in _RECORDS else []
        return Entry(name, _signature(value) if callable(value) else "", _doc(value), tuple(fields))
    is_made = value.__name__ not in _NOT_MADE_BY_USERS and _own_members(value).keys() & {"__init__", "__new__"}
    return Entry(name, _signature(value) if is_made else "", _doc(value), tuple(_members(value)))


def _doc(value: Any) -> str:
    text = value.__doc__ or ""
    is_generated = inspect.isclass(value) and text.startswith(f"{value.__name__}(")  # as a dataclass's is
    return "" if is_generated else inspect.cleandoc(text)


def _signature(function: Any, skipped: int = 0) -> str:
    parameters = list(inspect.signature(function).parameters.values())[skipped:]
    text = str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))
    return re.sub(r"<function .*? at \w+>", "...", re.sub(r"<class '(\w+)'>", r"\1", text))


def _bases(cls: type) -> list[type]:
    """The class, after those of its bases that have no entry of their own."""
    bases = [base for base in reversed(cls.__mro__[1:]) if is_ours(base)]
    return [*(base for base in bases if base.__name__ not in {*tc.__all__, *tc.rendering.__all__}), cls]


def _own_members(cls: type) -> dict[str, Any]:
    return {name: value for base in _bases(cls) for name, value in vars(base).items()}


def _members(cls: type) -> Iterator[Entry]:
    values, fields = _own_members(cls), dict(itertools.chain.from_iterable(map(_fields, _bases(cls))))
    names = _ONLY[cls.__name__].split() if cls.__name__ in _ONLY else sorted({*values, *fields})
    for name in names:
        if name.startswith("_") or f"{cls.__name__}.{name}" in _INTERNAL:
            continue
        value = values.get(name)
        if isinstance(value, (classmethod, staticmethod)):
            yield Entry(name, _signature(getattr(cls, name)), _doc(value))
        elif inspect.isfunction(value):
            yield Entry(name, _signature(value, skipped=1), _doc(value))
        else:
            getter = getattr(value, "fget", None) or getattr(value, "func", None)
            yield Entry(name, "", _doc(getter) if getter else fields.get(name, ""))


def _fields(cls: type) -> Iterator[tuple[str, str]]:
    """What the class or its `__init__` assigns, each with the docstring that follows it."""
    method = vars(cls).get("__init__")
    has_moved = method and method.__module__ != cls.__module__  # its pickles name a public module
    tree = ast.parse(inspect.getsource(importlib.import_module((method if has_moved else cls).__module__)))
    (found,) = (node for node in tree.body if isinstance(node, ast.ClassDef) and node.name == cls.__name__)
    bodies = [found.body, *(node.body for node in found.body if getattr(node, "name", "") == "__init__")]
    for body, prefix in zip(bodies, ("", "self.")):
        for statement, following in itertools.pairwise([*body, None]):
            if isinstance(statement, (ast.Assign, ast.AnnAssign)):
                target = statement.target if isinstance(statement, ast.AnnAssign) else statement.targets[0]
                is_doc = isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant)
                for name in map(ast.unparse, getattr(target, "elts", [target])):
                    if name.startswith(prefix) and (name := name.removeprefix(prefix)).isidentifier():
                        yield name, inspect.cleandoc(following.value.value) if is_doc else ""


def promises(module: ModuleType) -> Iterator[str]:
    """A line for each public name of the module, and for each member of the classes that it is the first to offer."""
    for name in sorted(module.__all__):
        if (first := first_name(module, name)) != f"{module.__name__}.{name}":
            yield f"{module.__name__} {name} = {first}"
            continue
        found = entry(module, name)
        yield f"{module.__name__} {name}{found.signature}"
        yield from (f"{module.__name__} {name}.{member.name}{member.signature}" for member in found.members)


def first_name(module: ModuleType, name: str) -> str:
    """The dotted name that this one is another spelling of, or else its own."""
    value = getattr(module, name)
    if is_ours(value) or isinstance(value, tc.DType):
        for place in (tc, module):
            for other in place.__all__:
                if getattr(place, other) is value:
                    return f"{place.__name__}.{other}"
    return f"{module.__name__}.{name}"


if __name__ == "__main__":
    for each in MODULES:
        print(*promises(importlib.import_module(each)), sep="\n")
