"""Sharding: from the graph of a whole batch, the graph of some of its rows, with a rule for each kind of node.

A node is shared by all rows, or has `Rows`, or is a sum to which each row adds, or needs such a sum to be complete.
Whatever a rule cannot prove to be one of those is refused, so the shards together always mean what the whole does.
"""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable, Hashable, Mapping, Sequence

from . import graph, index, views
from .builders import is_reshape, varying_axes
from .graph import Node
from .index import Index, Shape
from .rows import Known, Position, Rows, Span, divisors, known_position, own_rows
from .walk import walk


class Sum(enum.Enum):
    TERM = enum.auto()
    """Each shard has a term of it."""
    LATER = enum.auto()
    """It can be computed only once the shards' terms have been added."""


Role = Rows | Sum | None
Labels = Sequence[Hashable]
_ADDITIVE = ("add", "subtract", "negative", "real", "imag", "conj", "complex")
_MOVING = ("materialise", "view", "update", "concat", "pick")


class CoupledRows(Exception):
    """Its arguments are the node, and what that does to the rows."""


class Shard:
    """Each node's role, and what it is for the rows of `span`: all of a shared node, its part of one that has rows.

    A reduction that starts from `passed` finds the first check that fails, and each shard may do that for itself.
    """

    def __init__(
        self, span: Span, leaves: Mapping[Node, Role], roots: Sequence[Node], passed: Node, known: Known | None = None
    ) -> None:
        self.span, self.passed, self.known = span, passed, known or {}
        self.roles: dict[Node, Role] = dict(leaves)
        self.done = {x: graph.make(x.kind, (), x.attr, self.shape(x, role), x.dtype) for x, role in leaves.items()}
        self.results: dict[Node, Sequence[Role]] = {}
        """The roles of a loop's results."""
        self.is_placed = False
        """Whether the nodes hold only for a span that starts where this one does."""
        self.add(roots)

    def add(self, roots: Sequence[Node]) -> None:
        for node in walk(roots):
            if node not in self.done:
                self.roles[node], self.done[node] = self._sharded(node)
                self.done[node].origin = self.done[node].origin or node.origin

    def _sharded(self, node: Node) -> tuple[Role, Node]:
        roles = [self.roles[arg] for arg in node.args]
        if node.kind == "pick" and node.args[0] in self.results:
            return self.results[node.args[0]][node.attr], graph.pick(self.done[node.args[0]], node.attr)
        if not any(roles):
            return None, graph.rebuild(node, tuple(self.done[arg] for arg in node.args))
        if not any(isinstance(role, Rows) for role in roles):
            return _of_sums(self, node)
        if Sum.LATER in roles or (Sum.TERM in roles and node.kind not in ("scatter", "loop")):
            raise CoupledRows(node, "gives each row a value that comes from a sum over all rows")
        if node.kind not in _RULES:
            raise CoupledRows(node, "cannot be shown to keep the rows apart")
        return _RULES[node.kind](self, node)

    def shape(self, node: Node, role: Role) -> Shape:
        return self.span.shape(node.shape, role) if isinstance(role, Rows) else node.shape

    def made(self, node: Node, role: Role, args: Sequence[Node]) -> tuple[Role, Node]:
        return role, graph.make(node.kind, tuple(args), node.attr, self.shape(node, role), node.dtype)

    def as_role(self, node: Node, role: Role) -> Node:
        """A node of this role, or a shared one, which is cut to the span or counts in the first term alone."""
        done = self.done[node]
        if self.roles[node] == role:
            return done
        if node.kind == "constant" and (isinstance(role, Rows) or not node.value):
            return graph.make("constant", (), node.attr, self.shape(node, role), node.dtype)
        if not isinstance(role, Rows):
            self.is_placed = True
            return graph.constant(0, node.dtype, node.shape) if self.span.start else done
        varies = role.axis in varying_axes(done)
        self.is_placed |= varies
        at = (self.span if varies else self.span._replace(start=0)).in_whole(node.shape, role)
        if node.kind == "iota":
            return graph.iota(views.iota_value(node, at), self.shape(node, role))
        return graph.view(done, at, self.shape(node, role))

    def aligned(
        self, node: Node, args: Sequence[Node], labels: Sequence[Labels], *given: tuple[Hashable, int]
    ) -> tuple[Hashable, int, list[Node]]:
        """The label and the stride of the one axis that holds the rows of all `args`, and their parts."""
        roles = [self.roles[arg] for arg in args]
        found = {*given, *((own[x.axis], x.stride) for x, own in zip(roles, labels) if isinstance(x, Rows))}
        if len(found) != 1:
            raise CoupledRows(node, "pairs each row with other rows")
        ((label, stride),) = found
        wanted = [Rows(own.index(label), stride) if label in own else None for own in labels]
        return label, stride, list(map(self.as_role, args, wanted))

    def positions(self, node: Node, known: Position, rows: Rows, stride: int) -> Node:
        """Positions that keep to their own rows of an axis with this stride, counted within the span's part of it."""
        first, shape = self.span._replace(start=0), self.shape(node, rows)
        whole = dict(zip(index.axes(node.shape), first.in_whole(node.shape, rows)))
        (least,) = index.substitute([known.least], whole)
        local = first.in_part(least, stride)
        if not known.spread and known_position(node, self.known):
            return graph.iota(local, shape)
        self.is_placed = True
        shift = graph.iota(local - least - self.span.start * stride, shape)
        return graph.elementwise("add", self.as_role(node, rows), shift)


