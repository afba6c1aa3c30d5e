"""`cond`: a branch that is spelt as a call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .branches import branch
from .calls import callee


def cond(pred: Any, true_fun: Callable[..., Any], false_fun: Callable[..., Any], *operands: Any) -> Any:
    """`true_fun(*operands) if pred else false_fun(*operands)`, where `pred` is one number that may be traced.

    The function that is not chosen has no effect and raises nothing. Both give results of one structure and dtype.

    >>> import tensorc as tc
    >>> tc.vmap(lambda x: tc.cond(x > 0, tc.sqrt, tc.negative, x))(tc.asarray([4.0, -3.0])).tolist()
    [2.0, 3.0]
    """
    for name, function in (("true_fun", true_fun), ("false_fun", false_fun)):
        if not callable(function):
            raise TypeError(f"cond: {name} must be a function, not {type(function).__name__}")
    if getattr(pred, "size", 1) != 1:
        raise TypeError(f"cond: pred must be one number, and has shape {pred.shape}; tc.where chooses by element")
    sides = [lambda function=function: callee(function)(*operands) for function in (true_fun, false_fun)]
    return branch(pred, sides[0], sides[1], [true_fun, false_fun, operands])
