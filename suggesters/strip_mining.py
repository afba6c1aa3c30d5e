"""Strip mining: a product that is too large to store, and that no kernel can keep on the chip, is taken in strips."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence

from tensorc.fusion.families import Family, carried_columns, swept_families
from tensorc.fusion.one_pass import most_row_bytes
from tensorc.ir import graph
from tensorc.ir.builders import after, token
from tensorc.ir.dtypes import int64
from tensorc.ir.graph import Graph, Node
from tensorc.ir.rows import Rows, Span, divisors
from tensorc.ir.sharding import CoupledRows, Shard, Sum
from tensorc.ir.target import Target
from tensorc.ir.walk import walk
from tensorc.registry import Suggester, Suggestion

_LARGE_BYTES, _WIDENING = 1 << 26, 16
"""How large the product must be, and how much longer its rows than its k."""
_FEWEST_STRIPS, _MOST_STRIPS = 4, 32
_UNCHECKED = graph.constant(-1, int64)


class StripMining(Suggester):
    """Multiply some rows of a very wide product, finish all that reads them, and only then go on to the next.

    It serves the logits of a large vocabulary, whose gradients have too many sums a row to stay on the chip. Rows
    must not depend on each other. What adds over them, such as the gradient of the weights, is summed strip by strip.
    """

    name = "strip_mining"
    phase = "optimise"
    order = 55
    trusted = True

    def suggest(self, subject: Graph, target: Target) -> Iterator[Suggestion]:
        if target.scope != "device":
            return
        for family, readers in swept_families(subject.nodes(), _is_wide, subject.outputs).items():
            product, *others = (x for x in family if x.kind == "contract")
            columns = max((carried_columns(x, family) for x in readers if x.kind == "contract"), default=0)
            if not others and columns * product.dtype.itemsize > most_row_bytes(target.capabilities):
                description = f"take a product of {' x '.join(map(str, product.shape))} in strips of its rows"
                yield Suggestion(description, functools.partial(_in_strips, subject, product, family, readers))


def _is_wide(product: Node) -> bool:
    """A strip comes `after` another, and is not cut again."""
    (_, m, n), k = product.shape, product.args[0].shape[2]
    if product.attr or product.nbytes < _LARGE_BYTES or n < _WIDENING * k or m < k:
        return False
    return all(x.op != "after" for x in walk(product.args[:1], stop=lambda x: x.kind != "view"))


def _in_strips(subject: Graph, product: Node, family: Family, readers: Sequence[Node]) -> Graph:
    """The rows may have been reshaped into several axes. Then they are cut along the first."""
    ends = [*readers, *(x for x in subject.nodes() if x.kind == "pick" and x.args[0] in readers)]
    for length in sorted(divisors(product.shape[1]), reverse=True)[:-1]:
        try:
            return Graph(graph.replace(subject.outputs, _from_strips(product, family, ends, length)))
        except CoupledRows:
            continue
    return subject


def _from_strips(product: Node, family: Family, ends: Sequence[Node], length: int) -> dict[Node, Node]:
    """Each value that follows from the product, when its rows are `length` runs. A strip's sums wait in memory, so it
    is to have at least twice as many elements as they."""
    a, b = product.args
    count = min(max(a.shape[1] // (2 * a.shape[2]), _FEWEST_STRIPS), _MOST_STRIPS, length)
    rows, pieces, finished = Rows(1, a.shape[1] // length), dict[Node, list[Node]](), list[Node]()
    for start, end in itertools.pairwise(length * strip // count for strip in range(count + 1)):
        shard = Shard(Span(length, start, end - start), {}, product.args, _UNCHECKED)
        shard.roles[product], shard.done[product] = (
            rows,
            graph.contract(after(token(finished), shard.as_role(a, rows)), b),
        )
        shard.add(ends)
        for node, role in shard.roles.items():
            if role is Sum.LATER or (isinstance(role, Rows) and node.shape[role.axis] != length * role.stride):
                raise CoupledRows(node, "cannot be put together from strips")
            if role is Sum.TERM and node in pieces:
                pieces[node] = [graph.elementwise("add", *pieces[node], shard.done[node])]
            elif role and node not in family and not hasattr(node.attr, "results"):
                pieces.setdefault(node, []).append(shard.done[node])
        finished = [pieces[x][-1] for x in ends if x.kind == "contract"]
    return {
        x: graph.concat(own, getattr(shard.roles[x], "axis", 0)) if own[1:] else own[0] for x, own in pieces.items()
    }
