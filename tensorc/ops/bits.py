"""Numbers from their parts: the same bits under another dtype, and complex numbers from two real ones."""

from __future__ import annotations

from typing import Any

from ..ir import graph
from ..ir.dtypes import DType, as_dtype, tfloat32
from ..tensor.tensor import Tensor, view, wrap
from .conversion import asarray, is_scalar
from .elementwise import apply


def bitcast(x: Any, dtype: Any, /) -> Tensor:
    """The bits of each element, read as an integer or a real float of the same size.

    >>> import tensorc as tc
    >>> hex(tc.bitcast(tc.asarray(1.0, tc.float32, device="reference"), tc.uint32))
    '0x3f800000'
    """
    x = asarray(x)
    return wrap(graph.cast(x.node, _same_size(x, dtype), "bitcast"), x.device)


def bit_view(x: Tensor, dtype: Any) -> Tensor:
    wanted, layout = _same_size(x, dtype), x._cell.layout
    window = layout._replace(dtype=wanted, writeable=layout.writeable and x.dtype is not tfloat32)
    return view(x, window, lambda y: graph.cast(y, wanted, "bitcast")) if not is_scalar(x) else bitcast(x, dtype)


def _same_size(x: Tensor, dtype: Any) -> DType:
    wanted = as_dtype(dtype)
    if x.dtype.kind not in "iuf" or wanted.kind not in "iuf" or wanted is tfloat32:
        raise TypeError(f"bitcast takes integers and real floats, and gives no tfloat32: not {x.dtype} to {wanted}")
    if x.dtype.bits != wanted.bits:
        raise ValueError(f"bitcast: {x.dtype} has {x.dtype.bits} bits, and {wanted} has {wanted.bits}")
    return wanted


def complex(real: Any, imag: Any, /) -> Tensor:
    """The numbers with these real and imaginary parts. Unlike `real + 1j * imag`, it takes no arithmetic.

    >>> import tensorc as tc
    >>> tc.complex(tc.asarray([1.0, 2.0], device="reference"), tc.inf).tolist()
    [(1+infj), (2+infj)]
    """
    return apply("complex", real, imag)
