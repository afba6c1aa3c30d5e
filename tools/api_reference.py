"""The API reference, from the docstrings. It needs dimod and PyTorch, whose modules it covers.

python -m tools.api_reference > docs/api.md
"""

from __future__ import annotations

import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from types import ModuleType

from .public_names import MODULES, Entry, entry, first_name

HEAD = """\
# API reference

`python -m tools.api_reference > docs/api.md` makes this page from the docstrings.

## What is promised

The names and signatures on this page are kept in later versions, as are the `tensorc` command, the environment variables,
the two groups of entry points and `import tensorc.einops`. Every other module and member is internal, and may change:
`tensorc.ir`, `tensorc.api`, `tensorc.runtime`, `tensorc.suggesters` and `tensorc.renderers` among them. So may the text of
generated source, explanations and error messages.

| To write | Import |
|---|---|
| a program or a library | `tensorc`, and the modules below |
| a [pass](passes.md) | `tensorc`, and `tensorc.testing` in its tests. The built-in passes also reach into the compiler, so copy their form and not their imports |
| a [renderer](renderers.md) | `tensorc.rendering`. Of its `dtypes`, only the dtypes themselves are promised |

A name without a description is a constant, a dtype, a module or NumPy's own object. Elementwise functions and reductions
also take [NumPy's keywords](numpy.md#what-is-there), such as `out`.
"""  # noqa: E501 - a row of a table is one line


def page() -> str:
    contents = " | ".join(f"[`{name}`](#{name.replace('.', '')})" for name in MODULES)
    return "\n".join([HEAD, contents + "\n", *(section(importlib.import_module(name)) for name in MODULES)])


def section(module: ModuleType) -> str:
    blocks = [f"## {module.__name__}", _prose(inspect.cleandoc(module.__doc__))]
    for subject, names in _subjects(module):
        blocks += [f"### {subject}"] * bool(subject)
        plain = []
        for name in names:
            first, found = first_name(module, name), entry(module, name)
            if first != f"{module.__name__}.{name}":
                plain.append(f"`{name}` (is `{first.replace('tensorc.', 'tc.')}`)")
            elif found.doc:
                blocks += _described(found)
            else:
                plain.append(f"`{name}`")
        blocks += [_listed("Names", plain)] * bool(plain)
    return "\n\n".join(blocks) + "\n"


def _subjects(module: ModuleType) -> Iterator[tuple[str, list[str]]]:
    """The names of `__all__`, under the comments that divide it."""
    listing = re.search(r"^__all__ = \[(.*?)\]", inspect.getsource(module), re.DOTALL | re.MULTILINE)[1]
    parts = ["", *re.split(r"^ +# (.*)$", listing, flags=re.MULTILINE)]
    for subject, text in zip(parts[::2], parts[1::2]):
        if names := re.findall(r'"(\w+)"', text):
            yield subject, names


def _described(found: Entry) -> Iterator[str]:
    yield f"**`{found.name}{found.signature}`**: {_prose(found.doc)}"
    described = [each for each in found.members if each.doc not in ("", f"See `tc.{each.name}`.")]
    if lines := [f"- `{each.name}{each.signature}`: {_prose(each.doc)}" for each in described]:
        yield "\n".join(textwrap.indent(line, "  ")[2:] for line in lines)
    if rest := [f"`{each.name}{each.signature}`" for each in found.members if each not in described]:
        yield _listed("Other members" if lines else "Members", rest)


def _listed(label: str, items: list[str]) -> str:
    return f"{label}: {', '.join(items)}."


def _prose(doc: str) -> str:
    """A docstring as Markdown, with its examples fenced."""
    return "\n\n".join(f"```pycon\n{part}\n```" if part.startswith(">>>") else part for part in doc.split("\n\n"))


if __name__ == "__main__":
    print(page(), end="")
