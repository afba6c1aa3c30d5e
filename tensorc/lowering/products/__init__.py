"""Kernels whose dots are tiled. `tiles` has the order of the work, and a CPU and a GPU each supply its steps."""

from .cpu import TaskTiles
from .gpu import BlockTiles

__all__ = ["BlockTiles", "TaskTiles"]
