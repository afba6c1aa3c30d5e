"""GPT-2 with random weights: a token of `examples/gpt2.py`, and a training step of one block.

A token's size is the layers, the width, the words and the context, whose last position it takes. A step's is the batch,
the width and the length.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from . import arrays, attention
from .base import TORCH, Shape, Workload, example, in_float32
from .products import scaled

DEPTH, EPSILON = 64, 1e-5
_SLOPE, _CUBIC = math.sqrt(2 / math.pi), 0.044715

Weights = Mapping[str, Any]


def _block_shapes(width: int) -> dict[str, Shape]:
    modules = {
        "ln_1": (width,),
        "attn.c_attn": (width, 3 * width),
        "attn.c_proj": (width, width),
        "ln_2": (width,),
        "mlp.c_fc": (width, 4 * width),
        "mlp.c_proj": (4 * width, width),
    }
    return {
        f"{name}.{part}": s for name, shape in modules.items() for part, s in [("weight", shape), ("bias", shape[-1:])]
    }


def _model_shapes(layers: int, width: int, words: int, context: int) -> dict[str, Shape]:
    blocks = {f"h.{number}.{name}": shape for number in range(layers) for name, shape in _block_shapes(width).items()}
    ends = {
        "wte.weight": (words, width),
        "wpe.weight": (context, width),
        "ln_f.weight": (width,),
        "ln_f.bias": (width,),
    }
    return ends | blocks


def _initial(name: str, normal: Any) -> Any:
    return 1 + scaled(normal, 0.1) if "ln_" in name and name.endswith("weight") else scaled(normal, 0.02)


class Layers(NamedTuple):
    """What differs between the libraries."""

    linear: Callable[..., Any]
    layer_norm: Callable[..., Any]
    gelu: Callable[..., Any]


def _gelu(x: Any) -> Any:
    return 0.5 * x * (1 + np.tanh(_SLOPE * (x + _CUBIC * x**3)))


_NUMPY = Layers(lambda x, w, bias: x @ w + bias, functools.partial(arrays.layer_norm, np, epsilon=EPSILON), _gelu)


def _torch_layers(torch: Any) -> Layers:
    functional = torch.nn.functional
    return Layers(
        lambda x, weight, bias: functional.linear(x, weight.T, bias),
        lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias, EPSILON),
        lambda x: functional.gelu(x, approximate="tanh"),
    )


def _heads(x: Any) -> Any:
    return x.reshape(*x.shape[:-1], -1, DEPTH).swapaxes(-2, -3)


def _thirds(qkv: Any) -> list[Any]:
    width = qkv.shape[-1] // 3
    return [_heads(qkv[..., start : start + width]) for start in (0, width, 2 * width)]


def _block(layers: Layers, attend: Callable[..., Any], weights: Weights, x: Any, prefix: str = "") -> Any:
    def apply(function: Callable[..., Any], x: Any, name: str) -> Any:
        return function(x, weights[f"{prefix}{name}.weight"], weights[f"{prefix}{name}.bias"])

    qkv = apply(layers.linear, apply(layers.layer_norm, x, "ln_1"), "attn.c_attn")
    x = x + apply(layers.linear, attend(*_thirds(qkv)).swapaxes(-2, -3).reshape(x.shape), "attn.c_proj")
    hidden = layers.gelu(apply(layers.linear, apply(layers.layer_norm, x, "ln_2"), "mlp.c_fc"))
    return x + apply(layers.linear, hidden, "mlp.c_proj")


def _token_shapes(layers: int, width: int, words: int, context: int) -> list[Shape]:
    return [(layers, 2, width // DEPTH, context, DEPTH), *_model_shapes(layers, width, words, context).values()]


def _prepare_token(cache: Any, *normal: Any) -> list[Any]:
    """The weights, each layer's keys and values, and the token."""
    weights = {name: _initial(name, array) for name, array in zip(_model_shapes(len(cache), 0, 0, 0), normal)}
    return [weights, *(dict(enumerate(cache[:, part])) for part in (0, 1)), np.array([7], np.int32)]


def _token_cost(layers: int, width: int, words: int, context: int) -> tuple[int, int]:
    elements = layers * (12 * width + 2 * context) * width + words * width
    return elements, 2 * elements


def _token(layers: Layers, attend: Callable[..., Any], weights: Weights, keys: Any, values: Any, token: Any) -> Any:
    """The logits. At the last position every key is seen, so the peers need no mask."""

    def through_cache(number: int, q: Any, k: Any, v: Any) -> Any:
        keys[number][:, -1:], values[number][:, -1:] = k[0], v[0]
        return attend(q, keys[number][None], values[number][None])

    x = (weights["wte.weight"][token] + weights["wpe.weight"][-1])[None]
    for number in keys:
        x = _block(layers, functools.partial(through_cache, number), weights, x, f"h.{number}.")
    return layers.layer_norm(x, weights["ln_f.weight"], weights["ln_f.bias"])[0] @ weights["wte.weight"].T


def token_in_numpy(np: Any, *inputs: Any) -> Any:
    return _token(_NUMPY, lambda q, k, v: attention.weights_in_numpy(q, k, False) @ v, *inputs)


def token_in_torch(torch: Any, *inputs: Any) -> Any:
    return _token(_torch_layers(torch), torch.nn.functional.scaled_dot_product_attention, *inputs)


