"""Store-to-load forwarding between the rounds of a loop: an element that the next round reads stays in a variable."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir import graph
from ..ir.builders import built_since
from ..ir.extents import ALWAYS, positions_read
from ..ir.graph import Node
from ..tensor import context
from ..tensor.linear import Linear, linear, number
from .carrying import State
from .conditions import selected
from .regions import substituted

_MOST_ELEMENTS = 4


class Forwarding:
    """The same loop with more `states`, and its `others` results. One that only writes fixed elements does so after."""

    def __init__(self, step: Node, states: Sequence[State], others: Sequence[Node]) -> None:
        self._step, self.states, self.others = step, list(states), list(others)
        self._sunk: list[tuple[int, Node, int]] = []
        """The place of an array, its put, and the place of that put's value."""
        for place in range(len(states)):
            if (put := self.states[place].result).kind == "put" and put.attr.unique:
                self._forward(place)

    def last(self, nodes: Sequence[Node], count: int) -> list[Node]:
        """The first `count` states, from all the loop's."""
        found = list(nodes[:count])
        for place, put, value in self._sunk:
            at = self._first(put.args[3:])
            found[place] = graph.put(self.states[place].initial, nodes[value], ALWAYS, at, put.attr)
        return found

    def _nodes(self) -> list[Node]:
        return built_since([self._step], [*(x.result for x in self.states), *self.others])

    def _first(self, positions: Sequence[Node]) -> list[Node]:
        return substituted(positions, {self._step: number(0)}, self._step.serial)

    def _forward(self, place: int) -> None:
        array, initial, put = self.states[place]
        before, value, keep, *written = put.args
        nodes, carried = self._nodes(), {x.placeholder for x in self.states}
        for node in nodes:
            if not carried.isdisjoint(node.args):
                carried.add(node)
        following = [self._earlier(linear(x)) for x in written]
        candidates = [x for x in nodes if x.args[:1] == (array,) and x.shape == value.shape]
        reads = [
            x
            for x in candidates
            if (at := positions_read(x)) and carried.isdisjoint(at) and [*map(self._now, map(linear, at))] == following
        ]
        if not reads or None in following or value.size > _MOST_ELEMENTS:
            return
        state, is_fixed = context.placeholder(value.shape, value.dtype), following == [*map(linear, written)]
        old = state if is_fixed and before is array else graph.gather(before, written, trusted=True)
        start = written if is_fixed and carried.isdisjoint(written) else positions_read(reads[0])
        first = graph.gather(initial, self._first(start or ()), trusted=True)
        self.states.append(State(state, first, selected(keep, value, old)))
        roots = substituted(
            [*(x.result for x in self.states), *self.others], dict.fromkeys(reads, state), self._step.serial
        )
        self.others = roots[len(self.states) :]
        self.states = [x._replace(result=result) for x, result in zip(self.states, roots)]
        if is_fixed and carried.isdisjoint(written):
            self._sink(place)

    def _sink(self, place: int) -> None:
        """If no round has written it, the element is given back what it had."""
        array, _, put = self.states[place]
        users = [x for x in self._nodes() if array in x.args or put in x.args]
        if users == [put] and [x.result for x in self.states].count(put) == 1 and put.args[0] is array:
            self._sunk.append((place, put, len(self.states) - 1))
            self.states[place] = self.states[place]._replace(result=array)

    def _now(self, form: Linear) -> Linear | None:
        """None unless the step is all that changes in it."""
        atoms = [x for x in form.terms if type(x) is Node and x is not self._step]
        changing = {self._step, *(x.placeholder for x in self.states)}
        is_plain = not any(isinstance(x, tuple) for x in form.terms)
        return form if is_plain and changing.isdisjoint(built_since([self._step], atoms)) else None

    def _earlier(self, form: Linear) -> Linear | None:
        """What a position was in the round before."""
        return self._now(form) and form - form.terms.get(self._step, 0)
