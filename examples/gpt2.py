"""Continue a text, a token at a time, with a pretrained GPT-2 written in plain tensorc.

    pip install ".[examples]"
    python examples/gpt2.py "The best thing about a small compiler is"
    python examples/gpt2.py "Once upon a time" --model openai-community/gpt2 --tokens 200 --temperature 0.8

The model is downloaded from Hugging Face on first use (350 MB), unless `--model` names a folder.
"""

from __future__ import annotations

import argparse
import itertools
import json
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tensorc as tc

try:
    import huggingface_hub
    import safetensors.numpy
    import tokenizers
except ModuleNotFoundError as error:
    sys.exit(f'This example needs {error.name}. In tensorc\'s checkout, run: pip install ".[examples]"')

MODEL = "distilbert/distilgpt2"
FILES = ("config.json", "model.safetensors", "tokenizer.json")
CHUNK = 32  # a prompt is read so many tokens at a time, so that one shape serves every length
SUPPORTED = {
    "model_type": "gpt2",
    "activation_function": "gelu_new",
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "tie_word_embeddings": True,
}

Weights = Mapping[str, tc.Tensor]
Cache = Sequence[tuple[tc.Tensor, tc.Tensor]]
"""Each layer's keys and values, as (heads, positions, depth)."""


@dataclass(frozen=True)
class Config:
    layers: int
    heads: int
    width: int
    epsilon: float
    max_tokens: int
    end_of_text: int


def forward(config: Config, weights: Weights, cache: Cache, tokens: tc.Tensor, start: tc.Tensor) -> tc.Tensor:
    """The last layer's states of tokens that stand from position `start` on. Their keys and values enter the cache."""
    (length,), room = tokens.shape, cache[0][0].shape[1]
    positions = start + tc.arange(length, device=tokens.device)
    visible = tc.arange(room, device=tokens.device) <= positions[:, None]

    def linear(x: tc.Tensor, name: str) -> tc.Tensor:
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def layer_norm(x: tc.Tensor, name: str) -> tc.Tensor:
        return tc.nn.layer_norm(x, weights[f"{name}.weight"], weights[f"{name}.bias"], eps=config.epsilon)

    x = tc.take(weights["wte.weight"], tokens, 0, mode="clip")
    x = x + tc.take(weights["wpe.weight"], positions, 0, mode="clip")
    for number, (keys, values) in enumerate(cache):
        layer = f"h.{number}"
        qkv = linear(layer_norm(x, f"{layer}.ln_1"), f"{layer}.attn.c_attn")
        q, k, v = qkv.reshape(length, 3, config.heads, -1).transpose(1, 2, 0, 3)
        keys[...] = tc.dynamic_update_slice(keys, k, (0, start, 0))
        values[...] = tc.dynamic_update_slice(values, v, (0, start, 0))
        attended = tc.nn.attention(q, keys, values, visible).swapaxes(0, 1).reshape(length, config.width)
        x = x + linear(attended, f"{layer}.attn.c_proj")
        hidden = tc.nn.gelu(linear(layer_norm(x, f"{layer}.ln_2"), f"{layer}.mlp.c_fc"), approximate=True)
        x = x + linear(hidden, f"{layer}.mlp.c_proj")
    return layer_norm(x, "ln_f")


class GPT2:
    """The weights and the cache on a device. The position is data, so a GPU replays one graph for every token."""

    def __init__(self, config: Config, weights: Mapping[str, NDArray[Any]], device: str | None = None) -> None:
        self.config = config
        self.weights = {name: tc.asarray(array, device=device) for name, array in weights.items()}
        shape = config.heads, config.max_tokens + -config.max_tokens % CHUNK, config.width // config.heads
        empty = np.zeros(shape, weights["wte.weight"].dtype)
        self.cache = [tuple(tc.asarray(empty, device=device) for _ in "kv") for _ in range(config.layers)]
        self.device = device

    @tc.jit
    def step(self, tokens: tc.Tensor, start: tc.Tensor, last: int, temperature: float, seed: int) -> tc.Tensor:
        """The token after `tokens[last]`. With Gumbel's noise added, the greatest logit is a draw from the softmax."""
        state = forward(self.config, self.weights, self.cache, tokens, start)[last]
        logits = tc.matmul(self.weights["wte.weight"], state, dtype=tc.float32)
        key = tc.random.fold_in(tc.random.key(seed, device=tokens.device), start + last)
        noise = -tc.log(-tc.log(tc.random.uniform(key, logits.shape, minval=1e-20)))
        return tc.argmax(logits + temperature * noise)

    def generate(self, prompt: Sequence[int], temperature: float = 0.0, seed: int = 0) -> Iterator[int]:
        """The tokens that follow, until the text ends or fills the context."""

        def after(tokens: Sequence[int], start: int, padding: int = 0) -> int:
            padded = tc.asarray([*tokens, *[0] * padding], tc.int32, device=self.device)
            return int(self.step(padded, tc.asarray(start, device=self.device), len(tokens) - 1, temperature, seed))

        if not 0 < len(prompt) < self.config.max_tokens:
            raise ValueError(f"the prompt has {len(prompt)} tokens, and may have 1 to {self.config.max_tokens - 1}")
        if not 0 <= min(prompt) <= max(prompt) < (words := len(self.weights["wte.weight"])):
            raise ValueError(f"the prompt has a token outside the model's {words} words")
        for start in range(0, len(prompt), CHUNK):
            chunk = prompt[start : start + CHUNK]
            token = after(chunk, start, CHUNK - len(chunk))  # the padding's keys are overwritten before they are seen
        for position in range(len(prompt), self.config.max_tokens):
            if token == self.config.end_of_text:
                return
            yield token
            token = after([token], position)


