"""Sharing CUDA memory: the protocols' rules on a mock GPU, and then CuPy on a real one."""

import numpy as np
import pytest
from mock_gpu import Described, MockGpu, memory_of

import tensorc as tc
from tensorc.ir import dtypes
from tensorc.renderers.cuda import renderer
from tensorc.runtime import devices

pytest.importorskip("cuda.bindings")
STREAM = 0x7000


@pytest.fixture
def gpu(monkeypatch):
    gpu = MockGpu()
    monkeypatch.setattr(devices, "_started", {"cuda": gpu, "cuda:0": gpu, "reference": devices.REFERENCE})
    monkeypatch.setattr(renderer, "locate", lambda address: 0)
    return gpu


class OnlyDLPack:
    """Hides a tensor's type, and notes what it is asked."""

    def __init__(self, x):
        self.x, self.requests, self.__dlpack_device__ = x, [], x.__dlpack_device__

    def __dlpack__(self, **request):
        self.requests.append(request)
        return self.x.__dlpack__(**request)


@pytest.mark.parametrize("dtype", [dtype for dtype in dtypes.ALL if dtype not in dtypes.EXTENSIONS], ids=str)
def test_the_interface_goes_both_ways_without_a_copy(gpu, dtype):
    array = np.arange(6).reshape(2, 3).astype(dtype.dtype)
    x = tc.asarray(Described(array), copy=False)
    assert (x.device, x.dtype, x.tolist()) == (gpu, array.dtype, array.tolist())
    assert x.__cuda_array_interface__ == {
        **{"version": 3, "shape": (2, 3), "typestr": array.dtype.str, "strides": None},
        **{"data": (array.ctypes.data, False), "stream": 1},
    }


def test_only_what_the_interface_can_describe_has_it(gpu):
    assert hasattr(tc.ones(2, device=gpu), "__cuda_array_interface__")
    assert not hasattr(tc.ones(2, tc.bfloat16, device=gpu), "__cuda_array_interface__")
    assert not hasattr(tc.ones(2, device="reference"), "__cuda_array_interface__")


def test_asarray_copies_unless_told_not_to(gpu):
    array = np.arange(4.0)
    copied, borrowed = tc.asarray(Described(array)), tc.asarray(Described(array), copy=False)
    narrow, moved = tc.asarray(Described(array), tc.int8), tc.asarray(Described(array), device="reference")
    array[0] = 9
    assert [x.tolist()[0] for x in (copied, borrowed, narrow, moved)] == [0, 9, 0, 0]
    assert (narrow.dtype, narrow.device, moved.device) == (tc.int8, gpu, "reference")
    for change in ({"dtype": tc.int8}, {"device": "reference"}):
        with pytest.raises(ValueError, match="copy=False"):
            tc.asarray(Described(array), copy=False, **change)


def test_every_layout_is_read(gpu):
    array = np.arange(24, dtype=np.float32).reshape(4, 6)
    for view in (array.T, array[::-1, 4:1:-2], array.ravel()[1:], np.broadcast_to(array[0], (2, 6)), array[1, 1, ...]):
        assert tc.asarray(Described(view)).tolist() == view.tolist()
        with pytest.raises(ValueError, match="copy=False"):
            tc.asarray(Described(view), copy=False)
    empty = tc.asarray(Described(array[:0], data=(0, False)), copy=False).__cuda_array_interface__
    assert (empty["shape"], empty["data"]) == ((0, 6), (0, False))


@pytest.mark.parametrize(
    ("changes", "error", "text"),
    [
        ({"mask": Described(np.ones(4, bool))}, TypeError, "masked"),
        ({"stream": 0}, ValueError, "ambiguous"),
        ({"version": 4}, BufferError, "version 4"),
        ({"typestr": ">f8"}, BufferError, "swapped"),
        ({"typestr": "|V8"}, TypeError, "not supported"),
        ({"strides": (4,)}, BufferError, "strides"),
    ],
)
def test_descriptions_that_are_refused(gpu, changes, error, text):
    with pytest.raises(error, match=text):
        tc.asarray(Described(np.zeros(4), **changes))


