import pytest

import tensorc as tc


@pytest.fixture(params=["cpu", "cuda"])
def fast_device(request):
    """The devices that compile a sampler quickly enough to run all the statistics."""
    try:
        tc.synchronize(request.param)
    except tc.DeviceError:
        pytest.skip(f"no {request.param} device starts on this machine")
    with tc.options(device=request.param):
        yield request.param
