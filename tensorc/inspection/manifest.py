"""A plan as plain data, which a program in any language can run. docs/kernels.md describes the format."""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, assert_never

from ..errors import TensorcError
from ..ir.dtypes import round_to
from ..ir.graph import Node
from ..ir.launch import Launch
from ..planning.commands import ENDLESS, CallCommand, CopyCommand, HostCommand, LaunchCommand, LoopCommand, Plan, Steps
from .interface import Interface, Port
from .sources import Located

FORMAT, VERSION = "tensorc.program", 1
ALIGNMENT = 64
_COMMON_FIELDS = {field.name for field in dataclasses.fields(Launch)}
Entry = dict[str, Any]
Places = dict[Node, Any]
"""The name of each array's buffer, and an entry for each part of each scalar."""


def describe(plan: Plan, interface: Interface, kernels: Sequence[Located], name: str) -> tuple[Entry, bytes]:
    """The manifest, and the bytes of its constants."""
    places: Places = {port.node: port.name for port in interface.inputs}
    used = {*plan.outputs, *(node for command in plan.commands for node in command.binding.reads)}
    constants: list[Entry] = []
    data = bytearray()
    for node, value in interface.values.items():
        if node.kind == "scalar":
            formulas = interface.formulas.get(node)
            places[node] = [{"formula": text} for text in formulas] if formulas else _scalar(node, value)
        elif node in used and node not in places:
            places[node] = f"constant_{len(constants)}"
            data += bytes(-len(data) % ALIGNMENT)
            constants.append({"name": places[node], **_layout(node), "offset": len(data)})
            data += value.numpy().tobytes()

    writer, results = _Writer(kernels), dict(zip(interface.graph.outputs, plan.outputs))
    steps: list[Entry] = []
    targets = {results[port.node]: port.name for port in reversed(interface.outputs)}
    held = dict(zip(interface.graph.outputs, writer.plan(plan, places, steps, targets)))
    steps += [
        _copy(port.name, held[port.node], port.node) for port in interface.outputs if held[port.node] != port.name
    ]
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "name": name,
        "target": plan.target.name,
        "inputs": list(map(_port, interface.inputs)),
        "numbers": [
            {"name": x.name, "label": x.label, "type": _type(x.value), **_number(x.value), "fixed": x.is_fixed}
            for x in interface.numbers
        ],
        "conditions": interface.conditions,
        "constants": constants,
        "outputs": list(map(_port, interface.outputs)),
        "buffers": [{"name": buffer, "bytes": nbytes} for buffer, nbytes in writer.sizes.items()],
        "fault": "fault" if "fault" in writer.sizes else None,
        "kernels": list(map(_kernel, kernels)),
        "steps": [_clear("fault", 4)] * ("fault" in writer.sizes) + steps,
    }
    return manifest, bytes(data)


