"""The search for schedules: cost models, beams, interchange and unrolling, and tuning."""

import dataclasses
import json
import os
import subprocess
import sys

import numpy as np
import pytest

import tensorc as tc
from benchmarks.__main__ import main as benchmark
from tensorc.runtime import cache
from tensorc.runtime.autotune import database, measure
from tensorc.runtime.autotune.validate import disagreement

RANDOM = np.random.default_rng(0)
CUBE = RANDOM.standard_normal((40, 50, 67)).astype(np.float32)
LARGE = np.zeros((512, 1024), np.float32)


def schedule(tensor, target="c", **options):
    with tc.options(**options):
        return tc.compile(tensor, target=target).kernels[0].schedule


@pytest.mark.parametrize("target", ["c", "cuda:sm_90"])
def test_another_cost_model_makes_other_moves(target):
    def likes_unrolling(kernel, capabilities):
        return tc.roofline(kernel, capabilities) / kernel.schedule.unroll

    y = tc.exp(tc.asarray(LARGE))
    assert schedule(y, target).unroll == 1
    assert schedule(y, target, cost_model=likes_unrolling).unroll == 4
    assert schedule(y, target, cost_model=likes_unrolling, disable="unrolling").unroll == 1


def test_a_beam_passes_a_step_that_only_pays_later():
    def valley(kernel, capabilities):
        return {(False, 1): 2, (True, 1): 3, (False, 2): 2, (True, 2): 1}[
            kernel.schedule.grain > 0, min(kernel.schedule.lanes, 2)
        ]

    y = tc.exp(tc.asarray(LARGE))
    assert schedule(y, cost_model=valley).grain == 0 < schedule(y, cost_model=valley, search="beam").grain


@pytest.mark.parametrize("model", [lambda kernel, capabilities: None, lambda kernel: 1.0, lambda *_: float("nan")])
def test_a_faulty_cost_model_is_named(model):
    with pytest.raises(tc.SuggesterError, match="the cost model '<lambda>' failed"):
        schedule(tc.exp(tc.asarray(LARGE)), cost_model=model)


class Changes(tc.Suggester):
    name, subjects = "mine", (tc.Kernel,)

    def __init__(self, change, speedup=1):
        self.change, self.speedup = change, speedup

    def suggest(self, kernel, target):
        yield tc.Suggestion("my way", lambda: self.change(kernel), self.speedup)


def test_a_suggestion_may_know_better_than_the_model():
    y = tc.exp(tc.asarray(LARGE))
    found = [schedule(y, suggesters=Changes(lambda k: k.scheduled(grain=0), speedup)).grain for speedup in (1, 100)]
    assert found[0] > found[1] == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda kernel: kernel.scheduled(order=(1, 0)), "no order of the 1 loops"),
        (lambda kernel: kernel.scheduled(unroll=2.5), "ints"),
        (lambda kernel: kernel.scheduled(width=2), "width"),
        (lambda kernel: kernel.schedule, "returned Schedule"),
        (lambda kernel: dataclasses.replace(kernel, arrays=()), "than its schedule"),
    ],
)
def test_a_faulty_schedule_is_named(change, message):
    with pytest.raises(tc.SuggesterError, match=f"mine.*{message}"):
        schedule(tc.exp(tc.asarray(LARGE)), suggesters=Changes(change))


def test_interchange_lets_lanes_follow_memory(device):
    y = tc.max(tc.asarray(CUBE).transpose(2, 0, 1), axis=2)
    assert schedule(y, target=None).order == (1, 0)
    assert schedule(y, target=None, disable="interchange").order == schedule(tc.max(tc.asarray(CUBE), 1)).order == ()
    assert np.array_equal(y.numpy(), CUBE.max(1).T)


@pytest.fixture
def races(monkeypatch):
    """The entrants of each race. The clock says that the last is fastest, and only a few moves are made."""
    fields, neighbours = [], measure.neighbours

    def enter(self, kernels, enter=measure.Tuner._enter):
        fields.append(enter(self, kernels))
        return fields[-1]

    def clock(self, entrant, run=measure.Tuner._time):
        entrant.seconds = 1
        run(self, entrant)
        entrant.seconds = 0.5 if entrant is fields[-1][-1] else 0.52
        return entrant.seconds

    monkeypatch.setattr(measure.Tuner, "_enter", enter)
    monkeypatch.setattr(measure.Tuner, "_time", clock)
    monkeypatch.setattr(measure, "_SAMPLE_SECONDS", 1)
    monkeypatch.setattr(measure, "_ROUNDS", 1)
    monkeypatch.setattr(measure, "suggested", lambda *_: [])
    monkeypatch.setattr(measure, "neighbours", lambda *arguments: neighbours(*arguments)[:1])
    return fields


def forget_plans():
    tc.unregister_suggester(tc.register_suggester(Changes(None)).name)


def record_files():
    return set((cache.private_folder() / "tuning").glob("*"))


def scatter(x, rows):
    return tc.scatter_add(x * 2, rows, x[rows])


