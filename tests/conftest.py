"""What every test shares: a private kernel cache, the verifier after each pass, and the devices that are present."""

import functools
import importlib.util
import os
import shutil
import signal
import sys
import tempfile

import pytest

import tensorc as tc

DEVICE_KINDS = ("reference", "cpu", "opencl", "cuda")
_SLOW_ON_POCL = {
    *("test_batch_invariance", "test_long_graphs", "test_memory", "test_distributions", "test_runs", "test_bk"),
    "test_bk_transport",
    *("test_random_loops", "test_random_views", "test_threads_and_forks", "test_sentence_encoder", "test_interrupts"),
}
"""Whole programs, whose kinds of kernel the compiler's own tests run on OpenCL. A machine with a GPU runs them all."""
_OWN_CACHE = pytest.StashKey[str]()


def pytest_addoption(parser):
    parser.addoption(
        "--cuda-driver",
        choices=("cuda-bindings", "pycuda"),
        default="cuda-bindings",
        help='the library that every test of device "cuda" reaches the GPU through',
    )


def pytest_configure(config):
    """Parallel workers inherit the folder, and so share what they compile."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")  # or PoCL compiles each kernel twice
    if os.environ.get("TENSORC_TEST_SEEDS", "1") == "1":  # outside the long mode; optimising is most of PoCL's time
        os.environ.setdefault("POCL_EXTRA_BUILD_FLAGS", "-cl-opt-disable")
    if importlib.util.find_spec("triton"):  # PyTorch imports it, which crashes once WebGPU has loaded Mesa's drivers
        importlib.import_module("triton")
    if not hasattr(config, "workerinput"):
        os.environ["TENSORC_CACHE_DIR"] = config.stash[_OWN_CACHE] = tempfile.mkdtemp(prefix="tensorc-tests-")
    if config.getoption("--cuda-driver") == "pycuda":
        _run_cuda_through_pycuda()


def _run_cuda_through_pycuda():
    """In the primary context, which the tests with PyTorch and CuPy share. If it does not start, nothing runs."""
    from tensorc.renderers.cuda.device import CudaDevice
    from tensorc.renderers.cuda.pycuda_driver import PyCudaDriver

    CudaDevice.driver_type = PyCudaDriver
    try:
        tc.synchronize("cuda")
    except tc.DeviceError as error:
        raise pytest.UsageError(f"--cuda-driver=pycuda: {error}") from None


def pytest_collection_finish():
    """A test's subprocesses import what it can: this checkout, and the modules beside the tests."""
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)


def pytest_unconfigure(config):
    if _OWN_CACHE in config.stash:
        shutil.rmtree(config.stash[_OWN_CACHE], ignore_errors=True)


@pytest.fixture(autouse=True)
def _verify_every_pass():
    with tc.options(verify=True):
        yield


@functools.cache
def _present():
    return {found.name.partition(":")[0] for found in tc.devices()}


@pytest.fixture(params=DEVICE_KINDS)
def device(request):
    """The name of each kind of device in turn, which is also the default for new tensors. Absent ones are skipped."""
    if request.param not in _present():
        pytest.skip(f"no {request.param} device starts on this machine")
    is_brief = os.environ.get("TENSORC_TEST_SEEDS", "1") == "1" and "cuda" not in _present()
    if request.param == "opencl" and is_brief and request.path.stem in _SLOW_ON_POCL:
        pytest.skip("PoCL takes long to compile it; set TENSORC_TEST_SEEDS")
    with tc.options(device=request.param):
        yield request.param


@pytest.fixture
def optimised(monkeypatch):
    """For a test that spends longer in its OpenCL kernels than in compiling them."""
    monkeypatch.delenv("POCL_EXTRA_BUILD_FLAGS", raising=False)
