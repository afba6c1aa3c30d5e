"""A function that is traced once on a whole batch, and then computed for any of its rows."""

from __future__ import annotations

import functools
import weakref
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..control import flow
from ..control.session import Lessons, Session, capturing
from ..errors import TraceError
from ..ir import graph, views
from ..ir.dtypes import DType, int64
from ..ir.graph import Node, Parameter
from ..ir.index import Shape
from ..ir.rows import Rows, Span
from ..ir.sharding import CoupledRows, Role, Shard, Sum
from ..ir.walk import transform, walk
from ..runtime import execute
from ..runtime.device import Device
from ..tensor import context
from ..tensor.checks import PASSED, report
from ..tensor.tensor import Tensor
from ..tracing.trace import tracing
from .nodes import computed_from

_NAMES = {
    "update": "an assignment",
    "view": "a slice or reshape",
    "gather": "indexing",
    "scatter": "an assignment by index",
    "contract": "matmul",
}
_WAY_OUT = (
    "Return what each row gives (split) or adds (total), and combine the rows outside the call. "
    "For what cannot be traced, compute on x[distributed.share(len(x))] yourself, and distributed.gather the results"
)
_checksums: weakref.WeakKeyDictionary[Node, int] = weakref.WeakKeyDictionary()
"""Of inputs, so that weights which stay the same are read once."""


class Sharded:
    """`function` takes a tensor for each of `batched`, a shape, dtype and axis of rows, and returns a list of tensors.

    With `adds` its results come from sums over the rows, and otherwise they have the rows along their first axis.
    """

    def __init__(
        self,
        label: str,
        function: Callable[[list[Tensor]], Sequence[Tensor]],
        batched: Sequence[tuple[Shape, DType, int]],
        device: Device,
        adds: bool,
    ) -> None:
        self.label, self.device, self.length = label, device, batched[0][0][batched[0][2]]
        inputs = [context.placeholder(shape, dtype) for shape, dtype, _ in batched]
        try:
            with tracing(device) as checks, capturing(Session(Lessons(runs_all=True), flow)):
                outputs = [x.node for x in function([Tensor(x, device) for x in inputs])]
        except TraceError as error:
            error.add_note(f"{label} traces its function, to prove that the rows are independent. {_WAY_OUT}.")
            raise
        self.leaves = {x: _leaf(place, x.kind, x.shape, x.dtype) for place, x in enumerate(inputs)}
        """Each leaf's stand-in. They are the same in every call, and so is the graph of an unchanged function."""
        roots = [checks.code(), *outputs]
        self.code, *self.outputs = map(transform(roots, self._canonical).__getitem__, roots)
        self.errors = checks.errors
        rows = tuple((self.leaves.pop(x), Rows(axis)) for x, (_, _, axis) in zip(inputs, batched))
        context.require_values(self.leaves)
        self._shards = _shards(tuple(self.outputs), self.code, rows, self.length, adds)
        self._prepared: dict[tuple[Node, ...], execute.Prepared] = {}

    def _canonical(self, node: Node, args: tuple[Node, ...]) -> Node:
        if not node.size:
            return graph.constant(0, node.dtype, node.shape)
        if node.kind not in ("input", "scalar"):
            return graph.rebuild(node, args)
        if node not in self.leaves and self._is_arange(node):
            return views.reshape(views.positions((node.size,), 0), node.shape)
        return self.leaves.setdefault(node, _leaf(len(self.leaves), node.kind, node.shape, node.dtype))

    def _is_arange(self, leaf: Node) -> bool:
        """In x[np.arange(len(x)), labels], only the values show that each row reads its own."""
        if self.length < 2 or leaf.size % self.length or leaf.size not in leaf.shape or leaf.dtype is not int64:
            return False
        return not context.is_traced([leaf]) and np.array_equal(
            Tensor(leaf, self.device).numpy().ravel(), np.arange(leaf.size)
        )

    def computed(self, taken: slice, parts: Sequence[Tensor]) -> list[Tensor]:
        """The results for these rows, or their terms of the sums. `parts` are the arguments' rows, in memory."""
        try:
            inputs, outputs, code = self._shards.graph(Span(self.length, taken.start, taken.stop - taken.start))
        except CoupledRows as error:
            raise ValueError(f"{self.label}: {_explained(self.outputs, *error.args)}. {_WAY_OUT}") from None
        except ValueError as error:
            raise ValueError(f"{self.label}: {error}") from None
        distinct = tuple(dict.fromkeys(outputs if code is PASSED else [*outputs, code]))
        if not distinct:
            return []
        if distinct not in self._prepared:
            self._prepared[distinct] = execute.prepare(distinct, self.device)
        run, needed = self._prepared[distinct]
        values = {own: x for x, own in self.leaves.items()} | {x: part.node for x, part in zip(inputs, parts)}
        buffers = dict(zip(distinct, run([graph.leaf_value(values.get(leaf, leaf)) for leaf in needed])))
        nodes = {x: graph.input_(buffer, x.shape, x.dtype) for x, buffer in buffers.items()}
        report(nodes.get(code, PASSED), self.errors, self.device)
        return [Tensor(nodes[x], self.device) for x in outputs]

    def check_whole(self, parts: Callable[[slice], Sequence[Tensor]]) -> None:
        """Raise the errors that no span can tell by itself, such as `errstate`'s for a sum. That takes all the rows."""
        if not self._shards.are_checks_local:
            values = {own: x for x, own in self.leaves.items()}
            values |= {x: part.node for x, part in zip(self._shards.rows, parts(slice(None)))}
            report(graph.replace([self.code], values)[0], self.errors, self.device)

    def checksum(self, samples: Sequence[Tensor]) -> int:
        """Of all the values that the function shares among the rows, and of these."""
        leaves = [*self.leaves, *(x.node for x in samples)]
        for leaf in leaves:
            if leaf not in _checksums:
                _checksums[leaf] = zlib.crc32(Tensor(leaf, self.device).tobytes())
        constants = [x.attr for x in walk(self.outputs) if x.kind == "constant"]
        return zlib.crc32(repr([*map(_checksums.get, leaves), *constants]).encode())

    def finished(self, totals: Sequence[Tensor]) -> list[Tensor]:
        """The results, from the totals of all rows' terms."""
        values = {own: x for x, own in self.leaves.items()} | {x: y.node for x, y in zip(self._shards.sums, totals)}
        return [Tensor(x, self.device) for x in graph.replace(self.outputs, values)]


