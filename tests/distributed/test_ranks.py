"""Real jobs: any number of ranks gives the same bits, and none waits for one that has failed."""

import numpy as np
import pytest
from launching import launch, needs_mpi
from numpy_answers import FACTOR

import tensorc as tc

pytestmark = needs_mpi
JOB = __file__.replace("test_ranks.py", "job.py")
START = """
import sys, time
import numpy as np
from tensorc import distributed
rank = distributed.rank()
def meet(rows=1):
    distributed.gather(np.ones((1, rows)))
"""


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["cpu", "cuda"])
def test_one_rank_and_several_give_the_same_bits(kind, tmp_path):
    try:
        tc.synchronize(kind)
    except tc.DeviceError:
        pytest.skip(f"no {kind} device starts on this machine")
    for ranks in (None, 3, *[2] * (FACTOR > 1)):
        job = launch(ranks, JOB, tmp_path, seconds=400, TENSORC_DEVICE=kind)
        assert job.returncode == 0, job.stdout
    alone = dict(np.load(tmp_path / "0 of 1.npz"))
    assert alone["after an error"].tolist() == [0, 1, 2, 3]
    for name in ("0 of 3", "1 of 3", "2 of 3", *["0 of 2", "1 of 2"] * (FACTOR > 1)):
        found = dict(np.load(tmp_path / f"{name}.npz"))
        assert found.keys() == alone.keys()
        for key, x in alone.items():
            np.testing.assert_array_equal(found[key], x, f"{key} on rank {name}", strict=True)


@pytest.mark.parametrize(
    ("script", "messages"),
    [
        ("time.sleep(600) if rank == 0 else [][5]", ["rank 1 of 2 failed", "IndexError: list index out of range"]),
        ("sys.exit('no input') if rank else meet()", ["no input", "rank 1 has left", "rank 0 is in call 1, gather"]),
        ("meet(2 + rank)", ["must make the same calls", "float64[rows, 2]", "float64[rows, 3]"]),
        (
            "try: distributed.split(lambda x: x if rank else 1 / 0)(np.ones(1))\n"
            "except ZeroDivisionError: pass\nmeet()",
            ["rank 0 is in call 2", "its call 1 raised ZeroDivisionError", "rank 1 is in call 1, split"],
        ),
        (
            "from tensorc import pbit\nmodel = pbit.Model.lattice(4, J=1 + rank)\n"
            "distributed.spread(pbit.sample)(model, 1.0, 1, seed=0, device='reference')",
            ["must make the same calls", "rank 1 is in call 1, spread of sample, for the model"],
        ),
        (
            "from tensorc import pbit\ndistributed.spread(pbit.sample)(pbit.Model.lattice(4), 1.0 + rank, 1, seed=0)",
            ["must make the same calls", "and the settings"],
        ),
        (
            "distributed.total(lambda w, x: (w * x).sum(), (None, 0))(np.full(1, rank), np.ones(4))",
            ["must make the same calls", "on 4 rows, with the values"],
        ),
    ],
    ids=["error", "exit", "shapes", "caught", "models", "temperatures", "weights"],
)
def test_a_failure_on_one_rank_ends_the_job_with_its_message(script, messages):
    job = launch(2, "-c", START + script, TENSORC_DEVICE="reference")
    assert job.returncode != 0
    assert [each for each in messages if each not in job.stdout] == [], job.stdout


def test_a_rank_that_fails_before_the_import_is_not_waited_for():
    script = """
import os, sys
if "1" in (os.environ.get("PMI_RANK"), os.environ.get("PMIX_RANK")):
    sys.exit("too soon")
import tensorc.distributed
"""
    job = launch(2, "-c", script, TENSORC_MPI_TIMEOUT="1")
    assert job.returncode != 0 and "too soon" in job.stdout, job.stdout


def test_a_process_that_a_rank_starts_is_alone():
    script = """
import subprocess
child = "from tensorc import distributed; assert distributed.size() == 1"
rank or subprocess.run([sys.executable, "-c", child], check=True)
"""
    job = launch(2, "-c", START + script)
    assert job.returncode == 0, job.stdout


def test_the_mpiexec_of_another_mpi_is_a_clear_error():
    job = launch(None, "-c", "import tensorc.distributed", OMPI_COMM_WORLD_SIZE="2")
    assert job.returncode != 0 and "belong to different MPI libraries" in job.stdout, job.stdout


def test_mpiexec_without_mpi4py_is_a_clear_error():
    job = launch(2, "-c", "import sys; sys.modules['mpi4py'] = None; import tensorc.distributed")
    assert job.returncode != 0 and 'pip install "tensorc[mpi]"' in job.stdout, job.stdout


def test_the_ranks_of_a_machine_take_its_devices_in_turn_and_share_its_cores():
    script = """
import os
import tensorc as tc
from tensorc import rendering
from tensorc.runtime.reference import ReferenceDevice

class Pair(rendering.Renderer):
    target = render = None
    def device_count(self):
        return 2
    def open(self, number):
        device = ReferenceDevice()
        device.name = f"pair:{number}"
        return device

tc.register_renderer("pair", Pair(), device="pair")
os.environ.pop("TENSORC_THREADS", None)
from tensorc import distributed

own = f"pair:{distributed.rank() % 2}"
assert distributed.device().name == distributed.device("pair").name == tc.ones(1).device.name == own
assert distributed.split(lambda x: x)(tc.ones(3, device="pair:0")).device.name == own
assert distributed.device("pair:1").name == "pair:1"
assert 1 <= int(os.environ["TENSORC_THREADS"]) <= max(os.cpu_count() // 3, 1)
"""
    job = launch(3, "-c", script, TENSORC_DEVICE="pair")
    assert job.returncode == 0, job.stdout


def test_no_message_has_more_bytes_than_mpi_can_count():
    """Here it counts to 100."""
    script = """
from tensorc.distributed import messages, world

class Narrow:
    def __getattr__(self, name):
        found = getattr(world.ranks, name)
        def checked(*given, **named):
            assert all(len(x[0] if type(x) is list else x) <= 100 for x in given if type(x) is not int), name
            return found(*given, **named)
        return checked if name.startswith("I") else found

messages.ranks, messages._MOST_BYTES = Narrow(), 100
whole, before, after = np.arange(300.0).reshape(100, 3), (rank - 1) % 3, (rank + 1) % 3
for cuts in ([70, 70, 100], [1, 3, 4], [3, 6, 9]):
    assert distributed.gather(np.split(whole, cuts)[rank]).tolist() == whole[: cuts[-1]].tolist()
with world.together("messages"):
    halos = messages.across_ring(np.stack([whole + rank, -whole - rank]), before, after)
    assert (halos == [-whole - before, whole + after]).all()
    messages.from_first(mine := [whole + rank, whole[:0]])
    assert (mine[0] == whole).all()
    if rank == 1:
        messages.send([whole.T, whole[:0], whole + 1], 2)
    if rank == 2:
        first, _, last = messages.received([whole.T, whole[:0], whole], 1)
        assert (first == whole.T).all() and (last == whole + 1).all()
"""
    job = launch(3, "-c", START + script, TENSORC_DEVICE="reference")
    assert job.returncode == 0, job.stdout
