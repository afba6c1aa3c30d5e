"""The dimod sampler, under dimod's own tests and beside its exact solver."""

import unittest

import numpy as np
import pytest

import tensorc as tc

dimod = pytest.importorskip("dimod")
testing = pytest.importorskip("dimod.testing")
from tensorc.pbit.dimod import PBitSampler  # noqa: E402

LABELS = ["z", 3, ("a", 1), 0, frozenset([7])]


def problem(vartype):
    rng = np.random.default_rng(0)
    quadratic = {(u, v): rng.normal() for place, u in enumerate(LABELS) for v in LABELS[:place]}
    return dimod.BQM(dict(zip(LABELS, rng.normal(size=5))), quadratic, 2.5, vartype)


class BriefSampler(PBitSampler):
    """dimod's tests pass no parameters, and the reference device takes seconds over a thousand sweeps."""

    def sample(self, bqm, **parameters):
        return super().sample(bqm, num_sweeps=2, device="reference", **parameters)


@testing.load_sampler_bqm_tests(BriefSampler)
class TestDimodsOwn(unittest.TestCase):
    def test_api(self):
        testing.assert_sampler_api(PBitSampler())


@pytest.mark.parametrize("vartype", ["SPIN", "BINARY"])
def test_it_finds_the_lowest_state_and_draws_from_boltzmann(vartype):
    bqm, sampler = problem(vartype), PBitSampler()
    exact = dimod.ExactSolver().sample(bqm)
    with tc.options(device="cpu"):
        found = sampler.sample(bqm, num_reads=4000, seed=0)
        drawn = sampler.sample(bqm, num_reads=4000, num_sweeps=50, beta_range=(0.5, 0.5), seed=0).record.energy
    assert found.first.sample == exact.first.sample and found.first.energy == pytest.approx(exact.first.energy)
    assert np.median(found.record.energy) == found.first.energy
    mean = np.average(exact.record.energy, weights=np.exp(-0.5 * exact.record.energy))
    assert abs(drawn.mean() - mean) < 4 * drawn.std() / np.sqrt(len(drawn))


@pytest.mark.parametrize("vartype", ["SPIN", "BINARY"])
def test_initial_states_keep_their_labels(vartype):
    bqm = problem(vartype)
    low = min(bqm.vartype.value)
    states = [dict(zip(LABELS[::-1], row)) for row in ([1, 1, low, 1, low], [low, 1, 1, 1, 1])]
    options = {"initial_states": states, "num_sweeps": 0, "seed": 2**40, "device": "reference"}
    found = PBitSampler().sample(bqm, num_reads=3, initial_states_generator="tile", **options)
    assert [dict(sample) for sample in found.samples(sorted_by=None)] == [*states, states[0]]
    assert len(PBitSampler().sample(bqm, **options)) == 2


def test_the_seed_in_the_result_repeats_it():
    options = {"num_reads": 20, "beta_schedule": [0, 0.1], "device": "reference"}
    first = PBitSampler().sample(problem("SPIN"), **options)
    assert PBitSampler().sample(problem("SPIN"), seed=first.info["seed"], **options) == first


def test_a_numpy_integer_is_a_seed():
    options = {"initial_states": dict.fromkeys(LABELS, 1), "num_reads": 9, "num_sweeps": 1, "device": "reference"}
    first, second = (PBitSampler().sample(problem("SPIN"), seed=seed, **options) for seed in (np.uint8(3), 3))
    assert first == second


def test_an_empty_model_has_its_reads():
    found = PBitSampler().sample(dimod.BQM({}, {}, 2.5, "BINARY"), num_reads=3)
    assert found.record.energy.tolist() == [2.5] * 3 and found.record.sample.shape == (3, 0)


def test_a_range_from_zero_is_crossed_linearly():
    options = {"num_reads": 50, "seed": 0, "device": "reference"}
    wanted = PBitSampler().sample(problem("SPIN"), beta_schedule=[0, 0.5, 1, 1.5], **options)
    for kind in (None, "linear"):
        more = {"beta_range": (0, 1.5), "beta_schedule_type": kind, "num_sweeps": 4}
        assert PBitSampler().sample(problem("SPIN"), **more, **options) == wanted


def test_bad_parameters():
    for options, cause in [
        ({"num_reads": 0}, "num_reads must be at least 1"),
        ({"beta_range": (1, -1)}, "beta_range must not be negative"),
        ({"beta_range": (1, 2, 3)}, "the first and the last"),
        ({"beta_range": (1, 2), "beta_schedule": [1]}, "not both"),
        ({"beta_range": (0, 2), "beta_schedule_type": "geometric"}, "cannot hold 0"),
        ({"beta_schedule_type": "custom"}, "go together"),
        ({"initial_states_generator": "none", "num_reads": 2}, "insufficient number of initial states"),
        ({"initial_states_generator": "repeat"}, "unknown value for 'initial_states_generator'"),
    ]:
        with pytest.raises(ValueError, match=cause):
            PBitSampler().sample(problem("SPIN"), **options)
    with pytest.warns(dimod.exceptions.SamplerUnknownArgWarning):
        BriefSampler().sample(problem("SPIN"), chain_strength=2)
