"""The graph: immutable, interned nodes that say what a tensor is, and nothing about how to compute it.

| kind | args | attr |
|---|---|---|
| input | | what holds the elements: a buffer, or a `Parameter` that stands for one |
| scalar | | a `Parameter`: one number, given to the kernels by value |
| argument | | its place among the parameters of a `Function` or a `Loop` |
| constant | | the bytes of the one value that every element has |
| iota | | an index expression over `index.axes(shape)`, as int64 |
| map | operands, each of the node's shape or 0-d | `Apply` |
| view | source | the source's index, over `index.axes(shape)`; outside the source it reads zero |
| concat | pieces | the axis |
| update | target, value | where the value goes: the index of the view that would read it, which repeats no element |
| gather | source, then an int64 position of the node's shape for each of its axes | whether they are surely in range |
| put | target, value, whether each element is written, and its int64 position on each axis of the target | `Put` |
| contract | (batch, m, k) and (batch, k, n) | whether `batch_invariant` has fixed the order of its sums |
| reduce | operands, as many identities, then the values that `combine` captured | `Reduction` |
| scan | operands, the initial state if there is one, then the captured values | `Scan` |
| scatter | a (size, columns) target, an int64 row for each update, and the (count, columns) updates | `Scatter` |
| sort | (rows, length) unsigned words of 32 or 64 bits; it gives each row in rising order | `Sort` |
| select | such words, and int64 (rows, count) ranks: see `select` | how many low bits can be set |
| loop | a 0-d int64 count, then the captured values | `Loop` |
| external | whether it runs, a bool for each row, then its operands | `External` |
| pick | a node with several results | which of them |

The constructors here trust their callers: the tensor API words the errors, and `verify` checks the passes.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
import os
import weakref
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .dtypes import DType, as_dtype, bool_, int64, round_to
from .index import Index, Shape
from .ops import OPS
from .scalar import Expr
from .walk import Interned, transform, walk

T = TypeVar("T")
OPAQUE = ("loop", "external")
"""The kinds that fuse with nothing: their arguments and their results are stored."""


class Origin(NamedTuple):
    """The line of the user's code that built a node."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}"


class Node:
    """One tensor, or for the kinds that `pick` reads, several."""

    __slots__ = ("__weakref__", "args", "attr", "depth", "dtype", "kind", "origin", "serial", "shape")
    kind: str
    args: tuple[Node, ...]
    attr: Any
    shape: Shape
    dtype: DType
    depth: int
    """The longest chain of nodes below it."""
    serial: int
    """Grows with each new node, so it tells what existed before a trace began."""
    origin: Origin | None
    """For dumps alone: no part of the node's identity."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def op(self) -> str:
        """A map's operation, the name of a reduction or a scan, or else the kind."""
        name: str = self.attr.name if self.kind in ("map", "reduce", "scan") else self.kind
        return name

    @property
    def label(self) -> str:
        """Its operation, as a user would call it."""
        if self.kind == "pick":
            return self.args[0].label
        return str(self.attr.name) if self.kind == "external" else "matmul" if self.kind == "contract" else self.op

    @property
    def value(self) -> Any:
        """A constant's value, as a NumPy scalar."""
        return np.frombuffer(self.attr, self.dtype.dtype)[0]

    def __repr__(self) -> str:
        return f"<{self.op} {self.dtype}{list(self.shape)}>"


def describe(node: Node, placed: bool = True) -> str:
    """For messages, as in "exp float32[8] at model.py:3"."""
    return f"{node.label} {node.dtype}{list(node.shape)}" + f" at {node.origin}" * bool(placed and node.origin)


class Parameter:
    """Stands for a buffer or a number that each call supplies."""

    __slots__ = ()


class Donated(Parameter):
    """Stands for a buffer that the plan may write over."""

    __slots__ = ()


