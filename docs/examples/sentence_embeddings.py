"""Trains a sentence-transformers model with one of its own losses, on silo's retrieval batches."""

from pathlib import Path

import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

import silo

MODEL = "sentence-transformers/all-MiniLM-L6-v2"

source = Path(__file__).with_name("questions.jsonl")
data = silo.prepare(source, "prepared/embeddings", silo.Retrieval(), tokenizer=MODEL)
model = SentenceTransformer(MODEL).train()
ranking_loss = MultipleNegativesRankingLoss(model, scale=5)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
loader = silo.Loader(data, batch_size=8)

for _ in range(4):
    for batch in loader:
        loss = ranking_loss(batch.to(model.device).sides(), labels=None)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(f"loss {loss.item():.3f}")
