"""What the functions mean is tested on the device that compiles nothing."""

import pytest

import tensorc as tc


@pytest.fixture
def on_reference():
    with tc.options(device="reference"):
        yield
