"""Runs a test in a process of its own, under caps on time and memory, so that a hang or a crash fails it alone."""

import functools
import inspect
import os
import subprocess
import sys

from numpy_answers import FACTOR

SECONDS = 120 * FACTOR
_PROGRAM = """
import faulthandler, resource
faulthandler.enable()
faulthandler.dump_traceback_later({seconds}, exit=True)
if {cap}:
    resource.setrlimit(resource.RLIMIT_DATA, ({cap}, resource.getrlimit(resource.RLIMIT_DATA)[1]))
import inspect, {module}
inspect.unwrap({module}.{name})(**{arguments!r})
"""


def run_alone(function, arguments, cap=5 << 30, **environment):
    """Call a module's function with these plain values. The one called `device` is the default device there."""
    device = arguments.get("device", "cpu")
    code = _PROGRAM.format(
        seconds=SECONDS,
        cap=cap * (device != "cuda"),  # NVIDIA's driver maps far more than it uses
        module=function.__module__,
        name=function.__name__,
        arguments=arguments,
    )
    settings = {"PYTHONPATH": os.pathsep.join(sys.path), "TENSORC_DEVICE": device, "OPENBLAS_NUM_THREADS": "1"}
    settings["PYTHONDONTWRITEBYTECODE"] = ""  # or each process may compile the package again
    return subprocess.run(
        [sys.executable, "-c", code],
        env={**os.environ, **settings, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=SECONDS + 30,
    )


def isolated(test):
    """The test, in a process of its own."""

    @functools.wraps(test)
    def run(**arguments):
        done = run_alone(test, {name: arguments[name] for name in inspect.signature(test).parameters})
        assert done.returncode == 0, done.stdout

    return run
