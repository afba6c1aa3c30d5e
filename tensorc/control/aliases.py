"""Arrays that are one array if some branch was taken, as `y` and `a` are after `y = a if c else b`."""

from __future__ import annotations

from collections.abc import Collection
from weakref import WeakKeyDictionary

from ..ir import graph
from ..ir.extents import ALWAYS
from ..ir.graph import Node
from ..tensor import context
from ..tensor.cells import Cell
from .conditions import NEVER, also, either

Sharing = dict[Cell, Node | None]
"""An array's own cell, and then the others that it may be, each with the condition for that.

None is for a part, or for an unknown condition.
"""


class Aliases:
    """Those of one scope. Any two cells that may be one array have a link of their own."""

    def __init__(self) -> None:
        self._links: WeakKeyDictionary[Cell, WeakKeyDictionary[Cell, Node | None]] = WeakKeyDictionary()
        self._label, self._is_passing = "", False

    def link(self, first: Cell, second: Cell, condition: Node | None, label: str) -> None:
        if condition is NEVER:
            return
        before = self.sharing(first, True).get(second, NEVER)
        is_alike = (first.shape, first.dtype) == (second.shape, second.dtype)
        condition = either(before, condition) if before and condition and is_alike else None
        self._label = self._label if condition else label
        for near, far in ((first, second), (second, first)):
            self._links.setdefault(near, WeakKeyDictionary())[far] = condition

    def link_through(self, new: Cell, old: Cell, condition: Node | None, label: str, since: int) -> None:
        """With `old`, and with all that it may be among the cells from before the serial `since`."""
        for cell, holds in self.sharing(old, True).items() if condition is not NEVER else ():
            if cell.serial < since:
                self.link(new, cell, holds and condition and also(condition, holds), label)

    def sharing(self, cell: Cell, is_whole: bool) -> Sharing:
        found: Sharing = {cell: ALWAYS, **self._links.get(cell, {})}
        return found if is_whole else dict.fromkeys(found)

    def among(self, reached: Collection[Cell]) -> Aliases:
        """For a scope within. What it has no name for is written through once, when it ends."""
        found = Aliases()
        for cell in (x for x in self._links if x in reached):
            found._links[cell] = WeakKeyDictionary({x: y for x, y in self._links[cell].items() if x in reached})
        found._label = self._label
        return found

    def pass_on(self, written: Cell) -> None:
        if self._is_passing:
            return
        self._is_passing = True
        try:
            for other, condition in list(self._links.get(written, {}).items()):
                if condition is None:
                    file, line = context.user_line()
                    raise context.NoValue(
                        f"{file}:{line} assigns into an array that may share elements with {self._label}, depending "
                        "on data. Give that variable a copy",
                        [written.current(), other.current()],
                    )
                other.write(graph.elementwise("where", condition, written.current(), other.current()))
        finally:
            self._is_passing = False


def same(first: Sharing, second: Sharing) -> Node | None:
    """The condition for two arrays to be one."""
    if not (first and second):
        return NEVER
    own, is_whole = next(iter(second.items()))
    holds = first.get(own, NEVER)
    return holds if is_whole or holds is NEVER else None


def current() -> Aliases:
    scope = context.tracing.get()
    assert scope is not None
    scope.aliases = scope.aliases or Aliases()
    found: Aliases = scope.aliases
    return found
