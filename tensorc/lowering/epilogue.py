"""The end of a GPU product: a thread computes and stores the results that follow from its own sums."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..ir import index
from ..ir.nest import Product, Store, Value
from ..ir.scalar import TRUE, Expr
from ..ir.statements import smaller
from ..ir.walk import walk
from .emitter import Emitter
from .vectors import Vectors

Place = Callable[[Expr], tuple[Expr, Expr]]
"""Gives the row and the first column of one of the thread's vectors."""
Total = Callable[[Expr], Sequence[Expr]]
"""Gives the sum in one of their slots."""


class Epilogue:
    """`steps` vectors of `stores`, and of any `more` that the caller keeps itself. For `turns`, see `Vectors`."""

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
        ahead = [x for x in exprs if x.op != "load" or x.free.isdisjoint(product.total)]  # the rest await the sums
        self.vectors = Vectors(out, product.n, lanes, steps, ahead, turns=turns)
        self._has_effects = bool(stores) or any(x.op in ("check", "bounded") for x in walk(roots))

    def _locate(self, part: Expr, has_effects: bool) -> tuple[Expr, Expr]:
        """Unless it is stored or indexes, a vector past the edge may repeat the last one, which spares a branch."""
        out, product, lanes = self._out, self._product, self.vectors.lanes
        (m, n), rows, columns = self._place(part), out.extent(product.m), out.extent(product.n)
        repeats = not has_effects and index.extent(product.n) % lanes == 0
        m = out.let("m", smaller(m, rows - 1) if repeats else m)
        n = out.let("n", smaller(n, columns - lanes) if repeats else n)
        out.bind(product.m, m)
        return n, TRUE if repeats else (m < rows) & (n < columns)

    def load(self) -> None:
        self.vectors.load(lambda part: self._locate(part, has_effects=False))

    def finish(self, total: Total, keep: Callable[[Expr], None] = lambda slot: None) -> None:
        """After `load`. At each slot, `keep` is called once the sum is known."""

        def visit(slot: Expr) -> None:
            for var, value in zip(self._product.total, total(slot)):
                self._out.bind(var, self._out.let(var.attr[0], value))
            keep(slot)

        self.vectors.run(lambda part: self._locate(part, self._has_effects), self._stores, visit)


def epilogue(
    out: Emitter, product: Product, stores: Sequence[Store], shape: tuple[int, int], place: Place, total: Total
) -> None:
    """Both steps at once. `shape` is the number of vectors, and their lanes."""
    ending = Epilogue(out, product, stores, shape, place)
    ending.load()
    ending.finish(total)
