"""Rewrites a function so that each loop, branch and call goes through `flow`, which decides how it runs.

    for i in range(n):              def <loop>(<item>):
        total += f(i)                   nonlocal i, total
                                        i = <item>
                                        total += flow.callee(f)(i)
                                    flow.for_(flow.iterating(range)(n), <loop>, None, ("i",))

The last argument names the variables that nothing reads afterwards. Every line keeps its number.
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterable, Sequence
from typing import Any

from . import folds, jumps
from .jumps import name
from .liveness import Liveness, Names, assigned, own_nodes
from .source import Function, defined

FLOW = "<flow>"
_SEES_FRAME = frozenset(("locals", "eval", "exec", "_getframe", "currentframe"))
_SUSPENDS = (ast.Yield, ast.YieldFrom, ast.Await)


def obstacle(node: Function) -> str | None:
    """Why a function must run as it is."""
    body = node.body if isinstance(node.body, list) else [node.body]
    own = list(own_nodes(body))
    if any(isinstance(x, _SUSPENDS) for x in own):
        return "it is a generator"
    calls = [x for x in own if isinstance(x, ast.Call)]
    names = {
        getattr(x.func, "id", getattr(x.func, "attr", "")) for x in calls if isinstance(x.func, ast.Name) or x.args
    }
    if names & _SEES_FRAME or any(getattr(x.func, "id", "") in ("vars", "dir") and not x.args for x in calls):
        return "it looks at its own variables"
    return None if isinstance(node, ast.Lambda) or jumps.is_convertible(node.body) else "it jumps out of a finally"


def converted(node: Function, unsure: Names = frozenset()) -> Function:
    """The variables of the functions around it that are `unsure` may have been set on only one path."""
    return _Converter(node, unsure).function


def _flow(method: str, at: ast.AST, *args: ast.expr) -> ast.Call:
    """It stands on the first line of `at`, as a traceback shows a statement's head."""
    function = ast.Attribute(name(FLOW), method, ast.Load())
    call = ast.Call(function, list(args), [])
    for part in (call, function, function.value):
        _at_start(part, at)
    return call


def _at_start(node: Any, at: Any) -> Any:
    if hasattr(at, "lineno"):
        node.lineno = node.end_lineno = at.lineno
        node.col_offset, node.end_col_offset = at.col_offset, at.end_col_offset
        if at.end_lineno != at.lineno:
            node.end_col_offset = at.col_offset + 1
    return node


def _later(value: ast.expr) -> ast.Lambda:
    return ast.copy_location(ast.Lambda(ast.arguments([], [], None, [], [], None, []), value), value)


def _binds(nodes: Iterable[ast.AST]) -> bool:
    """Whether these assign a variable, and so cannot move into a lambda."""
    return any(isinstance(x, ast.NamedExpr) for x in own_nodes(nodes))


