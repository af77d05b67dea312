"""A classifier with gradient accumulation on several processes.

torchrun --nproc-per-node 2 --master-addr 127.0.0.1 classifier_ddp.py
"""

import contextlib

import torch
from tiny_model import HERE, TOKENIZER, tiny_config
from torch import distributed
from transformers import BertForSequenceClassification

import silo

distributed.init_process_group("gloo")
rank, world_size = distributed.get_rank(), distributed.get_world_size()

# Every rank makes this call. One prepares, and the others wait and reuse its result.
data = silo.prepare(HERE / "reviews.jsonl", "prepared/reviews", silo.Text(label="label"), tokenizer=TOKENIZER)
loader = silo.Loader(data, max_tokens=48, rank=rank, world_size=world_size, accumulate=2)

torch.manual_seed(0)
model = BertForSequenceClassification(tiny_config(data, num_labels=len(data.labels["label"])))
model = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

for epoch in range(20):
    total = torch.zeros(())
    for batch in loader:
        with contextlib.nullcontext() if batch.ends_step else model.no_sync():
            loss = model(**batch.to("cpu")).loss * batch.weight
            loss.backward()
        total += loss.detach()
        if batch.ends_step:
            optimizer.step()
            optimizer.zero_grad()
    distributed.all_reduce(total)
    if rank == 0:
        print(f"epoch {epoch}: loss {total / world_size:.4f}")
distributed.destroy_process_group()