PROGRAMS = {
    "scatter": scatter,
    "resident loop": lambda x, rows: tc.fori_loop(0, 9, lambda i, s: s / 2 + x, x),
    "replayed loop": lambda x, rows: tc.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, s[1] @ x / 8), (0, x))[1],
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_tuning_changes_no_answer_and_no_input(races, name):
    x, rows = RANDOM.standard_normal((130, 130)), RANDOM.integers(0, 130, 130)
    expected = PROGRAMS[name](*(tc.asarray(each, device="reference") for each in (x, rows))).numpy()
    with tc.options(device="cpu", tune=True):
        given = tc.asarray(x), tc.asarray(rows)
        np.testing.assert_allclose(PROGRAMS[name](*given).numpy(), expected, atol=1e-12)
        assert races and "tune" in tc.compile(PROGRAMS[name](*given)).applied
    assert np.array_equal(given[0].numpy(), x)


def test_an_index_out_of_range_is_still_an_error(races):
    with tc.options(device="cpu", tune=True), pytest.raises(IndexError):
        tc.asarray(LARGE[:9])[tc.asarray(np.arange(10))].numpy()
    assert races


def test_a_faster_schedule_with_another_answer_loses(races, monkeypatch):
    def spoiled(self, entrant, answers=measure.Tuner._answers):
        return [x + (entrant is races[-1][-1]) for x in answers(self, entrant)]

    monkeypatch.setattr(measure.Tuner, "_answers", spoiled)
    with tc.options(device="cpu", tune=True):
        x = tc.asarray(np.ones(5001))
        tc.realize(x * x)
        assert "of 2 schedules timed, none beat" in tc.compile(x * x).explain()


def test_records_are_by_size_and_not_by_constant_and_bad_ones_are_ignored(races, monkeypatch):
    def races_for(size, factor=3):
        forget_plans()
        before = len(races)
        with tc.options(device="cpu", tune=True):
            assert (tc.asarray(np.ones(size)) * factor).numpy()[-1] == factor
        return len(races) - before

    others = record_files()
    assert [races_for(6000), races_for(6000), races_for(6000, factor=5)] == [1, 0, 0]
    (path,) = record_files() - others
    saved = json.loads(cache.read_entry(path))
    assert races_for(6001) == 1
    path.write_bytes(path.read_bytes()[:-9])
    assert races_for(6000) == 1
    for wrong in ([], saved | {"version": database.VERSION + 1}, saved | {"schedule": {"lanes": 3}}):
        cache.write_entry(path, json.dumps(wrong).encode())
        assert races_for(6000) == 1
    monkeypatch.setattr(cache, "write_entry", lambda *_: None)
    assert [races_for(6002), races_for(6002)] == [1, 0]


SECOND = """
import numpy as np, tensorc as tc
with tc.options(device="cpu", tune=True):
    total = tc.sum(tc.asarray(np.random.default_rng(0).random((9, 999), np.float32)), axis=1)
    print(total.numpy().tobytes().hex(), tc.stats().launches, tc.stats().compiles)
"""


def test_a_second_process_times_nothing_and_gives_the_same_bits(capsys):
    before = tc.stats().launches
    exec(SECOND, {})
    bits, launches, _ = capsys.readouterr().out.split()
    environment = os.environ | {"TENSORC_THREADS": "3"}
    result = subprocess.run([sys.executable, "-c", SECOND], env=environment, capture_output=True, text=True)
    assert int(launches) - before > 10 and result.stdout.split() == [bits, "1", "0"], result.stderr


def test_the_finalists_vary_each_part_of_a_schedule_unless_its_pass_is_disabled():
    def varied(tensor, target, **options):
        with tc.options(**options) as settings:
            plan = tc.compile(tensor, target=target)._plan
            kernel = next(plan.launches()).kernel
            field = [
                *measure.suggested(kernel, plan.target, settings),
                *measure.neighbours(kernel, plan.target, settings),
            ]
        return {name for x in field for name, value in vars(x.schedule).items() if value != vars(kernel.schedule)[name]}

    x, half = tc.asarray(LARGE), tc.asarray(LARGE, tc.float16)
    assert varied(x.T * 2, "c") >= {"lanes", "unroll", "grain", "tile", "order"}
    assert not varied(x.T * 2, "c", disable=["tiling", "interchange", "threading"]) & {"grain", "tile", "order"}
    assert varied(tc.nn.softmax(x), "cuda:sm_90") >= {"lanes", "unroll", "threads", "row_threads", "staged"}
    assert varied(x @ x.T, "c") >= {"tile", "registers"}
    assert varied(half @ half.T, "cuda:sm_90") >= {"tile", "pipeline"}
    assert varied(half @ half.T, "cuda:sm_80") >= {"tile", "registers"}


def test_agreement_allows_rounding_and_nothing_else():
    expected = np.array([1, 1e-9, np.nan, np.inf, 2], np.float32)
    assert disagreement(expected + np.float32(1e-6), expected) is None
    for place, value in enumerate([1.01, np.nan, 0, 3e38, np.inf]):
        found = expected.copy()
        found[place] = value
        assert disagreement(found, expected) == place
    assert disagreement(np.array([2**40, 2**40 + 1]), np.array([2**40, 2**40])) == 1


def test_the_benchmark_reports_each_ratio_and_their_mean(capsys):
    assert benchmark(["--tuning", "--tiny", "cumulative_sum"]) == 0
    *_, row, _, last = capsys.readouterr().out.splitlines()
    mean = float(last.partition("geometric mean of 1: ")[2].split(". ")[0])
    assert row.split()[0] == "cumulative_sum" and float(row.split()[-3]) == pytest.approx(mean, abs=0.01)
