"""The end of a GPU product: a thread computes and stores the results that follow from its own sums."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from ...ir import index
from ...ir.nest import Store, Value
from ...ir.scalar import TRUE, Expr
from ...ir.statements import smaller
from ...ir.tiles import Product
from ...ir.walk import walk
from ..emitter import Emitter
from ..sizes import size_of
from ..vectors import Vectors

Place = Callable[[Expr], tuple[Expr, Expr]]
"""Gives the row and the first column of one of the thread's vectors."""
Totals = Callable[[Expr], Mapping[Expr, Expr]]
"""Gives the results of the folds, in one of their slots."""


class Epilogue:
    """Some vectors of `stores`, and of any `more` that the caller keeps itself.

    `shape` is their number, and their lanes. For `turns`, see `Vectors`.
    """

    def __init__(
        self,
        out: Emitter,
        product: Product,
        stores: Sequence[Store],
        shape: tuple[int, int],
        place: Place,
        more: Value = (),
        turns: int = 1,
    ) -> None:
        self._out, self._product, self._stores, self._place = out, product, stores, place
        (steps, lanes), roots = shape, [*(x for store in stores for x in store.exprs), *more]
        exprs = walk(roots, stop=lambda x: x.op == "fold")
        ahead = [x for x in exprs if x.op != "load" or not _awaits_sums(x)]
        self.vectors = Vectors(out, product.n, lanes, steps, ahead, turns=turns)
        self._has_effects = bool(stores) or any(x.op in ("check", "bounded") for x in exprs)

    def _locate(self, part: Expr, has_effects: bool) -> tuple[Expr, Expr]:
        """Unless it is stored or indexes, a vector past the edge may repeat the last one, which spares a branch."""
        out, product, lanes = self._out, self._product, self.vectors.lanes
        (m, n), rows, columns = self._place(part), out.extent(product.m), out.extent(product.n)
        repeats = not has_effects and index.extent(product.n) % lanes == 0
        out.sizes.require(size_of(product.n), multiple=lanes if repeats else 1)
        m = out.let("m", smaller(m, rows - 1) if repeats else m)
        n = out.let("n", smaller(n, columns - lanes) if repeats else n)
        out.bind(product.m, m)
        return n, TRUE if repeats else (m < rows) & (n < columns)

    def load(self) -> None:
        self.vectors.load(lambda part: self._locate(part, has_effects=False))

    def finish(self, totals: Totals, keep: Callable[[Expr], None] = lambda slot: None) -> None:
        """After `load`. At each slot, `keep` is called once the sum is known."""

        def visit(slot: Expr) -> None:
            self._out.known.update({x: self._out.let("total", value) for x, value in totals(slot).items()})
            keep(slot)

        self.vectors.run(lambda part: self._locate(part, self._has_effects), self._stores, visit)

    def run(self, totals: Totals) -> None:
        """Both steps at once."""
        self.load()
        self.finish(totals)


def _awaits_sums(load: Expr) -> bool:
    return any(x.op == "pick" for x in walk([load]))
