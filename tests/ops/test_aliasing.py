"""Which results are views, which are read-only and which are scalars: every function and method, against NumPy's."""

import functools
import itertools

import einops
import numpy as np
import pytest

import tensorc as tc
import tensorc.einops

OPERANDS = {
    "matrix": lambda xp: xp.array([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]),
    "transposed": lambda xp: xp.array([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]).T,
    "strided integers": lambda xp: xp.array([0, 9, 1, 9, 2])[::2],
    "one complex element": lambda xp: xp.array([1 + 0j]),
    "bools": lambda xp: xp.array([[True], [True]]),
    "0-d": lambda xp: xp.array(1.0),
    "scalar": lambda xp: xp.array([1.0])[0],
    "read-only": lambda xp: xp.broadcast_to(xp.array([1, 2]), (2, 2)),
}
NOT_ON_ARRAYS = {
    *("errstate", "seterr", "printoptions", "set_printoptions", "ndindex", "dtype", "ndarray", "finfo", "iinfo"),
    *("isdtype", "issubdtype", "promote_types", "can_cast", "broadcast_shapes", "from_dlpack"),
    *("load", "save", "savez", "savez_compressed"),
}
REFUSES_WRITES = {"broadcast_arrays"}
"""NumPy only warns of a write to what this has stretched."""
GIVES_SCALARS = ("where", "select", "tensordot", "isin", "pad", "median", "asarray", "asanyarray")
"""A 0-d result of these is a scalar, and in NumPy, at times an array that nothing else holds."""
FUNCTIONS = [
    name
    for name in tc.__all__
    if callable(theirs := getattr(np, name, None)) and not isinstance(theirs, type)
    if name not in NOT_ON_ARRAYS | REFUSES_WRITES
]
METHODS = [name for name in dir(tc.Tensor) if not name.startswith("_") and callable(getattr(np.ndarray, name, None))]
METHODS.remove("to_device")
CALLS = """
    xp.roll(x, 0, 0); xp.roll(x, 0); xp.pad(x, 0, "edge"); xp.tile(x, (1, 1, 1)); xp.repeat(x, 1, 0)
    xp.repeat(x, [1], 0); xp.concat([x]); xp.concat([x], axis=None); xp.stack([x]); xp.vstack([x]); xp.hstack([x])
    xp.dstack([x]); xp.column_stack([x]); xp.block([x]); xp.append(x, []); xp.delete(x, [], 0); xp.insert(x, [], [], 0)
    xp.r_[x]; xp.c_[x]; xp.sum(x, ()); xp.max(x, ()); xp.mean(x, ()); xp.any(x, ()); xp.median(x, keepdims=True)
    xp.quantile(x, [0, 1], 0); xp.average(x, 0, xp.ones(len(x)), returned=True); xp.average(x, returned=True)
    xp.diff(x, 0); xp.diff(x, 1, 0); xp.sort(x, None); xp.clip(x, None, None); xp.where(True, x, x)
    xp.select([xp.array(True)], [x]); xp.round(x, 0); x.astype(x.dtype); x.astype(x.dtype, copy=False)
    xp.astype(x, x.dtype); xp.astype(x, "complex64"); xp.asarray(x, complex); xp.asarray(x, order="C")
    xp.asarray(x, order="F"); xp.array(x, order="F"); xp.array(x, ndmin=3); x.copy("F"); xp.array(x, copy=None, ndmin=3)
    xp.zeros((2, 3), order="F"); xp.full((2, 3), x, order="F"); xp.array([x, x]); xp.ones((2, 3), order="F").ravel("K")
    x.reshape(-1, order="F"); x.ravel("F"); x.ravel("K"); x.flatten("F"); xp.reshape(x, -1, copy=True)
    xp.reshape(x, x.shape, copy=True); xp.flip(x, ()); xp.rot90(x, 2); xp.rot90(x, 4); xp.moveaxis(x, 0, -1)
    xp.swapaxes(x, 0, -1); xp.permute_dims(x, (1, 0)); xp.broadcast_to(x, x.shape); x.swapaxes(0, -1); xp.split(x, [1])
    xp.array_split(x, 2); xp.meshgrid(x, x, copy=False, sparse=True); xp.meshgrid(x, sparse=True); xp.mgrid[:2, :3]
    xp.mgrid[:2,]; xp.ogrid[:2, :2]; xp.indices((2, 2)); xp.indices((2, 2), sparse=True); xp.diag_indices(2)
    xp.tril_indices(2); xp.triu_indices(2); xp.eye(2); xp.identity(1); xp.tri(2); xp.arange(2); xp.zeros(()); xp.ones(2)
    xp.empty(2); xp.full((), x); xp.full(x.shape, x); xp.fromiter([1], float)
    xp.fromfunction(lambda i, j: (i, j), (2, 2)); xp.linspace(x, x, 2, retstep=True); xp.geomspace(1, 4, 3)
    xp.bincount(x); xp.einsum("ij->ji", x); xp.einsum("...", x); xp.einsum("ii->i", x); xp.einsum("ij->i", x)
    xp.einsum("...,", x, 1); xp.tensordot(x, x, 0); xp.tensordot(x, x, x.ndim); xp.matmul(x, x.T); xp.kron(x, [1])
    xp.vander(x, 2, True); xp.nan_to_num(x, copy=False); xp.unravel_index(x, (9,)); xp.unravel_index(x, (3, 3))
    xp.unravel_index(1, (3,)); xp.ravel_multi_index([x], (9,)); xp.unique(x, True, True, True); xp.unique(x, axis=-1)
    xp.lexsort([x], 0); xp.intersect1d(x, x, return_indices=True); xp.setdiff1d(x, [], True)
    xp.interp(x, [0, 1], [0, 1]); xp.polyval([1], x); xp.take_along_axis(x, xp.argsort(x, 0), 0)
    xp.compress([True], x, 0); xp.apply_along_axis(lambda row: row, 0, x); xp.histogram(x, xp.array([0, 9]))
    xp.histogram([1], x); xp.correlate(x, xp.ones(5)); xp.gradient(x, axis=0); xp.add.reduce(x, ())
    xp.maximum.accumulate(x); xp.add.outer(x, 0); xp.hypot.reduce(x, None); x**1; +x; x + 0; x.T; x.mT; x.real; x.imag
    x.flat[:]; x.flat[0]; x.view("int64"); x[...]; x[()]; x[0]; x[None]; x[[0]]; x[x == x]; tuple(x); x.sum().reshape(1)
    x.sum()[None]; x.sum()[...]; x.sum().T; x.sum().copy(); xp.asarray(x.sum()); xp.array(x.sum()); xp.copyto(x, 1)
    xp.put_along_axis(x, xp.argsort(x, 0), 1, 0); xp.fill_diagonal(x, [7, 8], True); x.sort(0); xp.add.at(x, [0, 0], 1)
    xp.negative(x[::-1], out=x); xp.cumsum(x, 0, out=x); xp.sum(x, 0, out=x[0, ...]); einops.rearrange(x, "a b -> b a")
    einops.rearrange(x, "a b -> (a b)"); einops.rearrange(x, "a b -> (b a)"); einops.repeat(x, "a b -> a b c", c=1)
    einops.reduce(x, "a b -> a b", "sum"); einops.pack([x], "a *")[0]
"""
CALLS = [call.strip() for line in CALLS.strip().splitlines() for call in line.split(";")]
ARGUMENTS = ("", "0", "1", "x")


