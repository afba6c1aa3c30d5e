"""A manifest as a C header and the one function behind it."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..ir.dtypes import as_dtype
from .manifest import ALIGNMENT, Entry
from .templates import render
from .text import identifier

EMBEDDED_BYTES = 1 << 20
"""Constants up to this size are written into the source. Larger ones would slow the compiler down."""
_NON_FINITE = {"inf": "__builtin_inf()", "-inf": "-__builtin_inf()", "nan": '__builtin_nan("")'}
_WIDTH = 120


def entry_point(name: str) -> str:
    word = identifier(name)
    return f"{word if word[:1].isalpha() else f'program_{word}'.rstrip('_')}_run"


def c_files(manifest: Entry, kernels: str, constants: bytes) -> dict[str, str]:
    """The texts of program.h and program.c."""
    offsets, total = placed(manifest["buffers"], ALIGNMENT)
    scratch = max((step.get("scratch_bytes", 0) for step in every_step(manifest["steps"])), default=0)
    facts = common_facts(manifest, constants) | {
        "kernels": kernels,
        "offsets": offsets,
        "memory": total + ALIGNMENT,
        "scratch": scratch + -scratch % ALIGNMENT,
        "statements": list(_statements(manifest["steps"], "  ")),
    }
    return {name: render(f"{name}.j2", **facts) for name in ("program.h", "program.c")}


def common_facts(manifest: Entry, constants: bytes, last: Mapping[str, str] = {}) -> dict[str, Any]:
    """What the templates of an entry point need. Its `last` parameters come with what the header says of them."""
    is_embedded = len(constants) <= EMBEDDED_BYTES
    described = {"const void* constants": f"the {len(constants):,} bytes of constants.bin"} if not is_embedded else {}
    described |= {f"const {_type(x['dtype'])}* {x['name']}": _array(x) for x in manifest["inputs"]}
    described |= {f"{_type(x['type'])} {x['name']}": _quoted(x["label"]) for x in manifest["numbers"] if not x["fixed"]}
    described |= {f"{_type(x['dtype'])}* {x['name']}": _array(x) for x in manifest["outputs"]} | dict(last)
    return {
        "manifest": manifest,
        "title": _quoted(manifest["name"]),
        "described": {declaration.split()[-1]: text for declaration, text in described.items()},
        "fixed": {_quoted(x["label"]): x["value"] for x in manifest["numbers"] if x["fixed"]},
        "signature": "\n".join(wrapped(f"int {manifest['entry']}(", list(described) or ["void"], ")")),
        "embedded": _literal_lines(constants) if is_embedded and manifest["constants"] else None,
    }


def placed(buffers: Sequence[Entry], alignment: int) -> tuple[dict[str, int], int]:
    """The offset of each in one allocation, and its size."""
    offsets, total = {}, 0
    for buffer in buffers:
        offsets[buffer["name"]], total = total, total + buffer["bytes"] + -buffer["bytes"] % alignment
    return offsets, total


def every_step(steps: Sequence[Entry]) -> Iterator[Entry]:
    for step in steps:
        yield step
        yield from every_step(step.get("steps", ()))


def _statements(steps: Sequence[Entry], indent: str) -> Iterator[str]:
    for step in steps:
        match step:
            case {"do": "launch"}:
                arguments = [f"{{.pointer = (void*){name}}}" for name in step["buffers"]]
                arguments += [f"{{.{_field(x['type'])} = {scalar_text(x)}}}" for x in step["scalars"]]
                arguments += [f"{{.i64 = {size}}}" for size in step["sizes"]]
                opening = f"launch({step['kernel']}_tasks, {step['blocks']}, scratch, (const union argument[]){{"
                yield from wrapped(opening, arguments, "});", indent)
            case {"do": "clear"}:
                yield f"{indent}memset({step['buffer']}, 0, {step['bytes']});"
            case {"do": "copy", "bytes": nbytes} if nbytes:
                yield f"{indent}memcpy({step['to']}, {step['from']}, {nbytes});"
            case {"do": "swap", "buffers": [first, second]}:
                yield f"{indent}{{ void* const old = {first}; {first} = {second}; {second} = old; }}"
            case {"do": "loop", "counter": counter}:
                test = f"{counter} < {scalar_text(step['count'])}" if step["count"] else f"*(uint8_t*){step['while']}"
                yield f"{indent}for (int64_t {counter} = 0; {test}; {counter}++) {{"
                yield from _statements(step["steps"], indent + "  ")
                yield f"{indent}}}"


def wrapped(opening: str, items: Sequence[str], closing: str, indent: str = "") -> list[str]:
    line = f"{indent}{opening}{', '.join(items)}{closing}"
    whole = ", ".join(item.replace(" ", "\0") for item in items) + closing
    lines = textwrap.wrap(whole, _WIDTH - 5 - len(indent), break_long_words=False, break_on_hyphens=False)
    lines = [f"{indent}    {each}".replace("\0", " ") for each in lines]
    return [line] if len(line) < _WIDTH else [indent + opening, *lines]


def scalar_text(scalar: Entry) -> str:
    value = scalar.get("value")
    if isinstance(value, int):
        return "INT64_MIN" if value == -(2**63) else f"{value}{'u' * (value >= 2**63)}"
    return str(scalar["formula"]) if value is None else _NON_FINITE.get(value, repr(value))


def _field(name: str) -> str:
    return f"{as_dtype(name).kind}{as_dtype(name).bits}"


def _type(name: str) -> str:
    stored = as_dtype(name).storage.name
    return {"float32": "float", "float64": "double"}.get(stored, f"{stored}_t")


def _array(port: Entry) -> str:
    return f"{port['dtype']}{port['shape']}" + f", {_quoted(port['label'])}" * bool(port["label"])


def _quoted(text: str) -> str:
    """In ASCII, on one line, and with no backslash last."""
    return json.dumps(text).replace("??", "?\\u003f")


def _literal_lines(data: bytes) -> list[str]:
    lines = [data[start : start + 28].hex(" ") for start in range(0, len(data), 28)]
    return ['"\\x' + line.replace(" ", "\\x") + '"' for line in lines] or ['""']
