"""The marginal likelihood against SciPy's, and its gradient against finite differences."""

import numpy as np
import pytest

import tensorc as tc
from examples import gaussian_process

stats = pytest.importorskip("scipy.stats")


def test_a_step_descends_the_likelihood():
    x, y = gaussian_process.samples(12, 0)

    def loss(theta):
        length, amplitude, noise = np.exp(theta)
        covariance = amplitude**2 * np.exp(-0.5 * ((x[:, None] - x) / length) ** 2) + noise**2 * np.eye(len(x))
        return -stats.multivariate_normal(cov=covariance).logpdf(y) - len(x) / 2 * np.log(2 * np.pi)

    zeros, data = tc.zeros(3, device="reference"), [tc.asarray(each, device="reference") for each in (x, y)]
    theta, _, value = gaussian_process.step(zeros, zeros, *data)
    slope = np.array([loss(step) - loss(-step) for step in 1e-6 * np.eye(3)]) / 2e-6
    np.testing.assert_allclose(value, loss(np.zeros(3)))
    np.testing.assert_allclose(theta, -gaussian_process.RATE * slope / max(np.linalg.norm(slope), 3), rtol=1e-6)
