"""The kernel cache, mostly with a compiler that only changes a source to upper case."""

import errno
import os
import signal
import stat
import subprocess
import sys
import threading

import pytest
from runtime_kernels import check_scale, output_of, start_python

from tensorc import host
from tensorc.errors import TensorcError
from tensorc.renderers.c import toolchain
from tensorc.renderers.c.device import CpuDevice
from tensorc.runtime import cache
from tensorc.runtime.cache import KernelCache
from tensorc.runtime.counters import stats


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORC_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def entries(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def toy_cache(identity="toy", build=lambda source: source.upper().encode()):
    return KernelCache(lambda: identity, build, bytes.decode)


def fetch(kernels, *sources, helpers=()):
    """Check what comes back, and return the compiles and the hits that it took."""
    before = stats()
    assert kernels.fetch(sources, helpers) == [source.upper() for source in (*sources, *helpers)]
    return stats().compiles - before.compiles, stats().cache_hits - before.cache_hits


def test_a_source_is_built_once_then_found_in_memory_or_on_disk(folder):
    kernels = toy_cache()
    assert fetch(kernels, "a", "b", "a", helpers=["helper"]) == (2, 1)
    assert fetch(toy_cache(), "a", "b", "c", helpers=["helper"]) == (1, 2)
    for path in entries(folder):
        path.unlink()
    assert fetch(kernels, "b") == (0, 1)


def test_another_compiler_has_its_own_entries():
    assert [fetch(toy_cache(identity), "a") for identity in ("old", "new", "old")] == [(1, 0), (1, 0), (0, 1)]


def test_missing_sources_are_built_side_by_side(monkeypatch):
    monkeypatch.setattr(host, "cores", lambda: 3)
    together = threading.Barrier(3, timeout=10)

    def build(source):
        together.wait()
        return source.upper().encode()

    assert fetch(toy_cache(build=build), "a", "b", "c") == (3, 0)


def test_ctrl_c_does_not_wait_for_the_compiler():
    released, finished = threading.Event(), threading.Event()

    def build(source):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        released.wait(10)
        finished.set()
        raise RuntimeError("abandoned")

    with pytest.raises(KeyboardInterrupt):
        toy_cache(build=build).fetch(["a"])
    assert not finished.is_set()
    released.set()


@pytest.mark.slow
def test_ctrl_c_is_tested_in_a_background_job_too():
    """A shell starts one with SIGINT ignored."""
    tests = [sys.executable, "-m", "pytest", f"{__file__}::test_ctrl_c_does_not_wait_for_the_compiler"]
    job = subprocess.run(["sh", "-c", 'trap "" INT; exec "$@"', "sh", *tests], capture_output=True, text=True)
    assert "1 passed" in job.stdout, job.stdout


def test_only_the_kernels_used_last_stay_in_memory_and_helpers_always_do(monkeypatch):
    monkeypatch.setattr(cache, "MOST_LOADED", 2)
    loads = []
    kernels = KernelCache(str, str.encode, lambda binary: loads.append(binary.decode()) or binary)
    for sources in ("a", "b", "a", "c", "a", "b", "defg"):
        assert kernels.fetch(sources, ["helper"]) == [x.encode() for x in (*sources, "helper")]
    assert loads == ["a", "helper", *"bcbdefg"]


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:10], lambda data: data[:-1], lambda data: data[:-1] + b"?"],
    ids=["empty", "short", "truncated", "altered"],
)
def test_a_damaged_entry_is_rebuilt(folder, damage):
    fetch(toy_cache(), "source")
    (path,) = entries(folder)
    path.write_bytes(damage(path.read_bytes()))
    assert [fetch(toy_cache(), "source") for _ in range(2)] == [(1, 0), (0, 1)]


def test_truncation_cannot_reach_loaded_code(folder):
    device = CpuDevice()
    check_scale(device)
    for path in entries(folder):
        os.truncate(path, 100)
    check_scale(device)
    check_scale(CpuDevice())


def test_everything_is_private(folder):
    fetch(toy_cache(), "a")
    assert {stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.rglob("*"))} == {0o700, 0o600}


