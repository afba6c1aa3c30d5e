"""`import tensorc as np`: NumPy's spellings give NumPy's answers and errors."""

import operator
import pickle

import numpy as np
import numpy_programs as programs
import pytest
from api_checks import assert_agrees, assert_same, outcome, sample

import tensorc as tc

ARRAYS = [
    *(sample(shape, seed=1) for shape in [(3,), (3, 3), (2, 3, 4)]),
    sample((6,), "int64", 1),
    sample((2, 3), "int8", 1),
    sample((3,), "uint8", 1),
    np.array([1, np.nan, -0.0, 0, np.nan, 2.5]),
]
EDGES = [sample(()), sample((0, 3)), sample((2, 3), "bool"), sample((3, 3), "complex128"), sample((6,), "float32")]
QUIRKS = (
    *("quantile", "percentile", "np.cov", "np.corrcoef", "bincount", "nanmean", "nanvar", "x.std(0", "out="),
    *("array_split(x, 0)", "repeat(x, -1)", "-1, edge_order=2"),
)
"""What these do on `EDGES` is an accident of how NumPy is written."""
CHANGED = {
    "np.cross(x, [1, 2])": np.lib.NumpyVersion(np.__version__) >= "2.5.0",  # it refuses vectors of two elements
    "np.cross(x, x * x, axis=0)": np.lib.NumpyVersion(np.__version__) >= "2.5.0",
    "np.unique(x, axis=-1)": np.lib.NumpyVersion(np.__version__) < "2.4.0",  # it keeps every NaN of a row
}
"""Whether the NumPy that is installed does otherwise than 2.4, which tensorc follows here."""


@pytest.mark.parametrize(
    "program",
    programs.split(programs.ELEMENTWISE, programs.REDUCTIONS, programs.ARRANGING, programs.SELECTING, programs.SAMPLES),
)
def test_expression(program):
    if CHANGED.get(program):
        pytest.skip(f"NumPy {np.__version__} does this otherwise")
    for x in ARRAYS + EDGES * all(word not in program for word in QUIRKS):
        assert_agrees(outcome(program, tc, x), outcome(program, np, x))


@pytest.mark.parametrize("program", programs.split(programs.KEYWORDS))
def test_keyword(program):
    for x in ARRAYS:
        assert_agrees(outcome(program, tc, x), outcome(program, np, x))


@pytest.mark.parametrize("other", [{"size": 3}, "a, b: c", "(2,", [1], (int, -1), None, 3, {"names": 1, "formats": 2}])
def test_a_dtype_is_unequal_to_what_is_no_dtype(other):
    assert operator.ne(tc.float32, other) and not operator.eq(other, tc.float32)


@pytest.mark.parametrize("program", programs.split(programs.CREATION))
def test_creation(program):
    assert_agrees(outcome(program, tc, 0), outcome(program, np, 0))


@pytest.mark.parametrize("program", programs.split(programs.ASSIGNMENTS))
def test_assignment(program):
    for x in ARRAYS + EDGES[1:]:
        assert_agrees(outcome(program, tc, x, assigns=True), outcome(program, np, x, assigns=True))


def test_every_name_resolves_and_is_listed():
    from tensorc.ops import numpy_functions as everyday

    offered = {name for module in vars(everyday).values() for name in getattr(module, "__all__", ())}
    assert offered <= set(tc.__all__) <= set(dir(tc))


@pytest.mark.parametrize(("name", "advice"), [("polyfit", "NumPy's own"), ("vectorize", "vmap")])
def test_a_missing_name_says_what_to_do(name, advice):
    assert not hasattr(tc, name)
    with pytest.raises(AttributeError, match=f"numpy.{name} is not part of tensorc.*{advice}"):
        getattr(tc, name)
    with pytest.raises(AttributeError, match=r"no attribute 'nonsense'$"):
        tc.nonsense  # noqa: B018


def test_a_scalar_result_never_changes_in_place():
    time, times = tc.arange(3).sum(), []
    for _ in range(2):
        times.append(time)
        time /= 2
    assert [each.item() for each in times] == [3, 1.5]


@pytest.mark.parametrize("write", [lambda xp, x: xp.add(x, 1, out=x), lambda _, x: x.fill(0), lambda _, x: x.sort()])
def test_functions_write_through_a_slice(write):
    x, expected = tc.asarray([5, 3, 2, 1]), np.array([5, 3, 2, 1])
    write(tc, x[1:])
    write(np, expected[1:])
    assert_same(x, expected)


