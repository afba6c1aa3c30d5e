"""A manifest for CUDA as a C header, and the host code behind it, which needs only CUDA's runtime."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from ..ir.dtypes import as_dtype
from .entry import common_facts, every_step, placed, scalar_text, wrapped
from .manifest import Entry
from .templates import render

_ALIGNMENT = 256
_TENSOR_MAP_TYPES = {"tfloat32": "FLOAT32", "int8": "UINT8"}
_STEPS_UNASKED = 8
"""A GPU's loop is planned so that steps past its end change nothing, and asking it costs more than a step."""


def cuda_files(manifest: Entry, kernels: str, constants: bytes) -> dict[str, str]:
    """The texts of program.h and launcher.cu."""
    offsets, total = placed(manifest["buffers"], _ALIGNMENT)
    last = {
        "void* workspace": f"{total:,} bytes that no other call is using, or NULL to have them allocated",
        "struct CUstream_st* stream": "a cudaStream_t, or NULL",
    }
    facts, steps = common_facts(manifest, constants, last), list(every_step(manifest["steps"]))
    architecture = manifest["target"].rpartition("_")[2].replace("90", "90a")
    ports = [port["name"] for port in manifest["inputs"] + manifest["outputs"]]
    pointers = ["constants"] * ("constants" in facts["described"]) + ports + ["workspace"]
    facts |= {
        "build": f"nvcc -std=c++17 -gencode arch=compute_{architecture},code=sm_{architecture} --fmad=false",
        "includes": dict.fromkeys(re.findall(r'^[ \t]*(#[ \t]*include[ \t]*[<"].*?[>"])', kernels, re.MULTILINE)),
        "has_tensor_maps": any(step.get("tensor_maps") for step in steps),
        "kinds": {step["do"] for step in steps if step.get("bytes")},
        "waits": bool(manifest["fault"]) or any(step.get("while") for step in steps),
        "checks": wrapped("if (!are_aligned({", pointers, "})) return TENSORC_BAD_POINTER;", "  "),
        "offsets": offsets,
        "memory": max(total, _ALIGNMENT),
        "workspace_bytes": total,
        "statements": list(_statements(manifest["steps"], manifest["entry"], "  ")),
    }
    return {"program.h": render("launcher.h.j2", **facts), "launcher.cu": render("launcher.cu.j2", **facts)}


def _statements(steps: Sequence[Entry], entry: str, indent: str) -> Iterator[str]:
    for step in steps:
        match step:
            case {"do": "launch", "blocks": blocks} if blocks:
                arguments = [*step["buffers"], *map(scalar_text, step["scalars"]), *map(str, step["sizes"])]
                arguments += [_tensor_map(each, step["buffers"]) for each in step["tensor_maps"]]
                shape = [str(blocks), str(step["threads"]), str(step["scratch_bytes"])]
                yield from wrapped(
                    "queue.launch(", [f"kernels::{entry}_{step['kernel']}", *shape, *arguments], ");", indent
                )
            case {"do": "clear", "bytes": nbytes} if nbytes:
                yield f"{indent}queue.clear({step['buffer']}, {nbytes});"
            case {"do": "copy", "bytes": nbytes} if nbytes:
                yield f"{indent}queue.copy({step['to']}, {step['from']}, {nbytes});"
            case {"do": "swap", "buffers": [first, second]}:
                yield f"{indent}std::swap({first}, {second});"
            case {"do": "loop", "counter": counter}:
                if step["count"]:
                    test = f"{counter} < {scalar_text(step['count'])}"
                else:
                    test = f"({counter} % {_STEPS_UNASKED} || queue.is_set<uint8_t>({step['while']}))"
                yield f"{indent}for (int64_t {counter} = 0; queue.ok() && {test}; {counter}++) {{"
                yield from _statements(step["steps"], entry, indent + "  ")
                yield f"{indent}}}"


def _tensor_map(window: Entry, buffers: Sequence[str]) -> str:
    itemsize = as_dtype(window["dtype"]).itemsize
    kind = _TENSOR_MAP_TYPES.get(window["dtype"], window["dtype"].upper())
    lists = window["extents"], [stride * itemsize for stride in window["strides"]], window["box"]
    arguments = [f"CU_TENSOR_MAP_DATA_TYPE_{kind}", buffers[window["array"]], str(window["offset"] * itemsize)]
    arguments += ["{" + ", ".join(map(str, numbers)) + "}" for numbers in lists]
    return f"queue.tensor_map({', '.join(arguments)})"
