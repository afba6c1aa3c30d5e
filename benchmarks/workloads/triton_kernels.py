"""BK-Core as a serial scan in Triton: one program a row, in float32."""

from __future__ import annotations

import torch
import triton
import triton.language as tl


def green_diagonal(a: torch.Tensor, b: torch.Tensor, c: torch.Tensor, z: complex) -> torch.Tensor:
    rows, length = a.shape
    parts = torch.empty((rows, length, 2), dtype=torch.float32, device=a.device)
    _green_rows[(rows,)](a, b, c, parts, z.real, z.imag, length, num_warps=1)
    return torch.view_as_complex(parts)


@triton.jit
def _green_rows(
    a: tl.tensor, b: tl.tensor, c: tl.tensor, parts: tl.tensor, z_real: tl.tensor, z_imag: tl.tensor, length: tl.tensor
) -> None:
    """A continued fraction from each end. The result holds the first until the second comes back."""
    row = tl.program_id(0).to(tl.int64)
    a += row * length
    b += row * (length - 1)
    c += row * (length - 1)
    parts += row * length * 2

    left_real = 0.0
    left_imag = 0.0
    for i in range(length):
        k = tl.load(b + i, mask=i < length - 1, other=0.0) * tl.load(c + i, mask=i < length - 1, other=0.0)
        real = tl.load(a + i) - z_real - left_real
        imag = -z_imag - left_imag
        tl.store(parts + 2 * i, left_real)
        tl.store(parts + 2 * i + 1, left_imag)
        scale = k / (real * real + imag * imag)
        left_real = real * scale
        left_imag = -imag * scale

    tl.debug_barrier()  # one thread stores a scalar, and all of them load it

    right_real = 0.0
    right_imag = 0.0
    for step in range(length):
        j = length - 1 - step
        k = tl.load(b + j - 1, mask=j > 0, other=0.0) * tl.load(c + j - 1, mask=j > 0, other=0.0)
        real = tl.load(a + j) - z_real - right_real
        imag = -z_imag - right_imag
        whole_real = real - tl.load(parts + 2 * j)
        whole_imag = imag - tl.load(parts + 2 * j + 1)
        inverse = 1.0 / (whole_real * whole_real + whole_imag * whole_imag)
        tl.store(parts + 2 * j, whole_real * inverse)
        tl.store(parts + 2 * j + 1, -whole_imag * inverse)
        scale = k / (real * real + imag * imag)
        right_real = real * scale
        right_imag = -imag * scale
