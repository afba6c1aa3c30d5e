"""`import tensorc` loads nothing slow, and starts no device."""

import subprocess
import sys

SCRIPT = """
import sys
import tensorc as tc
from tensorc.runtime import devices

late = ("tensorc.renderers", "jinja2", "platformdirs", "subprocess", "ml_dtypes", "cuda", "pycuda", "pyopencl", "torch")
loaded = [name for name in sys.modules if f"{name}.".startswith(tuple(f"{each}." for each in late))]
assert not loaded, loaded
assert set(devices._started.values()) == {devices.REFERENCE}

x = tc.asarray([1.0, 2.0], tc.float16, device="reference")
assert (x * x + 1).tolist() == [2, 5] and tc.source(x * x) and "ml_dtypes" not in sys.modules
assert x.astype("bfloat16").numpy().dtype == sys.modules["ml_dtypes"].bfloat16 == tc.bfloat16
"""


def test_importing_loads_no_compiler_driver_or_slow_library():
    result = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