@pytest.mark.parametrize("mode", [0o777, 0o770, 0o1777], ids=oct)
def test_a_folder_that_others_can_write_to_is_refused(folder, mode):
    folder.mkdir()
    folder.chmod(mode)
    with pytest.raises(TensorcError, match=r"other users can write to it.*TENSORC_CACHE_DIR"):
        fetch(toy_cache(), "a")
    assert entries(folder) == []


def test_an_entry_that_others_can_write_to_is_not_loaded(folder):
    fetch(toy_cache(), "a")
    entries(folder)[0].chmod(0o666)
    assert fetch(toy_cache(), "a") == (1, 0)


def test_a_read_only_folder_is_still_read(folder):
    fetch(toy_cache(), "a")
    for path in (folder, *folder.iterdir()):
        path.chmod(0o500)
    assert fetch(toy_cache(), "a", "b") == (1, 1)


def test_a_folder_that_cannot_be_made_loses_only_time(folder, monkeypatch):
    folder.touch()
    monkeypatch.setenv("TENSORC_CACHE_DIR", str(folder / "inside a file"))
    assert [fetch(toy_cache(), "a") for _ in range(2)] == [(1, 0), (1, 0)]


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EROFS], ids=errno.errorcode.get)
def test_a_failed_write_leaves_nothing_behind(folder, monkeypatch, number):
    def refuse(*paths):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(os, "replace", refuse)
    assert fetch(toy_cache(), "a") == (1, 0)
    assert entries(folder) == []


def test_the_size_is_bounded_and_entries_in_use_stay(folder, monkeypatch):
    monkeypatch.setattr(cache, "SIZE_LIMIT", 64_000)
    fetch(toy_cache(), "favourite")
    for number in range(200):
        for path in entries(folder):
            os.utime(path, (0, path.stat().st_mtime - 1))
        assert fetch(toy_cache(), "favourite") == (0, 1)
        fetch(toy_cache(), f"{number:x>1000}")
    assert 32_000 < sum(path.stat().st_size for path in entries(folder)) <= 64_000


@pytest.mark.slow
def test_eight_processes_fill_it_at_once(folder):
    code = """
from tensorc.runtime.cache import KernelCache
sources = [f"{number:x>20000}" for number in range(100)]
kernels = KernelCache(lambda: "toy", lambda source: source.upper().encode(), bytes.decode)
assert [kernels.fetch([source])[0] for source in sources] == [source.upper() for source in sources]
"""
    for process in [start_python(code) for _ in range(8)]:
        output_of(process)
    assert len(entries(folder)) == 100
    assert fetch(toy_cache(), *(f"{number:x>20000}" for number in range(100))) == (0, 100)


def test_a_kill_in_mid_write_loses_only_time(folder, monkeypatch):
    """Past its limit on a file's size, the system kills the writer."""
    code = """
import resource, signal
from tensorc.runtime.cache import KernelCache
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
KernelCache(lambda: "toy", lambda source: source.upper().encode(), bytes.decode).fetch(["a" * 20000])
"""
    with start_python(code) as process:
        assert process.wait(60) == -signal.SIGXFSZ
    assert [path.stat().st_size for path in entries(folder)] == [5000]
    monkeypatch.setattr(cache, "SIZE_LIMIT", 16 * 21_000)
    assert [fetch(toy_cache(), "a" * 20000) for _ in range(2)] == [(1, 0), (0, 1)]
    assert len(entries(folder)) == 1


def test_a_disk_that_fills_in_mid_write_loses_only_time(folder):
    code = """
import resource
from tensorc.runtime.cache import KernelCache
resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
print(len(KernelCache(lambda: "toy", lambda source: source.upper().encode(), bytes.decode).fetch(["a" * 20000])[0]))
"""
    assert (output_of(start_python(code)), entries(folder)) == ("20000", [])


def test_an_entry_under_another_name_is_not_loaded(folder):
    fetch(toy_cache(), "a", "b")
    first, second = entries(folder)
    second.write_bytes(first.read_bytes())
    assert fetch(toy_cache(), "a", "b") == (1, 1)


def test_another_processor_has_its_own_entries(monkeypatch):
    identities = {toolchain.identity()}
    for name, other in {"features": frozenset({"sse2"}), "processor": {"model name": "another"}}.items():
        monkeypatch.setattr(toolchain, name, lambda other=other: other)
        identities.add(toolchain.identity())
    assert len(identities) == 3
