import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parent.parent / "compiler"))  # for its random programs


def pytest_collection_modifyitems(items):
    """The caps and the counts of memory are Linux's."""
    for item in items:
        if sys.platform != "linux" and item.path.parent == Path(__file__).parent:
            item.add_marker(pytest.mark.skip(reason="the stress trials need Linux"))
