"""A jitted call's arguments and results, taken apart so that what is one object stays one, and can be written back."""

from __future__ import annotations

import functools
import types
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from ..interop import borrowing
from ..ops.ragged.array import Ragged
from ..tensor.limits import MOST_NESTED
from ..tensor.numbers import TracedNumber
from ..tensor.tensor import Tensor
from . import containers, pytree
from .containers import Kind, kind_of
from .pytree import Fixed

Outline = Any
"""None for a leaf; the place of an object that came before; or a type, its keys and its children's outlines."""

LEAVES = frozenset((Tensor, np.ndarray, float, int, complex, TracedNumber))
_NOTHING: dict[str, str] = {}
_SURELY_LEAVES = LEAVES - {np.ndarray}
_SAME_IF_EQUAL = frozenset((str, bytes, type(None)))
UNREAD, LOG = "unread", "log"
"""What stands in an outline for an attribute that the function never names, and for a list that it only appends to."""


class Log(list[Any]):
    """Stands for such a list, and starts empty."""


class UnreadAttribute(BaseException):
    """The function has used an attribute that its code does not name. No `except Exception` must hide that."""


class Unread:
    """Stands for an attribute that a call's signature leaves out."""

    def _refuse(self, *args: Any, **keywords: Any) -> NoReturn:
        raise UnreadAttribute


_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor"
_USES = f"""getattribute setattr bool call iter len getitem setitem contains index int float complex str repr format
hash eq ne lt le gt ge neg pos abs invert {_ARITHMETIC} r{_ARITHMETIC.replace(" ", " r")}"""
for _name in _USES.split():
    setattr(Unread, f"__{_name}__", Unread._refuse)


def is_number(x: Any) -> bool:
    """Whether `x` is a number that changes from call to call, unlike a flag or a member of an enum."""
    kind = type(x)
    return kind in (float, int, complex, TracedNumber) or (issubclass(kind, np.generic) and x.dtype.kind in "biufcV")


def is_array(x: Any) -> bool:
    return isinstance(x, (Tensor, np.ndarray)) or borrowing.has_memory(x)