class Number(Parameter):
    """A number that is known when the graph is built, and yet is never written into a kernel."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value


def leaf_value(leaf: Node) -> Any:
    """The buffer or the number of a leaf that holds its own."""
    if leaf.kind == "scalar":
        return leaf.attr.value
    return leaf.value.item() if leaf.kind == "constant" else leaf.attr


class Apply(NamedTuple):
    name: str
    fast: bool = False
    """Built under `math="fast"`."""


@dataclass(frozen=True)
class Function:
    """Elementwise code on 0-d `argument` nodes."""

    parameters: tuple[Node, ...]
    results: tuple[Node, ...]

    def __call__(self, *values: Node) -> tuple[Node, ...]:
        """The same code on other nodes, which are 0-d or share one shape."""
        bound = dict(zip(self.parameters, values))

        def visit(node: Node, args: tuple[Node, ...]) -> Node:
            if node.kind == "map":
                return elementwise(node.op, *args, dtype=node.dtype, fast=node.attr.fast)
            return bound.get(node, node)

        done = transform(self.results, visit)
        return tuple(done[result] for result in self.results)


@dataclass(frozen=True)
class Reduction:
    """Fold `axes` away in row-major order. `combine` takes the earlier values, the later ones, then its captures."""

    name: str
    axes: tuple[int, ...]
    combine: Function
    commutative: bool
    is_guard: bool = False
    """It only spares the terms that it reads a NaN, so each part of a batch may have its own."""
    is_fallback: bool = False
    """Its result is used only where its last capture holds, which is seldom. Elsewhere it need not be computed."""

    def __hash__(self) -> int:
        return hash((self.axes, self.combine.results))

    @property
    def count(self) -> int:
        return len(self.combine.results)

    @property
    def results(self) -> tuple[Node, ...]:
        return self.combine.results


class AssociativeOperator(NamedTuple):
    """What lets a scan pass over a stretch at once. Each function also takes the scan's captures, last."""

    lift: Function
    """From the operands at one position to an element."""
    combine: Function
    """From an earlier and a later element to the one that does both. It is associative."""
    advance: Function
    """From a state and an element to the state after it."""


@dataclass(frozen=True)
class Scan:
    """The state after each position of `axis`: `step` takes the state before, the operands there, and the captures.

    Without an initial state, the operands are states themselves, and the first one is the first result.
    """

    name: str
    axis: int
    reverse: bool
    count: int
    """How many operands there are."""
    has_initial: bool
    step: Function
    operator: AssociativeOperator | None

    @property
    def results(self) -> tuple[Node, ...]:
        return self.step.results

    def split(self, args: Sequence[T]) -> tuple[Sequence[T], Sequence[T], Sequence[T]]:
        """The operands, the initial state and the captures."""
        end = self.count + self.has_initial * len(self.results)
        return args[: self.count], args[self.count : end], args[end:]


class Scatter(NamedTuple):
    """Updates take effect in their order, and one whose row is out of range is dropped."""

    adds: bool
    """They are added to the target's rows, not put in their place."""
    unique: bool = False
    """No two have the same row, so their order does not matter."""
    covers: bool = False
    """Every row is replaced, so the target's elements do not matter."""
    fast: bool = False
    """Built under `math="fast"`, so floats may be added in any order."""
    atomic: str = ""
    """The operation, "add" or "maximum", by which a GPU's threads join them to the rows in any order."""

    @property
    def is_in_order(self) -> bool:
        """Whether a kernel must take the updates one after another."""
        return not (self.unique or self.atomic)


class Sort(NamedTuple):
    is_bitonic: bool = False
    """Each row rises and then falls, and its length is a power of two, so one merge sorts it."""

    @property
    def axis(self) -> int:
        return 1


class Put(NamedTuple):
    """The mirror of a trusted gather. Of elements that have one position, the last is kept."""

    unique: bool = True
    covers: bool = False
    """Nothing reads the elements that it leaves, so the target's do not matter."""


@dataclass(frozen=True)
class Loop:
    """Takes its `states` from `initial` to `results` again and again, while `step` counts from 0. It gives the last.

    The step, the states and the captures are `argument` nodes, and the only leaves here but constants and iotas.
    """

    step: Node
    states: tuple[Node, ...]
    captures: tuple[Node, ...]
    initial: tuple[Node | None, ...]
    """From the captures alone. None is a record: the steps write all of it, and use nothing that they have not."""
    results: tuple[Node, ...]
    conditional: bool = False
    """It has no count, and goes on while its last state is true."""
    batch: Shape = ()
    """It runs once for each of these rows. Its results lead with these axes, and each captured value too, or with 1."""
    resident: bool = False
    """One kernel holds all of it."""
    most: int | None = None
    """The most steps that it takes, if it has a bound. A branch has 1."""

    @property
    def roots(self) -> tuple[Node, ...]:
        return (*self.results, *filter(None, self.initial))

    @functools.cached_property
    def externals(self) -> tuple[External, ...]:
        """The external operations in it, and in the loops in it."""
        nodes = walk(self.roots) if live_externals else []
        inner = [each for x in nodes if x.kind == "loop" for each in x.attr.externals]
        return (*(x.attr for x in nodes if x.kind == "external"), *inner)

    def fresh(self, shape: Shape, dtype: DType) -> Node:
        """An argument that is none of its own."""
        return argument(1 + max(x.attr for x in (self.step, *self.states, *self.captures)), dtype, shape)

    def with_roots(self, roots: Sequence[Node]) -> Loop:
        """The same loop with other `roots`."""
        starts = iter(roots[len(self.results) :])
        initial = tuple(x and next(starts) for x in self.initial)
        return dataclasses.replace(self, results=tuple(roots[: len(self.results)]), initial=initial)


