"""Fine-tunes a model that answers questions, scores it and writes its answers.

python qa.py [FILE]
"""

import sys
from pathlib import Path

from transformers import AutoModelForQuestionAnswering, TrainingArguments

import silo
from silo.transformers import Trainer

MODEL = "distilbert/distilbert-base-cased-distilled-squad"

source = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("answers.jsonl")
train, dev = silo.prepare(source, f"prepared/{source.stem}", silo.QA(keep=["question"]), tokenizer=MODEL).split(0.3)

model = AutoModelForQuestionAnswering.from_pretrained(MODEL)
arguments = TrainingArguments("runs/qa", num_train_epochs=2, learning_rate=2e-5, logging_strategy="epoch")
trainer = Trainer(model, arguments, train_dataset=train, max_tokens=4096)
trainer.train()

answers = dev.answers(*trainer.predict(dev).predictions)
print(dev.score_answers(answers))
dev.write_predictions("answers.csv", answers)
