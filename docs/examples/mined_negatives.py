"""Trains a retriever on two thirds of a collection's questions, in two rounds of mining, and scores it on the rest.

    python mined_negatives.py BEIR_FOLDER BM25_RUN

It needs `pip install pytrec-eval-terrier`, which has trec_eval's measures.
"""

import statistics
import sys
from pathlib import Path

import pytrec_eval
import torch
from sentence_transformers import SentenceTransformer, SentenceTransformerTrainingArguments
from sentence_transformers.sentence_transformer.losses import CachedMultipleNegativesRankingLoss

import silo
from silo.sentence_transformers import SentenceTransformerTrainer

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
folder, first_run = map(Path, sys.argv[1:])
model = SentenceTransformer(MODEL)


def prepare(run):
    """Gives the questions with negatives from a run. Only the first call tokenizes the corpus."""
    task = silo.Retrieval(run=run, ranks=(5, 50), title="joined")
    return silo.prepare(folder, "prepared/mined", task, tokenizer=MODEL, overwrite=True)


@torch.no_grad()
def encode(batch):
    return model.eval()(batch.to(model.device))["sentence_embedding"]


def rank_and_score(data, name):
    """Ranks the corpus for all questions, and prints nDCG@10 for those that are never trained on."""
    data.write_run(name, encode)
    held_out, judgments = {*data.split(1 / 3)[1]["query_id"]}, {}
    for line in silo.read(folder / "qrels"):
        if line["query-id"] in held_out:
            judgments.setdefault(line["query-id"], {})[line["corpus-id"]] = int(line["score"])
    with open(name) as lines:
        scores = pytrec_eval.RelevanceEvaluator(judgments, {"ndcg_cut.10"}).evaluate(pytrec_eval.parse_run(lines))
    print(f"{name}: nDCG@10 {statistics.mean(own['ndcg_cut_10'] for own in scores.values()):.3f}")


def train(data):
    arguments = SentenceTransformerTrainingArguments(
        "trained", num_train_epochs=4, per_device_train_batch_size=16, learning_rate=3e-5, save_strategy="no"
    )
    loss = CachedMultipleNegativesRankingLoss(model, mini_batch_size=16)
    SentenceTransformerTrainer(model, arguments, data.split(1 / 3)[0], loss=loss).train()


data = prepare(first_run)
rank_and_score(data, "before.run")
train(data)
rank_and_score(data, "round1.run")
data = prepare("round1.run")
train(data)
rank_and_score(data, "round2.run")