def token_in_tensorc(contender: Any, *inputs: Any) -> Callable[[], Any]:
    """The example's own function, with the position as data."""
    gpt2, (heads, context, _) = example("gpt2"), inputs[1][0].shape
    config = gpt2.Config(len(inputs[1]), heads, heads * DEPTH, EPSILON, context, 0)

    def logits(weights: Weights, keys: Any, values: Any, token: Any, position: Any) -> Any:
        cache = [*zip(keys.values(), values.values())]
        return gpt2.forward(config, weights, cache, token, position) @ weights["wte.weight"].T

    return contender.compiled_call(logits, [*inputs, np.array(context - 1)])


def _prepare_step(x: Any, cotangent: Any, *normal: Any) -> list[Any]:
    return [{name: _initial(name, array) for name, array in zip(_block_shapes(0), normal)}, x, cotangent]


def _step_cost(batch: int, width: int, length: int) -> tuple[int, int]:
    weights, tokens = 12 * width * width, batch * length
    return 2 * weights + 3 * tokens * width, 6 * tokens * (weights + length * width)


def _rate(x: Any) -> float:
    """So large that the new weights show their gradients."""
    return math.prod(x.shape[:-1]) ** -0.5


def step_in_numpy(np: Any, weights: Weights, x: Any, cotangent: Any) -> Any:
    """The gradient of `x`, and then the new weights. Each layer notes its input, for the way back."""
    tape: list[Any] = []
    gradients = {}

    def noting(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda x, *rest: (tape.append(x), function(x, *rest))[1]

    def attend(*qkv: Any) -> Any:
        tape.append(qkv)
        return attention.weights_in_numpy(*qkv[:2], causal=True) @ qkv[2]

    def linear(slope: Any, name: str) -> Any:
        gradients[f"{name}.weight"] = np.tensordot(tape.pop(), slope, ((0, 1), (0, 1)))
        gradients[f"{name}.bias"] = slope.sum((0, 1))
        return slope @ weights[f"{name}.weight"].T

    def layer_norm(slope: Any, name: str) -> Any:
        x = tape.pop()
        unit, scale = _NUMPY.layer_norm(x, 1, 0), np.sqrt(x.var(-1, keepdims=True) + EPSILON)
        gradients[f"{name}.weight"], gradients[f"{name}.bias"] = (slope * unit).sum((0, 1)), slope.sum((0, 1))
        slope = slope * weights[f"{name}.weight"]
        return (slope - slope.mean(-1, keepdims=True) - unit * (slope * unit).mean(-1, keepdims=True)) / scale

    def gelu(slope: Any) -> Any:
        x = tape.pop()
        tanh = np.tanh(_SLOPE * (x + _CUBIC * x**3))
        return slope * 0.5 * (1 + tanh + x * (1 - tanh * tanh) * _SLOPE * (1 + 3 * _CUBIC * x * x))

    _block(Layers(*map(noting, _NUMPY)), attend, weights, x)
    middle = cotangent + layer_norm(linear(gelu(linear(cotangent, "mlp.c_proj")), "mlp.c_fc"), "ln_2")
    attended = _heads(linear(middle, "attn.c_proj"))
    _, *qkv = attention.gradients_in_numpy(*tape.pop(), attended, causal=True)
    qkv = np.concatenate([each.swapaxes(1, 2).reshape(x.shape) for each in qkv], -1)
    first = middle + layer_norm(linear(qkv, "attn.c_attn"), "ln_1")
    return first, *(weights[name] - _rate(x) * gradients[name] for name in weights)


def step_in_tensorc(tc: Any, weights: Weights, x: Any, cotangent: Any) -> Any:
    layers = Layers(_NUMPY.linear, tc.nn.layer_norm, functools.partial(tc.nn.gelu, approximate=True))
    attend = functools.partial(tc.nn.attention, causal=True)
    gradients, first = tc.vjp(functools.partial(_block, layers, attend), weights, x)[1](cotangent)
    return first, *(weights[name] - _rate(x) * gradients[name] for name in weights)


def step_in_torch(contender: Any, weights: Weights, *inputs: Any) -> Callable[[], Any]:
    torch = contender.namespace
    weights = {name: contender.upload(array).requires_grad_() for name, array in weights.items()}
    x, cotangent = map(contender.upload, inputs)
    layers, attend = _torch_layers(torch), functools.partial(attention.in_torch, torch, causal=True)
    block = contender.compile(lambda weights, x: _block(layers, attend, weights, x))
    x.requires_grad_()

    def step() -> Any:
        first, *gradients = torch.autograd.grad(block(weights, x), [x, *weights.values()], cotangent)
        with torch.no_grad():
            return first, *torch._foreach_add(list(weights.values()), gradients, alpha=-_rate(x))

    return step


WORKLOADS = {
    "gpt2_token": Workload(
        _token_shapes,
        in_float32(token_in_numpy),
        {"torch": token_in_torch},
        {"tensorc": token_in_tensorc},
        peers=TORCH,
        prepare=_prepare_token,
        slack=10,  # twelve layers of rounding
        cost=_token_cost,
        tiny=lambda *size: (2, 2 * DEPTH, 101, 32),
    ),
    "gpt2_step": Workload(
        lambda batch, width, length: [(batch, length, width)] * 2 + list(_block_shapes(width).values()),
        in_float32(step_in_numpy),
        {"tensorc": step_in_tensorc},
        {"torch": step_in_torch},
        peers=TORCH,
        prepare=_prepare_step,
        slack=10,  # the gradients are long sums of rounded numbers
        cost=_step_cost,
        tiny=lambda *size: (2, 2 * DEPTH, 24),
    ),
}
