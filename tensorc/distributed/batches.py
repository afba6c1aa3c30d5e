"""A function's batch over the ranks: its rows gathered, or its parts added up."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import tensorc as tc

from ..transforms.sharding import Sharded
from . import devices, pytrees, rows, sums, world

InAxes = int | None | Sequence[int | None]
_WIDER = {
    "bool": tc.int64,
    "float16": tc.float32,
    "bfloat16": tc.float32,
    "tfloat32": tc.float32,
    "float8_e4m3fn": tc.float32,
    "float8_e5m2": tc.float32,
}
"""What terms of these dtypes are added in."""


def split(function: Callable[..., Any], in_axes: InAxes = 0) -> Callable[..., Any]:
    """The same function, for which each rank computes its `share` of the batch, and then gets all the results.

    `function` is traced once, on the whole batch, and returns tensors that have the rows along their first axis. If a
    row may depend on another, that is a `ValueError`.
    `in_axes` says which axis of the arguments holds the rows, or None for what all rows share: one for all, or a tuple
    with one for each. Numbers and keyword arguments are always shared.

    >>> import tensorc as tc
    >>> from tensorc import distributed
    >>> distributed.split(tc.matmul, (0, None))(tc.asarray([[1, 2], [3, 4]]), tc.asarray([1, 10])).tolist()
    [21, 43]
    """
    label = _label("split", function)

    @functools.wraps(function, updated=())
    def gathering(*args: Any, **keywords: Any) -> Any:
        with world.call(), devices.working(_device_of((args, keywords))) as device:
            batch = _Batch(label, in_axes, args, keywords, device)
            taken, kept = rows.worked(batch.length)
            sharded, tree = batch.traced(function, adds=False)
            results = [x[:kept] for x in sharded.computed(taken, batch.parts(taken))]
            sharded.check_whole(batch.parts)
            return rows.gathered(batch.purpose(sharded), pytrees.refilled(tree, results))

    return gathering


def total(function: Callable[..., Any], in_axes: InAxes = 0, *, parts: int = 16) -> Callable[..., Any]:
    """The same function, for one that sums over its batch, as a loss and its gradient do. See `split` for `in_axes`.

    The batch is cut into so many `parts` however many ranks there are, and their sums are added in a fixed order.
    So `parts` decides the last bits, and no more ranks than that have work. What the function makes of its sums, such
    as a mean, is computed from their totals. Any other way of combining the rows is a `ValueError`.

    >>> import tensorc as tc
    >>> from tensorc import distributed
    >>> slope = tc.grad(lambda w, x: tc.sum(w * x))
    >>> distributed.total(slope, (None, 0))(tc.asarray(1.0), tc.arange(5.0)).item()
    10.0
    """
    label = _label("total", function)
    if not isinstance(parts, (int, np.integer)):
        raise TypeError(f"{label}: parts must be an integer, not {parts!r}")
    if parts < 1:
        raise ValueError(f"{label}: parts must be at least 1, not {parts}")

    @functools.wraps(function, updated=())
    def adding(*args: Any, **keywords: Any) -> Any:
        with world.call(), devices.working(_device_of((args, keywords))) as device:
            batch = _Batch(label, in_axes, args, keywords, device)
            count = max(min(int(parts), batch.length), 1)
            sharded, tree = batch.traced(function, adds=True)

            def terms(part: int) -> sums.Terms:
                taken = rows.piece(batch.length, count, part)
                return sharded.computed(taken, batch.parts(taken))

            first = rows.worked(count)[0].start
            model = terms(first)
            sharded.check_whole(batch.parts)
            own = sums.own_subtrees(count, lambda part: _widened(model if part == first else terms(part)))
            with world.together(f"{batch.purpose(sharded)} in {count} parts, with {pytrees.described(model)}"):
                totals = sums.summed(count, own, _widened(model))
            results = sharded.finished([x.astype(y.dtype) for x, y in zip(totals, model)])
            return pytrees.refilled(tree, tc.realize(results))

    return adding


class _Batch:
    """The arguments of one call. Only the rows that are asked for go to the device."""

    def __init__(self, label: str, in_axes: Any, args: Sequence[Any], keywords: dict[str, Any], device: Any) -> None:
        self.label, self.device = label, device
        self.axes = tuple(in_axes) if isinstance(in_axes, (tuple, list)) else (in_axes,) * len(args)
        if len(self.axes) != len(args):
            raise ValueError(f"{label}: in_axes has {len(self.axes)} entries, and the call has {len(args)} arguments")
        if not all(axis is None or isinstance(axis, (int, np.integer)) for axis in self.axes):
            raise TypeError(
                f"{label}: in_axes is an axis or None, or a tuple of one for each argument, not {in_axes!r}"
            )
        pairs = list(zip(args, self.axes))
        for place, (arg, axis) in enumerate(pairs):
            if axis is not None and _has_row_of_numbers(arg):
                raise TypeError(
                    f"{label}: argument {place} holds a sequence of Python numbers, which is not split; "
                    "make it an array, or to share it, put None in in_axes"
                )
        self.split = [(x, axis) for arg, axis in pairs if axis is not None for x in _arrays(arg)]
        lengths = {self._length(x, axis) for x, axis in self.split}
        if len(lengths) != 1:
            found = f"they have {' and '.join(map(str, sorted(lengths)))} rows" if lengths else "there is none"
            raise ValueError(f"{label}: the arrays that in_axes splits must have one length, and {found}")
        (self.length,) = lengths
        self.args = [self._placed(arg) if axis is None else arg for arg, axis in pairs]
        self.keywords, self.samples = self._placed(keywords), self.parts(slice(0, 1))

    def _length(self, x: Any, axis: int) -> int:
        if not -len(x.shape) <= axis < len(x.shape):
            raise ValueError(f"{self.label}: the shape {x.shape} has no axis {axis}; to share it, put None in in_axes")
        return int(x.shape[axis])

    def _placed(self, tree: Any, axis: int | None = None, taken: slice = slice(None)) -> Any:
        def placed(x: Any) -> Any:
            if axis is not None and _is_array(x):
                before = (slice(None),) * (axis % len(x.shape))
                x = x[(*before, taken) if before else taken]
            elif not isinstance(x, (tc.Tensor, np.ndarray)):
                return x
            return tc.realize(tc.realize(tc.asarray(x, device=self.device)).copy())

        try:
            return pytrees.mapped(placed, tree)
        except tc.TraceError:
            raise tc.TraceError(
                f"{self.label} sends values between processes, so it cannot be traced; put tc.jit, tc.grad or tc.vmap "
                "inside it, as in distributed.total(tc.grad(loss))"
            ) from None

    def parts(self, taken: slice) -> list[tc.Tensor]:
        """These rows of each array that is split."""
        return [self._placed(x, axis, taken) for x, axis in self.split]

    def purpose(self, sharded: Sharded) -> str:
        """What the ranks compare. Of the arrays that are split, the first row is the only one that all of them read."""
        values = sharded.checksum(self.samples) if world.size() > 1 else 0
        return f"{self.label} on {self.length} rows, with the values {values:08x}"

    def traced(self, function: Callable[..., Any], adds: bool) -> tuple[Sharded, Any]:
        """The function on the whole batch, and the structure of its results."""
        returned = []

        def call(batched: list[tc.Tensor]) -> list[tc.Tensor]:
            remaining = iter(batched)
            args = [
                arg if axis is None else pytrees.mapped(lambda x: next(remaining) if _is_array(x) else x, arg)
                for arg, axis in zip(self.args, self.axes)
            ]
            given = [(x, x.node) for x in pytrees.leaves((args, self.keywords)) if isinstance(x, tc.Tensor)]
            returned.append(pytrees.mapped(tc.asarray, function(*args, **self.keywords)))
            if any(x.node is not node for x, node in given):
                raise ValueError(
                    f"{self.label}: the function writes into an argument, of which each rank has its own part or "
                    "copy; write into x.copy(), and return that"
                )
            return pytrees.leaves(returned)

        forms = [(tuple(x.shape), first.dtype, axis % first.ndim) for (x, axis), first in zip(self.split, self.samples)]
        return Sharded(self.label, call, forms, self.device, adds), returned[0]


def _label(name: str, function: Any) -> str:
    if not callable(function):
        raise TypeError(f"{name} takes a function, not {type(function).__name__}")
    return f"{name} of {getattr(function, '__name__', type(function).__name__)}"


def _is_array(x: Any) -> bool:
    """Another library's counts too, or every rank would take all its rows."""
    return isinstance(x, (tc.Tensor, np.ndarray)) or (hasattr(x, "__getitem__") and bool(getattr(x, "shape", ())))


def _has_row_of_numbers(tree: Any) -> bool:
    if not isinstance(tree, (dict, list, tuple)):
        return isinstance(tree, range)
    if type(tree) in (list, tuple) and tree and all(isinstance(x, (numbers.Number, np.bool_)) for x in tree):
        return True
    return any(map(_has_row_of_numbers, tree.values() if isinstance(tree, dict) else tree))


def _arrays(tree: Any) -> list[Any]:
    return list(filter(_is_array, pytrees.leaves(tree)))


def _device_of(tree: Any) -> Any:
    return devices.like(next((x.device for x in pytrees.leaves(tree) if isinstance(x, tc.Tensor)), None))


def _widened(tree: Any) -> sums.Terms:
    return [x.astype(_WIDER[x.dtype.name]) if x.dtype.name in _WIDER else x for x in pytrees.leaves(tree)]
