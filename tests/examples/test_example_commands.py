"""What the examples that draw have in common: a picture, and one line for a bad argument."""

import importlib

import numpy as np
import pytest

SMALL = {
    "conductance": ["--width", "1", "--length", "2", "--sites", "9", "--energies", "4"],
    "density_of_states": ["--sites", "12", "--energies", "9"],
    "fit_potential": ["--sites", "12", "--steps", "3"],
    "gaussian_process": ["--points", "6", "--steps", "2"],
    "selective_scan": ["--length", "40"],
    "ising_transition": ["--side", "4", "--sweeps", "2", "--temperatures", "2"],
    "max_cut": ["--nodes", "6", "--sweeps", "3"],
    "invertible_logic": ["--replicas", "2000", "--device", "cpu"],
    "boltzmann_machine": ["--steps", "1", "--hidden", "1", "--batch", "2"],
    "metropolis_walk": ["--walkers", "50", "--steps", "3"],
    "split_step": ["--side", "8", "--steps", "1"],
}
pytestmark = pytest.mark.parametrize("name", SMALL)


def run(name, *arguments):
    importlib.import_module(f"examples.{name}").main(list(arguments))


def test_the_picture_is_drawn(name, tmp_path):
    image = pytest.importorskip("matplotlib.image")
    run(name, "--device", "reference", *SMALL[name], "--picture", str(tmp_path / "picture.png"))
    assert np.ptp(image.imread(tmp_path / "picture.png")[..., :3], axis=-1).max() > 0.3  # the data are in colour


def test_bad_arguments(name, capsys):
    with pytest.raises(SystemExit, match="abacus"):
        run(name, *SMALL[name], "--device", "abacus")
    with pytest.raises(SystemExit):
        run(name, SMALL[name][0], "0")
    assert "must be 1 or more" in capsys.readouterr().err
