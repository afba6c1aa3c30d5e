"""Checks for passes of your own."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from . import registry, settings
from .inspection import compile
from .ir.dtypes import DType, as_dtype
from .ops.conversion import asarray
from .ops.operands import as_shape
from .registry import Suggester
from .rewriting.patterns import Rule
from .runtime.autotune.validate import disagreement
from .runtime.device import Device
from .runtime.devices import REFERENCE, resolve
from .tensor.tensor import Tensor
from .tracing import pytree
from .tracing.evaluation import realize
from .tracing.trace import tracing

__all__ = ["check_suggester"]

_SHAPES = ((37, 37), (261,), (5, 5, 5), (3, 3, 3, 3))
_MOST_NOTES = 5
_SCALES = (1.0, 0.05, 4.0)


def check_suggester(
    suggester: Suggester,
    function: Callable[..., Any] | None = None,
    *shapes: Sequence[int],
    dtype: Any = None,
    device: Device | str | None = None,
    trials: int = 6,
    tolerance: float | None = None,
    seed: int = 0,
) -> None:
    """Raise `AssertionError` unless the pass applies to `function`, and leaves its answers those of `reference`.

    `function` is called with a random tensor of each of the `shapes`, in float32 unless `dtype` says otherwise, or
    gives one for each. For a `tc.rewrite` it may be left out: then it is the pattern, at shapes that it takes. Trials
    differ in their scale, and every other one has only positive numbers. The pass need not be registered, and your
    other graph passes are left out.

    `tolerance` is relative, and by default allows for regrouped sums: 1e-4 in float32. Signed zeros count as equal.

    >>> import tensorc as tc
    >>> tc.testing.check_suggester(tc.rewrite(lambda x: tc.log(1 + x), tc.log1p))
    >>> tc.testing.check_suggester(tc.rewrite(lambda x: tc.sqrt(x * x), lambda x: x, name="root"))
    Traceback (most recent call last):
    AssertionError: with 'root', the result differs from the reference's...
    """
    registry.require_suggester(suggester)
    chosen = resolve(device)
    if chosen is REFERENCE:
        if device is not None:
            raise ValueError('check_suggester: "reference" runs no passes, so name another device')
        chosen = resolve("cpu")
    if trials < 1:
        raise ValueError(f"check_suggester needs at least one trial, not {trials}")
    if function is None and not isinstance(suggester, Rule):
        raise TypeError("check_suggester needs a function for this pass to change, and the shape of each argument")
    function, random = function or suggester.pattern, np.random.default_rng(seed)  # type: ignore[attr-defined]
    others = [each.name for each in settings.current().rewrites() if not each.trusted and each.name != suggester.name]
    with settings.options(suggesters=[suggester], disable=others, tune=False):
        groups = _cases(suggester, function, shapes, dtype)
        notes: dict[str, None] = {}
        fitting = ([case for case in group if _applies(suggester, function, case, chosen, notes)] for group in groups)
        cases = next(filter(None, fitting), None)
        if cases is None:
            problem = f"{suggester.name!r} does not apply to this function at these shapes and dtypes"
            raise AssertionError("\n".join([problem, *list(notes)[:_MOST_NOTES]]))
        for case, trial in itertools.product(cases[:2], range(trials)):
            arrays = [_random(random, *each, _SCALES[trial % len(_SCALES)], trial % 2 == 1) for each in case]
            dtypes = [each for _, each in case]
            try:
                _compare(suggester.name, function, arrays, dtypes, chosen, tolerance)
            except IndexError:  # its integers are indices
                extent = min([n for shape, _ in case for n in shape], default=1)
                arrays = [x % extent if each.kind in "iu" else x for x, each in zip(arrays, dtypes)]
                _compare(suggester.name, function, arrays, dtypes, chosen, tolerance)


Case = list[tuple[tuple[int, ...], DType]]
"""The shape and the dtype of each argument."""


def _cases(
    suggester: Suggester, function: Callable[..., Any], shapes: Sequence[Any], dtype: Any
) -> Iterator[list[Case]]:
    """Those of each dtype that is worth trying."""
    rule = suggester if isinstance(suggester, Rule) and function is suggester.pattern and not shapes else None
    count = rule.arity if rule else len(shapes)
    if isinstance(dtype, (list, tuple)) and len(dtype) != count:
        raise ValueError(f"check_suggester: there are {count} arguments and {len(dtype)} dtypes")
    kinds: list[Any] = [dtype] if dtype is not None else rule.dtypes if rule else ["float32"]
    for kind in kinds:
        dtypes = list(map(as_dtype, kind if isinstance(kind, (list, tuple)) else [kind] * count))
        if rule:
            guesses = [rule.shapes] if rule.shapes else [[shape] * count for shape in _SHAPES]
            cases: list[Case] = [list(zip(guess, dtypes)) for guess in guesses]
            yield [case for case in cases if _takes(function, case)]
        else:
            yield [[(as_shape("check_suggester", shape), each) for shape, each in zip(shapes, dtypes)]]


def _zeros(case: Case, device: Device) -> list[Tensor]:
    return [asarray(np.zeros(shape, dtype.dtype), dtype, device=device) for shape, dtype in case]


def _takes(function: Callable[..., Any], case: Case) -> bool:
    try:
        function(*_zeros(case, REFERENCE))
    except (TypeError, ValueError, IndexError):
        return False
    return True


def _applies(
    suggester: Suggester, function: Callable[..., Any], case: Case, device: Device, notes: dict[str, None]
) -> bool:
    """It adds to the `notes` what `explain()` would say of the pass."""
    with tracing(device):  # or a jitted function would run, and leave nothing to compile
        results = function(*_zeros(case, device))
    own = [each for each in compile(results)._shown.decisions if each.suggester == suggester.name]
    notes.update(dict.fromkeys(each.description for each in own))
    return any(each.taken for each in own)


def _random(random: np.random.Generator, shape: tuple[int, ...], dtype: DType, scale: float, positive: bool) -> Any:
    real, imaginary = random.standard_normal((2, *shape)) * scale
    real = np.abs(real) if positive or dtype.kind == "u" else real
    if dtype.kind in "biu":
        return np.asarray(real > scale / 2 if dtype.kind == "b" else np.rint(real * math.sqrt(30 / scale)))
    return np.asarray(real + 1j * imaginary if dtype.kind == "c" else real)


def _compare(
    name: str,
    function: Callable[..., Any],
    arrays: list[Any],
    dtypes: list[DType],
    device: Device,
    tolerance: float | None,
) -> None:
    def answers(place: Device) -> list[Any]:
        with settings.options(device=place), np.errstate(all="ignore"):
            results = function(*[asarray(x.astype(y.dtype), y) for x, y in zip(arrays, dtypes)])
            return [np.asarray(each) for each in realize(pytree.flatten(results)[0])]

    results = answers(device)
    for number, (found, expected) in enumerate(zip(results, answers(REFERENCE))):
        if (wrong := disagreement(found, expected, tolerance)) is not None:
            at = tuple(map(int, np.unravel_index(wrong, expected.shape)))
            inputs = ", ".join(f"{x[at]:.6g}" for x in arrays if x.shape == expected.shape)
            which = "the result" if len(results) == 1 else f"result {number}"
            raise AssertionError(
                f"with {name!r}, {which} differs from the reference's at {list(at)} of {list(expected.shape)}: "
                f"{found[at]} on {device}, and not {expected[at]}{f'; the inputs there are {inputs}' * bool(inputs)}"
            )
