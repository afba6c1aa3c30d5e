"""Pickles and deep copies."""

import copy
import pickle
import pickletools
from pathlib import Path

import numpy as np
import pytest

import tensorc as tc
from tensorc.ir import dtypes

STORED = (
    b"\x80\x04\x8c\x07tensorc\x8c\x06Tensor\x93)\x81}(\x8c\x05dtype\x8c\x08bfloat16\x8c\x05shapeK\x02\x85"
    b"\x8c\x06device\x8c\x07cuda:99\x8c\x08elementsC\x04\x80?\x00@ub."
)


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_every_dtype_and_shape_keeps_its_bits(dtype):
    whole = tc.astype(tc.arange(6).reshape(2, 3) / 3, dtype)
    for x in (whole.T, whole[1, 1], whole[:0]):
        pickles = [pickle.dumps((x, dtype), protocol) for protocol in (0, 2, 5)]
        for other, its_dtype in (copy.deepcopy((x, dtype)), *map(pickle.loads, pickles)):
            assert other.dtype is its_dtype is dtype
            assert (other.shape, other.numpy().tobytes()) == (x.shape, x.numpy().tobytes())


def test_a_tensor_comes_back_on_its_own_device(device):
    x = tc.asarray([1.5, -0.0, np.nan])
    with tc.options(device="reference"):
        other = pickle.loads(pickle.dumps(x))
    assert other.device is x.device and other.numpy().tobytes() == x.numpy().tobytes()


def test_a_pickle_names_only_public_things():
    stored = pickle.dumps([tc.ones(2, tc.bfloat16), tc.bool, tc.bfloat16], 3)
    names = {name for opcode, name, _ in pickletools.genops(stored) if opcode.name == "GLOBAL"}
    assert names == {"tensorc Tensor", "tensorc bool", "tensorc bfloat16"}


def test_a_stored_pickle_from_a_missing_gpu(monkeypatch):
    x = pickle.loads(STORED)
    assert (x.device, x.dtype, x.tolist()) == ("reference", tc.bfloat16, [1, 2])
    monkeypatch.delenv("TENSORC_DEVICE", raising=False)
    with tc.options(device=None), pytest.raises(tc.DeviceError, match=r'"cuda:99".*tc.options\(device="cpu"\)'):
        pickle.loads(STORED)


@pytest.mark.parametrize("protocol", [2, 5])
def test_the_pickles_that_0_1_0_wrote_load(protocol):
    found = pickle.loads((Path(__file__).parent / "pickles" / f"0.1.0-protocol{protocol}.pickle").read_bytes())
    grid = np.arange(6).reshape(2, 3)
    assert len(found["dtypes"]) == 16
    for name, (dtype, x) in found["dtypes"].items():
        assert dtype is x.dtype is getattr(tc, name) and x.tolist() == grid.astype(dtype.dtype).tolist()
    expected = {
        "transposed": grid.T,
        "0-d": np.array(2.5),
        "empty": np.zeros((0, 3), np.int16),
        "lazy": grid * (1 - 2j),
    }
    for name, array in (expected | {"special": np.float32([-0.0, np.inf, np.nan, 1e-45])}).items():
        x = found[name].numpy()
        assert (x.dtype, x.shape, x.tobytes()) == (array.dtype, array.shape, array.tobytes()), name
    assert [found[name].device for name in ("lazy", "on reference", "on auto")] == ["cpu", "reference", "auto"]
    assert found["device"] is found["lazy"].device
    assert tc.random.uniform(found["key"], (3,)).tolist() == found["its bits"]
    found["twice"][0][0] = 9
    assert found["twice"][1].tolist() == [[9, 9, 9], [3, 4, 5]] and found["transposed"][0, 0] == 0


def test_a_deep_copy_is_its_own_value():
    array = np.arange(3)
    borrowed = tc.asarray(array, copy=False)
    first, second = copy.deepcopy([borrowed, borrowed])
    array[0] = 9
    first[1] = 7
    assert first is second and (first.tolist(), borrowed.tolist()) == ([0, 7, 2], [9, 1, 2])


def test_a_traced_tensor_is_copied_and_not_pickled():
    assert tc.jit(copy.deepcopy)({"x": tc.arange(2)})["x"].tolist() == [0, 1]
    with pytest.raises(tc.TraceError):
        tc.jit(pickle.dumps)(tc.arange(2))
