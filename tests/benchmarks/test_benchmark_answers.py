"""The checks that an answer passes before it is timed."""

import numpy as np
import pytest

from benchmarks import cases, contenders, data, sampling
from benchmarks.cases import Case
from benchmarks.workloads import WORKLOADS


@pytest.mark.parametrize("value", [1.001, np.nan, np.inf])
def test_one_bad_element_is_found(value):
    theirs = np.ones((300, 301), np.float32)
    ours = theirs.copy()
    ours[299, 7] = value
    with pytest.raises(data.WrongAnswerError, match=r"at \[299, 7\]"):
        data.compare(ours, theirs, data.TOLERANCES["float32"])


def test_another_precision_is_a_wrong_answer():
    with pytest.raises(data.WrongAnswerError, match=r"float16 .* float32"):
        data.compare(np.ones(4, np.float16), np.ones(4, np.float32), 1)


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


@pytest.mark.parametrize("name", cases.GROUPS["transformers"])
def test_the_transformers_agree_with_numpy(name):
    case = cases.select("cpu", [name], tiny=True)[0]
    inputs = data.inputs(case)
    ours, theirs = (
        contender.download(contender.bind(WORKLOADS[name], case.size, inputs)())
        for contender in (contenders.Tensorc("reference"), contenders.Contender("cpu"))
    )
    assert data.check(case, inputs, ours, theirs) <= data.TOLERANCES[case.dtype]


def test_a_wrong_gradient_is_found():
    case = Case("bk_gradient", "float32", (3, 9))
    inputs = data.inputs(case)
    ours, green = (
        contender.download(contender.bind(WORKLOADS[case.workload], case.size, inputs)())
        for contender in (contenders.Tensorc("reference"), contenders.Forward("reference"))
    )
    assert data.check(case, inputs, ours, green) < 1e-5
    for wrong in range(4):
        with pytest.raises(data.WrongAnswerError):
            data.check(case, inputs, [x * 1.01 if place == wrong else x for place, x in enumerate(ours)], green)
