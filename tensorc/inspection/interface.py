"""What a program takes and gives, with names: for some tensors, for a function's call, or for a plan that ran."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..control import flow
from ..control.calls import callee
from ..control.session import Lessons, Session
from ..ir.graph import Donated, Graph, Node, Origin, input_
from ..ops.conversion import array, asarray
from ..ops.operands import common_device
from ..planning.commands import Plan
from ..runtime.device import Device
from ..tensor import context
from ..tensor.checks import as_fault
from ..tensor.promotion import NUMBERS
from ..tensor.tensor import Tensor
from ..tracing import pytree
from ..tracing.arguments import Flat, as_tree, is_array, is_number, paths
from ..tracing.capture import Entangled, Traced
from ..tracing.environment import Environment
from ..tracing.inputs import Inputs
from ..tracing.results import Computed, Cut
from ..tracing.variants import donated
from .formulas import Parts, translate
from .naming import locals_of, variables
from .text import distinct, identifier


class Port(NamedTuple):
    """An array that goes in or comes out."""

    name: str
    label: str
    """How the user's code reaches it."""
    node: Node


class Number(NamedTuple):
    """A real number among a function's arguments, or one part of a complex one."""

    name: str
    label: str
    value: int | float
    is_fixed: bool


@dataclass(frozen=True)
class Interface:
    name: str
    graph: Graph
    device: Device
    inputs: list[Port]
    outputs: list[Port]
    values: dict[Node, Any]
    """A tensor for each input of the graph and a number for each scalar. Inputs that are no port are constants."""
    numbers: list[Number] = field(default_factory=list)
    formulas: dict[Node, Parts] = field(default_factory=dict)
    """The scalars that follow from `numbers`. The others keep their values."""
    conditions: list[str] = field(default_factory=list)
    donated: list[Port] = field(default_factory=list)
    """The inputs that a jitted call updates in place."""
    loops: dict[Origin, str] = field(default_factory=dict)
    """What became of each of Python's loops."""
    names: dict[Node, str] = field(default_factory=dict)
    """How the user's code reaches some of the graph's nodes."""

    def labels(self, plan: Plan) -> dict[Node, str]:
        """The same for the nodes of its plan, whose results passes have rewritten."""
        results = zip(plan.outputs, self.graph.outputs)
        found = {own: self.names[node] for own, node in results if node in self.names} | self.names
        return found | {own: self.names[node] for own, node in self.donations(plan).items()}

    def donations(self, plan: Plan) -> dict[Node, Node]:
        """The inputs that a plan has in the place of the donated ones, and those."""
        own, donated = [x for x in plan.parameters if type(x.attr) is Donated], {port.node for port in self.donated}
        return dict(zip(own, (x for x in self.graph.nodes() if x in donated)))


def of_tensors(results: Any) -> Interface:
    leaves, structure = pytree.flatten(results)
    graph, device = Graph(tuple(dict.fromkeys(x.node for x in leaves))), common_device("compile", leaves)
    values = _own_values(graph, device)
    inputs = sorted((node for node in values if node.kind == "input"), key=lambda node: node.serial)
    outputs = _result_ports(pytree.paths(structure), [x.node for x in leaves])
    names = {port.node: port.name for port in outputs} | _held(graph, values)
    return Interface("program", graph, device, _numbered("in", inputs, names), outputs, values, names=names)


def of_run(name: str, graph: Graph, parameters: Sequence[Node], values: Sequence[Any], device: Device) -> Interface:
    """`values` are what its runner was called with."""
    inputs, given = [node for node in parameters if node.kind == "input"], dict(zip(parameters, values))
    given |= {node: Tensor(input_(given[node], node.shape, node.dtype), device) for node in inputs}
    ports = _numbered("in", inputs, held := _held(graph, given))
    names = {port.node: port.name for port in ports} | held  # a role could be taken for one of a function's own names
    return Interface(name, graph, device, ports, _numbered("out", graph.outputs), given, names=names)


