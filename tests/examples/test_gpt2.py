"""GPT-2 with random weights against NumPy, and in the long mode, the pretrained one against `transformers`."""

import dataclasses
import itertools
import json

import numpy as np
import pytest
from numpy_answers import FACTOR

import tensorc as tc

for package in ("huggingface_hub", "safetensors", "tokenizers"):
    pytest.importorskip(package)

import safetensors.numpy  # noqa: E402
import tokenizers  # noqa: E402

from examples import gpt2  # noqa: E402

WORDS, WIDTH = 50, 32
CONFIG = gpt2.Config(layers=1, heads=2, width=WIDTH, epsilon=1e-5, max_tokens=41, end_of_text=-1)
PROMPT = np.random.default_rng(1).integers(WORDS, size=35).tolist()  # more than a chunk


def random_weights(config):
    linear = {"attn.c_attn": (1, 3), "attn.c_proj": (1, 1), "mlp.c_fc": (1, 4), "mlp.c_proj": (4, 1)}
    block = {"ln_1": (1,), "ln_2": (1,), **linear}
    modules = {"ln_f": (1,)} | {f"h.{n}.{name}": block[name] for n in range(config.layers) for name in block}
    shapes = {"wte.weight": (WORDS, WIDTH), "wpe.weight": (config.max_tokens, WIDTH)}
    for name, widths in modules.items():
        shapes |= {f"{name}.weight": np.multiply(widths, WIDTH), f"{name}.bias": widths[-1] * WIDTH}
    rng = np.random.default_rng(0)
    return {
        name: rng.standard_normal(shape, np.float32) * (0.1 if "bias" in name else 0.5)
        for name, shape in shapes.items()
    }


def logits(config, weights, tokens):
    """Of the last token, from all of them, with no cache."""

    def linear(x, name):
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def norm(x, name):
        unit = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + config.epsilon)
        return unit * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def attend(q, k, v):
        shares = np.tril(np.exp(q @ k.T / np.sqrt(q.shape[1])))
        return shares / shares.sum(1, keepdims=True) @ v

    x = np.float64(weights["wte.weight"][tokens]) + weights["wpe.weight"][: len(tokens)]
    for layer in (f"h.{n}" for n in range(config.layers)):
        parts = np.hsplit(linear(norm(x, f"{layer}.ln_1"), f"{layer}.attn.c_attn"), 3 * config.heads)
        x += linear(np.hstack([attend(*parts[h :: config.heads]) for h in range(config.heads)]), f"{layer}.attn.c_proj")
        u = linear(norm(x, f"{layer}.ln_2"), f"{layer}.mlp.c_fc")
        x += linear(u / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (u + 0.044715 * u**3))), f"{layer}.mlp.c_proj")
    return weights["wte.weight"] @ norm(x, "ln_f")[-1]


def greedy(config, weights, prompt):
    tokens = list(prompt)
    while len(tokens) < config.max_tokens:
        tokens.append(int(logits(config, weights, tokens).argmax()))
    return tokens[len(prompt) :]


def test_tokens_until_the_context_is_full_from_two_traces(monkeypatch, capsys):
    forward = gpt2.forward
    monkeypatch.setattr(gpt2, "forward", lambda *arguments: (print("traced"), forward(*arguments))[1])
    config = dataclasses.replace(CONFIG, layers=2)
    weights = random_weights(config)
    model = gpt2.GPT2(config, weights, "reference")
    assert list(model.generate(PROMPT)) == greedy(config, weights, PROMPT)
    assert list(itertools.islice(model.generate([3]), 3)) == greedy(config, weights, [3])[:3]
    assert capsys.readouterr().out.count("traced") == 2


