import pytest

import tensorc as tc
from tensorc.pbit import sweeps


@pytest.fixture(autouse=True)
def small_stencils(monkeypatch):
    """Lattices that can be enumerated are swept as large ones are."""
    monkeypatch.setattr(sweeps, "_FEWEST_SITES", 0)


@pytest.fixture(params=["cpu", "cuda"])
def fast_device(request):
    """The devices that compile a sampler quickly enough to run all the statistics."""
    try:
        tc.synchronize(request.param)
    except tc.DeviceError:
        pytest.skip(f"no {request.param} device starts on this machine")
    with tc.options(device=request.param):
        yield request.param
