"""The examples that are built on scans, against diagonalised matrices and a plain loop."""

import numpy as np
import pytest

import tensorc as tc
from examples import conductance, density_of_states, fit_potential, selective_scan

but_opencl = pytest.mark.parametrize("device", ["reference", "cpu", "cuda"], indirect=True)  # PoCL compiles slowly


def lorentzians(potential, energies):
    """The local density of states, as a sum over the eigenstates."""
    sites = len(potential)
    levels, states = np.linalg.eigh(np.diag(potential) + np.eye(sites, k=1) + np.eye(sites, k=-1))
    centres, widths = energies.real[:, None], energies.imag[:, None]
    return widths / np.pi / ((centres - levels) ** 2 + widths**2) @ (states**2).T


def last_numbers(capsys, count):
    return [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()[-count:]]


@but_opencl
def test_the_density_is_the_sum_over_eigenstates(device):
    potential, energies = np.random.default_rng(0).uniform(-1, 1, 37), np.linspace(-3, 3, 11)
    density = density_of_states.local_density(potential, energies, 0.02)
    np.testing.assert_allclose(density, lorentzians(potential, energies + 0.02j), rtol=1e-9)


def test_disorder_localises_the_middle_of_the_band(capsys):
    shares = []
    for disorder in ("0", "8"):
        density_of_states.main(["--disorder", disorder, "--energies", "3", "--device", "reference"])
        shares.append(last_numbers(capsys, 3)[1])
    assert shares[0] > 0.8 and shares[1] < 0.15


@pytest.mark.parametrize("device", ["cpu", "cuda"], indirect=True)
def test_the_fit_finds_a_random_potential(device):
    hidden = np.random.default_rng(0).uniform(-1, 1, 24)
    observed = lorentzians(hidden, fit_potential.ENERGIES)
    fitted, losses = fit_potential.fit(tc.asarray(observed), 150)
    np.testing.assert_allclose(fitted, hidden, rtol=0, atol=1e-5)
    assert losses[0] == pytest.approx(np.sum((lorentzians(np.zeros(24), fit_potential.ENERGIES) - observed) ** 2))


def test_a_clean_strip_conducts_one_quantum_for_each_open_mode():
    energies, thresholds = np.linspace(-3.9, 3.9, 9), 2 * np.cos(np.pi * np.arange(1, 4) / 4)
    with tc.options(device="reference"):
        found = conductance.conductance(np.zeros((4, 3)), energies)
    np.testing.assert_allclose(found, np.sum(abs(energies[:, None] - thresholds) < 2, axis=1), atol=1e-12)


def test_a_disordered_strip_has_the_conductance_of_its_dense_corner():
    """The leads are long clean strips with a faint absorption, added slice by slice."""
    potential, energy, across = np.random.default_rng(0).uniform(-1, 1, (3, 2)), 0.4, -np.eye(2)[::-1]
    lead = np.zeros((2, 2))
    for loss in np.geomspace(1, 1e-9, 3000):
        lead = np.linalg.inv((energy + 1j * loss) * np.eye(2) - across - lead)
    whole = np.kron(np.eye(3), across) - np.eye(6, k=2) - np.eye(6, k=-2) + np.diag(potential.ravel())
    corner = np.linalg.inv(energy * np.eye(6) - whole - np.kron(np.diag([1, 0, 1]), lead))[:2, -2:]
    with tc.options(device="reference"):
        found = conductance.conductance(potential, np.array([energy])).item()
    assert found == pytest.approx(4 * np.trace(lead.imag @ corner @ lead.imag @ corner.conj().T).real, rel=1e-5)


def test_a_wire_is_localised_as_the_weak_disorder_formula_says():
    potential, energies = np.random.default_rng(0).uniform(-0.5, 0.5, 400_000), np.array([-1.3, 0.6])
    found = conductance.localisation_length(tc.asarray(potential, device="cpu"), energies)
    np.testing.assert_allclose(found, 24 * (4 - energies**2), rtol=0.06)


def test_the_selective_scan_is_the_loop(device):
    rng = np.random.default_rng(0)
    x, b, c = (rng.standard_normal((rows, 301), np.float32) for rows in (3, 5, 5))
    delta, a = rng.random(x.shape, np.float32) ** 4, -0.1 - rng.random((3, 5), np.float32)
    h, wanted = np.zeros(a.shape), np.empty(x.shape)
    for t in range(301):
        resting = -b[:, t] * x[:, t, None].astype(float) / a  # where dh/dt is 0
        h = resting + (h - resting) * np.exp(delta[:, t, None].astype(float) * a)
        wanted[:, t] = h @ c[:, t]
    np.testing.assert_allclose(selective_scan.selective_scan(x, delta, a, b, c), wanted, rtol=0, atol=2e-5)


def test_only_a_selective_step_remembers(capsys):
    selective_scan.main(["--length", "100", "--device", "reference"])
    selective, fixed = last_numbers(capsys, 2)
    assert selective < 0.02 and fixed > 0.5
