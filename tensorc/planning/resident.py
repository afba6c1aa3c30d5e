"""Writes a loop as one kernel. Its body is planned as for a device with one unit, and a row calls those kernels."""

from __future__ import annotations

import collections
import dataclasses
import functools
import math
from collections.abc import Sequence

from ..fusion.inline import scalar_variables
from ..ir import index
from ..ir.builders import beneath_reshapes
from ..ir.dtypes import int64
from ..ir.graph import Graph, Loop, Node
from ..ir.nest import FAULT, Array, Call, Kernel, Repeat, Sweep, Window, copy_kernel
from ..ir.scalar import Expr, constant, variable
from ..ir.target import Target
from ..ir.walk import walk
from ..passes.manager import PassManager
from .bufferize import Dispatch
from .loop_simplification import body_of
from .pipeline import make_dispatches

STEP, FIRST, END = (variable(name, int64) for name in ("step", "first_step", "end_step"))


def resident_dispatch(manager: PassManager, node: Node, sliced: bool = False) -> Dispatch:
    """Only a loop that lies in no other kernel is `sliced`."""
    dispatch, loop, count = Dispatch.of_loop(node), node.attr, node.args[0]
    reads, writes, scalars, _ = dispatch.binding
    wholes = {x: Array(f"x{place}", x.dtype, x.size) for place, x in enumerate(reads)}
    wholes |= {x: Array(f"out{place}", x.dtype, x.size, written=True) for place, x in enumerate(writes)}
    numbers = {x: scalar_variables(f"scalar{place}", x.dtype) for place, x in enumerate(scalars)}
    body, row = body_of(loop, node.args[1:]), index.position("replica", math.prod(loop.batch))
    row_of = _Row(PassManager(_one_unit(manager.target), manager.options, manager.decisions))
    row_of.scalars[body.step] = (STEP,)
    captures = []
    for parameter, value in zip(body.captures, node.args[1:]):
        if parameter.kind == "scalar":
            row_of.scalars[parameter] = numbers[beneath_reshapes(value)]
        else:
            start = _own_row(row, loop, value) * parameter.size
            captures.append(Window(row_of.array(parameter, "given"), wholes[beneath_reshapes(value)], start))
    states = [Window(row_of.array(x, "state"), wholes[pick], row * x.size) for x, pick in zip(body.states, writes)]
    begun = {state: x for state, x in zip(body.states, body.initial) if x is not None}
    setup, steps = (
        row_of.calls(begun, in_place=False),
        row_of.calls(dict(zip(body.states, body.results)), in_place=True, rotates=loop.most != 1),
    )
    stop = None if loop.conditional else numbers[count][0] if count in numbers else constant(count.value, int64)
    records = frozenset(row_of.arrays[x] for x in body.states if x not in begun)
    bounds: tuple[Expr | None, Expr | None] = (FIRST, END) if sliced else (None, stop)
    repeat = Repeat(STEP, *bounds, tuple(captures), tuple(states), records, setup, steps, loop.conditional, loop.most)
    operations = tuple(op for call in steps for op in call.kernel.operations if op != "copy")
    kernel = Kernel(
        name=_name(steps),
        operations=("loop", *operations),
        arrays=(*wholes.values(), *[FAULT] * any(FAULT in call.arrays for call in repeat.calls)),
        scalars=(*(x for parts in numbers.values() for x in parts), *(FIRST, END) * sliced),
        axes=() if row is index.ZERO else (row,),
        stages=(repeat,),
    )
    return dispatch._replace(kernel=kernel, donations=() if sliced else _donations(node, writes))


def _one_unit(target: Target) -> Target:
    features = target.capabilities.features - {"forward_progress"}
    changes = {"units": 1, "features": features, "matrix_instructions": (), "max_buffers": 1024}
    return Target(target.name, dataclasses.replace(target.capabilities, **changes), "team")  # type: ignore[arg-type]


def _own_row(row: Expr, loop: Loop, value: Node) -> Expr:
    """Which row of a captured value this row of the batch takes."""
    lead = value.shape[: len(loop.batch)]
    return index.flatten([index.ZERO if n == 1 else i for i, n in zip(index.unflatten(row, loop.batch), lead)], lead)


