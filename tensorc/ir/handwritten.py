"""A custom kernel: as the attribute of an external node, and as the kernel that a renderer wraps its source in."""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass
from typing import NamedTuple

from . import graph, views
from .batching import Batch
from .dtypes import DType
from .graph import External, Function, Node, Origin
from .index import Shape
from .nest import Kernel


class Text(NamedTuple):
    """Source that the user wrote."""

    code: str
    origin: Origin
    """The line that gave it to `custom_kernel`, or line 0 of the file that it was read from."""


class Source(NamedTuple):
    """The kernel for one renderer, and how one row launches it."""

    renderer: str
    header: Text
    body: Text
    grid: Shape
    threads: Shape
    scratch_bytes: int


class Operand(NamedTuple):
    name: str
    is_number: bool
    """The source has its value, and not a pointer."""


@dataclass(frozen=True, kw_only=True)
class CustomKernel(External):
    """The node's operands are these `operands`, and then what `plain` closes over."""

    operands: tuple[Operand, ...]
    outputs: tuple[str, ...]
    constants: tuple[tuple[str, int | DType], ...]
    sources: tuple[Source, ...]
    zeroed: bool
    plain: Function | None
    """What it means for one row. Its parameters have shapes."""

    def source_for(self, renderer: str) -> Source | None:
        return next((each for each in self.sources if each.renderer == renderer), None)

    def lack(self, renderer: str) -> str:
        """Why it cannot run there."""
        return (
            f'the custom kernel {self.name} has no source for "{renderer}", only for '
            f"{' and '.join(each.renderer for each in self.sources)}, and no plain tensor code to run in its place"
        )


def plain_results(node: Node) -> tuple[Node, ...]:
    """The results of a custom kernel's node, as its plain code computes them."""
    call, values = node.attr, node.args[1:]
    own = [_stand_in(x.shape, x) for x in call.plain.parameters]
    roots = graph.replace(call.plain.results, dict(zip(call.plain.parameters, own)))
    for axis, size in reversed(list(enumerate(call.batch))):
        rows = {x: _stand_in((size, *x.shape), x) for x, value in zip(own, values) if value.shape[axis] != 1}
        roots, own = tuple(map(Batch(size, rows, roots).rows, roots)), [rows.get(x, x) for x in own]
    return graph.replace(roots, {x: views.reshape(value, x.shape) for x, value in zip(own, values)})


def _stand_in(shape: Shape, like: Node) -> Node:
    return graph.input_(graph.Parameter(), shape, like.dtype)


class Passing(enum.Enum):
    """How a value reaches the kernel."""

    ARRAY = enum.auto()
    SCALAR = enum.auto()
    LITERAL = enum.auto()
    EMPTY = enum.auto()


class Port(NamedTuple):
    """An operand or a result, or whether a row runs."""

    name: str
    dtype: DType
    rows: Shape
    """The batch's axes, or 1 for those that it lacks."""
    shape: Shape
    passing: Passing
    is_number: bool = False
    is_written: bool = False
    literal: int | float = 0


@dataclass(frozen=True, kw_only=True)
class Handwritten(Kernel):
    """It has no stages, and no pass schedules it. Its arrays and scalars follow the order of its ports."""

    call: CustomKernel
    source: Source
    runs: Port
    ports: tuple[Port, ...]
    has_lines: bool = False
    """Whether its source tells the compiler which of the user's lines are which. That is no part of a cache's key."""

    @property
    def form(self) -> str:
        return "custom"

    @property
    def bytes(self) -> int:
        return sum(array.size * array.dtype.itemsize for array in self.arrays)

    @property
    def blocks(self) -> int:
        return math.prod(self.call.batch) * math.prod(self.source.grid)
