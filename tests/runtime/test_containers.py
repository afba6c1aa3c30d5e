"""The limits of cgroups, in files that are laid out as Linux lays them out."""

import os

import numpy as np
import pytest
from runtime_kernels import DEVICES, shared_device

import tensorc as tc
from tensorc import host
from tensorc.renderers.c.device import CpuDevice

MIB = 1 << 20
V2 = "30 25 0:26 {root} {folder} rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
V1 = """\
31 25 0:27 {root} {folder}/cpuset rw - cgroup cgroup rw,cpuset
32 25 0:28 {root} {folder}/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct
33 25 0:29 {root} {folder}/memory rw master:9 - cgroup cgroup rw,memory
34 25 0:30 / {folder}/unified rw - cgroup2 cgroup2 rw
"""
IN_V1 = "5:cpuset:{0}\n4:memory:{0}\n3:cpu,cpuacct:{0}\n0::/\n".format


@pytest.fixture
def contain(tmp_path, monkeypatch):
    """Puts this process on a host of 64 cores, with these mounts, memberships and files."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(64)), raising=False)
    monkeypatch.setattr(host, "_PROC", tmp_path / "proc")
    monkeypatch.delenv("TENSORC_THREADS", raising=False)

    def write(mounts, memberships, files, root="/", swap=0):
        folder = str(tmp_path / "c groups").replace(" ", r"\040")
        proc = {"self/mountinfo": mounts.format(root=root, folder=folder), "self/cgroup": memberships}
        for top, texts in {"proc": proc | {"meminfo": f"SwapFree:  {swap // 1024} kB\n"}, "c groups": files}.items():
            for name, text in texts.items():
                (tmp_path / top / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / top / name).write_text(f"{text}\n")

    return write


def v1(group, quota, memory):
    cpu = {f"cpu,cpuacct/{group}cpu.cfs_quota_us": quota, f"cpu,cpuacct/{group}cpu.cfs_period_us": 100000}
    return cpu | {f"memory/{group}memory.limit_in_bytes": memory}


LAYOUTS = {
    "v2": (V2, "0::/", {"cpu.max": "200000 100000", "memory.max": 64 * MIB}),
    "v2, from above": (
        V2,
        "0::/a/b:c",
        {
            "a/cpu.max": "75000 50000",
            "a/b:c/cpu.max": "max 100000",
            "a/memory.max": 64 * MIB,
            "a/b:c/memory.max": 1 << 30,
        },
    ),
    "v1, on the host": (V1, IN_V1("/job"), v1("", -1, 2**63 - 4096) | v1("job/", 200000, 64 * MIB)),
    "v1, in Docker": (V1, IN_V1("/docker/1f"), v1("", 200000, 64 * MIB), "/docker/1f"),
    "v1, from out of sight": (
        V1,
        IN_V1("/pod/1f"),
        v1("", 200000, 2**63 - 4096) | {"memory/memory.stat": f"rss 0\nhierarchical_memory_limit {64 * MIB}"},
        "/pod/1f",
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_threads_and_memory_keep_to_the_limits(contain, layout):
    contain(*LAYOUTS[layout])
    device = CpuDevice()
    assert (device.threads, device.memory_bytes) == (2, 64 * MIB)
    with pytest.raises(MemoryError, match=r"65 MiB .* has 64 MiB in all"):
        device.allocate(65 * MIB)


@pytest.mark.parametrize(
    "layout",
    [
        ("", "", {}),
        (V2, "0::/", {"cpu.max": "max 100000", "memory.max": "max"}),
        (V2, "0::/", {"cpu.max": "5 0", "memory.max": "a lot"}),
        (V2, "0::/../other", {"cpu.max": "100000 100000", "memory.max": MIB}),
        (V1, IN_V1("/"), v1("", -1, 2**63 - 4096)),
        (V1, IN_V1("/mine"), v1("", 100000, MIB), "/other"),
    ],
)
def test_without_limits_of_its_own_a_process_has_the_machine(contain, layout):
    contain(*layout)
    assert (host.cores(), host.Memory().total) == (64, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))


def test_the_setting_overrides_a_quota_and_ranks_share_one(contain, monkeypatch):
    contain(V2, "0::/", {"cpu.max": "800000 100000"})
    assert [host.cores(ranks, sharing) for ranks, sharing in ((4, 4), (4, 1), (32, 32))] == [2, 2, 1]
    monkeypatch.setenv("TENSORC_THREADS", "12")
    assert CpuDevice().threads == 12


@pytest.mark.parametrize("kind", ["cpu", "opencl"])
@pytest.mark.parametrize(
    "usage", ["anon {0}\nfile {1}\nshmem {0}", "rss 0\ntotal_cache {1}\ntotal_rss {0}\ntotal_shmem {0}"]
)
def test_a_tensor_that_does_not_fit_beside_the_others_is_a_memory_error(contain, kind, usage):
    if shared_device(kind).is_accelerator:
        pytest.skip("its memory is not the host's")
    files = {"memory.max": 64 * MIB, "memory.stat": usage.format(20 * MIB, 24 * MIB)}
    contain(V2, "0::/", files)
    device = DEVICES[kind]()
    with pytest.raises(MemoryError, match="30 MiB"):
        tc.asarray(np.ones(30 * MIB, np.int8), device=device)
    assert device.allocate(20 * MIB).nbytes == 20 * MIB
    contain(V2, "0::/", files, swap=8 * MIB)
    assert device.allocate(30 * MIB).nbytes == 30 * MIB
