import dataclasses
import functools
import sys
from pathlib import Path

import pytest

import tensorc as tc

sys.path += [str(Path(__file__).parent.parent / folder) for folder in ("compiler", "libraries", "loops", "pbit")]


@pytest.fixture
def webgpu():
    """The best adapter, which is also the default for new tensors."""
    try:
        device = tc.zeros((), tc.int8, device="webgpu").device
    except tc.DeviceError as error:
        pytest.skip(str(error))
    with tc.options(device=device):
        yield device


@functools.cache
def _altered(**changes):
    from tensorc.renderers.wgsl import WebGPUDevice

    device = WebGPUDevice()
    device.target = dataclasses.replace(device.target, capabilities=dataclasses.replace(device.capabilities, **changes))
    return device


@pytest.fixture
def altered(webgpu):
    """Gives a context in which the default device is the same adapter, with other capabilities."""
    return lambda **changes: tc.options(device=_altered(**changes))