class _Writer:
    """Lists the steps. A buffer is used again once its last reader has run."""

    def __init__(self, kernels: Iterable[Located]) -> None:
        self._launches = {each.command.kernel: each.dumped.launch for each in kernels}
        self.sizes: dict[str, int] = {}
        self._idle: collections.defaultdict[int, list[str]] = collections.defaultdict(list)
        self._loops = 0

    def _take(self, nbytes: int) -> str:
        name = self._idle[nbytes].pop() if self._idle[nbytes] else f"buffer_{len(self.sizes)}"
        self.sizes[name] = nbytes
        return name

    def _release(self, buffers: Iterable[str]) -> None:
        for name in dict.fromkeys(buffers):
            self._idle[self.sizes[name]].append(name)

    def plan(self, plan: Plan, given: Places, steps: list[Entry], targets: Mapping[Node, str] = {}) -> list[str]:
        """Add its steps, and return the buffers of its outputs. Kernels write straight into the `targets`."""
        places: Places = given | {node: _scalar(node, value) for node, value in plan.numbers.items()}
        others = {name for name in given.values() if isinstance(name, str)}
        for command, dead in plan.lifetimes():
            match command:
                case LaunchCommand(binding):
                    places |= {x: targets.get(x) or self._take(x.nbytes) for x in binding.writes if x not in places}
                    self._launch(command, places, steps)
                case LoopCommand(binding):
                    places.update(zip(binding.writes, self._loop(command, places, steps)))
                case CallCommand(binding):
                    places.update(zip(binding.writes, self._call(command, places, steps, targets)))
                case CopyCommand():
                    self._copy_on_write(command, places, steps)
                case HostCommand(callback=callback):
                    raise TensorcError(
                        f"a saved program runs without Python, and so cannot call the callback {callback.name}. "
                        "Write that step as a tc.custom_kernel, or save the parts before and after it"
                    )
                case _:
                    assert_never(command)
            names = [places.pop(node) for node in dead]
            self._release(name for name in names if name not in others and name not in places.values())
        return [places.get(x) or targets.get(x) or self._take(0) for x in plan.outputs]

    def _call(self, call: CallCommand, places: Places, steps: list[Entry], targets: Mapping[Node, str]) -> list[str]:
        callee = call.callee
        assert isinstance(callee, Plan)
        given = {own: places[node] for own, node in zip(callee.parameters, call.arguments)}
        own_targets = {own: targets[node] for own, node in zip(callee.outputs, call.binding.writes) if node in targets}
        return self.plan(callee, given, steps, own_targets)

    def _copy_on_write(self, command: CopyCommand, places: Places, steps: list[Entry]) -> None:
        (node,) = command.binding.reads
        if list(places.values()).count(source := places[node]) > 1:
            places[node] = self._take(node.nbytes)
            steps.append(_copy(places[node], source, node))

    def _launch(self, command: LaunchCommand, places: Places, steps: list[Entry]) -> None:
        launch = self._launches[command.kernel]
        buffers = [places[x] for x in (*command.binding.reads, *command.binding.writes)]
        if command.checks_indices:
            self.sizes["fault"] = 4
            buffers.append("fault")
        workspaces = [self._take(nbytes) for nbytes, _ in launch.workspaces]
        steps += [_clear(name, nbytes) for name, (nbytes, zeroed) in zip(workspaces, launch.workspaces) if zeroed]
        steps += [_clear(places[node], node.nbytes) for node in command.cleared]
        self._release(workspaces)
        scalars = [part for node in command.binding.scalars for part in places[node]]
        if command.steps:
            scalars += [_number(0), _count(command.steps, places) or _number(ENDLESS)]
        steps.append(
            {
                "do": "launch",
                "kernel": launch.name,
                "blocks": launch.blocks,
                "threads": launch.threads,
                "scratch_bytes": launch.scratch_bytes,
                "buffers": buffers + workspaces,
                "scalars": [{"type": dtype.name, **x} for dtype, x in zip(launch.scalars, scalars, strict=True)],
                "size_type": launch.size_dtype.name,
                "sizes": list(launch.sizes),
                "tensor_maps": [vars(each) | {"dtype": each.dtype.name} for each in launch.tensor_maps],
                "extras": {name: value for name, value in vars(launch).items() if name not in _COMMON_FIELDS},
            }
        )

    def _loop(self, loop: LoopCommand, places: Places, steps: list[Entry]) -> list[str]:
        """Returns the buffers of its last states."""
        body, counter = loop.body, f"step_{self._loops}"
        self._loops += 1
        given = {own: places[node] for own, node in zip(body.captures, loop.arguments)}
        begun = iter(self.plan(loop.setup, given, steps))
        states = [next(begun) if start else self._take(x.nbytes) for start, x in zip(body.initial, body.states)]
        base = {node: self._take(node.nbytes) for node in filter(None, [body.base])}
        steps += [_clear(name, node.nbytes) for node, name in base.items()]
        inner: list[Entry] = []
        own = given | base | dict(zip(body.states, states)) | {body.step: [{"formula": counter}]}
        results = self.plan(loop.advance, own, inner)
        for place, (result, node) in enumerate(zip(results, body.states)):
            if result in results[:place] or result in given.values():
                results[place] = self._take(node.nbytes)
                inner.append(_copy(results[place], result, node))
        self._release([*base.values(), *(x for x in results if x not in states)])
        for place, state in enumerate(states):
            if (result := results[place]) != state:
                inner.append({"do": "swap", "buffers": [state, result]})
                results = [result if x == state else x for x in results]
        count = _count(loop.steps, places)
        steps.append({"do": "loop", "counter": counter, "count": count, "while": None if count else states[-1]})
        steps[-1]["steps"] = inner
        return states


def _count(steps: Steps, places: Places) -> Entry | None:
    if steps.count is None:
        return None
    return places[steps.count][0] if steps.count.kind == "scalar" else _number(int(steps.count.value))


def _clear(buffer: str, nbytes: int) -> Entry:
    return {"do": "clear", "buffer": buffer, "bytes": nbytes}


def _copy(target: str, source: str, node: Node) -> Entry:
    return {"do": "copy", "to": target, "from": source, "bytes": node.nbytes}


def _scalar(node: Node, value: Any) -> list[Entry]:
    rounded = round_to(value, node.dtype)
    parts = [rounded.real, rounded.imag] if node.dtype.kind == "c" else [rounded]
    return [_number(float(part) if node.dtype.kind in "fc" else int(part)) for part in parts]


def _number(value: float) -> Entry:
    """JSON has no infinity and no NaN."""
    return {"value": str(value) if isinstance(value, float) and not math.isfinite(value) else value}


def _type(value: float) -> str:
    return "float64" if isinstance(value, float) else "uint64" if value >= 2**63 else "int64"


def _layout(node: Node) -> Entry:
    return {"dtype": node.dtype.name, "shape": list(node.shape), "bytes": node.nbytes}


def _port(port: Port) -> Entry:
    return {"name": port.name, "label": port.label, **_layout(port.node)}


def _kernel(located: Located) -> Entry:
    kernel = located.command.kernel
    return {
        "name": kernel.name,
        "operations": list(kernel.operations),
        "origin": located.place,
        "schedule": dataclasses.asdict(kernel.schedule),
        "flops": kernel.flops,
        "bytes": kernel.bytes,
        "size_names": list(located.dumped.launch.size_names),
    }
