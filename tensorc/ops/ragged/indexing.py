"""Indexing inside a trace, where the bounds of slices, masks and the lengths of index arrays may be data."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from ...ir import graph, views
from ...ir.builders import any_of as either
from ...ir.builders import compare, size_node, where
from ...ir.dtypes import int64
from ...ir.extents import ALWAYS, both, guarded, needed
from ...ir.graph import Node
from ...tensor import context, intervals
from ...tensor.checks import checking
from ...tensor.linear import Linear, linear, proved
from ...tensor.numbers import known
from ...tensor.tensor import Tensor, view_on, wrap
from ...tensor.windows import Window
from .. import assignment, indexing, keys
from ..conversion import asarray, computed, is_scalar
from . import positions
from .array import (
    Extent,
    Extents,
    Place,
    Ragged,
    any_of,
    bound_of,
    common,
    extents_of,
    fitted,
    is_traced,
    made,
    mask_of,
    size_of,
)

Array = Tensor | Ragged


def select(x: Array, key: Any) -> Any:
    """x[key]."""
    parts = _parts(key)
    if not _needs_this(x, parts):
        return indexing.select(x, key)  # type: ignore[arg-type]
    if not any(map(_is_array, parts)):
        found = _view(computed(x) if type(x) is Tensor and is_scalar(x) else x, parts)
        return found if found.ndim or ... in parts else wrap(found.node, x.device)
    region, parts = _without_slices(x, parts)
    if (selection := _selection(region, parts)) is not None:
        return made(selection[0].padded(), selection[0].extents)
    source, at, extents = _fancy(region, parts)
    node = graph.gather(source.node, at, trusted=True) if at[0].size else graph.constant(0, x.dtype, at[0].shape)
    return made(wrap(node, x.device), extents)


def assign(x: Array, key: Any, value: Any) -> None:
    """x[key] = value."""
    parts = _parts(key)
    if not _needs_this(x, parts) and type(value) is not Ragged:
        return assignment.assign(x, key, value)  # type: ignore[arg-type]
    if not any(map(_is_array, parts)):
        return store(_view(x, parts), value)
    region, parts = _without_slices(x, parts)
    if (selection := _selection(region, parts)) is not None:
        chosen, whole = selection
        node = graph.elementwise("where", mask_of(chosen.extents), _laid_out(value, chosen), chosen.padded().node)
        return _overwrite(region, views.reshape(node, whole))
    source, at, extents = _fancy(region, parts)
    laid_out = _laid_out(value, Ragged(source, extents, ()))
    return _overwrite(region, positions.replaced(source.node, source.shape, laid_out, mask_of(extents), at, False))


def store(target: Array, value: Any) -> None:
    """target[...] = value."""
    if type(target) is not Ragged:
        is_ragged = type(value) is Ragged
        given = Tensor(_laid_out(value, Ragged(target, target.shape)), target.device) if is_ragged else value
        assignment.assign(target, ..., given)
    elif not (type(value) is Ragged and _is_same_view(target, value)):  # as after x[key] += 1
        target.assign(_laid_out(value, target))


def _is_same_view(a: Ragged, b: Ragged) -> bool:
    first, second = a.source._cell, b.source._cell
    is_same = (first.base or first) is (second.base or second) and first.layout == second.layout
    return is_same and (a.extents, a.places) == (b.extents, b.places)


def _overwrite(region: Array, node: Node) -> None:
    region.assign(node) if type(region) is Ragged else assignment.assign(region, ..., wrap(node, region.device))


def _laid_out(value: Any, target: Ragged) -> Node:
    if type(value) is not Ragged:
        value = asarray(value, target.dtype, device=target.device)
    while value.ndim > target.ndim and extents_of(value)[0] == 1:
        value = value[0]
    if value.ndim > target.ndim:
        raise ValueError(f"assignment: a value with {value.ndim} axes does not fit in {target.ndim}")
    padded = asarray(fitted("assignment", value, target.extents), target.dtype, device=target.device)
    return views.broadcast(padded.node, target.bounds)


def _parts(key: Any) -> list[Any]:
    given = key if isinstance(key, tuple) else (key,)
    found = iter(keys.parts(tuple(x for x in given if type(x) is not Ragged)))
    return [x if type(x) is Ragged else next(found) for x in given]


def _is_array(part: Any) -> bool:
    return type(part) is Ragged or keys.is_array(part)


def _is_mask(part: Any) -> bool:
    return _is_array(part) and part.dtype.kind == "b"


def _is_moving(part: Any) -> bool:
    return type(part) is slice and any(map(is_traced, (part.start, part.stop, part.step)))


def _needs_this(x: Array, parts: Sequence[Any]) -> bool:
    if type(x) is Ragged or any(type(y) is Ragged or _is_moving(y) or (_is_mask(y) and is_traced(y)) for y in parts):
        return True
    return not any(map(_is_array, parts)) and (context.is_captured() or _is_proved(x, parts))


def _is_proved(x: Tensor, parts: Sequence[Any]) -> bool:
    """Whether a basic index has counters of loops in it, whose bounds keep it in range, so that it needs no check."""
    if not context.in_loop_body.get() or not any(map(is_traced, parts)):
        return False
    data = [(positions.as_linear(y), x.shape[axis]) for y, axis in _spelt_out(x.ndim, parts) if type(y) is Tensor]
    return all(at.least() >= 0 and at.greatest() < size for at, size in data)


def _spelt_out(ndim: int, parts: Sequence[Any]) -> list[tuple[Any, int]]:
    """Each part and the axis at which it begins, with slices for the ellipsis and for the axes that are left."""

    def width(part: Any) -> int:
        return int(part.ndim) if _is_mask(part) else part is not None and part is not ...

    if (spare := ndim - sum(map(width, parts))) < 0:
        raise IndexError(f"too many indices: {ndim - spare} for a tensor with {ndim} axes")
    place = next((place for place, part in enumerate(parts) if part is ...), len(parts))
    whole = [*parts[:place], *[slice(None)] * spare, *parts[place + 1 :]]
    return list(zip(whole, itertools.accumulate(map(width, whole), initial=0)))


def _is_whole(part: Any) -> bool:
    return type(part) is slice and part.start is part.stop is part.step is None


def _view(x: Array, parts: Sequence[Any]) -> Any:
    """Of a basic index. It is an ordinary view wherever the bounds show that its shape is fixed."""
    spelt, whole = _spelt_out(x.ndim, parts), extents_of(x)
    indices = [(part, axis) for part, axis in spelt if part is not None and type(part) is not slice]
    axes = [axis for part, axis in indices if type(part) is Tensor or type(x) is Ragged]
    if type(x) is Tensor:
        x, spelt = _static_view(x, spelt)
    x = x if type(x) is Ragged else Ragged(x, x.shape)
    x = x.compacted([axis for part, axis in spelt if part is not None and not _is_whole(part)])
    extents: list[Extent | int] = []
    taken: dict[int, Place] = {}
    for part, axis in spelt:
        if part is None or _is_whole(part):
            taken |= {} if part is None else {axis: Place(axis=len(extents))}
            extents.append(1 if part is None else x.extents[axis])
        elif type(part) is slice:
            span = positions.span(part, size_of(x.extents[axis]), bound_of(x.extents[axis]), x.device)
            taken[axis] = Place(span.start, span.step, len(extents))
            extents.append(Extent.of(span.length, span.bound))
        else:
            message = f"an index is out of range for axis {axes.pop(0)} of {_shape(whole)}"
            if not bound_of(x.extents[axis]):
                raise IndexError(message)
            at, inside = positions.checked(positions.as_linear(part), size_of(x.extents[axis]), x.device, message)
            length = x.extents[axis]
            taken[axis] = Place(at, inside=both(inside, ALWAYS if isinstance(length, int) else _is_set(length)))
    places = [own if own.axis is None else _composed(own, taken[own.axis]) for own in x.places]
    found = Ragged(x.source, tuple(extents), places)
    return _as_tensor(found) if all(isinstance(n, int) for n in extents) else found


def _shape(extents: Extents) -> str:
    return f"shape {extents}" if all(isinstance(x, int) for x in extents) else "a tensor whose shape depends on data"


def _is_set(extent: Extent) -> Node:
    """What a proof about its length relies on."""
    return extent.length.args[0] if extent.length.op == "guarded" else ALWAYS


def _static_view(x: Tensor, spelt: Sequence[tuple[Any, int]]) -> tuple[Tensor, list[tuple[Any, int]]]:
    """Apply the parts that hold no tensor. It returns the others, for the axes of the view."""

    def is_data(part: Any) -> bool:
        return type(part) is Tensor or _is_moving(part)

    def fixed(part: Any) -> Any:
        return slice(*map(known, (part.start, part.stop, part.step))) if type(part) is slice else known(part)

    static = [slice(None) if is_data(part) else fixed(part) for part, _ in spelt]
    left = [part if is_data(part) else slice(None) for part, _ in spelt if is_data(part) or not keys.is_integer(part)]
    if not all(map(_is_whole, static)):
        x = _over(x, keys.basic(x, static).window(x))
    return x, list(zip(left, itertools.count()))


def _over(x: Tensor, window: Window) -> Tensor:
    base = x._cell.base or x._cell
    known = None if base.node is None else positions.read(window, base.node)
    if known is not None:
        known.origin = known.origin or context.user_line()
    return view_on(base, window, known)


def _composed(outer: Place, inner: Place) -> Place:
    def times(a: Linear, b: Linear) -> Linear:
        if a.value is not None or b.value is not None:
            return b * a.offset if a.value is not None else a * b.offset
        return linear(graph.elementwise("multiply", a.node(), b.node()))

    start, step = outer.start + times(outer.step, inner.start), times(outer.step, inner.step)
    return Place(start, step, inner.axis, both(outer.inside, inner.inside), outer.order)


def _as_tensor(x: Ragged) -> Tensor:
    """The view with fixed extents. One that no strides describe is a copy, which cannot be written."""
    layout, strides, shifts = x.source._cell.layout, [0] * x.ndim, list[tuple[Node, int]]()
    if any(place.order or place.step.value is None for place in x.places):
        copy = x.padded()
        return _over(copy, copy._cell.layout._replace(writeable=False))
    offset = layout.offset
    for place, stride, size in zip(x.places, layout.strides, x.source.shape) if 0 not in x.bounds else ():
        count, step = 1 if place.axis is None else x.bounds[place.axis], place.step.offset
        if count > 1:
            strides[place.axis or 0] += stride * step
        back = max(-step, 0) * (count - 1)  # so that a shift of zero is in range
        if place.start.value is not None and place.inside is ALWAYS:
            offset += stride * place.start.offset
            continue
        shift = proved((place.start - back).node(), place.inside)
        intervals.note(shift, 0, size - 1 - abs(step) * (count - 1))
        offset += stride * back
        shifts.append((shift, stride))
    changes: dict[str, Any] = {"shape": x.bounds, "strides": tuple(strides), "shifts": (*layout.shifts, *shifts)}
    return _over(x.source, layout._replace(offset=offset, **changes))


def _without_slices(x: Array, parts: Sequence[Any]) -> tuple[Array, list[Any]]:
    """Apply the slices and new axes of an index that has arrays. It returns the index that is left."""
    if any(_is_mask(part) and not part.ndim for part in parts):
        context.require_values(part.node for part in parts if _is_mask(part) and type(part) is Tensor)
        raise IndexError("a 0-d mask cannot stand beside a slice or an array whose length is data")
    spelt = [part for part, _ in _spelt_out(x.ndim, parts)]
    is_kept = [part is None or type(part) is slice for part in spelt]
    widths = [part.ndim if _is_mask(part) else 1 for part in spelt]
    first = [y for part, kept, n in zip(spelt, is_kept, widths) for y in ([part] if kept else [slice(None)] * n)]
    region = x if all(map(_is_whole, first)) else _view(x, first)
    return region, [slice(None) if kept else part for part, kept in zip(spelt, is_kept)]


def _selection(x: Array, parts: Sequence[Any]) -> tuple[Ragged, tuple[int, ...]] | None:
    """For an index that is one mask: the elements where they lie, with that mask's axes as one, and the shape of x."""
    picked = [(axis, part) for axis, part in enumerate(parts) if type(part) is not slice]
    if len(picked) != 1 or not _is_mask(mask := picked[0][1]):
        return None
    start, extents = picked[0][0], extents_of(x)
    covered = extents[start : start + mask.ndim]
    mask = mask if type(mask) is Ragged else asarray(mask, device=x.device)
    if all(isinstance(n, int) for n in (*covered, *extents_of(mask))):
        keys.check_mask(mask.shape, covered)  # type: ignore[arg-type]
    flags = _flags(fitted("x[mask]", mask, covered, broadcasts=False).node, covered)
    padded = x.padded() if type(x) is Ragged else x
    chosen = (*extents[:start], Extent.selecting(views.reshape(flags, (flags.size,))), *extents[start + mask.ndim :])
    rows = Tensor(views.reshape(padded.node, tuple(map(bound_of, chosen))), x.device)
    return Ragged(rows, chosen), padded.shape