@dataclass(frozen=True, kw_only=True)
class External:
    """Code of the user's own, a `Callback` or a `CustomKernel`. The results of a row that does not run mean nothing."""

    name: str
    results: tuple[Node, ...]
    """Arguments with the shapes and dtypes of one row's results."""
    batch: Shape = ()
    """As a loop's."""

    def __post_init__(self) -> None:
        live_externals[id(self)] = self


live_externals: weakref.WeakValueDictionary[int, External] = weakref.WeakValueDictionary()
"""Most programs have none, and need not search their graphs for one."""


@dataclass(frozen=True)
class Graph:
    """The nodes to compute."""

    outputs: tuple[Node, ...]

    def nodes(self) -> list[Node]:
        """Every node, arguments first."""
        return walk(self.outputs)

    def rewrite(self, rule: Callable[[Node], Node | None], spared: Container[Node] = ()) -> Graph:
        """The graph with `rule(node)` in the place of each node that it accepts, from the inputs up."""

        def visit(node: Node, args: tuple[Node, ...]) -> Node:
            is_spared, node = node in spared, rebuild(node, args)
            replacement = node if is_spared else rule(node) or node
            replacement.origin = replacement.origin or node.origin
            return replacement

        done = transform(self.outputs, visit)
        return Graph(tuple(done[output] for output in self.outputs))

    def __str__(self) -> str:
        names = {node: f"%{number}" for number, node in enumerate(self.nodes())}
        lines = []
        for node, name in names.items():
            detail = node.attr if node.kind in ("view", "update", "iota", "concat", "pick") else None
            detail = node.value if node.kind == "constant" else getattr(node.attr, "axes", detail)
            detail = getattr(node.attr, "axis", detail)
            detail = node.attr if node.kind == "argument" else detail
            detail = node.attr.name if node.kind == "external" else detail
            operands = [names[arg] for arg in node.args] + [str(detail)] * (detail is not None)
            lines.append(f"{name}: {node.dtype}{list(node.shape)} = {node.op}({', '.join(operands)})")
            if node.kind == "loop":
                lines += [f"    {line}" for line in str(Graph(node.attr.results)).splitlines()]
        return "\n".join([*lines, f"return {', '.join(names[output] for output in self.outputs)}"])


_interned: Interned[Node] = Interned()
next_serial = itertools.count().__next__


def make(kind: str, args: tuple[Node, ...], attr: Any, shape: Shape, dtype: DType) -> Node:
    node = Node()
    node.kind, node.args, node.attr = kind, args, attr
    node.shape, node.dtype = shape, dtype
    depth = 0
    for arg in args:
        if arg.depth >= depth:
            depth = arg.depth + 1
    node.depth, node.serial, node.origin = depth, next_serial(), None
    return _interned.add((kind, args, attr, shape, dtype.name), node)


def rebuild(node: Node, args: tuple[Node, ...]) -> Node:
    """The same node on other arguments of the same shapes and dtypes."""
    if args == node.args:
        return node
    fresh = make(node.kind, args, node.attr, node.shape, node.dtype)
    fresh.origin = fresh.origin or node.origin
    return fresh


def replace(roots: Sequence[Node], replacements: Mapping[Node, Node]) -> tuple[Node, ...]:
    """`roots` with the given nodes exchanged, all at once."""
    done: dict[Node, Node] = {}
    for node in walk(roots, stop=replacements.__contains__):
        done[node] = replacements.get(node) or rebuild(node, tuple([done[arg] for arg in node.args]))
    return tuple([done[root] for root in roots])


def input_(holder: object, shape: Shape, dtype: DType) -> Node:
    """The dense, row-major elements of `holder`."""
    return make("input", (), holder, shape, dtype)


def scalar(parameter: Parameter, dtype: DType) -> Node:
    return make("scalar", (), parameter, (), dtype)


def argument(place: int, dtype: DType, shape: Shape = ()) -> Node:
    return make("argument", (), place, shape, dtype)


def constant(value: Any, dtype: DType, shape: Shape = ()) -> Node:
    return make("constant", (), round_to(value, dtype).tobytes(), shape, dtype)


def iota(value: Expr, shape: Shape) -> Node:
    """An index expression as data. With a literal and no axes it is a size: kernels take it as an argument."""
    return make("iota", (), value, shape, int64)


def elementwise(op: str, *operands: Node, dtype: DType | None = None, fast: bool = False) -> Node:
    """A map. Only the conversions need `dtype`."""
    shape: Shape = ()
    for operand in operands:
        shape = shape or operand.shape
    attr, result = _applied(op, fast, operands[-1].dtype.name)
    return make("map", operands, attr, shape, dtype or result)


@functools.cache
def _applied(op: str, fast: bool, dtype: str) -> tuple[Apply, DType]:
    return Apply(op, fast), OPS[op].result_dtype(as_dtype(dtype))


