"""The checker that runs between passes: it finds a broken graph before a kernel is built from it."""

from __future__ import annotations

from collections.abc import Iterator

from ..errors import VerificationError
from . import index
from .dtypes import INDEX, bool_, int64
from .graph import OPAQUE, Graph, Node, pick
from .ops import CONVERSIONS, OPS

Checks = Iterator[tuple[bool, str]]


def verify_graph(graph: Graph, before: Graph | None = None) -> None:
    """Check every node, and that `graph` computes tensors like those of `before` from nothing new."""
    nodes = graph.nodes()
    for node in nodes:
        for holds, rule in _CHECKS[node.kind](node):
            if not holds:
                raise VerificationError(f"{node} of {list(node.args)}: {rule}")
    if before is None:
        return
    was, now = ([f"{x.dtype}{list(x.shape)}" for x in each.outputs] for each in (before, graph))
    if was != now:
        raise VerificationError(f"the results were {', '.join(was)} and became {', '.join(now)}")
    known = set(before.nodes())
    for node in nodes:
        if node.kind in ("input", "scalar", "argument") and node not in known:
            raise VerificationError(f"{node} is no input of the program")


def _leaf(node: Node) -> Checks:
    yield not node.args, "a leaf takes no arguments"


def _iota(node: Node) -> Checks:
    yield node.attr.dtype is INDEX and node.attr.free <= set(index.axes(node.shape)), "not an index over its axes"


def _map(node: Node) -> Checks:
    op = OPS[node.op]
    yield len(node.args) == op.arity, f"{op.name} takes {op.arity} operands"
    yield all(arg.shape in ((), node.shape) for arg in node.args), "each operand is 0-d or has the node's shape"
    yield any(arg.shape == node.shape for arg in node.args), "no operand has the node's shape"
    has_condition = op.name in ("where", "after", "guarded", "needed")
    operands = node.args[1:] if has_condition else node.args
    yield not has_condition or node.args[0].dtype is bool_, "the condition is not bool"
    yield all(arg.dtype is operands[0].dtype for arg in operands), "the operands' dtypes differ"
    yield op.definition(operands[0].dtype) is not None, f"{op.name} does not take {operands[0].dtype}"
    yield op.name in CONVERSIONS or node.dtype is op.result_dtype(operands[0].dtype), "the result's dtype is wrong"


def _view(node: Node) -> Checks:
    (source,) = node.args
    yield len(node.attr) == len(source.shape), "it needs one index for each axis of the source"
    yield all(x.free <= set(index.axes(node.shape)) for x in node.attr), "an index uses a foreign variable"
    yield node.dtype is source.dtype, "a view keeps the dtype"


def _update(node: Node) -> Checks:
    target, value = node.args
    yield (target.shape, target.dtype, value.dtype) == (node.shape, node.dtype, node.dtype), "the value does not fit"
    yield all(x.free <= set(index.axes(value.shape)) for x in node.attr), "an index uses a foreign variable"
    yield len(node.attr) == len(node.shape), "it needs one index for each axis of the target"


def _concat(node: Node) -> Checks:
    def others(x: Node) -> tuple[int, ...]:
        return x.shape[: node.attr] + x.shape[node.attr + 1 :]

    yield all(others(arg) == others(node) and arg.dtype is node.dtype for arg in node.args), "the pieces do not fit"
    yield sum(arg.shape[node.attr] for arg in node.args) == node.shape[node.attr], "the lengths do not add up"


def _gather(node: Node) -> Checks:
    source, *positions = node.args
    yield len(positions) == len(source.shape), "it needs one position for each axis of the source"
    yield all(x.shape == node.shape and x.dtype is int64 for x in positions), "positions are int64, of its shape"
    yield node.dtype is source.dtype, "a gather keeps the dtype"


def _put(node: Node) -> Checks:
    target, value, keep, *positions = node.args
    yield (target.shape, target.dtype, value.dtype) == (node.shape, node.dtype, node.dtype), "the value does not fit"
    yield keep.dtype is bool_ and keep.shape in ((), value.shape), "what it keeps is bools, of its value's shape"
    yield len(positions) == len(node.shape), "it needs one position for each axis of the target"
    yield all(x.shape == value.shape and x.dtype is int64 for x in positions), "positions are int64, of that shape"


def _contract(node: Node) -> Checks:
    a, b = node.args
    yield len(a.shape) == len(b.shape) == 3 and a.dtype is b.dtype, "operands are 3-d, of one dtype"
    yield a.shape[::2] == b.shape[:2] and node.shape == (*a.shape[:2], b.shape[2]), "the sizes do not fit"
    yield node.dtype is a.dtype.contracted, "the result's dtype is wrong"


