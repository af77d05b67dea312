"""A dual encoder with gradient caching: the loss sees a whole batch, the encoder only a chunk at a time."""

import torch
from tiny_model import HERE, TOKENIZER, tiny_config
from transformers import BertModel

import silo


def embed(encoder, chunk):
    return encoder(**chunk).last_hidden_state[:, 0]


def contrastive_loss(queries, passages, passage_mask):
    """Each question against every real passage of the batch. Its positive is the first of its own."""
    scores = (queries @ passages.T).masked_fill(passage_mask.flatten() == 0, -torch.inf)
    return torch.nn.functional.cross_entropy(scores, torch.arange(len(queries)) * passage_mask.shape[1])


def cached_backward(encoder, batch, chunk_size):
    sides = [batch.chunks(side, chunk_size) for side in ("query", "passage")]
    random_state = torch.get_rng_state()  # On a GPU, keep torch.cuda's too.
    with torch.no_grad():
        vectors = [torch.cat([embed(encoder, chunk) for chunk in chunks]).requires_grad_() for chunks in sides]
    loss = contrastive_loss(*vectors, batch["passage_mask"]) * batch.weight
    loss.backward()
    torch.set_rng_state(random_state)  # The second pass must drop out what the first did.
    for chunks, side in zip(sides, vectors, strict=True):
        for chunk, gradient in zip(chunks, side.grad.split(chunk_size), strict=True):
            embed(encoder, chunk).backward(gradient)
    return loss.item()


if __name__ == "__main__":
    data = silo.prepare(HERE / "questions.jsonl", "prepared/questions", silo.Retrieval(), tokenizer=TOKENIZER)
    loader = silo.Loader(data, batch_size=8, collate=silo.Passages(hard_negatives=1))
    torch.manual_seed(0)
    encoder = BertModel(tiny_config(data, hidden_dropout_prob=0.0, initializer_range=0.2), add_pooling_layer=False)
    optimizer = torch.optim.AdamW(encoder.parameters(), lr=3e-3)
    for epoch in range(30):
        for batch in loader:
            print(f"epoch {epoch}: loss {cached_backward(encoder, batch.to('cpu'), chunk_size=3):.4f}")
            optimizer.step()
            optimizer.zero_grad()
