"""The report is one page that needs nothing else, and a browser shows it as it is meant."""

import html
import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from saved_programs import HOSTILE

import tensorc as tc

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
PROBE = """<iframe src="softmax.html" width="1200"></iframe><iframe src="encoder.html" width="1200"></iframe>
<script>
function overlap(a, b) { return a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom; }
function look(page) {
  const all = (selector, root = page) => [...root.querySelectorAll(selector)];
  all("details").forEach(each => each.open = true);
  const boxes = all("rect", all(".graph").at(-1)).map(each => each.getBoundingClientRect());
  const [labels, points] = [".label", "circle"].map(kind => all(kind).map(each => each.getBoundingClientRect()));
  return {
    text: page.body.innerText,
    foreign: all("script, img, link, iframe, [src], [onerror]").length,
    deadLinks: all("a").filter(each => !page.getElementById(each.getAttribute("href").slice(1))).length,
    isTooWide: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    drawings: all(".graph").length,
    nodes: boxes.length,
    smallest: Math.min(...boxes.map(box => box.height)),
    overlaps: boxes.filter((box, place) => boxes.slice(0, place).some(other => overlap(box, other))).length,
    spills: all("text", all(".graph").at(-1)).filter(each => each.getBBox().x + each.getBBox().width > 112).length,
    colours: new Set(all("pre span").slice(0, 500).map(each => getComputedStyle(each).color)).size,
    labels: labels.length,
    clashes: labels.filter((box, place) => [...labels.slice(0, place), ...points].some(x => overlap(box, x))).length,
    measured: all("circle.measured").length,
    modelled: all("circle.modelled").length,
  };
}
onload = () => document.body.textContent = JSON.stringify([0, 1].map(place => look(frames[place].document)));
</script>"""


def ones(*shape):
    return tc.asarray(np.ones(shape, np.float32))


def encoder(x):
    """As many nodes as a small BERT has."""
    for _ in range(7):
        heads = [
            tc.permute_dims(tc.reshape(x @ ones(64, 64).T + ones(64), (2, 16, 4, 16)), (0, 2, 1, 3)) for _ in "qkv"
        ]
        attended = tc.reshape(tc.permute_dims(tc.nn.attention(*heads), (0, 2, 1, 3)), x.shape)
        x = tc.nn.layer_norm(x + attended @ ones(64, 64).T + ones(64), ones(64), ones(64))
        x = tc.nn.layer_norm(x + tc.nn.gelu(x @ ones(256, 64).T + ones(256)) @ ones(64, 256).T, ones(64), ones(64))
    return x


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder, names = tmp_path_factory.mktemp("reports"), {"tc": tc}
    exec(compile("def f(x): return tc.nn.softmax(tc.log(1 + x))", "<b>\n&.py", "exec"), names)
    names["f"].__name__ = HOSTILE
    tc.register_suggester(tc.rewrite(lambda x: tc.log(1 + x), lambda x: tc.log1p(x), name=HOSTILE))
    try:
        tc.compile(names["f"], np.ones((64, 100), np.float32)).report(folder / "softmax.html")
    finally:
        tc.unregister_suggester(HOSTILE)
    tc.compile(encoder(ones(2, 16, 64)), target="cuda:sm_80").report(folder / "encoder.html", measure=False)
    return folder


def test_a_page_is_small_and_names_nothing_outside_itself(pages):
    for page in pages.glob("[se]*.html"):
        text = page.read_text()
        assert len(text) < 2_000_000
        assert not re.search(r'<script|<img|<link|<b>\\n|url\(|@import|https?:|href="[^#]', text)


@pytest.mark.skipif(BROWSER is None, reason="Chromium is not installed")
def test_in_a_browser(pages):
    (pages / "probe.html").write_text(PROBE)
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--dump-dom"]
    flags += ["--allow-file-access-from-files", f"--user-data-dir={pages / 'profile'}"]
    shown = subprocess.run([BROWSER, *flags, (pages / "probe.html").as_uri()], capture_output=True, timeout=120)
    softmax, large = json.loads(html.unescape(re.search("<body>(.*)</body>", shown.stdout.decode(), re.DOTALL)[1]))
    for page in (softmax, large):
        assert [page[fault] for fault in ("foreign", "deadLinks", "isTooWide", "overlaps", "spills", "clashes")] == [
            0
        ] * 6
        assert page["smallest"] >= 30 and page["colours"] >= 4
        assert all(word in page["text"] for word in ("taken", "rejected", "Before", "After", "loop_fusion"))
    assert (softmax["drawings"], softmax["measured"]) == (6, 1)
    assert "</script><img src=x onerror=alert(1)>" in softmax["text"] and "<b>\\n&.py:1" in softmax["text"]
    assert large["nodes"] > 700 and 5 < large["modelled"] < 20 and large["labels"] > 5 and not large["measured"]


def test_each_device_measures_loops_on_their_own_inputs(device, tmp_path):
    """On zeros this loop would never end."""
    y = tc.while_loop(lambda x: x < 100, lambda x: x * 2, ones())
    before = tc.stats()
    text = tc.compile(y).report(tmp_path / "new" / "loop.html").read_text()
    assert f"Measured on {'cpu' if device == 'reference' else device}" in text
    assert tc.stats() == before


def test_the_roofs_are_those_of_the_threads_in_use(monkeypatch, tmp_path):
    program, roofs = tc.compile(tc.exp(ones(1000)), target="c"), []
    for threads in (1, 4):
        monkeypatch.setattr(tc.asarray(0, device="cpu").device, "threads", threads)
        text = program.report(tmp_path / "page.html", measure=False).read_text()
        assert f"rates for {threads} thread" in text
        roofs.append([float(x) for x in re.findall(r">(?:arithmetic|memory), ([\d.]+) G", text)])
    assert len(roofs[0]) == 2 and roofs[1] == [4 * x for x in roofs[0]]


def test_an_update_is_measured_in_place_on_a_copy(tmp_path):
    def count(table, value):
        table[3] += value

    table = tc.asarray(np.zeros((4096, 8), np.float32), device="cpu")
    text = tc.compile(count, table, 1.0).report(tmp_path / "page.html").read_text()
    assert "Measured on cpu" in text and "copy_map" not in text and not table.any()


def test_without_the_device_it_says_why_there_are_no_times(tmp_path):
    text = tc.compile(ones(4) + 1, target="cuda:sm_70").report(tmp_path / "page.html").read_text()
    assert "Nothing was measured" in text and 'class="modelled"' in text


def test_a_program_without_kernels_has_a_page_and_a_folder_is_no_page(tmp_path):
    program = tc.compile(ones(4))
    assert "0 kernels" in program.report(tmp_path / "page.html").read_text()
    with pytest.raises(IsADirectoryError):
        program.report(tmp_path)