def cast(x: Node, dtype: DType, op: str = "cast") -> Node:
    return x if x.dtype is dtype else elementwise(op, x, dtype=dtype)


def view(source: Node, index: Index, shape: Shape) -> Node:
    return make("view", (source,), index, shape, source.dtype)


def update(target: Node, value: Node, index: Index) -> Node:
    return make("update", (target, value), index, target.shape, target.dtype)


def concat(pieces: Sequence[Node], axis: int) -> Node:
    first = pieces[0]
    shape = (*first.shape[:axis], sum(piece.shape[axis] for piece in pieces), *first.shape[axis + 1 :])
    pieces = [piece for piece in pieces if piece.shape[axis]] or [first]
    return pieces[0] if len(pieces) == 1 else make("concat", tuple(pieces), axis, shape, first.dtype)


def gather(source: Node, positions: Sequence[Node], trusted: bool = False) -> Node:
    """A negative position counts from the end; one out of range is an `IndexError` when the result is read.

    `trusted` positions are in `range` of their axes by the way that they were computed, and nothing checks them.
    In a loop that holds for the first step too, even if the loop takes none.
    """
    return make("gather", (source, *positions), trusted, positions[0].shape, source.dtype)


def put(target: Node, value: Node, keep: Node, positions: Sequence[Node], attr: Put = Put()) -> Node:  # noqa: B008
    """`keep` is 0-d, or has the shape of `value`, as the positions do."""
    return make("put", (target, value, keep, *positions), attr, target.shape, target.dtype) if value.size else target


def contract(a: Node, b: Node, in_order: bool = False) -> Node:
    """Batched matrix products, in the accumulator's dtype, or for int8 in int32."""
    return make("contract", (a, b), in_order, (*a.shape[:2], b.shape[2]), a.dtype.contracted)


def pick(node: Node, place: int) -> Node:
    result = node.attr.results[place]
    shape = node.attr.batch + result.shape if node.kind in OPAQUE else node.shape
    return make("pick", (node,), place, shape, result.dtype)


def reduce(
    reduction: Reduction, operands: Sequence[Node], identities: Sequence[Node], captures: Sequence[Node] = ()
) -> tuple[Node, ...]:
    """The operands share one shape. Identities and captures are 0-d, or have the shape of the results."""
    shape = tuple([n for axis, n in enumerate(operands[0].shape) if axis not in reduction.axes])
    node = make("reduce", (*operands, *identities, *captures), reduction, shape, operands[0].dtype)
    return tuple([pick(node, place) for place in range(reduction.count)])


def scan(attr: Scan, args: Sequence[Node]) -> tuple[Node, ...]:
    """The operands share one shape. The other arguments are 0-d, or have that shape without the axis."""
    node = make("scan", tuple(args), attr, args[0].shape, attr.results[0].dtype)
    return tuple(pick(node, place) for place in range(len(attr.results)))


def scatter(attr: Scatter, target: Node, rows: Node, updates: Node) -> Node:
    return make("scatter", (target, rows, updates), attr, target.shape, target.dtype) if updates.size else target


def sort(words: Node, is_bitonic: bool = False) -> Node:
    return make("sort", (words,), Sort(is_bitonic), words.shape, words.dtype)


def select(words: Node, ranks: Node, bits: int) -> Node:
    """What a sort would put at each of a row's ranks, and then what follows each. The last word follows itself."""
    return make("select", (words, ranks), bits, (ranks.shape[0], 2 * ranks.shape[1]), words.dtype)


def loop(attr: Loop, count: Node, captured: Sequence[Node]) -> Node:
    """Its results are had by `pick`."""
    return make("loop", (count, *captured), attr, (), bool_)


def external(attr: External, runs: Node, operands: Sequence[Node]) -> Node:
    """Its results are had by `pick`."""
    return make("external", (runs, *operands), attr, (), bool_)


UNCOUNTED = constant(2**62, int64)
"""The count of a conditional loop."""


def reduce_with(op: str, name: str, x: Node, axes: tuple[int, ...], identity: Any) -> Node:
    """Reduce one tensor with a commutative operation of the table, such as "add" under the name "sum"."""
    reduction, start = _reduction_with(op, name, axes, x.dtype.name, identity, repr(identity))
    return reduce(reduction, [x], [start])[0]


@functools.lru_cache(1024)
def _reduction_with(
    op: str, name: str, axes: tuple[int, ...], dtype: str, identity: Any, _: str
) -> tuple[Reduction, Node]:
    """The last argument tells the zeros apart."""
    pair = argument(0, as_dtype(dtype)), argument(1, as_dtype(dtype))
    return Reduction(name, axes, Function(pair, (elementwise(op, *pair),)), True), constant(identity, pair[0].dtype)
