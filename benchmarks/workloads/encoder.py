"""The model of `examples/sentence_encoder.py`, with random weights of MiniLM's shapes. A size is sentences, tokens."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from . import arrays
from .base import ARRAYS, Shape, Workload, example
from .products import scaled

LAYERS, HEADS, WIDTH, HIDDEN, WORDS, POSITIONS = 6, 12, 384, 1536, 30_522, 512
EPSILON = 1e-12


def _weight_shapes() -> dict[str, Shape]:
    parts: dict[str, Shape] = {
        **{f"attention.{part}": (WIDTH, WIDTH) for part in ("self.query", "self.key", "self.value", "output.dense")},
        "attention.output.LayerNorm": (WIDTH,),
        "intermediate.dense": (HIDDEN, WIDTH),
        "output.dense": (WIDTH, HIDDEN),
        "output.LayerNorm": (WIDTH,),
    }
    modules = {f"encoder.layer.{number}.{part}": shape for number in range(LAYERS) for part, shape in parts.items()}
    tables = {"word": WORDS, "token_type": 2, "position": POSITIONS}
    shapes: dict[str, Shape] = {f"embeddings.{name}_embeddings.weight": (rows, WIDTH) for name, rows in tables.items()}
    for name, shape in {"embeddings.LayerNorm": (WIDTH,), **modules}.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return shapes


_WEIGHTS = _weight_shapes()


def _prepare(batch: Any, *normal: Any) -> list[Any]:
    """The first sentence fills its row, and the others end in more and more padding."""
    sentences, length = batch.shape
    weights = {
        name: 1 + scaled(array, 0.1) if name.endswith("LayerNorm.weight") else scaled(array, 0.04)
        for name, array in zip(_WEIGHTS, normal)
    }
    tokens = np.random.default_rng(0).integers(WORDS, size=batch.shape, dtype=np.int32)
    return [weights, tokens, np.arange(length) < np.linspace(length, length / 2, sentences)[:, None]]


def _cost(sentences: int, length: int) -> tuple[int, int]:
    weights = LAYERS * (4 * WIDTH * WIDTH + 2 * WIDTH * HIDDEN)
    return weights + sentences * length * WIDTH, 2 * sentences * length * (weights + LAYERS * 2 * length * WIDTH)


class Layers(NamedTuple):
    """What differs between the peers."""

    linear: Callable[..., Any]
    layer_norm: Callable[..., Any]
    gelu: Callable[..., Any]
    attention: Callable[..., Any]
    """Of q, k and v as (batch, length, heads, depth), and a mask of (batch, 1, 1, length)."""
    widen: Callable[..., Any]


def _embed(layers: Layers, weights: Mapping[str, Any], tokens: Any, mask: Any) -> Any:
    def apply(function: Callable[..., Any], x: Any, name: str) -> Any:
        return function(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def add_and_norm(x: Any, update: Any, name: str) -> Any:
        return apply(layers.layer_norm, x + apply(layers.linear, update, f"{name}.dense"), f"{name}.LayerNorm")

    words, types, places = (weights[f"embeddings.{x}_embeddings.weight"] for x in ("word", "token_type", "position"))
    x = apply(layers.layer_norm, words[tokens] + types[0] + places[: tokens.shape[1]], "embeddings.LayerNorm")
    for number in range(LAYERS):
        layer = f"encoder.layer.{number}"
        parts = [apply(layers.linear, x, f"{layer}.attention.self.{part}") for part in ("query", "key", "value")]
        attended = layers.attention(*(part.reshape(*tokens.shape, HEADS, -1) for part in parts), mask[:, None, None, :])
        x = add_and_norm(x, attended.reshape(x.shape), f"{layer}.attention.output")
        x = add_and_norm(x, layers.gelu(apply(layers.linear, x, f"{layer}.intermediate.dense")), f"{layer}.output")
    total = (layers.widen(x) * mask[:, :, None]).sum(1)
    return total / (total * total).sum(1)[:, None] ** 0.5


def _erf(x: Any) -> Any:
    """NumPy has none. This is Abramowitz and Stegun's 7.1.26, within 1.5e-7."""
    t = 1 / (1 + 0.3275911 * np.abs(x))
    series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))))
    return np.copysign(1 - series * np.exp(-x * x), x)


