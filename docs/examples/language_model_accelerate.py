"""A causal language model on joined rows, with Accelerate.

python language_model_accelerate.py, or the same through `accelerate launch` or torchrun.
"""

import contextlib

import torch
from accelerate import Accelerator
from tiny_model import HERE
from transformers import GPT2Config, GPT2LMHeadModel

import silo

# The loader splits rows among ranks and weights the loss, so Accelerate must do neither:
# the loader is not passed to `prepare`, and gradient_accumulation_steps stays 1.
accelerator = Accelerator()
data = silo.prepare(HERE / "reviews.jsonl", "prepared/reviews-gpt2", tokenizer="openai-community/gpt2")
ranks = {"rank": accelerator.process_index, "world_size": accelerator.num_processes}
loader = silo.Loader(data, batch_size=2, accumulate=2, collate=silo.Causal(pack=32), **ranks)

torch.manual_seed(0)
model = GPT2LMHeadModel(GPT2Config(vocab_size=data.vocab_size, n_embd=16, n_layer=1, n_head=2, use_cache=False))
model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters(), lr=5e-2))
accelerator.register_for_checkpointing(loader)  # save_state and load_state then keep its position.

for epoch in range(10):
    total = torch.zeros((), device=accelerator.device)
    for batch in loader:
        with contextlib.nullcontext() if batch.ends_step else accelerator.no_sync(model):
            loss = model(**batch.to(accelerator.device)).loss * batch.weight
            accelerator.backward(loss)
        total += loss.detach()
        if batch.ends_step:
            optimizer.step()
            optimizer.zero_grad()
    accelerator.print(f"epoch {epoch}: loss {accelerator.reduce(total, 'mean'):.4f}")
accelerator.end_training()
