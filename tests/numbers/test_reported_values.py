"""Faults in arithmetic that array compilers keep having. Each docstring says what goes wrong where one does."""

import numpy as np
from number_cases import INF, NAN, arr, as_numpy, grid, tiled


@as_numpy()
def test_identities_keep_nan(xp):
    """x*0, x-x, x/x and x==x are folded as if x were finite and non-zero."""
    x = tiled(xp, [2.5, NAN, INF, -INF, 0.0], "float32")
    return x * 0, x - x, x / x, x == x, xp.isnan(x + 1), xp.isfinite(x * 2)


@as_numpy()
def test_extrema_propagate_nan(xp):
    """Max and min built from a comparison or fmax drop NaN."""
    a = tiled(xp, [NAN, 4.0, -3.0], "float32")
    b = tiled(xp, [7.0, NAN, -8.0], "float32")
    m = grid((4, 37), "float64")
    m[0, 0] = m[1, 18] = m[2, 36] = NAN
    m = xp.asarray(m)
    return xp.maximum(a, b), xp.minimum(a, b), xp.max(m, axis=1), xp.min(m, axis=0)


@as_numpy()
def test_subnormals_survive(xp):
    """Fast-math flushes subnormal inputs and results to zero."""
    s = tiled(xp, [2.0**-135, -(2.0**-140)], "float32")
    d = tiled(xp, [2.0**-1040, 2.0**-1020], "float64")
    return s != 0, s * 2.0**40, d + d, d / 1024


@as_numpy()
def test_sign_of_zero(xp):
    """-x is emitted as 0-x, or x+0 is dropped."""
    x = tiled(xp, [0.0, -0.0, 3.0], "float32")
    return -x, 0.0 - x, x + 0.0, x - 0.0, xp.abs(x), 1.0 / -x


@as_numpy()
def test_integer_division_signs(xp):
    """// and % truncate as in C instead of flooring."""
    a = tiled(xp, [17, -17, 17, -17, -15, 0, 2147483647], "int32")
    b = tiled(xp, [5, 5, -5, -5, 5, -3, -2], "int32")
    return a // b, a % b, a % 7, -40 // b


@as_numpy()
def test_float_floor_divide(xp):
    """floor(a/b) is one too high when the quotient rounds up to an integer."""
    a = tiled(xp, [2.0, 7.0, -5.5, 5.5, 91.0], "float64")
    b = tiled(xp, [0.4, 0.14, 2.0, -2.0, 7.0], "float64")
    return a // b, a % b


@as_numpy()
def test_divide_by_constant(xp):
    """x/c becomes x*(1/c), which misses exact quotients."""
    n = np.arange(1, 200)
    s, d = arr(xp, n * 41, "float32"), arr(xp, n * 49, "float64")
    return xp.floor(s / 41.0), xp.astype(d / 49.0, xp.int32), xp.astype(s / s, xp.int32)


@as_numpy()
def test_left_shift_past_width(xp):
    """The hardware masks a count at or above the bit width."""
    x = tiled(xp, [5, -5, 1], "int32")
    n = tiled(xp, [0, 30, 31, 32, 33, 64, 100], "int32")
    return x << n, xp.astype(x, xp.int64) << 64, tiled(xp, [129], "uint8") << 32


@as_numpy()
def test_narrow_integers_wrap(xp):
    """C widens 8- and 16-bit intermediates to int, so they do not wrap."""
    u = tiled(xp, [250, 131, 9, 0], "uint8")
    i = tiled(xp, [120, -128, -77], "int8")
    w = tiled(xp, [65535, 60001, 3], "uint16")
    return (u + u) // 2, -u < 10, ~u >> 1, xp.astype(i * 3, xp.int32), (w * w) % 1000


@as_numpy(opencl=True)
def test_int_min_by_minus_one(xp):
    """The lowest integer divided by -1 kills the process."""
    a = tiled(xp, [-(2**31), 12], "int32")
    b = tiled(xp, [-(2**63), 12], "int64")
    return a // tiled(xp, [-1], "int32"), b // tiled(xp, [-1], "int64"), a // -1


@as_numpy()
def test_integer_divide_by_zero(xp):
    """An integer zero divisor kills the process instead of giving 0."""
    a = tiled(xp, [9, -9, 0, 31], "int64")
    b = tiled(xp, [0, 4, 0], "int64")
    return a // b, a % b, tiled(xp, [200], "uint8") // tiled(xp, [0, 7], "uint8")


