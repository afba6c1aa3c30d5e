"""The values of Python's variables as nodes, in one form for all the paths or rounds that meet."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..ir import graph, views
from ..ir.builders import expand
from ..ir.dtypes import DType
from ..ir.extents import ALWAYS
from ..ir.graph import Node
from ..ir.index import Shape
from ..ops import mixed_integers
from ..ops.conversion import asarray, cast, require_room
from ..ops.ragged.array import Extent, Ragged, made
from ..runtime.device import Device
from ..tensor import intervals
from ..tensor.cells import Cell
from ..tensor.linear import number
from ..tensor.numbers import TracedNumber, known
from ..tensor.promotion import promote, type_of
from ..tensor.tensor import Tensor, as_array
from ..tracing import pytree
from ..tracing.state import MISSING
from . import aliases
from .conditions import NEVER

_RANKS = (bool, int, float, complex)


class Mismatch(Exception):
    """Two values have no common form. Its message describes both."""


class Unsure(NamedTuple):
    """What a variable holds if it is set on only some paths, or to things that have no common form."""

    value: Any
    is_set: Node
    label: str
    problem: str | None = None


class Form(NamedTuple):
    kind: DType | type
    shape: Shape = ()
    ragged: frozenset[int] = frozenset()
    """The axes whose lengths are data."""
    is_array: bool = False
    is_mixed: bool = False
    """It may be a Python int, though its dtype is narrow."""

    def __str__(self) -> str:
        if isinstance(self.kind, type):
            return f"a Python {self.kind.__name__}"
        sizes = [f"at most {n}" if axis in self.ragged else str(n) for axis, n in enumerate(self.shape)]
        return f"{self.kind} of shape ({', '.join(sizes)}{',' * (len(sizes) == 1)})"

    def nodes(self, leaf: Leaf | None, device: Device) -> list[Node]:
        """The elements, and then the lengths."""
        dtype = promote(self.kind) if isinstance(self.kind, type) else self.kind
        if leaf is None:
            return [graph.constant(0, dtype, self.shape), *[number(0)] * len(self.ragged)]
        if leaf.node is None:
            return [expand(asarray(known(leaf.value), dtype, device=device).node, (), self.shape)]
        if type(leaf.value) is Tensor and leaf.value._is_weak:
            require_room(leaf.value, dtype)
        node = views.window(cast(leaf.node, dtype), [range(n) for n in self.shape])
        return [node, *(leaf.lengths.get(axis) or number(leaf.node.shape[axis]) for axis in sorted(self.ragged))]

    def built(self, nodes: Iterator[Node], device: Device) -> Any:
        x = Tensor(next(nodes), device, isinstance(self.kind, type))
        if self.is_mixed:
            mixed_integers.mark(x.node)
        extents: list[Extent | int] = list(self.shape)
        for axis in sorted(self.ragged):
            intervals.note(length := next(nodes), 0, self.shape[axis])
            extents[axis] = Extent(graph.elementwise("irregular", length), self.shape[axis])
        return made(as_array(x) if self.is_array else x, extents)


class Leaf(NamedTuple):
    """An array, a number or anything else, as it is at one moment."""

    value: Any
    form: Form | None = None
    node: Node | None = None
    lengths: dict[int, Node] = {}  # noqa: RUF012
    sharing: aliases.Sharing = {}  # noqa: RUF012

    @classmethod
    def of(cls, x: Any, device: Device) -> Leaf:
        if type(x) is Ragged:
            compact, cell = x.compacted(), x.source._cell
            lengths = {axis: n.length for axis, n in enumerate(compact.extents) if not isinstance(n, int)}
            is_whole = cell.base is None and compact.places == Ragged(x.source, ()).places and x.bounds == cell.shape
            sharing = aliases.current().sharing(cell.base or cell, is_whole)
            return cls(x, Form(x.dtype, x.bounds, frozenset(lengths), True), compact.padded().node, lengths, sharing)
        if type(x) is Tensor:
            cell = x._cell
            is_array = bool(x.shape or cell.is_array or cell.base)
            sharing = aliases.current().sharing(cell.base or cell, cell.base is None) if is_array else {}
            return cls(
                x,
                Form(type_of(x), x.shape, is_array=is_array, is_mixed=mixed_integers.is_mixed(x)),
                x.node,
                {},
                sharing,
            )
        if type(x) is np.ndarray and x.dtype.kind in "biufc":
            return cls(x, Form((own := asarray(x, device=device)).dtype, x.shape, is_array=True), own.node)
        is_number = type(x) in (*_RANKS, TracedNumber) or (isinstance(x, np.generic) and x.dtype.kind in "biufc")
        return cls(x, Form(type_of(x))) if is_number else cls(x)

    def is_same(self, other: Leaf) -> bool:
        a, b = self.value, other.value
        is_value = type(a) is type(b) and (type(a) in (*_RANKS, str, bytes, range) or isinstance(a, np.generic))
        is_scalar = type(a) is type(b) is Tensor and self.form == other.form and not self.sharing
        return a is b or (is_value and repr(a) == repr(b)) or (is_scalar and self.node is other.node)

    @property
    def is_zero(self) -> bool:
        return type(self.value) in (int, float) and self.value == 0


class Snapshot(NamedTuple):
    """What a variable holds. One that is not set has no leaves, and nor has one with a `problem`."""

    leaves: list[Leaf]
    structure: pytree.Structure
    is_set: Node = ALWAYS
    problem: str | None = None

    @classmethod
    def of(cls, value: Any, device: Device) -> Snapshot:
        if value is MISSING or (type(value) is Unsure and value.problem):
            return cls([], None, NEVER, None if value is MISSING else value.problem)
        value, is_set = value[:2] if type(value) is Unsure else (value, ALWAYS)
        leaves, structure = pytree.flatten(value)
        return cls([Leaf.of(x, device) for x in leaves], structure, is_set)

    def __str__(self) -> str:
        if self.structure is None and self.leaves:
            return str(self.leaves[0].form or f"a {type(self.leaves[0].value).__name__}")
        return pytree.describe(pytree.unflatten(self.structure, [x.value for x in self.leaves]))


class Layout(NamedTuple):
    """The common form of some snapshots. A part that is the same in all of them stays the `Leaf` that it is."""

    parts: tuple[Form | Leaf, ...]
    structure: pytree.Structure
    is_sure: bool
    is_never_set: bool = False

    @classmethod
    def of(cls, first: Snapshot) -> Layout:
        return cls(tuple(first.leaves), first.structure, first.is_set is ALWAYS, first.is_set is NEVER)

    @property
    def key(self) -> Any:
        return [x if type(x) is Form else id(x) for x in self.parts], self.is_sure, self.is_never_set

    def joined(self, other: Snapshot, is_lenient: bool) -> Layout:
        """If it `is_lenient`, a zero joins an array as zeros, and arrays of two lengths have a length that is data."""
        if other.is_set is NEVER:
            parts = tuple(x.form if type(x) is Leaf and x.form and x.node else x for x in self.parts)
            return self._replace(parts=parts, is_sure=False)
        if self.is_never_set:
            return Layout(tuple(x.form or x for x in other.leaves), other.structure, False)
        if other.structure != self.structure:
            raise Mismatch
        parts = tuple(_joined(part, leaf, is_lenient) for part, leaf in zip(self.parts, other.leaves))
        return Layout(parts, self.structure, self.is_sure and other.is_set is ALWAYS)

    def forms(self) -> dict[int, Form]:
        return {place: x for place, x in enumerate(self.parts) if type(x) is Form}

    def nodes(self, value: Snapshot, device: Device) -> list[Node]:
        leaves: Sequence[Leaf | None] = value.leaves if value.is_set is not NEVER else [None] * len(self.parts)
        found = [x for place, form in self.forms().items() for x in form.nodes(leaves[place], device)]
        return found + [value.is_set] * (not self.is_sure and not self.is_never_set)

    def built(self, nodes: Iterator[Node], device: Device, label: str) -> tuple[Any, dict[int, Cell]]:
        """The value, and the cell of each new array in it."""
        if self.is_never_set:
            return MISSING, {}
        leaves = [x.built(nodes, device) if type(x) is Form else x.value for x in self.parts]  # type: ignore[union-attr]
        arrays = {place: leaves[place] for place, form in self.forms().items() if form.is_array}
        cells = {place: (x.source if type(x) is Ragged else x)._cell for place, x in arrays.items()}
        value, is_set = pytree.unflatten(self.structure, leaves), ALWAYS if self.is_sure else next(nodes)
        return value if is_set is ALWAYS else Unsure(value, is_set, label), cells


def _joined(part: Form | Leaf, leaf: Leaf, is_lenient: bool) -> Form | Leaf:
    if isinstance(part, Leaf) and part.is_same(leaf):
        return part
    a, b = part.form if isinstance(part, Leaf) else part, leaf.form
    if a is None or b is None:
        raise Mismatch
    if not (a.shape or b.shape):
        kind, first = _common_kind(a.kind, b.kind), part.value if isinstance(part, Leaf) else _any_of(part)
        is_mixed = a.is_mixed or any(mixed_integers.mixes(x, kind) for x in (first, leaf.value))
        return Form(kind, is_array=a.is_array and b.is_array, is_mixed=is_mixed)
    for array, other in ((a, leaf), (b, part)):
        is_zero = isinstance(other, Leaf) and other.is_zero and (is_lenient or other is leaf) and not array.ragged
        if is_zero and promote(array.kind, (b if array is a else a).kind) is array.kind:
            return array
    if a.kind is not b.kind or len(a.shape) != len(b.shape):
        raise Mismatch
    differing = {axis for axis, (m, n) in enumerate(zip(a.shape, b.shape)) if m != n}
    if not (is_lenient or differing <= a.ragged | b.ragged):
        raise Mismatch
    return Form(a.kind, tuple(map(max, a.shape, b.shape)), a.ragged | b.ragged | differing, True)


def _any_of(form: Form) -> Any:
    """A Python number of this form, if it is of those."""
    return form.kind(1) if isinstance(form.kind, type) else None


def _common_kind(a: DType | type, b: DType | type) -> DType | type:
    if isinstance(a, type) and isinstance(b, type):
        return max(a, b, key=_RANKS.index)
    return a if a is b else promote(a, b)
