"""`map_graph`: change a graph with tensor code, one operation or several at a time."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from .. import settings
from ..errors import TraceError
from ..ir import graph
from ..ir.graph import OPAQUE, Graph, Node, describe
from ..ops.conversion import asarray
from ..ops.operands import MixedDevices
from ..passes.manager import is_asked_once, remark
from ..runtime.devices import REFERENCE
from ..tensor.context import NoValue
from ..tensor.tensor import Tensor
from ..tracing.trace import tracing
from .rewriter import Replacements, Rewriter, computed_from, rewritten

NO_OTHER_ARRAYS = "is made of the tensors that it is given and of numbers, not of other tensors or arrays"


class Operation:
    """One step of a graph, as `map_graph` shows it. Two are equal if they are the same step."""

    def __init__(self, node: Node, visit: _Visit) -> None:
        self._node, self._visit = node, visit
        self._source = source = node.args[0] if node.kind == "pick" else node
        self._args = source.args[: source.attr.count] if source.kind in ("reduce", "scan") else source.args
        self._args = self._args[source.kind == "external" :]

    def __repr__(self) -> str:
        return f"<{describe(self._node)}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Operation) and other._node is self._node

    def __hash__(self) -> int:
        return hash(self._node)

    @property
    def name(self) -> str:
        """As in `print(graph)`: "exp", "add", "sum", "view", "contract", "input". Your own code has its own name."""
        return self._source.label if self._source.kind == "external" else self._source.op

    @property
    def operands(self) -> tuple[Tensor, ...]:
        """One value is one tensor, so `is` tells whether two are the same."""
        return tuple(map(self._visit.tensor, self._args))

    @property
    def result(self) -> Tensor:
        """What it makes."""
        return self._visit.tensor(self._node)

    @property
    def axes(self) -> tuple[int, ...]:
        """Those that a reduction or a scan runs along."""
        kind, attr = self._source.kind, self._source.attr
        return attr.axes if kind == "reduce" else (attr.axis,) if kind == "scan" else ()

    @property
    def is_output(self) -> bool:
        """Whether the program returns its result, or the loop's body that it is in."""
        return self._node in self._visit.rewriter.scope.roots

    def producer(self, place: int) -> Operation:
        """The operation that makes one of the operands. That of an input or a constant has no operands itself."""
        return Operation(self._args[place], self._visit)

    def readers(self) -> tuple[Operation, ...]:
        """The operations that take its result, in the program or in the loop's body that is being visited."""
        readers = self._visit.rewriter.scope.readers
        direct = readers.get(self._node, ())
        shown = (y for x in direct for y in (readers[x] if x.kind in ("reduce", "scan", *OPAQUE) else [x]))
        return tuple(Operation(node, self._visit) for node in shown)

    def depends_on(self, other: Operation) -> bool:
        """Whether it needs the result of `other`, directly or not."""
        return computed_from(self._node.args, [other._node])


class _Visit:
    """What the operations of one call of `visit` share."""

    def __init__(self, rewriter: Rewriter) -> None:
        self.rewriter = rewriter
        self._tensors: dict[Node, Tensor] = {}

    def tensor(self, node: Node) -> Tensor:
        if node not in self._tensors or self._tensors[node].node is not node:  # it may have been assigned into
            self._tensors[node] = as_tensor(node)
        return self._tensors[node]


def map_graph(subject: Graph, visit: Callable[[Operation], Any]) -> Graph:
    """The graph with `visit(operation)` in the place of each operation for which that is not None.

    To replace several at once, `visit` returns a dict from operations to tensors. It goes from the inputs up, and
    visits what `visit` builds as well, unless the pass has `once`. The tensors have no elements, so an operation
    stays as it is if `visit` reads one that is not a constant.

    >>> import tensorc as tc
    >>> class Halve(tc.Suggester):
    ...     name, subjects = "halve", (tc.Graph,)
    ...     def suggest(self, graph, target):
    ...         def visit(op):
    ...             if op.name == "divide" and op.operands[1].ndim == 0 and op.operands[1].item() == 2:
    ...                 return op.operands[0] * 0.5
    ...         yield tc.Suggestion("multiply by a half", lambda: tc.map_graph(graph, visit))
    >>> with tc.options(suggesters=[Halve()]):
    ...     "halve" in tc.compile(tc.asarray([3.0]) / 2).applied
    True
    """
    if not isinstance(subject, Graph) or not callable(visit):
        raise TypeError("map_graph takes a tc.Graph, and a function of one tc.Operation")

    def changes(node: Node, rewriter: Rewriter) -> dict[Node, Any]:
        found = visit(Operation(node, _Visit(rewriter)))
        if not isinstance(found, Mapping):
            return {} if found is None else {node: found}
        if not all(isinstance(key, Operation) and key._node.args for key in found):
            raise TypeError("the keys of the dict that visit returns are operations, and no inputs or constants")
        return {key._node: value for key, value in found.items()}

    def step(node: Node, rewriter: Rewriter) -> Replacements | None:
        try:
            built = build(lambda: changes(node, rewriter), node)
        except TraceError as error:
            why = "it reads the value of a tensor that is no constant" if isinstance(error, NoValue) else error
            remark(f"it leaves the {describe(node)} as it is: {why}")
            return None
        return require_alike(built)

    return rewritten(subject, step, is_asked_once())


def as_tensor(node: Node) -> Tensor:
    return Tensor(node, REFERENCE)


def build(code: Callable[[], Mapping[Node, Any]], beside: Node) -> Replacements:
    """What tensor code makes to stand for some nodes. A number takes the shape and dtype of its node."""
    is_fast = beside.kind == "map" and beside.attr.fast
    with tracing(REFERENCE), settings.options(math="fast" if is_fast else "exact"):
        try:
            return {old: _node_for(old, new) for old, new in code().items()}
        except MixedDevices:
            raise ValueError(f"a replacement {NO_OTHER_ARRAYS}") from None


def _node_for(old: Node, new: Any) -> Node:
    if isinstance(new, (bool, int, float, complex)):
        return graph.constant(new, old.dtype, old.shape)
    if new is None or isinstance(new, tuple):
        raise TypeError(f"it replaces the {describe(old)} with {'None' if new is None else 'a tuple'}, not a tensor")
    return asarray(new).node


def require_alike(built: Replacements) -> Replacements:
    for old, new in built.items():
        if (new.shape, new.dtype) != (old.shape, old.dtype):
            raise ValueError(f"it replaces a {old.dtype}{list(old.shape)} with a {new.dtype}{list(new.shape)}")
    return built
