"""How a kernel runs. A schedule changes its speed and the grouping of its sums, and nothing else."""

from __future__ import annotations

from dataclasses import dataclass

CPU_K_TILE = 256
"""The k that a CPU packs at once. It sets how a product's sums are grouped."""


@dataclass(frozen=True)
class Schedule:
    """The default is the plainest: one element at a time, in one task on a CPU or one thread a block on a GPU."""

    across: bool = True
    """Neighbouring lanes and threads take neighbouring rows. Otherwise they run along one row."""
    lanes: int = 1
    """Adjacent elements in one vector."""
    unroll: int = 1
    """Vectors that a thread takes in one step."""
    threads: int = 1
    """Threads in a GPU block."""
    row_threads: int = 1
    """How many of them share one row, or the k of one element of a product."""
    grain: int = 0
    """Elements in one CPU task; 0 leaves all of the work in one."""
    tile: tuple[int, ...] = ()
    """What a block or task takes: the m, n and k of a product, or the lines and columns of a map."""
    registers: tuple[int, int] = (1, 1)
    """The register tile: the lines and columns of the result that one thread or lane, or one warp of a matrix
    instruction, computes together. In a map or a row, the other fields count each such tile as one element."""
    staged: bool = False
    """Values that are used again stay near: a product's tiles, a tile that a map transposes, or what the sweeps of
    a row share."""
    instruction: str = "fma"
    """What multiplies a product's tiles: "fma", or the name of one of the target's matrix instructions."""
    pipeline: int = 1
    """Tiles of a product that are in flight at once."""
    cluster: int = 1
    """Blocks that load a product's shared operand together."""
    chained: bool = False
    """Each block scans one tile of a row, and learns what came before it from the blocks that took those tiles."""
    order: tuple[int, ...] = ()
    """The loops over the rows, outermost first, by their places in the result's own order; () keeps that."""
    packed: bool = False
    """A CPU's task first copies the operands that its lanes would gather."""
    joined: bool = False
    """A CPU takes a map's innermost loops as one, so that a vector holds several short lines."""

    def __str__(self) -> str:
        parts = {
            f"loops in the order {', '.join(map(str, self.order))}": self.order,
            f"{self.instruction} instructions": self.instruction != "fma",
            f"{' x '.join(map(str, self.tile))} tiles": self.tile,
            f"{self.registers[0]} x {self.registers[1]} in registers": self.registers != (1, 1),
            f"{self.threads} threads a block": self.threads > 1,
            f"{self.row_threads} {'share each sum' if len(self.tile) == 3 else 'a row'}": self.row_threads > 1,
            "threaded": self.grain,
            f"{self.lanes} lanes{'' if self.across else ' along the row'}": self.lanes > 1,
            f"{self.unroll} {'vectors' if self.lanes > 1 else 'elements'} a step": self.unroll > 1,
            "staged": self.staged,
            "packed": self.packed,
            "short lines joined": self.joined,
            f"{self.pipeline} tiles in flight": self.pipeline > 1,
            "chained": self.chained,
            f"clusters of {self.cluster}": self.cluster > 1,
        }
        return ", ".join(text for text, holds in parts.items() if holds) or "serial"
