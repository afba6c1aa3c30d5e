"""A program that is saved for CUDA builds with nvcc, and does without Python what the runner does.

With no GPU it runs on a mock of the runtime, where a kernel's results are a digest of all that it is given.
"""

import ctypes
import hashlib
import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from saved_programs import read_manifest

import tensorc as tc
from tensorc.runtime.launchers import Launchers
from tensorc.runtime.runner import PlanRunner

FOLDERS = [os.environ.get("PATH", ""), f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin"]
NVCC = shutil.which("nvcc", path=os.pathsep.join(FOLDERS))
pytestmark = pytest.mark.skipif(NVCC is None, reason="nvcc is not installed")
RNG = np.random.default_rng(0)
MAIN = """
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <vector>
static cudaStream_t stream;
static std::vector<void*> arrays;
static void* moved(const char* path, size_t bytes, void* from = nullptr) {
  std::vector<char> host(bytes);
  FILE* file = fopen(path, from ? "wb" : "rb");
  if (from) {
    cudaMemcpyAsync(host.data(), from, bytes, cudaMemcpyDeviceToHost, stream), cudaStreamSynchronize(stream);
    fwrite(host.data(), 1, bytes, file);
  } else if (fread(host.data(), 1, bytes, file) == bytes && cudaMalloc(&from, bytes) == cudaSuccess) {
    cudaMemcpyAsync(from, host.data(), bytes, cudaMemcpyHostToDevice, stream), cudaStreamSynchronize(stream);
    arrays.push_back(from);
  }
  return fclose(file), from;
}
static void note(const char* path, int status) {
  if (!status) status = -cudaStreamSynchronize(stream);
  FILE* file = fopen(path, "w");
  fprintf(file, "%d", status), fclose(file);
}
struct Any { void* pointer; template <class T> operator T*() const { return (T*)pointer; } };
"""


def normal(*shape, dtype=np.float32):
    return RNG.standard_normal(shape).astype(dtype)


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def swapping(a, b, steps):
    return tc.fori_loop(0, steps, lambda i, s: (s[1], s[0] * 0.5 + tc.roll(s[1], 1) * 0.25 + i), (a, b))


def swapped(a, b, steps):
    for i in range(steps):
        a, b = b, a * 0.5 + np.roll(b, 1) * 0.25 + i
    return a, b


def halving(x):
    return tc.while_loop(lambda x: tc.max(x) > 1, lambda x: x / 2, x)


def halved(x):
    return halved(x / 2) if x.max() > 1 else x


@tc.custom_kernel(
    cuda="if (threadIdx.x < x_size) atomicAdd(&out[threadIdx.x], twice(a * x[threadIdx.x]));",
    header="#include <cuda_fp16.h>\n__device__ float twice(float x) { return 2 * x; }",
    zeroed=True,
)
def doubled(x, a: float):
    return 2 * a * x


SHIFT, LARGE = normal(1000), normal(300, 1000)
HALVES, HEADS = (
    [normal(512, 512, dtype=np.float16) for _ in "ab"],
    [normal(4, 512, 64, dtype=np.float16) for _ in "qkv"],
)
REPLAYED = ["resident_loops"]
PROGRAMS = {  # the function, its arguments, NumPy's answer, and the passes that are left out
    "map": (lambda x, scale: tc.tanh(x * scale) + SHIFT, [normal(1000), 0.75], lambda x, s: np.tanh(x * s) + SHIFT, []),
    "weights": (lambda x: tc.asarray(LARGE) @ x, [normal(1000)], lambda x: LARGE @ x, []),
    "reduction": (lambda x: (tc.sum(x), tc.cumsum(x)), [normal(1 << 20)], lambda x: (x.sum(), x.cumsum()), []),
    "product": (lambda a, b: a @ b, HALVES, np.matmul, []),
    "attention": (tc.nn.attention, HEADS, lambda q, k, v: softmax(q @ k.mT / 8) @ v, []),
    "resident": (swapping, [normal(40), normal(40), 7], swapped, []),
    "replayed": (swapping, [normal(40), normal(40), 7], swapped, REPLAYED),
    "resident_while": (halving, [normal(40) * 1000], halved, []),
    "replayed_while": (halving, [normal(40) * 1000], halved, REPLAYED),
    "gather": (lambda x, at: x[at], [normal(40), np.array([3, -1])], lambda x, at: x[at], []),
    "custom": (doubled, [normal(40), 1.5], lambda x, a: 2 * a * x, []),
    "bad_index": (lambda x, at: x[at], [normal(40), np.array([3, 40])], None, []),
}


def saved(name, folder, target, function, arguments, disabled):
    """Its numbers are saved at other values than it is called with."""
    with tc.options(disable=disabled):
        program = tc.compile(function, *(x if np.ndim(x) else x + 2 for x in arguments), target=target)
    program.save(folder / name, name)
    return program


def call_of(folder, arguments):
    """C++ that passes files to a saved program. Every other one is given its workspace."""
    manifest, header = read_manifest(folder), (folder / "program.h").read_text()
    for port, array in zip(manifest["inputs"], (x for x in arguments if np.ndim(x)), strict=True):
        array.tofile(folder / port["name"])
    for port in manifest["outputs"]:
        (folder / port["name"]).write_bytes(b"\xff" * port["bytes"])
    files = ["constants.bin"] * ("void* constants" in header) + [x["name"] for x in manifest["inputs"]]
    given = [f'Any{{moved("{folder / x}", {(folder / x).stat().st_size})}}' for x in files]
    given += [repr(x) for x in arguments if not np.ndim(x)] + [f"Any{{{x['name']}}}" for x in manifest["outputs"]]
    results = [(x["name"], f'"{folder / x["name"]}", {x["bytes"]}') for x in manifest["outputs"]]
    lines = [f"void* {name} = moved({file});" for name, file in results] + ["void* workspace = nullptr;"]
    if len(folder.name) % 2:
        lines += [f"cudaMalloc(&workspace, {manifest['entry'].upper()}_WORKSPACE_BYTES), arrays.push_back(workspace);"]
    lines += [f'note("{folder}/status", {manifest["entry"]}({", ".join(given)}, workspace, stream));']
    return "\n".join(["{", *lines, *(f"moved({file}, {name});" for name, file in results), "}"])


def built(folder, calls, *more):
    """With the command that the headers give. Returns the file that has `main`."""
    includes = [f'#include "{name}/program.h"' for name in calls]
    body = [call_of(folder / name, arguments) for name, arguments in calls.items()]
    opening = "int main() {\ncudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);"
    closing = "for (void* each : arrays) cudaFree(each);\narrays.clear();\nreturn 0;\n}"
    (folder / "main.cpp").write_text("\n".join([*includes, MAIN, opening, *body, closing]))
    flags = re.search(r"nvcc (.*) launcher\.cu", (folder / next(iter(calls)) / "program.h").read_text())[1].split()
    command = [NVCC, *flags, "-Xcompiler", "-fPIC"]
    with ThreadPoolExecutor(max(os.cpu_count() // 2, 1)) as pool:
        commands = [[*command, "-c", f"{name}/launcher.cu", "-o", f"{name}.o"] for name in calls]
        list(pool.map(lambda words: subprocess.run(words, cwd=folder, check=True), commands))
    subprocess.run([*command, *more, "main.cpp", *(f"{x}.o" for x in calls), "-o", "main"], cwd=folder, check=True)
    return folder / "main"


def results(folder):
    outputs = read_manifest(folder)["outputs"]
    arrays = [np.fromfile(folder / x["name"], x["dtype"]).reshape(x["shape"]) for x in outputs]
    return int((folder / "status").read_text()), arrays


def test_saved_programs_run_on_a_gpu(device, tmp_path):
    if device != "cuda":
        pytest.skip("it needs CUDA")
    for name, (function, arguments, _, disabled) in PROGRAMS.items():
        saved(name, tmp_path, None, function, arguments, disabled)
    subprocess.run([built(tmp_path, {name: each[1] for name, each in PROGRAMS.items()})], check=True, timeout=60)
    errors = {}
    for name, (_, arguments, oracle, _) in PROGRAMS.items():
        status, got = results(tmp_path / name)
        if status != (0 if oracle else 2):
            errors[name] = f"status {status}"
        elif oracle:
            expected = oracle(*(x.astype(float) if np.ndim(x) and x.dtype.kind == "f" else x for x in arguments))
            for own, right in zip(got, expected if isinstance(expected, tuple) else [expected], strict=True):
                error = np.abs(own - right).max() / np.abs(right).max()
                errors |= {} if error < (5e-3 if own.dtype == np.float16 else 1e-4) else {name: error}
    assert errors == {}


class Digests:
    """What kernels do on the mock, and beside it under the runner."""

    def __init__(self):
        self.launches = []

    def run(self, command, shape, addresses, scalars, maps):
        kernel, reads = command.kernel, len(command.binding.reads)
        is_endless = command.steps is not None and command.steps.count is None
        sizes = [x.size * x.dtype.itemsize for x in kernel.arrays] + [nbytes for nbytes, _ in command.launch.workspaces]
        seen = [ctypes.string_at(x, nbytes) for x, nbytes in zip(addresses, sizes, strict=True)]
        zeroed = [zero for _, zero in command.launch.workspaces]
        seen = seen[: reads + len(command.cleared)] + [x for x, zero in zip(seen[len(kernel.arrays) :], zeroed) if zero]
        facts = kernel.name, shape, [float(x) for x in scalars[: -1 if is_endless else None]], maps
        digest = hashlib.shake_128(repr(facts).encode() + b"".join(seen))
        self.launches.append((*facts, digest.hexdigest(8)))
        for place, node in enumerate(command.binding.writes, reads):
            data = digest.digest(node.nbytes + place)[place:]
            ctypes.memmove(
                addresses[place], bytes([len(self.launches) < 9]) if node.dtype == tc.bool else data, node.nbytes
            )


def as_encoded(window):
    kind, itemsize = {"float16": 6, "float32": 7}[window.dtype.name], window.dtype.itemsize  # a CUtensorMapDataType
    strides = tuple(n * itemsize for n in window.strides)
    return window.array, window.offset * itemsize, kind, window.extents, window.box, strides


def under_the_runner(program, arguments):
    plan, interface, digests, cpu = program._plan, program._interface, Digests(), tc.asarray(0, device="cpu").device

    def launcher(command):
        launch = command.launch
        shape, maps = (launch.blocks, launch.threads, launch.scratch_bytes), list(map(as_encoded, launch.tensor_maps))
        return lambda *given: digests.run(command, shape, given[: launch.arrays], given[launch.arrays :], maps)

    arrays = dict(zip((port.node for port in interface.inputs), (x for x in arguments if np.ndim(x))))
    numbers = dict(zip((x.name for x in interface.numbers), (x for x in arguments if not np.ndim(x))))

    def value(node):
        if node.kind == "scalar":
            return eval(interface.formulas[node][0], numbers) if node in interface.formulas else interface.values[node]
        constant = interface.values[node].numpy()  # the mock has zeros for those that the source holds
        return cpu.upload(arrays.get(node, constant if node.nbytes > 1 << 20 else np.zeros_like(constant)))

    launchers = Launchers({command: launcher(command) for command in plan.launches()}, are_timed=True)
    outputs = PlanRunner(cpu, plan, launchers)(list(map(value, plan.parameters)))
    return digests.launches, [ctypes.string_at(x.handle, x.nbytes) for x in outputs]


def on_the_mock(library, programs, fails=lambda name: 0):
    digests = {name: Digests() for name in programs}
    kernels = {f"{name}_run_{x.command.kernel.name}": (name, x) for name in programs for x in programs[name]._located}

    @ctypes.CFUNCTYPE(
        ctypes.c_int, ctypes.c_char_p, *[ctypes.c_uint] * 2, ctypes.c_size_t, ctypes.POINTER(ctypes.c_void_p)
    )
    def listener(kernel, blocks, threads, shared, pointers):
        name, located = kernels[kernel.decode()]
        launch, places = located.dumped.launch, iter(range(1000))

        def take(dtype, count=1):
            return np.frombuffer(
                ctypes.string_at(pointers[next(places)], np.dtype(dtype).itemsize * count), dtype
            ).tolist()

        addresses = [take("u8")[0] for _ in range(launch.arrays)]
        scalars, maps = [take(x.dtype)[0] for x in launch.scalars], []
        if [take(launch.size_dtype.dtype)[0] for _ in launch.sizes] != list(launch.sizes):
            return 1
        for window in launch.tensor_maps:
            words, rank = take("u8", 16), len(window.extents)
            sides = (tuple(words[start : start + rank - (start == 12)]) for start in (2, 7, 12))
            maps.append((window.array, words[0] - addresses[window.array], words[1], *sides))
        digests[name].run(located.command, (blocks, threads, shared), addresses, scalars, maps)
        if located.command.checks_indices:
            ctypes.memset(addresses[len(located.command.kernel.arrays) - 1], name == "bad_index", 1)
        return fails(name)

    library.listen_with(listener)
    assert library.main() == 0 and library.live_allocations() == 0
    return {name: each.launches for name, each in digests.items()}


def long_graph(x):
    for number in range(12):
        x = x - x.sum() / (number + 100)
        x[2] = number
    return x


def everything(a, b, x, at, steps):
    return swapping(x[at] + SHIFT[:2], (a @ b)[0, :2].astype(tc.float32), steps)


MOCKED = PROGRAMS | {
    "everything": (everything, [*HALVES, normal(40), np.array([3, -1]), 5], None, REPLAYED),
    "segments": (long_graph, [normal(50)], None, []),
}


@pytest.mark.parametrize(
    "names",
    [["everything"], pytest.param(["attention", "replayed_while", "custom", "bad_index"], marks=pytest.mark.slow)]
    + [list(MOCKED)] * (os.environ.get("TENSORC_TEST_SEEDS", "1") != "1"),
    ids=lambda names: names[0],
)
def test_the_launcher_launches_what_the_runner_does(names, tmp_path, monkeypatch):
    programs = {}
    for name in names:
        for setting, value in {"MOST_WHOLE": 16, "_SHORTEST": 8, "_LONGEST": 16}.items() if name == "segments" else ():
            monkeypatch.setattr(f"tensorc.planning.segments.{setting}", value)
        programs[name] = saved(name, tmp_path, "cuda:sm_90", *MOCKED[name][:2], MOCKED[name][3])
        monkeypatch.undo()
    mock = ["-shared", "-cudart", "none", "-Xlinker", "-Bsymbolic", Path(__file__).with_name("mock_cudart.cpp")]
    library = ctypes.CDLL(built(tmp_path, {name: MOCKED[name][1] for name in names}, *mock))
    launches = on_the_mock(library, programs)
    for name, program in programs.items():
        expected, outputs = under_the_runner(program, MOCKED[name][1])
        status, got = results(tmp_path / name)
        assert status == (2 if name == "bad_index" else 0) and launches[name][: len(expected)] == expected, name
        if name == "replayed_while":  # it is asked only now and then
            assert len(expected) <= len(launches[name]) < 8 * len(expected)
        else:
            assert (len(launches[name]), [x.tobytes() for x in got]) == (len(expected), outputs[: len(got)]), name

    launches = on_the_mock(library, programs, fails=lambda name: 700)
    assert {(results(tmp_path / name)[0], len(launches[name])) for name in names} == {(-700, 1)}
