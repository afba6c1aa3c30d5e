"""Faults in indexing, fusion and caching that array compilers keep having. Each docstring says what goes wrong."""

import numpy as np
from number_cases import INF, NAN, arr, as_numpy, grid, tiled


@as_numpy()
def test_argmax_first_of_ties(xp):
    """A split or vector reduction returns a later one of equal extremes."""
    a = np.zeros(70001, dtype="float32")
    a[[4099, 4112, 65536, 70000]] = 2
    m = xp.asarray(grid((45, 19), "int32") // 6)
    low = tiled(xp, [-INF], "float64")
    return xp.argmax(xp.asarray(a)), xp.argmax(m, axis=0), xp.argmin(m, axis=1), xp.argmax(low)


@as_numpy()
def test_argmax_after_transpose(xp):
    """The index is a memory offset instead of a logical position."""
    a = np.zeros((5, 18), dtype="float32")
    a[1, 11] = a[4, 2] = 9
    a[3, 6] = -9
    t = xp.asarray(a).T * 2.0
    return xp.argmax(t), xp.argmin(t)


@as_numpy()
def test_empty_reductions(xp):
    """Reducing a zero-size array gives the wrong shape or no identity."""
    e = xp.asarray(np.zeros((4, 0), dtype="float32")) + 1.0
    return e, xp.sum(e, axis=1), xp.prod(e, axis=1), xp.max(e, axis=0), xp.all(e < 0), xp.mean(e)


@as_numpy()
def test_zero_d_and_unit_axes(xp):
    """A 0-d array or a length-one axis is reduced along the wrong loop."""
    s, m = arr(xp, 6.0, "float64"), arr(xp, [[4, 8, 15]], "int64")
    return s * s, xp.sum(s), s[None] + 1.0, xp.sum(m, axis=0), xp.sum(m, axis=()), m[0, 2] * 2


@as_numpy()
def test_reversed_inputs(xp):
    """Negative or column-major strides are read as if contiguous."""
    a = grid((6, 9), "float32")
    x, back, column = xp.asarray(a), xp.asarray(a[::-1, ::-1]), xp.asarray(np.asfortranarray(a))
    return back * 3.0 + x, column + x, x[::-1, ::-2] + 1.0, xp.flip(back, axis=1) - x


@as_numpy()
def test_swapped_byte_order(xp):
    """Non-native input bytes are used as they lie."""
    f = xp.asarray(np.array([1.5, -20.25, 300.0], dtype=np.dtype("float32").newbyteorder()))
    i = xp.asarray(np.array([1, -2, 770], dtype=np.dtype("int16").newbyteorder()))
    return f * 2.0, xp.sum(f), i + 1


@as_numpy()
def test_reshape_after_transpose(xp):
    """A reshape of a permuted or sliced view is treated as a change of shape only."""
    x = xp.asarray(np.arange(60, dtype="int32").reshape(3, 4, 5))
    once = xp.reshape(xp.permute_dims(x, (2, 0, 1)), (6, 10))
    return once + 1, xp.reshape(once.T, (4, 15)) * 2, xp.reshape(x[:, 1:, :4], (-1,))


@as_numpy()
def test_function_across_concat(xp):
    """An operation with f(0) != 0 is moved across the padding."""
    x = arr(xp, [1.0, 2.0, 4.0], "float32")
    z = xp.zeros((2,), dtype=xp.float32)
    i = arr(xp, [3, -5], "int32")
    inside, outside = xp.concat([z, xp.exp(x), 1.0 / x, z]), xp.cos(xp.concat([z, x]))
    return inside, outside, xp.concat([i, 100 // i, i + 7])


@as_numpy()
def test_where_ignores_other_branch(xp):
    """Selecting by multiplication lets NaN or inf leak from the unused branch."""
    x = tiled(xp, [9.0, 0.0, -4.0, INF], "float32")
    return xp.where(x > 0, xp.sqrt(x), -1.0), xp.where(x == 0, 5.0, 1.0 / x), xp.where(x < 10, x, 0.0)


@as_numpy()
def test_gather_negative_and_repeated(xp):
    """A gather mishandles negative indices or mixes in unselected inf."""
    x = arr(xp, [[1.0, INF, 3.0, 4.0], [NAN, 6.0, 7.0, -INF]], "float32")
    i = arr(xp, [2, -1, 2, -4], "int64")
    return xp.take(x, i, axis=1) + 1.0, x[arr(xp, [0, 0, -1, 0], "int64"), i]


@as_numpy()
def test_scatter_repeated_index(xp):
    """x[i] += v is applied once per repeat instead of once."""
    x = arr(xp, [10, 20, 30, 40, 50], "int32")
    x[arr(xp, [3, 1, 3, 3, -1], "int64")] += 5
    return x


@as_numpy()
def test_shift_in_place(xp):
    """An overlapping assignment reads elements it has already written."""
    x, y, z = (xp.asarray(np.arange(5000, dtype="int32")) for _ in range(3))
    x[1:] = x[:-1]
    y[3:] = y[:-3] * 2
    z += xp.flip(z)
    return x, y, z


@as_numpy()
def test_read_before_write(xp):
    """A pending result sees a write that came after it."""
    x = arr(xp, [3.0, 5.0, 8.0], "float32")
    before, same, total = x * 10.0, x + 0.0, xp.sum(x)
    x[1] = -1.0
    x *= 2.0
    return x, before, same, total


@as_numpy()
def test_source_changed_after_use(xp):
    """A pending result reads the NumPy buffer after it has changed."""
    a = np.arange(4096, dtype="float32")
    x = xp.asarray(a)
    y, top = x * 2.0, xp.max(x)
    a[:] = -1
    return y, top


@as_numpy()
def test_reduction_tails(xp):
    """Unused lanes join a reduction, or the last elements are skipped."""
    out = []
    for n in (1, 7, 17, 33, 65, 257):
        down = arr(xp, np.arange(n) * 90 // n - 100, "int8")
        zeros = xp.asarray(np.zeros(n, dtype="float32"))
        out += [xp.max(down), xp.min(-down), xp.sum(zeros + 1.0)]
    return tuple(out)


@as_numpy()
def test_matmul_odd_shapes(xp):
    """Sizes that are no multiple of the tile lose or overrun the edge."""
    shapes = [(1, 1, 1), (5, 1, 3), (1, 67, 1), (17, 33, 9), (65, 129, 31)]
    return tuple(xp.asarray(grid((m, k), "float32")) @ xp.asarray(grid((k, n), "float32")) + 0.5 for m, k, n in shapes)


@as_numpy()
def test_complex_magnitude_range(xp):
    """re*re + im*im overflows or underflows inside abs, sqrt and log."""
    z = tiled(xp, [3e25 + 4e25j, -5e-28 + 12e-28j, 8 - 6j], "complex64")
    return xp.abs(z), xp.sqrt(z), xp.log(z)


@as_numpy()
def test_complex_divide_range(xp):
    """The textbook quotient overflows although the result is ordinary."""
    a = tiled(xp, [6e180 + 2e180j, 1e-190 - 3e-190j, 5 + 1j], "complex128")
    b = tiled(xp, [1e180 - 2e180j, 4e-190 + 1e-190j, 2j], "complex128")
    return a / b, 1.0 / b


@as_numpy()
def test_cumulative_sum_edges(xp):
    """A blocked scan subtracts to get its carry, so inf turns into NaN."""
    a = np.ones(4500, dtype="float32")
    a[2100] = INF
    small = tiled(xp, [200, 99], "uint8")
    return xp.cumulative_sum(xp.asarray(a)), xp.cumulative_sum(small, include_initial=True)


@as_numpy()
def test_reduce_a_broadcast(xp):
    """An operand that is constant along a reduced axis is misindexed."""
    row, col = xp.asarray(grid((35,), "float32")), xp.asarray(grid((35, 1), "float32") + 2)
    wide = xp.broadcast_to(row, (6, 35))
    table = row * col + 1.0
    return xp.sum(table), xp.sum(wide, axis=0), xp.max(wide, axis=0), table - xp.sum(table, axis=1)


@as_numpy()
def test_same_graph_other_dtype(xp):
    """A kernel is reused for an input of the same shape but another dtype."""
    raw = np.array([7, -3, 100, -120])
    dtypes = ("int8", "uint8", "int16", "int32", "uint32", "float32", "float64")
    return tuple(xp.astype(xp.asarray(raw.astype(t)), xp.float64) * 0.5 for t in dtypes)


@as_numpy()
def test_same_graph_other_layout(xp):
    """A kernel is reused for the same shape but other strides, offset or constant."""
    big = xp.asarray(np.arange(64, dtype="float32").reshape(8, 8))
    views = big[:4, :4], big[4:, 4:], big[:4, :4].T, big[::2, ::2], xp.broadcast_to(big[0, :4], (4, 4))
    return tuple(v * c for v in views for c in (-1, -2))


@as_numpy()
def test_eleven_hundred_inputs(xp):
    """One fused kernel takes more arguments than a launch allows."""
    total = arr(xp, [0, 0, 0], "int64")
    for k in range(1100):
        total = total + arr(xp, [k, k * k, 1], "int64")
    return total


@as_numpy(opencl=True)
def test_argmax_finds_the_first_nan(xp):
    """A NaN is passed over, or a row that equals the identity has no winner."""
    a = np.zeros((9, 300), "float32")
    a[5, [7, 200]], a[6], a[7] = NAN, -INF, INF
    x = xp.asarray(a)
    return xp.argmax(x, axis=1), xp.argmin(x, axis=1), xp.argmax(x > 0, axis=1)


@as_numpy()
def test_complex_nans_are_searched_as_they_are_sorted(xp):
    """All numbers with a NaN count as equal, though their other parts order them."""
    z = np.array([complex(NAN, 2), 1j, complex(3, NAN), complex(NAN, NAN), complex(-1, NAN), complex(NAN, 1), 1])
    row, keys = xp.asarray(np.sort(z)), xp.asarray(z)
    return xp.searchsorted(row, keys), xp.searchsorted(row, keys, side="right")


@as_numpy()
def test_zeros_in_a_product_do_not_hide_infinity(xp):
    """A product with zeros is folded away, or a tile's padding meets an infinity."""
    a, b = grid((33, 17), "float32"), grid((17, 35), "float32")
    a[32, 16], b[0, 34] = INF, NAN
    return xp.asarray(a) @ xp.asarray(b), xp.asarray(a) @ xp.zeros((17, 35), dtype=xp.float32)


@as_numpy()
def test_updates_that_read_their_target(xp):
    """An update in place reads a row, a mirror image or an index that it has already changed."""
    x, y, z = (xp.asarray(grid((6, 6), "int32")) for _ in range(3))
    x += x.T
    y -= y[0]
    z[z[:, 0] % 6] = z
    return x, y, z


@as_numpy()
def test_same_graph_other_constant(xp):
    """A kernel that was specialised to a divisor, a shift or a power is reused for another."""
    x = tiled(xp, [100, -7], "int32")
    return tuple(np.asarray(x // a + (x << b) + x**c) for a, b, c in [(2, 1, 3), (3, 40, 5), (0, 3, 7), (-1, 0, 6)])


@as_numpy()
def test_heavily_shared_graphs(xp):
    """Each value is read twice, so a walk without memory takes 2^40 steps."""
    x = y = xp.asarray(np.arange(50))
    for _ in range(40):
        x, y = x[1:] + x[:-1], (y + y) ^ y
    return x, y
