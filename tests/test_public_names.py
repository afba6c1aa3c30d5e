"""Programs are written against the public names, so each is pinned, described, and in the API reference."""

from pathlib import Path

import pytest

import tensorc as tc
from tools import api_reference, public_names

ROOT = Path(__file__).parent.parent
PINNED = (ROOT / "tests" / "public_names.txt").read_text().splitlines()


@pytest.fixture(params=public_names.MODULES)
def module(request):
    for library in {"torch", "dimod"} & set(request.param.split(".")):
        pytest.importorskip(library)
    return __import__(request.param, fromlist=["__all__"])


def test_the_names_and_signatures_are_the_pinned_ones(module):
    """If a name is new on purpose: python -m tools.public_names > tests/public_names.txt"""
    assert set(public_names.promises(module)) == {line for line in PINNED if line.split()[0] == module.__name__}


def test_no_module_has_gone():
    assert sorted({line.split()[0] for line in PINNED}) == sorted(public_names.MODULES)


def test_every_function_and_class_has_a_docstring(module):
    ours = [name for name in module.__all__ if public_names.is_ours(getattr(module, name))]
    assert module.__doc__ and [name for name in ours if not public_names.entry(module, name).doc] == []


def test_the_reference_is_current(module):
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    is_current = page.startswith(api_reference.HEAD) and api_reference.section(module) in page
    assert is_current, "run: python -m tools.api_reference > docs/api.md"


def test_completion_offers_only_the_public_names():
    assert {name for name in dir(tc) if not name.startswith("_")} == set(tc.__all__)
