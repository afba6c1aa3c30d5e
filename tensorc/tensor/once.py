"""Outside a trace an external operation runs once: the read that needs one of its results stores them all."""

from __future__ import annotations

import collections
import dataclasses
import weakref
from collections.abc import Callable, Sequence
from contextvars import ContextVar

from ..ir import external, graph
from ..ir.external import Callback
from ..ir.graph import Node
from ..ir.walk import walk
from ..planning import segments
from ..runtime.device import Array, Buffer, Device
from ..runtime.execute import execute
from ..scoped import scoped

_stored: dict[Device, weakref.WeakKeyDictionary[Node, list[Node]]] = collections.defaultdict(weakref.WeakKeyDictionary)
"""The results of those that have run, and of the loops that hold callbacks, while any tensor still leads to them."""


_functions: ContextVar[Sequence[Callable[[list[Array]], list[Array]]]] = ContextVar("tensorc_callbacks")
"""Those of the run, in turn."""


@dataclasses.dataclass(frozen=True)
class _Placed:
    """Stands in a plan for a callback's function."""

    place: int

    def __call__(self, arrays: list[Array]) -> list[Array]:
        return _functions.get()[self.place](arrays)


def has_externals(outputs: Sequence[Node]) -> bool:
    return bool(graph.live_externals) and any(map(external.externals, walk(outputs)))


def computed(outputs: Sequence[Node], device: Device) -> dict[Node, Buffer]:
    """The buffers of `outputs`, and of every result of the external operations on their way."""
    stored = _stored[device]
    nodes = walk(outputs, stop=stored.__contains__)
    calls = [x for x in nodes if x.kind == "external" or external.first_turn(x) is not None]
    picks = {x: [graph.pick(x, place) for place in range(len(x.attr.results))] for x in calls}
    known = {pick: y for x in calls for pick, y in zip(picks[x], stored.get(x, ()))}
    wanted = list(dict.fromkeys([*outputs, *(pick for x in calls if x not in stored for pick in picks[x])]))
    done = segments.rebuilt(wanted, known.get)
    buffers = dict(zip(wanted, _execute([done[x] for x in wanted], device)))
    for call in calls:
        if call not in stored:
            stored[call] = [graph.input_(buffers[x], x.shape, x.dtype) for x in picks[call]]
    return {pick: x.attr for pick, x in known.items()} | buffers


def _execute(outputs: Sequence[Node], device: Device) -> list[Buffer]:
    """The plan knows callbacks only by their order. So it serves other functions too, and keeps none alive."""
    calls = {x.turn: x.function for node in walk(outputs) for x in external.externals(node) if isinstance(x, Callback)}
    places = {turn: place for place, turn in enumerate(sorted(calls))}

    def placed(node: Node) -> Node | None:
        if not isinstance(call := node.attr, Callback):
            return None
        own = dataclasses.replace(call, turn=places[call.turn], function=_Placed(places[call.turn]))
        return graph.external(own, node.args[0], node.args[1:])

    with scoped(_functions, [calls[turn] for turn in places]):
        return execute(external.rewritten(outputs, placed), device)
