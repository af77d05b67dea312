"""A tagger on CoNLL columns, through silo's torch DataLoader."""

import torch
from tiny_model import HERE, TOKENIZER, tiny_config
from transformers import BertForTokenClassification

import silo
from silo.torch import DataLoader

data = silo.prepare(HERE / "places.conll", "prepared/places", silo.Words(max_length=128), tokenizer=TOKENIZER)
batches = DataLoader(silo.Loader(data, max_tokens=256, collate=silo.TokenLabels("tag")), device="cpu")

torch.manual_seed(0)
model = BertForTokenClassification(tiny_config(data, num_labels=len(data.labels["tag"])))
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
for epoch in range(20):
    for batch in batches:
        loss = model(**batch).loss * batch.weight
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(f"epoch {epoch}: loss {loss.item():.4f}")
