"""Costly values that runs of adjacent positions share, such as a block of four random words: each is computed once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..ir import index
from ..ir.dtypes import INDEX
from ..ir.scalar import Expr, rebuild, variable
from ..ir.statements import permute
from ..ir.walk import transform, walk
from .cache import Cache, cache
from .emitter import Emitter


class Hoisted(NamedTuple):
    """The `values` change with `var` only every `run` positions."""

    var: Expr
    run: int
    values: tuple[Expr, ...]

    @classmethod
    def find(cls, exprs: Iterable[Expr], var: Expr) -> Hoisted | None:
        """The calls among `exprs` that depend on `var` only through one small quotient, and read nothing by it."""
        exprs = walk(exprs, stop=lambda x: var not in x.free or x.op == "pick")
        quotient = next((x for x in exprs if x.op == "div" and x.args[0] is var and x.attr in (2, 4)), None)
        shared = {quotient}
        for x in exprs:
            is_pure = x.args and x.op not in ("load", "check", "pick")
            if var in x.free and is_pure and all(y in shared or var not in y.free for y in x.args):
                shared.add(x)
        calls = tuple(x for x in exprs if x in shared and x.op == "call")
        return cls(var, quotient.attr, calls) if quotient is not None and calls else None

    def compute(self, out: Emitter, number: Expr) -> tuple[Expr, ...]:
        """The values for the run that has this `number`."""
        quotient = index.floor_div(self.var, self.run)
        own = variable("#run", INDEX, quotient.bounds[1] + 1)
        done = transform(self.values, lambda x, args: own if x is quotient else rebuild(x, args))
        with out.assuming():
            out.bind(own, number)
            return tuple(out.let("shared", x, numbered=True) for x in out.values([done[x] for x in self.values]))

    def spread(self, out: Emitter, start: Expr) -> Cache:
        """The values for each of the `run` SIMD vectors from `start`, from one vector of runs."""
        assert out.lane is not None
        lanes, values = index.extent(out.lane), self.compute(out, (start >> self.run // 2) + out.lane)
        spread = cache(out, self.values, "spread", self.run * lanes, lanes=lanes)
        for part in range(self.run):
            sources = [(part * lanes + n) // self.run for n in range(lanes)]
            spread.put(out.lane + part * lanes, [permute(x, f"part{part}_of{self.run}", sources) for x in values])
        return spread

    def of_runs(self, out: Emitter, start: Expr, count: int) -> Cache:
        """The values for each run among a GPU thread's `count` positions from `start`."""
        runs = cache(out, self.values, "of_run", count // self.run)
        with out.unrolled("run", count // self.run) as run:
            runs.put(run, self.compute(out, (start >> self.run // 2) + run))
        return runs

    def recall(self, out: Emitter, values: Sequence[Expr], place: Expr) -> None:
        """Take these as the values, at this `place` in their run."""
        out.known.update(zip(self.values, values))
        out.known[index.modulo(self.var, self.run)] = place
