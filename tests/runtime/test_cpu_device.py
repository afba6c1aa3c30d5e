"""The CPU's own concerns: host memory, the thread pool and the C compiler."""

import collections
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from runtime_kernels import c_launch, check_scale, output_of, run_scale, scale_launch, shared_device, start_python

import tensorc as tc
from tensorc.errors import CompileError
from tensorc.ir.dtypes import float32, int32, int64
from tensorc.renderers.c import library, toolchain
from tensorc.renderers.c.device import CpuDevice
from tensorc.runtime import cache


@pytest.fixture
def device():
    return shared_device("cpu")


@pytest.fixture
def five_threads(monkeypatch):
    monkeypatch.setenv("TENSORC_THREADS", "5")
    return CpuDevice()


def test_memory_is_aligned(device):
    buffers = [device.allocate(nbytes) for nbytes in (0, 1, 1000, 5 << 20)]
    assert [buffer.handle % 64 for buffer in buffers] == [0] * 4


@pytest.mark.parametrize("own", [True, False])
@pytest.mark.parametrize("length", [10, 1 << 20])
def test_an_array_keeps_its_memory_out_of_the_pool(device, length, own):
    tail = device.upload(np.ones(length, np.float32)).read((length,), float32, own)[1:]
    others = [device.upload(np.zeros(length, np.float32)) for _ in range(3)]
    assert tail.all()
    assert tail.flags.writeable == own
    assert not any(other.read((length,), float32).any() for other in others)


@pytest.mark.parametrize("length", [10, 1 << 20])
def test_an_owned_array_is_a_copy(device, length):
    buffer = device.upload(np.ones(length, np.float32))
    buffer.read((length,), float32)[:] = 0
    assert buffer.read((length,), float32, own=False).all()


def test_a_large_copy_returns_to_the_pool(device):
    buffer = device.allocate(1 << 20)
    address = buffer.read((1 << 18,), float32).ctypes.data
    assert device.allocate(1 << 20).handle == address


def test_a_view_cannot_be_made_writable(device):
    view = device.upload(np.ones(4, np.float32)).read((4,), float32, own=False)
    with pytest.raises(ValueError, match="WRITEABLE"):
        view.flags.writeable = True


def test_only_dense_aligned_arrays_are_borrowed(device):
    array = np.arange(12, dtype=np.float32)
    buffer = device.borrow(array[1:])
    assert buffer.borrowed
    assert np.shares_memory(buffer.read((11,), float32, own=False), array)
    unaligned = array.view(np.uint8)[1:-3].view(np.float32)
    swapped = array.astype(array.dtype.newbyteorder())
    assert [device.borrow(each) for each in (array[::2], array.reshape(3, 4).T, unaligned, swapped)] == [None] * 4


def test_each_task_runs_exactly_once(five_threads):
    body = "int* runs = arguments[0].pointer; for (long task = first; task < last; task++) runs[task]++;"
    for tasks in (1, 2, 3, 5, 6, 1000):
        (launcher,) = five_threads.load([c_launch(body, tasks)])
        runs = five_threads.upload(np.zeros(tasks + 1, np.int32))
        for _ in range(500):
            launcher(runs.handle)
        assert runs.read((tasks + 1,), int32).tolist() == [500] * tasks + [0]


def test_threads_run_at_once_each_with_its_own_aligned_scratch(five_threads):
    body = """
        extern int usleep(unsigned);
        long* out = arguments[0].pointer;
        out[1 + first] = (long)scratch;
        scratch[99999] = 1;
        __atomic_add_fetch(out, 1, __ATOMIC_SEQ_CST);
        for (int wait = 0; wait < 10000 && __atomic_load_n(out, __ATOMIC_SEQ_CST) < 5; wait++) usleep(1000);
    """
    (launcher,) = five_threads.load([c_launch(body, 5, scratch_bytes=100_000)])
    for _ in range(2):
        out = five_threads.upload(np.zeros(6, np.int64))
        launcher(out.handle)
        addresses = np.sort(out.read((6,), int64)[1:])
        assert (addresses % 64 == 0).all()
        assert (np.diff(addresses) >= 100_000).all()


def test_scratch_that_cannot_be_had(device):
    (launcher,) = device.load([c_launch("scratch[0] = 1;", 4, arrays=0, scratch_bytes=1 << 60)])
    with pytest.raises(MemoryError, match="1 EiB of scratch"):
        launcher()
    check_scale(device)


