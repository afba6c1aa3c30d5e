"""The libraries that are timed, behind one interface. A peer is imported only when it is used."""

from __future__ import annotations

import functools
import importlib.util
import os
import platform
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

import tensorc as tc

from . import memory
from .cases import GRAPHS, KEPT, is_gpu
from .workloads import Shape, Workload
from .workloads.base import leaves

Call = Callable[[], Any]


class Contender:
    """NumPy, and what the others have in common with it."""

    library = "numpy"
    package: str | None = None
    """What to install, if that is not the library's name."""
    kinds: tuple[str, ...] = ("cpu",)
    """The devices on which it is a peer."""
    namespace: Any = np
    dtype = ""

    def __init__(self, device: str) -> None:
        self.device = device if is_gpu(device) else "cpu"

    def use(self, dtype: str) -> None:
        """Work in this precision from now on, and forget the case before."""
        self.dtype = dtype

    def bind(self, workload: Workload, size: Shape, inputs: Sequence[Any]) -> Call:
        """A call that starts the workload on this library's own copy of the inputs, which is already on the device."""
        if self.library in workload.binders:
            return workload.binders[self.library](self, *inputs)
        function = functools.partial(self.idiom(workload), self.namespace, *(() if inputs else (*size, self.device)))
        return functools.partial(function, *inputs) if workload.on_host else self.compiled_call(function, inputs)

    def compiled_call(self, function: Callable[..., Any], inputs: Sequence[Any]) -> Call:
        given = [{k: self.upload(v) for k, v in x.items()} if isinstance(x, dict) else self.upload(x) for x in inputs]
        return functools.partial(self.compile(function), *given)

    def idiom(self, workload: Workload) -> Callable[..., Any]:
        return workload.idioms.get(self.library, workload.formula)

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function

    def upload(self, array: NDArray[Any]) -> Any:
        return array.copy()

    def download(self, result: Any) -> Any:
        return tuple(map(self.to_numpy, result)) if isinstance(result, tuple) else self.to_numpy(result)

    def to_numpy(self, array: Any) -> NDArray[Any]:
        return np.asarray(array)

    def synchronize(self) -> None:
        """Wait for every call so far."""

    def peak_bytes(self, call: Call) -> int | None:
        """The most memory that a warm call takes beyond its inputs, with its results."""
        return memory.resident_peak(call)


class Tensorc(Contender):
    library = "tensorc"
    kinds = ("cpu", "cuda")
    namespace = tc

    def __init__(self, device: str) -> None:
        self.device = device

    def compile(self, function: Callable[..., Any]) -> Any:
        return tc.jit(function)

    def upload(self, array: NDArray[Any]) -> Any:
        return tc.asarray(array, dtype=tc.tfloat32 if self.dtype == "tfloat32" else None, device=self.device)

    def synchronize(self) -> None:
        tc.synchronize()

    def peak_bytes(self, call: Call) -> int | None:
        return memory.pool_peak(call, self.device)


class Forward(Tensorc):
    """tensorc's own forward pass, as the measure of what a gradient costs."""

    def idiom(self, workload: Workload) -> Callable[..., Any]:
        return workload.idioms["forward"]


class Numba(Contender):
    library = "numba"

    def __init__(self, device: str) -> None:
        from .workloads import numba_kernels

        super().__init__(device)
        self.namespace = numba_kernels


class Dwave(Contender):
    library = "dwave"
    package = "dwave-samplers"


class JaxJit(Contender):
    library = "jax"
    kinds = ("cpu", "cuda")

    def __init__(self, device: str) -> None:
        super().__init__(device)
        self._on_gpu = is_gpu(device)
        os.environ["JAX_PLATFORMS"] = "cuda,cpu" if self._on_gpu else "cpu"
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or it would claim most of the GPU's memory
        os.environ.setdefault("XLA_FLAGS", "--xla_gpu_enable_triton_gemm=false")  # tuning those can take minutes
        import jax

        self._jax = jax
        self._place = jax.devices()[int(self.device.partition(":")[2] or 0)]
        self._latest: Any = None
        self.namespace = jax.numpy

    def use(self, dtype: str) -> None:
        """Left alone, it would compute float64 in float32, and on a GPU float32's products in TF32."""
        super().use(dtype)
        self._latest = None
        precision = {"float32": "highest", "tfloat32": "tensorfloat32"}.get(dtype) if self._on_gpu else None
        self._jax.config.update("jax_enable_x64", dtype in ("float64", "complex128"))
        self._jax.config.update("jax_default_matmul_precision", precision)

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        compiled = self._jax.jit(function)

        def enqueue(*inputs: Any) -> Any:
            self._latest = compiled(*inputs)
            return self._latest

        def wait(*inputs: Any) -> Any:
            result = compiled(*inputs)
            for leaf in leaves(result):
                leaf.block_until_ready()
            return result

        enqueue.lower = compiled.lower
        return enqueue if self._on_gpu else wait

    def upload(self, array: NDArray[Any]) -> Any:
        return self._jax.device_put(array, self._place, may_alias=False).block_until_ready()

    def synchronize(self) -> None:
        if self._latest is not None:  # a GPU runs its calls in order
            self._jax.block_until_ready(self._latest)

    def peak_bytes(self, call: Any) -> int | None:
        if not self._on_gpu:
            return super().peak_bytes(call)
        if not hasattr(call.func, "lower"):
            return None
        planned = call.func.lower(*call.args).compile().memory_analysis()
        return int(planned.temp_size_in_bytes + planned.output_size_in_bytes)


