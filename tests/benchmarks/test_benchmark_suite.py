"""The benchmarks at tiny sizes, for their answers and their handling of failure. Nothing here asserts a speed."""

import contextlib
import json
import os
import time
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace

import numpy as np
import pytest

from benchmarks import cases, contenders, data, sampling, spins, steady
from benchmarks.__main__ import main
from benchmarks.cases import Case
from benchmarks.results import Failure, Measurement, Timing
from benchmarks.worker import Worker
from benchmarks.workloads import WORKLOADS, Workload


@pytest.fixture(scope="module")
def worker():
    """One process for the tests that do not lose it, so that each peer is imported once."""
    with Worker(timeout=90) as shared:
        yield shared


@pytest.fixture(autouse=True)
def _share_the_worker(worker, monkeypatch):
    monkeypatch.setattr("benchmarks.__main__.Worker", lambda timeout: contextlib.nullcontext(worker))


def run(tmp_path, *arguments):
    status = main([*arguments, "--tiny", "--json", str(tmp_path / "results.json")])
    return status, json.loads((tmp_path / "results.json").read_text())


@pytest.mark.parametrize("device", ["cpu", "cuda"], indirect=True)
def test_every_answer_agrees_with_its_peers(device, tmp_path, capsys, monkeypatch):
    """On the CPU, at the last of each workload's sizes, which is the odd one. A peer's cold start on a GPU is long."""
    last = {case.name: replace(case, peer="numpy") if case.cold else case for case in cases.CPU}
    monkeypatch.setattr(cases, "CPU", list(last.values()))
    names = cases.NAMES if device == "cpu" else [*WORKLOADS, *sampling.NAMES]
    status, saved = run(tmp_path, "--device", device, *names)
    table = capsys.readouterr().out
    assert status == 0, table
    chosen = cases.select(device, names, tiny=True)
    left_out = [case for case in chosen if case.name in sampling.NAMES and not contenders.is_installed(case.peer)]
    assert len(saved["results"]) == len(chosen) - len(left_out)
    assert all(f"{result['ratio']:.2f}x" in table for result in saved["results"])
    assert saved["machine"]["device"] in table


def test_numpy_stands_in_for_a_missing_peer_and_says_so(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(contenders.JaxJit, "library", "not_installed")
    monkeypatch.setattr(contenders.Dwave, "library", "not_installed")
    status, saved = run(tmp_path, "softmax", "anneal", "--device", "reference")
    assert (status, {result["case"]["peer"] for result in saved["results"]}) == (0, {"numpy"})
    printed = capsys.readouterr().out
    assert "NumPy stands in for jax.jit:" in printed and "anneal needs dwave: pip install dwave-samplers" in printed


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
    with Worker(timeout=1) as worker:
        with pytest.raises(BrokenProcessPool):
            worker.call(os._exit, 1)
        with pytest.raises(TimeoutError, match="no answer in 1 seconds"):
            worker.call(time.sleep, 60)
        assert worker.call(abs, -3) == 3


def test_tiny_sizes_stay_round_or_odd():
    sizes = [case.size for case in cases.select("cuda", ["product"], tiny=True)]
    assert sizes == [(128, 128, 128), (120, 136, 104), (127, 129, 131)]


@pytest.mark.parametrize("name", ["bk_core", "recurrence"])
@pytest.mark.parametrize("peer", ["numpy", "jax.jit"])
def test_scans_agree_with_the_peers_that_the_cpus_rows_leave_out(name, peer, worker):
    pytest.importorskip(contenders.CONTENDERS[peer].library)
    result = worker.call(steady.measure, Case(name, "float32", (3, 9), peer), "reference", True)
    assert result.difference < 1e-5


@pytest.mark.parametrize("name", ["gillespie", "sparse_events", "ising", "propensities"])
def test_the_gpus_spin_rows_agree_with_their_peers(name, worker):
    pytest.importorskip("jax")
    case = replace(*cases.select("cuda", [name], tiny=True), peer="jax.jit")
    result = worker.call((sampling if name in sampling.NAMES else steady).measure, case, "cpu", True)
    assert isinstance(result, Measurement), result


def test_means_must_agree_within_their_errors():
    noise = np.random.default_rng(0).standard_normal((2, 400))
    assert sampling.compare_means(*(noise + 100)) < 0.003
    assert sampling.compare_means(noise[0] + 101, noise[1] + 100, may_exceed=True) == pytest.approx(0.01, abs=0.003)
    for shift, may_exceed in [(1, False), (-1, False), (-1, True), (np.nan, True)]:
        with pytest.raises(data.WrongAnswerError, match="the means of tensorc and the peer"):
            sampling.compare_means(noise[0] + shift, noise[1], may_exceed)


def test_one_lucky_run_does_not_choose_the_sweeps():
    assert sampling.fewest_sweeps(lambda sweeps: sweeps == 250 or sweeps >= 480, 1, 1000) == 500
    with pytest.raises(data.WrongAnswerError, match="did not reach"):
        sampling.fewest_sweeps(lambda sweeps: 0, 1, 1000)


def test_an_instance_comes_from_its_folder_or_is_said_to_be_random(tmp_path):
    (tmp_path / "G22").write_text("3 2\n1 2 5\n2 3 1\n")
    given, drawn = spins.max_cut(2000, 19_990, tmp_path), spins.max_cut(2000, 19_990, None)
    assert (given.name, given.statistic(np.array([[1, -1, -1]]))) == ("G22", 5)
    assert (drawn.name, drawn.model.n, len(drawn.arrays[0])) == ("a seeded random graph", 2000, 19_990)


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


def test_a_failing_row_does_not_stop_the_rest(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(cases, "CPU", [Case("chain", dtype, (64,), "numpy") for dtype in ("float7", "float32")])
    status, saved = run(tmp_path, "--device", "reference")
    assert status == 1
    assert ["ratio" in result for result in saved["results"]] == [False, True]
    assert "FAILED: TypeError" in capsys.readouterr().out


def test_bad_arguments(capsys, tmp_path):
    with pytest.raises(SystemExit):
        main(["softmin"])
    assert "no workload 'softmin'; choose from chain" in capsys.readouterr().err
    with pytest.raises(SystemExit):
        main(["--scale", "0"])
    assert "--scale must be 1 or more" in capsys.readouterr().err
    with pytest.raises(SystemExit):
        main(["--instances", str(tmp_path)])
    assert "has no G22" in capsys.readouterr().err
    with pytest.raises(SystemExit, match="abacus"):
        main(["--device", "abacus"])
