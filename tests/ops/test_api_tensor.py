"""Getting data in and out, laziness, and choosing a device."""

import copy
import inspect
import pickle
import warnings

import ml_dtypes
import numpy as np
import pytest
from api_checks import assert_same, check, sample

import tensorc as tc
from tensorc import registry
from tensorc.runtime import devices, execute
from tensorc.runtime.reference import ReferenceDevice
from tensorc.tensor.evaluation import MAX_DEPTH

A = sample((4, 6), "float32")


@pytest.fixture
def spare(monkeypatch):
    """A kind of device, "spare", with two members, and a kind that cannot start."""

    class Spare(registry.Renderer):
        target = render = None

        def device_count(self):
            return 2

        def open(self, number):
            device = ReferenceDevice()
            device.name = f"spare:{number}"
            return device

    class Absent(Spare):
        def device_count(self):
            raise tc.DeviceError("install the driver")

    monkeypatch.setattr(registry, "_renderers", {})
    monkeypatch.setattr(registry, "device_kinds", {})
    monkeypatch.setattr(devices, "_started", {"reference": devices.REFERENCE})
    tc.register_renderer("spare", Spare(), device="spare")
    tc.register_renderer("absent", Absent(), device="absent")


@pytest.fixture
def plans(monkeypatch):
    """How many outputs each plan that runs has."""
    counts, run = [], execute.execute
    monkeypatch.setattr(execute, "execute", lambda nodes, device: counts.append(len(nodes)) or run(nodes, device))
    return counts


@pytest.mark.parametrize(
    "source",
    [
        *(A.T, A[::-1, ::-2], A[:0], A[0, 0, ...], np.broadcast_to(A[0], (3, 6)), A.astype(">f4")),
        np.frombuffer(b"\0" + A.tobytes(), np.float32, offset=1),
        *(True, 3, 2**63, 2.5, 1j, np.float16(2), [], [[1, 2], [3, 4.5]], range(3)),
    ],
)
def test_asarray_takes_any_layout(source):
    want = np.asarray(source)
    assert_same(tc.asarray(source), want.astype(want.dtype.newbyteorder("=")))


@pytest.mark.parametrize("source", [300, [1, 300], -1.5, [1.9], np.int64(300), np.array([300]), 1j, [1j], np.nan])
def test_asarray_with_a_dtype(source):
    check(lambda xp: xp.asarray(source, dtype="int8"))


def test_asarray_stacks_tensors_without_reading_them(plans):
    x = tc.arange(3) * 2
    stacked = tc.asarray([[x[0], 1.5], [x[2], x[1]]])
    assert not plans
    assert stacked.tolist() == [[0, 1.5], [4, 2]]


def test_asarray_copies_unless_told_to_borrow():
    source = A.copy()
    copied, borrowed = tc.asarray(source), tc.asarray(source, copy=False)
    snapshot = borrowed.copy()
    source[:] = 0
    assert_same([copied, snapshot, borrowed], [A, A, source])
    assert source.flags.writeable


@pytest.mark.parametrize(("source", "dtype"), [(A.T, None), (A.astype(">f4"), None), (A, "float64"), ([1], None)])
def test_borrowing_never_copies(source, dtype):
    with pytest.raises(ValueError, match="copy=False"):
        tc.asarray(source, dtype, copy=False)


@pytest.mark.parametrize(
    ("source", "name"),
    [(np.array([None]), "object"), (["a"], "string"), (np.ma.array([1]), "masked"), (np.zeros(1, "M8[s]"), "datetime")],
)
def test_unsupported_arrays_are_refused_by_name(source, name):
    with pytest.raises(TypeError, match=name):
        tc.asarray(source)


def test_what_is_read_cannot_change_the_tensor():
    x = tc.asarray(A)
    x.numpy()[:] = 0
    np.array(x)[:] = 0
    assert not np.asarray(x).flags.writeable
    assert_same(x, A)
    assert np.asarray(x, np.float64).dtype == np.float64


def test_python_conversions():
    x = tc.arange(4)
    assert (int(x[3]), float(x[1]), complex(x[2]), bool(x[0]), "abcd"[x[2]]) == (3, 1.0, 2 + 0j, False, "c")
    assert (len(x), [row.item() for row in x], 2 in x, f"{x.mean():.2f}") == (4, [0, 1, 2, 3], True, "1.50")
    for convert, error in [(bool, ValueError), (float, TypeError), (hash, TypeError), (tc.Tensor.item, ValueError)]:
        with pytest.raises(error):
            convert(x)
    with pytest.raises(TypeError):
        iter(x[0])


