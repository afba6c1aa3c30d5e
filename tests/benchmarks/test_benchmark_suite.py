"""The benchmarks at tiny sizes, for their answers and their handling of failure. Nothing here asserts a speed."""

import json
import os
import time
from concurrent.futures.process import BrokenProcessPool

import numpy as np
import pytest

from benchmarks import cases, contenders, data, steady
from benchmarks.__main__ import main
from benchmarks.cases import Case
from benchmarks.results import Failure, Measurement, Timing
from benchmarks.worker import Worker
from benchmarks.workloads import WORKLOADS, Workload


def run(tmp_path, *arguments):
    status = main([*arguments, "--tiny", "--json", str(tmp_path / "results.json")])
    return status, json.loads((tmp_path / "results.json").read_text())


def test_every_answer_agrees_with_its_peers(device, tmp_path, capsys):
    names = cases.NAMES if device == "cpu" else list(WORKLOADS)  # a peer's cold start on a GPU is long
    status, saved = run(tmp_path, "--device", device, *names)
    table = capsys.readouterr().out
    assert status == 0, table
    assert len(saved["results"]) == len(cases.select(device, names, tiny=True))
    assert all(f"{result['ratio']:.2f}x" in table for result in saved["results"])
    assert saved["machine"]["device"] in table


def test_a_failing_row_does_not_stop_the_rest(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(cases, "CPU", [Case("chain", dtype, (64,), "numpy") for dtype in ("float7", "float32")])
    status, saved = run(tmp_path, "--device", "reference")
    assert status == 1
    assert ["ratio" in result for result in saved["results"]] == [False, True]
    assert "FAILED: TypeError" in capsys.readouterr().out


def test_numpy_stands_in_for_a_missing_peer_and_says_so(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(contenders.JaxJit, "library", "not_installed")
    status, saved = run(tmp_path, "softmax", "--device", "reference")
    assert (status, {result["case"]["peer"] for result in saved["results"]}) == (0, {"numpy"})
    assert "NumPy stands in for jax.jit" in capsys.readouterr().out


def test_a_wrong_answer_is_not_timed(monkeypatch):
    wrong = Workload(lambda length: [(length,)], lambda xp, x: x + 1, {"tensorc": lambda tc, x: x + 1.001})
    monkeypatch.setitem(WORKLOADS, "wrong", wrong)
    result = steady.measure(Case("wrong", "float32", (100,), "numpy"), "reference", tiny=True)
    assert isinstance(result, Failure)
    assert "tensorc gave" in result.error


@pytest.mark.parametrize("value", [1.001, np.nan, np.inf])
def test_one_bad_element_is_found(value):
    theirs = np.ones((300, 301), np.float32)
    ours = theirs.copy()
    ours[299, 7] = value
    with pytest.raises(data.WrongAnswerError, match=r"at \[299, 7\]"):
        data.compare(ours, theirs)


def test_another_precision_is_a_wrong_answer():
    with pytest.raises(data.WrongAnswerError, match=r"float16 .* float32"):
        data.compare(np.ones(4, np.float16), np.ones(4, np.float32))


def test_a_worker_outlives_a_crash_and_a_hang():
    with Worker(timeout=2) as worker:
        with pytest.raises(BrokenProcessPool):
            worker.call(os._exit, 1)
        with pytest.raises(TimeoutError, match="no answer in 2 seconds"):
            worker.call(time.sleep, 60)
        assert worker.call(abs, -3) == 3


def test_tiny_sizes_stay_round_or_odd():
    sizes = [case.size for case in cases.select("cuda", ["product"], tiny=True)]
    assert sizes == [(128, 128, 128), (120, 136, 104), (127, 129, 131)]


@pytest.mark.parametrize("name", ["bk_core", "recurrence"])
@pytest.mark.parametrize("peer", ["numpy", "jax.jit"])
def test_scans_agree_with_the_peers_that_the_cpus_rows_leave_out(name, peer):
    pytest.importorskip(contenders.CONTENDERS[peer].library)
    with Worker(timeout=60) as worker:
        result = worker.call(steady.measure, Case(name, "float32", (3, 9), peer), "reference", True)
    assert result.difference < 1e-5


def test_a_wrong_gradient_is_found():
    case = Case("bk_gradient", "float32", (3, 9), "forward")
    inputs = data.inputs(case)
    ours, green = (
        contender.download(contender.bind(WORKLOADS[case.workload], case.size, inputs)())
        for contender in (contenders.Tensorc("reference"), contenders.Forward("reference"))
    )
    assert data.check(case, inputs, ours, green) < 1e-5
    for wrong in range(4):
        with pytest.raises(data.WrongAnswerError):
            data.check(case, inputs, [x * 1.01 if place == wrong else x for place, x in enumerate(ours)], green)


def test_scale_multiplies_the_last_size_and_the_memory(tmp_path, capsys):
    _, saved = run(tmp_path, "cumulative_sum", "--scale", "10")
    assert [(result["case"]["size"], result["allocated_bytes"]) for result in saved["results"]] == [([1280], 5120)]
    assert "5.12 kB" in capsys.readouterr().out
    assert [case.size for case in cases.select("cpu", ["bk_core"], tiny=False, scale=10)] == [(16, 40960)]


def test_a_ratio_is_of_medians():
    result = Measurement(cases.CPU[0], Timing([1, 2, 2, 3, 50]), Timing([6]), 0.0)
    assert (result.ratio, result.tensorc.spread, result.peer.spread) == (3, 0.25, None)


def test_bad_arguments(capsys):
    with pytest.raises(SystemExit):
        main(["softmin"])
    assert "no workload 'softmin'; choose from chain" in capsys.readouterr().err
    with pytest.raises(SystemExit):
        main(["--scale", "0"])
    assert "--scale must be 1 or more" in capsys.readouterr().err
    with pytest.raises(SystemExit, match="abacus"):
        main(["--device", "abacus"])