@functools.lru_cache(4096)
def _leaf(place: int, kind: str, shape: Shape, dtype: DType) -> Node:
    return graph.make(kind, (), Parameter(), shape, dtype)


class _Shards:
    """The graphs of a function's spans. It holds no array, and spans of one size share a graph where they can."""

    def __init__(
        self, outputs: tuple[Node, ...], code: Node, rows: tuple[tuple[Node, Role], ...], length: int, adds: bool
    ) -> None:
        self.code, self.are_checks_local = code, True
        self.outputs, self.rows, self.length, self.adds = outputs, dict(rows), length, adds
        self.sums: list[Node] = []
        self._graphs: dict[Any, tuple[list[Node], list[Node], Node]] = {}

    def graph(self, span: Span) -> tuple[list[Node], list[Node], Node]:
        """Its inputs, its outputs and the code of its checks."""
        if self.length < 2:  # there is one span, and no other row to depend on
            self.sums = list(self.outputs)
            self._require_rows([] if self.adds else [(x, None) for x in self.outputs])
            return list(self.rows), self.sums, self.code
        found = self._graphs.get(span.size) or self._graphs.get(span)
        if found is None:
            shard = Shard(span, self.rows, self.outputs, PASSED)
            outputs = self._terms(shard) if self.adds else self._results(shard)
            found = [shard.done[x] for x in self.rows], outputs, self._code(shard)
            self._graphs[span if shard.is_placed else span.size] = found
        return found

    def _code(self, shard: Shard) -> Node:
        try:
            shard.add([self.code])
        except CoupledRows:
            self.are_checks_local = False
        else:
            self.are_checks_local = shard.roles[self.code] is None
        return shard.done[self.code] if self.are_checks_local else PASSED

    def _results(self, shard: Shard) -> list[Node]:
        self._require_rows([(x, shard.roles[x]) for x in self.outputs])
        return [shard.as_role(x, Rows(0)) for x in self.outputs]

    def _require_rows(self, results: Sequence[tuple[Node, Role]]) -> None:
        for x, role in results:
            if x.shape[:1] != (self.length,) or role not in (None, Rows(0)):
                raise ValueError(
                    f"each result needs the rows along its first axis, and one of shape {x.shape} does not have them "
                    "there; to add over the batch, use distributed.total"
                )

    def _terms(self, shard: Shard) -> list[Node]:
        """Terms are added as early as can be, but for sums that are themselves added, which are sent as one."""
        for x in self.outputs:
            if isinstance(shard.roles[x], Rows):
                raise ValueError(
                    f"a result of shape {x.shape} has the rows, and is no sum over them; use distributed.split"
                )

        def is_sent(node: Node) -> bool:
            if node.op == "add" and node.dtype is node.dtype.accumulator:
                return all(shard.roles[x] is Sum.TERM for x in node.args)
            source = node.args[0] if node.kind == "pick" else node
            return any(isinstance(shard.roles[x], Rows) for x in source.args)

        self.sums = list(filter(is_sent, walk(self.outputs, stop=is_sent)))
        return [shard.as_role(x, Sum.TERM) for x in self.sums]


_shards = functools.lru_cache(16)(_Shards)


def _explained(outputs: Sequence[Node], node: Node, cause: str) -> str:
    """A node that is one step of an operation has no line, and takes that of the first to use it."""
    users = computed_from([node], outputs)
    origin = next((x.origin for x in sorted(users, key=lambda x: x.depth) if x.origin), None)
    return f"{_NAMES.get(node.kind, node.op)}{f' at {origin.file}:{origin.line}' if origin else ''} {cause}"