@pytest.mark.parametrize("device", ["cpu", "cuda"], indirect=True)
def test_the_cache_is_written_in_place_and_draws_follow_the_softmax(device):
    config = dataclasses.replace(CONFIG, max_tokens=1024)
    weights = random_weights(config)
    model = gpt2.GPT2(config, weights)
    for start, token in enumerate(PROMPT[:4]):
        before = tc.stats()
        chosen = model.step(tc.asarray([token], tc.int32), start, 0, 0.0, 0)
        assert int(chosen) == logits(config, weights, PROMPT[: start + 1]).argmax()
    assert tc.stats().compiles == before.compiles
    assert tc.stats().allocated_bytes - before.allocated_bytes < model.cache[0][0].nbytes / 2
    token = tc.asarray([3], tc.int32)
    draws = [int(model.step(token, 0, 0, 2.0, seed)) for seed in range(500)]
    shares = np.exp(logits(config, weights, [3]) / 2)
    np.testing.assert_allclose(np.bincount(draws, minlength=WORDS) / 500, shares / shares.sum(), atol=0.05)


@pytest.fixture
def folder(tmp_path):
    keys = "n_layer", "n_head", "n_embd", "layer_norm_epsilon", "n_positions", "eos_token_id"
    (tmp_path / "config.json").write_text(json.dumps(dict(zip(keys, dataclasses.astuple(CONFIG)))))
    stored = {f"transformer.{name}": array for name, array in random_weights(CONFIG).items()}
    safetensors.numpy.save_file(stored, tmp_path / "model.safetensors")
    letters = tokenizers.Tokenizer(tokenizers.models.BPE({chr(65 + n): n for n in range(WORDS)}, []))
    letters.decoder = tokenizers.decoders.Fuse()
    letters.save(str(tmp_path / "tokenizer.json"))
    return tmp_path


def run(folder, *arguments):
    gpt2.main([*arguments, "--model", str(folder), "--device", "reference"])


def test_the_script_stops_at_a_count_or_at_the_end_of_the_text(folder, capsys):
    tokens = greedy(CONFIG, random_weights(CONFIG), [0, 1, 2])[:5]
    run(folder, "ABC", "--tokens", "5")
    (folder / "config.json").write_text((folder / "config.json").read_text().replace("-1", str(tokens[-1])))
    run(folder, "ABC")
    text = "".join(chr(65 + token) for token in tokens)
    assert capsys.readouterr().out.split() == [f"ABC{text}", f"ABC{text[: tokens.index(tokens[-1])]}"]


def test_what_cannot_be_run(folder):
    with pytest.raises(SystemExit, match="has 41 tokens, and may have 1 to 40"):
        run(folder, "A" * 41)
    for name, text, message in [
        ("model.safetensors", "cut short", "is damaged"),
        ("tokenizer.json", "{}", "is not a tokenizer"),
        ("config.json", "{}", "lacks 'n_layer'"),
        ("config.json", '{"model_type": "bert"}', "model_type is 'gpt2', not 'bert'"),
    ]:
        (folder / name).write_text(text)
        with pytest.raises(SystemExit, match=message):
            run(folder, "A")


RIVERS = " ".join(f"On day {day} the expedition crossed another river." for day in range(113))
CONTINUATIONS = {
    "The best thing about a small compiler is": " that it's easy to use. It's easy to use, and it's easy to use."
    "\n\n\n\n\nThe best thing about a small compiler is that it's easy to use.",
    RIVERS: " On day 113 the expedition crossed another",  # which fills the context
}
"""What distilgpt2's `generate(do_sample=False)` gives in `transformers` 5.27, for at most 40 tokens."""


@pytest.mark.skipif(FACTOR == 1, reason="it downloads 350 MB: set TENSORC_TEST_SEEDS above 1")
@pytest.mark.parametrize("device", ["cpu", "cuda"], indirect=True)
def test_the_pretrained_model_says_what_transformers_does(device):
    try:
        model, tokenizer = gpt2.load(gpt2.MODEL)
    except FileNotFoundError as error:
        pytest.skip(str(error))
    for prompt, text in CONTINUATIONS.items():
        assert tokenizer.decode(list(itertools.islice(model.generate(tokenizer.encode(prompt).ids), 40))) == text
