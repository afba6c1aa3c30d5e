"""Each variant is one kernel. The benchmarks' tests compare their values with NumPy's."""

import pytest

import tensorc as tc
from examples import attention_variants


def test_the_script_counts_one_launch_and_no_scores(capsys):
    attention_variants.main(["--length", "512", "--device", "cpu"])
    scores, *variants = capsys.readouterr().out.splitlines()
    assert "8.4 MB" in scores
    assert [line.split(maxsplit=1)[1] for line in variants] == ["kernels: 1, new memory: 1.0 MB"] * 3


@pytest.mark.parametrize("variant", attention_variants.VARIANTS)
def test_each_is_one_kernel_on_tensor_cores(variant):
    program = tc.compile(variant, *[tc.zeros((4, 16, 4096, 128), tc.bfloat16)] * 3, target="cuda:sm_90")
    assert len(program.kernels) == 1 and "tensor_core" in program.applied