def of_call(function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]) -> Interface:
    """The arguments that it writes to are results too. Nothing else that it changes is part of the program."""

    def as_program(*args: Any, **keywords: Any) -> Any:
        results = callee(function, packages=True)(*args, **keywords)
        return pytree.map_leaves(lambda x: array(x) if is_array(x) or isinstance(x, NUMBERS) else x, results)

    flat = Flat(as_tree(args, keywords))
    labels = _labels(function, args, keywords, flat)
    given_inputs, traced, session = _trace(as_program, flat, Environment([function, *flat.fixed]))
    firsts = {source: place for place, source in reversed(given_inputs.leaf_places().items())}
    arrays = {place: flat.leaves[place] for place in sorted(firsts.values())}
    for place, (source, window) in given_inputs.links.items():
        if window is not None and place in arrays:
            arrays[place] = Tensor(given_inputs.sources[source].current(), given_inputs.device)
            labels[place] += ".base"
    numbers = {place: x for place, x in enumerate(flat.leaves) if is_number(x)}
    outputs = (*traced.outputs[:-1], as_fault(traced.outputs[-1])) if traced.errors else traced.outputs
    graph, placeholders = Graph(outputs), {place: node for node, place in traced.own.items()}

    wanted = [(labels[place], part) for place, x in numbers.items() for part in _parts(x)]
    names = _names("in", [*(labels[place] for place in arrays), *(label + part for label, part in wanted)])
    inputs = [Port(names[n], labels[place], placeholders[n]) for n, place in enumerate(arrays)]
    unused = iter(names[len(arrays) :])
    parts = [tuple(next(unused) for _ in _parts(x)) for x in numbers.values()]
    values, formulas, conditions = translate(traced.steps, list(numbers.values()), parts)
    slots = {node: place - len(arrays) for node, place in traced.own.items() if node.kind == "scalar"}

    given = {port.node: asarray(x, device=given_inputs.device) for port, x in zip(inputs, arrays.values())}
    returned = zip(paths(traced.outline), traced.results[traced.first_returned :])
    results = {path: traced.outputs[x.output] for path, x in returned if type(x) is Computed}
    for path, x in zip(paths(traced.outline), traced.results[traced.first_returned :]):
        if type(x) is Cut:
            lengths = {f"{path}.shape[{axis}]": traced.outputs[n] for axis, n in enumerate(x.lengths) if n is not None}
            results |= {path: traced.outputs[x.output], **lengths}
    written = [inputs[place] for place in traced.written]
    changed = zip(_names("new", [x.label for x in written]), written, traced.written.values())
    ports = [Port(name, port.label, traced.outputs[output]) for name, port, output in changed]
    returned_ports = _result_ports(list(results), list(results.values()))
    own_values = _own_values(graph, traced.device)
    labelled = {port.node: port.name for port in (*ports, *returned_ports)} | {x.node: x.label for x in inputs}
    by_name = {name: labels[place] for place, own in zip(numbers, parts) for name in own}
    spelled = {node: formulas[slot] or ("",) for node, slot in slots.items()}
    labelled |= {node: by_name[texts[0]] for node, texts in spelled.items() if texts[0] in by_name}
    return Interface(
        name=_name(function),
        graph=graph,
        device=traced.device,
        inputs=inputs,
        outputs=returned_ports + ports,
        values=own_values | given | {node: values[slot] for node, slot in slots.items()},
        numbers=[
            Number(name, labels[place] + part, value, formulas[slot] is None)
            for slot, (place, x) in enumerate(numbers.items())
            for name, (part, value) in zip(parts[slot], _parts(x).items())
        ],
        formulas={node: found for node, slot in slots.items() if (found := formulas[slot])},
        conditions=conditions,
        donated=[inputs[place] for place in donated(traced, given_inputs)],
        loops=session.notes,
        names=_held(graph, own_values, _closure(function)) | labelled,
    )


def _trace(function: Callable[..., Any], flat: Flat, environment: Environment) -> tuple[Inputs, Traced, Session]:
    """As under `jit`, views that are written to may be taken by their base, which is then the input."""
    by_base, lessons = set[int](), Lessons()
    while True:
        inputs, session = Inputs(flat.leaves, by_base, for_a_run=False), Session(lessons, flow)
        try:
            return inputs, Traced(function, flat, inputs, environment, session), session
        except Entangled as error:
            places = {place for place, source in inputs.leaf_places().items() if source in error.sources}
            if error.outside or places <= by_base:
                raise
            by_base |= places
        except Exception as error:
            if not session.learn_from(error):
                raise


def _own_values(graph: Graph, device: Device) -> dict[Node, Any]:
    leaves = [node for node in graph.nodes() if node.kind in ("input", "scalar")]
    return {x: Tensor(x, device) if x.kind == "input" else getattr(x.attr, "value", None) for x in leaves}


def _held(graph: Graph, values: Mapping[Node, Any], *scopes: Mapping[str, Any]) -> dict[Node, str]:
    """The variables that hold its nodes, in these scopes or where the user's code now stands."""
    frames = context.user_frames()[:1]
    found = variables(*scopes, *(scope for frame in frames for scope in (locals_of(frame), frame.f_globals)))
    keys = {node: values[node].node.attr if node.kind == "input" and node in values else node for node in graph.nodes()}
    return {node: found[key] for node, key in keys.items() if key in found}


def _closure(function: Callable[..., Any]) -> dict[str, Any]:
    """What its code reaches by name."""
    found: dict[str, Any] = {"self": function.__self__} if inspect.ismethod(function) else {}
    function = inspect.unwrap(function.__func__ if inspect.ismethod(function) else function)
    if not inspect.isfunction(function):
        return found or {"self": function}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # it has no value yet
            found[name] = cell.cell_contents
    scope = function.__globals__
    return found | {name: scope[name] for name in function.__code__.co_names if name in scope}


def _parts(number: Any) -> dict[str, int | float]:
    if isinstance(number, (complex, np.complexfloating)):
        return {".real": float(number.real), ".imag": float(number.imag)}
    return {"": int(number) if isinstance(number, (int, np.integer, np.bool_)) else float(number)}


def _name(function: Callable[..., Any]) -> str:
    function = inspect.unwrap(function)
    while isinstance(function, functools.partial):
        function = function.func
    name = str(getattr(function, "__name__", type(function).__name__))
    return "program" if name == "<lambda>" else name


def _labels(function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any], flat: Flat) -> list[str]:
    """For each leaf of the arguments: its parameter's name, and the way to it from there."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    names += [f"args[{place}]" for place in range(len(args))]
    (_, _, positional), _, (_, _, by_name) = flat.outline[2]
    return [name + path for name, part in (*zip(names, positional), *zip(keywords, by_name)) for path in paths(part)]


def _names(prefix: str, labels: Sequence[str]) -> list[str]:
    """The prefix keeps them apart from C's own words."""
    return distinct(f"{prefix}_{identifier(label)}".rstrip("_") for label in labels)


def _result_ports(paths: Sequence[str], nodes: Sequence[Node]) -> list[Port]:
    return [Port(name, f"result{path}", node) for name, path, node in zip(_names("out", paths), paths, nodes)]


def _numbered(prefix: str, nodes: Sequence[Node], labels: Mapping[Node, str] = {}) -> list[Port]:
    return [Port(f"{prefix}_{place}", labels.get(node, ""), node) for place, node in enumerate(nodes)]
