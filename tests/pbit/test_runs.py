"""Runs: their streams, records, costs, files and going on."""

import io
import os
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from pbit_oracles import Case, case, lattice_matrix

import tensorc as tc
from tensorc import pbit
from tensorc.pbit import coloured, progress, storage

FIXTURE = Path(__file__).with_name("version1.run")
BEST = ("best_states", "best_energies")
STARTS = {
    "sample": lambda model, n, **more: pbit.sample(model, 1.5, n, **more),
    "anneal": lambda model, n, **more: pbit.anneal(model, 30, stop=n, **more),
    "temper": lambda model, n, **more: pbit.temper(model, [1, 2, 4], n, **more),
    "steps": lambda model, n, **more: pbit.gillespie(model, 1.5, n, **more),
    "until": lambda model, n, **more: pbit.gillespie(model, 1.5, until=n, **more),
}


def resumed(kind, model, run, done, total):
    return pbit.resume(
        model, run, **{"steps": {kind: total - done}, "until": {kind: total}}.get(kind, {"sweeps": total - done})
    )


def assert_same(first, second):
    for name in ("states", "energies", "magnetisations", "seed", "sweeps", "steps", "times", "swap_rates", *BEST):
        np.testing.assert_array_equal(getattr(first, name, None), getattr(second, name, None), name)
    for pair in zip(getattr(first, "history", ()), getattr(second, "history", ()), strict=True):
        np.testing.assert_array_equal(*pair)


@pytest.mark.parametrize(
    ("kind", "name"),
    [("sample", "lattice"), ("anneal", "sparse"), ("temper", "sparse"), ("steps", "dense"), ("until", "sparse")],
)
def test_resuming_is_as_never_stopping(fast_device, kind, name, tmp_path):
    exact, options = case(name), {"replicas": 3, "seed": 7, "record": 3, "clamp": {2: -1}}
    whole, part = (STARTS[kind](exact.model, n, **options) for n in (30, 11))
    part.save(tmp_path / "run")
    for stopped in (part, pbit.load(tmp_path / "run"), pickle.loads(pickle.dumps(part))):
        assert_same(stopped, part)
        assert_same(resumed(kind, case(name).model, stopped, 11, 30), whole)
    for done in range(11, 30):
        part = resumed(kind, exact.model, part, done, done + 1)
    assert_same(part, whole)

    for place in (0, 4, 9):
        states = STARTS[kind](exact.model, 3 * place + 3, **options).states.numpy()
        np.testing.assert_allclose(whole.history.energies[..., place], exact.energy(states), atol=1e-5)
        np.testing.assert_array_equal(whole.history.magnetisations[..., place], states.mean(axis=-1))
    assert kind == "steps" or whole.history.times.tolist() == list(range(3, 31, 3))


@pytest.mark.parametrize("kind", STARTS)
def test_a_replica_depends_on_the_seed_and_its_number_alone(kind):
    with tc.options(device="reference"):
        model, start = case("dense").model, STARTS[kind]
        states = start(model, 2, replicas=6, seed=3).states.numpy()
        assert np.array_equal(start(model, 2, replicas=2, first_replica=3, seed=3).states, states[3:5])
        assert not np.array_equal(start(model, 2, replicas=6, seed=4).states, states)


def test_a_drawn_seed_repeats_the_run():
    first, second = (pbit.sample(pbit.Model.lattice(64), 3.0, 1, device="reference") for _ in range(2))
    assert first.seed != second.seed
    assert_same(pbit.sample(pbit.Model.lattice(64), 3.0, 1, seed=first.seed, device="reference"), first)


def test_the_width_of_a_chunk_changes_nothing(monkeypatch):
    runs = []
    for width in (4, 12, 64):
        monkeypatch.setattr(coloured, "chunk_width", lambda *_, width=width: width)
        runs.append(pbit.sample(pbit.Model(lattice_matrix((3, 7))), 3.0, 3, replicas=4, seed=0, device="reference"))
        assert_same(runs[0], runs[-1])


def test_events_and_times_can_follow_each_other():
    with tc.options(device="reference"):
        model = case("dense").model
        assert_same(
            pbit.resume(model, pbit.gillespie(model, 1.5, 3, seed=0), until=5),
            pbit.gillespie(model, 1.5, until=5, seed=0),
        )
        timed = pbit.gillespie(model, 1.5, until=0.3, seed=0)
        after, whole = pbit.resume(model, timed, steps=4), pbit.gillespie(model, 1.5, timed.steps.item() + 4, seed=0)
        assert_same(after, whole)
        assert pbit.gillespie(model, 1.5, until=0.3, record=0.1).history.energies.shape == (1, 3)


