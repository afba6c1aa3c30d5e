"""The libraries' meaning is tested on two devices: the oracle, and the one that compiles fastest."""

import pytest

import tensorc as tc


@pytest.fixture(params=["reference", "cpu"])
def host(request):
    with tc.options(device=request.param):
        yield request.param
