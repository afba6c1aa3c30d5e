"""Expressions in `np` and an array `x`, each of which must give NumPy's answer or raise NumPy's type of error."""

ELEMENTWISE = """
np.deg2rad(x); np.rad2deg(x); np.angle(x); np.angle(x, deg=True); np.rint(x); np.fabs(x); np.exp2(x); np.cbrt(x)
np.sinc(x); np.float_power(x, 2); np.fmax(x, 1); np.fmin(np.flip(x), x); np.fmax(np.flip(x), x); np.fmod(x, 3)
np.fmod(x, np.flip(x)); np.heaviside(x, 0.5); np.divmod(x, 3); divmod(x, 2); divmod(7, x); np.modf(x); np.fix(x)
x ** [-1]; np.isposinf(x); np.isneginf(x); np.isreal(x); np.iscomplex(x); np.iscomplexobj(x)
np.isrealobj(x); np.invert(x); np.power(x, -1); x[..., None] << range(2)
np.select([x > 1, x < 0], [x, 2.5], 7); np.select([x > 1], [x]); np.select([x], [x]); np.select([x > 0], [])
np.nan_to_num(x); np.nan_to_num(x, nan=1, posinf=2, neginf=3); np.array_equal(x, x); np.array_equal(x, x, True)
np.array_equal(x, [1]); np.clip(x, a_min=0, a_max=2); x.clip(1); x.clip(max=1); np.around(x, 1); np.where(x, 1)
np.left_shift(x, 1); np.true_divide(x, 2); np.add(x); np.sin(x, x, x); x + range(3); x + "a"; x.conjugate()
np.divide(1, x, out=np.zeros(x.shape), where=x != 0); np.add(x, 1, x.copy()); np.add(x, 1, out=np.zeros((2, 3)))
np.add(x, 1, dtype="float32"); np.sqrt(x, dtype="int64"); np.less(x, 1, dtype=bool); np.clip(x, 0, 1, out=x.copy())
np.add.reduce(x); np.multiply.reduce(x, axis=None); np.maximum.reduce(x, axis=-1); np.logical_and.reduce(x)
np.bitwise_or.reduce(x); np.bitwise_and.reduce(x, axis=None); np.logical_xor.reduce(x); np.sin.reduce(x)
np.maximum.accumulate(x); np.add.accumulate(x, axis=-1); np.logical_or.accumulate(x); np.subtract.outer(x, [1, 2])
x.astype("f4", casting="same_kind"); x.astype(int, casting="safe"); x.astype("nonsense"); np.complex128(x)
"""

REDUCTIONS = """
x.sum(0); x.sum(-1); x.sum((0,)); x.sum(1.0); x.max(0); x.mean(0); x.var(-1); x.any(0); x.argmax(0); x.argmin((0,))
x.sum(0, "complex128"); x.sum(where=x > 0); x.sum(initial=2); x.prod(-1, where=x != 0, initial=2); x.sum(where=x)
x.max(initial=1); x.min(0, where=x > 0, initial=3); x.max(where=x > 0); x.all(where=x > 0); x.any(where=x < 1)
x.mean(where=x > 0); x.std(0, where=x > 0, ddof=1); x.var(keepdims=True, where=x > 0); x.sum((0, 0)); x.sum(())
np.amax(x); np.amin(x, -1); np.ptp(x); np.ptp(x, 0, keepdims=True); np.count_nonzero(x, axis=0); x.cumsum()
x.cumsum(0); x.cumprod(1)
np.sum(x * 1j, 0, out=np.zeros(3, (x * 1j).dtype)); np.nansum(x); np.nanprod(x, 0); np.nancumsum(x)
np.nanmean(x); np.nanmean(x, -1, keepdims=True); np.nanvar(x, 0, ddof=1); np.nanstd(x); np.nanmax(x); np.nanmin(x, 0)
np.nanargmax(x); np.nanargmin(x, -1); np.average(x); np.average(x, 0, returned=True); np.average(x, weights=x * x)
np.average(x, -1, [1, 2, 3], True); np.average(x, weights=[1, 2, 3]); np.average(x, (1, 0), np.ones((3, 2)))
np.median(x); np.median(x, 0); np.median(x, (0, -1), keepdims=True); np.nanmedian(x, -1); np.quantile(x, 0.3)
np.quantile(x, [0.2, 1], 0); np.percentile(x, [[25], [60]], -1, keepdims=True); np.quantile(x, 1.5)
np.percentile(x, 40, method="lower"); np.quantile(x, 0.4, method="nearest"); np.quantile(x, 0.4, method="midpoint")
np.nanpercentile(x, 30); np.nanquantile(x, [0.6], 0, method="higher"); np.quantile(x, 0.5, method="other")
np.cov(x); np.cov(x, x * x, bias=True); np.cov(x, rowvar=False, ddof=0); np.corrcoef(x); np.corrcoef(x, x * x)
"""

