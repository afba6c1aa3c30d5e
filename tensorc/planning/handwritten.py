"""Plans custom kernels: as their own source where the target has one, and elsewhere as their plain code."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

from ..errors import DeviceError
from ..fusion.kernels import Binding
from ..ir import external
from ..ir import graph as graphs
from ..ir.builders import beneath_reshapes, materialised
from ..ir.graph import Graph, Node
from ..ir.handwritten import CustomKernel, Handwritten, Passing, Port, plain_results
from ..ir.nest import Array, Kernel, Once
from ..ir.scalar import variable
from ..ir.schedule import Schedule
from ..ir.target import Target
from ..passes.manager import Decision, PassManager

_MOST_BLOCKS = 2**31 - 1


def for_target(manager: PassManager, graph: Graph) -> Graph:
    """The graph whose custom kernels all have a source for the target, and take only the operands which that names."""
    changed = with_plain_code(manager, graph)
    return graph if changed == graph else with_plain_code(manager, manager.run("canonicalise", changed))


def with_plain_code(manager: PassManager, graph: Graph) -> Graph:
    """The same, and no pass sees it. A rule whose pattern is a kernel's plain code would bring that kernel back."""
    renderer = manager.target.renderer

    def chosen(node: Node) -> Node | None:
        source = node.args[0] if node.kind == "pick" else node
        if not isinstance(call := source.attr, CustomKernel):
            return None
        if call.source_for(renderer):
            own = dataclasses.replace(call, plain=None)
            return graphs.external(own, node.args[0], node.args[1:][: len(call.operands)]) if node is source else None
        if call.plain is None:
            raise DeviceError(call.lack(renderer))
        if node is source:
            note = f"{call.name} has no source for {renderer}, so its plain code runs"
            manager.decisions.append(Decision("custom_kernel", note, False))
            inlined[node] = external.rewritten(plain_results(node), chosen)
            return None
        return inlined[source][int(node.attr)]

    inlined: dict[Node, tuple[Node, ...]] = {}
    return Graph(external.rewritten(graph.outputs, chosen)) if graphs.live_externals else graph


def with_arrays_stored(node: Node) -> Node | None:
    """A constant or a scalar has no buffer, and a source that takes it as a tensor needs one."""
    if not isinstance(node.attr, CustomKernel):
        return None
    operands = [
        materialised(x) if not own.is_number and x.size and beneath_reshapes(x).kind in ("constant", "scalar") else x
        for x, own in zip(node.args[1:], node.attr.operands)
    ]
    return graphs.rebuild(node, (node.args[0], *operands))


def handwritten(node: Node, held: Sequence[Node], writes: Sequence[Node], target: Target) -> tuple[Kernel, Binding]:
    """The kernel of a node whose arguments are `held` by these nodes."""
    call: CustomKernel = node.attr
    if (source := call.source_for(target.renderer)) is None:
        raise DeviceError(call.lack(target.renderer))
    lead, names = len(call.batch), [("tc_runs", True), *call.operands]
    given = [
        Port(name, x.dtype, x.shape[:lead], x.shape[lead:], _passing(holder), is_number, literal=_literal(holder))
        for (name, is_number), x, holder in zip(names, node.args, held)
    ]
    results = [
        Port(name, x.dtype, call.batch, x.shape, _passing(holder), is_written=True)
        for name, x, holder in zip(call.outputs, call.results, writes)
    ]
    pairs = list(zip([*given, *results], [*held, *writes]))
    arrays, scalars = ([(x, y) for x, y in pairs if x.passing is kind] for kind in (Passing.ARRAY, Passing.SCALAR))
    kernel = Handwritten(
        name=f"{call.name}_custom",
        operations=("custom kernel",),
        arrays=tuple(Array(x.name + "_at" * x.is_number, x.dtype, y.size, written=x.is_written) for x, y in arrays),
        scalars=tuple(variable(x.name, x.dtype.register) for x, _ in scalars),
        axes=(),
        stages=(Once(()),),
        schedule=Schedule(threads=math.prod(source.threads), grain=int(not target.capabilities.gpu)),
        call=call,
        source=source,
        runs=given[0],
        ports=(*given[1:], *results),
    )
    _require_launchable(kernel, target)
    reads, stored = (tuple(y for x, y in arrays if x.is_written is wanted) for wanted in (False, True))
    return kernel, Binding(reads, stored, tuple(y for _, y in scalars), node.origin)


def _passing(holder: Node) -> Passing:
    kinds = {"constant": Passing.LITERAL, "scalar": Passing.SCALAR}
    return kinds.get(holder.kind, Passing.ARRAY) if holder.size else Passing.EMPTY


def _literal(holder: Node) -> int | float:
    return holder.value.item() if holder.kind == "constant" and holder.size else 0


def _require_launchable(kernel: Handwritten, target: Target) -> None:
    device, threads = target.capabilities, kernel.schedule.threads
    limits = [("threads in a block", threads, device.max_threads), ("blocks", kernel.blocks, _MOST_BLOCKS)]
    limits += [("bytes of scratch", kernel.source.scratch_bytes, max(device.scratch_bytes, device.shared_bytes))]
    for what, asked, most in limits if device.gpu else ():
        if asked > most:
            raise DeviceError(
                f"the custom kernel {kernel.call.name} asks for {asked} {what}, and {target.name} has {most}"
            )
