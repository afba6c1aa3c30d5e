"""Rank sentences by how close they are in meaning to a query, with a pretrained BERT written in plain tensorc.

    pip install ".[examples]"
    python examples/sentence_encoder.py "Where can I eat?" "The bistro opens at six." "Trains leave hourly."
    python examples/sentence_encoder.py "Where can I eat?" --file sentences.txt --device cuda --dtype float16

The model is downloaded from Hugging Face on first use (90 MB), unless `--model` names a folder.
"""

from __future__ import annotations

import argparse
import codecs
import functools
import json
import sys
from collections.abc import Sequence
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

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
REQUIRED_FILES = ("config.json", "model.safetensors", "tokenizer.json")
OPTIONAL_FILES = ("sentence_bert_config.json", "1_Pooling/config.json")
TOKEN_STEP = 16  # batches are padded to a multiple of this, so that a few shapes serve every length

Weights = dict[str, tc.Tensor]


@dataclass(frozen=True)
class Config:
    layers: int
    heads: int
    width: int
    epsilon: float
    max_tokens: int


def embed(config: Config, weights: Weights, tokens: tc.Tensor, mask: tc.Tensor) -> tc.Tensor:
    """A float32 unit vector for each row of `tokens`. `mask` is false where a row is only padding."""
    batch, length = tokens.shape

    def linear(x: tc.Tensor, name: str) -> tc.Tensor:
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def layer_norm(x: tc.Tensor, name: str) -> tc.Tensor:
        return tc.nn.layer_norm(x, weights[f"{name}.weight"], weights[f"{name}.bias"], eps=config.epsilon)

    def split_heads(x: tc.Tensor) -> tc.Tensor:
        return tc.permute_dims(tc.reshape(x, (batch, length, config.heads, -1)), (0, 2, 1, 3))

    def join_heads(x: tc.Tensor) -> tc.Tensor:
        return tc.reshape(tc.permute_dims(x, (0, 2, 1, 3)), (batch, length, config.width))

    x = (
        weights["embeddings.word_embeddings.weight"][tokens]
        + weights["embeddings.token_type_embeddings.weight"][0]
        + weights["embeddings.position_embeddings.weight"][:length]
    )
    x = layer_norm(x, "embeddings.LayerNorm")

    for number in range(config.layers):
        layer = f"encoder.layer.{number}"
        q, k, v = (split_heads(linear(x, f"{layer}.attention.self.{part}")) for part in ("query", "key", "value"))
        attended = join_heads(tc.nn.attention(q, k, v, mask[:, None, None, :]))
        x = layer_norm(x + linear(attended, f"{layer}.attention.output.dense"), f"{layer}.attention.output.LayerNorm")
        hidden = tc.nn.gelu(linear(x, f"{layer}.intermediate.dense"))
        x = layer_norm(x + linear(hidden, f"{layer}.output.dense"), f"{layer}.output.LayerNorm")

    # The mean over a sentence's tokens has the direction of their sum.
    total = tc.sum(tc.where(mask[:, :, None], tc.astype(x, tc.float32), 0.0), axis=1)
    return total / tc.sqrt(tc.sum(total * total, axis=-1, keepdims=True))


