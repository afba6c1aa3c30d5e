import pytest

import tensorc as tc


@pytest.fixture(autouse=True)
def _on_reference(request):
    """Tests run on `reference`, unless they ask for each device."""
    if "device" in request.fixturenames:
        yield
    else:
        with tc.options(device="reference"):
            yield
