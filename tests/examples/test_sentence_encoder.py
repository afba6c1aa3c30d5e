"""The pretrained sentence encoder against `transformers`.

Set TENSORC_TEST_MODEL to a folder with the model, in float32 or float16, to run these without a network.
"""

import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import make_reference_embeddings as oracle
import numpy as np
import pytest
from numpy_answers import FACTOR

import tensorc as tc

for package in ("huggingface_hub", "safetensors", "tokenizers"):
    pytest.importorskip(package)

import safetensors.numpy  # noqa: E402

from examples import sentence_encoder  # noqa: E402
from examples.sentence_encoder import SentenceEncoder, main, read_sentences  # noqa: E402

pytestmark = pytest.mark.usefixtures("optimised")
SHORT = [1, 3, 4]  # the reference sentences that fit in 16 tokens


@pytest.fixture(scope="module")
def folder():
    if chosen := os.environ.get("TENSORC_TEST_MODEL"):
        return sentence_encoder.find_model(Path(chosen).resolve(strict=True))
    try:
        return sentence_encoder.find_model(oracle.MODEL)
    except FileNotFoundError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def expected(folder):
    with safetensors.safe_open(folder / "model.safetensors", "numpy") as weights:
        stored = weights.get_tensor("embeddings.LayerNorm.bias").dtype
    with np.load(oracle.REFERENCE) as reference:
        return reference[stored.name]


@pytest.fixture
def copy(folder, tmp_path):
    """The model's small files, for a test to change, beside a link to its weights."""
    shutil.copytree(folder, tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors", "*.bin", "onnx"))
    (tmp_path / "model" / "model.safetensors").symlink_to(folder / "model.safetensors")
    return tmp_path / "model"


@pytest.fixture
def device(device):
    if device == "opencl" and FACTOR == 1 and not tc.zeros(0).device.is_accelerator:
        pytest.skip("slow on PoCL: set TENSORC_TEST_SEEDS above 1")
    return device


def encode_short(encoder):
    return encoder.encode([oracle.SENTENCES[index] for index in SHORT])


def failure(*arguments):
    with pytest.raises(SystemExit) as caught:
        main([str(argument) for argument in arguments])
    return caught.value.code


@pytest.mark.slow
def test_float32_matches_the_reference(folder, expected, device):
    """In two batches: four padded sentences, and one that is truncated."""
    got = SentenceEncoder(folder, device).encode(oracle.SENTENCES, batch_size=4)
    np.testing.assert_allclose(got, expected, rtol=0, atol=1e-4)


@pytest.mark.slow
def test_float16_points_the_same_way(folder, expected, device):
    encoder = SentenceEncoder(folder, device, "float16")
    if device == "cuda":
        cosines = np.vecdot(encoder.encode(oracle.SENTENCES, batch_size=4), expected)
    else:
        cosines = np.vecdot(encode_short(encoder), expected[SHORT])
    np.testing.assert_allclose(cosines, 1, rtol=0, atol=1e-3)


@pytest.mark.parametrize("target", ["cuda:sm_80", "cuda:sm_90"])
def test_float16_products_run_on_tensor_cores(folder, target):
    encoder = SentenceEncoder(folder, "reference", "float16")
    batch = encoder.pad(encoder.tokenize(oracle.SENTENCES))
    embeddings = sentence_encoder.embed(encoder.config, encoder.weights, *batch)
    assert "tensor_core" in tc.compile(embeddings, target=target).applied


def test_transformers_itself_agrees(folder, device):
    pytest.importorskip("torch")
    pytest.importorskip("transformers")
    sentences = ["", "It's RAINING\tcats & dogs!", "x" * 500]
    theirs = oracle.embeddings(*oracle.load(folder), sentences)
    np.testing.assert_allclose(SentenceEncoder(folder, device).encode(sentences), theirs, rtol=0, atol=1e-4)


def test_weights_stored_in_float16(folder, copy):
    weights = safetensors.numpy.load_file(folder / "model.safetensors")
    (copy / "model.safetensors").unlink()
    safetensors.numpy.save_file(
        {name: each.astype(np.float16) for name, each in weights.items()}, copy / "model.safetensors"
    )
    with np.load(oracle.REFERENCE) as reference:
        np.testing.assert_allclose(encode_short(SentenceEncoder(copy)), reference["float16"][SHORT], rtol=0, atol=1e-5)


def test_the_models_configuration_sets_the_longest_sentence(copy):
    (copy / "sentence_bert_config.json").write_text('{"max_seq_length": 20}')
    encoder = SentenceEncoder(copy, "reference")
    tokens, mask = encoder.pad(encoder.tokenize(["word " * 100, "word"]))
    assert tokens.shape == (2, 20)
    assert mask.numpy().sum(axis=1).tolist() == [20, 3]


def test_the_script_ranks_arguments_and_a_file(folder, tmp_path):
    (tmp_path / "more.txt").write_text("\nThe bistro serves dinner from six.\n")
    arguments = ["Where can I eat?", "--model", folder, "Trains leave hourly.", "--file", tmp_path / "more.txt"]
    script = Path(sentence_encoder.__file__)
    result = subprocess.run([sys.executable, script, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    similarities, sentences = zip(*(line.split(maxsplit=1) for line in result.stdout.splitlines()))
    assert sentences == ("The bistro serves dinner from six.", "Trains leave hourly.")
    assert 1 > float(similarities[0]) > float(similarities[1]) + 0.1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_editors_save_them(encoding, tmp_path, monkeypatch):
    data = "café\r\nthé\r\n".encode(encoding)
    (tmp_path / "drinks.txt").write_bytes(data)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    assert read_sentences(str(tmp_path / "drinks.txt")) == read_sentences("-") == ["café", "thé"]


@pytest.mark.parametrize(("arguments", "message"), [([" ", "a"], "query is empty"), (["a", " "], "no sentences")])
def test_nothing_to_rank(arguments, message, capsys):
    assert failure(*arguments) == 2
    assert message in capsys.readouterr().err


def test_input_that_cannot_be_read(tmp_path):
    (tmp_path / "picture.png").write_bytes(b"\x89PNG\xff")
    assert "picture.png is not text" in failure("query", "--file", tmp_path / "picture.png")
    assert "absent.txt" in failure("query", "--file", tmp_path / "absent.txt")
    assert "can't encode" in failure("query", os.fsdecode(b"caf\xe9"))


def test_a_model_or_a_device_that_is_not_there(folder, tmp_path):
    assert "absent is no folder" in failure("query", "sentence", "--model", tmp_path / "absent")
    assert "lacks config.json, model.safetensors" in failure("query", "sentence", "--model", tmp_path)
    assert "abacus" in failure("query", "sentence", "--model", folder, "--device", "abacus")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("config.json", "{", "config.json is not JSON"),
        ("config.json", "{}", "config.json lacks"),
        ("config.json", json.dumps({"model_type": "mpnet"}), "model_type is 'bert', not 'mpnet'"),
        ("1_Pooling/config.json", json.dumps({"pooling_mode_mean_tokens": False}), "pool by the mean"),
        ("tokenizer.json", "{}", "tokenizer.json is not a tokenizer"),
        ("model.safetensors", "cut short", "model.safetensors is damaged"),
    ],
)
def test_a_model_that_cannot_be_run(copy, name, text, message):
    (copy / name).unlink()
    (copy / name).write_text(text)
    assert message in failure("query", "sentence", "--model", copy)