@as_numpy()
def test_cast_to_bool(xp):
    """Conversion to bool truncates instead of comparing with zero."""
    f = tiled(xp, [0.25, -0.0, NAN, 512.0, 1e-30], "float32")
    i = tiled(xp, [256, 0, 2**32, -2], "int64")
    as_int = xp.astype(xp.astype(i, xp.bool), xp.int32)
    return xp.astype(f, xp.bool), as_int, xp.all(f[2:5]), xp.asarray(xp.count_nonzero(i))


@as_numpy()
def test_python_scalars_are_weak(xp):
    """A Python scalar widens the array, in the result or inside the kernel."""
    x = tiled(xp, [0.7, 0.1, 16777216.0], "float32")
    return x == 0.1, x < 0.7, (x + 1.0) - x > 0, x**3, tiled(xp, [100], "int8") + 100


@as_numpy(tolerance=0)
def test_float_literals_round_trip(xp):
    """A scalar is printed with too few digits or with the wrong suffix."""
    s, d = tiled(xp, [1.0, -2.0], "float32"), tiled(xp, [1.0, -2.0], "float64")
    return s * (2 / 7), s * 1.00000012, s * 1e20, d * (0.1 + 0.2), d * 1e-300, d - -3.0


@as_numpy()
def test_nonfinite_literals(xp):
    """inf and NaN scalars are printed as names the kernel language lacks."""
    x = tiled(xp, [-4.0, 6.0], "float32")
    low = xp.full(x.shape, -INF, dtype=xp.float64)
    return xp.where(x > 0, x, NAN), x * INF, xp.maximum(x, -INF), xp.exp(low)


@as_numpy()
def test_folded_constants_obey_dtype(xp):
    """Folding in Python arithmetic skips the dtype's wrapping and rounding."""
    u = xp.full((3,), 180, dtype=xp.uint8)
    i = xp.full((3,), 70000, dtype=xp.int32)
    f = xp.full((3,), 2.0**24, dtype=xp.float32)
    return (u + u) // 3, (i * i) % 1001, (f + 1.0) - f, f / xp.zeros_like(f)


@as_numpy()
def test_inverse_pairs_do_not_cancel(xp):
    """log(exp(x)) and similar pairs are cancelled despite range and domain."""
    x = tiled(xp, [120.0, -150.0, 3.0, -3e25], "float32")
    return xp.log(xp.exp(x)), xp.sqrt(x * x), xp.exp(xp.log(x[:3]))


@as_numpy(opencl=True)
def test_scaled_softmax(xp):
    """x*c - max(x*c) becomes an FMA, is not 0 at the maximum, and gives NaN."""
    z = arr(xp, [[1.3, 0.7, -2.1], [0.9, 5.3, 2.2]], "float32") * 7.7e12
    e = xp.exp(z - xp.max(z, axis=1, keepdims=True))
    return e / xp.sum(e, axis=1, keepdims=True)


@as_numpy()
def test_small_arguments(xp):
    """Textbook formulas lose every digit near zero."""
    x = tiled(xp, [3e-9, -4e-6, 2e-20], "float32")
    return xp.expm1(x), xp.log1p(x), xp.tanh(x), xp.sinh(x), xp.atanh(x)


@as_numpy(tolerance=0)
def test_half_round_trip(xp):
    """A cast down and back up is removed inside a fused kernel."""
    x = tiled(xp, [0.3, 2049.0, 2051.0, 65519.0, 65520.0, 4e-8, 1e-8], "float32")
    return xp.astype(xp.astype(x, xp.float16), xp.float32) * 2.0


@as_numpy()
def test_half_accumulators(xp):
    """A half accumulator stalls, or overflows before the mean divides."""
    return xp.sum(arr(xp, [0.5] * 6000, "float16")), xp.mean(arr(xp, [900.0] * 500, "float16"))


@as_numpy()
def test_long_float32_sum(xp):
    """One running float32 accumulator drifts."""
    x = xp.asarray(np.full(3_000_001, 0.3, dtype="float32"))
    return xp.sum(x), xp.sum(x * x + 1.0)


@as_numpy(tolerance=1e-2)
def test_variance_with_offset(xp):
    """The mean of squares minus the squared mean cancels."""
    x = xp.asarray(grid((3, 64), "float32") / 8 + 8192)
    return xp.var(x, axis=1), xp.std(x)


@as_numpy(tolerance=0)
def test_zeros_through_clips_and_sums(xp):
    """A bound takes the place of a zero of the other sign, or a sum of one term skips its start."""
    x = tiled(xp, [-0.0, 0.0, 2.0], "float32")
    return xp.clip(x, 0, 1), xp.clip(x, -1, -0.0), xp.sum(x, axis=()), xp.sum(x[:, None], axis=1), xp.cumsum(x * -0.0)


