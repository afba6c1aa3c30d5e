"""A function's syntax tree from its file or notebook cell, and code from a changed tree."""

from __future__ import annotations
import __future__

import ast
import copy
import dis
import functools
import itertools
import linecache
import types
from collections.abc import Iterator, Sequence
from typing import Any

Function = ast.FunctionDef | ast.Lambda
_CALL_SETUP = ("PUSH_NULL", "NOP", "EXTENDED_ARG", "PRECALL", "COPY_FREE_VARS", "MAKE_CELL", "RESUME")


def tree_of(function: types.FunctionType) -> Function | None:
    """None if there is no source, or if that has been edited since and is no longer this function's."""
    code = function.__code__
    for is_fresh in (False, True):
        if is_fresh:
            linecache.checkcache(code.co_filename)
        text = "".join(linecache.getlines(code.co_filename, function.__globals__))
        for node in _functions(text).get((code.co_name, code.co_firstlineno), ()):
            if _compiles_to(node, code):
                return copy.deepcopy(node)
    return None


@functools.lru_cache(16)
def _functions(text: str) -> dict[tuple[str, int], list[Function]]:
    found: dict[tuple[str, int], list[Function]] = {}
    try:
        nodes = ast.walk(ast.parse(text))
    except (SyntaxError, ValueError):
        return found
    for node in nodes:
        if isinstance(node, ast.Lambda):
            found.setdefault(("<lambda>", node.lineno), []).append(node)
        elif isinstance(node, ast.FunctionDef):
            found.setdefault((node.name, min([node.lineno, *(x.lineno for x in node.decorator_list)])), []).append(node)
    return found


def _compiles_to(node: Function, code: types.CodeType) -> bool:
    """Import hooks rewrite assertions, so those are left out."""
    asserts = [x for x in ast.walk(node) if isinstance(x, ast.Assert)]
    skipped = {line for x in asserts for line in range(x.lineno, (x.end_lineno or 0) + 1)}
    try:
        own = compiled(copy.deepcopy(node), code)
    except SyntaxError:
        return False
    return list(_instructions(own, skipped)) == list(_instructions(code, skipped))


def _instructions(code: types.CodeType, skipped: set[int]) -> Iterator[tuple[Any, ...]]:
    """All that does not depend on the module around it."""
    yield code.co_argcount, code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    for step in dis.get_instructions(code):
        line, value = step.positions and step.positions.lineno, step.argval
        if step.opname in _CALL_SETUP or line in skipped or line is None or "JUMP" in step.opname:
            continue
        if type(value) is types.CodeType:
            yield from _instructions(value, skipped)
        elif step.opcode not in dis.hasjrel:
            name = step.opname.replace("LOAD_METHOD", "LOAD_ATTR").removesuffix("_CHECK")
            yield name, sorted(map(repr, value)) if type(value) is frozenset else repr(value)


def compiled(node: Function, like: types.CodeType, free: Sequence[str] = ()) -> types.CodeType:
    """The code of a function that stands where `like` did, and has some more `free` variables."""
    for argument in (x for x in ast.walk(node.args) if isinstance(x, ast.arg)):
        argument.annotation = None
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    statement: ast.stmt = ast.Expr(node) if isinstance(node, ast.Lambda) else node
    if isinstance(node, ast.FunctionDef):
        node.name, node.decorator_list, node.returns = "<function>", [], None
    outer: ast.stmt = defined("<outer>", [*like.co_freevars, *free], [statement])
    names = like.co_qualname.split(".")
    classes = [name for name, after in itertools.pairwise(names) if "<locals>" not in (name, after)]
    if classes:  # for its private names
        outer = ast.parse("class _: pass").body[0]
        outer.name, outer.body = classes[-1], [defined("<outer>", [*like.co_freevars, *free], [statement])]  # type: ignore[attr-defined]
    module = ast.fix_missing_locations(ast.Module([outer], []))
    flags = like.co_flags & __future__.annotations.compiler_flag
    code: types.CodeType = compile(module, like.co_filename, "exec", flags, dont_inherit=True)
    for _ in range(2 + bool(classes)):
        code = next(x for x in code.co_consts if type(x) is types.CodeType)
    return code.replace(co_name=like.co_name, co_qualname=like.co_qualname)


def defined(name: str, parameters: Sequence[str], body: list[ast.stmt]) -> ast.FunctionDef:
    """Its fields differ between Pythons, so the parser makes it."""
    node = ast.parse("def _(): pass").body[0]
    assert isinstance(node, ast.FunctionDef)
    node.name, node.args.args, node.body = name, [ast.arg(x) for x in parameters], body
    return node