def leaves(result):
    return [y for x in result for y in leaves(x)] if isinstance(result, (tuple, list)) else [result]


def is_array(x):
    """Whether `+=` would change it for those who hold it, as it does no scalar."""
    return isinstance(x, np.ndarray) or (isinstance(x, tc.Tensor) and bool(x.ndim or x._cell.is_array or x._cell.base))


def is_writable(x):
    try:
        x[...] = 0
    except ValueError:
        return False
    return True


def observed(xp, call, operand):
    """What a program can tell about the results' memory, and for each, whether it is row-major and column-major."""
    x = OPERANDS[operand](xp)
    results = leaves(eval(compiled(call), {"xp": xp, "x": x, "einops": einops}))
    if call.startswith(tuple(f"xp.{name}(" for name in GIVES_SCALARS)):
        results = [y for y in results if y.ndim]
    arrays = [y for y in results if is_array(y) and y.size]
    orders = [[np.shares_memory(y, y.ravel(order)) for order in "CF"] for y in arrays]
    return orders, {
        "the operand": np.nan_to_num(np.asarray(x).astype("complex64"), nan=-9).tolist(),
        "arrays": [is_array(y) for y in results],
        "sharing": [np.shares_memory(a, b) for a, b in itertools.combinations([x, *arrays], 2)],
        "writable": [is_writable(y) for y in arrays],
    }


@functools.cache
def compiled(call):
    return compile(call, call, "eval")