@pytest.mark.parametrize("kind", ["anneal", "steps", "until"])
def test_new_numbers_compile_nothing_and_J_stays(fast_device, kind):
    model = case("dense").model
    STARTS[kind](model, 10, seed=0, replicas=3).energies.numpy()
    J, before = model._couplings._kept.copy(), tc.stats().compiles
    model.h = model.h * 2
    STARTS[kind](model, 23, seed=2**63 + 5, replicas=3, rule="sigmoid").energies.numpy()
    assert tc.stats().compiles == before
    assert J.keys() == model._couplings._kept.keys() and all(J[key] is model._couplings._kept[key] for key in J)


def test_nothing_is_read_back_until_the_user_does(monkeypatch):
    with tc.options(device="reference"):
        model = case("sparse").model
        monkeypatch.setattr(tc.Tensor, "_read", lambda *_, **__: pytest.fail("a tensor was read"))
        for kind, start in STARTS.items():
            run = resumed(kind, model, start(model, 1, record=1), 1, 2)
            assert start(model, 1, initial=run.states).energies.shape == run.states.shape[:-1]


@pytest.mark.parametrize(("name", "steps"), [("dense", 200_000), ("sparse", 20_000)])
def test_fields_do_not_drift(fast_device, name, steps):
    exact = case(name)
    run = pbit.gillespie(exact.model, 1.5, steps, replicas=3, seed=0)
    np.testing.assert_allclose(run._held["fields"], exact.h + run.states.numpy() @ exact.J, atol=2e-5, rtol=0)


@pytest.mark.parametrize("n", [3, 9])
def test_a_frozen_state_stays(n):
    model = pbit.Model.lattice(n)
    for how in ({"steps": 5}, {"until": 1e9}):
        run = pbit.gillespie(model, 1e-3, initial=np.ones(n), seed=0, device="reference", **how)
        assert run.states.tolist() == [[1] * n] and run.times.tolist() == [how.get("until", np.inf)]


def test_annealing_finds_ground_states(fast_device):
    """Flipping a ferromagnet's spins by a mask hides its ground state."""
    rng = np.random.default_rng(0)
    (i, j), mask, weights = rng.integers(0, 300, (2, 1500)), rng.choice([-1, 1], 300), np.exp(rng.normal(size=1500))
    for scale in (1e-20, 1e9):
        model = pbit.Model.from_edges(300, i, j, scale * weights * mask[i] * mask[j])
        energies = pbit.anneal(model, 200, replicas=3, seed=0).energies.numpy()
        assert energies.min() == pytest.approx(-scale * weights[i != j].sum(), rel=1e-9, abs=0)

    J = np.triu(rng.normal(size=(16, 16)), 1)
    h = rng.normal(size=16)
    glass = Case(pbit.Model(J + J.T, h), J + J.T, h)
    energies = pbit.anneal(glass.model, 200, replicas=16, seed=0).energies.numpy()
    assert np.median(energies) == pytest.approx(glass.energy(glass.states).min())


def test_annealing_without_couplings():
    with tc.options(device="reference"):
        h = np.array([1e-3, -5.0, 0.2, -40])
        assert np.array_equal(pbit.anneal(pbit.Model(np.zeros((4, 4)), h), 40, seed=0).states[0], np.sign(h))
        assert pbit.anneal(pbit.Model([[0]], offset=2), 3).energies.tolist() == [2]


def test_a_schedule_gives_each_sweep_its_temperature():
    """Free spins in a field forget everything at each Gibbs sweep."""
    model, given = pbit.Model.lattice(20_000, 0.0, h=1.0), [8.0, 0.5, 2.0]
    for count, temperatures in ((None, given), (5, [8, 2, 0.5, 1, 2])):
        run = pbit.anneal(model, count, schedule=given, method="gibbs", record=1, seed=0, device="reference")
        means = pbit.resume(model, run, 1).history.magnetisations[0]
        np.testing.assert_allclose(means, np.tanh(1 / np.array([*temperatures, 2])), atol=5 / model.n**0.5)


def test_one_ladder_has_no_axis_of_replicas():
    run = pbit.temper(case("dense").model, [1, 1, 4], 4, record=2, seed=0, device="reference")
    assert (run.states.shape, run.energies.shape, run.history.energies.shape) == ((3, 8), (3,), (3, 2))
    assert run.swap_rates.shape == (2,) and run.swap_rates[0] == 1


