"""Runs tensor code on PyTorch's tensors, on their device and in order with its current stream."""

from __future__ import annotations

import contextlib
import functools
import os
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import torch

import tensorc as tc

from ..tensor import context
from .memory import Layout, borrow, lend, share

Code = Callable[..., tuple[Sequence[tc.Tensor], Any]]
"""From tensors and numbers to its results, and to something constant that describes them."""

PYTORCH = os.path.dirname(torch.__file__) + os.sep, "<eval_with_key>"
"""How the names of its files begin, and of those that it generates."""
context.pass_over(*PYTORCH)

_listeners: list[Callable[[Callable[..., Any], dict[str, Any]], None]] = []


@contextlib.contextmanager
def programs(target: str | None = None) -> Iterator[list[tc.Program]]:
    """A list that gains what `tc.compile` shows of each compiled graph and wrapped function that runs in the block.

    >>> import tensorc.torch
    >>> with tensorc.torch.programs("cuda:sm_90") as found:
    ...     _ = tensorc.torch.wrap(tc.nn.softmax)(torch.ones(4, 8))
    >>> [len(program.kernels) for program in found]
    [1]
    """
    found: list[tc.Program] = []
    seen: set[Hashable] = set()

    def note(function: Callable[..., Any], inputs: dict[str, Any]) -> None:
        key = function, *[(x.shape, x.dtype) for x in inputs.values() if isinstance(x, tc.Tensor)]
        if key not in seen:
            seen.add(key)
            found.append(tc.compile(lambda **named: function(*named.values()), target=target, **inputs))

    _listeners.append(note)
    try:
        yield found
    finally:
        _listeners.remove(note)


@functools.cache
def is_usable(device: Any) -> bool:
    """Whether tensorc can compute where a torch device's tensors lie. If not, it says so once."""
    try:
        tc.synchronize(str(device))
    except (tc.DeviceError, ValueError) as error:
        warnings.warn(f"tensorc cannot use PyTorch's device {device}: {error}", tc.PerformanceWarning, stacklevel=2)
        return False
    return True


class Runner:
    """`code` under `jit`, with a trace for each layout of its inputs."""

    def __init__(self, code: Code, names: Sequence[str]) -> None:
        self._code, self._names = code, ["target"]  # `tc.compile` has that keyword for itself
        for name in names:
            self._names.append(f"{name}{len(self._names)}" if name in self._names else name)
        self._jitted: dict[Hashable, Callable[..., Any]] = {}

    def __call__(self, inputs: Sequence[Any], home: Any, device: str | None = None) -> tuple[list[Any], Any]:
        """The results are on `home`, a torch device. They are computed there, unless a tensorc `device` is named."""
        device = device or (str(home) if is_usable(home) else "cpu")
        with _in_order(home):
            take = share if _listeners else borrow  # a program keeps its inputs
            borrowed = [take(x, device) if isinstance(x, torch.Tensor) else (x, None) for x in inputs]
            values, layouts = [x for x, _ in borrowed], tuple([layout for _, layout in borrowed])
            if (jitted := self._jitted.get((device, layouts))) is None:
                jitted = self._jitted[device, layouts] = tc.jit(_laid_out(self._code, layouts, device))
            for listener in _listeners:
                listener(jitted, dict(zip(self._names[1:], values)))
            results, description = jitted(*values)
            return [lend(x, home) for x in results], description


def _laid_out(code: Code, layouts: Sequence[Layout | None], device: str) -> Code:
    @functools.wraps(code)
    def on_views(*values: Any) -> Any:
        with tc.options(device=device):
            return code(*[layout.view(x) if layout else x for x, layout in zip(values, layouts)])

    return on_views


@contextlib.contextmanager
def _in_order(home: Any) -> Iterator[None]:
    """tensorc's kernels run on a GPU's default stream, between what the current one has so far and what follows."""
    if home.type != "cuda" or not is_usable(home):
        yield
        return
    with torch.cuda.device(home):
        if torch.cuda.is_current_stream_capturing():
            raise tc.DeviceError("torch.cuda.graph cannot capture tensorc's kernels, which run on the default stream")
        current, default = torch.cuda.current_stream(), torch.cuda.default_stream()
        if current != default:
            default.wait_stream(current)
        try:
            yield
        finally:
            if current != default:
                current.wait_stream(default)
