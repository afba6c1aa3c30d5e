"""Wherever tensorc writes a user's file, a failure leaves the earlier one, and links, modes and streams are kept."""

import contextlib
import os
import resource
import subprocess
import sys
from pathlib import Path

import pytest

import tensorc as tc
from tensorc import pbit
from tensorc.cli import main

ANNEAL = ["anneal", "problem", "--sweeps", "2", "--replicas", "1", "--device", "reference", "-o"]


def anneal(path):
    if main([*ANNEAL, path]):
        raise OSError


def program():
    return tc.compile(tc.exp(tc.asarray([1.0, 2.0], device="reference")), target="c")


WRITERS = {
    "anneal": anneal,
    "report": lambda path: program().report(path, measure=False),
    "run": lambda path: pbit.sample(pbit.Model.lattice(4), 1.0, 0, device="reference").save(path),
}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("problem").write_text("9 1\n1 2 1\n")


@contextlib.contextmanager
def full_disk():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (16, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_a_file_is_replaced_whole_or_not_at_all(write):
    kept = Path("kept")
    kept.write_text("earlier")
    kept.chmod(0o640)
    Path("link").symlink_to(kept)
    with pytest.raises(OSError), full_disk():
        write("link")
    assert kept.read_text() == "earlier" and sorted(os.listdir()) == ["kept", "link", "problem"]
    write("link")
    assert Path("link").is_symlink() and kept.stat().st_size > 16 and kept.stat().st_mode & 0o777 == 0o640


def test_a_saved_program_outlasts_a_failure_and_keeps_its_modes():
    source = program().save("saved") / "program.c"
    source.chmod(0o640)
    earlier = {path: path.read_bytes() for path in Path("saved").iterdir()}
    with pytest.raises(OSError), full_disk():
        program().save("saved", "other")
    assert {path: path.read_bytes() for path in Path("saved").iterdir()} == earlier
    program().save("saved", "other")
    assert "other_run" in source.read_text() and source.stat().st_mode & 0o777 == 0o640


def test_a_pipe_is_written_to():
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        anneal("pipe")
        assert len(reader.readlines()) == 9 and Path("pipe").is_fifo()


def test_a_solution_follows_what_was_printed_to_a_redirected_stdout():
    with open("log", "w") as log:
        subprocess.run([sys.executable, "-m", "tensorc", *ANNEAL, "/dev/stdout"], stdout=log, check=True)
    assert [line.split()[0] for line in Path("log").read_text().splitlines()] == ["best", "found", *"123456789"]
