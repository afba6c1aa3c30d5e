"""The code of the manual and of the docstrings runs, and the manual's links lead somewhere."""

import ast
import doctest
import importlib.util
import linecache
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tensorc as tc

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WITH_EXAMPLES = sorted(path for path in (ROOT / "tensorc").rglob("*.py") if ">>> " in path.read_text(encoding="utf-8"))
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, library=None):
    """The page's Python that imports this large library, or that imports none."""
    found = re.findall(r"^```py(?:thon)?\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    return [code for code in found if next(iter(re.findall(r"import (torch|pycuda)", code)), None) == library]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@each_page
def test_page(page):
    names = {}
    for number, code in enumerate(blocks(page)):
        cell = f"<{page.name} {number}>"
        linecache.cache[cell] = len(code), None, code.splitlines(True), cell  # as a notebook does, for jit to read
        exec(compile(code, cell, "exec"), names)
    for link in re.findall(r"\]\((?!https?:)([^)]+)", re.sub(r"`[^`\n]*`", "", prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), link


@pytest.mark.parametrize("library", ["torch", "pycuda"])
def test_code_for_another_library(library, tmp_path):
    """Each block stands alone, in a process of its own, since PyCUDA's makes a context."""
    if importlib.util.find_spec(library) is None or (library == "pycuda" and "cuda" not in tc.devices()):
        pytest.skip(f"{library} does not run on this machine")
    found = [code for page in PAGES for code in blocks(page, library)]
    assert found
    for code in found:
        (tmp_path / "block.py").write_text(code, encoding="utf-8")  # jit reads the source of loops and branches
        subprocess.run([sys.executable, tmp_path / "block.py"], check=True)


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in prose(PAGES[0])] == []


def test_every_built_in_pass_is_listed_once():
    listed = re.findall(
        r"^\| `(\w+)` \| (?:canonicalise|optimise|decompose|fuse|schedule|schedule_sort|both)\b",
        prose(ROOT / "docs" / "passes.md"),
        re.M,
    )
    assert sorted(listed) == sorted(path.stem for path in (ROOT / "suggesters").glob("[a-z]*.py"))


@pytest.mark.parametrize("path", WITH_EXAMPLES, ids=lambda path: str(path.relative_to(ROOT)))
def test_docstrings(path):
    name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    if ".torch" in name:
        pytest.importorskip("torch")
    names = vars(importlib.import_module(name))
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, (ast.Module, ast.ClassDef, ast.FunctionDef)) and (doc := ast.get_docstring(node)):
            runner.run(doctest.DocTestParser().get_doctest(doc, names, name, str(path), node.body[0].lineno - 1))
    assert runner.failures == 0
