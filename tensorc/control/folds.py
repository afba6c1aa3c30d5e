"""Writes `sum(f(i) for i in range(n))`, and the same for `min`, `max`, `any` and `all`, as a function with a loop."""

from __future__ import annotations

import ast
import copy

from .jumps import name
from .source import defined

_ORDERED = """
_seen = False
for _ in _:
    _each = _
    if not _seen or _each {} _best:
        _best = _each
    _seen = True
if not _seen:
    raise ValueError("there are no items to choose from")
return _best
"""
_BODIES = {
    "sum": "_total = 0\nfor _ in _:\n    _total = _total + _\nreturn _total",
    "min": _ORDERED.format("<"),
    "max": _ORDERED.format(">"),
    "any": "for _ in _:\n    if _:\n        return True\nreturn False",
    "all": "for _ in _:\n    if not _:\n        return False\nreturn True",
}
"""The loop stands for the generator's own, and `_` within it for the generator's element."""


def as_function(call: ast.Call, title: str) -> ast.FunctionDef | None:
    """It takes the first iterable."""
    kind, (given, *others) = getattr(call.func, "id", ""), call.args or [call]
    kinds = (ast.GeneratorExp,) if kind in ("any", "all") else (ast.GeneratorExp, ast.ListComp)
    if kind not in _BODIES or others or call.keywords or not isinstance(given, kinds):
        return None
    if any(isinstance(x, (ast.NamedExpr, ast.Await)) or getattr(x, "is_async", False) for x in ast.walk(given)):
        return None
    template = ast.parse(_BODIES[kind])
    for node in ast.walk(template):
        ast.copy_location(node, call)
    body = _Filler(copy.deepcopy(given)).visit(template).body
    return ast.copy_location(defined(title, ["<items>"], body), call)


class _Filler(ast.NodeTransformer):
    def __init__(self, given: ast.GeneratorExp | ast.ListComp) -> None:
        self._given = given
        given.generators[0].iter = name("<items>")

    def visit_Name(self, node: ast.Name) -> ast.expr:
        node.id = f"<{node.id[1:]}>" if node.id.startswith("_") else node.id
        return self._given.elt if node.id == "<>" else node

    def visit_For(self, node: ast.For) -> ast.stmt:
        body = [self.visit(x) for x in node.body]
        for each in reversed(self._given.generators):
            for test in reversed(each.ifs):
                body = [ast.copy_location(ast.If(test, body, []), test)]
            body = [ast.copy_location(ast.For(each.target, each.iter, body, []), each.target)]
        found: ast.stmt = body[0]
        return found
