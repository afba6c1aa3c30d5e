"""Embeddings from the `transformers` library, which share no code with the example.

Run this file to write `reference_embeddings.npz` again. It holds the embeddings of `SENTENCES` twice, computed in
float32: from the published weights, and from those weights as a float16 copy of the model stores them.
"""

from pathlib import Path

import numpy as np

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MAX_TOKENS = 256  # as the model's card says
REFERENCE = Path(__file__).with_name("reference_embeddings.npz")
SENTENCES = [
    "The quick brown fox jumps over the lazy dog, who has seen it all before and does not trouble to look up.",
    "Hi",
    " ".join(f"On day {day} the expedition crossed another river." for day in range(60)),
    "Crème brûlée costs 7.50 € in 東京 🙂",
    "A compiler fuses loops so that memory is read once.",
]


def load(model):
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    return tokenizer, transformers.AutoModel.from_pretrained(model, dtype=torch.float32).requires_grad_(False)


def embeddings(tokenizer, network, sentences):
    """The recipe on the model's card: the mean over each sentence's tokens, scaled to unit length."""
    batch = tokenizer(sentences, padding=True, truncation=True, max_length=MAX_TOKENS, return_tensors="pt")
    mask = batch["attention_mask"][:, :, None]
    means = (network(**batch).last_hidden_state * mask).sum(1) / mask.sum(1)
    return (means / means.norm(dim=1, keepdim=True)).numpy()


if __name__ == "__main__":
    tokenizer, network = load(MODEL)
    published = embeddings(tokenizer, network, SENTENCES)
    rounded = embeddings(tokenizer, network.half().float(), SENTENCES)
    np.savez_compressed(REFERENCE, float32=published, float16=rounded)