def differences(call):
    """For each operand that both libraries take, what differs."""
    found = {}
    for operand in OPERANDS:
        if operand == "scalar" and call.startswith("x.fill"):  # NumPy fills a copy, which nobody sees
            continue
        try:
            their_orders, expected = observed(np, call, operand)
        except Exception:
            continue
        try:
            orders, seen = observed(tc, call, operand)
        except (TypeError, ValueError, IndexError):
            continue
        found[operand] = {key: (seen[key], expected[key]) for key in seen if seen[key] != expected[key]}
        asks_for_columns = '"F"' in call
        if any(theirs[asks_for_columns] > ours[asks_for_columns] for theirs, ours in zip(their_orders, orders)):
            found[operand]["order"] = orders, their_orders
    return found


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "calls",
    [
        pytest.param([f"xp.{name}(x, {rest})" for name in FUNCTIONS for rest in ARGUMENTS], id="functions"),
        pytest.param([f"x.{name}({rest})" for name in METHODS for rest in ARGUMENTS], id="methods"),
        pytest.param(CALLS, id="corners"),
    ],
)
def test_results_alias_as_numpys_do(calls):
    found = {call: differences(call) for call in calls}
    wrong = [f"{call} of {x}: {what}" for call in calls for x, what in found[call].items() if what]
    assert not wrong, "\n".join(wrong)
    untried = {call.partition("(")[0] for call in calls} - {call.partition("(")[0] for call in calls if found[call]}
    assert not [name for name in untried if not any(call.startswith(name) for call in CALLS)]
    assert all(found[call] for call in calls if call in CALLS)


LIBRARY_CALLS = """
    nn.relu(x); nn.sigmoid(x); nn.silu(x); nn.gelu(x); nn.softmax(x, ()); nn.log_softmax(x); nn.layer_norm(x)
    nn.rms_norm(x); nn.attention(x, x, x); nn.conv2d(x[None, None], x[None, None, :1, :1])
    nn.conv1d(x, x[None, :, :1]); nn.max_pool2d(x[None], 1); nn.avg_pool2d(x[None], 1); nn.cross_entropy(x, [0, 1])
    bk.green_diagonal(x, x[:, 1:], x[:, 1:], 1j); bk.green_diagonal(x[:, :1], x[:, :0], x[:, :0], 1j)
    quasim.contract(x); quasim.contract([x[0]]); quasim.generate(1, 1); random.split(key); random.split(key, ())
    random.fold_in(key, 0); random.bits(key, 2); random.bits(key, (2, 2), "uint8"); random.uniform(key, (2, 2))
    random.normal(key, (2, 2)); random.bernoulli(key, x); random.randint(key, (2, 2), 0, 1)
    dynamic_slice(x, (0, 0), x.shape); dynamic_update_slice(x, x, (0, 0)); dynamic_update_slice(x, x[:0], (0, 0))
    scatter(x, [], 0); scatter_add(x, [], 0); segment_sum(x, [0, 1]); bitcast(x, x.dtype); complex(x, x); fma(x, x, x)
    erf(x); erfc(x); associative_scan(add, x[:1]); associative_scan(add, x, 1); reduce(add, x, 0.0, ())
    x.to_device(x.device)
"""


@pytest.mark.parametrize(
    "call", [call.strip() for line in LIBRARY_CALLS.strip().splitlines() for call in line.split(";")]
)
def test_functions_that_numpy_lacks_give_new_tensors(call):
    x, key = OPERANDS["transposed"](tc), tc.random.key(0)
    result = eval(f"tc.{call}" if call[:2] != "x." else call, {"tc": tc, "add": tc.add, "x": x, "key": key})
    assert np.shares_memory(result, result.ravel()) and is_writable(result)
    assert x.tolist() == OPERANDS["transposed"](np).tolist() and key.tolist() == [0, 0]


def test_a_run_keeps_its_results_from_the_callers_writes():
    model = tc.pbit.Model(np.array([[0.0, 1.0], [1.0, 0.0]]))
    start = tc.ones((2, 2), tc.int8)
    run = tc.pbit.sample(model, 1.0, sweeps=1, replicas=2, initial=start, seed=0)
    assert start.tolist() == [[1, 1], [1, 1]]
    for name in ("states", "energies", "magnetisations"):
        before = getattr(run, name).tolist()
        getattr(run, name)[...] = start[...] = 7
        assert getattr(run, name).tolist() == before


def test_shares_memory_follows_views_and_not_copies():
    z = tc.realize(tc.arange(4) * 1j)
    assert np.shares_memory(z, z[1:].imag) and np.may_share_memory(z[:2], z[1:])
    assert not any(np.shares_memory(*pair) for pair in [(z, z.copy()), (z[::2], z[1::2]), (z.real, z.imag)])
