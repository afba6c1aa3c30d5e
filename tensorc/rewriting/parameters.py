"""A custom kernel's parameters: which are numbers, and what they may be called in its source."""

from __future__ import annotations

import inspect
import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ..tensor.numbers import TracedNumber
from ..tensor.tensor import Tensor

_TAKEN = re.compile(r"tc_.*|blocks?|block_[xyz]|task|scratch|char|short|int|long|float|double|signed|const|default")
_OPENCL_WORDS = ("kernel", "global", "local", "constant", "private", "half")
_DERIVED = re.compile(r"(.+)_(?:t|at|size|ndim|shape\d*)")
_NUMBER_TYPES = {"float": float, "int": int, "bool": int}


def number_type(label: str, parameter: inspect.Parameter, x: Any) -> type | None:
    """Whether the source has it as an int or a float. An annotation says so for 0-d tensors too."""
    annotation, x = parameter.annotation, x.value if type(x) is TracedNumber else x
    wanted = _NUMBER_TYPES.get(annotation if isinstance(annotation, str) else getattr(annotation, "__name__", ""))
    is_number = x._is_weak if type(x) is Tensor else isinstance(x, (int, float, complex, np.number, np.bool_))
    if not (wanted or is_number):
        return None
    dtype = x.dtype if hasattr(x, "dtype") else np.dtype(type(x))
    if dtype.kind == "c" or (wanted is int and dtype.kind == "f"):
        if wanted:
            raise TypeError(f"{label}: {parameter.name} is annotated {wanted.__name__}, and is given a {dtype}")
        return None
    return wanted or (float if dtype.kind == "f" else int)


def require_identifier(label: str, name: Any) -> None:
    if not (isinstance(name, str) and name.isidentifier() and name.isascii()):
        raise ValueError(f"{label}: {name!r} is no name in C; use ASCII letters, digits and _")


def require_names(label: str, names: Sequence[str], renderers: Collection[str]) -> None:
    for name in names:
        require_identifier(label, name)
        derived = _DERIVED.fullmatch(name)
        is_taken = _TAKEN.fullmatch(name) or ("opencl" in renderers and name in _OPENCL_WORDS)
        if is_taken or names.count(name) > 1 or (derived and derived[1] in names):
            raise ValueError(f"{label}: the name {name} means something else in its source; choose another")
