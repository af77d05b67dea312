"""A bag-of-pieces classifier in NumPy alone."""

from pathlib import Path

import numpy as np

import silo

reviews = Path(__file__).with_name("reviews.jsonl")
data = silo.prepare(reviews, "prepared/reviews", silo.Text(label="label"), tokenizer="google-bert/bert-base-uncased")
loader = silo.Loader(data, batch_size=4)
weights = np.zeros((data.vocab_size, len(data.labels["label"])))

for epoch in range(20):
    losses = []
    for batch in loader:
        ids, mask, labels = batch["input_ids"], batch["attention_mask"][..., None], batch["labels"]
        odds = np.exp((weights[ids] * mask).sum(axis=1))
        chances = odds / odds.sum(axis=1, keepdims=True)
        losses += list(-np.log(chances[np.arange(len(labels)), labels]))
        errors = chances - np.eye(weights.shape[1])[labels]
        np.add.at(weights, ids, -0.2 * errors[:, None] * mask / len(labels))
    print(f"epoch {epoch}: loss {np.mean(losses):.4f}")