def in_numpy(np: Any, weights: Mapping[str, Any], tokens: Any, mask: Any) -> Any:
    def attention(q: Any, k: Any, v: Any, mask: Any) -> Any:
        scores = q.transpose(0, 2, 1, 3) @ k.transpose(0, 2, 3, 1) / math.sqrt(WIDTH // HEADS)
        return (arrays.softmax(np, np.where(mask, scores, -np.inf)) @ v.transpose(0, 2, 1, 3)).transpose(0, 2, 1, 3)

    layers = Layers(
        lambda x, weight, bias: np.tensordot(x, weight.T, 1) + bias,
        functools.partial(arrays.layer_norm, np, epsilon=EPSILON),
        lambda x: 0.5 * x * (1 + _erf(x * math.sqrt(0.5))),
        attention,
        lambda x: x,
    )
    return _embed(layers, {name: x.astype(np.float32, copy=False) for name, x in weights.items()}, tokens, mask)


def in_jax(jnp: Any, *inputs: Any) -> Any:
    import jax

    def attention(q: Any, k: Any, v: Any, mask: Any) -> Any:
        scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / math.sqrt(WIDTH // HEADS)
        return jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(jnp.where(mask, scores, -jnp.inf)), v)

    layers = Layers(
        lambda x, weight, bias: x @ weight.T + bias,
        lambda x, *affine: arrays.layer_norm(jnp, x.astype(jnp.float32), *affine, EPSILON).astype(x.dtype),
        functools.partial(jax.nn.gelu, approximate=False),
        attention,
        lambda x: x.astype(jnp.float32),
    )
    return _embed(layers, *inputs)


def _by_heads(attention: Callable[..., Any]) -> Callable[..., Any]:
    return lambda q, k, v, mask: attention(*(x.transpose(1, 2) for x in (q, k, v)), mask).transpose(1, 2)


def in_torch(torch: Any, *inputs: Any) -> Any:
    functional = torch.nn.functional
    layers = Layers(
        functional.linear,
        lambda x, weight, bias: functional.layer_norm(x, (WIDTH,), weight, bias, EPSILON),
        functional.gelu,
        _by_heads(functional.scaled_dot_product_attention),
        lambda x: x.float(),
    )
    return _embed(layers, *inputs)


def in_tinygrad(tensor: Any, *inputs: Any) -> Any:
    layers = Layers(
        lambda x, weight, bias: x.linear(weight.T, bias),
        lambda x, weight, bias: x.layernorm(eps=EPSILON) * weight + bias,
        lambda x: x.gelu(approximate="none"),
        _by_heads(tensor.scaled_dot_product_attention),
        tensor.float,
    )
    return _embed(layers, *inputs)


def in_tensorc(contender: Any, *inputs: Any) -> Callable[[], Any]:
    """The example's own function."""
    script = example("sentence_encoder")
    embed = functools.partial(script.embed, script.Config(LAYERS, HEADS, WIDTH, EPSILON, POSITIONS))
    return contender.compiled_call(embed, inputs)


WORKLOADS = {
    "encoder": Workload(
        lambda *size: [size, *_WEIGHTS.values()],
        in_numpy,
        {"jax": in_jax, "torch": in_torch, "tinygrad": in_tinygrad},
        {"tensorc": in_tensorc},
        peers=(*ARRAYS, "tinygrad"),
        prepare=_prepare,
        slack=10,  # six layers of rounding
        cost=_cost,
        tiny=lambda sentences, length: (2, 16),
    )
}
