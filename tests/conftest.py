"""What every test shares: a private kernel cache, the verifier after each pass, and the devices that are present."""

import functools
import os
import shutil
import tempfile

import pytest

import tensorc as tc

DEVICE_KINDS = ("reference", "cpu", "opencl", "cuda")
_OWN_CACHE = pytest.StashKey[str]()


def pytest_configure(config):
    """Parallel workers inherit the folder, and so share what they compile."""
    os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")  # or PoCL compiles each kernel twice
    if not hasattr(config, "workerinput"):
        os.environ["TENSORC_CACHE_DIR"] = config.stash[_OWN_CACHE] = tempfile.mkdtemp(prefix="tensorc-tests-")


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
    with tc.options(device=request.param):
        yield request.param
