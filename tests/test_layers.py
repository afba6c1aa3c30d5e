"""Imports point one way, and the libraries and examples are written on the public names."""

import ast
import graphlib
import importlib.util
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LIBRARIES = ("linalg", "fft", "nn", "bk", "quasim", "pbit", "einops", "distributed", "torch")
LAYERS = [
    "errors plugins files host scoped",
    "ir",
    "mathlib registry",
    "settings",
    "passes",
    "fusion",
    "schedule",
    "planning",
    "lowering",
    "runtime",
    "tensor",
    "interop",
    "ops",
    "tracing transforms control",
    "rewriting",
    "random inspection",
    "renderers.expressions renderers.layout renderers.printer",
    "rendering testing",
    "suggesters renderers linalg fft nn bk quasim pbit einops torch",
    "distributed",
    "cli",
    "__init__ __main__",
]
"""From the lowest. A part imports those of its own line and of earlier ones."""
HEIGHTS = {part: height for height, line in enumerate(LAYERS) for part in line.split()}
PLUG_INS = ("suggesters", "renderers")
PINNED = (ROOT / "tests" / "public_names.txt").read_text()
PUBLIC = {".".join(words) for words in re.findall(r"^(\S+) (\w+)", PINNED, re.MULTILINE)}


def dotted(path):
    name = ".".join(path.relative_to(ROOT).with_suffix("").parts)
    return f"tensorc.{name}" if name.startswith(PLUG_INS) else name


def part_of(name):
    """The entry of `LAYERS` that a module, or a name in it, belongs to. The facade's own names have none."""
    words = name.split(".")[1:]
    return next((part for part in (".".join(words[:2]), ".".join(words[:1])) if part in HEIGHTS), None)


def running(node):
    """Every node, but for those that only a type checker sees."""
    yield node
    is_for_checker = isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")
    for child in node.orelse if is_for_checker else ast.iter_child_nodes(node):
        yield from running(child)


def references(path):
    """The names in tensorc that a file imports, reaches through `tc`, or gives as "module:attribute"."""
    package = dotted(path).rpartition(".")[0]
    for node in running(ast.parse(path.read_text(encoding="utf-8"))):
        match node:
            case ast.Import(names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module, names, level):
                base = importlib.util.resolve_name("." * level + (module or ""), package)
                yield from (f"{base}.{alias.name}" for alias in names)
            case ast.Attribute(ast.Name("tc"), name):
                yield f"tensorc.{name}"
            case ast.Constant(str(text)) if re.fullmatch(r"tensorc[\w.]*:\w*", text):
                yield text.replace(":", ".")


@pytest.fixture(scope="module")
def uses():
    paths = [path for folder in ("tensorc", *PLUG_INS, "examples") for path in (ROOT / folder).rglob("*.py")]
    return {dotted(path): {name for name in references(path) if name.startswith("tensorc.")} for path in paths}


@pytest.fixture(scope="module")
def crossings(uses):
    """Each use of one part by another: the two parts, and where it is."""
    found = [(part_of(user), part_of(name), f"{user} uses {name}") for user in uses for name in uses[user]]
    return [(user, used, where) for user, used, where in found if user and used and user != used]


def test_every_module_has_a_layer(uses):
    assert [name for name in uses if name.startswith("tensorc.") and not part_of(name)] == []


def test_imports_point_one_way(crossings):
    assert ("planning", "ir") in {(user, used) for user, used, _ in crossings}
    assert [where for user, used, where in crossings if HEIGHTS[used] > HEIGHTS[user]] == []


def test_only_the_facade_names_the_plug_ins(crossings):
    assert {user for user, used, _ in crossings if used in PLUG_INS} == {"__init__"}


def test_libraries_and_examples_use_only_public_names(uses):
    """But `distributed` spreads the samplers from within, and so knows the parts of `pbit`; and it shards graphs.

    `torch` reads pytrees, closures and callers as `jit` does. `files` and `host` know nothing of the compiler.
    """
    as_jit_does = "tensorc.tracing.", "tensorc.tensor.context"
    private = set()
    for user, names in uses.items():
        if user.startswith("examples.") or part_of(user) in LIBRARIES:
            own = {"distributed", "pbit"} if part_of(user) == "distributed" else {part_of(user)} - {None}
            own |= {"files", "host"} if own else set()
            names = names - {"tensorc.transforms.sharding.Sharded"} if "distributed" in own else names
            names = {x for x in names if not ("torch" in own and x.startswith(as_jit_does))}
            private |= {f"{user} uses {name}" for name in names - PUBLIC if part_of(name) not in own}
    assert "tensorc.asarray" in uses["tensorc.nn.operands"] and private == set()


def test_no_files_form_a_cycle(uses):
    """But for the facade, which loads the plug-ins and the libraries that are written on it."""
    files = {name: names for name, names in uses.items() if part_of(name) not in (None, "__init__")}
    modules = {name.removesuffix(".__init__"): name for name in files}
    imports = {
        user: {modules.get(name) or modules.get(name.rpartition(".")[0]) for name in names} - {None, user}
        for user, names in files.items()
    }
    order = list(graphlib.TopologicalSorter(imports).static_order())
    assert order.index("tensorc.runtime.device") < order.index("tensorc.tensor.tensor")
