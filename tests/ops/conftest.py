"""The API's meaning is tested on the reference device; random graphs then hold the other devices to it."""

import pytest

import tensorc as tc


@pytest.fixture(autouse=True)
def _on_reference():
    with tc.options(device="reference"):
        yield
