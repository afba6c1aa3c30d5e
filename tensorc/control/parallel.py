"""The rounds of a loop as one more axis of its operations, where no round needs what another has computed.

Each state must be one of these: an array whose writes no later round meets; a variable that is only accumulated into,
or that only counts; or one that no round reads.
"""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import NamedTuple

from ..ir import graph, views
from ..ir.batching import Batch
from ..ir.builders import built_since
from ..ir.dtypes import int64
from ..ir.extents import ALWAYS, both, conjuncts, positions_read, ragged_nodes, unmarked
from ..ir.graph import Node
from ..ir.iteration import begun_if
from ..ir.partition import SHORT, reduced_length
from ..ir.walk import walk
from ..tensor import context
from ..tensor.checks import PASSED
from ..tensor.linear import linear, number
from ..transforms import markers
from ..transforms.nodes import derived_from
from .accumulation import Accumulation, accumulation
from .carrying import State
from .conditions import either, selected
from .dependence import Access, Dependence
from .regions import substituted
from .strides import as_two_runs, simplest_read, with_views

_MOST_BYTES = 1 << 27
"""What the rounds may need to store together, beyond what their states take."""
_SPARSENESS = 32
"""How many times its true length an irregular axis is taken to have room for. A gradient would fill all of that."""


class _Serial(Exception):
    """The rounds depend on each other, or may."""


class _Write(NamedTuple):
    value: Node
    keep: Node
    positions: tuple[Node, ...]
    access: Access
    unique: bool


def as_axis(step: Node, count: Node | None, bound: int, states: Sequence[State], code: Node) -> list[Node] | None:
    """The last states and then the code, or None. Without a `count`, all the `bound` rounds are taken."""
    try:
        return _Rounds(step, count, bound, states, code).finish()
    except _Serial:
        return None