@pytest.mark.parametrize("kind", ["anneal", "until"])
def test_progress_shows_on_a_terminal_and_changes_nothing(kind, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "_FIRST_SLICE", 1)
    runs, screens = [], (io.StringIO(), Terminal(), Terminal())
    for screen, wanted in zip(screens, (None, False, None)):
        monkeypatch.setattr(sys, "stderr", screen)
        runs.append(STARTS[kind](case("dense").model, 6, seed=0, record=2, progress=wanted, device="reference"))
    assert screens[0].getvalue() == screens[1].getvalue() == ""
    assert "%" in screens[2].getvalue() and screens[2].getvalue().endswith(" \r")
    assert_same(runs[0], runs[2])


@pytest.mark.parametrize("kind", STARTS)
def test_ctrl_c_leaves_a_run_that_goes_on(kind, monkeypatch):
    model, options, reach = case("dense").model, {"seed": 0, "record": 2, "device": "reference"}, progress.Bar.reach
    whole = STARTS[kind](model, 12, **options)

    def interrupting(bar, position, moved):
        reach(bar, position, moved)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt) as caught:
        patch.setattr(progress, "_FIRST_UNSEEN_SLICE", 5 * whole.states.size)
        patch.setattr(progress.Bar, "reach", interrupting)
        STARTS[kind](model, 12, **options)
    assert_same(caught.value.run, STARTS[kind](model, 5, **options))
    assert_same(resumed(kind, model, caught.value.run, 5, 12), whole)


def fixture_model():
    return pbit.Model.from_edges(40, np.arange(40), (np.arange(40) + 3) % 40, np.arange(40) / 16 - 1, 0.25, offset=2)


def test_the_first_version_of_the_file_still_opens():
    with tc.options(device="reference"):
        model, run = fixture_model(), pbit.load(FIXTURE)
        fresh = pbit.gillespie(model, 1.5, 12, replicas=2, seed=5, record=4, clamp={1: -1})
        for old, new in ((run, fresh), (pbit.resume(model, run, steps=8), pbit.resume(model, fresh, steps=8))):
            assert np.array_equal(old.states, new.states) and np.array_equal(old.history.energies, new.history.energies)
            np.testing.assert_allclose(old.times, new.times, rtol=1e-5)


def test_any_damage_is_found(tmp_path):
    content, path = FIXTURE.read_bytes(), tmp_path / "run"
    flipped = [content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :] for at in range(0, len(content), 7)]
    for damaged in (*flipped, b"", content[:5], content[:40], content[:-1], content + b"\0"):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            pbit.load(path)
    path.write_bytes(storage.encoded({}, {}))
    with pytest.raises(ValueError, match="header is damaged"):
        pbit.load(path)


def test_a_later_version_is_named(tmp_path, monkeypatch):
    run = pbit.load(FIXTURE, device="reference")
    with monkeypatch.context() as later:
        later.setattr(storage, "VERSION", 99)
        run.save(tmp_path / "run")
    with pytest.raises(ValueError, match="version 99"):
        pbit.load(tmp_path / "run")


def test_saving_packs_bits_and_a_failure_loses_nothing(tmp_path, monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    run, path = pbit.sample(pbit.Model.lattice((256, 256)), 2.0, 0, device="reference"), tmp_path / "run"
    run.save(path)
    assert path.stat().st_size < 256 * 256 // 8 + 1000
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="No space"):
        pbit.load(FIXTURE).save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert_same(pbit.load(path, device="reference"), run)


def test_resuming_refuses_another_model_and_the_wrong_unit():
    run, edges = pbit.load(FIXTURE, device="reference"), fixture_model().edges()
    for model, message in (
        (pbit.Model.lattice(4), "that has 40 spins"),
        (pbit.Model.from_edges(40, *edges[:2], -edges[2], 0.25, 2), "J is different"),
        (pbit.Model.from_edges(40, *edges, 0.5, 2), "h is different"),
        (pbit.Model.from_edges(40, *edges, 0.25), "offset is different"),
    ):
        with pytest.raises(ValueError, match=f"another model.*{message}"):
            pbit.resume(model, run, steps=1)
    for how, message in (({"sweeps": 1}, "with steps= or until="), ({}, "with steps="), ({"until": 9}, "records")):
        with pytest.raises(ValueError, match=message):
            pbit.resume(fixture_model(), run, **how)
