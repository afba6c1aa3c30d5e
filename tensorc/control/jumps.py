"""Writes `break`, `continue` and `return` as flags, and puts what follows each under a test of its flag."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from .liveness import SCOPES, own_nodes

RESULT, RETURNED = "<result>", "<returned>"
"""Like every name that conversion adds, they are none that a user can write."""


class _Loop(NamedTuple):
    stop: str
    skip: str
    """Set for the rest of a round."""


def name(text: str, context: ast.expr_context | None = None) -> ast.Name:
    return ast.Name(text, context or ast.Load())


def _set(flags: Sequence[str], value: bool, at: ast.AST) -> list[ast.stmt]:
    targets: list[ast.expr] = [name(flag, ast.Store()) for flag in flags]
    return [ast.copy_location(ast.Assign(targets, ast.Constant(value)), at)] if flags else []


def _unless(flag: str, body: list[ast.stmt]) -> ast.stmt:
    return ast.copy_location(ast.If(ast.UnaryOp(ast.Not(), name(flag)), body, []), body[0])


def _has(nodes: Sequence[ast.AST], *kinds: type) -> bool:
    """Whether one of these jumps leaves the statements."""
    for node in nodes:
        if isinstance(node, (ast.For, ast.While)):
            if (ast.Return in kinds and _has(node.body, ast.Return)) or _has(node.orelse, *kinds):
                return True
        elif isinstance(node, kinds) or (not isinstance(node, SCOPES) and _has([*ast.iter_child_nodes(node)], *kinds)):
            return True
    return False


def _never_ends(body: Sequence[ast.stmt]) -> bool:
    """Whether it surely returns or raises."""
    last = body[-1] if body else None
    if isinstance(last, ast.If):
        return _never_ends(last.body) and _never_ends(last.orelse)
    if isinstance(last, (ast.For, ast.While)) and not _has(last.body, ast.Break):
        return _never_ends(last.orelse) or bool(getattr(getattr(last, "test", None), "value", None) in (True, 1))
    return isinstance(last, (ast.Return, ast.Raise)) or (isinstance(last, ast.With) and _never_ends(last.body))


def is_convertible(body: Sequence[ast.stmt]) -> bool:
    """A jump out of `finally` swallows an exception, which no flag does."""
    return not any(_has(getattr(x, "finalbody", ()), ast.Return, ast.Break, ast.Continue) for x in own_nodes(body))


class Flags:
    """The `body` of a function without jumps, and the flag that `stops` each loop which has one."""

    def __init__(self, body: list[ast.stmt]) -> None:
        self.stops: dict[ast.AST, str] = {}
        self._numbers = itertools.count()
        self.returns = any(
            _has([x], ast.Return) for x in own_nodes(body) if isinstance(x, (ast.If, ast.For, ast.While))
        )
        if self.returns:
            ending = [] if _never_ends(body) else [ast.copy_location(ast.Return(None), body[-1])]
            last = ast.copy_location(ast.Return(name(RESULT)), body[-1])
            self.body = [*_set([RETURNED], False, body[0]), *self._block([*body, *ending], ()), last]
        else:
            self.body = self._block(body, ())

    def _block(self, body: Sequence[ast.stmt], loops: tuple[_Loop, ...]) -> list[ast.stmt]:
        done: list[ast.stmt] = []
        for place, node in enumerate(body):
            may_jump = self._may_jump([node])
            is_jump = isinstance(node, (ast.Return, ast.Break, ast.Continue))
            done += self._statement(node, loops)
            if may_jump and (is_jump or not body[place + 1 :]):
                break
            if may_jump:
                return [*done, _unless(loops[-1].skip if loops else RETURNED, self._block(body[place + 1 :], loops))]
        return done

    def _may_jump(self, nodes: Sequence[ast.stmt]) -> bool:
        return _has(nodes, ast.Break, ast.Continue, *[ast.Return] * self.returns)

    def _statement(self, node: ast.stmt, loops: tuple[_Loop, ...]) -> list[ast.stmt]:
        if isinstance(node, ast.Return) and self.returns:
            result = ast.copy_location(ast.Assign([name(RESULT, ast.Store())], node.value or ast.Constant(None)), node)
            return [result, *_set([RETURNED, *itertools.chain(*loops)], True, node)]
        if isinstance(node, (ast.Break, ast.Continue)):
            return _set(loops[-1] if isinstance(node, ast.Break) else [loops[-1].skip], True, node)
        if isinstance(node, (ast.For, ast.While)):
            return self._loop(node, loops)
        if isinstance(node, ast.Assert) and __debug__:
            error = ast.Call(name("AssertionError"), [node.msg] if node.msg else [], [])
            raised = ast.copy_location(ast.Raise(ast.copy_location(error, node)), node)
            return [ast.copy_location(ast.If(ast.UnaryOp(ast.Not(), node.test), [raised], []), node)]
        is_guarded = isinstance(node, (ast.Try, ast.TryStar)) and node.orelse and self._may_jump(node.body)
        parts = () if isinstance(node, SCOPES) else (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ()))
        for part, field in itertools.product(parts, ("body", "orelse", "finalbody")):
            if hasattr(part, field):
                setattr(part, field, self._block(getattr(part, field), loops))
        if is_guarded:
            node.orelse = [_unless(loops[-1].skip if loops else RETURNED, node.orelse)]  # type: ignore[attr-defined]
        return [node]

    def _loop(self, node: ast.For | ast.While, loops: tuple[_Loop, ...]) -> list[ast.stmt]:
        number, (otherwise, node.orelse) = next(self._numbers), (node.orelse, [])
        own, stops = _Loop(f"<stop {number}>", f"<skip {number}>"), _has(node.body, ast.Break, ast.Return)
        node.body = _set([own.skip] * self._may_jump(node.body), False, node) + self._block(node.body, (*loops, own))
        self.stops |= {node: own.stop} if stops else {}
        after = self._block(otherwise, loops)
        return [
            *_set([own.stop] * stops, False, node),
            node,
            *([_unless(own.stop, after)] if stops and after else after),
        ]