def as_tree(args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[tuple[Any, ...], ...]:
    """A call's positional arguments, the names of the others, and those."""
    return args, tuple(keywords), tuple(keywords.values())


def _exactly(value: Any) -> Any:
    """Equal values that act differently, such as 100 and 100.0, or the two zeros, get different keys."""
    if type(value) is TracedNumber:
        value = value.specialise()
    if isinstance(value, (tuple, frozenset)):
        return type(value), (tuple if isinstance(value, tuple) else frozenset)(map(_exactly, value))
    return type(value), repr(value) if isinstance(value, (float, complex, np.generic)) else value


class Flat:
    """The `leaves` are arrays and numbers. `objects` are the containers that can change, and `fixed` is the rest."""

    __slots__ = ("_is_key", "_logs", "_pinned", "_places", "_unread", "fixed", "leaves", "objects", "outline")

    def __init__(
        self,
        tree: Any,
        pinned: Collection[int] = (),
        unread: Mapping[type, Mapping[str, str]] | None = None,
        known: Sequence[Any] | None = None,
        variables: Sequence[Any] = (),
    ) -> None:
        """What has its `id` in `pinned` is fixed. Results are given the `known` objects, and need no hashable outline.

        With `variables`, which may be anything, it is of a pair: the tree, and a tuple of those.
        """
        self.leaves: list[Any] = []
        self.fixed: list[Any] = []
        self._logs: set[int] = set()
        self.objects = list(known or ())
        self._places = {id(x): place for place, x in enumerate(known)} if known else {}
        self._pinned, self._unread, self._is_key = pinned, unread or {}, known is None
        self.outline = self._outline(tree, 0, False)
        if variables:
            self.outline = tuple, None, (self.outline, self._outline(tuple(variables), 0, True))

    def _outline(self, x: Any, depth: int, is_attribute: bool) -> Outline:
        kind = type(x)
        if self._pinned and id(x) in self._pinned:
            self.fixed.append(x)
            return Fixed, Fixed(x), None
        if kind in LEAVES and not (is_attribute and kind is np.ndarray and x.dtype.kind in "OSUT"):
            self.leaves.append(x)
            return None
        if depth > MOST_NESTED:
            pytree.require_shallow(depth)
        if kind is tuple:
            return kind, None, self._children(x, depth, is_attribute)
        category = kind_of(kind)
        if category is None:
            return self._other(x, depth, is_attribute)
        if category is not Kind.TUPLE:
            if (place := self._places.get(id(x))) is not None:
                if place in self._logs:  # it is read under this other name
                    raise UnreadAttribute
                return place
            self._note(x)
        if kind is list:
            return kind, None, self._children(x, depth, is_attribute)
        parts, unread = x if kind is dict else containers.items(x), self._unread.get(kind, _NOTHING)
        is_attribute = is_attribute or category is Kind.OBJECT
        children: Sequence[Outline]
        if unread:
            children = [
                self._left_out(y, unread[key], depth) if key in unread else self._outline(y, depth + 1, is_attribute)
                for key, y in parts.items()
            ]
        else:
            children = self._children(parts.values(), depth, is_attribute)
        keys = tuple(parts)
        if _SAME_IF_EQUAL.issuperset(map(type, keys)):
            return kind, keys, tuple(children)
        self.fixed += keys
        return (
            kind,
            tuple([x.specialise() if type(x) is TracedNumber else x for x in keys]),
            tuple(children),
            _exactly(keys),
        )

    def _children(self, parts: Collection[Any], depth: int, is_attribute: bool) -> tuple[Outline, ...]:
        if not self._pinned and _SURELY_LEAVES.issuperset(map(type, parts)):
            self.leaves += parts
            return (None,) * len(parts)
        return tuple([self._outline(child, depth + 1, is_attribute) for child in parts])

    def _left_out(self, x: Any, how: str, depth: int) -> Outline:
        if how is UNREAD:
            return how
        if id(x) in self._places and id(x) not in self._pinned:
            return self._places[id(x)]
        if kind_of(type(x)) is Kind.MAPPING and depth >= 0 and id(x) not in self._pinned:
            self._note(x)
            parts = containers.items(x)
            return type(x), tuple(parts), tuple([self._left_out(y, LOG, -1) for y in parts.values()])
        if type(x) is not list or id(x) in self._pinned:
            return self._outline(x, depth + 1, True)
        self._logs.add(self._note(x))
        return how

    def _note(self, x: Any) -> int:
        place = self._places[id(x)] = len(self.objects)
        self.objects.append(x)
        return place

    def _other(self, x: Any, depth: int, is_attribute: bool) -> Outline:
        if type(x) in _SAME_IF_EQUAL:
            return Fixed, x, None
        if type(x) is types.MethodType and kind_of(type(x.__self__)):
            return types.MethodType, None, self._outline((x.__func__, x.__self__), depth + 1, True)
        if type(x) is functools.partial and not vars(x):
            return functools.partial, None, self._outline((x.func, as_tree(x.args, x.keywords)), depth + 1, True)
        if type(x) is Unread:
            raise UnreadAttribute
        if (
            is_number(x)
            or type(x) is Ragged
            or (is_array(x) and not (is_attribute and isinstance(x, np.ndarray) and x.dtype.kind in "OSUT"))
        ):
            self.leaves.append(x)
            return None
        self.fixed.append(x)
        if type(x) is set and not self._is_key and id(x) not in self._places:
            return set, frozenset(x), None
        if not self._is_key or (is_attribute and not isinstance(x, Hashable)):
            return Fixed, Fixed(x), None
        if not isinstance(x, Hashable):
            raise TypeError(
                f"jit: an argument of type {type(x).__name__} is no tensor, array, scalar or container, and is not "
                "hashable; pass its parts in a tuple or a dict"
            )
        return Fixed, x, _exactly(x)


def build(outline: Outline, leaves: Iterator[Any], objects: list[Any]) -> Any:
    """The tree with other leaves. The containers that it makes join `objects`, in the order of a `Flat`'s."""
    if outline is None:
        return next(leaves)
    if type(outline) is int:
        return objects[outline]
    if type(outline) is str:
        objects += [Log()] * (outline is LOG)
        return objects[-1] if outline is LOG else Unread()
    kind, keys, parts = outline[:3]
    if kind is tuple:
        return tuple([next(leaves) if part is None else build(part, leaves, objects) for part in parts])
    if kind is types.MethodType:
        return kind(*build(parts, leaves, objects))
    if kind is functools.partial:
        function, (args, names, named) = build(parts, leaves, objects)
        return kind(function, *args, **dict(zip(names, named)))
    if kind is Fixed or kind is set:
        return set(keys) if kind is set else keys.value if type(keys) is Fixed else keys
    if kind_of(kind) is Kind.TUPLE:
        return containers.build(kind, keys, [build(part, leaves, objects) for part in parts])
    made: Any = kind() if kind is list or kind is dict else containers.empty(kind)
    objects.append(made)
    children = [next(leaves) if part is None else build(part, leaves, objects) for part in parts]
    if kind is list:
        made += children
    elif kind is dict:
        made.update(zip(keys, children))
    else:
        containers.fill(made, dict(zip(keys, children)))
    return made


def paths(outline: Outline) -> list[str]:
    """How each leaf is reached, such as "[0].weights"."""
    if outline is None:
        return [""]
    if type(outline) is not tuple or outline[0] in (Fixed, set):
        return []
    kind, keys, parts = outline[:3]
    if kind in (types.MethodType, functools.partial):
        return paths(parts)
    return [containers.step(kind, key) + path for key, x in zip(keys or range(len(parts)), parts) for path in paths(x)]
