"""Time inference of models from transformers under torch.compile(backend="tensorc"), beside eager PyTorch and Inductor.

The weights are random, so nothing is downloaded.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from . import machine, timing
from .arena import empty_caches
from .report import duration, ratio
from .worker import Worker

BATCHES = {"distilgpt2": {"cpu": 1, "cuda": 16}, "minilm": {"cpu": 8, "cuda": 64}, "resnet50": {"cpu": 1, "cuda": 64}}
PEERS = ("eager", "inductor")
_TOKENS, _TIMEOUT = 128, 600

_call: Callable[[], Any]
"""In a worker, its model on its inputs."""


def _model(name: str, batch: int) -> tuple[Any, dict[str, Any]]:
    import torch
    import transformers as t

    torch.manual_seed(0)
    if name == "resnet50":
        return t.ResNetForImageClassification(t.ResNetConfig(num_labels=1000)), {
            "pixel_values": torch.randn(batch, 3, 224, 224)
        }
    tokens = torch.randint(30000, (batch, _TOKENS))
    if name == "distilgpt2":
        return t.GPT2LMHeadModel(t.GPT2Config(n_layer=6, use_cache=False)), {"input_ids": tokens}
    model = t.BertModel(t.BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536))
    lengths = torch.randint(_TOKENS // 2, _TOKENS, (batch, 1))
    return model, {"input_ids": tokens, "attention_mask": (torch.arange(_TOKENS) < lengths).long()}


def _start(name: str, library: str, device: str, batch: int, dtype: str) -> tuple[float, Any]:
    """The seconds of the first call, and the start of its answer."""
    import torch

    import tensorc as tc
    import tensorc.torch

    global _call
    warnings.simplefilter("error", tc.PerformanceWarning)
    torch.set_grad_enabled(False)
    model, inputs = _model(name, batch)
    model = model.eval().to(device, getattr(torch, dtype))
    inputs = {key: x.to(device, model.dtype if x.is_floating_point() else None) for key, x in inputs.items()}
    if library != "eager":
        model = torch.compile(model, backend=tensorc.torch.backend if library == "tensorc" else library)
    _call, start = functools.partial(model, **inputs), time.perf_counter()
    answer = _call()[0][0].float().cpu().numpy()
    return time.perf_counter() - start, answer


def _turn(device: str, repeats: int, wake: bool) -> float:
    import torch

    return timing.turn(_call, getattr(torch, device).synchronize, repeats, wake)


def _row(name: str, libraries: Sequence[str], device: str, batch: int, dtype: str) -> str:
    """Every library has a new process with empty caches, and they take turns."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        workers = {x: stack.enter_context(Worker(_TIMEOUT, empty_caches(folder))) for x in libraries}
        firsts, answers = zip(*[workers[x].call(_start, name, x, device, batch, dtype) for x in libraries])
        error = np.linalg.norm(answers[0] - answers[1]) / np.linalg.norm(answers[1])
        if not error < (1e-2 if dtype == "float32" else 0.1):
            raise ValueError(f"{name}: tensorc's answer differs from eager PyTorch's by {error:.2g}")
        turns = {x: functools.partial(worker.call, _turn, device) for x, worker in workers.items()}
        ours, *theirs = map(statistics.median, timing.take_turns(turns, timing.USUAL, PEERS).values())
    cells = [duration(ours), *(ratio(x / ours) for x in theirs), *map(duration, (firsts[0], *firsts[2:]))]
    return f"| `{name}`, batch {batch} | {' | '.join(cells)} |"


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.models", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(BATCHES)} (default: all)")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--dtype", default="float32", choices=["float32", "float16", "bfloat16"])
    parser.add_argument("--batch", type=int)
    parser.add_argument("--without-inductor", action="store_true")
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.names if name not in BATCHES]:
        parser.error(f"there is no model {unknown[0]!r}; choose from {', '.join(BATCHES)}")
    libraries = ["tensorc", *PEERS[: 1 if options.without_inductor else 2]]
    print(*(f"{name}: {fact}" for name, fact in machine.describe(options.device).items()), sep="\n")
    header = ["Model", *libraries, *(f"First call, {x}" for x in libraries if x != "eager")]
    print("", f"| {' | '.join(header)} |", "|---" * len(header) + "|", sep="\n")
    for name in options.names or BATCHES:
        batch = options.batch or BATCHES[name][options.device]
        print(_row(name, libraries, options.device, batch, options.dtype), flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