@pytest.mark.parametrize("setting", ["0", "-2", "many", "1.5", "100000"])
def test_a_bad_thread_count(setting, monkeypatch):
    monkeypatch.setenv("TENSORC_THREADS", setting)
    with pytest.raises(ValueError, match=f"TENSORC_THREADS .* not '{setting}'"):
        CpuDevice()


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_cc_is_split_like_a_command(compiler, monkeypatch):
    if shutil.which(compiler) is None:
        pytest.skip(f"{compiler} is not installed")
    monkeypatch.setenv("CC", f"{compiler} '-DANSWER=(40 + 2)'")
    device = CpuDevice()
    out = device.allocate(4)
    device.load([c_launch("*(int*)arguments[0].pointer = ANSWER;", 1)])[0](out.handle)
    assert out.read((), int32) == 42


@pytest.mark.parametrize(
    ("setting", "message"),
    [("no-such-compiler", "Install gcc or clang, or set CC"), ("false", "exit status 1"), ("cc '", "not a command")],
)
def test_a_compiler_that_does_not_work(setting, message, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("CC", setting)
    with pytest.raises(CompileError, match=message):
        check_scale(CpuDevice())


def test_the_identity_follows_the_compiler_and_its_flags(tmp_path, monkeypatch):
    compiler = tmp_path / "compiler"
    compiler.touch(0o700)
    identities = set()
    for text, flags in [("1.0", ""), ("1.0.1", ""), ("1.0.1", "-g")]:
        if compiler.read_text() != text:
            compiler.write_text(text)
        monkeypatch.setenv("CC", f"{compiler} {flags}")
        identities |= {toolchain.identity(), toolchain.identity()}
    assert len(identities) == 3


def test_every_thread_keeps_subnormals_whatever_mode_the_caller_is_in(five_threads):
    torch = pytest.importorskip("torch")
    bits = np.full(1 << 21, 4, np.int32)
    x = tc.asarray(bits.view(np.float32), device=five_threads)
    if not torch.set_flush_denormal(True):
        pytest.skip("this processor cannot flush subnormals")
    try:
        results = [(x * 2).numpy() for _ in range(4)]  # the workers start now, and inherit the mode
        still_flushes = not (bits[:1].view(np.float32) * 2).view(np.int32)[0]
    finally:
        torch.set_flush_denormal(False)
    assert still_flushes
    assert all((result.view(np.int32) == 8).all() for result in (*results, (x * 2).numpy()))


def mapped_kernels():
    return set(re.findall(r"tensorc-\w+\.so", Path("/proc/self/maps").read_text()))


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_few_kernels_stay_mapped_and_every_launcher_still_works(monkeypatch):
    monkeypatch.setattr(library, "MOST_MAPPED", 2)
    monkeypatch.setattr(library, "_mapped", collections.deque())
    device, values = CpuDevice(), np.ones(1000, np.float32)
    check_scale(device, shift=0)
    before = mapped_kernels()
    launchers = device.load([scale_launch(device, 1000, shift) for shift in range(1, 5)])
    for shift, launcher in [*enumerate(launchers, 1)] * 2:
        assert (run_scale(device, launcher, values, 2.0) == 2 + shift).all()
        assert len(mapped_kernels() - before) == 2
    monkeypatch.setattr(cache, "MOST_LOADED", 0)
    del launchers, launcher
    check_scale(device, shift=0)
    assert mapped_kernels() - before == set()


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_process_that_has_run_out_of_mappings_is_told_so():
    if int(Path("/proc/sys/vm/max_map_count").read_text()) > 1 << 17:
        pytest.skip("this system allows too many")
    code = """
import contextlib, mmap
from tensorc.renderers.c import library, toolchain
binary, held = toolchain.compile_library("int one;"), [None] * (1 << 17)
with contextlib.suppress(OSError, MemoryError):
    for place in range(len(held)):
        held[place] = mmap.mmap(-1, 1)
held[:2] = None, None
with pytest.raises(DeviceError, match="vm.max_map_count") as caught:
    library.load_library(binary)
print("TMPDIR" in str(caught.value))
"""
    assert output_of(start_python(code)) == "False"
