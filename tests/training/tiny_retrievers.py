"""Tiny models of sentence-transformers. As a script, it trains some on each rank and saves their weights."""

import sys
from pathlib import Path

import sentence_transformers as library
import torch
import transformers
from sentence_transformers.cross_encoder import losses as reranking_losses
from sentence_transformers.sentence_transformer import losses as embedding_losses

import silo
from silo.sentence_transformers import CrossEncoderTrainer, SentenceTransformerTrainer
from support.collections import beir_folder, collection
from support.reference import BERT

MADE = collection(passages=400, queries=12)
SIZES = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
ON_TWO_RANKS = [("embedding", "CachedMultipleNegativesRankingLoss"), ("reranking", "MarginMSELoss")]


def saved_model(folder):
    torch.manual_seed(0)
    plain = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0, "initializer_range": 0.3, "num_labels": 1}
    transformers.BertForSequenceClassification(transformers.BertConfig(**SIZES, **plain)).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(BERT).save_pretrained(folder)


def prepared(folder):
    """Saves a model, and prepares data with a teacher's scores."""
    saved_model(folder / "model")
    beir_folder(MADE, folder / "beir")
    task = silo.Retrieval(run=folder / "run.txt", scores=folder / "scores.tsv")
    return silo.prepare(folder / "beir", folder / "data", task, tokenizer=BERT)


def model_and_loss(folder, kind, name, **options):
    is_reranker = kind == "reranking"
    model = (library.CrossEncoder if is_reranker else library.SentenceTransformer)(str(folder / "model"), device="cpu")
    options |= {"mini_batch_size": 3} if name.startswith("Cached") else {}
    return model, getattr(reranking_losses if is_reranker else embedding_losses, name)(model, **options)


def trainer_for(folder, data, kind, name, loss_options=None, collate=None, evaluator=None, **given):
    model, loss = model_and_loss(folder, kind, name, **loss_options or {})
    plain = {"optim": "sgd", "learning_rate": 0.01, "max_grad_norm": 0, "num_train_epochs": 2, "save_strategy": "no"}
    plain |= {"per_device_train_batch_size": 3, "use_cpu": True, "disable_tqdm": True, "logging_steps": 1}
    plain |= {"output_dir": str(folder / "run"), "ddp_find_unused_parameters": kind == "embedding"}
    trainer, arguments = {
        "embedding": (SentenceTransformerTrainer, library.SentenceTransformerTrainingArguments),
        "reranking": (CrossEncoderTrainer, library.CrossEncoderTrainingArguments),
    }[kind]
    collate = collate or silo.Passages(hard_negatives=2)
    return trainer(model, arguments(**plain | given), data, data, loss, evaluator, collate=collate)


def trained(trainer, **options):
    trainer.train(**options)
    return torch.cat([weight.detach().flatten() for weight in trainer.model.parameters()])


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    data = silo.open(folder / "data")
    results = {name: trained(trainer_for(folder, data, kind, name)) for kind, name in ON_TWO_RANKS}
    gathering = trainer_for(folder, data, "embedding", "MultipleNegativesRankingLoss", {"gather_across_devices": True})
    results["gathering"] = trained(gathering)
    torch.save(results, folder / f"rank{gathering.args.process_index}.pt")
    torch.distributed.destroy_process_group()