@pytest.mark.parametrize("wrap", [lambda function: function, tc.jit])
def test_a_tensor_with_a_new_shape_still_shares_its_elements(wrap):
    def flatten(x):
        row, doubled = x[1], x * 2
        x.shape = doubled.shape = x.size
        x[3] = -1
        return row + doubled[:3]

    function = wrap(flatten)
    for _ in range(2):
        x, expected = tc.arange(6).reshape(2, 3), np.arange(6).reshape(2, 3)
        assert_same(function(x), flatten(expected))
        assert_same(x, expected)


def test_a_new_shape_is_refused_where_it_needs_a_copy_or_a_call_would_not_repeat_it():
    with pytest.raises(AttributeError, match="only as a copy"):
        tc.ones((2, 2)).T.shape = 4
    outer = tc.ones(4)
    with pytest.raises(tc.TraceError, match="assigns to the shape"):
        tc.jit(lambda x: setattr(outer, "shape", (2, 2)))(tc.ones(1))


def test_numpy_writes_to_a_tensor_that_is_its_positional_out():
    x, out = sample((2, 2), "float64"), tc.zeros((2, 2))
    assert np.dot(tc.asarray(x), x, out) is out
    assert_same(out, x @ x)


def test_files_are_numpys(tmp_path):
    x = sample((2, 3))
    tc.save(tmp_path / "one", tc.asarray(x).T)
    assert_same(tc.load(tmp_path / "one.npy"), np.load(tmp_path / "one.npy"))
    assert_same(tc.load(tmp_path / "one.npy"), x.T)
    for save in (np.savez, tc.savez, tc.savez_compressed):
        save(tmp_path / "two.npz", tc.asarray(x), label="text")
        with tc.load(tmp_path / "two.npz") as found:
            assert sorted(found.files) == ["arr_0", "label"] and found["label"] == "text"
            assert_same(found["arr_0"], x)
    with pytest.raises(TypeError, match="have no bfloat16"):
        tc.save(tmp_path / "narrow", tc.ones(2, tc.bfloat16))


def test_numpy_functions_that_call_methods_take_tensors():
    x = sample((2, 3))
    for function in (np.sum, np.mean, np.std, np.cumsum, np.argmax, np.transpose, np.round, lambda x: np.clip(x, 0, 1)):
        assert_same(function(tc.asarray(x)), function(x))


def test_elementwise_functions_pickle_by_name():
    assert pickle.loads(pickle.dumps((tc.sin, tc.fmax))) == (tc.sin, tc.fmax)


def test_cube_roots_and_powers_of_two_are_exact(device):
    whole = np.arange(-300.0, 300)
    roots, powers = tc.realize(tc.cbrt(whole**3), tc.exp2(whole))
    assert (roots.tolist(), powers.tolist()) == (whole.tolist(), (2**whole).tolist())


def test_any_layout_goes_in_by_any_door(device):
    base = sample((4, 6), "float32")
    frozen, unaligned = base.copy(), np.frombuffer(b"\0" + base.tobytes(), np.float32, offset=1).reshape(4, 6)
    frozen.flags.writeable = False
    records = np.zeros((4, 6), [("flag", "u1"), ("value", "f4")])
    records["value"] = base
    layouts = [np.asfortranarray(base), base[::-1, ::-1], base.astype(">f4"), unaligned, frozen, records["value"]]
    layouts += [np.broadcast_to(base[0], (4, 6)), np.tile(base, 2)[:, ::2], base[:0], base[0, 0, ...].astype(">f4")]
    double = tc.jit(lambda x: x + x)
    for array in layouts:
        x = tc.asarray(array)
        for got in (double(array), operator.add(array, x), x + array):
            assert_same(got, np.asarray(array + array))


@pytest.mark.parametrize("enter", [tc.jit(tc.negative), lambda x: tc.ones(1) + x, lambda x: x * tc.ones(1), tc.sum])
@pytest.mark.parametrize(
    ("array", "name"), [(np.array([None]), "object"), (np.array(["a"]), "string"), (np.ma.array([1]), "masked")]
)
def test_unsupported_arrays_are_refused_at_every_door(enter, array, name):
    with pytest.raises(TypeError, match=name):
        enter(array)
