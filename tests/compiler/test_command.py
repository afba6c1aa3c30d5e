"""The `tensorc` command."""

import json
import subprocess
import sys

import pytest

import tensorc as tc
from tensorc.cli import main

SCRIPT = """\
import sys
import numpy as np
import tensorc as tc
from neighbour import SIZE

if __name__ == "__main__":
    x = tc.asarray(np.ones(SIZE, np.float32))
    double = tc.jit(lambda x: x + x)
    print("total", sum(double(x).tolist()[0] for _ in range(3)), sys.argv[1:])
    tc.realize(x + x[0])
    tc.exp(x)
"""


@pytest.fixture
def script(tmp_path):
    (tmp_path / "neighbour.py").write_text("SIZE = 37")
    (tmp_path / "model.py").write_text(SCRIPT)
    yield tmp_path / "model.py"
    sys.modules.pop("neighbour", None)


def run(capsys, *words):
    return main([str(word) for word in words]), *capsys.readouterr()


def test_the_demo_shows_the_expression_the_passes_the_kernel_and_the_times(capsys):
    assert main(["demo"]) == 0
    printed = capsys.readouterr().out
    for part in ("tanh(x * y + z)", "loop_fusion", "static void", "NumPy", " ms"):
        assert part in printed


def test_an_unknown_device_is_one_line(capsys):
    assert main(["demo", "--device", "abacus"]) == 1
    assert capsys.readouterr().err.startswith("tensorc: unknown device 'abacus'")


def test_devices_have_their_limits_or_the_way_to_get_them(capsys, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    status, out, _ = run(capsys, "devices")
    assert status == 0 and "Install gcc or clang" in " ".join(out.split())
    monkeypatch.delenv("CC")
    out = run(capsys, "devices")[1]
    assert "-byte vectors" in out
    kinds = {line.split()[0].partition(":")[0] for line in out.splitlines() if line[0] != " "}
    assert kinds >= {"cpu", "opencl", "cuda", "webgpu", "reference"}
    assert "cuda" in tc.devices() or 'device "cuda" needs' in out


def test_dump_prints_one_file_of_what_ran_and_nothing_else(script, capsys):
    status, out, err = run(capsys, "dump", script, "-h", "a b")
    assert (status, err) == (0, "total 6.0 ['-h', 'a b']\n")
    assert "add_map: add      model.py:8" in out and "add_map_2: add      model.py:10" in out and "exp" not in out
    subprocess.run(["cc", "-march=native", "-fsyntax-only", "-xc", "-"], input=out.encode(), check=True)
    assert run(capsys, "dump", script)[1] == out


def test_dump_saves_for_another_target(script, capsys):
    assert run(capsys, "dump", "--target", "cuda:sm_90", "--save", script.parent / "saved", script)[0] == 0
    manifests = [json.loads(path.read_text()) for path in script.parent.glob("saved/*/manifest.json")]
    assert [manifest["target"] for manifest in manifests] == ["cuda:sm_90"] * 2


def test_explain_counts_the_runs(script, capsys):
    out = run(capsys, "explain", script)[1]
    assert "Program 1 of 2: model.py:9, run 3 times" in out and "vectorising" in out


def test_report_measures_each_program(script, capsys):
    page = script.with_suffix(".html")
    assert run(capsys, "report", "-o", page, script)[:2] == (0, f"{page}\n")
    assert page.read_text().count('class="measured"') == 2
    assert run(capsys, "report", "-o", script, script)[0] == 1 and script.read_text() == SCRIPT


@pytest.mark.parametrize(("ending", "status", "said"), [("1 / 0", 1, "line 12"), ("sys.exit(7)", 7, "total")])
def test_a_script_that_fails_keeps_its_status_and_shows_what_it_ran(ending, status, said, script, capsys):
    script.write_text(SCRIPT + ending)
    found, out, err = run(capsys, "explain", script)
    assert found == status and "add_map" in out and said in err and "runpy" not in err


def test_mistakes_are_named_before_anything_runs(script, capsys):
    status, _, err = run(capsys, "dump", "--target", "metal", script)
    assert status == 1 and err.startswith("tensorc: unknown target 'metal'; the targets are c, ")
    assert run(capsys, "dump", "absent.py") == (1, "", "tensorc: absent.py: No such file or directory\n")
    script.write_text("import tensorc as tc; tc.ones(3) + 1")
    assert "ran no kernel" in run(capsys, "dump", script)[2]


def test_cache_counts_and_clears_only_its_own_files(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("TENSORC_CACHE_DIR", str(tmp_path))
    tc.realize(tc.asarray([1, 2], dtype=tc.uint16) ^ 40507)
    entry = next(tmp_path.glob("kernels-*/*"))
    others = {tmp_path / "notes.txt", entry.with_name("notes.txt")}
    for path in others:
        path.write_text("mine")
    assert run(capsys, "cache")[1].startswith(f"{tmp_path}\n{len(list(tmp_path.glob('*/*'))) - 1} file")
    assert "deleted" in run(capsys, "cache", "--clear")[1]
    assert {path for path in tmp_path.rglob("*") if path.is_file()} == others


def test_only_kernels_reach_stdout_and_the_script_finds_itself_from_any_folder(tmp_path):
    (tmp_path / "noisy.py").write_text(
        "import ctypes, os, sys, tensorc as tc\n"
        "os.system('echo noise'); ctypes.CDLL(None).puts(b'noise'); sys.__stdout__.write('noise')\n"
        "os.chdir('..'); assert os.path.exists(__file__)\n"
        "tc.exp(tc.asarray([1.0])).numpy()\n"
    )
    code = f"import os; from tensorc.cli import main; os.chdir({str(tmp_path)!r}); exit(main(['dump', 'noisy.py']))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "exp_map" in done.stdout and "noise" not in done.stdout and done.stderr.count("noise") == 3
