"""Which C compiler is taken when `CC` names none, and with which flags."""

import platform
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


def program(path, script=""):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o700)


def test_without_a_compiler_the_error_says_how_to_get_one(empty_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ziglang", None)
    y = tc.asarray([3], tc.uint32, device="cpu") ^ 77001
    with pytest.raises(tc.CompileError, match=r"Install gcc or clang.*pip install ziglang"):
        y.numpy()
    assert "77001" in tc.source(y, target="c")


def test_the_systems_compilers_come_first(empty_path):
    for name in ("clang", "gcc", "cc"):
        program(empty_path / name)
        assert toolchain.compiler() == [name]


def test_a_compiler_that_does_not_work_is_passed_over(empty_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ziglang", None)
    program(empty_path / "cc", "exit 1")
    with pytest.raises(tc.CompileError, match=r"on the PATH \(.*/cc\) runs.*pip install ziglang"):
        toolchain.compiler()
    program(empty_path / "clang")
    assert toolchain.compiler() == ["clang"]


@pytest.mark.parametrize("has_tools", [False, True])
def test_a_mac_without_developer_tools_takes_the_extra_and_runs_no_stub(empty_path, monkeypatch, has_tools):
    (empty_path / "ziglang.py").touch()
    monkeypatch.syspath_prepend(empty_path)
    monkeypatch.delitem(sys.modules, "ziglang", raising=False)
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(toolchain, "_APPLE_STUBS", empty_path)
    program(empty_path / "xcode-select", f"exit {0 if has_tools else 2}")
    for name in ("cc", "gcc", "clang"):
        program(empty_path / name, f": > '{empty_path}/ran'")
    assert toolchain.compiler() == (["cc"] if has_tools else [str(empty_path / "zig"), "cc"])
    assert (empty_path / "ran").exists() == has_tools


@pytest.mark.parametrize("machine", ["x86_64", "arm64", "aarch64", "ppc64le"])
def test_only_x86_asks_for_the_native_architecture(machine, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: machine)
    assert ("-march=native" in toolchain.command()) == (machine == "x86_64")


def test_the_extra_serves_where_there_is_no_other(empty_path):
    pytest.importorskip("ziglang")
    assert shutil.which("cc") is None and toolchain.compiler()[0].endswith("zig")
    assert toolchain.load_library(toolchain.compile_library("int answer(void) { return 42; }")).answer() == 42
