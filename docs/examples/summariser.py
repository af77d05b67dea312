"""Fine-tunes T5 to summarise, and writes what it generates beside the targets."""

from pathlib import Path

from transformers import AutoModelForSeq2SeqLM, Seq2SeqTrainingArguments

import silo
from silo.transformers import Seq2SeqTrainer

MODEL = "google-t5/t5-small"

task = silo.Parallel(fields=["article", "summary"], prefix="summarize: ", max_length=512, max_target_length=64)
data = silo.prepare(Path(__file__).with_name("articles.jsonl"), "prepared/articles", task, tokenizer=MODEL)
train, dev = data.split(0.25)

arguments = Seq2SeqTrainingArguments(
    "runs/summariser", num_train_epochs=4, learning_rate=1e-3, logging_strategy="epoch", predict_with_generate=True
)
trainer = Seq2SeqTrainer(AutoModelForSeq2SeqLM.from_pretrained(MODEL), arguments, train_dataset=train, max_tokens=2048)
trainer.train()

dev.write_predictions("summaries.jsonl", trainer.predict(dev, max_new_tokens=20).predictions)