@as_numpy()
def test_signs_of_nan_and_of_zero_literals(xp):
    """A literal loses its sign, or 0.0 and -0.0 share a constant."""
    x = tiled(xp, [1.0, -NAN, NAN], "float32")
    signs = xp.signbit(-x), xp.signbit(xp.abs(x)), xp.signbit(xp.copysign(x, -1)), xp.copysign(2.0, x)
    return *signs, xp.copysign(x, -NAN) < 0, x * 0.0, x * -0.0, xp.atan2(-0.0, -x), xp.atan2(0.0, -x)


@as_numpy()
def test_negated_comparisons_keep_nan(xp):
    """~(x < y) becomes x >= y, or a select becomes a minimum."""
    x = tiled(xp, [NAN, 1, INF], "float32")
    return ~(x < 1), ~(x >= 1), xp.where(x < 1, 1, x), xp.where(x > 1, x, 1), xp.clip(x, NAN, 2), x**0, 1**x


@as_numpy()
def test_half_as_an_exponent(xp):
    """A scalar 0.5 is a square root, and an array of them a power, however constant: they differ at -0.0 and -inf."""
    x = tiled(xp, [-0.0, -INF, 9.0, -4.0, INF], "float32")
    return x**0.5, x ** np.float32(0.5), x ** xp.full_like(x, 0.5), x**-0.5, x**3, x**-3, (-1) ** x


@as_numpy()
def test_overflow_is_not_assumed_away(xp):
    """The C compiler takes signed overflow to be impossible."""
    x = tiled(xp, [2**31 - 1, -(2**31), 5], "int32")
    return x + 1 > x, x * 2 // 2, xp.abs(x) >= 0, -x < 0, xp.astype(x + 1, xp.int64), x // -7, x % (2**31 - 1)


@as_numpy(tolerance=0)
def test_wide_integers_do_not_pass_through_floats(xp):
    """Integers past 2^53 are compared, clipped or rounded as float64."""
    x, u = tiled(xp, [2**63 - 1, -(2**63), 2**53 + 1], "int64"), tiled(xp, [2**64 - 1, 2**63, 3], "uint64")
    return x == x - 1, xp.clip(x, 2**53 + 1, 2**53 + 3), xp.round(x), x < u, u > -1, u // 3, xp.astype(u, xp.float32)


@as_numpy()
def test_three_way_promotion(xp):
    """Operands are promoted two at a time, or to a common integer on their way to a float."""
    i = tiled(xp, [3, 4], "int8")
    u, f = xp.astype(i, xp.uint8), xp.astype(i, xp.float32)
    return xp.hypot(i, u), xp.copysign(i, xp.astype(u, xp.uint16)), xp.clip(i, 3.5, f), xp.conj(i > 3), (i > 3).conj()


@as_numpy(tolerance=0)
def test_half_rounds_once_at_each_step(xp):
    """A fused kernel keeps float32 between float16 operations, or float64 reaches float16 by way of float32."""
    x = xp.astype(tiled(xp, [2048, 1 + 2**-11 + 2**-30, 2**-25 + 2**-60, 300, 0], "float64"), xp.float16)
    return x, x + 1 + 1, x * x / x, x // 0.1, x * 1e5, xp.round(x, 1), abs(xp.nextafter(x, -0.0))


@as_numpy()
def test_zero_parts_pick_the_side_of_a_cut(xp):
    """Arithmetic loses the sign of a zero part, and the root lands on the other side."""
    z = tiled(xp, [-4 + 0j, complex(-4, -0.0), 2j, complex(-0.0, -2)], "complex64")
    return xp.sqrt(xp.conj(z)), xp.sqrt(xp.reciprocal(z)), xp.sqrt(z**-1), xp.sqrt(z + 0), -z, z * 1, z / 2


@as_numpy(tolerance=0)
def test_a_cast_between_two_others_is_kept(xp):
    """Two casts in a row become one, although the first wraps or changes the sign."""
    x = tiled(xp, [2**64 - 1, 2**63, 2**32 - 3, 2**31, 200, 5], "uint64")
    between = [xp.astype(x, dtype) for dtype in ("int64", "uint32", "int32", "int8")]
    between += [xp.astype(each, xp.int64) for each in between[1:]]
    return tuple(xp.astype(each, dtype) for each in between for dtype in ("float64", "uint64"))
