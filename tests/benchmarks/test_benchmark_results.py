"""What the benchmarks make of their times, which are made up here."""

import pytest

from benchmarks import compare, draw, limits, report, results, sweep, timing
from benchmarks.cases import Case
from benchmarks.results import Cell, Row, Run


def row(name="chain", size=(1000,), **seconds):
    return Row(Case(name, "float32", size), {library: Cell(times) for library, times in seconds.items()})


def test_a_ratio_is_of_medians_and_against_the_fastest_peer():
    found = row(tensorc=[1, 2, 2, 3, 50], numpy=[8], numba=[6])
    assert (found.fastest, found.ratio(), found.ratio("numpy")) == ("numba", 3, 4)
    assert (found.cells["tensorc"].spread, found.cells["numpy"].spread) == (0.25, None)


def test_a_lead_is_shown_with_and_without_the_peers_page_faults():
    heat = row("heat", tensorc=[1], numpy=[9], numba=[8], **{"numpy+kept": [2], "numba+kept": [4]})
    life = row("life", tensorc=[1], numpy=[2], **{"numpy+kept": [0.5]})
    assert (heat.fastest, heat.ratio(), heat.ratio_as_installed) == ("numpy+kept", 2, 8)
    assert "mean of 1.00x (4.00x as installed). The least is life, 0.50x" in report.programs([heat, life])
    assert "| 2.00x | 8.00x |" in draw.section(Run("cpu", {}, rows=[heat]))


def test_rounds_alternate_in_order():
    order = []
    turns = {name: lambda calls, wake, name=name: order.append(name) or 0.01 for name in "ab"}
    assert timing.take_turns(turns, timing.Schedule(3, 0.03)) == {"a": [0.01] * 3, "b": [0.01] * 3}
    assert "".join(order[-6:]) == "abbaab"


def test_a_share_is_of_the_limit_that_binds():
    square, thin = row("product", (100, 100, 100), tensorc=[4.0]), row("product", (1, 100, 100), tensorc=[4.0])
    for each in (square, thin):
        limits.apply({"memory": 1e6, "float32": 1e6}, each)
    assert (square.bound, square.share) == ("arithmetic", 0.5)
    assert (thin.bound, thin.share) == ("memory", pytest.approx(4 * 10_300 / 1e6 / 4))


@pytest.mark.parametrize(
    ("after", "slower"), [([1.09, 1.1, 1.11], True), ([1.03, 1.04, 1.05], False), ([0.8, 1.1, 1.4], False)]
)
def test_a_slowdown_is_over_five_percent_and_beyond_the_noise(after, slower):
    assert compare.is_slower(row(tensorc=after, before=[0.99, 1, 1.01])) == slower


def test_a_bare_call_is_no_cliff():
    square, small = row(size=(1000,), tensorc=[1000.0]), row(size=(10,), tensorc=[50.0])
    assert sweep.is_cliff(small, square, bare_call=0) and not sweep.is_cliff(small, square, bare_call=40)


def test_the_page_shows_wins_and_losses_and_the_latest_of_each_row(tmp_path):
    first, second, page = tmp_path / "first.json", tmp_path / "second.json", tmp_path / "page.md"
    rows = [row(tensorc=[1], numpy=[9]), row("softmax", tensorc=[2], numpy=[1])]
    results.save(first, [Run("cpu", {"device": "a processor"}, rows=rows)])
    results.save(second, [Run("cpu", {"device": "a processor"}, rows=[row(tensorc=[1], numpy=[3])])])
    assert results.load(first)[0].rows == rows
    page.write_text("Before.\n<!-- cpu summary -->\n<!-- /cpu summary -->\n<!-- cpu -->\nold\n<!-- /cpu -->\nAfter.\n")
    draw.main([str(first), str(second), "--page", str(page)])
    text = page.read_text()
    assert text.startswith("Before.\n") and text.endswith("After.\n") and "\nold\n" not in text
    assert "| 3.00x |" in text and "| **0.50x** |" in text and "9.00x" not in text and "in 1 of 2 rows" in text
    assert "| arrays | 2 | 1.22x | `softmax` |" in text
    assert (tmp_path / "images" / "performance_cpu.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("kind", "message"), [("tiny", "no place in the table"), ("table", "needs the lines")])
def test_a_page_that_cannot_be_drawn_is_left_alone(kind, message, tmp_path):
    file, page = tmp_path / "results.json", tmp_path / "page.md"
    results.save(file, [Run("cpu", {"device": "a processor"}, kind, rows=[row(tensorc=[1], numpy=[2])])])
    page.write_text("No sections.\n")
    with pytest.raises(SystemExit, match=message):
        draw.main([str(file), "--page", str(page)])
    assert page.read_text() == "No sections.\n"
