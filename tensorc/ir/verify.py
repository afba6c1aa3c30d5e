"""The checker that runs between passes: it finds a broken graph or schedule before a kernel is built from it."""

from __future__ import annotations

from collections.abc import Iterator

from ..errors import VerificationError
from . import index
from .dtypes import INDEX, bool_, int64, uint32
from .graph import Graph, Node, pick
from .kernel import Kernel, can_chain, stores_lines
from .ops import CONVERSIONS, OPS
from .target import Target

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
    operands = node.args[1:] if op.name == "where" else node.args
    yield op.name != "where" or node.args[0].dtype is bool_, "the condition is not bool"
    yield all(arg.dtype is operands[0].dtype for arg in operands), "the operands' dtypes differ"
    takes = operands[0].dtype.kind in op.kinds if op.kinds else operands[0].dtype is uint32
    yield takes, f"{op.name} does not take {operands[0].dtype}"
    yield op.name in CONVERSIONS or node.dtype is op.result_dtype(operands[0].dtype), "the result's dtype is wrong"


def _view(node: Node) -> Checks:
    (source,) = node.args
    yield len(node.attr) == len(source.shape), "it needs one index for each axis of the source"
    yield all(x.free <= set(index.axes(node.shape)) for x in node.attr), "an index uses a foreign variable"
    yield node.dtype is source.dtype, "a view keeps the dtype"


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


def _contract(node: Node) -> Checks:
    a, b = node.args
    yield len(a.shape) == len(b.shape) == 3 and a.dtype is b.dtype, "operands are 3-d, of one dtype"
    yield a.shape[::2] == b.shape[:2] and node.shape == (*a.shape[:2], b.shape[2]), "the sizes do not fit"
    yield node.dtype is a.dtype.accumulator, "the result's dtype is wrong"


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
    if scan.jumps:
        lift, combine, advance = scan.jumps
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
    (keys,) = node.args
    yield len(keys.shape) == 2 and keys.dtype.kind == "u" and node.attr <= keys.dtype.bits, "keys are 2-d, unsigned"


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


def _pick(node: Node) -> Checks:
    (source,) = node.args
    yield source.kind in ("reduce", "scan", "loop") and node.attr < len(source.attr.results), "there is no such result"
    yield node is pick(source, node.attr), "it differs from that result"


_CHECKS = {
    **dict.fromkeys(("input", "scalar", "argument", "constant"), _leaf),
    **{check.__name__[1:]: check for check in (_iota, _map, _view, _concat, _gather, _contract, _reduce, _pick)},
    **{"scan": _scan, "scatter": _scatter, "sort": _sort, "loop": _loop},
}


def verify_schedule(kernel: Kernel, target: Target) -> None:
    for holds, rule in _schedule(kernel, target):
        if not holds:
            raise VerificationError(f"{kernel.name} cannot run as {kernel.schedule!r}: {rule}")


