"""tensorc inside PyTorch: its functions on torch tensors, and `torch.compile(model, backend="tensorc")`.

Only this package imports PyTorch.
"""

from __future__ import annotations

from typing import Any

from .autograd import wrap
from .running import programs

__all__ = ["backend", "programs", "wrap"]


def backend(graph: Any, example_inputs: Any, *, mode: str | None = None, options: dict[str, Any] | None = None) -> Any:
    """What `torch.compile(model, backend="tensorc")` calls. It compiles the forward and the backward pass.

    `options` are the keywords of `tc.options`, and a `mode` that begins with "max-autotune" is `tune=True`.
    """
    from .compiling import compile_graph  # PyTorch's compiler takes seconds to import

    tuning = {"tune": True} if mode and mode.startswith("max-autotune") else {}
    return compile_graph(graph, example_inputs, tuning | (options or {}))