class _Rounds:
    def __init__(self, step: Node, count: Node | None, bound: int, states: Sequence[State], code: Node) -> None:
        self._step, self._count, self._bound, self._states = step, count, bound, states
        self._variables = {x.placeholder: x for x in states}
        self._code = code
        self._writes: dict[Node, list[_Write]] = {}
        self._same: dict[Node, Node] = {}
        """The reads of promoted elements, and their variables."""
        self._count_on()
        nodes = self._nodes()
        changing = derived_from(
            {step, *(x.placeholder for x in self._variables.values() if x.result is not x.placeholder)}, nodes
        )
        self._test, self._changing = Dependence(step, bound, changing), changing
        self._reads: dict[Node, dict[Node, Access]] = collections.defaultdict(dict)
        self._promoted: dict[Node, list[tuple[_Write, Node]]] = collections.defaultdict(list)
        self._forward(nodes)
        changing |= derived_from(changing, self._nodes())

    def _nodes(self) -> list[Node]:
        written = [y for each in self._writes.values() for x in each for y in (*x[:2], *x.positions)]
        return built_since([self._step], [self._code, *(x.result for x in self._variables.values()), *written])

    def _substitute(self, values: dict[Node, Node]) -> None:
        def replaced(*nodes: Node) -> list[Node]:
            return substituted(nodes, values, self._step.serial)

        self._code, *results = replaced(self._code, *(x.result for x in self._variables.values()))
        self._variables = {x.placeholder: x._replace(result=y) for x, y in zip(self._variables.values(), results)}
        for each in self._writes.values():
            for place, x in enumerate(each):
                value, keep, *positions = replaced(x.value, x.keep, *x.positions)
                each[place] = x._replace(value=value, keep=keep, positions=tuple(positions))

    def _count_on(self) -> None:
        """An integer that grows by the same in each round follows from the step."""
        self._counters: dict[Node, Node] = {}
        known = {}
        for state, initial, result in self._states:
            stride = (linear(result) - linear(state)).value if state.dtype is int64 and not state.shape else None
            if result is state:
                known[state] = self._counters[state] = initial
            elif stride is not None:
                taken = (
                    number(self._bound) if self._count is None else graph.elementwise("maximum", self._count, number(0))
                )
                known[state], self._counters[state] = (
                    (linear(initial) + linear(x) * stride).node() for x in (self._step, taken)
                )
        self._variables = {state: x for state, x in self._variables.items() if state not in known}
        self._substitute(known)

    def _forward(self, nodes: Sequence[Node]) -> None:
        """Let each read of an array take what the round has written there, or else what was there at its start."""
        versions: dict[Node, tuple[Node, int]] = {}
        for state, _, result in self._variables.values():
            chain = [result]
            while chain[-1].kind == "put":
                chain.append(chain[-1].args[0])
            if chain[-1] is state and not versions.keys() & set(chain):
                versions |= {x: (state, length) for length, x in enumerate(reversed(chain))}
        writes: dict[Node, list[_Write]] = {state: [] for state, _ in versions.values()}
        done: dict[Node, Node] = {}
        for node in nodes:
            args = tuple(done.get(x, x) for x in node.args) if node.serial > self._step.serial else node.args
            if any(x in versions for x in node.args[1:]):
                raise _Serial
            if node in versions and node.args:
                write = _Write(args[1], args[2], args[3:], Access.at(args[3:]), node.attr.unique)
                writes[versions[node][0]].append(write)
            elif node.args[:1] and node.args[0] in versions:
                state, length = versions[node.args[0]]
                done[node] = self._read(graph.rebuild(node, (state, *args[1:])), writes[state][:length])
            else:
                done[node] = graph.rebuild(node, args)
        variables = [x for x in self._variables.values() if x.placeholder not in writes]
        if any(x.result in versions for x in variables):
            raise _Serial
        self._arrays = {state: self._variables[state].initial for state in writes}
        self._variables = {x.placeholder: x._replace(result=done[x.result]) for x in variables}
        self._code, self._writes = done[self._code], {state: self._merged(each) for state, each in writes.items()}

    def _read(self, read: Node, writes: Sequence[_Write]) -> Node:
        if (positions := positions_read(read)) is None:
            raise _Serial
        access = Access.at(positions)
        for place, write in reversed(list(enumerate(writes))):
            if write.access == access and write.unique:
                is_sure = write.keep is ALWAYS
                return write.value if is_sure else selected(write.keep, write.value, self._read(read, writes[:place]))
            if not self._test.are_apart(write.access, access):
                raise _Serial
        self._reads[read.args[0]][read] = access
        return read

    def _merged(self, writes: list[_Write]) -> list[_Write]:
        """Writes to the same elements become one, if those between them leave these alone."""
        found: list[_Write] = []
        for write in writes:
            for place in reversed(range(len(found))):
                if found[place].access == write.access and write.unique and found[place].unique:
                    value, keep = selected(write.keep, write.value, found[place].value), found.pop(place).keep
                    write = write._replace(value=value, keep=either(keep, write.keep))
                    break
                if not self._test.are_apart(found[place].access, write.access):
                    break
            found.append(write)
        return found

    def _promote(self, array: Node) -> None:
        """Scalar replacement: the elements that every round writes are a variable."""
        test, writes = self._test, self._writes[array]
        for write in [x for x in writes if test.is_fixed(x.access)]:
            others = [x for x in (*self._reads[array].values(), *(y.access for y in writes)) if x != write.access]
            if not write.unique or sum(x.access == write.access for x in writes) > 1:
                raise _Serial
            if not all(test.are_apart(write.access, x) for x in others) or not self._changing.isdisjoint(
                write.positions
            ):
                raise _Serial
            (write,) = [x for x in writes if x.access == write.access]
            writes.remove(write)
            state = context.placeholder(write.value.shape, write.value.dtype)
            fixed, moving = ([x for x in conjuncts(write.keep) if (x in self._changing) == y] for y in (False, True))
            initial = simplest_read(self._arrays[array], write.positions)
            self._variables[state] = State(state, initial, selected(both(*moving), write.value, state))
            self._promoted[array].append((write._replace(keep=both(*fixed)), state))
            same = [read for read, access in self._reads[array].items() if access == write.access]
            self._same |= dict.fromkeys(same, state)
            self._reads[array] = {read: x for read, x in self._reads[array].items() if read not in same}

    def finish(self) -> list[Node]:
        for array in self._arrays:
            self._promote(array)
        self._substitute(self._same)
        for array, writes in self._writes.items():
            met = [*(x.access for x in writes), *self._reads[array].values()]
            for place, write in enumerate(writes):
                if not all(self._test.is_clear_of(write.access, x) for x in met[: place + 1] + met[len(writes) :]):
                    raise _Serial
        self._substitute(self._arrays)
        self._substitute({x: runs for x in self._nodes() if (runs := as_two_runs(x, self._step))})
        sums = self._accumulations()
        if self._count is not None:
            self._begin_loops_if(graph.elementwise("below", self._step, self._count))
            sums = self._accumulations()
        return self._batched(sums)

    def _begin_loops_if(self, condition: Node) -> None:
        """A round past the last one has any numbers, on which a loop might never end."""
        done: dict[Node, Node] = {}
        for node in (nodes := self._nodes()):
            is_new = node.serial > self._step.serial
            done[node] = graph.rebuild(node, tuple(done[x] for x in node.args)) if is_new else node
            if node.kind == "loop" and is_new:
                done[node] = begun_if(done[node], condition)
                done[node].origin = node.origin
        self._substitute({x: done[x] for x in nodes if x.kind == "loop" and done[x] is not x})

    def _accumulations(self) -> dict[Node, Accumulation]:
        """Of the variables that rounds read. Nothing but its own accumulation may read one."""
        nodes, found = self._nodes(), {}
        for state, _, result in self._variables.values():
            derived = derived_from({state}, nodes)
            if result in derived:
                if (each := accumulation(state, result, derived)) is None:
                    raise _Serial
                found[state] = each
        if not self._variables.keys().isdisjoint(built_since([self._step], self._roots(found))):
            raise _Serial
        return found

    def _roots(self, sums: dict[Node, Accumulation]) -> list[Node]:
        own = [sums[state].term if state in sums else x.result for state, x in self._variables.items()]
        written = [y for each in self._writes.values() for x in each for y in (*x[:2], *x.positions)]
        return [self._code, *filter(None, own), *written]

    def _mask(self, shape: tuple[int, ...]) -> Node | None:
        return self._count and graph.elementwise("below", views.positions((self._bound, *shape), 0), self._count)

    def _batched(self, sums: dict[Node, Accumulation]) -> list[Node]:
        first, roots = graph.next_serial(), self._roots(sums)
        batch = Batch(self._bound, {self._step: views.positions((self._bound,), 0)}, roots)
        if _stored_bytes(batch, roots) > _MOST_BYTES + 2 * sum(x.initial.nbytes for x in self._states):
            raise _Serial
        last = dict(self._counters)
        for state, initial, result in self._variables.values():
            last[state] = self._total(batch, sums[state], initial) if state in sums else self._last(result, initial)
        for array, node in self._arrays.items():
            for write in self._writes[array]:
                shape = write.value.shape
                keep = both(self._mask(shape) or ALWAYS, batch.operand(write.keep, shape))
                at = list(map(batch.rows, write.positions))
                node = graph.put(node, batch.rows(write.value), keep, at, graph.Put(write.unique))
            for write, state in self._promoted[array]:
                node = graph.put(node, last[state], write.keep, write.positions)
            last[array] = node
        code = self._code
        if code is not PASSED:
            codes = selected(self._mask(()) or ALWAYS, batch.rows(code), PASSED)
            code = graph.reduce_with("minimum", "min", codes, (0,), PASSED.value.item())
        return with_views([*(last[x.placeholder] for x in self._states), code], first)

    def _total(self, batch: Batch, found: Accumulation, initial: Node) -> Node:
        if found.term is None:
            return initial
        return found.total(initial, batch.rows(unmarked(found.term)), self._mask(initial.shape))

    def _last(self, result: Node, initial: Node) -> Node:
        if self._count is None:
            return substituted([result], {self._step: number(self._bound - 1)}, self._step.serial)[0]
        step = graph.elementwise("maximum", graph.elementwise("subtract", self._count, number(1)), number(0))
        (found,) = substituted([result], {self._step: step}, self._step.serial)
        return selected(graph.elementwise("less", number(0), self._count), found, initial)


def _stored_bytes(batch: Batch, roots: Sequence[Node]) -> int:
    """Of what fusion may store: all but maps with one reader, short sums, and what runs to a true length."""
    nodes = [x for x in walk(roots, stop=lambda x: x not in batch.done) if x in batch.done]
    readers, ragged = collections.Counter(arg for x in nodes for arg in set(x.args)), ragged_nodes(nodes)

    def is_fused(x: Node) -> bool:
        if x.kind == "pick" and x.args[0].kind == "reduce":
            return reduced_length(x.args[0]) <= SHORT or not x.shape
        is_repeated = readers[x] < 2 or x in ragged or x.dtype.kind in "biu" or not x.shape
        return x.kind in ("view", "gather", "reduce", "loop", "scan", "input") or (x.kind == "map" and is_repeated)

    sparse = [x for x in nodes if ragged.get(x) and x.dtype.kind in "fc"]
    cotangents = _SPARSENESS * sum(batch.done[x].nbytes for x in sparse) if markers.may_be_differentiated(sparse) else 0
    return cotangents + sum(batch.done[x].nbytes for x in nodes if not is_fused(x))
