"""The renderer is a stranger's plug-in, and its dumps compile alone within WebGPU's default limits."""

import ast
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from edge_programs import Edges
from loop_programs import PROGRAMS
from numpy_answers import FACTOR
from random_programs import Program

import tensorc as tc
from tensorc import rendering
from tensorc.renderers import wgsl

DEFAULT_LIMITS = {
    "max-storage-buffers-per-shader-stage": 8,
    "max-compute-workgroup-storage-size": 16384,
    "max-compute-invocations-per-workgroup": 256,
}


def test_it_uses_only_the_public_module():
    imported = set()
    for path in Path(wgsl.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.level != 1:
                assert node.level == 0, path
                imported |= {f"{node.module}.{alias.name}" for alias in node.names}
    public = {f"tensorc.rendering.{name}" for name in rendering.__all__ if hasattr(tc.rendering, name)}
    assert len(public) == len(rendering.__all__)
    assert {name for name in imported if name.startswith(("tensorc", "renderers"))} - public == set()


def test_a_dump_needs_no_wgpu_and_the_device_says_how_to_get_it():
    script = """
import sys
sys.modules["wgpu"] = None
import tensorc as tc
assert "tensorc.rendering" not in sys.modules
print(tc.source(tc.exp(tc.asarray([1, 2], tc.float32)), target="wgsl"))
tc.asarray(1, device="webgpu")
"""
    root = Path(__file__).parent.parent.parent
    result = subprocess.run([sys.executable, "-c", script], cwd=root, capture_output=True, text=True)
    assert "@compute" in result.stdout
    assert 'DeviceError: device "webgpu" needs wgpu' in result.stderr and "tensorc[webgpu]" in result.stderr


def test_a_dump_holds_only_the_helpers_that_it_uses():
    source = tc.source(tc.asarray([1, 2], tc.int32) + 1, target="wgsl")
    assert re.findall(r"^(?:fn|alias|var<private>) (\w+)", source, re.MULTILINE) == ["add_map"]


def test_what_wgsl_lacks_is_an_error_by_name():
    with pytest.raises(ValueError, match='"wgsl" takes no suffix'):
        tc.source(tc.arange(3) + 1, target="wgsl:metal")
    for dtype in (tc.float64, tc.complex128):
        with pytest.raises(tc.DeviceError, match="no float64"):
            tc.source(tc.asarray([1, 2], dtype) * 3, target="wgsl")


def conditional_loops():
    """A workgroup runs each together, and its test reads what the threads have exchanged or written."""
    x = tc.asarray(np.ones((30, 200), np.float32))

    def spread(row):
        return tc.while_loop(lambda v: tc.sum(v) < 1e4, lambda v: v + tc.roll(v, 1), row)

    def counted(i, row):
        return tc.fori_loop(0, tc.argmax(row), lambda j, v: tc.cumsum(v) % 7, row)

    yield from (spread(x[0]), tc.vmap(spread)(x), tc.fori_loop(0, 9, lambda i, row: spread(row / tc.sum(row)), x[0]))
    yield tc.fori_loop(0, 9, counted, x[0])


def results():
    x = tc.asarray(np.ones((300, 200), np.float32))
    yield tc.nn.softmax(x), tc.nn.softmax(x.T), tc.nn.gelu(x @ x.T), tc.argsort(x[0]), x.astype(tc.bfloat16)
    yield x.astype(tc.int64) @ x.T.astype(tc.int64), x.astype(tc.complex64) @ x.T, (x > 0) @ (x.T > 0)
    causal = tc.where(tc.arange(300)[:, None] >= tc.arange(300), x[:, :32] @ x[:, :32].T, -np.inf)
    yield tc.nn.softmax(causal) @ x[:, :32], tc.clip(x, max=np.finfo(np.float32).max)
    yield from conditional_loops()
    yield from (program()[0] for program in list(PROGRAMS.values())[:: 3 if FACTOR == 1 else 1])
    yield from ([pair.tensor for pair in Program(seed).outputs] for seed in range(5, 5 + 4 * FACTOR))
    yield from (Edges(seed).build() for seed in range(2 * FACTOR))


@pytest.fixture(scope="module")
def programs():
    found = []
    with tc.options(device="reference", verify=False):
        for result in results():
            try:
                found.append(tc.compile(result, target="wgsl"))
            except tc.DeviceError as error:
                assert "no float64" in str(error)
    assert sum(len(program.kernels) for program in found) > 20
    return found


def test_dumps_compile_alone(webgpu, programs):
    from tensorc.renderers.wgsl.adapters import driver

    device = driver().adapters[0].request_device_sync(required_limits=DEFAULT_LIMITS)
    for program in programs:
        whole = device.create_shader_module(code=program.source)
        for kernel in program.kernels:
            device.create_shader_module(code=kernel.source)
            device.create_compute_pipeline(layout="auto", compute={"module": whole, "entry_point": kernel.name})


@pytest.mark.skipif("TENSORC_TEST_TINT" not in os.environ, reason="`make test-tint` installs Tint, and runs it")
def test_chromes_compiler_takes_the_dumps(programs):
    """The last source shows that it looks at uniformity."""
    sources = [program.source for program in programs]
    sources.append(next(x for x in sources if "UniformLoad" in x).replace("workgroupUniformLoad(agreed)", "*agreed"))
    command = ["node", Path(__file__).with_name("tint.mjs"), os.environ["TENSORC_TEST_TINT"]]
    *errors, last = json.loads(subprocess.check_output(command, input=json.dumps(sources).encode()))
    assert [error for error in errors if error] == [] and "uniform control flow" in last


def test_only_a_test_that_threads_have_exchanged_is_shared(programs):
    assert all("workgroupUniformLoad" in tc.source(y, target="wgsl") for y in conditional_loops())
    assert "workgroupUniformLoad" not in programs[0].source + programs[2].source
