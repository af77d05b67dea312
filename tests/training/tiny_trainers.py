"""A tiny model and its data for each kind of task. As a script, it trains them all and saves the results."""

import random
import sys
from pathlib import Path

import torch
import transformers

import silo
from silo.transformers import Seq2SeqTrainer, Trainer
from support.reference import BERT, SMOLLM, T5, tokenizer_file
from support.texts import WORDS, sentence

SIZES = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
KINDS = {
    "classes": (silo.Text(label="label", keep_unlabelled=True), BERT, "SequenceClassification"),
    "tags": (silo.Words(), BERT, "TokenClassification"),
    "qa": (silo.QA(max_length=40, overlap=4, max_question_length=8), BERT, "QuestionAnswering"),
    "seq2seq": (silo.Parallel(fields=["text", "question"], max_length=20, max_target_length=8), T5, "Seq2SeqLM"),
    "chat": (silo.Chat(max_length=30, plain=True), SMOLLM, "CausalLM"),
}


def records(count=23):
    draw = random.Random(0)
    for number in range(count):
        words, question = draw.choices(WORDS, k=draw.randint(1, 9)), sentence(draw, 4)
        yield {
            "id": number,
            "text": (text := sentence(draw, 12)),
            "label": draw.choice(["a", "b", "c", None]),
            "words": words,
            "upos": draw.choices("NVA", k=len(words)),
            "question": question,
            "context": f"heron {text}",
            "answers": {"text": ["heron"], "answer_start": [0]},
            "prompt": question,
            "completion": f" {text}",
        }


def data_for(kind, folder):
    task, tokenizer, _ = KINDS[kind]
    tokenizer_file(tokenizer)
    own = ({name: each[name] for name in ("prompt", "completion")} if kind == "chat" else each for each in records())
    return silo.prepare(own, Path(folder, kind), task, tokenizer=tokenizer, workers=1)


def model_for(kind, data, dropout=0.0, head=None):
    sizes = SIZES | {"vocab_size": data.vocab_size}
    if kind == "seq2seq":
        shape = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2, "decoder_start_token_id": 0}
        config = transformers.T5Config(vocab_size=data.vocab_size, dropout_rate=dropout, **shape)
    elif kind == "chat":
        config = transformers.LlamaConfig(**sizes, attention_dropout=dropout, tie_word_embeddings=True)
    else:
        dropouts = {"hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout}
        config = transformers.BertConfig(**sizes, **dropouts, num_labels=2 if kind == "qa" else 3)
    config.initializer_range = 0.3
    torch.manual_seed(0)
    return getattr(transformers, f"AutoModelFor{head or KINDS[kind][2]}").from_config(config)


def arguments_for(folder, **given):
    plain = {"optim": "sgd", "learning_rate": 0.1, "max_grad_norm": 0, "num_train_epochs": 2, "save_strategy": "no"}
    quiet = {"use_cpu": True, "disable_tqdm": True, "logging_steps": 1, "ddp_find_unused_parameters": False}
    return transformers.Seq2SeqTrainingArguments(str(folder), **plain | quiet | given)


def trainer_for(kind, data, folder, dropout=0.0, options=None, **given):
    own = {"max_tokens": 96} | ({"collate": silo.Packed(48)} if kind == "chat" else {})
    if kind == "qa":  # Its softmax takes in the padding, so batches must be equally wide to compare.
        own["loader_options"] = {"pad_to_multiple_of": 40}
    if kind == "chat":
        own["preprocess_logits_for_metrics"] = lambda logits, _: logits[..., :4]
    arguments = arguments_for(folder, predict_with_generate=kind == "seq2seq", generation_max_length=4, **given)
    kind_of_trainer = Seq2SeqTrainer if kind == "seq2seq" else Trainer
    model = model_for(kind, data, dropout)
    return kind_of_trainer(model, arguments, train_dataset=data, eval_dataset=data, **own | (options or {}))


def weights(model):
    return torch.cat([weight.detach().flatten() for weight in model.parameters()])


def result_of(trainer, **training):
    trainer.train(**training)
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    found = trainer.predict(trainer.eval_dataset)
    return weights(trainer.model), losses, found.predictions, found.label_ids, found.metrics["test_loss"]


if __name__ == "__main__":
    folder, results = Path(sys.argv[1]), {}
    for kind in KINDS:
        data = data_for(kind, folder)
        results[kind] = result_of(trainer_for(kind, data, folder / "run"))
    data, saving = data_for("tags", folder), {"save_strategy": "steps", "save_steps": 3}
    for name, checkpoint in (("unbroken", None), ("resumed", str(folder / "unbroken" / "checkpoint-3"))):
        trainer = trainer_for("tags", data, folder / name, dropout=0.2, **saving)
        results[name] = result_of(trainer, resume_from_checkpoint=checkpoint)
    torch.save(results, folder / f"rank{trainer.args.process_index}.pt")
    torch.distributed.destroy_process_group()
