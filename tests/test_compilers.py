"""Which C compiler is taken when `CC` names none."""

import shutil
import sys

import pytest

import tensorc as tc
from tensorc.renderers.c import toolchain


@pytest.fixture
def empty_path(tmp_path, monkeypatch):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    return tmp_path


def test_without_a_compiler_the_error_says_how_to_get_one(empty_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ziglang", None)
    y = tc.asarray([3], tc.uint32, device="cpu") ^ 77001
    with pytest.raises(tc.CompileError, match=r"Install gcc or clang.*pip install ziglang"):
        y.numpy()
    assert "77001" in tc.source(y, target="c")


def test_the_systems_compilers_come_first(empty_path):
    for name in ("clang", "gcc", "cc"):
        (empty_path / name).touch(0o700)
        assert toolchain.compiler() == [name]


def test_the_extra_serves_where_there_is_no_other(empty_path):
    pytest.importorskip("ziglang")
    assert shutil.which("cc") is None and toolchain.compiler()[0].endswith("zig")
    assert toolchain.load_library(toolchain.compile_library("int answer(void) { return 42; }")).answer() == 42
