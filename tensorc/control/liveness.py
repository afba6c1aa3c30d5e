"""Which of a function's variables a statement assigns, and which of those are read afterwards."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

Names = frozenset[str]
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_NAMING = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.ExceptHandler, ast.MatchAs, ast.MatchStar)


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """These and all within them, but for the insides of functions and classes."""
    for node in nodes:
        yield node
        if not isinstance(node, SCOPES):
            children = ast.iter_child_nodes(node)
            yield from own_nodes(x for x in children if not (isinstance(node, ast.comprehension) and x is node.target))


def assigned(nodes: Iterable[ast.AST]) -> Names:
    found: set[str | None] = set()
    for node in own_nodes(nodes):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            found.add(node.id)
        elif isinstance(node, _NAMING):
            found.add(node.name)
        elif isinstance(node, ast.alias):
            found.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.MatchMapping):
            found.add(node.rest)
    return frozenset(filter(None, found))


def _read(nodes: Iterable[ast.AST]) -> Names:
    everything = [x for node in nodes for x in ast.walk(node)]
    found = [x for x in everything if isinstance(x, ast.Name) and not isinstance(x.ctx, ast.Store)]
    found += [x.target for x in everything if isinstance(x, ast.AugAssign) and isinstance(x.target, ast.Name)]
    return frozenset(x.id for x in found)


class Liveness:
    """For code without jumps. `live` has the variables that matter after a branch, or between a loop's rounds."""

    def __init__(self, body: Sequence[ast.stmt], stops: dict[ast.AST, str], outer: Names) -> None:
        own = list(own_nodes(body))
        consumed = {x for call in own if isinstance(call, ast.Call) for x in call.args}
        later = [x for x in own if isinstance(x, SCOPES) or (isinstance(x, ast.GeneratorExp) and x not in consumed)]
        self.live: dict[ast.AST, Names] = {}
        self._stops, self._exposed = stops, dict[ast.AST, Names]()
        self._before(body, frozenset(), outer | _read(later))

    def _before(self, body: Sequence[ast.stmt], live: Names, always: Names) -> Names:
        for statement in reversed(body):
            live = self._before_one(statement, live | always, always)
        return live

    def _before_one(self, node: ast.stmt, live: Names, always: Names) -> Names:
        if isinstance(node, ast.If):
            self.live[node] = live
            return _read([node.test]) | self._before(node.body, live, always) | self._before(node.orelse, live, always)
        if isinstance(node, (ast.For, ast.While)):
            if node not in self._exposed:
                first = self._before(node.body, frozenset(), frozenset())
                own = _read([node.test if isinstance(node, ast.While) else node.target])
                self._exposed[node] = own | (first if isinstance(node, ast.While) else first - assigned([node.target]))
            self.live[node] = live = live | self._exposed[node] | {self._stops.get(node, "")}
            self._before(node.body, live, always)
            return live | _read([node.iter] if isinstance(node, ast.For) else [])
        parts: list[Any] = [node, *getattr(node, "cases", ()), *getattr(node, "handlers", ())]
        if blocks := [x.body for x in parts if _runs(x)]:
            live |= _read([node])  # an exception may leave it anywhere
            for block in (*blocks, getattr(node, "orelse", []), getattr(node, "finalbody", [])):
                self._before(block, live, live)
            return live
        is_plain = isinstance(node, ast.Assign) or (isinstance(node, ast.AnnAssign) and node.value is not None)
        targets = getattr(node, "targets", [getattr(node, "target", node)]) if is_plain else []
        return live - assigned(targets) | _read([node])


def _runs(node: ast.AST) -> bool:
    return not isinstance(node, SCOPES) and hasattr(node, "body")