def _schedule(kernel: Kernel, target: Target) -> Checks:
    schedule, device = kernel.schedule, target.capabilities
    counts = (schedule.unroll, schedule.threads, schedule.pipeline, schedule.cluster, *schedule.tile)
    numbers = (*counts, *schedule.registers, schedule.lanes, schedule.row_threads, schedule.grain)
    yield all(type(number) is int for number in numbers), "its numbers are Python ints"
    yield schedule.unroll <= 1024, "a step takes at most 1024 vectors"
    yield not (schedule.order and (kernel.product or kernel.in_order)), "a product or a scatter keeps its loops' order"
    yield min(*counts, *schedule.registers) >= 1 and schedule.grain >= 0, "counts are positive"
    yield schedule.lanes.bit_count() == schedule.row_threads.bit_count() == 1, "lanes and row_threads are powers of two"
    yield 0 < schedule.lanes <= 16, "a vector has at most 16 lanes"
    yield not device.gpu or schedule.threads <= device.max_threads, f"a block has at most {device.max_threads} threads"
    yield device.gpu or schedule.threads == 1, "a CPU has tasks, not blocks of threads"
    yield schedule.threads % schedule.row_threads == 0, "row_threads divides threads"
    if schedule.joined:
        is_map = kernel.form == "map" and len(kernel.axes) > 1 and not (device.gpu or kernel.in_order)
        yield is_map, "only a CPU's map of two or more loops joins its lines"
    if kernel.repeat:
        yield schedule.row_threads == (1 if schedule.across else schedule.threads), "a block or a thread takes a loop"
        yield schedule.lanes == 1 or (schedule.across and not device.gpu), "only a CPU's lanes take a loop each"
        yield schedule.across or schedule.threads.bit_count() == 1, "a block of a loop has a power of two of threads"
        yield schedule.across or schedule.threads >= device.shuffle_width, "threads that share a loop fill a warp"
        return
    shares_k = bool(device.gpu and kernel.product and schedule.tile and schedule.instruction == "fma")
    yield kernel.form == "row" or schedule.across, "only a row can be run along"
    yield kernel.form == "row" or shares_k or schedule.row_threads == 1, "threads share only a row, or a tile's k"
    shares_rows = schedule.row_threads > 1 or (not device.gpu and not schedule.across and schedule.lanes > 1)
    yield all(scan.jumps for scan in kernel.scans) or not shares_rows, "a scan without jumps runs serially"
    yield not schedule.chained or can_chain(kernel, device), "only a lone scan can be chained, where blocks may wait"
    yield (
        not schedule.chained or (not schedule.across and schedule.row_threads == schedule.threads),
        "a chained block takes one tile",
    )
    if kernel.in_order:
        yield not (device.gpu or schedule.grain or schedule.tile), "a scatter's updates are taken in order"
        yield schedule.lanes == 1 or stores_lines(kernel), "the lanes of a scatter would collide"
    if kernel.form == "row" and device.gpu:
        width = schedule.row_threads if schedule.across else min(schedule.row_threads, device.shuffle_width or 1024)
        fits = schedule.row_threads == 1 or schedule.unroll * schedule.row_threads <= width**2
        yield fits or not kernel.scans, "one warp can scan the totals of all the warps"
        warps = schedule.threads % max(device.shuffle_width, 1) == 0
        yield schedule.row_threads == 1 or warps, "threads that share rows come in whole warps"
    if kernel.product is None:
        yield len(schedule.tile) in (0, 2), "a map's tile is its lines and columns"
        yield schedule.instruction == "fma", "only a product has a matrix instruction"
        if device.gpu and schedule.tile:
            lines, columns = schedule.tile
            yield kernel.form == "map" and len(kernel.axes) > 1, "a GPU tiles only a map of two or more loops"
            covers = lines * columns == schedule.threads * schedule.unroll * schedule.lanes
            yield covers and lines % schedule.unroll == columns % schedule.lanes == 0, "the threads' vectors cover it"
    elif schedule.instruction != "fma":
        offered = [each.name for each in device.matrix_instructions if each.dtype is kernel.product.dtype]
        yield schedule.instruction in offered, f"{target.name} has no such instruction for {kernel.product.dtype}"
        yield len(schedule.tile) == 3, "a product's tile is its m, n and k"
        (m, n, _), (rows, columns) = schedule.tile, schedule.registers
        yield m % rows == n % columns == rows % 16 == columns % 16 == 0, "registers are 16s that divide the tile"
        fits = (rows, columns, schedule.lanes, schedule.tile[2] % 32) == (32, 32, 16, 0)
        yield device.gpu or fits, "AMX takes 32 x 32 registers, 16 lanes and a tile whose k is a multiple of 32"
    elif schedule.tile:
        yield len(schedule.tile) == 3, "a product's tile is its m, n and k"
        (m, n, depth), (rows, columns) = schedule.tile, schedule.registers
        yield m % rows == n % columns == columns % schedule.lanes == 0, "lanes divide registers, which divide the tile"
        members = schedule.threads // schedule.row_threads
        yield not device.gpu or members == m * n // (rows * columns), "each team's registers cover the tile"
        yield depth % schedule.row_threads == 0, "the teams divide the tile's k"
        yield schedule.pipeline <= 2, "at most two tiles are in flight"
        yield not device.gpu or rows % schedule.lanes == 0, "lanes divide registers"
        shares = [size * depth / schedule.threads for size in (m, n)]
        even = all(share >= 1 and share.is_integer() and int(share).bit_count() == 1 for share in shares)
        yield not (device.gpu and schedule.staged) or even, "each thread stages a power of two of each tile's elements"
        yield device.gpu or depth % schedule.lanes == 0, "lanes divide the tile's k"