def _reduce(node: Node) -> Checks:
    count, combine, shape = node.attr.count, node.attr.combine, node.args[0].shape
    yield all(arg.shape == shape for arg in node.args[:count]), "the operands' shapes differ"
    yield node.shape == tuple(n for axis, n in enumerate(shape) if axis not in node.attr.axes), "the shape is wrong"
    yield all(arg.shape in ((), node.shape) for arg in node.args[count:]), "an identity or capture has a wrong shape"
    dtypes = [arg.dtype for arg in node.args]
    yield [x.dtype for x in combine.parameters] == dtypes, "combine takes other dtypes"
    yield [x.dtype for x in combine.results] == dtypes[:count], "combine returns other dtypes"


def _scan(node: Node) -> Checks:
    scan = node.attr
    operands, initial, captures = ([arg.dtype for arg in args] for args in scan.split(node.args))
    row = node.shape[: scan.axis] + node.shape[scan.axis + 1 :]
    yield all(arg.shape == node.shape for arg in node.args[: scan.count]), "the operands' shapes differ"
    yield all(arg.shape in ((), row) for arg in node.args[scan.count :]), "a state or capture has a wrong shape"
    yield node.shape[scan.axis] > 1, "there is nothing to scan"
    state = initial or operands
    signatures = [(scan.step, state + operands, state)]
    if scan.operator:
        lift, combine, advance = scan.operator
        element = [x.dtype for x in lift.results]
        signatures += [(lift, operands, element), (combine, element * 2, element), (advance, state + element, state)]
    for function, takes, gives in signatures:
        yield [x.dtype for x in function.parameters] == takes + captures, "a function takes other dtypes"
        yield [x.dtype for x in function.results] == gives, "a function returns other dtypes"


def _scatter(node: Node) -> Checks:
    target, rows, updates = node.args
    yield len(node.shape) == 2 and (target.shape, target.dtype) == (node.shape, node.dtype), "it is not like its target"
    yield len(rows.shape) == 1 and rows.dtype is int64, "the rows are one axis of int64"
    yield updates.shape == (rows.size, node.shape[1]) and updates.dtype is node.dtype, "the updates do not fit"


def _sort(node: Node) -> Checks:
    words = node.args[0]
    yield len(words.shape) == 2 and words.dtype.name in ("uint32", "uint64"), "the words are 2-d, uint32 or uint64"


def _select(node: Node) -> Checks:
    yield from _sort(node)
    words, ranks = node.args
    yield len(ranks.shape) == 2 and ranks.shape[0] == words.shape[0], "each row of the words has a row of ranks"
    yield ranks.dtype is int64 and node.attr <= words.dtype.bits, "the ranks are int64, and the bits fit the words"


def _loop(node: Node) -> Checks:
    loop, (count, *captured), lead = node.attr, node.args, len(node.attr.batch)
    yield count.shape == () and count.dtype is int64, "the count is one int64"
    given = [(x.shape[lead:], x.dtype) for x in captured]
    yield given == [(x.shape, x.dtype) for x in loop.captures], "the captured values are not like its captures"
    yield all(n in (1, rows) for x in captured for n, rows in zip(x.shape, loop.batch)), "a capture has other rows"
    for values in (loop.results, loop.initial):
        alike = [x is None or (x.shape, x.dtype) == (y.shape, y.dtype) for x, y in zip(values, loop.states)]
        yield len(values) == len(loop.states) and all(alike), "a state changes its shape or dtype"
    body = Graph(loop.roots)
    leaves = {x for x in body.nodes() if x.kind in ("input", "scalar", "argument")}
    yield leaves <= {loop.step, *loop.states, *loop.captures}, "its body reads what it does not capture"
    verify_graph(body)


def _external(node: Node) -> Checks:
    batch = node.attr.batch
    yield node.args[0].dtype is bool_ and len(node.args[0].shape) == len(batch), "whether it runs is a bool a row"
    yield all(n in (1, rows) for x in node.args for n, rows in zip(x.shape, batch)), "an operand has other rows"


def _pick(node: Node) -> Checks:
    (source,) = node.args
    yield source.kind in ("reduce", "scan", *OPAQUE) and node.attr < len(source.attr.results), "there is no such result"
    yield node is pick(source, node.attr), "it differs from that result"


_CHECKS = {
    **dict.fromkeys(("input", "scalar", "argument", "constant"), _leaf),
    **{check.__name__[1:]: check for check in (_iota, _map, _view, _concat, _gather, _contract, _reduce, _pick)},
    **{"update": _update, "put": _put, "scan": _scan, "scatter": _scatter, "loop": _loop},
    **{"sort": _sort, "select": _select, "external": _external},
}
KINDS = _CHECKS.keys()
