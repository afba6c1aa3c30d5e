"""The condensate, against the trap's classical motion."""

import numpy as np

from examples import split_step


def test_the_clouds_fall_to_the_middle_and_keep_their_norm_and_energy():
    psi, trap, kinetic = split_step.grid(64, "reference")
    before = split_step.measure(psi, trap, kinetic, 0.0)
    psi = split_step.evolve(psi, trap, kinetic, 0.0, split_step.DURATION / 16, 16)
    np.testing.assert_allclose(split_step.measure(psi, trap, kinetic, 0.0), before, rtol=3e-3)
    np.testing.assert_allclose([*before, split_step.total(trap * abs(psi) ** 2)], [1, 9, 0.5], rtol=1e-2)
