"""The loop AST: the statements of one kernel, with nothing left to decide but their spelling.

Expressions are the scalar language's, without folds or checks, and with these besides:

| op | meaning |
|---|---|
| shuffle | `args[0]` as thread `args[1]` of the same warp has it |
| ticket | counts up the first element of the array `attr`, atomically, and gives what it was |
| permute | lane `sources[lane]` of the one or two `args`, laid end to end, where `attr` is a name and the `sources` |
| first | `args[0]` as the first lane has it; it is always the whole value of a `Let` |

A CPU procedure runs on all of its SIMD lanes at once. A value differs between them if `Procedure.lane` is among
its free variables; loop bounds and the conditions of `If` never do.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from .dtypes import INDEX, DType
from .instructions import MatrixInstruction
from .nest import Array, Store
from .scalar import TRUE, Expr, make, raw, variable

BLOCK = variable("block")
"""Which block of threads this is, or on a CPU which task."""
THREAD = variable("thread")
SHORT_STEPS = range(2, 9)
"""Strides that a CPU's lanes are given as numbers and not as arguments, so that they can load whole vectors."""


@dataclass(frozen=True)
class Let:
    """Define a variable. Only a `mutable` one is assigned again."""

    name: Expr
    value: Expr
    mutable: bool = False


@dataclass(frozen=True)
class Assign:
    """Give a mutable variable a new value."""

    name: Expr
    value: Expr


@dataclass(frozen=True)
class Declare:
    """Make room for a local array. A scratch one starts `offset` bytes into the scratch."""

    array: Array
    offset: Expr | None = None
    zeroed: bool = False


@dataclass(frozen=True)
class Copy:
    """Move `count` adjacent elements in wide accesses; both ends are aligned to the run, or to 16 bytes."""

    target: Array
    target_at: Expr
    source: Array
    source_at: Expr
    count: int


class Fragment(NamedTuple):
    """Where a thread's share of a matrix instruction's operand, or of its sums, starts in a private array."""

    array: Array
    at: Expr
    is_k_major: bool = False
    """Whether k is adjacent in the tile that an operand comes from."""


@dataclass(frozen=True)
class LoadFragment:
    """A warp loads a fragment of the first operand (`side` 0) or the second from a shared tile.

    `at` is its corner; or if the instruction `loads_matrices`, the line that this thread names of their eight each.
    """

    instruction: MatrixInstruction
    side: int
    into: Fragment
    tile: Array
    at: Expr
    pitch: int


@dataclass(frozen=True)
class MultiplyFragments:
    """A warp adds the product of two fragments to a third."""

    instruction: MatrixInstruction
    sums: Fragment
    a: Fragment
    b: Fragment


@dataclass(frozen=True)
class StoreFragment:
    """A warp stores a fragment of sums, row after row, where all of its threads can then read it."""

    instruction: MatrixInstruction
    sums: Fragment
    target: Array
    at: Expr


@dataclass(frozen=True)
class For:
    """Run `body` with `name` going from `start` by `step`, while it is below `stop` if there is one."""

    name: Expr
    start: Expr
    stop: Expr | None
    step: Expr
    body: Block
    unroll: int = 1
    """How many iterations the compiler is asked to lay side by side. With 1 it may choose, and with 0 it may not."""
    descending: bool = False
    """It counts down from `start` to `stop`, and takes both."""
    condition: Expr = TRUE
    """It also ends once this is false, in every lane."""
    streams: tuple[tuple[Array, Expr], ...] = ()
    """Elements at which a step reads on through a large array. What lies further on may be prefetched."""


@dataclass(frozen=True)
class While:
    """Run `body` for as long as `condition` holds."""

    condition: Expr
    body: Block


@dataclass(frozen=True)
class If:
    """Run `body` if `condition` holds, and else `otherwise`."""

    condition: Expr
    body: Block
    otherwise: Block = ()


@dataclass(frozen=True)
class Barrier:
    """Wait for the block's threads, and see what they wrote.

    Unless the device "skips_barriers", no branch lies around it, and a loop around it may be run once before its test.
    """

    is_global: bool = False
    """They see each other's writes to global memory, too."""


@dataclass(frozen=True)
class Scope:
    """Statements whose names are their own, and on a CPU their `lane` too."""

    comment: str
    body: Block
    lane: Expr | None


@dataclass(frozen=True)
class Comment:
    """A line for the reader of the source."""

    text: str


@dataclass(frozen=True)
class Jump:
    """Go on at a later `Label` if `condition` holds. Only a target that has "jumps" meets these two."""

    label: str
    condition: Expr = TRUE


@dataclass(frozen=True)
class Label:
    """Its name is the only one of its kind in a procedure."""

    name: str


OnFragments: TypeAlias = LoadFragment | MultiplyFragments | StoreFragment
"""Only a target that has matrix instructions meets these."""
Statement: TypeAlias = (
    Let | Assign | Declare | Store | Copy | For | While | If | Barrier | Scope | Comment | Jump | Label | OnFragments
)
Block: TypeAlias = tuple[Statement, ...]


class Condition(NamedTuple):
    """What a procedure takes for granted of an extent, a stride or another size."""

    size: int
    multiple: int = 1
    least: int = 1
    most: int | None = None


@dataclass(frozen=True)
class Procedure:
    """A whole kernel. Its parameters are the arrays, the scalars and then the sizes."""

    name: str
    arrays: tuple[Array, ...]
    scalars: tuple[Expr, ...]
    sizes: dict[Expr, int]
    """Extents, strides and offsets, with their values in this launch."""
    index_dtype: DType
    body: Block
    blocks: int
    threads: int
    scratch_bytes: int
    lane: Expr | None = None
    workspaces: int = 0
    """How many of the arrays, the last ones, are the kernel's own working memory. Signals start as zeros."""
    conditions: tuple[Condition, ...] = ()

    @property
    def shared_bytes(self) -> int:
        return shared_bytes(self.body)


def shared_bytes(top: Iterable[Statement]) -> int:
    """What shared arrays take. They are declared at a kernel's top, and each may have to start at a multiple of 32."""
    arrays = [each.array for each in top if isinstance(each, Declare) and each.array.space == "shared"]
    return sum(-(-array.size * array.dtype.itemsize // 32) * 32 for array in arrays)


def has_barrier(block: Block) -> bool:
    """Whether a `Barrier` is among these statements, or in their `For` loops and scopes."""
    return any(
        isinstance(each, Barrier) or (isinstance(each, (For, Scope)) and has_barrier(each.body)) for each in block
    )


def varying(name: str, dtype: DType, lane: Expr) -> Expr:
    """A variable that holds a value for each lane."""
    return raw("variable", (lane,), dtype, (name, None, None))


def smaller(a: Expr, b: Expr) -> Expr:
    return make("smaller", (a, b), INDEX)


def shuffle(value: Expr, thread: Expr) -> Expr:
    return make("shuffle", (value, thread), value.dtype)


def ticket(counter: Array) -> Expr:
    return make("ticket", (), INDEX, counter)


def permute(value: Expr, name: str, sources: Iterable[int], *second: Expr) -> Expr:
    return make("permute", (value, *second), value.dtype, (name, tuple(sources)))


def first(value: Expr) -> Expr:
    return make("first", (value,), value.dtype)
