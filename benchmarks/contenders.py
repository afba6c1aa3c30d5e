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

from .workloads import Shape, Workload


class Contender:
    """NumPy, and what the others have in common with it."""

    library = "numpy"
    package: str | None = None
    """What to install, if that is not the library's name."""
    namespace: Any = np

    def __init__(self, device: str) -> None:
        self.device = device

    def bind(self, workload: Workload, size: Shape, inputs: Sequence[Any]) -> Callable[[], Any]:
        """A call that starts the workload on this library's own copy of the inputs, which is already on the device."""
        if self.library in workload.binders:
            return workload.binders[self.library](self, *inputs)
        function = functools.partial(self.idiom(workload), self.namespace, *(() if inputs else (*size, self.device)))
        if workload.on_host:
            return functools.partial(function, *inputs)
        call = functools.partial(self.compile(function), *map(self.upload, inputs))
        self.synchronize()
        return call

    def idiom(self, workload: Workload) -> Callable[..., Any]:
        return workload.idioms.get(self.library, workload.formula)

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

    def download(self, result: Any) -> Any:
        return tuple(map(np.asarray, result)) if isinstance(result, tuple) else np.asarray(result)

    def synchronize(self) -> None:
        tc.synchronize()


class Forward(Tensorc):
    """tensorc's own forward pass, as the measure of what a gradient costs."""

    def idiom(self, workload: Workload) -> Callable[..., Any]:
        return workload.idioms["forward"]


class Numba(Contender):
    library = "numba"


class Dwave(Contender):
    library = "dwave"
    package = "dwave-samplers"


class JaxJit(Contender):
    library = "jax"

    def __init__(self, device: str) -> None:
        kind, _, number = device.partition(":")
        self._on_gpu = kind == "cuda"
        os.environ["JAX_PLATFORMS"] = "cuda,cpu" if self._on_gpu else "cpu"
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or it would claim most of the GPU's memory
        import jax

        super().__init__(device)
        self._jax = jax
        self._place = jax.devices()[int(number or 0) if self._on_gpu else 0]
        self._latest: Any = None
        self.namespace = jax.numpy

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        compiled = self._jax.jit(function)

        def enqueue(*inputs: Any) -> Any:
            self._latest = compiled(*inputs)
            return self._latest

        return enqueue if self._on_gpu else lambda *inputs: compiled(*inputs).block_until_ready()

    def upload(self, array: NDArray[Any]) -> Any:
        return self._jax.device_put(array, self._place, may_alias=False).block_until_ready()

    def synchronize(self) -> None:
        if self._latest is not None:  # a GPU runs its calls in order
            self._latest.block_until_ready()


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


class Triton(Torch):
    library = "triton"

    def __init__(self, device: str) -> None:
        super().__init__(device)
        if device != "cpu":  # its kernels go to the current device
            self.namespace.cuda.set_device(int(device.partition(":")[2] or 0))


CONTENDERS: dict[str, type[Contender]] = {
    "tensorc": Tensorc,
    "forward": Forward,
    "numpy": Contender,
    "numba": Numba,
    "dwave": Dwave,
    "jax.jit": JaxJit,
    "torch": Torch,
    "torch.compile": TorchCompile,
    "triton": Triton,
}


def is_installed(name: str) -> bool:
    return importlib.util.find_spec(CONTENDERS[name].library) is not None
