"""`tensorc anneal`, on problems whose answers are known."""

import pytest

from tensorc import host
from tensorc.cli import main

RING = "5 5\n1 2 3\n2 3 3\n3 4 0.5\n4 5 3\n5 1 3\n"
GAPS = "p qubo 0 9 3 2\n2 2 -1\n5 5 3\n8 8 -2\n2 8 4\n5 8 -1.5\n"


@pytest.fixture
def anneal(tmp_path, monkeypatch, capsys):
    def anneal(text, *options):
        (tmp_path / "problem").write_text(text)
        status = main(["anneal", "problem", "--sweeps", "20", "--seed", "0", "--device", "reference", *options])
        return status, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    return anneal


def solution(path):
    return dict(map(int, line.split()) for line in path.read_text().splitlines())


def test_an_odd_ring_is_cut_everywhere_but_at_its_weakest_edge(anneal, tmp_path):
    status, printed, _ = anneal(RING, "-o", "best")
    assert (status, printed.splitlines()[0]) == (0, "best cut: 12")
    assert solution(tmp_path / "best") in [dict(enumerate(sides, 1)) for sides in ([0, 1, 0, 0, 1], [1, 0, 1, 1, 0])]


def test_a_qubos_solution_has_the_files_labels(anneal, tmp_path):
    assert anneal(GAPS, "--output", "best")[1].startswith("best objective (minimum): -2\n")
    assert solution(tmp_path / "best") == {2: 0, 5: 0, 8: 1}
    assert anneal(GAPS, "--output", "best", "--maximize")[1].startswith("best objective (maximum): 3\n")
    assert solution(tmp_path / "best") == {2: 0, 5: 1, 8: 0}


def test_a_time_budget_takes_no_more_sweeps_than_are_given(anneal):
    printed = anneal(RING, "--seconds", "1000", "--replicas", "8", "--sweeps", "3")[1]
    assert printed.startswith("best cut: 12\n") and "of 8 replicas in 3 sweeps" in printed


def test_a_time_budget_has_replicas_for_the_cores_that_there_are(anneal, monkeypatch):
    def replicas(cores):
        monkeypatch.setattr(host, "cores", lambda: cores)
        return int(anneal(RING, "--seconds", "1000", "--sweeps", "1")[1].partition(" replicas")[0].split()[-1])

    assert replicas(3) == 3 * replicas(1)


def test_the_format_can_be_given(anneal):
    assert anneal("2 2\n1 1 1\n1 2 -2\n", "--format", "biqmac")[1].startswith("best objective (minimum): -3\n")


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("2 1\n1 2 x\n", [], "'problem': line 2: 'x' is not a number"),
        ("2 1\n1 1 1\n", [], "--format"),
        (RING, ["--replicas", "0"], "replicas must be at least 1"),
        (RING, ["--sweeps", "-1"], "sweeps must be at least 0"),
        (RING, ["--seconds", "0"], "seconds must be positive"),
        (RING, ["--device", "abacus"], "unknown device 'abacus'"),
        (RING, ["-o", "missing/best"], "a folder that exists"),
        (RING, ["-o", "./problem"], "would overwrite the problem"),
    ],
)
def test_an_error_is_one_line(anneal, tmp_path, text, options, cause):
    status, printed, error = anneal(text, *options)
    assert (status, printed, error.count("\n")) == (1, "", 1)
    assert cause in error and (tmp_path / "problem").read_text() == text


def test_a_missing_file_is_named(tmp_path, capsys):
    assert main(["anneal", str(tmp_path / "G0")]) == 1
    assert capsys.readouterr().err == f"tensorc: {tmp_path / 'G0'}: No such file or directory\n"