class Torch(Contender):
    library = "torch"
    kinds = ("cpu", "cuda")

    def __init__(self, device: str) -> None:
        import torch

        super().__init__(device)
        self.namespace = torch
        if is_gpu(device):  # Triton's kernels go to the current device
            torch.cuda.set_device(int(device.partition(":")[2] or 0))

    def use(self, dtype: str) -> None:
        super().use(dtype)
        self.namespace.set_float32_matmul_precision("high" if dtype == "tfloat32" else "highest")
        if is_gpu(self.device):
            self.namespace.cuda.empty_cache()

    def upload(self, array: NDArray[Any]) -> Any:
        torch = self.namespace
        if array.dtype == ml_dtypes.bfloat16:  # which it cannot take from NumPy
            return self.upload(array.view(np.int16)).view(torch.bfloat16).detach()
        return torch.from_numpy(array).to(self.device, copy=True)

    def to_numpy(self, array: Any) -> NDArray[Any]:
        torch = self.namespace
        if array.dtype == torch.bfloat16:
            return np.asarray(array.view(torch.int16).cpu().numpy().view(ml_dtypes.bfloat16))
        return np.asarray(array.cpu().numpy())

    def synchronize(self) -> None:
        if is_gpu(self.device):
            self.namespace.cuda.synchronize()

    def peak_bytes(self, call: Call) -> int | None:
        if not is_gpu(self.device):
            return super().peak_bytes(call)
        cuda = self.namespace.cuda
        cuda.reset_peak_memory_stats()
        before = cuda.memory_allocated()
        call()
        return int(cuda.max_memory_allocated() - before)


class TorchCompile(Torch):
    def compile(self, function: Callable[..., Any]) -> Any:
        # After a few shapes it would compile for any size, which is slower, and in the end stop compiling.
        self.namespace.compiler.reset()
        return self.namespace.compile(function, fullgraph=True, dynamic=False)


class TorchGraphs(TorchCompile):
    """With CUDA graphs. Its inputs are marked as staying where they are, or each call would copy them."""

    kinds = ("cuda",)

    def compile(self, function: Callable[..., Any]) -> Any:
        compiler = self.namespace.compiler
        compiler.reset()
        compiled = self.namespace.compile(function, fullgraph=True, dynamic=False, mode="reduce-overhead")

        def step(*inputs: Any) -> Any:
            compiler.cudagraph_mark_step_begin()
            return compiled(*inputs)

        return step

    def upload(self, array: NDArray[Any]) -> Any:
        tensor = super().upload(array)
        self.namespace._dynamo.mark_static_address(tensor)
        return tensor


class Flex(TorchCompile):
    """PyTorch's FlexAttention."""

    kinds = ("cuda",)

    def bind(self, workload: Workload, size: Shape, inputs: Sequence[Any]) -> Call:
        return workload.binders["flex"](self, *inputs)


def _keeping_pages(peer: type[Contender]) -> type[Contender]:
    class Keeping(peer):  # type: ignore[valid-type, misc]
        """In a process whose freed memory is reused, as tensorc's is, so that no call pays for page faults."""

        kinds = ("cpu",) * (platform.libc_ver()[0] == "glibc")

        def __init__(self, device: str) -> None:
            memory.keep_pages()
            super().__init__(device)

        def peak_bytes(self, call: Call) -> None:
            """Resident memory does not show it."""

    return Keeping


class Triton(Torch):
    library = "triton"
    kinds = ("cuda",)


class Tinygrad(Contender):
    """Its namespace is the class of its tensors: `Tensor.exp(x)` is `x.exp()`."""

    library = "tinygrad"
    kinds = ("cpu", "cuda")

    def __init__(self, device: str) -> None:
        super().__init__(device)
        self.device = self.device.upper()
        os.environ["DEV"] = self.device.partition(":")[0]
        import tinygrad

        self._tinygrad = tinygrad
        self.namespace = tinygrad.Tensor

    def compile(self, function: Callable[..., Any]) -> Any:
        return self._tinygrad.TinyJit(function)

    def upload(self, array: NDArray[Any]) -> Any:
        if array.dtype == ml_dtypes.bfloat16:
            return self.upload(array.astype(np.float32)).cast("bfloat16").contiguous().realize()
        return self.namespace(array, device=self.device).realize()

    def to_numpy(self, array: Any) -> NDArray[Any]:
        if array.dtype == self._tinygrad.dtypes.bfloat16:
            return np.asarray(array.float().numpy(), ml_dtypes.bfloat16)
        return np.asarray(array.numpy())

    def synchronize(self) -> None:
        self._tinygrad.Device[self.device].synchronize()

    def peak_bytes(self, call: Call) -> None:
        """A warm call takes none: its buffers belong to the captured function."""


PEERS: dict[str, type[Contender]] = {
    "numpy": Contender,
    "jax.jit": JaxJit,
    "torch": Torch,
    "torch.compile": TorchCompile,
    "flex": Flex,
    "numba": Numba,
    "tinygrad": Tinygrad,
    "triton": Triton,
    "dwave": Dwave,
}
PAGES_KEPT = {
    name + KEPT: _keeping_pages(PEERS[name]) for name in ("numpy", "jax.jit", "torch", "torch.compile", "numba")
}
"""tinygrad's captured functions keep their buffers as it is."""
_OURS = {"tensorc": Tensorc, "before": Tensorc, "plain": Tensorc, "forward": Forward}
CONTENDERS = {**_OURS, **PEERS, **PAGES_KEPT, GRAPHS: TorchGraphs}
"""`before` is another revision's tensorc."""


def is_installed(name: str) -> bool:
    return importlib.util.find_spec(CONTENDERS[name].library) is not None


def runs_on(name: str, device: str) -> bool:
    return ("cuda" if is_gpu(device) else "cpu") in CONTENDERS[name].kinds
