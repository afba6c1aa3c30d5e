"""A jitted function that is called inside another trace, of which it becomes a part."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..control import flow, session
from ..control.calls import callee
from ..interop import borrowing, scipy_sparse
from ..ops.conversion import asarray
from ..runtime.devices import resolve
from ..tensor.checks import collecting, report
from ..tensor.tensor import Tensor
from . import containers, pytree
from .arguments import Flat, Unread, build, is_array
from .environment import Environment
from .state import Edit


def _is_foreign(x: Any) -> bool:
    if type(x) in (Tensor, Unread) or not is_array(x):
        return False
    return not isinstance(x, np.ndarray) or x.dtype.kind not in "OSUT"


def inlined(function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """The plain call, but that the function is given tensors for arrays, and returns tensors for them."""
    if session.current.get() is None:
        return _in_session(function, args, keywords)
    function = callee(function, packages=True)
    if any(map(_is_foreign, pytree.reachable((args, keywords)))):
        flat = Flat((args, keywords), known=())
        matrices = {id(x) for x in flat.objects if scipy_sparse.is_sparse(x)}  # SciPy's own code needs their arrays
        results = _with_tensors(function, Flat((args, keywords), matrices, known=()) if matrices else flat)
    else:
        results = function(*args, **keywords)
    if any(map(_is_foreign, pytree.reachable(results))):
        return pytree.map_leaves(lambda x: asarray(x) if _is_foreign(x) else x, results)
    return results


def _in_session(function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Under `grad` or `vmap` alone. A try that teaches something is undone, and made again."""
    lessons, device = session.Lessons(), resolve()
    while True:
        environment, own = Environment([function, args, keywords]), session.Session(lessons, flow)
        tensors = {
            cell: (cell.node, cell.version) for x, _ in environment.tensors for cell in [x._cell.base or x._cell]
        }
        try:
            with session.capturing(own), collecting() as checks:
                results = inlined(function, args, keywords)
        except Exception as error:
            if not own.learn_from(error):
                raise
            environment.restore()
            for cell, (node, version) in tensors.items():
                cell.restate(node)
                cell.version = version
        else:
            report(checks.code(), checks.errors, device)
            return results


def _with_tensors(function: Callable[..., Any], flat: Flat) -> Any:
    arrays = {id(x): x for x in flat.leaves if _is_foreign(x)}
    tensors, copies = {key: asarray(x) for key, x in arrays.items()}, list[Any]()
    args, keywords = build(flat.outline, (tensors.get(id(x), x) for x in flat.leaves), copies)
    before = [containers.items(x) for x in copies]
    results = function(*args, **keywords)
    for key, x in tensors.items():
        if x._cell.version:
            target = arrays[key] if isinstance(arrays[key], np.ndarray) else borrowing.in_place(arrays[key])
            target[...] = x
    originals = {id(x): y for x, y in zip(copies, flat.objects)} | {id(x): arrays[key] for key, x in tensors.items()}
    for copy, original, parts in zip(copies, flat.objects, before):
        if edit := Edit.between(parts, after := containers.items(copy)):
            edit.apply(original, [originals.get(id(after[key]), after[key]) for key in edit.keys])
    return results