ARRANGING = """
np.shape(x); np.ndim(x); np.size(x); np.size(x, 1); np.copy(x); np.ascontiguousarray(x); np.array(x, ndmin=2)
np.atleast_1d(x); np.atleast_2d(x, 1); np.atleast_3d(x); np.vstack([x, x]); np.hstack((x, x)); np.hstack([x, 1])
np.dstack([x, x]); np.column_stack([x, x]); np.vstack([]); np.block([[x, x], [x, x]]); np.block([x, 1])
np.block([[x], x]); np.append(x, [1, 2]); np.append(x, x, 0); np.concatenate([x, x]); np.concatenate(x)
np.concatenate([x, x], dtype="float32"); np.stack([x, x], dtype="int64"); np.array_split(x, 2); np.split(x, 0)
np.array_split(x, [1], -1); np.array_split(x, 0); np.vsplit(x, [1]); np.hsplit(x, 3); np.flipud(x); np.fliplr(x)
np.rot90(x); np.rot90(x, -1, (2, 0)); np.rot90(x, 2); x.ravel("F"); x.flatten(); x.reshape(3, -1, order="F")
x.ravel("Z"); x.squeeze(0); np.tile(x, reps=(2, 1)); np.tile(x, -1); np.roll(x, 1, 2); np.flip(x, 0); x.mT
np.swapaxes(x, 0, 1); np.transpose(x, (1, 0)); np.moveaxis(x, 0, 2); np.unstack(x); np.expand_dims(x, (0, 0))
np.diff(x); np.diff(x, 2, 0); np.diff(x, prepend=0, append=x); np.diff(x, 0); np.diff(x, -1); np.diff(x, 9)
x.repeat(2, 0); np.repeat(x, [2, 0, 1], -1); np.repeat(x, [2]); np.repeat(x, [1, -1, 1], -1); np.repeat(x, -1)
np.repeat(x, np.arange(x.size) % 3); np.repeat(x, [[1]]); np.apply_along_axis(lambda v: np.outer(v, v), 0, x)
np.apply_along_axis(np.sum, -1, x); np.r_[x, x]; np.r_[0, x, 1:3]; np.c_[x, x]; np.zeros_like(x, shape=2)
windows(x, 2, -1); windows(x, (2, 2)); windows(x, (2, 2), (0, 0)); windows(x, 0, 0); windows(x, -1, 0)
np.diag(x); np.diag(x, 2); np.diag(x, -1); x.diagonal(1, -1, 0); np.diagonal(x, -7); np.trace(x); x.trace(-1)
np.diagonal(x, 0, 1, 1); np.tril(x); np.vander(x); np.vander(x, 3, True); np.inner(x, x); np.inner(x, [1, 2, 3])
np.vdot(x, x); np.vdot(x, [1, 2]); np.kron(x, x); np.kron([[1, 2]], x); np.cross(x, np.flip(x)); np.cross(x, [1, 2])
np.cross(x, x * x, axis=0); x.dot(x.T); np.dot(x, x, out=np.copy(x @ x)); np.tensordot(x, x); np.vecdot(x, x)
"""