class SentenceEncoder:
    """A model's tokenizer, and its weights on a device. `model` is a folder, or a name on Hugging Face."""

    def __init__(self, model: str | Path = MODEL, device: str | None = None, dtype: str = "float32") -> None:
        folder = find_model(model)
        self.config = read_config(folder)
        self.tokenizer = read_tokenizer(folder, self.config.max_tokens)
        self.device = device
        self.weights = {name: tc.asarray(array, device=device) for name, array in read_weights(folder, dtype).items()}
        self._embed = tc.jit(functools.partial(embed, self.config))

    def tokenize(self, sentences: Sequence[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self.tokenizer.encode_batch(list(sentences))]

    def pad(self, rows: Sequence[Sequence[int]]) -> tuple[tc.Tensor, tc.Tensor]:
        """The tokens and the mask of one batch."""
        lengths = np.array([len(row) for row in rows])
        length = min(lengths.max() + -lengths.max() % TOKEN_STEP, self.config.max_tokens)
        mask = np.arange(length) < lengths[:, None]
        tokens = np.zeros(mask.shape, np.int32)
        tokens[mask] = np.concatenate(rows)
        return tc.asarray(tokens, device=self.device), tc.asarray(mask, device=self.device)

    def encode(self, sentences: Sequence[str], batch_size: int = 32) -> NDArray[np.float32]:
        """A unit vector for each sentence. Those of like length share a batch, so that little is spent on padding."""
        rows = self.tokenize(sentences)
        order = np.argsort([len(row) for row in rows], kind="stable")
        embeddings = np.empty((len(rows), self.config.width), np.float32)
        for start in range(0, len(rows), batch_size):
            batch = order[start : start + batch_size]
            embeddings[batch] = self._embed(self.weights, *self.pad([rows[index] for index in batch])).numpy()
        return embeddings

    def rank(self, query: str, sentences: Sequence[str]) -> list[tuple[float, str]]:
        """Each sentence after its cosine similarity to `query`, the closest first."""
        embeddings = self.encode([query, *sentences])
        similarities = embeddings[1:] @ embeddings[0]
        return sorted(zip(similarities.tolist(), sentences), key=lambda pair: -pair[0])


def find_model(model: str | Path) -> Path:
    folder = Path(model).expanduser()
    if not folder.is_dir():
        try:
            files = [*REQUIRED_FILES, *OPTIONAL_FILES]
            folder = Path(huggingface_hub.snapshot_download(str(model), allow_patterns=files))
        except Exception as error:  # the hub's client passes on those of its HTTP library
            raise FileNotFoundError(f"{model} is no folder, and Hugging Face did not supply it: {error}") from error
    if missing := [name for name in REQUIRED_FILES if not (folder / name).is_file()]:
        raise FileNotFoundError(f"the model {model} lacks {', '.join(missing)}")
    return folder


def read_config(folder: Path) -> Config:
    bert, sentence, pooling = (read_json(folder / name) for name in ("config.json", *OPTIONAL_FILES))
    for key, supported in {"model_type": "bert", "hidden_act": "gelu", "position_embedding_type": "absolute"}.items():
        if bert.get(key, supported) != supported:
            raise ValueError(f"this example runs models whose {key} is {supported!r}, not {bert[key]!r}")
    if not pooling.get("pooling_mode_mean_tokens", True) or pooling.get("pooling_mode", "mean") != "mean":
        raise ValueError("this example runs models that pool by the mean of their tokens, and this one does not")
    try:
        positions = bert["max_position_embeddings"]
        return Config(
            layers=bert["num_hidden_layers"],
            heads=bert["num_attention_heads"],
            width=bert["hidden_size"],
            epsilon=bert["layer_norm_eps"],
            max_tokens=min(sentence.get("max_seq_length") or positions, positions),
        )
    except KeyError as error:
        raise ValueError(f"{folder / 'config.json'} lacks {error}") from None


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes()) if path.exists() else {}
    except ValueError as error:
        raise ValueError(f"{path} is not JSON: {error}") from None


def read_tokenizer(folder: Path, max_tokens: int) -> tokenizers.Tokenizer:
    path = folder / "tokenizer.json"
    try:
        tokenizer = tokenizers.Tokenizer.from_file(str(path))
    except Exception as error:  # it raises nothing narrower
        raise ValueError(f"{path} is not a tokenizer: {error}") from None
    # The file has lengths of its own, left over from training.
    tokenizer.no_padding()
    tokenizer.enable_truncation(max_tokens)
    return tokenizer


def read_weights(folder: Path, dtype: str) -> dict[str, NDArray[Any]]:
    path = folder / "model.safetensors"
    try:
        stored = safetensors.numpy.load_file(path)
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is damaged: {error}") from None
    return {
        name.removeprefix("bert."): array.astype(dtype, copy=False)
        for name, array in stored.items()
        if name.endswith((".weight", ".bias")) and "pooler" not in name
    }


def read_sentences(file: str) -> list[str]:
    data = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
    try:
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{file} is not text in UTF-8 or UTF-16: {error}") from None
    return text.splitlines()


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("query")
    parser.add_argument("sentences", nargs="*", default=[], metavar="sentence")
    parser.add_argument("--file", help="more sentences, one a line; - is the standard input")
    parser.add_argument("--model", default=MODEL, help="a folder, or a name on Hugging Face (default: %(default)s)")
    parser.add_argument("--device", help="one that `tensorc devices` lists (default: TENSORC_DEVICE, or else cpu)")
    parser.add_argument("--dtype", default="float32", choices=["float32", "float16"], help="float16 uses Tensor Cores")
    options = parser.parse_intermixed_args(arguments)
    try:
        lines = [*options.sentences, *(read_sentences(options.file) if options.file else [])]
        sentences = [line.strip() for line in lines if line.strip()]
        if not options.query.strip():
            parser.error("the query is empty")
        if not sentences:
            parser.error("there are no sentences to rank: give some after the query, or in a --file")
        "".join([options.query, *sentences]).encode()  # fails on arguments whose bytes were not text
        ranking = SentenceEncoder(options.model, options.device, options.dtype).rank(options.query, sentences)
    except (OSError, ValueError, MemoryError, tc.TensorcError) as error:
        sys.exit(f"{parser.prog}: error: {error}")
    for similarity, sentence in ranking:
        print(f"{similarity:6.3f}  {sentence}")


if __name__ == "__main__":
    main()