def load(model: str | Path, device: str | None = None, dtype: str = "float32") -> tuple[GPT2, tokenizers.Tokenizer]:
    """`model` is a folder, or a name on Hugging Face."""
    folder = Path(model).expanduser()
    if not folder.is_dir():
        try:
            folder = Path(huggingface_hub.snapshot_download(str(model), allow_patterns=list(FILES)))
        except Exception as error:  # the hub's client passes on those of its HTTP library
            raise FileNotFoundError(f"{model} is no folder, and Hugging Face did not supply it: {error}") from error
    if missing := [name for name in FILES if not (folder / name).is_file()]:
        raise FileNotFoundError(f"the model {model} lacks {', '.join(missing)}")
    config = read_config(folder / "config.json")
    try:
        tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    except Exception as error:  # it raises nothing narrower
        raise ValueError(f"{folder / 'tokenizer.json'} is not a tokenizer: {error}") from None
    return GPT2(config, read_weights(folder / "model.safetensors", dtype), device), tokenizer


def read_config(path: Path) -> Config:
    try:
        stored = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not JSON: {error}") from None
    for key, supported in SUPPORTED.items():
        if stored.get(key, supported) != supported:
            raise ValueError(f"this example runs models whose {key} is {supported!r}, not {stored[key]!r}")
    try:
        keys = "n_layer", "n_head", "n_embd", "layer_norm_epsilon", "n_positions", "eos_token_id"
        return Config(*(stored[key] for key in keys))
    except KeyError as error:
        raise ValueError(f"{path} lacks {error}") from None


def read_weights(path: Path, dtype: str) -> dict[str, NDArray[Any]]:
    try:
        stored = safetensors.numpy.load_file(path)
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is damaged: {error}") from None
    return {
        name.removeprefix("transformer."): array.astype(dtype, copy=False)
        for name, array in stored.items()
        if not name.endswith((".attn.bias", ".attn.masked_bias"))  # stored copies of the causal mask
    }


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=40, help="the most to add (default: %(default)s)")
    parser.add_argument("--temperature", type=float, default=0.0, help="0, the default, takes the likeliest token")
    parser.add_argument("--seed", type=int, default=0, help="of the draws at a temperature above 0")
    parser.add_argument("--model", default=MODEL, help="a folder, or a name on Hugging Face (default: %(default)s)")
    parser.add_argument("--device", help="one that `tensorc devices` lists (default: TENSORC_DEVICE, or else cpu)")
    parser.add_argument("--dtype", default="float32", choices=["float32", "float16"], help="of the weights and cache")
    options = parser.parse_args(arguments)
    if options.tokens < 1:
        parser.error("--tokens must be 1 or more")
    if not 0 <= options.temperature < math.inf:
        parser.error("--temperature must be 0 or more, and finite")
    try:
        options.prompt.encode()  # fails on an argument whose bytes were not text
        model, tokenizer = load(options.model, options.device, options.dtype)
        prompt = tokenizer.encode(options.prompt).ids or [model.config.end_of_text]
        tokens = model.generate(prompt, options.temperature, options.seed)
        stream = tokenizers.decoders.DecodeStream()  # a character may take several tokens
        print(options.prompt, end="", flush=True)
        for token in itertools.islice(tokens, options.tokens):
            print(stream.step(tokenizer, token) or "", end="", flush=True)
        print()
    except (OSError, ValueError, OverflowError, MemoryError, tc.TensorcError) as error:
        sys.exit(f"{parser.prog}: error: {error}")


if __name__ == "__main__":
    main()
