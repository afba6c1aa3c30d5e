"""The libraries that are timed, behind one interface. A peer is imported only when it is used."""

from __future__ import annotations

import functools
import importlib.util
import os
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

import tensorc as tc

from .workloads import Workload


class Contender:
    """NumPy, and what the others have in common with it."""

    library = "numpy"
    namespace: Any = np

    def __init__(self, device: str) -> None:
        self.device = device

    def bind(self, workload: Workload, inputs: Sequence[NDArray[Any]]) -> Callable[[], Any]:
        """A call that starts the workload on this library's own copy of the inputs, which is already on the device."""
        function = functools.partial(workload.idioms.get(self.library, workload.formula), self.namespace)
        call = functools.partial(self.compile(function), *map(self.upload, inputs))
        self.synchronize()
        return call

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function

    def upload(self, array: NDArray[Any]) -> Any:
        return array.copy()

    def download(self, result: Any) -> NDArray[Any]:
        return np.asarray(result)

    def synchronize(self) -> None:
        """Wait for every call so far."""


class Tensorc(Contender):
    library = "tensorc"
    namespace = tc

    def compile(self, function: Callable[..., Any]) -> Any:
        return tc.jit(function)

    def upload(self, array: NDArray[Any]) -> Any:
        return tc.asarray(array, device=self.device)

    def synchronize(self) -> None:
        tc.synchronize()


class JaxJit(Contender):
    """On the processor alone, so that it claims none of a GPU's memory."""

    library = "jax"

    def __init__(self, device: str) -> None:
        os.environ["JAX_PLATFORMS"] = "cpu"
        import jax

        super().__init__(device)
        self._jax = jax
        self.namespace = jax.numpy

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        compiled = self._jax.jit(function)
        return lambda *inputs: compiled(*inputs).block_until_ready()

    def upload(self, array: NDArray[Any]) -> Any:
        return self.namespace.array(array).block_until_ready()


class Torch(Contender):
    library = "torch"

    def __init__(self, device: str) -> None:
        import torch

        super().__init__(device)
        self.namespace = torch

    def upload(self, array: NDArray[Any]) -> Any:
        torch = self.namespace
        raw = torch.from_numpy(array.view(np.uint8)).to(self.device, copy=True)  # it cannot take NumPy's bfloat16
        return raw.view(getattr(torch, array.dtype.name))

    def download(self, result: Any) -> NDArray[Any]:
        torch = self.namespace
        if result.dtype == torch.bfloat16:
            return np.asarray(result.view(torch.int16).cpu().numpy().view(ml_dtypes.bfloat16))
        return np.asarray(result.cpu())

    def synchronize(self) -> None:
        if self.device != "cpu":
            self.namespace.cuda.synchronize(self.device)


class TorchCompile(Torch):
    def __init__(self, device: str) -> None:
        # Each workload is one kernel. A pool of compilers would only still be starting while calls are timed.
        os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
        super().__init__(device)

    def compile(self, function: Callable[..., Any]) -> Any:
        # After a few shapes it would compile for any size, which is slower, and in the end stop compiling.
        self.namespace.compiler.reset()
        return self.namespace.compile(function, fullgraph=True, dynamic=False)


CONTENDERS: dict[str, type[Contender]] = {
    "tensorc": Tensorc,
    "numpy": Contender,
    "jax.jit": JaxJit,
    "torch": Torch,
    "torch.compile": TorchCompile,
}


def is_installed(name: str) -> bool:
    return importlib.util.find_spec(CONTENDERS[name].library) is not None
