"""Generated source compiles alone, says where it came from, and changes as little as it can."""

import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from random_programs import Program

import tensorc as tc
from tensorc import registry
from tensorc.ir.target import Target
from tensorc.renderers.c import toolchain
from tensorc.renderers.c.target import _capabilities


def ones(*shape, dtype=tc.float32):
    return tc.asarray(np.ones(shape, np.float32), dtype=dtype)


def compile_cuda(source, target):
    pytest.importorskip("cuda.bindings")
    from tensorc.renderers.cuda.nvrtc import compile_cubin

    assert compile_cubin(source, registry.target(target)).startswith(b"\x7fELF")


def several_kernels(dtype=tc.float32):
    x = ones(40, 64, dtype=dtype)
    hidden = tc.nn.layer_norm(tc.nn.gelu(x @ ones(64, 64, dtype=dtype)))
    return (
        tc.nn.softmax(tc.nn.gelu(hidden @ ones(64, 64, dtype=dtype))),
        tc.argmax(x, axis=0),
        tc.sin(x)[tc.asarray([1])],
    )


def loop_of_several_states():
    def body(i, state):
        a, b, c, total = state
        return b, tc.cumsum(c) * 0.5, a + i, tc.while_loop(lambda t: t > 1, lambda t: t / 2, total + tc.sum(a))

    return tc.vmap(lambda row: tc.fori_loop(0, 5, body, (row, row + 1, row * 2, row[0])))(ones(20, 50))


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_c_compiles_alone_without_warnings(compiler, tmp_path):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    results = [*several_kernels(), *(pair.tensor for seed in range(9) for pair in Program(seed).outputs)]
    (tmp_path / "kernels.c").write_text(tc.source(results, loop_of_several_states(), target="c"))
    flags = [*{"-march=native"}.intersection(toolchain.command()), "-Wall", "-Werror"]
    subprocess.run([compiler, *flags, "-c", "kernels.c"], cwd=tmp_path, check=True)


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["aarch64-linux-gnu-gcc", "clang --target=aarch64-linux-gnu"])
def test_c_and_the_thread_pool_compile_for_arm(compiler, monkeypatch):
    if not (shutil.which(compiler.split()[0]) and shutil.which("aarch64-linux-gnu-gcc")):
        pytest.skip("it needs that compiler, and Debian's gcc-aarch64-linux-gnu")
    arm = Target("c", _capabilities(frozenset({"asimd", "fma"}), ()))
    monkeypatch.setattr(sys.modules[_capabilities.__module__], "_host", lambda: arm)
    monkeypatch.setattr(toolchain, "features", frozenset)
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    monkeypatch.setenv("CC", f"{compiler} -Wall -Werror")
    short = ones(40, 64, dtype=tc.int8)
    results = several_kernels(tc.bfloat16), tc.matmul(short, short.T, dtype=tc.int32), tc.sin(ones(99))
    pool = Path(toolchain.__file__).with_name("threads.c").read_text()
    for source in (tc.source(results, target="c"), pool):
        assert toolchain.compile_library(source)[18:20] == b"\xb7\0"  # ELF's number for the machine


def test_opencl_compiles_alone():
    if "opencl" not in tc.devices():
        pytest.skip("no opencl device starts on this machine")
    program = tc.compile(several_kernels(), loop_of_several_states(), target="opencl")
    cl = pytest.importorskip("pyopencl")
    built = cl.Program(cl.Context(cl.get_platforms()[0].get_devices()[:1]), program.source).build("-w")
    assert set(built.kernel_names.split(";")) == {kernel.name for kernel in program.kernels}


@pytest.mark.parametrize("target", ["c", "opencl", "cuda:sm_90"])
def test_it_reads_well(target):
    softmax, scan = (tc.source(y, target=target) for y in (tc.nn.softmax(ones(999, 300)), tc.cumsum(ones(999, 300), 1)))
    source = tc.source(several_kernels(), loop_of_several_states(), target=target)
    assert max(map(len, source.splitlines())) <= 120
    assert not re.search(r"\{\s*\}", source) and "next_" not in scan.partition("cumsum_2")[2]
    assert not re.search(r"(exp\w*\(.*\))\)?;\n.*\1", softmax), "a held value is printed once"
    for helper in re.findall(r"^(?:INLINE|static inline|__device__ __forceinline__) .*?(\w+)\(", source, re.MULTILINE):
        assert source.count(f"{helper}(") > 1


