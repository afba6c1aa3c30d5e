"""With only the names that Python has on Windows, everything works but the kernels of "cpu"."""

import subprocess
import sys

SCRIPT = """
import ctypes, os, pathlib, signal, sys, threading, time, types
import asyncio, jinja2, numpy, platformdirs, subprocess, sysconfig, tempfile, uuid  # they know the real system
sysconfig.get_paths()

for name in "register_at_fork fork geteuid getuid sysconf sched_getaffinity sched_yield chown fchmod uname".split():
    vars(os).pop(name, None)
for name in "SIGURG SIGPIPE SIGKILL SIGALRM pthread_kill pthread_sigmask".split():
    vars(signal).pop(name, None)
sys.modules.update(dict.fromkeys(["fcntl", "resource", "pwd", "grp", "termios"]))
sys.platform, os.kill = "win32", lambda *arguments: os._exit(2)
threading.RLock = type("RLock", (threading._PyRLock,), {"_at_fork_reinit": property()})
kernel32 = types.SimpleNamespace(GlobalMemoryStatusEx=lambda status: status.__setitem__(1, 3 << 30))
ctypes.windll = types.SimpleNamespace(kernel32=kernel32)

import tensorc as tc
import tensorc.distributed, tensorc.pbit
from tensorc import files, rendering

x = tc.asarray([1, 2], tc.float32)
assert x.device.memory_bytes == 3 << 30 and tc.asarray([1], device="auto").tolist() == [1]
assert all("exp" in tc.source(tc.exp(x), target=target) for target in ("c", "opencl", "cuda:sm_90", "wgsl"))
assert tc.jit(lambda x: x @ x)(x.to_device("reference")).item() == 5
try:
    tc.exp(x).numpy()
except tc.CompileError as error:
    print(error)

folder = pathlib.Path(os.environ["TENSORC_CACHE_DIR"])
folder.chmod(0o777)  # as Windows describes every folder
for _ in range(2):
    assert rendering.KernelCache(str, str.encode, bytes.decode).fetch(["a"]) == ["a"]
    files.write_atomically(folder / "saved", b"text")
assert tc.stats().cache_hits == 1

try:
    rendering.Buffer(x.device, 0, 0, None, lambda memory: signal.raise_signal(signal.SIGINT))
    for _ in range(1000):
        time.sleep(0.01)
except KeyboardInterrupt:
    print("Ctrl-C is heard in a finaliser")
"""


def test_on_windows_only_the_cpus_kernels_are_missing(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORC_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("TENSORC_DEVICE", raising=False)
    result = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "Use WSL" in result.stdout and "Ctrl-C is heard" in result.stdout
