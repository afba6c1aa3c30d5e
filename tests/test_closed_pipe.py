"""The command can be piped into one that stops reading."""

import os
import subprocess
import sys


def test_it_ends_without_a_message():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as closed:
        result = subprocess.run([sys.executable, "-m", "tensorc", "cache"], stdout=closed, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (141, b"")
