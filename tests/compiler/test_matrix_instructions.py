"""Each row of the table of warps' instructions: on a software model of it, and on a GPU that has it."""

import contextlib
import functools
import itertools

import numpy as np
import pytest
from chained_programs import attention, check, gated, inputs
from matrix_model import modelling

import tensorc as tc
from tensorc import registry
from tensorc.renderers.cuda import nvrtc

TOLERANCES = {tc.float16: 4e-3, tc.bfloat16: 3e-2, tc.tfloat32: 4e-3, tc.float64: 1e-14}
ROWS = [
    (75, "mma", tc.float16),
    (80, "mma", tc.bfloat16),
    (80, "mma", tc.tfloat32),
    (80, "dmma", tc.float64),
    (90, "dmma", tc.float64),
    (80, "wmma", tc.float16),
]


class Choosing(tc.Suggester):
    """One instruction, on the smallest tiles."""

    name = "choosing"
    phase = "schedule"

    def __init__(self, instruction):
        self.instruction = instruction

    def suggest(self, kernel, target):
        shape = {"tile": (32, 32, 16), "registers": (16, 32), "threads": 64, "row_threads": 1, "across": True}
        change = functools.partial(kernel.scheduled, instruction=self.instruction, staged=True, pipeline=1, **shape)
        yield tc.Suggestion("as asked", change, speedup=1e9)


def chain(xp, q, k, v):
    """Its operands lie along k and across it."""
    return xp.astype(xp.tanh(q.mT @ k.mT), v.dtype) @ v


@pytest.mark.parametrize("architecture", [75, 80, 90])
def test_a_layout_places_each_element_of_its_fragment_once(architecture):
    rows = [x for x in registry.target(f"cuda:sm_{architecture}").capabilities.matrix_instructions if x.layouts]
    rows = [x for x in rows if not x.needs_tensor_maps]
    assert rows
    for row in rows:
        m, n, k = row.shape
        for layout, count, sides in zip(row.layouts, row.elements, [(m, k), (n, k), (m, n)]):
            places = sorted(layout(thread, element) for thread in range(32) for element in range(count))
            assert places == list(itertools.product(*map(range, sides)))


@pytest.mark.parametrize("device", ["opencl", "cuda"], indirect=True)
@pytest.mark.parametrize(("architecture", "name", "dtype"), ROWS)
def test_against_float64(device, architecture, name, dtype):
    if device == "cuda" and not tc.zeros(()).device.capabilities.matrix_instruction(name, dtype):
        pytest.skip(f"this GPU has no {name} for {dtype}")
    function, shapes = chain, [(24, 35), (53, 24), (53, 11)]
    if name == "wmma":
        function, shapes = gated, [(35, 24), (24, 37), (24, 37)]
    model = modelling(architecture, name) if device == "opencl" else contextlib.nullcontext()
    with model, tc.options(suggesters=[Choosing(name)]):
        kernel = check(function, inputs(shapes, dtype), TOLERANCES[dtype])
    assert kernel.schedule.instruction == name


@pytest.mark.parametrize("device", ["opencl", "cuda"], indirect=True)
def test_attention_and_a_loop_take_mma(device):
    with modelling(80, "mma") if device == "opencl" else contextlib.nullcontext():
        tensors = inputs([(2, 40, 16), (2, 75, 16), (2, 75, 24)], tc.float16)
        assert check(attention, tensors, TOLERANCES[tc.float16]).schedule.instruction == "mma"
        h, w = inputs([(32, 32)] * 2, tc.float16)
        result, expected = tc.fori_loop(0, 2, lambda _, h: h @ w / 4, h), h.numpy() @ w.numpy() / 4 @ w.numpy() / 4
        assert "tensor_core" in tc.compile(result).applied
        np.testing.assert_allclose(result.numpy(), expected, atol=0.02)


@pytest.mark.parametrize(("target", "dtype"), [("sm_75", tc.float16), ("sm_90", tc.bfloat16)])
def test_nvrtc_compiles_mma(target, dtype):
    pytest.importorskip("cuda.bindings")
    (kernel,) = tc.compile(attention(tc, *inputs([(2, 200, 64)] * 3, dtype)), target=f"cuda:{target}").kernels
    assert "mma.sync" in kernel.source and "ldmatrix" in kernel.source
    assert nvrtc.compile_cubin(kernel.source, registry.target(f"cuda:{target}"))
