"""The examples of passes, and the plug-in package, which is really installed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tensorc as tc
from examples import force_fusion, merge_products, new_primitive, own_kernel, slow_lookups, stable_logarithm

PLUGIN = Path(__file__).parents[2] / "examples" / "plugin"
USER = """
import sys, warnings
import numpy as np
import tensorc as tc

assert "tensorc_stable" not in sys.modules and "importlib.metadata" not in sys.modules
x = tc.asarray([[1e-20, 1000.0], [-np.inf, -np.inf]])
with warnings.catch_warnings(record=True) as heard:
    warnings.simplefilter("always")
    small, large = tc.realize(tc.exp(x) - 1, tc.log(tc.sum(tc.exp(x), axis=1)))
    with tc.options(disable="expm1"):
        assert tc.compile(tc.exp(x) - 1).applied.count("expm1") == 0
assert small.numpy()[0, 0] == 1e-20 and large.tolist() == [1000, -np.inf]
print(*[each.message for each in heard], sep="\\n")

assert "other_renderers" not in sys.modules
assert tc.source(x * x, target="twin") == tc.source(x * x, target="c")
assert tc.ones(2, device="twin").device == "cpu"
for attempt in (lambda: tc.source(x * x, target="cracked"), lambda: tc.source(x * x, target="typo")):
    try:
        attempt()
    except (tc.DeviceError, ValueError) as error:
        print(error)
"""
OTHER_ENTRY_POINTS = """
[tensorc.suggesters]
absent = no_such_module:rule
number = math:pi
[tensorc.renderers]
twin = other_renderers:Twin
cracked = other_renderers:missing
"""
OTHER_RENDERERS = """
from tensorc.renderers.c import renderer

class Twin(type(renderer)):
    def target(self, name):
        return renderer.target("c")
"""


def test_the_stability_rule_gives_the_exact_column(capsys):
    stable_logarithm.main([])
    _, plain, stable, exact = np.loadtxt(capsys.readouterr().out.splitlines()[1:]).T
    np.testing.assert_allclose(stable, exact, rtol=1e-6)
    assert plain[-1] == 0 < exact[-1]


def test_the_own_kernel_takes_the_place_of_the_norm(capsys):
    own_kernel.main([])
    written, swapped, difference = capsys.readouterr().out.splitlines()
    assert "rms_norm_custom" in swapped and "custom" not in written and float(difference.split()[-1]) < 1e-5


def test_merged_products_take_fewer_kernels(capsys):
    merge_products.main([])
    rows = np.array([line.split()[-2:] for line in capsys.readouterr().out.splitlines()[1:]], float)
    assert rows[0, 0] - 2 == rows[1, 0] == rows[2, 0] and rows[:, 1].max() < 1e-5


def test_a_forced_fusion_leaves_one_kernel(capsys):
    force_fusion.main([])
    written, fused, change = capsys.readouterr().out.splitlines()
    assert (written.count(","), fused.count(",")) == (1, 0) and float(change.split()[-1]) < 1e-4


def test_a_new_primitive_is_trained_through_and_spelled(capsys):
    new_primitive.main(["--device", "reference"])
    printed = capsys.readouterr().out
    assert "[-1.5, -0.25, 0.5, 1.25]" in printed and "fminf(fmaxf(rintf(x / step)" in printed


def test_only_lookups_are_shared_among_threads(capsys):
    slow_lookups.main(["--megabytes", "1"])
    assert "speed-up" in capsys.readouterr().out
    x = tc.asarray(np.arange(5000))
    with tc.options(suggesters=[slow_lookups.SlowLookups()]):
        assert [tc.compile(y).kernels[0].schedule.grain for y in (x[x], x + x)] == [1024, 0]
    with pytest.raises(SystemExit):
        slow_lookups.main(["--megabytes", "0"])


def test_installed_plug_ins_are_found_late_and_broken_ones_are_named(tmp_path):
    site, source = tmp_path / "site", shutil.copytree(PLUGIN, tmp_path / "source")
    install = ["install", "--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--target", site, source]
    subprocess.run([sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", *install], check=True)
    (other := site / "other-1.0.dist-info").mkdir()
    (other / "METADATA").write_text("Metadata-Version: 2.1\nName: other\nVersion: 1.0\n")
    (other / "entry_points.txt").write_text(OTHER_ENTRY_POINTS)
    (site / "other_renderers.py").write_text(OTHER_RENDERERS)

    environment = os.environ | {"TENSORC_DEVICE": "cpu"}
    result = subprocess.run([sys.executable, "-c", USER], cwd=site, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    absent, number, cracked, typo = result.stdout.splitlines()
    assert "'absent' (no_such_module:rule) of the package other" in absent and "ModuleNotFoundError" in absent
    assert "'number'" in number and "not a tc.Suggester" in number
    assert "'cracked' (other_renderers:missing)" in cracked
    assert "unknown target 'typo'" in typo and "twin" in typo
