"""Trains a tagger on CoNLL columns, scores its entities and writes its predictions.

python tagger.py [FILE]
"""

import sys
from pathlib import Path

from seqeval.metrics import f1_score
from transformers import AutoModelForTokenClassification, TrainingArguments

import silo
from silo.transformers import Trainer

MODEL = "sentence-transformers/all-MiniLM-L6-v2"

source = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("places.conll")
data = silo.prepare(source, f"prepared/{source.stem}", silo.Words(max_length=128), tokenizer=MODEL)
train, dev = data.split(0.2)

model = AutoModelForTokenClassification.from_pretrained(MODEL, id2label=dict(enumerate(data.labels["tag"])))
arguments = TrainingArguments("runs/tagger", num_train_epochs=4, learning_rate=2e-4, logging_strategy="epoch")
trainer = Trainer(model, arguments, train_dataset=train, max_tokens=512)
trainer.train()

logits = trainer.predict(dev).predictions
sentences = list(dev.predictions(logits))
print("entity F1", f1_score([one["tag"] for one in sentences], [one["prediction"] for one in sentences]))
dev.write_predictions("predicted.conll", logits)
