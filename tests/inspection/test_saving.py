"""A saved program gives tensorc's answers without tensorc, and saving loses nothing of the user's."""

import hashlib
import json
import math
import platform
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from saved_programs import HOSTILE, read_manifest, run_in_c, run_in_opencl

import tensorc as tc

RNG = np.random.default_rng(0)
X = RNG.standard_normal((9, 40)).astype(np.float32)
W = RNG.standard_normal((40, 24)).astype(np.float32)


def small(target="c"):
    return tc.compile(tc.asarray(X) + 1, target=target)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_two_programs_link_into_one_written_by_hand(tmp_path):
    x = np.zeros(3, np.float32)
    tc.compile(lambda x, scale: x * scale + 1, x, 0.5).save(tmp_path / "a", "affine")
    tc.compile(lambda x, scale: x * scale + 2, x, 0.5).save(tmp_path / "b", "other")
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "a/program.h"
        #include "b/program.h"
        int main(void) {
          float x[3] = {1, 2, 3}, y[3], z[3];
          if (affine_run(x, 10, y) != TENSORC_OK || other_run(y, -1, z) != TENSORC_OK) return 1;
          printf("%g %g %g", z[0], z[1], z[2]);
        }""")
    subprocess.run(["cc", "main.c", "a/program.c", "b/program.c", "-lm"], cwd=tmp_path, check=True)
    assert subprocess.check_output([tmp_path / "a.out"], env={}) == b"-9 -19 -29"


@pytest.mark.parametrize("command", [("gcc", "-O2", "-fopenmp"), ("clang", "-O1")], ids=lambda words: words[0])
def test_a_jitted_function_takes_new_arrays_and_numbers(command, tmp_path):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    weights = tc.asarray(W)

    @tc.jit
    def layer(x, rate, z):
        return {"p": tc.nn.softmax(x @ weights), "mixed": x * (1 - rate / 3) + x * x, "turned": x[0] * z, "same": x}

    manifest = read_manifest(tc.compile(layer, tc.zeros(X.shape, dtype=tc.float32), 0.5, 1j).save(tmp_path))
    assert [x["name"] for x in manifest["inputs"] + manifest["numbers"]] == [
        "in_x",
        "in_rate",
        "in_z_real",
        "in_z_imag",
    ]
    assert (manifest["entry"], manifest["outputs"][0]["name"]) == ("layer_run", "out_p")
    status, (p, mixed, turned, same) = run_in_c(tmp_path, [X], [0.7, 2.0, -3.0], command)
    scores = np.exp(X.astype(float) @ W)
    assert status == 0
    np.testing.assert_allclose(p, scores / scores.sum(1, keepdims=True), atol=1e-5)
    np.testing.assert_array_equal(mixed, X * (1 - 0.7 / 3) + X * X)  # nothing became a multiply-add
    np.testing.assert_allclose(turned, X[0] * (2 - 3j), rtol=1e-6)
    np.testing.assert_array_equal(same, X)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_a_processor_with_narrower_vectors_builds_it_and_gives_the_same_bits(compiler, tmp_path):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")

    def function(x, w):
        return tc.nn.softmax(x @ w), tc.cumsum(tc.sin(x.astype(tc.float64)), axis=1), x[:, :3] * x[0, :3]

    tc.compile(function, X, W, target="c").save(tmp_path)
    status, outputs = run_in_c(tmp_path, [X, W], command=(compiler, "-O1", "-mno-avx"))
    assert status == 0
    for got, expected in zip(outputs, function(tc.asarray(X, device="cpu"), tc.asarray(W, device="cpu")), strict=True):
        np.testing.assert_array_equal(got, expected)


def loops(xp, a, b, steps):
    """States that change places, are updated in place, and end an inner loop by their values."""

    def halved(n):
        if xp is tc:
            return tc.while_loop(lambda n: n > 3, lambda n: n / 2, n)
        return halved(n / 2) if n > 3 else n

    def body(i, state):
        a, b, c = state
        c = c.copy()
        c[i] = halved(xp.sum(a * a))
        return b, a * 0.5 + xp.roll(b, 1), c

    state = a, b, xp.zeros(8, dtype=a.dtype)
    if xp is tc:
        return tc.fori_loop(0, steps, body, state)
    for i in range(steps):
        state = body(i, state)
    return state


@pytest.mark.parametrize("disabled", [[], ["resident_loops"]], ids=["resident", "replayed"])
def test_loops_run_for_the_steps_that_a_call_asks_for(disabled, tmp_path):
    with tc.options(disable=disabled):
        tc.compile(lambda *args: loops(tc, *args), X[0], X[1], 2).save(tmp_path)
    assert any(step["do"] == "loop" for step in read_manifest(tmp_path)["steps"]) == bool(disabled)
    status, outputs = run_in_c(tmp_path, [X[2], X[3]], [7])
    assert status == 0
    for got, expected in zip(outputs, loops(np, X[2], X[3], 7), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-5)


def test_the_manifest_is_enough_to_run_opencl(tmp_path):
    if "opencl" not in tc.devices():
        pytest.skip("no opencl device starts on this machine")
    shift = tc.asarray(X[4])

    def function(a, b, steps):
        return tc.fori_loop(0, steps, lambda i, s: (s[1], s[0] * 0.5 + shift + i), (a, b))

    with tc.options(disable=["resident_loops"]):
        tc.compile(function, X[0], X[1], 2, target="opencl").save(tmp_path)
    a, b = X[2:4]
    got = run_in_opencl(tmp_path, [a, b], {"in_steps": 5}, tc.asarray(0, device="opencl").device._device)
    for i in range(5):
        a, b = b, a * 0.5 + X[4] + i
    np.testing.assert_array_equal(got, [a, b])


def keys_of(entry):
    """Each key at any depth, as a path, with the kind of step that has it."""
    if isinstance(entry, list):
        return {path for each in entry for path in keys_of(each)}
    items = entry.items() if isinstance(entry, dict) else ()
    return {(entry.get("do"), key, *path) for key, value in items for path in {(), *keys_of(value)}}


def test_a_manifest_of_the_first_release_is_still_valid(tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("version1"), tmp_path / "saved")
    old, shift = read_manifest(folder), tc.asarray(np.arange(40, dtype=np.float32))

    def drift(a, b, steps):
        return tc.fori_loop(0, steps, lambda i, s: (s[1], s[0] * 0.5 + shift + i), (a, b))

    if "opencl" in tc.devices():
        got = run_in_opencl(folder, list(X[:2]), {"in_steps": 2}, tc.asarray(0, device="opencl").device._device)
        np.testing.assert_array_equal(got, [X[0] * 0.5 + shift, X[1] * 0.5 + shift + 1])
    with tc.options(disable=["resident_loops"]):
        new = read_manifest(tc.compile(drift, X[0], X[1], 2, target="opencl").save(folder))
    assert keys_of(old) <= keys_of(new)
    assert all(old[key] == new[key] for key in ("format", "version", "inputs", "numbers", "constants", "outputs"))


def test_tensors_are_inputs_in_the_order_that_they_were_made(tmp_path):
    positions, x = tc.asarray([3, -1]), tc.asarray(X[0])
    taken = x[positions]
    program = tc.compile(taken, taken, x[:0] + 1)
    assert [tensor.tolist() for tensor in program.inputs.values()] == [[3, -1], X[0].tolist()]
    program.save(tmp_path)
    status, outputs = run_in_c(tmp_path, [np.array([5, -2]), X[1]])
    assert (status, [x.tolist() for x in outputs]) == (0, [X[1, [5, -2]].tolist()] * 2 + [[]])
    assert run_in_c(tmp_path, [np.array([5, 40]), X[1]])[0] == 2


def test_large_weights_stay_out_of_the_source(tmp_path):
    weights = RNG.standard_normal(300_000).astype(np.float32)
    tc.compile(lambda x: x * tc.asarray(weights), np.zeros(1, np.float32)).save(tmp_path)
    assert (tmp_path / "program.c").stat().st_size < 20_000
    np.testing.assert_array_equal(run_in_c(tmp_path, [np.float32([3])])[1][0], weights * 3)


def test_numbers_that_c_cannot_follow_are_fixed_or_checked(tmp_path):
    def function(x, rows, decay, gain):
        return x[:rows] * math.exp(decay) + decay + (gain if gain > 0 else 0)

    manifest = read_manifest(tc.compile(function, X, 2, 0.25, 1.0).save(tmp_path))
    assert [number["fixed"] for number in manifest["numbers"]] == [True, True, False]
    assert '"decay" is fixed at 0.25' in (tmp_path / "program.h").read_text()
    np.testing.assert_array_equal(run_in_c(tmp_path, [X], [4.0])[1][0], function(X, 2, 0.25, 4.0))
    assert run_in_c(tmp_path, [X], [-4.0])[0] == 3


def test_names_stay_text(tmp_path):
    names = {"tc": tc}
    exec(
        compile("def f(int, tree): return {key: int * x for key, x in tree.items()}", HOSTILE[:-3] + "\\", "exec"),
        names,
    )
    names["f"].__name__ = HOSTILE
    folder = tc.compile(names["f"], X[0], {HOSTILE: X[1], "a.b": X[2], "a b": X[3]}).save(tmp_path / "deep" / "er")
    assert sorted(path.name for path in tmp_path.rglob("*.*")) == ["manifest.json", "program.c", "program.h"]
    assert read_manifest(folder)["name"] == HOSTILE
    np.testing.assert_array_equal(run_in_c(folder, X[:4])[1], X[0] * X[1:4])


def test_cuda_launches_have_their_tensor_maps(tmp_path):
    a = tc.asarray(np.ones((512, 512), np.float16))
    program = tc.compile(a @ a, target="cuda:sm_90")
    manifest = read_manifest(program.save(tmp_path))
    (launch,) = manifest["steps"]
    assert (manifest["format"], manifest["version"], manifest["target"]) == ("tensorc.program", 1, "cuda:sm_90")
    assert (tmp_path / "program.cu").read_text() == program.source
    assert {(each["dtype"], each["extents"][0]) for each in launch["tensor_maps"]} == {("float16", 512)}


def test_saving_again_replaces_only_its_own_files(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    small().save(tmp_path)
    tc.compile(tc.exp(tc.asarray(X))).save(tmp_path)
    assert "exp_map" in (tmp_path / "program.c").read_text()
    (tmp_path / "program.h").write_text("edited")
    small("opencl").save(tmp_path)
    assert sorted(contents(tmp_path)) == ["manifest.json", "notes.txt", "program.cl", "program.h"]


@pytest.mark.parametrize("name", ["manifest.json", "program.c", "program.h"])
@pytest.mark.parametrize("is_edited", [False, True])
def test_a_file_in_the_way_stops_it_and_nothing_changes(name, is_edited, tmp_path):
    if is_edited:
        small().save(tmp_path)
    (tmp_path / name).write_text('{"files": 1}')
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match=name):
        small().save(tmp_path)
    assert contents(tmp_path) == before


def test_it_reaches_nothing_outside_its_folder(tmp_path):
    folder, outside = small().save(tmp_path / "saved"), tmp_path / "program.c"
    shutil.copy(folder / "program.c", outside)
    manifest = read_manifest(folder)
    manifest["files"]["../program.c"] = manifest["files"]["program.c"]
    del manifest["checksum"]
    manifest["checksum"] = hashlib.sha256((json.dumps(manifest, indent=2) + "\n").encode()).hexdigest()
    (folder / "manifest.json").write_text(json.dumps(manifest))
    small().save(folder)
    (folder / "program.c").unlink()
    (folder / "program.c").symlink_to(outside)
    with pytest.raises(FileExistsError):
        small().save(folder)
    with pytest.raises(NotADirectoryError):
        small().save(outside)
    assert "add_map" in outside.read_text()


def test_an_edited_manifest_is_kept(tmp_path):
    manifest = read_manifest(small().save(tmp_path)) | {"mine": 1}
    (tmp_path / "manifest.json").write_text(json.dumps(manifest, indent=2) + "\n")
    with pytest.raises(FileExistsError, match="manifest"):
        small().save(tmp_path)
    assert read_manifest(tmp_path) == manifest


def test_a_seed_stays_an_argument(tmp_path):
    def draw(seed, step):
        return tc.random.bits(tc.random.fold_in(tc.random.key(seed), step), 4)

    tc.compile(draw, 0, 1, target="c").save(tmp_path)
    for numbers in ([2**40 + 3, 7], [-5, 2**62]):
        np.testing.assert_array_equal(run_in_c(tmp_path, [], numbers)[1][0], draw(*numbers))


def test_an_int_that_does_not_fit_is_refused(tmp_path):
    x = np.int8([1, 2])
    tc.compile(lambda x, k: x + k, x, 3, target="c").save(tmp_path)
    assert [run_in_c(tmp_path, [x], [k])[0] for k in (-128, 128)] == [0, 3]


def test_a_custom_kernel_is_saved_with_its_rows_numbers_and_zeros(tmp_path):
    total = tc.custom_kernel(
        like=lambda x, a: x[0], c="for (long j = 0; j < x_size; j++) *out += a * x[j];", zeroed=True
    )
    tc.compile(tc.vmap(total, (0, None)), X, 0.5, target="c").save(tmp_path)
    _, (found,) = run_in_c(tmp_path, [X], [2.0])
    np.testing.assert_allclose(found, 2 * X.sum(1), atol=1e-5)