def dumps():
    results = [several_kernels(), loop_of_several_states(), tc.random.normal(tc.random.key(1), (9,))]
    results += [[pair.tensor for pair in Program(seed).outputs] for seed in range(3)]
    programs = [tc.compile(each, target=target) for each in results for target in ("c", "cuda:sm_90")]
    return "".join(program.source + program.explain() for program in programs)


def test_the_text_is_the_same_in_every_process_whatever_ran_before():
    earlier = tc.random.normal(tc.random.key(1), (9,)), tc.source(loop_of_several_states())
    for value in (0.5, 1.5):
        tc.realize(ones(40, 64) * value)
    environment = os.environ | {"PYTHONHASHSEED": "12345"}
    script = "import test_sources; print(test_sources.dumps(), end='')"
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) == dumps()
    del earlier


@pytest.mark.parametrize("target", ["cuda:sm_75", "cuda:sm_80", "cuda:sm_90"])
@pytest.mark.parametrize("dtype", [tc.float16, tc.bfloat16, tc.tfloat32])
def test_nvrtc_compiles_products_and_rows(target, dtype):
    ragged = ones(33, 67, dtype=dtype) @ ones(67, 35, dtype=dtype)
    k_major = ones(3, 256, 64, dtype=dtype) @ ones(3, 264, 64, dtype=dtype).mT
    compile_cuda(tc.source(several_kernels(dtype), ragged, k_major, target=target), target)


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, 30, 15))
def test_nvrtc_compiles_random_programs(first):
    results = [pair.tensor for seed in range(first, first + 15) for pair in Program(seed).outputs]
    compile_cuda(tc.source(results, target="cuda:sm_90"), "cuda:sm_90")


def test_cuda_source_needs_neither_a_gpu_nor_the_extra():
    script = """
import sys
sys.modules["cuda"] = sys.modules["pyopencl"] = None
import tensorc as tc
a = tc.asarray([[1.0] * 64] * 64, dtype=tc.float16)
assert "wmma" in tc.source(a @ a, target="cuda:sm_80") and "__kernel" in tc.source(a + a, target="opencl")
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("target", ["c", "opencl", "cuda:sm_90"])
def test_the_header_names_the_operations_and_the_line(target):
    result, line = tc.exp(ones(100) * 3), sys._getframe().f_lineno
    source = tc.source(result, target=target)
    assert f"multiply, exp      test_sources.py:{line}\n" in source
    assert "tanh" not in source


def test_a_file_name_stays_inside_its_comment():
    names = {"tc": tc, "x": ones(4)}
    exec(compile("y = tc.exp(x)", "evil\n#error \\\r.py", "exec"), names)
    assert not any(line.startswith("#error") for line in tc.source(names["y"]).splitlines())


def test_an_unknown_target_lists_the_known_ones():
    with pytest.raises(ValueError, match=r"unknown target 'metal'.*c, opencl, cuda"):
        tc.source(ones(4) + 1, target="metal")


def test_new_lengths_and_numbers_seldom_compile(device):
    before = tc.stats().compiles
    for n in range(2, 120):
        values = np.arange(n * 37, dtype=np.float32)
        np.testing.assert_array_equal((tc.asarray(values) * (n + 0.5) - 7.25).numpy(), values * (n + 0.5) - 7.25)
    assert tc.stats().compiles - before <= 4


def test_a_changing_exponent_keeps_the_bits_of_each_power(device):
    values = np.linspace(0.1, 9, 100, dtype=np.float32)
    first = (tc.asarray(values) ** 3).numpy()
    np.testing.assert_allclose((tc.asarray(values) ** 2.5).numpy(), values**2.5, rtol=5e-7)
    np.testing.assert_array_equal((tc.asarray(values) ** 3).numpy(), first)


def test_an_index_out_of_range_spoils_only_what_is_computed_from_it(device):
    x = tc.asarray(np.arange(10.0))
    fine = tc.realize(x[tc.asarray([9, -10])])
    with pytest.raises(IndexError):
        tc.realize(tc.realize(x[tc.asarray([1, 2**40])]) + 1).numpy()
    with pytest.raises(IndexError):
        x[tc.asarray(np.array([2**64 - 1], np.uint64))].numpy()
    assert fine.tolist() == [9, 0]