class _Converter(ast.NodeTransformer):
    def __init__(self, node: Function, unsure: Names) -> None:
        self.function, self._unsure, self._in_message = node, unsure, False
        self._folds: list[ast.stmt] | None = None
        """The functions that the statement in hand needs, where they would see the same variables as it does."""
        self._first = [x.arg for x in (*node.args.posonlyargs, *node.args.args)][:1]
        if isinstance(node, ast.Lambda):
            node.body = self.visit(node.body)
            return
        own = list(own_nodes(node.body))
        self._globals, shared = (
            frozenset(y for x in own if isinstance(x, kind) for y in x.names) for kind in (ast.Global, ast.Nonlocal)
        )
        flags = jumps.Flags(node.body)
        self._stops, self._live = flags.stops, Liveness(flags.body, flags.stops, self._globals | shared).live
        in_blocks = assigned(self._live) - self._globals
        self._unsure = unsure | in_blocks
        parameters = {x.arg for x in ast.walk(node.args) if isinstance(x, ast.arg)}
        head: list[ast.stmt] = [
            kind(sorted(x)) for kind, x in ((ast.Global, self._globals), (ast.Nonlocal, shared)) if x
        ]
        head += [ast.AnnAssign(name(x, ast.Store()), ast.Constant(0), None, 1) for x in in_blocks - shared - parameters]
        node.body = [*(_at_start(x, node) for x in head), *self._block(flags.body)]

    def _block(self, body: Sequence[ast.stmt]) -> list[ast.stmt]:
        outer, done = self._folds, list[ast.stmt]()
        for node in body:
            self._folds = []
            found = self.visit(node)
            done += [*self._folds, *(found if isinstance(found, list) else [found])]
        self._folds = outer
        return done or [ast.Pass()]

    def _defined(self, title: str, at: ast.AST, body: Sequence[ast.stmt], *parameters: str) -> ast.stmt:
        names = assigned(body) | {self._stops.get(at, "")} - {""}
        groups = (ast.Global, self._globals), (ast.Nonlocal, names - self._globals)
        head: list[ast.stmt] = [kind(sorted(x)) for kind, x in groups if x]
        found: ast.stmt = _at_start(defined(title, parameters, [*head, *self._block(body)]), at)
        return found

    def _dead(self, node: ast.AST) -> ast.expr:
        return ast.Constant(tuple(sorted(assigned([node]) - self._live[node])))  # type: ignore[arg-type]

    def _statement(self, method: str, at: ast.AST, *args: ast.expr) -> ast.stmt:
        found: ast.stmt = _at_start(ast.Expr(_flow(method, at, *args)), at)
        return found

    # Statements.

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        dead, blocks = self._dead(node), {"<if>": node.body, "<else>": node.orelse}
        functions = [self._defined(title, node, body) for title, body in blocks.items() if body]
        sides = [name(title) if body else ast.Constant(None) for title, body in blocks.items()]
        return [*functions, self._statement("if_", node, self._test(node.test), *sides, dead)]

    def visit_For(self, node: ast.For) -> list[ast.stmt]:
        dead, stop = self._dead(node), ast.Constant(self._stops.get(node))
        first = _at_start(ast.Assign([node.target], name("<item>")), node)
        body = self._defined("<loop>", node, [first, *node.body], "<item>")
        return [body, self._statement("for_", node, self._iterable(node.iter), name("<loop>"), stop, dead)]

    def visit_While(self, node: ast.While) -> list[ast.stmt]:
        dead, stop = self._dead(node), ast.Constant(self._stops.get(node))
        test = self._defined("<test>", node, [_at_start(_Test(test=node.test), node)])
        body = self._defined("<loop>", node, node.body)
        return [test, body, self._statement("while_", node, name("<test>"), name("<loop>"), stop, dead)]

    def visit__Test(self, node: _Test) -> ast.stmt:
        return ast.copy_location(ast.Return(self._test(node.test)), node)

    def visit_Try(self, node: ast.Try) -> ast.AST:
        self.generic_visit(node)
        if node.handlers:
            node.body = [_at_start(ast.With([ast.withitem(_flow("handling", node))], node.body), node)]
        return node

    def visit_Raise(self, node: ast.Raise) -> ast.AST:
        self._in_message = True
        self.generic_visit(node)
        self._in_message = False
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> list[ast.AST]:
        self.generic_visit(node)
        if not isinstance(node.target, ast.Name) or node.target.id not in self._unsure:
            return [node]
        value = self.visit_Name(ast.copy_location(name(node.target.id), node.target))
        return [ast.copy_location(ast.Assign([name(node.target.id, ast.Store())], value), node), node]

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        """A variable of the function around may have no annotation."""
        plain = ast.Assign([node.target], node.value) if node.value else ast.Pass()
        return self.generic_visit(ast.copy_location(plain, node))

    def visit_Global(self, node: ast.Global | ast.Nonlocal) -> ast.AST:
        return ast.copy_location(ast.Pass(), node)

    visit_Nonlocal = visit_Global

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.Lambda) -> ast.AST:
        node.args = self.visit(node.args)
        return node if obstacle(node) else converted(node, self._unsure)

    visit_Lambda = visit_FunctionDef

    def visit_ClassDef(self, node: ast.AST) -> ast.AST:
        return node

    visit_AsyncFunctionDef = visit_arg = visit_MatchValue = visit_MatchClass = visit_MatchMapping = visit_ClassDef

    # Expressions.

    def _test(self, node: ast.expr) -> ast.expr:
        """An expression of which only the truth matters."""
        if isinstance(node, ast.BoolOp) and not _binds(node.values[1:]):
            return self._joined(node, [_flow("truth", x, self._test(x)) for x in node.values])
        found: ast.expr = self.visit(node)
        return found

    def _joined(self, node: ast.BoolOp, values: Sequence[ast.expr]) -> ast.expr:
        method = "and_" if isinstance(node.op, ast.And) else "or_"
        return _flow(method, node, values[0], *map(_later, values[1:]))

    def _iterable(self, node: ast.expr) -> ast.expr:
        if not isinstance(node, ast.Call) or getattr(node.func, "id", "") == "super":
            found: ast.expr = self.visit(node)
            return found
        node.func, node.args = _flow("iterating", node, self.visit(node.func)), list(map(self._iterable, node.args))
        node.keywords = list(map(self.visit, node.keywords))
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        return (
            self.generic_visit(node) if _binds(node.values[1:]) else self._joined(node, [*map(self.visit, node.values)])
        )

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        return (
            _flow("not_", node, self._test(node.operand)) if isinstance(node.op, ast.Not) else self.generic_visit(node)
        )

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if _binds([node.body, node.orelse]):
            return self.generic_visit(node)
        return _flow("choose", node, self._test(node.test), *(_later(self.visit(x)) for x in (node.body, node.orelse)))

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        is_plain = len(node.ops) == 1 and not isinstance(node.ops[0], (ast.In, ast.NotIn))
        if is_plain or _binds(node.comparators):
            return self.generic_visit(node)
        kinds = ast.Constant(tuple(type(op).__name__ for op in node.ops))  # type: ignore[arg-type]
        return _flow("compare", node, kinds, self.visit(node.left), *(_later(self.visit(x)) for x in node.comparators))

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if getattr(node.func, "id", "") == "super" and not node.args and self._first:
            node.args = [name("__class__"), name(self._first[0])]
            return node
        fold = None if self._folds is None else folds.as_function(node, title := f"<fold {len(self._folds)}>")
        if fold is None or self._folds is None or obstacle(fold):
            self.generic_visit(node)
            node.func = _flow("callee", node.func, node.func)
            return node
        self._folds.append(self.visit(fold))
        given, kind = copy.deepcopy(node.args[0]), ast.Constant(getattr(node.func, "id", ""))
        given.generators[0].iter = name("<items>")  # type: ignore[attr-defined]
        plain = ast.copy_location(ast.Lambda(fold.args, self.visit(given)), node)
        items = self._iterable(node.args[0].generators[0].iter)  # type: ignore[attr-defined]
        return _flow("fold", node, self.visit(node.func), kind, items, name(title), plain)

    def visit_GeneratorExp(self, node: ast.AST) -> ast.AST:
        outer, self._folds = self._folds, None
        self.generic_visit(node)
        self._folds = outer
        return node

    visit_ListComp = visit_SetComp = visit_DictComp = visit_GeneratorExp

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load) and not isinstance(node.slice, ast.Constant):
            node.value = _flow("indexed", node.value, node.value)
        return node

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.AST:
        text = ast.Constant(ast.unparse(node.value))
        self.generic_visit(node)
        node.value = _flow("shown", node.value, node.value, text) if self._in_message else node.value
        return node

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if not isinstance(node.ctx, ast.Load) or node.id not in self._unsure:
            return node
        return _flow("returned" if node.id == jumps.RESULT else "read", node, node)


class _Test(ast.stmt):
    """The condition of a `while`, as the body of a function."""

    _fields = ("test",)

    def __init__(self, test: ast.expr) -> None:
        self.test = test
