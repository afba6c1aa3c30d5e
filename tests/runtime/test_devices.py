"""What every kernel device promises, on each one that is present."""

import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from runtime_kernels import (
    DEVICES,
    check_scale,
    elementwise,
    output_of,
    run_scale,
    scale_launch,
    shared_device,
    start_python,
)

from tensorc.errors import CompileError, DeviceError
from tensorc.ir import dtypes
from tensorc.ir.dtypes import float32, float64, int32, int64, uint8, uint32, uint64
from tensorc.runtime.counters import stats


@pytest.fixture(params=DEVICES)
def kind(request):
    return request.param


@pytest.fixture
def device(kind):
    return shared_device(kind)


@pytest.mark.parametrize("length", [0, 1, 64, 100_003])
def test_a_kernel_runs_at_any_length(device, length):
    check_scale(device, length)


def test_every_type_of_scalar_arrives(device):
    scalars = {"a": float32, "b": float64, "c": int32, "d": uint32, "e": int64, "f": uint64}
    statement = "out[0] = a * 4; out[1] = b * 4; out[2] = c; out[3] = d; out[4] = e; out[5] = f >> 1; out[6] = n;"
    launch = elementwise(device, statement, 1, {"out": int64}, scalars, size_dtype=int64)
    (launcher,) = device.load([launch])
    out = device.allocate(7 * 8)
    launcher(out.handle, 1.5, 2.0**40 + 0.25, -3, 2**32 - 1, -(2**63), 2**64 - 1)
    assert out.read((7,), int64).tolist() == [6, 2**42 + 1, -3, 2**32 - 1, -(2**63), 2**63 - 1, 1]


def test_arithmetic_is_numpys(device):
    """No multiply is fused with an add, division is rounded correctly, and subnormals are kept."""
    values = np.random.default_rng(0).standard_normal(4096).astype(np.float32)
    values[0] = 1e-40
    arrays = {"out": float32, "x": float32}
    launch = elementwise(device, "out[i] = (x[i] * factor + x[i]) / factor;", len(values), arrays, {"factor": float32})
    factor = np.float32(1.7)
    got = run_scale(device, device.load([launch])[0], values, float(factor))
    np.testing.assert_array_equal(got, (values * factor + values) / factor)


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_any_layout_goes_up_and_comes_back(device, dtype):
    whole = np.arange(24).reshape(4, 6).astype(dtype.dtype)
    layouts = [whole, whole.T, whole[::-1, ::2], whole[:, 1], whole[:0], whole[1, 2, ...]]
    for array in [*layouts, np.broadcast_to(whole[0], (3, 6))]:
        for own in (True, False):
            got = device.upload(array).read(array.shape, dtype, own)
            assert (got.shape, got.dtype, got.tobytes()) == (array.shape, array.dtype, array.tobytes())


@pytest.mark.parametrize("nbytes", [0, 3, 5000])
def test_clear(device, nbytes):
    buffer = device.upload(np.ones(nbytes, np.uint8))
    device.clear(buffer)
    device.synchronize()
    assert not buffer.read((nbytes,), uint8).any()


def test_counters(device):
    check_scale(device)
    before = stats()
    check_scale(device, 500)
    after = stats()
    assert after.transfers - before.transfers == (0 if device.name == "cpu" else 2)
    assert after.allocated_bytes - before.allocated_bytes == 2 * 500 * 4
    assert (after.compiles - before.compiles, after.cache_hits - before.cache_hits) == (0, 1)


def test_a_hopeless_allocation_gives_its_size_and_the_next_call_works(device):
    with pytest.raises(MemoryError, match=r"7\.276 TiB \(8000000000000 bytes\)"):
        device.allocate(8 * 10**12)
    check_scale(device)


def test_threads_share_one_launcher(device):
    values = np.arange(20_000, dtype=np.float32)
    (launcher,) = device.load([scale_launch(device, len(values))])

    def work(factor):
        return all((run_scale(device, launcher, values, factor) == values * factor + 1).all() for _ in range(50))

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(work, map(float, range(8))))


def test_a_long_run_of_launches_stays_in_order(device):
    (launcher,) = device.load([scale_launch(device, 1)])
    state = device.upload(np.zeros(1, np.float32))
    for _ in range(3000):
        following = device.allocate(4)
        launcher(following.handle, state.handle, 1.0)
        state = following
    assert state.read((), float32) == 3000


def test_a_refused_source_is_kept_and_the_log_shown(device, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    launch = scale_launch(device, 10)
    broken = replace(launch, source=launch.source.replace("* factor", "* misspelt"))
    with pytest.raises(CompileError, match="misspelt") as caught:
        device.load([launch, broken])
    assert Path(re.search(r"kept at (\S+)", str(caught.value))[1]).read_text() == broken.source
    check_scale(device)


def test_a_second_process_compiles_nothing(kind, device, tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORC_CACHE_DIR", str(tmp_path))
    check_scale(DEVICES[kind](0))
    code = f"check_scale(shared_device({kind!r})); from tensorc.runtime.counters import totals; print(totals)"
    assert "compiles=0, cache_hits=1" in output_of(start_python(code))


def test_a_forked_child_works_or_says_why_not(kind, device):
    code = f"""
device = shared_device({kind!r})
check_scale(device, 100_000)
if os.fork() == 0:
    import signal
    signal.alarm(30)
    try:
        check_scale(device, 100_000)
        check_scale(device, 100_000, shift=2)
        print("worked", flush=True)
    except DeviceError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
check_scale(device, 100_000)
"""
    assert ("worked" if kind == "cpu" else "cannot be used after a fork") in output_of(start_python(code))


@pytest.mark.parametrize("kind", ["opencl", "cuda"])
def test_a_device_that_is_not_there(kind, device):
    with pytest.raises(DeviceError, match=f'no device "{kind}:99"'):
        DEVICES[kind](99)


def test_without_the_extras_targets_work_and_devices_say_what_to_install():
    code = """
assert not {"pyopencl", "cuda.bindings"} & set(sys.modules)
sys.modules.update({"pyopencl": None, "cuda": None, "cuda.bindings": None})
import importlib
for kind in ("opencl", "cuda"):
    assert importlib.import_module(f"tensorc.renderers.{kind}.target").target(kind).capabilities.gpu
    with pytest.raises(DeviceError) as caught:
        importlib.import_module(f"tensorc.renderers.{kind}.device").count()
    print(caught.value)
"""
    output = output_of(start_python(code))
    assert 'pip install "tensorc[opencl]"' in output
    assert 'pip install "tensorc[cuda]"' in output
