"""Cuts a graph of ATen operations into segments that tensorc compiles, between which PyTorch runs the rest.

Views and arithmetic on sizes are *free*: each side repeats those that it needs. So a view that is a result is made by
PyTorch, and has the base and the strides that autograd expects.
"""

from __future__ import annotations

import contextlib
import functools
import operator
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

import tensorc as tc

from .memory import inverse, order_of
from .running import Code, Runner
from .translation import draws, evaluate, example, from_line_of, hint, is_number, name_of, obstacle, tensors_in

_reported: set[str] = set()


def partition(module: Any, names: Mapping[str, str], options: Mapping[str, Any]) -> Callable[[list[Any]], Any]:
    """What runs the graph on a list of its inputs, which it empties. `names` are the user's for some of them."""
    module.graph.eliminate_dead_code()
    nodes = list(module.graph.nodes)
    obstacles = {node: obstacle(node) for node in nodes if node.op == "call_function"}
    free: set[Any] = set()
    for node, problem in obstacles.items():
        if problem is None and _is_free(node, free):
            free.add(node)
        elif problem and tensors_in(example(node)):
            _report(name_of(node.target), problem)

    outer = fx.Graph()
    outer.set_codegen(fx.graph._BoxedCodeGen())
    copies = {node: outer.placeholder(node.name) for node in nodes if node.op == "placeholder"}

    def outside(node: Any) -> Any:
        if node not in copies:
            copies[node] = outer.node_copy(node, outside)
        return copies[node]

    for device, members in _stages(obstacles, free):
        if device is None:
            for node in members:
                outside(node)
            continue
        segment = _Segment(members, free, device, names, options)
        results = outer.call_function(_as_function(segment), tuple(map(outside, segment.inputs)))
        copies |= {x: outer.call_function(operator.getitem, (results, n)) for n, x in enumerate(segment.outputs)}
    outside(nodes[-1])
    run: Callable[[list[Any]], Any] = fx.GraphModule(module, outer).forward
    return run


def _as_function(segment: _Segment) -> Callable[..., Any]:
    def kernels(*inputs: Any) -> Any:
        return segment.run(inputs)

    return kernels


def _report(name: str, problem: str) -> None:
    if name not in _reported:
        _reported.add(name)
        warnings.warn(f"tensorc leaves {name} to PyTorch, since {problem}", tc.PerformanceWarning, stacklevel=2)


def _is_free(node: Any, free: set[Any]) -> bool:
    if node.target is operator.getitem:
        return node.args[0] in free
    return is_number(example(node)) or bool(node.target.is_view)


def _stages(obstacles: Mapping[Any, str | None], free: set[Any]) -> list[tuple[Any, list[Any]]]:
    """Nodes by the device where tensorc computes them, or None for PyTorch's, which keep their order.

    Each joins the first stage that it can.
    """
    stages: list[tuple[Any, list[Any]]] = []
    places: dict[Any, int] = {}
    last_of_pytorch = 0
    for node, problem in obstacles.items():
        place = max([places.get(x, 0) for x in node.all_input_nodes], default=0)
        if node not in free:
            if node.target is not operator.getitem:
                device = None if problem else tensors_in(example(node))[0].device
                start = max(place, last_of_pytorch) if problem else place
                place = next((n for n in range(start, len(stages)) if stages[n][0] == device), len(stages))
                stages += [(device, [])] * (place == len(stages))
                last_of_pytorch = place if problem else last_of_pytorch
            stages[place][1].append(node)
        places[node] = place
    return stages


def _beyond(nodes: Iterable[Any], free: set[Any], step: Callable[[Any], Iterable[Any]]) -> set[Any]:
    """The neighbours of `nodes` by `step`, and in turn those of the free ones."""
    found: set[Any] = set()
    waiting = list(nodes)
    while waiting:
        new = set(step(waiting.pop())) - found
        found |= new
        waiting += new & free
    return found


class _Segment:
    """One tensorc program. It is traced apart for each value of its inputs that are sizes."""

    def __init__(
        self, members: Sequence[Any], free: set[Any], home: Any, names: Mapping[str, str], options: Mapping[str, Any]
    ) -> None:
        own, read = set(members), _beyond(members, free, lambda x: x.all_input_nodes)
        self._nodes = sorted(own | (read & free))
        self.inputs = sorted(read - own - free)
        self.outputs = [x for x in members if _beyond([x], free, lambda y: y.users) - own - free]
        self._home, self._options = home, options
        self._orders = [_order(example(x)) for x in self.outputs]
        self._is_size = [isinstance(example(x), (int, torch.SymInt, torch.SymBool)) for x in self.inputs]
        self._draws = any(map(draws, members))
        labels = [names.get(x.name, x.name) for x, is_size in zip(self.inputs, self._is_size) if not is_size]
        self._runner = functools.cache(lambda sizes: Runner(self._code(sizes), labels + ["seed"] * self._draws))

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        sizes = tuple([x for x, is_size in zip(inputs, self._is_size) if is_size])
        values = [x for x, is_size in zip(inputs, self._is_size) if not is_size]
        if self._draws:
            values.append(torch.randint(2**62, (), device=self._home))
        with tc.options(**self._options) if self._options else contextlib.nullcontext():
            results, _ = self._runner(sizes)(values, self._home, self._options.get("device"))
        return [x.permute(inverse(order)) if order else x for x, order in zip(results, self._orders)]

    def _code(self, sizes: Sequence[int]) -> Code:
        @tc.errstate(all="ignore")
        def model(*values: Any) -> Any:
            given = iter(values), iter(sizes)
            known: dict[Any, Any] = {x: next(given[is_size]) for x, is_size in zip(self.inputs, self._is_size)}
            key = tc.random.key(values[-1]) if self._draws else None
            for place, node in enumerate(self._nodes):
                own_key = tc.random.fold_in(key, place) if draws(node) else None
                known[node] = from_line_of(node)(evaluate, node, known, own_key)
            results = [known[x] for x in self.outputs]
            return [
                tc.permute_dims(x, order).copy() if order else x.copy() for x, order in zip(results, self._orders)
            ], None

        return model


def _order(x: Any) -> tuple[int, ...] | None:
    """The order of the axes in the memory that PyTorch would give `x`, or None if that is row-major."""
    order = order_of([hint(stride) for stride in x.stride()])
    long = [axis for axis in order if hint(x.shape[axis]) != 1]
    return None if long == sorted(long) else order