def _donations(node: Node, picks: Sequence[Node]) -> tuple[tuple[Node, Node], ...]:
    """The captured values that are only the start of a state."""
    loop, values = node.attr, dict(zip(node.attr.captures, map(beneath_reshapes, node.args[1:])))
    starts = [x and beneath_reshapes(x) for x in loop.initial]
    used = set(walk([*loop.results, *(x for x, start in zip(loop.initial, starts) if x and start not in values)]))
    times = collections.Counter([values[x] for x in (*starts, *used) if x in values])
    found = [(values[start], pick) for start, pick in zip(starts, picks) if start in values]
    return tuple((value, pick) for value, pick in found if times[value] == 1 and value.size == pick.size > 1)


def _name(calls: Sequence[Call]) -> str:
    costliest = max((call.kernel for call in calls), key=lambda kernel: len(kernel.exprs), default=None)
    return f"{costliest.name.rpartition('_')[0] if costliest else 'empty'}_loop"


class _Row:
    """The arrays and scalars of one row, by the nodes that they hold."""

    def __init__(self, manager: PassManager) -> None:
        self.manager = manager
        self.arrays: dict[Node, Array] = {}
        self.scalars: dict[Node, tuple[Expr, ...]] = {}
        self._names: collections.Counter[str] = collections.Counter()

    def array(self, node: Node, role: str | None = None) -> Array:
        if node not in self.arrays:
            self.arrays[node] = self._new(role or f"{_operation(node)}_stored", node)
        return self.arrays[node]

    def _new(self, role: str, like: Node) -> Array:
        self._names[role] += 1
        return Array(f"{role}{self._names[role] - 1}", like.dtype, like.size, written=True)

    def calls(self, following: dict[Node, Node], in_place: bool, rotates: bool = False) -> tuple[Call, ...]:
        """Calls that leave each state with its `following` value."""
        of_loop = functools.partial(resident_dispatch, self.manager)
        states = list(following)
        dispatches, results = make_dispatches(
            self.manager, Graph(tuple(following.values())), states * in_place, of_loop
        )
        before = dict(self.arrays)
        for state, result in zip(states, results):
            if result not in self.arrays and state not in results and _is_free_in_time(dispatches, state, result):
                self.arrays[result] = self.arrays[state]
        calls = [self._call(dispatch) for dispatch in dispatches]
        copies = {self.arrays[x]: self.array(result) for x, result in zip(states, results) if x.size}
        copies = {state: source for state, source in copies.items() if state is not source}
        uses = collections.Counter(copies.values())
        spent = {x for x in uses if uses[x] == 1 and (x in copies or x not in before.values())} if rotates else set()
        for target, source in copies.items():
            if source in copies:
                copies[target] = dataclasses.replace(source, name=f"next_{target.name}")
                calls.append(Call(copy_kernel(source), (source, copies[target]), moves=source in spent))
                spent.update([copies[target]] * (source in spent))
        self.arrays = before
        return (*calls, *(Call(copy_kernel(x), (x, state), moves=x in spent) for state, x in copies.items()))

    def _call(self, dispatch: Dispatch) -> Call:
        kernel, (reads, writes, scalars, _) = dispatch.kernel, dispatch.binding
        assert kernel is not None
        arrays = [self.array(node) for node in (*reads, *writes)] + [FAULT] * (FAULT in kernel.arrays)
        return Call(kernel, tuple(arrays), tuple(x for node in scalars for x in self.scalars[node]))


def _operation(node: Node) -> str:
    while node.op in ("pick", "view", "materialise", "cast") and node.args:
        node = node.args[0]
    return node.op


def _is_free_in_time(dispatches: Sequence[Dispatch], state: Node, result: Node) -> bool:
    """Whether `result` can be written over `state`: all that needs the old elements has them by then."""
    first = next((place for place, x in enumerate(dispatches) if result in x.binding.writes), None)
    if first is None or any(state in (*x.binding.reads, *x.binding.writes) for x in dispatches[first + 1 :]):
        return False
    kernel, (reads, writes, _, _) = dispatches[first].kernel, dispatches[first].binding
    if kernel is None or kernel.repeat or state in writes or state not in reads:
        return state not in (*reads, *writes)
    old, new = kernel.arrays[reads.index(state)], kernel.arrays[len(reads) + writes.index(result)]
    (stage,) = [stage for stage in kernel.stages if any(store.array == new for store in stage.stores)]
    later = walk((x for each in kernel.stages[kernel.stages.index(stage) + 1 :] for x in each.exprs), _is_result)
    in_step = len({at for array, at in kernel.every_access if array in (old, new)}) == 1
    is_last_read = not any(x.op == "load" and x.attr[0] == old for x in later)
    return in_step and is_last_read and (isinstance(stage, Sweep) or not kernel.sweeps)


def _is_result(x: Expr) -> bool:
    return x.op == "pick"