def test_repr():
    assert repr(tc.arange(3)) == "Tensor([0, 1, 2], dtype=int64, device='reference')"
    assert "shape=(2, 0)" in repr(tc.ones((2, 0)))
    assert "1.5" in repr(tc.full(2, 1.5, tc.bfloat16))


@pytest.mark.parametrize("dtype", [tc.float32, tc.bfloat16, tc.tfloat32])
def test_pickles_and_copies(dtype):
    x = tc.asarray(A, dtype)
    for other in (pickle.loads(pickle.dumps(x)), copy.copy(x), copy.deepcopy(x)):
        assert (other.dtype, other.device, other.tolist()) == (dtype, x.device, x.tolist())
    assert tc.asarray(A.astype(ml_dtypes.bfloat16)).dtype is tc.bfloat16


def test_nothing_runs_until_it_is_read_and_then_only_once(plans):
    y = tc.nn.softmax(tc.asarray(A) @ A.T)
    assert not plans
    y.numpy(), y.tolist()
    assert (plans, y.node.kind) == ([1], "input")


def test_realize_makes_one_plan_for_a_nest(plans):
    x = tc.asarray(A)
    nest = {"a": x + 1, "b": [x * 2, x + 1, x, None]}
    assert tc.realize(nest) is nest
    tc.synchronize()
    assert_same([nest["a"], *nest["b"][:2]], [A + 1, A * 2, A + 1])
    assert plans == [2]


def test_a_deep_graph_realises_itself(plans):
    x = tc.zeros(2, tc.int64)
    for _ in range(2 * MAX_DEPTH + 10):
        x = x + 1
    assert (len(plans), x.node.depth < MAX_DEPTH) == (2, True)
    assert x.tolist() == [2 * MAX_DEPTH + 10] * 2


def test_a_node_knows_the_line_that_built_it():
    y, line = tc.nn.gelu(tc.asarray(A)), inspect.currentframe().f_lineno
    assert y.node.origin == (__file__, line)


def test_devices_by_name(spare, monkeypatch):
    assert tc.devices() == ["spare:0", "spare:1", "reference"]
    assert tc.ones(1, device="spare").device is tc.ones(1, device="spare:0").device
    monkeypatch.setenv("TENSORC_DEVICE", "spare:1")
    assert tc.ones(1).device == "reference"
    with tc.options(device=None):
        assert tc.ones(1).device == "spare:1"


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        ("gpu", ValueError, "spare, absent, reference"),
        ("spare:x", ValueError, "unknown device"),
        ("spare:2", tc.DeviceError, "has 2"),
        ("absent", tc.DeviceError, "install the driver"),
        (0, TypeError, "a name"),
    ],
)
def test_a_device_never_falls_back(spare, name, error, message):
    with pytest.raises(error, match=message):
        tc.ones(1, device=name)


def test_mixing_devices_says_how_to_move(spare):
    here, there = tc.ones(2), tc.ones(2, device="spare")
    for mix in (tc.add, tc.matmul, lambda a, b: tc.stack([a, b]), lambda a, b: a[b.astype(int)], tc.jit(tc.add)):
        with pytest.raises(ValueError, match="to_device"):
            mix(here, there)
    assert (here.to_device("spare") + there).tolist() == [2, 2]


def test_arrays_and_scalars_join_the_tensors_device(spare):
    x = tc.ones((2, 2), device="spare")
    results = [x + np.ones(2), tc.where(True, x, 0), x[[0]], tc.pad(x, 1, "edge"), tc.tril(x), x.var(ddof=1)]
    results += [tc.nn.attention(x, x, x, np.eye(2) > 0, causal=True), tc.jit(lambda x: x + tc.arange(2))(x)]
    assert {result.device.name for result in results} == {"spare:0"}


def test_the_facade_lists_what_it_offers():
    assert len(set(tc.__all__)) == len(tc.__all__)
    namespace = {}
    exec("from tensorc import *", namespace)
    assert set(namespace) - {"__builtins__"} == set(tc.__all__)


def test_none_and_numpys_matrix_are_not_taken_for_arrays():
    x = tc.ones((2, 2))
    assert (x == None).tolist() == [[False] * 2] * 2 and (x != None).all()  # noqa: E711
    for mix in (lambda m: x * m, lambda m: m * x):
        with warnings.catch_warnings(action="ignore"), pytest.raises(TypeError, match="matrix"):
            mix(np.matrix(np.eye(2)))
