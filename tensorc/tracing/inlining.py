"""A jitted function that is called inside another trace, of which it becomes a part."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..interop import borrowing
from ..ops.conversion import asarray
from ..tensor.tensor import Tensor
from . import containers, pytree
from .arguments import Flat, Unread, build, is_array
from .state import Edit


def _is_foreign(x: Any) -> bool:
    if type(x) in (Tensor, Unread) or not is_array(x):
        return False
    return not isinstance(x, np.ndarray) or x.dtype.kind not in "OSUT"


def inlined(function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """The plain call, but that the function is given tensors for arrays, and returns tensors for them."""
    if any(map(_is_foreign, pytree.reachable((args, keywords)))):
        results = _with_tensors(function, Flat((args, keywords), known=()))
    else:
        results = function(*args, **keywords)
    if any(map(_is_foreign, pytree.reachable(results))):
        return pytree.map_leaves(lambda x: asarray(x) if _is_foreign(x) else x, results)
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