@pytest.mark.parametrize(("stream", "waits"), [(None, []), (1, []), (2, [(2, 1)]), (STREAM, [(STREAM, 1)])])
def test_our_work_waits_for_the_owners_stream(gpu, stream, waits):
    tc.asarray(Described(np.zeros(4), stream=stream), copy=False)
    assert gpu.waits == waits


def test_a_copy_is_finished_before_the_owner_may_write(gpu):
    tc.asarray(Described(np.zeros(4), stream=STREAM))
    assert gpu.waits == [(STREAM, 1), "host"]


@pytest.mark.parametrize(
    ("stream", "waits"), [(None, []), (1, []), (-1, ["all streams"]), (STREAM, [(1, STREAM), "all streams"])]
)
def test_a_borrowers_stream_waits_for_us_and_the_pool_for_it(gpu, stream, waits):
    tc.ones(4, device=gpu).__dlpack__(stream=stream)
    assert "all streams" not in gpu.waits
    gpu.allocate(32)
    assert gpu.waits == waits


def test_described_memory_lives_as_long_as_its_tensor(gpu):
    x = tc.zeros(4, device=gpu) + 1
    seen = memory_of(x.__cuda_array_interface__)
    x += 1
    tc.realize(x, tc.full(4, 7.0, device=gpu))
    tc.realize(x * 5)
    assert seen.tolist() == [2] * 4 and "all streams" not in gpu.waits
    del x
    gpu.allocate(32)
    assert gpu.waits[-1] == "all streams"


def test_a_write_through_the_interface_reaches_only_its_own_tensor(gpu):
    x = tc.asarray([1, 2], device=gpu)
    doubled = x * 2
    memory_of(x.__cuda_array_interface__)[0] = 7
    assert (x.tolist(), doubled.tolist()) == ([7, 2], [2, 4])


def test_read_only_memory_stays_so(gpu):
    array = np.zeros(4)
    array.flags.writeable = False
    assert tc.asarray(Described(array), copy=False).__cuda_array_interface__["data"] == (array.ctypes.data, True)


def test_dlpack_names_our_stream_and_asks_the_owner_for_host_copies(gpu):
    other = OnlyDLPack(tc.asarray([1, 2], tc.bfloat16, device=gpu))
    assert tc.asarray(other, copy=False)._cell.buffer.handle == other.x._cell.buffer.handle
    assert tc.from_dlpack(other, device="reference").tolist() == [1, 2]
    assert other.requests == [
        {"stream": 1, "max_version": (1, 0), "copy": False},
        {"max_version": (1, 0), "dl_device": (1, 0)},
    ]
    with pytest.raises(BufferError, match="copy=False"):
        tc.from_dlpack(other, device="reference", copy=False)


def test_numpy_cannot_view_a_gpus_memory(gpu):
    with pytest.raises(ValueError, match="only as a copy"):
        np.asarray(tc.ones(2, device=gpu), copy=False)


def test_with_cupy_on_another_stream():
    cupy = pytest.importorskip("cupy")
    if "cuda" not in tc.devices():
        pytest.skip("no cuda device starts on this machine")
    fill = cupy.ElementwiseKernel("", "float32 x", "for (auto t = clock64(); clock64() < t + 100000000;); x = 3;")
    double = tc.jit(lambda x: x * 2)
    given = cupy.zeros(64, cupy.float32)
    fill(cupy.empty_like(given))
    double(tc.zeros(64, tc.float32, device="cuda"))
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True):
        fill(given)
        only_described = type("Other", (), {"__cuda_array_interface__": given.__cuda_array_interface__})()
        x = tc.asarray(only_described, copy=False)
        y = double(x)
        assert cupy.asarray(y).tolist() == cupy.from_dlpack(y).tolist() == [6.0] * 64
        assert cupy.asarray(x).data.ptr == given.data.ptr
        assert tc.asarray(given[::-2]).tolist() == [3.0] * 32
    with pytest.raises(BufferError, match="no GPU has memory"):
        tc.asarray(Described(np.zeros(4)))