SELECTING = """
x[x > 0]; x[x > 0, None]; x[..., x.any(0)]; x[x.any(-1), 0]; x[True]; x[False, ...]; x[..., True, 0]; x[x.any()]
x[[x.argmax() * 0, 0]]; x["a"]; x[["a"]]; x[x.ravel() > 0]; x[np.ix_([1, 0], [True, False, True])]; x.flat[1::2]
x.item(0); x.item(1, 2); x.take([0, 7], mode="clip"); x.take([-9], 0, mode="wrap"); x.take([0], 0); x.take([True])
np.take(x, 0, mode="other"); x.nonzero(); np.where(x > 1); np.flatnonzero(x); np.argwhere(x); np.compress([0, 1], x)
np.compress([1, 0, 1], x, 0); np.sort(x); x.argsort(0, stable=True); np.sort(x, None); np.lexsort((x, x > 0))
np.partition(x, 1)[..., 1]; np.take_along_axis(x, np.argpartition(x, -2), -1)[..., -2]; np.partition(x, 9)
np.unique(x); np.unique(x.round(), True, True, True); np.unique(x > 0, True, True, True, axis=0); np.unique(x, axis=-1)
np.unique(x, equal_nan=False); np.unique_all(x.round()); np.unique_counts(x); np.unique_inverse(x)
np.sort(np.unique_values(x)); np.isin(x, [1, 2]); np.isin(x, np.arange(-2, 40), invert=True); np.isin(1, x)
np.isin(x, np.tile(x[..., :2], 40)); np.union1d(x, [1]); np.intersect1d(x, [0, 1, 2]); np.setdiff1d(x, [1, 2])
np.searchsorted(np.sort(x), x); np.sort(x, None).searchsorted(x, "right"); np.searchsorted(np.sort(x, None), 300)
np.searchsorted(x, [0, 1.5], sorter=np.argsort(x)); np.searchsorted([], x); np.searchsorted([1], x, "middle")
np.delete(x, 1); np.delete(x, [0, -1], -1); np.delete(x, slice(1, None, 2), 0); np.delete(x, [True, False, True], -1)
np.insert(x, 1, 1); np.insert(x, [2, 0, 2], [1, 0, 1]); np.insert(x, -1, [1, 0], 1); np.insert(x, [1], [[1], [0]], 0)
np.bincount(x); np.bincount(abs(x), x, 9); np.bincount(abs(x), [1.0]); np.digitize(x, [-1, 0, 2])
np.digitize(x, [2, 1, 0], True); np.digitize(x, [0, 2, 1]); np.histogram(x.real); np.histogram(x.real, 3, (0, 2))
np.histogram(x.real, [-1, 0, 2], weights=x.real * 2.0); np.histogram(x.real, 4, density=True); np.histogram(x, 0)
np.histogram(x, [1, 0]); np.unravel_index(x, (2, 2)); np.unravel_index(x.argmax(), x.shape, order="F")
np.ravel_multi_index((abs(x), abs(x)), (4, 5))
"""

SAMPLES = """
np.interp(x, [-2, 0, 1.5], [1, 5, 2]); np.interp(x, [0, 1], [1j, 2], left=-1, right=9); np.interp([0, 1, 3], [1], [2])
np.interp([0.5, 2], np.arange(x.size), x); np.gradient(x); np.gradient(x, 0.5, edge_order=2); np.gradient(x, 1, 2)
np.gradient(x, [0, 1, 3], axis=-1); np.gradient(x, [0, 1, 3], axis=-1, edge_order=2); np.trapezoid(x)
np.trapezoid(x, dx=0.5, axis=0); np.trapezoid(x, [0, 1, 3]); np.trapezoid(x, x); np.convolve(x, [1, 2])
np.convolve(x, [1, 2, 3, 4], "same"); np.convolve(x, x, "valid"); np.correlate(x, x, "full"); np.correlate(x, [1, 2j])
np.correlate(x, [1, 2, 3, 4], "same"); np.correlate([1, 2j], x, "same"); np.convolve(x, x, "other")
np.polyval([2, 0, 1], x); np.polyval(x, 2.0); np.unwrap(x * 3.0); np.unwrap(x * 1.0, axis=0, period=2)
"""

KEYWORDS = """
np.interp(x * 9.0, [5, -1, 2.5], [1, 5, 2], period=-4); np.interp(x, [0], [1], period=0)
np.cov(x[:3], fweights=[1, 2, 3])
np.cov(x[:3], None, True, False, 2, [3, 2, 3], [0.5, 1, 2]); np.cov([1, 2], aweights=[1, -1])
np.cov([1, 2], fweights=[1, 0.5])
np.cross(x[..., :3], np.eye(3)[:, :1], axisb=0, axisc=0); np.intersect1d(x, [2, 0, 1, 2], return_indices=True)
np.nansum(x, -1, initial=2, where=x > 0); np.nanprod(x, initial=2, where=x > 0); np.nanmean(x, where=x != 1)
np.nanmax(x, -1, initial=0, where=x < 1); np.nanmin(x, initial=0); np.nanstd(x, correction=1, where=x != 1)
np.nanvar(x, mean=np.ones(1)); np.std(x, -1, mean=np.ones(1)); np.median(x, overwrite_input=True)
np.ravel_multi_index((x, x), (2, 3), ("wrap", "clip")); np.ravel_multi_index(([1],), (2,), "other")
np.nansum(x, out=np.zeros(())); np.pad(x, 1, "edge", constant_values=2); np.meshgrid(x, [1, 2], copy=False)
np.histogram2d(x, x * x, (2, 3)); np.histogram2d(x, x, [0, 1, 3], weights=x); np.diag_indices_from(x)
np.histogram2d(x, 1 - x, (3, [-2, 0, 2]), [(-1, 2), None], True); np.var(x, 0, None, None, 1, True)
np.sum(x, None, float, np.zeros(())); x.max(0, None, True); np.take(x, [9], 0, None, "clip")
"""

