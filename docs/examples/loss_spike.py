"""Plants a corrupt document, finds it from the spike in a tiny model's loss, and resumes without it."""

import json
import random
import subprocess
import sys

from transformers import GPT2Config, GPT2LMHeadModel, TrainingArguments, set_seed

import silo
from silo.transformers import Trainer

draw = random.Random(0)
birds, deeds = ["heron", "owl", "crow", "swan"], ["waits", "hunts", "sleeps", "calls"]
texts = [" ".join(f"The {draw.choice(birds)} {draw.choice(deeds)}." for _ in range(5)) for _ in range(240)]
texts[150] = "\\x00 0xFF ÿØÿà " * 6
data = silo.prepare(texts, "prepared/birds", tokenizer="openai-community/gpt2")


def trainer_for(folder):
    set_seed(0)
    model = GPT2LMHeadModel(GPT2Config(n_embd=16, n_layer=1, n_head=2))
    arguments = TrainingArguments(folder, num_train_epochs=1, per_device_train_batch_size=4, learning_rate=0.05)
    arguments.set_logging(steps=1, level="error").set_save(steps=10)
    return Trainer(model, arguments, train_dataset=data)


def losses_of(trainer):
    return {entry["step"]: entry["loss"] for entry in trainer.state.log_history if "loss" in entry}


def rows_of(checkpoint, step):
    command = [sys.executable, "-m", "silo", "batch", checkpoint, "--step", str(step), "--json"]
    return json.loads(subprocess.check_output(command))["rows"]


first = trainer_for("runs/first")
first.train()
losses = losses_of(first)
spike = max(range(2, len(losses) + 1), key=lambda step: losses[step] - losses[step - 1])
worst = rows_of("runs/first/checkpoint-60", spike)[0]
print(f"step {spike} has the loss {losses[spike]:.2f}, and record {worst['origin'][1]}: {worst['text'][:30]!r}")

second = trainer_for("runs/second")
second.skip(rows=[worst["row"]])
second.train(resume_from_checkpoint=f"runs/first/checkpoint-{(spike - 1) // 10 * 10}")
print(f"without it, that step has the loss {losses_of(second)[spike]:.2f}")
for step in (spike - 1, spike, spike + 1):
    before, after = ({row["row"] for row in rows_of(f"runs/{run}/checkpoint-60", step)} for run in ("first", "second"))
    print(f"step {step} lost the rows {sorted(before - after)}, and gained {sorted(after - before)}")
