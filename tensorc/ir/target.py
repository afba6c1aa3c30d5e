"""What a kernel is compiled for: a renderer's name and the capabilities that passes may count on."""

from __future__ import annotations

from dataclasses import dataclass

from .dtypes import DType
from .instructions import MatrixInstruction


@dataclass(frozen=True)
class DeviceCapabilities:
    """Features and limits. The rates are nominal: they rank schedules, and never change from run to run."""

    gpu: bool
    """Work runs as blocks of threads with shared memory, not as tasks on cores."""
    vector_bytes: int
    """A SIMD register, or on a GPU the widest load."""
    units: int
    """Multiprocessors. For a CPU it is a fixed number, so that no sum's grouping depends on the thread count."""
    bandwidth: float
    flops: float
    vector_registers: int = 16
    max_threads: int = 1
    """Threads in one block."""
    shared_bytes: int = 0
    """Shared memory that a block may declare."""
    scratch_bytes: int = 0
    """Further shared memory that a launch may ask for, if each block has a multiprocessor to itself."""
    shuffle_width: int = 0
    """Threads that can exchange registers directly; 0 where the language cannot."""
    max_buffers: int = 48
    """Buffers that one kernel may take."""
    float64: bool = True
    half_precision: bool = False
    """The hardware computes in float16. Every device can store it."""
    compute_capability: tuple[int, int] | None = None
    tensor_core_generation: int = 0
    matrix_instructions: tuple[MatrixInstruction, ...] = ()
    """The best first."""
    features: frozenset[str] = frozenset()
    subnormals: bool = True
    """float32 keeps them. Otherwise they may be flushed to zero."""
    exact_division: bool = True
    """The device's own float32 division and square root are correctly rounded."""

    def matrix_instruction(self, name: str, dtype: DType) -> MatrixInstruction | None:
        return next((each for each in self.matrix_instructions if (each.name, each.dtype) == (name, dtype)), None)


@dataclass(frozen=True)
class Target:
    """What kernels are planned and printed for. It needs no device."""

    name: str
    """As `tc.source` takes it: "c", "opencl", "cuda:sm_90"."""
    capabilities: DeviceCapabilities
    scope: str = "device"
    """What runs the subject: the whole "device"; or within a loop that is one kernel, the "team" of threads or
    lanes that has one of its rows, or a single "thread"."""

    @property
    def renderer(self) -> str:
        return self.name.partition(":")[0]