CREATION = """
np.logspace([0, 1], 2, 3, axis=1); np.logspace(0, 2, 3, base=[2, 3], axis=-1); np.geomspace([1, 2], 8, 3, axis=1)
np.identity(2); np.eye(N=2, M=3); np.tri(2, 3, 1); np.triu_indices(3, 1); np.tril_indices(3, m=2); np.diag_indices(2)
np.logspace(0, 2, 4); np.logspace(0, 3, 3, False, 2); np.geomspace(1, 1000, 4); np.geomspace(-2, -8, 3, False)
np.geomspace(0, 1); np.linspace(0, 1, 4, False, True); np.linspace([0, 1], [2, 5], 3, axis=1); np.linspace(0, 1, -1)
np.linspace(start=0, stop=1, num=1, retstep=True); np.linspace(0, 1, 2.0); np.arange(start=1, stop=4); np.arange()
np.arange(stop=3); np.arange(np.inf); np.arange(np.nan); np.indices((2, 3)); np.indices((2, 3), sparse=True)
np.fromfunction(lambda i, j: i - j, (2, 3)); np.fromiter(range(3), float); np.mgrid[0:3, 0:1:3j]; np.mgrid[:2, 1:4]
np.ogrid[0:2, 0:1:0.25]; np.mgrid[-1:1:5j]; np.meshgrid([1, 2], [3], sparse=True); np.zeros(2, int, order="F")
np.ones(2, np.bool_); np.zeros(1, "f4"); np.zeros(1, complex); np.ones(1, np.dtype("u2")); np.array([[1], [1, 2]])
np.float32(0.1) * np.ones(2, np.half); np.int8([1, 2]); np.uint8(300); np.double(3); np.ones(1).dtype.type(2)
np.issubdtype(np.float32, np.floating); np.issubdtype(int, np.inexact); np.issubdtype(np.integer, np.number)
np.issubdtype("f4", float); np.can_cast("i8", "f4", "same_kind"); np.can_cast(1, "f4"); np.isscalar(np.ones(2)[0])
isinstance(np.ones(2)[0], np.float64); isinstance(np.ones(2), np.ndarray); np.promote_types("i1", "u1") == "i2"
np.finfo(int); np.iinfo(float); np.ones(3, "f4").view("i4"); np.ones(3).itemsize; round(np.ones(3).sum() / 7, 2)
round(np.ones(3).sum() / 2); str(np.arange(3) / 2); f"{np.ones(3).sum()}"; len(set(np.ones(3))); np.eye(2).tobytes()
np.ndarray((2, 3), np.int8).shape; np.ndarray(shape=2, dtype="f4") * 0 == 1; type(np.ndarray(())) is np.ndarray
np.ndarray(-1); np.dot(np.eye(2), np.ones((2, 3)), np.zeros((2, 3))); np.ndarray[int].__origin__ is np.ndarray
"""

ASSIGNMENTS = """
x[x > 0] = 1; x[x > 0] = x[x > 0][::-1]; x[x > 0] += x[x > 0]; x[x > 0] = [1] * 50; x[x > 0] = [[1]]; x[x > 0] = [1]
x[x.any(-1), 0] = 0; x[..., x.any(0)] = 1; x[None, 1, x[0] > 0] = 1; x[x.any(-1)] = [1, 0, 1]; x[True] = 1
x[False] = 1; x[x.any(-1), ::2] = [1, 0]; x[x.ravel() > 0] = 0; x.flat[::2] = 1; x.fill(1); x.sort(0)
np.fill_diagonal(x, 1); np.fill_diagonal(x, [1, 0]); np.add.at(x, [0, 0], x[0]); np.copyto(x, 1, where=x > 0)
np.copyto(x, 0.5); np.put_along_axis(x, x.argmax(-1, keepdims=True), 0, -1); np.put_along_axis(x, np.arange(2), 1, None)
np.nan_to_num(x, copy=False); np.multiply(x, x, out=x); np.negative(x, out=x, where=x > 0)
x.real = [1, 0, 1]; x.imag = 2; np.copyto(x, 2.5, "unsafe"); np.fill_diagonal(x := np.zeros((7, 2)), [1, 2], True)
np.logical_not(x, x); x.shape = -1; x.shape = 5, 5; (y := x[...]).shape = 1, -1
"""


def split(*tables):
    return [program for table in tables for line in table.split("\n") for program in line.split("; ") if program]
