"""DLPack in both directions, with NumPy as the other library."""

import weakref

import numpy as np
import pytest
from api_checks import DTYPES, assert_same, sample

import tensorc as tc

on_hosts = pytest.mark.parametrize("name", ["reference", "cpu"])


class Unversioned:
    def __init__(self, array):
        self.__dlpack_device__ = array.__dlpack_device__
        self.__dlpack__ = lambda stream=None: array.__dlpack__()


@on_hosts
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_round_trip_shares_memory(name, dtype):
    array = sample((2, 3), dtype)
    x = tc.from_dlpack(array, device=name, copy=False)
    assert_same(x, array)
    assert np.shares_memory(np.from_dlpack(x), array)


def test_other_layouts_are_copied():
    array = sample((4, 6))
    for view in (array.T, array[::-1, 4:1:-2], np.broadcast_to(array[0], (2, 6))):
        assert_same(tc.from_dlpack(view), view)
        for error in (BufferError, ValueError):
            with pytest.raises(error, match="copy=False"):
                tc.from_dlpack(view, copy=False)
    for view in (array[:0], array[1, 2, ...]):
        assert_same(tc.from_dlpack(view), view)
        assert_same(tc.asarray(np.from_dlpack(tc.asarray(view))), view)


def test_borrowed_memory_lives_as_long_as_the_tensor():
    array = np.arange(4.0)
    borrowed, copied, alive = tc.from_dlpack(Unversioned(array)), tc.from_dlpack(array, copy=True), weakref.ref(array)
    array[0] = 9
    del array
    assert (borrowed.device, borrowed.tolist(), copied.tolist()) == ("cpu", [9, 1, 2, 3], [0, 1, 2, 3])
    del borrowed
    assert alive() is None


@pytest.mark.skipif(not np.from_dlpack(np.ones(1)).flags.writeable, reason="this NumPy only reads what it borrows")
@on_hosts
def test_a_write_to_exported_memory_reaches_only_its_own_tensor(name):
    x = tc.asarray([1, 2], device=name)
    twin, doubled = x.copy(), x * 2
    with pytest.raises(BufferError, match="other tensors"):
        np.from_dlpack(x, copy=False)
    np.from_dlpack(x, copy=True)[1] = 8
    exported = np.from_dlpack(x)
    later = x.copy()
    exported[0] = 7
    assert [each.tolist() for each in (x, twin, doubled, later)] == [[7, 2], [1, 2], [2, 4], [1, 2]]


def test_a_result_is_exported_in_place_and_stays_out_of_the_pool():
    x = tc.asarray(np.zeros(100), device="cpu")
    exported = np.from_dlpack(x + 1, copy=False)
    tc.realize(x + 2)
    assert exported.tolist() == [1] * 100


def test_read_only_memory_is_handed_on_only_to_those_who_can_be_told():
    array = np.arange(3)
    array.flags.writeable = False
    x = tc.from_dlpack(array)
    exported = np.from_dlpack(x, copy=False)
    assert np.shares_memory(exported, array) and not exported.flags.writeable
    with pytest.raises(BufferError, match="read-only"):
        x.__dlpack__(copy=False)
    assert not np.shares_memory(np.from_dlpack(Unversioned(x)), array)


@pytest.mark.parametrize(
    ("max_version", "name"),
    [(None, '"dltensor"'), ((0, 8), '"dltensor"'), ((1, 0), "versioned"), ((2, 1), "versioned")],
)
def test_the_capsule_suits_the_consumers_version(max_version, name):
    assert name in repr(tc.arange(3).__dlpack__(max_version=max_version))


def test_bfloat16_and_arrays_that_have_only_dlpack():
    x = tc.asarray([1.5, -2], tc.bfloat16)
    copied, borrowed = tc.asarray(Unversioned(x)), tc.asarray(Unversioned(x), device="reference", copy=False)
    assert (copied.dtype, copied.tolist()) == (tc.bfloat16, [1.5, -2])
    assert [np.shares_memory(each, x) for each in (copied, borrowed)] == [False, True]


def test_memory_of_another_kind_comes_as_its_owners_copy():
    other = Unversioned(np.arange(3))
    other.__dlpack_device__ = lambda: (10, 0)
    for device in (None, "cpu"):
        with pytest.raises(BufferError, match="device type 10"):
            tc.from_dlpack(other, device=device)
    other.__dlpack__ = lambda max_version, dl_device: np.arange(3).__dlpack__(dl_device=dl_device)
    assert tc.from_dlpack(other, device="cpu").tolist() == [0, 1, 2]
    with pytest.raises(AttributeError, match="list has no __dlpack__"):
        tc.from_dlpack([1])


@on_hosts
def test_numpy_gets_a_read_only_view_or_its_own_copy(name):
    x = tc.asarray([1, 2], device=name)
    view, own = np.asarray(x, copy=False), np.array(x)
    assert (view.flags.writeable, own.flags.writeable, np.shares_memory(view, own)) == (False, True, False)
    assert np.asarray(x, np.float32).dtype == np.float32
    with pytest.raises(ValueError, match="copy"):
        np.asarray(x, np.float32, copy=False)


def test_every_device_exports_to_the_host(device):
    x = tc.from_dlpack(np.arange(3), device=device)
    assert x.device == device
    assert np.from_dlpack(x + 1, device="cpu").tolist() == [1, 2, 3]


def test_what_cannot_be_exported():
    x = tc.arange(3, device="cpu")
    with pytest.raises(BufferError, match="cannot export"):
        x.__dlpack__(dl_device=(2, 0))
    with pytest.raises(ValueError, match="stream=1"):
        x.__dlpack__(stream=1)
    with pytest.raises(IndexError):
        np.from_dlpack(x[x + 1])
    with pytest.raises(tc.TraceError):
        tc.jit(np.from_dlpack)(x)


@pytest.mark.parametrize("shape", [(), (1,), (2, 3)])
def test_pytorchs_negative_and_conjugate_bits_are_applied(shape, device):
    torch = pytest.importorskip("torch")
    place = "cuda" if device == "cuda" and torch.cuda.is_available() else "cpu"
    z = torch.full(shape, 1 + 2j, device=place)
    for view, value in ((z.conj().imag, -2), (z.conj(), 1 - 2j)):
        closing = tc.jit(lambda x, view=view: x * tc.asarray(view, device=x.device))
        takers = tc.from_dlpack, tc.asarray, tc.array, tc.jit(lambda x: x * 1), lambda _, f=closing: f(tc.asarray(1))
        for take in takers:
            assert take(view).tolist() == np.full(shape, value).tolist()
        z *= 2
        assert closing(tc.asarray(1)).tolist() == np.full(shape, 2 * value).tolist()
        z /= 2
        for borrow in (tc.from_dlpack, tc.asarray):
            with pytest.raises(BufferError, match="negative or conjugate bit"):
                borrow(view, copy=False)
        with pytest.raises(ValueError, match="read-only"):
            tc.jit(lambda x: x.__setitem__(..., 0))(view)