def _axes(x: Node) -> Labels:
    return range(len(x.shape))


def _is_sum(node: Node) -> bool:
    if node.kind != "reduce" or node.attr.count != 1 or node.dtype.kind == "b":
        return False
    (result,) = node.attr.results
    return bool(result.op == "add" and set(result.args) == set(node.attr.combine.parameters))


def _linear_places(node: Node, is_term: Sequence[bool]) -> Sequence[int]:
    """The arguments in which a node is linear, all of them together."""
    is_cast = node.op in ("cast", "narrow") and node.dtype.kind in "fc" and node.args[0].dtype.kind in "fc"
    if node.op in _ADDITIVE + _MOVING or is_cast or _is_sum(node):
        return range(len(node.args))
    if node.op in ("multiply", "contract"):
        return (is_term.index(True),)
    return {"divide": (0,), "gather": (0,), "where": (1, 2), "scatter": (0, 2)}.get(node.op, ())


def _of_sums(shard: Shard, node: Node) -> tuple[Role, Node]:
    """What is linear in sums is a sum."""
    roles = [shard.roles[arg] for arg in node.args]
    places = () if Sum.LATER in roles else _linear_places(node, [role is Sum.TERM for role in roles])
    wanted = [Sum.TERM if place in places else None for place in range(len(roles))]
    if any(role not in (None, own) for role, own in zip(roles, wanted)):
        return Sum.LATER, node
    return shard.made(node, Sum.TERM, list(map(shard.as_role, node.args, wanted)))


def _labelled(shard: Shard, node: Node, labels: Sequence[Labels], result: Labels) -> tuple[Role, Node]:
    """A node whose arguments' axes and its own have these labels. If it lacks the rows', it adds over them."""
    label, stride, args = shard.aligned(node, node.args, labels)
    return shard.made(node, Rows(result.index(label), stride) if label in result else Sum.TERM, args)


def _map(shard: Shard, node: Node) -> tuple[Role, Node]:
    return _labelled(shard, node, list(map(_axes, node.args)), _axes(node))


def _contract(shard: Shard, node: Node) -> tuple[Role, Node]:
    return _labelled(shard, node, ["bmk", "bkn"], "bmn")


def _fold_labels(node: Node, axes: Sequence[int]) -> tuple[list[Labels], Labels]:
    """Those of a reduction's or a scan's arguments, and of the axes that it does not run along."""
    every, count = _axes(node.args[0]), node.attr.count
    kept = [axis for axis in every if axis not in axes]
    return [*[every] * count, *(kept if x.shape else () for x in node.args[count:])], kept


def _reduce(shard: Shard, node: Node) -> tuple[Role, Node]:
    role, made = _labelled(shard, node, *_fold_labels(node, node.attr.axes))
    if role is not Sum.TERM:
        return role, made
    if node.attr.is_guard:
        return None, made
    if node.op == "min" and known_position(node.args[1], shard.known) == known_position(shard.passed, {}):
        return None, made
    if not _is_sum(node):
        raise CoupledRows(node, "reduces over the rows, and is no sum")
    return shard.made(node, role, [made.args[0], shard.as_role(node.args[1], role)])


