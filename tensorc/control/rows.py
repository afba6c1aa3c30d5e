"""An array of which each round takes only its own row, in loops of its own too, as that row read and written back.

The inner loops then carry the row alone, and dependence analysis sees what it needs.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..ir import graph, views
from ..ir.builders import built_since, expand
from ..ir.extents import ALWAYS, positions_read
from ..ir.graph import Node
from ..ir.iteration import build_loop
from ..ir.partition import is_loop_result
from ..ir.walk import walk
from ..tensor import context
from ..tensor.linear import Linear, linear, proved
from .carrying import State


class _Shared(Exception):
    """A round may reach other rows."""


def by_rows(step: Node, states: Sequence[State], code: Node) -> tuple[list[State], Node]:
    """The same states and code. The arrays that are not taken by rows stay as they are."""
    states = list(states)
    for place, (array, _, _) in enumerate(states):
        roots = [*(x.result for x in states), code]
        is_carried = any(x.kind == "loop" for x in walk([roots[place]], stop=lambda x: x.kind not in ("put", "pick")))
        for axis in range(len(array.shape) * is_carried):
            try:
                *results, code = _Row(step, array, axis).replaced(roots, place)
            except _Shared:
                continue
            states = [x._replace(result=result) for x, result in zip(states, results)]
            break
    return states, code


class _Row:
    def __init__(self, step: Node, array: Node, axis: int) -> None:
        self._step, self._array, self._axis = step, array, axis
        self._shape = (*array.shape[:axis], *array.shape[axis + 1 :])
        self._row = context.placeholder(self._shape, array.dtype)
        self._position: Linear | None = None

    def replaced(self, roots: Sequence[Node], place: int) -> list[Node]:
        done, rows = self._rewritten(built_since([self._step], roots), {}, {self._array: self._row})
        if self._position is None or [x in rows for x in roots] != [n == place for n in range(len(roots))]:
            raise _Shared
        at = [views.positions(self._shape, axis) for axis in range(len(self._shape))]
        at.insert(self._axis, expand(proved(self._position.node()), (), self._shape))
        written = graph.put(self._array, rows[roots[place]], ALWAYS, at)
        found = [written if n == place else done[x] for n, x in enumerate(roots)]
        return list(graph.replace(found, {self._row: graph.gather(self._array, at, trusted=True)}))

    def _rewritten(
        self, nodes: Sequence[Node], done: dict[Node, Node], rows: dict[Node, Node]
    ) -> tuple[dict[Node, Node], dict[Node, Node]]:
        """`rows` has the row of each version of the array, and `done` all else."""
        carried: dict[Node, set[int]] = {}
        for node in (x for x in nodes if x not in rows and x not in done):
            if node.kind == "loop" and not rows.keys().isdisjoint(node.args):
                done[node], carried[node] = self._loop(node, done, rows)
            elif is_loop_result(node) and node.args[0] in carried:
                (rows if node.attr in carried[node.args[0]] else done)[node] = graph.pick(done[node.args[0]], node.attr)
            elif not rows.keys().isdisjoint(node.args[1:]):
                raise _Shared
            elif node.args and node.args[0] in rows:
                (rows if node.kind == "put" else done)[node] = self._access(node, rows[node.args[0]], done)
            else:
                done[node] = graph.rebuild(node, tuple(done.get(x, x) for x in node.args))
        return done, rows

    def _access(self, node: Node, row: Node, done: dict[Node, Node]) -> Node:
        given = node.args[3:] if node.kind == "put" else positions_read(node)
        if given is None or not self._shape:
            raise _Shared
        at = [done.get(x, x) for x in given]
        position = linear(at.pop(self._axis))
        self._position = self._position or position
        is_own = self._step in position.terms and all(
            x is self._step or (type(x) is Node and x.serial < self._step.serial and x is not self._array)
            for x in position.terms
        )
        is_inside = position.least() >= 0 and position.greatest() < self._array.shape[self._axis]
        if position != self._position or not (is_own and is_inside):
            raise _Shared
        if node.kind == "put":
            value, keep = (done.get(x, x) for x in node.args[1:3])
            found = graph.put(row, value, keep, at, node.attr)
        else:
            found = graph.gather(row, at, trusted=True)
        found.origin = found.origin or node.origin
        return found

    def _loop(self, node: Node, outer: dict[Node, Node], outer_rows: dict[Node, Node]) -> tuple[Node, set[int]]:
        """And the places of the states that are rows."""
        loop, given = node.attr, dict(zip(node.attr.captures, node.args[1:]))
        if loop.batch or None in loop.initial:
            raise _Shared
        done = {x: outer.get(y, y) for x, y in given.items() if y not in outer_rows}
        rows = {x: outer_rows[y] for x, y in given.items() if y in outer_rows}
        places = {place for place, x in enumerate(loop.initial) if x in rows}
        done[loop.step] = step = context.placeholder((), loop.step.dtype)
        for place, x in enumerate(loop.states):
            (rows if place in places else done)[x] = context.placeholder(
                self._shape if place in places else x.shape, x.dtype
            )
        self._rewritten(walk(loop.roots), done, rows)
        if places != {place for place, x in enumerate(loop.results) if x in rows}:
            raise _Shared
        states, initial, results = (
            [(done | rows)[x] for x in each] for each in (loop.states, loop.initial, loop.results)
        )
        count, condition = outer.get(node.args[0], node.args[0]), states[-1] if loop.conditional else None
        found = build_loop(count, step, states, initial, results, condition, loop.most)
        found.origin = node.origin
        return found, places
