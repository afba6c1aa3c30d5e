"""Products on Intel AMX: on the processor if it has it, and otherwise on a model of its instructions."""

import functools
import json
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from amx_programs import PROGRAMS, exact, matrix
from inspection.saved_programs import run_in_c

import tensorc as tc
from tensorc.renderers.c import toolchain

HERE = Path(__file__).parent
AMX_FLAGS = ("-mamx-tile", "-mamx-bf16")


def needs_amx_from(compiler):
    if (sys.platform, platform.machine()) != ("linux", "x86_64") or shutil.which(compiler) is None:
        pytest.skip(f"needs {compiler} on x86-64 Linux")
    if subprocess.run([compiler, *AMX_FLAGS, "-E", "-xc", os.devnull], capture_output=True).returncode:
        pytest.skip(f"{compiler} is too old for AMX")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    needs_amx_from("cc")
    library = tmp_path_factory.mktemp("amx") / "model.so"
    flags = ["-O2", "-march=native", "-shared", "-fPIC"]
    subprocess.run(["cc", *flags, HERE / "amx_model.c", "-o", library, "-ldl", "-lm"], check=True)
    return library


@functools.cache
def run(model, *arguments, **settings):
    defaults = {"CC": " ".join(["cc", *AMX_FLAGS]), "TENSORC_THREADS": "3", "TENSORC_DEVICE": "cpu"}
    environment = os.environ | defaults | {"LD_PRELOAD": str(model)} | settings
    command = [sys.executable, HERE / "amx_programs.py", *arguments]
    return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)


@pytest.mark.parametrize("name", PROGRAMS)
def test_against_float64(model, name):
    report = run(model, "c:amx")[name]
    assert report["instruction"] == "amx"
    assert report["error"] < 2e-6
    assert report["modelled"] != 0 or name == "subnormal sums"


@pytest.mark.parametrize("name", [name for name in PROGRAMS if "int8" not in name])
def test_the_same_on_avx_512s_dot_product(name):
    if not toolchain.has_bfloat16_dot() or toolchain.has_amx():
        pytest.skip("this processor does not use it")
    with tc.options(device="cpu"), np.errstate(invalid="ignore"):
        instruction, found, expected, scale = PROGRAMS[name]()
        assert instruction == "dpbf16" and np.where(found == expected, 0, np.abs(found - expected) / scale).max() < 2e-6


def test_the_thread_count_changes_no_bit(model):
    name = "several slabs and tasks"
    assert run(model, "c:amx", name, TENSORC_THREADS="1")[name] == run(model, "c:amx")[name]


@pytest.mark.parametrize("name", ["several slabs and tasks", "int8"])
def test_a_kernel_that_is_refused_the_tiles_multiplies_without_them(model, name):
    assert run(model, "c:amx", name, AMX_MODEL_REFUSES="1")[name]["error"] < 2e-6


@pytest.mark.parametrize(
    ("settings", "expected"), [({}, "amx"), ({"AMX_MODEL_REFUSES": "1"}, "fma"), ({"CC": "cc -mno-amx-bf16"}, "fma")]
)
def test_the_host_takes_it_if_linux_and_the_compiler_agree(model, settings, expected):
    report = run(model, "c", "ragged", **settings)["ragged"]
    assert report["instruction"].replace("dpbf16", "fma") == expected
    assert report["error"] < 2e-6


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_a_saved_program_asks_for_the_tiles_itself(model, tmp_path, compiler):
    needs_amx_from(compiler)
    a, b, c = matrix(67, 131), matrix(131, 45), matrix(45)
    program = tc.compile(lambda a, b, c: (a @ b + c).astype(tc.float32), a, b, c, target="c:amx")
    alone = [compiler, "-O2", *AMX_FLAGS, "-S", "-xc", "-", "-o", "-"]
    assert "tdpbf16ps" in subprocess.check_output(alone, input=program.kernels[0].source, text=True)
    command = compiler, "-O2", *AMX_FLAGS, str(model)
    status, (found,) = run_in_c(program.save(tmp_path), [x.numpy() for x in (a, b, c)], command=command)
    assert status == 0
    np.testing.assert_allclose(found, exact(a) @ exact(b) + exact(c), rtol=2**-8, atol=1e-4)


@pytest.mark.parametrize(("m", "n", "k"), [(32, 32, 32), (512, 512, 8), (4, 512, 512)])
def test_explain_says_where_it_does_not_pay(m, n, k):
    program = tc.compile(matrix(m, k) @ matrix(k, n), target="c:amx")
    assert program.kernels[-1].schedule.instruction == "fma"
    assert "amx needs an m, n and k of at least 16" in program.explain()


@pytest.mark.parametrize("dtype", [tc.bfloat16, tc.float16, tc.float32])
def test_of_the_floats_only_bfloat16_takes_it(dtype):
    a = tc.asarray(np.ones((64, 64)), dtype=dtype)
    program = tc.compile(a @ a + 1, target="c:amx")
    assert ("tensor_core" in program.applied) == ("amx on" in program.explain()) == (dtype is tc.bfloat16)
