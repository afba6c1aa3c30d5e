from tensorc.cli import main


def test_the_demo_shows_the_expression_the_passes_the_kernel_and_the_times(capsys):
    assert main(["demo"]) == 0
    printed = capsys.readouterr().out
    for part in ("tanh(x * y + z)", "loop_fusion", "static void", "NumPy", " ms"):
        assert part in printed


def test_an_unknown_device_is_one_line(capsys):
    assert main(["demo", "--device", "abacus"]) == 1
    assert capsys.readouterr().err.startswith("tensorc: unknown device 'abacus'")