def _flags(mask: Node, extents: Extents) -> Node:
    """A padded mask, which is false outside its extents. If it is dear, only what lies inside them is stored."""
    return both(needed(mask_of(extents, selections=False), mask), mask_of(extents))


def true_places(mask: Array) -> list[Any]:
    """`nonzero`: for each axis, the positions of the elements that hold."""
    mask = mask.compacted() if type(mask) is Ragged else mask
    flags = _flags((mask.padded() if type(mask) is Ragged else mask).node, extents_of(mask))
    extent = Extent.selecting(views.reshape(flags, (flags.size,)))
    places = [views.reshape(views.positions(flags.shape, axis), (flags.size,)) for axis in range(mask.ndim)]
    return [made(Tensor(x, mask.device), (extent,)) for x in places]


def _fancy(x: Array, parts: Sequence[Any]) -> tuple[Tensor, list[Node], Extents]:
    """The padded elements, the trusted positions there of those that an index of arrays takes, and their extents."""
    given = [y if type(y) in (Ragged, slice) else asarray(y, device=x.device) for y in parts]
    given = [z for y in given for z in (true_places(y) if _is_mask(y) else [y])]
    picked = [axis for axis, part in enumerate(given) if type(part) is not slice]
    if type(x) is Ragged and any(getattr(x.extents[axis], "flags", None) for axis in picked):
        x.extents, x.places = (compact := x.compacted(picked)).extents, compact.places
    block = common("indexing", [extents_of(given[axis]) for axis in picked])
    own, mask, shape = extents_of(x), mask_of(block), tuple(map(bound_of, block))
    source = x.padded() if type(x) is Ragged else x
    for axis in picked:
        if given[axis].dtype.kind not in "iu":
            raise IndexError(f"an index array holds integers, not {given[axis].dtype}")
        node = keys.as_positions(
            Tensor(graph.constant(0, int64, (1,)), x.device), 0, fitted("indexing", given[axis], block)
        ).node
        given[axis] = Tensor(_in_range(views.broadcast(node, shape), mask, own, axis, x), x.device)
        given[axis]._cell.is_array = True
    kept = [extent for axis, extent in enumerate(own) if axis not in picked]
    start = picked[0] if picked[-1] - picked[0] < len(picked) else 0
    extents = (*kept[:start], *block, *kept[start:])
    if not source.size:
        return source, [graph.constant(0, int64, tuple(map(bound_of, extents)))] * x.ndim, extents
    return source, keys.positions(source, given), extents


def _in_range(at: Node, mask: Node, extents: Extents, axis: int, x: Array) -> Node:
    size = size_node(n) if isinstance(n := extents[axis], int) else n.length
    low, high = intervals.interval(at)
    wrapped = at if low >= 0 else where(compare("less", at, 0), graph.elementwise("add", at, size), at)
    outside = either(compare("less", wrapped, 0), graph.elementwise("less_equal", size, wrapped))
    if not (isinstance(n, int) and -n <= low and high < n) and at.size:
        with checking(x.device) as checks:
            message = f"an index is out of range for axis {axis} of {_shape(extents)}"
            checks.add(any_of(where(mask, outside)), IndexError, message)
    return guarded(mask, where(outside, graph.constant(0, int64), wrapped))
