"""What version 0.1.0 wrote, in `saved/`: each run after 5 steps, and in `resumed.npz` its states after 7 more."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import tensorc as tc
from tensorc import pbit

SAVED, SITES = Path(__file__).with_name("saved"), np.arange(12)
MODELS = {
    "dense": lambda: pbit.Model(np.add.outer(SITES, SITES) % 5 / 4 - 0.5, h=SITES / 8 - 0.5, offset=1),
    "sparse": lambda: pbit.Model.from_edges(12, SITES, (SITES + 5) % 12, SITES / 8 - 0.6875, h=0.25),
    "even": lambda: pbit.Model.lattice((4, 6)),
    "odd": lambda: pbit.Model.lattice((3, 5), -0.5, h=np.arange(15) / 16),
    "wide": lambda: pbit.Model.lattice((128, 128), h=0.125),
    "uncoupled": lambda: pbit.Model.lattice((4, 4), -0.0, h=0.5),
}


@pytest.mark.parametrize("name", sorted(path.stem for path in SAVED.glob("*.run")))
def test_a_run_opens_and_resumes(name, tmp_path):
    kind, form = name.split("-")
    with tc.options(device="reference"):
        model, run = MODELS[form](), pbit.load(SAVED / f"{name}.run")
        np.testing.assert_allclose(run.energies, model.energy(run.states))
        run.save(tmp_path / "again")
        more = {"steps": {"steps": 7}, "until": {"until": 12}}.get(kind, {"sweeps": 7})
        later = pbit.resume(model, pbit.load(tmp_path / "again"), **more)
        np.testing.assert_array_equal(later.history.energies[..., :2], run.history.energies)
        np.testing.assert_allclose(later.history.energies[..., 5], later.energies, atol=1e-5)
        if form in ("dense", "sparse"):  # lattices now draw other numbers
            np.testing.assert_array_equal(later.states, np.load(SAVED / "resumed.npz")[name])
        if kind == "anneal":
            np.testing.assert_array_equal(run.best_states, run.states)
            assert (later.best_energies <= tc.minimum(run.energies, later.energies)).all()


def test_a_pickled_model_and_its_run():
    with tc.options(device="reference"):
        model, run = pickle.loads((SAVED / "model-and-run.pickle").read_bytes())
        later = pbit.resume(model, run, 1)
        np.testing.assert_array_equal(later.energies, MODELS["even"]().energy(later.states))
