"""`debug_print`. Traced code appends its values to a log, which is an ordinary tensor, and the host prints that.

A log is a row of 32-bit words. The first counts the others: for each line, its format's number and its values.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..ir import graph, index, views
from ..ir.dtypes import DType, float32, int32, int64, uint32, uint64
from ..ir.extents import ALWAYS, both, guarded
from ..ir.graph import Node, Origin
from ..ir.index import Shape
from ..ops.conversion import asarray
from ..ops.manipulation import concat, stack
from ..ops.ragged import positions
from ..ops.ragged.array import Ragged
from ..ops.scans import cumulative_sum
from ..runtime.device import Device
from ..runtime.devices import resolve
from ..tensor import context
from ..tensor.cells import Cell
from ..tensor.checks import Checks, checking
from ..tensor.linear import number
from ..tensor.numbers import TracedNumber
from ..tensor.tensor import Tensor, as_array
from .capacity import RecordFull, room

_ROOM, _ROOM_WITHIN = 1 << 16, 1 << 6
"""Words of a first try: for a whole call, and for one round or one row."""
_GROWTH = 4


class _Value(NamedTuple):
    shape: Shape
    dtype: DType
    is_ragged: bool
    """Then its lengths come first."""


_formats: list[tuple[str, dict[int | str, Any]]] = []
_numbers: dict[Hashable, int] = {}


def debug_print(text: str, /, *args: Any, **keywords: Any) -> None:
    """Print `text.format(*args, **keywords)`, with the elements that tensors have when this line runs.

    Under `jit`, `vmap` or `grad`, or in a loop's body, the lines come in order once the outermost call has run.

    >>> import tensorc as tc
    >>> @tc.jit
    ... def halve(x):
    ...     while x > 2:
    ...         x = x / 2
    ...         tc.debug_print("x is {:.1f}", x)
    >>> halve(tc.asarray(6.0))
    x is 3.0
    x is 1.5
    """
    if not isinstance(text, str):
        raise TypeError(f"debug_print takes a format string first, not {type(text).__name__}")
    given: dict[int | str, Any] = dict([*enumerate(args), *keywords.items()])
    if context.tracing.get() is None:
        return print(_formatted(text, {key: _on_host(x) for key, x in given.items()}))
    words: list[Tensor] = []
    for key, x in given.items():
        if type(x) is Ragged:
            x = x.compacted()
            words += [*(asarray(n, int32, device=x.device) for n in x.shape), x.padded()]
            given[key] = _Value(x.bounds, x.dtype, True)
        elif type(x) in (Tensor, TracedNumber):
            words.append(x := asarray(x))
            given[key] = _Value(x.shape, x.dtype, False)
    _formatted(text, {key: _decoded(x, iter(int, 1)) for key, x in given.items()})  # a bad format fails on its line
    place = _numbers.setdefault((text, repr(given)), len(_formats))
    _formats[place : place + 1] = [(text, given)]
    line = concat([Tensor(graph.constant(place, uint32, (1,)), resolve()), *map(_encoded, words)]).node
    log = _own_log()
    return log.write(_with_words(log.current(), line, ALWAYS, views.positions(line.shape, 0), number(line.size)))


def logged(checks: Checks) -> list[Node]:
    """The log of a trace, if it has one."""
    return [checks.log.current()] if checks.log and checks.log.current().args else []


def pass_on(logs: Sequence[Node], device: Device) -> None:
    """Hand the logs of an inner trace, which may have rows, to the trace around. If there is none, print them."""
    for log in logs:
        if context.tracing.get():
            _own_log().write(joined(_own_log().current(), log, device))
        else:
            show(Tensor(log, device))


def joined(log: Node, later: Node, device: Device) -> Node:
    rows = Tensor(later, device).reshape(-1, later.shape[-1])
    counts, words = rows[:, :1].astype(int64), rows[:, 1:].node
    at, ends = views.positions(words.shape, 1), cumulative_sum(counts, axis=0)
    keep, starts = graph.elementwise("below", at, views.broadcast(counts.node, at.shape)), (ends - counts).node
    return _with_words(
        log, words, keep, graph.elementwise("add", at, views.broadcast(starts, at.shape)), counts.sum().node
    )


def show(log: Tensor) -> None:
    for row in log.numpy().reshape(-1, log.shape[-1]):
        words = iter(row[1 : 1 + row[0]].tolist())
        for place in words:
            text, given = _formats[place]
            print(_formatted(text, {key: _decoded(x, words) for key, x in given.items()}))


def _on_host(x: Any) -> Any:
    return x.numpy()[()] if type(x) is Tensor else x


def _formatted(text: str, given: dict[int | str, Any]) -> str:
    args = [x for key, x in given.items() if isinstance(key, int)]
    return text.format(*args, **{key: x for key, x in given.items() if isinstance(key, str)})


def _stored(dtype: DType) -> DType:
    return dtype if dtype.dtype.itemsize >= 4 else float32 if dtype.kind == "f" else int32


def _encoded(x: Tensor) -> Tensor:
    """Its bits, low words first."""
    x = x.astype(_stored(x.dtype))
    x = stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x
    if x.dtype.bits == 32:
        return x.view(uint32).reshape(-1)
    return stack([x.view(uint64), x.view(uint64) >> 32], -1).astype(uint32).reshape(-1)


def _decoded(x: Any, words: Iterator[int]) -> Any:
    if type(x) is not _Value:
        return x
    key = tuple(slice(next(words)) for _ in x.shape if x.is_ragged)
    stored = _stored(x.dtype)
    bits = np.fromiter(words, np.uint32, math.prod(x.shape) * stored.dtype.itemsize // 4)
    return bits.view(stored.dtype).astype(x.dtype.dtype).reshape(x.shape)[key]


def _own_log() -> Cell:
    """That of the trace around. Python's own loops and branches write to it as to any other array."""
    scope = context.tracing.get()
    while scope is not None and scope.checks is None:
        scope = scope.outer
    assert scope is not None and scope.checks is not None
    if scope.checks.log is None:
        log = as_array(Tensor(empty(scope.outer is None and not context.in_loop_body.get()), resolve()))._cell
        log.serial, scope.checks.log = scope.first_serial, log
    return scope.checks.log


def empty(is_large: bool) -> Node:
    size = _ROOM if is_large else _ROOM_WITHIN
    while (grown := room(_kind(size))) is not None:
        size = grown
    return graph.constant(0, uint32, (size,))


def _kind(size: int) -> Origin:
    """When a log is full, all those of its size grow."""
    return Origin(__file__, size)


def _with_words(log: Node, words: Node, keep: Node, at: Node, added: Node) -> Node:
    """`at` counts from the end of the log."""
    first, one = [graph.iota(index.ZERO, ())], number(1)
    count, last = graph.cast(positions.taken(log, log.shape, first, ()), int64), number(log.size - 1)
    at = graph.elementwise("add", at, graph.elementwise("add", count, one))
    total = graph.elementwise("add", count, added)
    fits = graph.elementwise("less_equal", total, last)
    with checking(resolve()) as checks:
        full = functools.partial(RecordFull, _kind(log.size), _GROWTH * log.size)
        checks.add(graph.elementwise("bitwise_invert", fits), full, "debug_print has no room for its lines")
    keep = both(keep, views.broadcast(fits, at.shape))
    log = positions.replaced(log, log.shape, words, keep, [guarded(keep, at)])
    return positions.replaced(log, log.shape, graph.cast(total, uint32), fits, first)
