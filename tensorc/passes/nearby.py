"""Finds legal schedules near one that is not, for its error to name."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from ..ir.nest import Kernel
from ..ir.schedule import Schedule
from ..ir.target import Target

Change = dict[str, Any]
_MOST_FIELDS, _MOST_VALUES, _MOST_IN_PAIRS = 3, 2, 6
_USUAL = sorted({factor << shift for factor in (1, 3) for shift in range(13)})


def advice(kernel: Kernel, before: Schedule, target: Target, is_legal: Callable[[Kernel], bool]) -> str:
    """The least changes that let the kernel run: to one field if that is enough, and first to those that a pass set."""
    schedule = kernel.schedule
    own = [name for name, value in vars(schedule).items() if value != getattr(before, name)]
    names = [*own, *(name for name in vars(schedule) if name not in own)]
    values = {name: _near(name, getattr(schedule, name), getattr(before, name), target) for name in names}

    def holds(change: Change) -> bool:
        return is_legal(dataclasses.replace(kernel, schedule=dataclasses.replace(schedule, **change)))

    def fitting(name: str) -> str:
        found = itertools.islice((value for value in values[name] if holds({name: value})), _MOST_VALUES)
        return " or ".join(f"{name}={value!r}" for value in found)

    if singles := list(itertools.islice(filter(None, map(fitting, names)), _MOST_FIELDS)):
        return f"Legal nearby: {'; '.join(singles)}"
    change = next(filter(holds, _pairs(own, values)), None) or {name: getattr(before, name) for name in own}
    return f"Legal nearby: {' with '.join(f'{name}={value!r}' for name, value in change.items())}"


def _pairs(own: list[str], values: dict[str, list[Any]]) -> Iterator[Change]:
    for rank, first, second in itertools.product(range(_MOST_IN_PAIRS), own, dict.fromkeys([*own, "threads"])):
        if first != second and rank < len(values[first]):
            yield from ({first: values[first][rank], second: value} for value in values[second])


def _near(name: str, value: Any, before: Any, target: Target) -> list[Any]:
    """Other values for a field, the nearest first."""
    if isinstance(before, bool):
        found: list[Any] = [False, True]
    elif name == "instruction":
        found = [*(each.name for each in target.capabilities.matrix_instructions), "fma"]
    elif isinstance(before, int):
        found = _numbers(value if isinstance(value, int) else before)
    elif name != "order" and isinstance(value, tuple) and all(isinstance(each, int) for each in value):
        sides = [[(*value[:at], n, *value[at + 1 :]) for n in _numbers(own)] for at, own in enumerate(value)]
        found = [each for alike in zip(*sides) for each in alike]
        found += [tuple(max(n >> shift, 1) for n in value) for shift in (1, 2, 3)]
    else:
        found = []
    return [each for each in dict.fromkeys([*found, before]) if each != value]


def _numbers(value: int) -> list[int]:
    return sorted(_USUAL, key=lambda n: max(n / max(value, 1), value / n))