def _along(shard: Shard, node: Node, labels: Sequence[Labels], axis: int) -> tuple[Role, Node]:
    role, made = _labelled(shard, node, labels, _axes(node))
    if isinstance(role, Rows) and role.axis == axis:
        raise CoupledRows(node, "runs along the rows")
    return role, made


def _scan(shard: Shard, node: Node) -> tuple[Role, Node]:
    return _along(shard, node, _fold_labels(node, [node.attr.axis])[0], node.attr.axis)


def _sort(shard: Shard, node: Node) -> tuple[Role, Node]:
    return _along(shard, node, [_axes(node)] * len(node.args), 1)


def _concat(shard: Shard, node: Node) -> tuple[Role, Node]:
    """Along the axis of the rows, it may only join whole batches."""
    rows = next(role for arg in node.args if isinstance(role := shard.roles[arg], Rows))
    if any(arg.shape[rows.axis] % (shard.span.length * rows.stride) for arg in node.args):
        raise CoupledRows(node, "joins other elements to the rows")
    return _map(shard, node)


def _view(shard: Shard, node: Node) -> tuple[Role, Node]:
    source, own = shard.done[node.args[0]], shard.roles[node.args[0]]
    assert isinstance(own, Rows)
    found = _region(shard.span._replace(start=0), node.attr, node.shape, own)
    if found is None:
        raise CoupledRows(node, "takes rows by their places, or moves them")
    rows, shape = found[0], shard.shape(node, found[0])
    return rows, views.reshape(source, shape) if is_reshape(node) else graph.view(source, found[1], shape)


