# mypy: disable-error-code="no-untyped-call, no-untyped-def"
"""PyTorch's core ATen operations as tensor code, by their names or those of their overloads.

A rule takes its operation's arguments, and may ask by keyword for the `dtype` of its result, a random `key`, or the
`order` of its operand's axes in memory. Its results are converted to the dtypes that PyTorch gives. What it refuses is
left to PyTorch.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import tensorc as tc

from . import encoder, indexing, layers
from .layers import wide, widened

__all__ = ["ELEMENTWISE", "RULES", "wide"]

Rule = Callable[..., Any]


def _power(x: Any, y: Any) -> Any:
    """PyTorch multiplies out small exponents."""
    if type(y) in (int, float) and y in (2, 3):
        return x * x if y == 2 else x * x * x
    return tc.pow(x, y)


def _divide(x: Any, y: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode == "trunc":
        return tc.trunc(x / y) if tc.result_type(x, y).kind == "f" else x // y + ((x % y != 0) & ((x < 0) != (y < 0)))
    return x // y if rounding_mode else x / y


def _complex(real: tc.Tensor, imaginary: tc.Tensor) -> tc.Tensor:
    z = real[None].astype(tc.result_type(real, 1j))
    z.imag[...] = imaginary
    return z[0]


def _clamp(x: Any, min: Any = None, max: Any = None) -> Any:
    x = x if min is None else tc.maximum(x, min)
    return x if max is None else tc.minimum(x, max)


_SAME = """abs acos acosh angle asin asinh atan atan2 atanh bitwise_and bitwise_left_shift bitwise_not bitwise_or
bitwise_right_shift bitwise_xor ceil copysign cos cosh erf erfc exp exp2 expm1 floor fmax fmin fmod hypot isinf isnan
log log10 log1p log2 logical_and logical_not logical_or logical_xor maximum minimum reciprocal remainder signbit sin
sinh sqrt tan tanh trunc"""

ELEMENTWISE: dict[str, Rule] = {name: getattr(tc, name) for name in _SAME.split()} | {
    "add": lambda x, y, alpha=1: x + (y if alpha == 1 else alpha * y),
    "sub": lambda x, y, alpha=1: x - (y if alpha == 1 else alpha * y),
    "mul": tc.multiply,
    "div": _divide,
    "true_divide": tc.divide,
    "neg": tc.negative,
    "pow": _power,
    "eq": tc.equal,
    "ne": tc.not_equal,
    "lt": tc.less,
    "le": tc.less_equal,
    "gt": tc.greater,
    "ge": tc.greater_equal,
    "__lshift__": tc.left_shift,
    "__rshift__": tc.right_shift,
    "conj_physical": tc.conj,
    "_conj_physical": tc.conj,
    "prims.fma": lambda x, y, z: x * y + z,
    "round": tc.round,
    "rsqrt": lambda x: 1 / tc.sqrt(x),
    "sign": lambda x: tc.where(tc.isnan(x), 0, tc.sign(x)),
    "clamp": _clamp,
    "hardtanh": lambda x, low=-1, high=1: _clamp(x, low, high),
    "relu": tc.nn.relu,
    "leaky_relu": lambda x, slope=0.01: tc.where(x > 0, x, x * slope),
    "elu": lambda x, alpha=1, scale=1, rate=1: scale * tc.where(x > 0, x, alpha * tc.expm1(x * rate)),
    "sigmoid": tc.nn.sigmoid,
    "silu": tc.nn.silu,
    "gelu": lambda x, approximate="none": tc.nn.gelu(x, approximate == "tanh"),
}
"""Their tensors come in the dtype that PyTorch computes in."""


def _axes(dim: Any) -> Any:
    """To ATen, no axes mean all."""
    return dim if isinstance(dim, int) else tuple(dim or ()) or None


def _reduction(function: Rule) -> Rule:
    """It converts its operand to the result's dtype first."""

    def rule(x: tc.Tensor, dim: Any = None, keepdim: bool = False, *, dtype: tc.DType) -> Any:
        return function(widened(x.astype(dtype)), _axes(dim) if x.ndim else None, keepdims=keepdim)

    return rule


def _search(function: Rule) -> Rule:
    return lambda x, dim=None, keepdim=False: function(x, dim if x.ndim else None, keepdims=keepdim)


def _with_places(extreme: Rule, search: Rule) -> Rule:
    return lambda x, dim, keepdim=False: (extreme(x, dim, keepdims=keepdim), search(x, dim, keepdims=keepdim))


def _variance(x: tc.Tensor, dim: Any = None, *, correction: float | None = None, keepdim: bool = False) -> tc.Tensor:
    return tc.var(widened(x), _axes(dim), correction=1 if correction is None else correction, keepdims=keepdim)


def _sort(x: tc.Tensor, dim: int = -1, descending: bool = False, stable: bool | None = None) -> Any:
    """NaN is the greatest, and equal elements keep their order."""
    if not descending:
        return tc.sort(x, dim), tc.argsort(x, dim)
    return tc.flip(tc.sort(x, dim), dim), x.shape[dim] - 1 - tc.flip(tc.argsort(tc.flip(x, dim), dim), dim)


