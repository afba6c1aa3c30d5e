"""The sizes of the sorting networks that kernels run."""

from __future__ import annotations

from .dtypes import DType
from .target import DeviceCapabilities, Target

SORTED_IN_LOOP = 256
"""The longest row that a loop's kernel, which runs no network, sorts about as fast as a launch would."""
_TASK_BYTES = 1 << 18
"""Of a row that one CPU thread sorts in its second-level cache."""
_BANK_BYTES = 128
"""What the banks of a GPU's shared memory hold side by side."""
_FEW_REGISTERS = 8
"""On a GPU of which little is known. Some drivers take many seconds to compile a network of more."""


def padded(length: int) -> int:
    """The words that a network sorts for a row: a power of two."""
    return 1 << (length - 1).bit_length()


def registers(dtype: DType, device: DeviceCapabilities) -> int:
    """The words that a GPU's thread holds at once, or the vectors that a CPU does."""
    if not device.gpu:
        return device.vector_registers // 2
    return _BANK_BYTES // dtype.itemsize if device.compute_capability else _FEW_REGISTERS


def longest_row(dtype: DType, target: Target) -> int:
    """The most words of a row that one kernel sorts. The kernel of a loop sorts none."""
    device = target.capabilities
    if target.scope != "device":
        return 0
    room = device.shared_bytes * 2 // 3 if device.gpu else _TASK_BYTES  # a tile's gaps may add half
    return padded(room // dtype.itemsize + 1) // 2