def _update(shard: Shard, node: Node) -> tuple[Role, Node]:
    """Like the view of its region, from the other side."""
    (target, value), first = node.args, shard.span._replace(start=0)
    places = [Rows(axis, stride) for axis, n in enumerate(node.shape) for stride in divisors(n // first.length)]
    for own in (x for x in places if shard.roles[target] in (None, x) and not node.shape[x.axis] % first.length):
        if (found := _region(first, node.attr, value.shape, own)) and shard.roles[value] in (None, found[0]):
            args = shard.as_role(target, own), shard.as_role(value, found[0])
            return own, graph.make(node.kind, args, found[1], args[0].shape, node.dtype)
    raise CoupledRows(node, "writes rows by their places")


def _region(span: Span, at: Index, shape: Shape, source: Rows) -> tuple[Rows, Index] | None:
    """The rows of a view of this shape and its index within the span, if each element stays in its row."""
    others = at[: source.axis] + at[source.axis + 1 :]
    rows = own_rows(Position(at[source.axis]), shape, source.stride, span.length, others)
    if rows is None:
        return None
    local = list(index.substitute(at, dict(zip(index.axes(shape), span.in_whole(shape, rows)))))
    local[source.axis] = span.in_part(local[source.axis], source.stride)
    return rows, tuple(local)


def _gather(shard: Shard, node: Node) -> tuple[Role, Node]:
    (source, *positions), own = node.args, shard.roles[node.args[0]]
    if not isinstance(own, Rows):
        return _labelled(shard, node, [(), *map(_axes, positions)], _axes(node))
    chosen = positions.pop(own.axis)
    known = known_position(chosen, shard.known)
    rows = known and own_rows(known, node.shape, own.stride, shard.span.length)
    if not known or not rows or known.least.bounds[0] < 0 or shard.roles[chosen] not in (None, rows):
        raise CoupledRows(node, "may read other rows than its own")
    args = shard.aligned(node, positions, list(map(_axes, positions)), rows)[2]
    args.insert(own.axis, shard.positions(chosen, known, rows, own.stride))
    return shard.made(node, rows, [shard.done[source], *args])


def _scatter(shard: Shard, node: Node) -> tuple[Role, Node]:
    """The rows are its columns, or each writes its own part of the target, or all add to one target."""
    (target, places, updates), length = node.args, shard.span.length
    roles = own, of_places, of_updates = [shard.roles[arg] for arg in node.args]
    if Sum.TERM not in roles and any(isinstance(role, Rows) and role.axis == 1 for role in roles):
        return _labelled(shard, node, ["tc", "u", "uc"], "tc")
    known = None if Sum.TERM in roles else known_position(places, shard.known, may_drop=True)
    if known and known.least.bounds[0] >= 0 and not target.shape[0] % length:
        for stride in [own.stride] if isinstance(own, Rows) else divisors(target.shape[0] // length):
            rows = own_rows(known, places.shape, stride, length)
            if rows and {of_places, of_updates} <= {None, rows}:
                args = shard.as_role(target, Rows(0, stride)), shard.positions(places, known, rows, stride)
                return shard.made(node, Rows(0, stride), [*args, shard.as_role(updates, rows)])
    if node.attr.adds and node.dtype.kind != "b" and not isinstance(own, Rows) and Sum.TERM not in roles[1:]:
        label, _, parts = shard.aligned(node, [places, updates], ["u", "uc"])
        if label == "u":
            return shard.made(node, Sum.TERM, [shard.as_role(target, Sum.TERM), *parts])
    raise CoupledRows(node, "may write into other rows than its own")


def _loop(shard: Shard, node: Node) -> tuple[Role, Node]:
    """The rows are those that `vmap` gave it, or else they lie in its body."""
    (count, *captured), loop, lead = node.args, node.attr, len(node.attr.batch)
    roles = [shard.roles[x] for x in captured]
    if shard.roles[count]:
        raise CoupledRows(node, "takes its number of steps from all the rows")
    mapped = next((role for role in roles if isinstance(role, Rows) and role.axis < lead), None)
    if mapped and Sum.TERM not in roles:
        labels = [[axis if n > 1 else None for axis, n in enumerate(x.shape)] for x in captured]
        args = shard.aligned(node, captured, labels)[2]
        loop = dataclasses.replace(loop, batch=shard.span.shape(loop.batch, mapped))
        shard.results[node] = [mapped] * len(loop.states)
    elif mapped:
        raise CoupledRows(node, "gives each row a value that comes from a sum over all rows")
    else:
        loop, states = _body(shard, node, {x: _moved(role, -lead) for x, role in zip(loop.captures, roles)})
        args, shard.results[node] = [shard.done[x] for x in captured], [_moved(role, lead) for role in states]
    return Sum.LATER, graph.loop(loop, shard.done[count], args)


def _moved(role: Role, axes: int) -> Role:
    return role._replace(axis=role.axis + axes) if isinstance(role, Rows) else role


def _body(shard: Shard, node: Node, captures: Mapping[Node, Role]) -> tuple[graph.Loop, list[Role]]:
    """Each state is shared, until its initial value or a step shows otherwise: a fixed point."""
    loop: graph.Loop = node.attr
    states: dict[Node, Role] = dict.fromkeys(loop.states)
    pairs = [*zip(loop.states, loop.results), *((state, x) for state, x in zip(loop.states, loop.initial) if x)]
    outside = ((own, known_position(x, shard.known)) for own, x in zip(loop.captures, node.args[1:]))
    known = {own: x for own, x in outside if x and not (loop.batch and x.least.free)}
    while True:
        body, before = Shard(shard.span, {**captures, **states}, loop.roots, shard.passed, known), dict(states)
        for state, value in pairs:
            states[state] = states[state] or body.roles[value]
            if body.roles[value] is Sum.LATER or body.roles[value] not in (None, states[state]):
                raise CoupledRows(node, "carries a state in which the rows depend on each other")
        if states == before:
            break
    if loop.conditional and states[loop.states[-1]]:
        raise CoupledRows(node, "takes its number of steps from all the rows")
    loop = loop.with_roots([body.as_role(value, states[state]) for state, value in pairs])
    shard.is_placed |= body.is_placed
    own, captured = (tuple(body.done[x] for x in group) for group in (loop.states, loop.captures))
    return dataclasses.replace(loop, states=own, captures=captured), list(states.values())


_RULES: dict[str, Callable[[Shard, Node], tuple[Role, Node]]] = {
    "map": _map,
    "view": _view,
    "update": _update,
    "concat": _concat,
    "gather": _gather,
    "contract": _contract,
    "reduce": _reduce,
    "scan": _scan,
    "scatter": _scatter,
    "sort": _sort,
    "select": _sort,
    "pick": _map,
    "loop": _loop,
}
