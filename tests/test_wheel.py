"""The wheel holds the three folders under one import name, and runs outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FOLDERS = {"tensorc": "tensorc", "suggesters": "tensorc/suggesters", "renderers": "tensorc/renderers"}
PIP = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", "--no-cache-dir")
USER = """
import renderers, suggesters
import tensorc as tc
from tensorc.cli import main

assert main(["demo"]) == 0 and renderers.MINE and suggesters.MINE
a = tc.ones((64, 64), dtype=tc.float16)
assert "wmma" in tc.source(a @ a, target="cuda:sm_80") and "@compute" in tc.source(a + a, target="wgsl")
print(*tc.__path__)
"""


def files(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Where the wheel is installed. It is built from a copy, since setuptools leaves files beside the source."""
    source, site = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("site")
    for name in FOLDERS:
        shutil.copytree(ROOT / name, source / name)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    offline = ["--no-index", "--no-deps", "--no-build-isolation"]
    subprocess.run([*PIP, "install", *offline, "--no-compile", "--target", site, source], check=True)
    return site


def test_every_file_is_there_under_one_import_name(site):
    wanted = {place / path for name, place in FOLDERS.items() for path in files(ROOT / name)}
    found = {path for path in files(site) if not path.parts[0].endswith(".dist-info")}
    assert found == wanted | {Path("bin/tensorc")} and Path("tensorc/py.typed") in found


def test_the_demo_runs_beside_modules_that_are_named_like_our_folders(site, tmp_path):
    for name in ("suggesters", "renderers"):
        (tmp_path / f"{name}.py").write_text("MINE = True")
    libraries = [path for path in sys.path if not Path(path).resolve().is_relative_to(ROOT.resolve())]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(site), *libraries]), "TENSORC_DEVICE": "cpu"}
    result = subprocess.run([sys.executable, "-c", USER], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.splitlines()[-1] == str(site / "tensorc")
