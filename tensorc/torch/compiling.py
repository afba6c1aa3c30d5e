"""From a graph that Dynamo has captured to forward and backward graphs of core ATen operations."""

from __future__ import annotations

import contextvars
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from functorch.compile import min_cut_rematerialization_partition
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._dynamo.backends.common import aot_autograd
from torch.nn.attention import SDPBackend, sdpa_kernel

import tensorc as tc

from .attention import keep_attention_whole
from .partition import partition
from .translation import rule_of

_DECOMPOSED = """_batch_norm_no_update _batch_norm_with_update _batch_norm_with_update_functional
_native_batch_norm_legit _native_batch_norm_legit_functional addmv batch_norm_backward dist
grid_sampler_2d lerp native_batch_norm native_group_norm tril_indices triu_indices unfold upsample_nearest2d_backward"""
"""PyTorch has decompositions of these too, and leaves them out of its core."""
_FOR_EACH = "abs add addcdiv addcmul div lerp maximum minimum mul neg pow reciprocal sign sqrt sub"
"""Optimisers apply these to lists of tensors."""
_LONGEST_NAME = 32


@functools.cache
def decompositions() -> dict[Any, Any]:
    more = get_decompositions([getattr(torch.ops.aten, name) for name in _DECOMPOSED.split()])
    for name in _FOR_EACH.split():
        packet = getattr(torch.ops.aten, f"_foreach_{name}")
        overloads = [getattr(packet, overload) for overload in packet.overloads()]
        more |= {op: functools.partial(_for_each, name) for op in overloads if not op._schema.is_mutable}
    return {op: rule for op, rule in {**core_aten_decompositions(), **more}.items() if rule_of(op) is None}


def _for_each(name: str, *args: Any, **keywords: Any) -> Any:
    """A list has an operand for each result, and anything else is shared."""
    count = max(len(x) for x in args if isinstance(x, list | tuple))
    rows = zip(*[x if isinstance(x, list | tuple) else [x] * count for x in args])
    if name in ("addcdiv", "addcmul") and len(args) == 4:
        if torch.is_tensor(args[3]):
            return NotImplemented
        return [getattr(torch, name)(*operands, value=value) for *operands, value in rows]
    function = {"maximum": torch.clamp_min, "minimum": torch.clamp_max}.get(name) or getattr(torch, name)
    return [function(*operands, **keywords) for operands in rows]


def compile_graph(module: Any, example_inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    with tc.options(**options):  # refuses a wrong one
        labels = [_plain(node.name) for node in module.graph.find_nodes(op="placeholder")]
    if options.get("device") is not None:  # "cuda" is "cuda:0", where the tensors may already lie
        options = options | {"device": str(tc.zeros(0, device=options["device"]).device)}
    names: dict[str, str] = {}
    forward_variables = contextvars.copy_context()

    def compiled(graph: Any, is_forward: bool) -> Callable[[list[Any]], Any]:
        inputs = graph.graph.find_nodes(op="placeholder")
        if is_forward and len(inputs) == len(labels):
            names.update(zip([node.name for node in inputs], labels))
        run = partition(graph, names, options)

        def call(args: list[Any]) -> Any:
            """The backward pass has its forward pass's `tc.options`, though it may have another thread."""
            nonlocal forward_variables
            if is_forward:
                forward_variables = contextvars.copy_context()
            return forward_variables.copy().run(run, args)

        call._boxed_call = True  # type: ignore[attr-defined]
        return call

    keep_attention_whole(module)
    with sdpa_kernel(SDPBackend.MATH):
        return aot_autograd(
            fw_compiler=lambda graph, _: compiled(graph, is_forward=True),
            bw_compiler=lambda graph, _: compiled(graph, is_forward=False),
            partition_fn=min_cut_rematerialization_partition,
            decompositions=decompositions(),
        )(module, example_inputs)


def _plain(name: str) -> str:
    """Dynamo's l_self_modules_head_parameters_bias_ is head_bias. Of a long path, the end says the most."""
    words = re.sub(r"^[lg]_(self_)?|(?<![a-z])(modules|parameters|buffers)_|_$", "", name, flags=re.I).split("_")
    while len(words) > 1 and (len("_".join(words)) > _LONGEST_NAME or words[0].isdigit()):
        del words[0]
    return "_".join(words)
