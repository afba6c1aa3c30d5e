"""`explain` gives the reason for each kernel and each schedule, and `TENSORC_DEBUG` logs what they cost."""

import logging
import re

import numpy as np
import pytest
from saved_programs import HOSTILE

import tensorc as tc


def ones(*shape, dtype=np.float32):
    return tc.asarray(np.ones(shape, dtype))


def assigned(x):
    x[tc.asarray([1, 1])] = 2
    return x


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: tc.nn.softmax(x) @ x, "divide .* operand of a matrix product"),
        (lambda x: tc.nn.softmax(x @ x), "matmul .* epilogue ends here"),
        (lambda x: x / tc.sum(x, axis=0) / tc.sum(x, axis=1, keepdims=True), "sum .* reduction's rows"),
        (lambda x: tc.cumsum(x, axis=1)[:, ::-1], "cumsum .* scan's rows"),
        (lambda x: tc.exp(assigned(x)), "scatter writes in place"),
        (lambda x: tc.fori_loop(0, 3, lambda i, y: tc.sin(y), tc.exp(x)), "exp .* a loop takes it"),
    ],
)
def test_it_says_why_something_was_not_fused(function, reason):
    assert re.search(f"not fused .*{reason}", tc.compile(function(ones(300, 300))).explain())


def test_one_operation_is_fused_with_a_view_of_it():
    x = ones(30, 30)
    assert [len(tc.compile(y).kernels) for y in (tc.exp(x).T, (x + 1)[::2])] == [1, 1]


def test_it_opens_with_the_dearest_kernels_and_the_peak_of_memory():
    def layers(x, w):
        for _ in range(3):
            x = tc.nn.softmax(x @ w, axis=0)
        return tc.fori_loop(0, 100_000, lambda i, y: tc.sin(y), x[0, :8])

    text = tc.compile(layers, ones(500, 1000), ones(1000, 1000), target="cuda:sm_90").explain()
    rows = re.findall(r"^ +(\d+)% .* (\d+)  (\w+)", text, re.MULTILINE)
    assert [int(share) for share, _, _ in rows] == sorted((int(share) for share, _, _ in rows), reverse=True)
    assert "loop" in rows[0][2] and ("3", "matmul_tiles") in [row[1:] for row in rows]
    assert text.count("\nmatmul_tiles") == 1 and "launches  3, also as matmul_tiles_2, matmul_tiles_3" in text
    assert re.search("memory +10 MB at its peak, .*: 6 MB of inputs, and 4 MB of results", text)


def test_a_large_program_is_explained_briefly_but_every_pass_is_named():
    program = tc.compile([tc.sum(tc.exp(ones(n, 1000 * n)), axis=1) for n in range(2, 22)], target="cuda:sm_90")
    brief, full = program.explain(), program.explain(full=True)
    assert (brief.count("  schedule  "), full.count("  schedule  ")) == (6, len(program.kernels))
    assert all(name in brief for name in program.applied) and len(brief) < len(full) / 2


def test_a_disabled_pass_is_named():
    with tc.options(disable=["loop_fusion"]):
        program = tc.compile(tc.exp(ones(9)) + 1)
    assert "disabled  loop_fusion" in program.explain()
    assert "exp float32[9] is stored for add_map: no pass fused it" in program.explain()


def test_it_says_why_tensor_cores_were_passed_over_and_what_each_choice_costs():
    single, half = (
        tc.compile(x @ x, target="cuda:sm_80").explain() for x in (ones(512, 512), ones(512, 512, dtype="f2"))
    )
    assert re.search("note +tensor_core: .* float32 operands.*cast both to float16", single)
    for outcome in ("taken", "rejected"):
        assert re.search(rf"{outcome} +tensor_core: wmma on .* \(about [\d.]+ us\)", half)


def test_a_pass_name_stays_on_its_line():
    tc.register_suggester(tc.rewrite(lambda x: tc.log(1 + x), lambda x: tc.log1p(x), name=HOSTILE))
    try:
        program = tc.compile(tc.log(1 + ones(9)))
    finally:
        tc.unregister_suggester(HOSTILE)
    assert HOSTILE in program.applied
    assert "</script>" in program.explain() and "\n#error" not in program.explain()


def test_a_function_is_dumped_for_its_arguments_and_never_run():
    before = tc.stats()
    function = tc.jit(lambda x, *, scale: tc.tanh(x * scale))
    assert "tanhf(" in tc.source(function, tc.ones(8, dtype=tc.float32), scale=2.0, target="cuda:sm_90")
    assert "double" in tc.source(function, np.ones(8), scale=2.0, target="cuda:sm_90")
    assert tc.stats().launches == before.launches


def test_an_unknown_option_names_the_known_one():
    with pytest.raises(TypeError, match=r"'device'.*target"):
        tc.compile(ones(2) + 1, device="cuda")


def test_the_debug_log_has_each_compile_and_launch(device, monkeypatch, caplog):
    if device == "reference":
        pytest.skip("it launches no kernel")
    caplog.set_level(logging.DEBUG, "tensorc")
    monkeypatch.setenv("TENSORC_DEBUG", "0")
    assert (ones(1013) * 0.8125).numpy()[0] == 0.8125
    assert not caplog.messages

    monkeypatch.setenv("TENSORC_DEBUG", "1")
    with tc.options(disable=["resident_loops"]):
        assert tc.fori_loop(0, 70, lambda i, x: x - 0.40625, ones(1013)).numpy()[0] == 1 - 70 * 0.40625
    number = r"[\d.]+ \w?"
    lines = [line for line in caplog.messages if "subtract_map" in line]
    assert re.fullmatch(rf"(compile|cached) +subtract_map for {device}\S*: {number}s", lines[0])
    launch = rf"launch +subtract_map on {device}\S*: {number}s, {number}B/s, {number}FLOP/s"
    assert [bool(re.fullmatch(launch, line)) for line in lines[1:]] == [True] * 70


def test_it_does_not_advise_casting_complex_operands_to_floats():
    a = tc.asarray(np.ones((256, 256), np.complex64))
    text = tc.compile(a @ a, target="cuda:sm_90").explain()
    assert "no Tensor Core instruction for complex64" in text and "cast both" not in text
