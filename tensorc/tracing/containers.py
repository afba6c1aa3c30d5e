"""One interface to the objects that hold others: tuples, lists, dicts, their subclasses, and plain objects."""

from __future__ import annotations

import collections
import enum
import functools
import operator
import os
import sys
import sysconfig
import types
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")
_HEAP_TYPE = 1 << 9
PLAIN_IN_STDLIB = ("argparse", "collections", "configparser", "weakref")
_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STDLIB = sysconfig.get_path("stdlib") + os.sep


def _by_class(function: Callable[[type], T]) -> Callable[[type], T]:
    return functools.lru_cache(4096)(function)


class Kind(enum.Enum):
    TUPLE = enum.auto()
    SEQUENCE = enum.auto()
    MAPPING = enum.auto()
    OBJECT = enum.auto()


class Author(enum.Enum):
    """Whose code a file is."""

    USER = enum.auto()
    PACKAGE = enum.auto()
    PLATFORM = enum.auto()
    """Python's, NumPy's or tensorc's."""


class Attribute(NamedTuple):
    """The key of an attribute of a tuple, a list or a dict."""

    name: str


_MIRROR = Attribute("__dict__")
"""The items of this dict are its attributes too."""


@functools.lru_cache(4096)
def author(file: str) -> Author:
    folders = file.split(os.sep)
    if file.startswith((_OURS, "<frozen")):
        return Author.PLATFORM
    for installed in {"site-packages", "dist-packages"}.intersection(folders):
        return Author.PLATFORM if folders[folders.index(installed) + 1] in ("numpy", "ml_dtypes") else Author.PACKAGE
    return Author.PLATFORM if file.startswith(_STDLIB) else Author.USER


def module_author(module: Any) -> Author:
    if module is not None and module.__name__ in sys.builtin_module_names:
        return Author.PLATFORM
    return author(getattr(module, "__dict__", {}).get("__file__") or "")


def is_platforms(kind: type) -> bool:
    """A class that `exec` or a factory such as `make_dataclass` made names a module that does not have it."""
    module = sys.modules.get(kind.__module__)
    if not kind.__flags__ & _HEAP_TYPE:
        return True
    is_homeless = kind.__module__ in ("builtins", "types", "abc") and getattr(module, kind.__name__, None) is not kind
    return module_author(module) is Author.PLATFORM and not is_homeless


def has_attributes(kind: type) -> bool:
    """Whether the attributes of its instances are a program's own state."""
    is_plain = kind.__module__ in PLAIN_IN_STDLIB and bool(kind.__dictoffset__) and not issubclass(kind, weakref.ref)
    return kind is types.SimpleNamespace or is_plain or not is_platforms(kind)


@_by_class
def kind_of(kind: type) -> Kind | None:
    """None for what cannot be put together again from its parts."""
    if issubclass(kind, tuple):
        return Kind.TUPLE if _can_make(tuple, kind) else None
    if issubclass(kind, (list, collections.deque)):
        return Kind.SEQUENCE
    if issubclass(kind, dict):
        return Kind.MAPPING
    is_array = any(hasattr(kind, name) for name in ("__dlpack__", "__cuda_array_interface__"))
    if is_array or not has_attributes(kind) or issubclass(kind, enum.Enum) or hasattr(kind, "__del__"):
        return None
    return Kind.OBJECT if _can_make(_base(kind), kind) else None


def _can_make(base: Any, kind: type) -> bool:
    try:
        base.__new__(kind)
    except TypeError:
        return False
    return True


def _base(kind: type) -> Any:
    """The built-in type whose methods reach the parts, whatever a subclass has overridden."""
    bases = (collections.OrderedDict, dict, list, collections.deque, tuple, types.SimpleNamespace, object)
    return next(base for base in bases if issubclass(kind, base))


@_by_class
def slots(kind: type) -> dict[str, Any]:
    """The descriptors of the attributes that lie in no `__dict__`."""
    owners = [base for base in kind.__mro__ if "__slots__" in vars(base) or base is collections.defaultdict]
    return {name: x for base in owners for name, x in vars(base).items() if type(x) is types.MemberDescriptorType}


def attributes(x: Any) -> dict[str, Any]:
    found = dict(vars(x)) if type(x).__dictoffset__ else {}
    for name, slot in slots(type(x)).items():
        try:
            found[name] = slot.__get__(x)
        except AttributeError:
            continue
    return found


def items(x: Any) -> dict[Any, Any]:
    """The parts of a container, by position, key or name."""
    if type(x) in (tuple, list, dict):
        return dict(x if type(x) is dict else enumerate(x))
    kind = kind_of(type(x))
    if kind in (Kind.OBJECT, None):
        return attributes(x)
    base, own = _base(type(x)), attributes(x)
    found = dict(base.items(x) if kind is Kind.MAPPING else enumerate(base.__iter__(x)))
    if base is collections.deque:
        own["maxlen"] = x.maxlen
    if kind is Kind.MAPPING and own and own.keys() == found.keys() and all(own[key] is found[key] for key in own):
        return found | {_MIRROR: None}
    return found | {Attribute(name): value for name, value in own.items()}


def empty(kind: type) -> Any:
    """A container for `fill`, but no tuple. No code of the class runs."""
    return _base(kind).__new__(kind)


def build(kind: type, keys: Iterable[Any], values: Iterable[Any]) -> Any:
    parts = dict(zip(keys, values))
    if kind_of(kind) is not Kind.TUPLE:
        return fill(empty(kind), parts)
    made: Any = tuple.__new__(kind, [value for key, value in parts.items() if type(key) is not Attribute])
    return fill(made, {key: value for key, value in parts.items() if type(key) is Attribute})


def fill(x: Any, parts: Mapping[Any, Any], removed: Iterable[Any] = ()) -> Any:
    """Delete and then set some of the parts that `items` gives."""
    kind = kind_of(type(x))
    base, is_object = _base(type(x)), kind in (Kind.OBJECT, None)
    mirror = vars(x) if kind is Kind.MAPPING and type(x).__dictoffset__ and _MIRROR in items(x) else {}
    for key in reversed(list(removed)):
        if is_object or type(key) is Attribute:
            object.__delattr__(x, key if is_object else key.name)
        else:
            base.__delitem__(x, key)
            mirror.pop(key, None)
    for key, value in parts.items():
        if is_object or type(key) is Attribute:
            _set_attribute(x, key if is_object else key.name, value)
        elif kind is Kind.SEQUENCE and key >= base.__len__(x):
            base.append(x, value)
        else:
            base.__setitem__(x, key, value)
            mirror[key] = value
    return x


def _set_attribute(x: Any, name: str, value: Any) -> None:
    if name == _MIRROR.name:
        object.__setattr__(x, name, x)
    elif name == "maxlen" and isinstance(x, collections.deque):
        collections.deque.__init__(x, list(x), None if value is None else operator.index(value))
    elif name in slots(type(x)):
        slots(type(x))[name].__set__(x, value)
    else:
        vars(x)[name] = value


def step(kind: type, key: Any) -> str:
    """How code reaches a part, such as "[0]" or ".weights"."""
    fields = getattr(kind, "_fields", ()) if issubclass(kind, tuple) else ()
    if type(key) is Attribute or kind_of(kind) in (Kind.OBJECT, None):
        return f".{getattr(key, 'name', key)}"
    return f".{fields[key]}" if fields else f"[{key!r}]"