def _top(x: tc.Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    return tc.top_k(x, k, dim) if largest else [indexing.sliced(part, dim, 0, k) for part in _sort(x, dim)]


def _fourier(transform: Rule, x: tc.Tensor, dims: Any, scaling: int, length: int | None = None) -> Any:
    """`scaling` is twice the power of the size that it divides by."""
    norms = ["backward", "ortho", "forward"][:: -1 if transform in (tc.fft.ifftn, tc.fft.irfftn) else 1]
    sizes = [*(x.shape[axis] for axis in dims[:-1]), length or x.shape[dims[-1]]]
    return transform(x, s=sizes, axes=tuple(dims), norm=norms[scaling])


def _arange(*bounds: Any, dtype: tc.DType) -> tc.Tensor:
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    places = tc.arange(max(math.ceil((stop - start) / step), 0))
    return start + step * places if dtype.kind == "f" else int(start) + int(step) * places


def _dropout(x: tc.Tensor, p: float, train: bool | None, *, key: tc.Tensor) -> Any:
    if train is False:
        return x, tc.ones(x.shape, tc.bool)
    is_kept = tc.random.bernoulli(key, 1 - p, x.shape)
    return widened(x) * is_kept * (1 / (1 - p) if p < 1 else 0), is_kept


def _uniform(shape: Any, *, dtype: tc.DType, key: tc.Tensor) -> tc.Tensor:
    return tc.random.uniform(key, tuple(shape), dtype)


def _normal(shape: Any, *, dtype: tc.DType, key: tc.Tensor) -> tc.Tensor:
    return tc.random.normal(key, tuple(shape), dtype)


RULES: dict[str, Rule] = {
    # views
    "alias": lambda x: x,
    "detach": lambda x: x,
    "view.default": lambda x, shape: x.reshape(shape),
    "_unsafe_view": lambda x, shape: x.reshape(shape),
    "permute": lambda x, axes: tc.permute_dims(x, tuple(axes)),
    "t": lambda x: x.T,
    "transpose": lambda x, first, second: x.swapaxes(first, second) if x.ndim else x,
    "unsqueeze": lambda x, dim: tc.expand_dims(x, axis=dim),
    "squeeze.dims": lambda x, dims: x.squeeze(tuple(axis for axis in dims if x.ndim and x.shape[axis] == 1)),
    "expand": indexing.expand,
    "slice": indexing.sliced,
    "select": indexing.select,
    "split_with_sizes": indexing.split,
    "diagonal": lambda x, offset=0, dim1=0, dim2=1: x.diagonal(offset, dim1, dim2),
    "as_strided": indexing.as_strided,
    "view_as_real": lambda x: tc.stack([x.real, x.imag], -1),
    "view_as_complex": lambda x: _complex(x[..., 0], x[..., 1]),
    "_conj": lambda x: tc.conj(x),
    "sym_size": lambda x, dim: x.shape[dim],
    "sym_numel": lambda x: x.size,
    # copies
    "clone": lambda x: x,
    "_to_copy": lambda x: x,
    "lift_fresh_copy": lambda x: x,
    "prims.convert_element_type": lambda x, _: x,
    "copy": lambda x, source, non_blocking=False: tc.broadcast_to(source, x.shape),
    "cat": indexing.concatenate,
    "flip": lambda x, dims: tc.flip(x, tuple(dims)) if x.ndim else x,
    "repeat": lambda x, counts: tc.tile(x, tuple(counts)),
    "constant_pad_nd": indexing.pad,
    "tril": lambda x, diagonal=0: tc.tril(x, k=diagonal),
    "triu": lambda x, diagonal=0: tc.triu(x, k=diagonal),
    "where.self": lambda mask, x, y, *, dtype: tc.where(mask, x.astype(dtype), y.astype(dtype)),
    "complex": lambda x, y: _complex(*tc.broadcast_arrays(x, y)),
    "polar": lambda radius, angle: _complex(radius * tc.cos(angle), radius * tc.sin(angle)),
    # new tensors
    "arange": _arange,
    "full": lambda shape, value, *, dtype: tc.full(tuple(shape), value, dtype),
    "full_like": lambda x, value, *, dtype: tc.full(x.shape, value, dtype),
    "scalar_tensor": lambda value, *, dtype: tc.full((), value, dtype),
    "empty": lambda shape, *, dtype: tc.zeros(tuple(shape), dtype),
    "empty_strided": lambda shape, _, *, dtype: tc.zeros(tuple(shape), dtype),
    "new_empty_strided": lambda x, shape, _, *, dtype: tc.zeros(tuple(shape), dtype),
    "empty_permuted": lambda shape, _, *, dtype: tc.zeros(tuple(shape), dtype),
    "rand": _uniform,
    "rand_like": lambda x, *, dtype, key: _uniform(x.shape, dtype=dtype, key=key),
    "randn": _normal,
    "randn_like": lambda x, *, dtype, key: _normal(x.shape, dtype=dtype, key=key),
    "randint.default": lambda high, shape, *, key: tc.random.randint(key, tuple(shape), 0, high),
    "randint.low": lambda low, high, shape, *, key: tc.random.randint(key, tuple(shape), low, high),
    "uniform": lambda x, low=0, high=1, *, dtype, key: tc.random.uniform(key, x.shape, dtype, low, high),
    "normal_functional": lambda x, mean=0, std=1, *, key: mean + std * _normal(x.shape, dtype=wide(x.dtype), key=key),
    "bernoulli.p": lambda x, p=0.5, *, key: tc.random.bernoulli(key, p, x.shape),
    "native_dropout": _dropout,
    # gathers and scatters
    "embedding": lambda table, rows, *_: indexing.take(table, 0, rows),
    "index_select": lambda x, dim, places: indexing.take(x, dim, places.reshape(-1)),
    "gather": indexing.gather,
    "index": indexing.index,
    "index_put": indexing.index_put,
    "scatter": indexing.scatter,
    "scatter_add": lambda x, dim, places, source: indexing.scatter(x, dim, places, source, reduce="add"),
    "scatter_reduce.two": indexing.scatter_reduce,
    "masked_scatter": indexing.masked_scatter,
    "diagonal_scatter": indexing.diagonal_scatter,
    "as_strided_scatter": indexing.as_strided_scatter,
    "slice_scatter": indexing.slice_scatter,
    "select_scatter": indexing.select_scatter,
    # reductions, scans and sorts
    "sum": _reduction(tc.sum),
    "mean": _reduction(tc.mean),
    "prod": _reduction(tc.prod),
    "amax": _reduction(tc.max),
    "amin": _reduction(tc.min),
    "max.default": _reduction(tc.max),
    "min.default": _reduction(tc.min),
    "any": lambda x, dim=None, keepdim=False: _search(tc.any)(x, tuple(dim) if isinstance(dim, list) else dim, keepdim),
    "argmax": _search(tc.argmax),
    "argmin": _search(tc.argmin),
    "max.dim": _with_places(tc.max, tc.argmax),
    "min.dim": _with_places(tc.min, tc.argmin),
    "var.correction": _variance,
    "var_mean.correction": lambda x, dim=None, **how: (
        _variance(x, dim, **how),
        tc.mean(widened(x), _axes(dim), keepdims=how.get("keepdim", False)),
    ),
    "cumsum": lambda x, dim, *, dtype: tc.cumsum(widened(x.astype(dtype)), dim).reshape(x.shape),
    "cumprod": lambda x, dim, *, dtype: tc.cumprod(widened(x.astype(dtype)), dim).reshape(x.shape),
    "sort": _sort,
    "topk": _top,
    "bucketize.Tensor": lambda x, edges, out_int32=False, right=False: tc.searchsorted(
        edges, x, side="right" if right else "left"
    ),
    # Fourier transforms
    "_fft_c2c": lambda x, dims, scaling, forward: _fourier(tc.fft.fftn if forward else tc.fft.ifftn, x, dims, scaling),
    "_fft_r2c": lambda x, dims, scaling, half: _fourier(tc.fft.rfftn if half else tc.fft.fftn, x, dims, scaling),
    "_fft_c2r": lambda x, dims, scaling, length: _fourier(tc.fft.irfftn, x, dims, scaling, length),
    # layers
    "mm.default": layers.product,
    "bmm.default": layers.product,
    "addmm.default": layers.product_and_bias,
    "convolution": layers.convolution,
    "convolution_backward": layers.convolution_backward,
    "max_pool2d_with_indices": layers.max_pool,
    "max_pool2d_with_indices_backward": lambda cotangent, x, *how: layers.pull_back(
        lambda x: layers.max_pool(x, *how[:-1])[0], cotangent, x
    )[0],
    "avg_pool2d": layers.average_pool,
    "avg_pool2d_backward": lambda cotangent, x, *how: layers.pull_back(
        lambda x: layers.average_pool(x, *how), cotangent, x
    )[0],
    "_adaptive_avg_pool2d": layers.adaptive_pool,
    "_adaptive_avg_pool2d_backward": lambda cotangent, x: layers.pull_back(
        lambda x: layers.adaptive_pool(x, cotangent.shape[-2:]), cotangent, x
    )[0],
    "_softmax": lambda x, dim, _: tc.nn.softmax(widened(x), dim),
    "_safe_softmax": lambda x, dim, _=None, *, dtype: layers.safe_softmax(widened(x.astype(dtype)), dim),
    "_log_softmax": lambda x, dim, _: tc.nn.log_softmax(widened(x), dim),
    "native_layer_norm": layers.layer_norm,
    "_native_batch_norm_legit_no_training": layers.batch_norm,
    "_native_multi_head_attention": encoder.multi_head_attention,
    "_transformer_encoder_layer_fwd": encoder.encoder_layer,
    "tensorc.attention": layers.attention,
    "tensorc.attention_backward": lambda cotangent, q, k, v, *how: layers.pull_back(
        lambda *operands: layers.attention(*operands, *how), cotangent, q, k, v
    ),
}
