"""Saves each step's gradients under several divisions of the same steps. test_gradients.py runs it as two ranks."""

import contextlib
import sys

import torch
from dual_encoder import cached_backward, contrastive_loss, embed
from tiny_model import tiny_config
from torch import distributed
from torch.distributed.nn.functional import all_gather
from transformers import BertForMaskedLM, BertForSequenceClassification, BertLMHeadModel, BertModel

import silo

MODELS = {
    "classifier": (BertForSequenceClassification, None, {"num_labels": 3}),
    "masked": (BertForMaskedLM, silo.Masked(), {}),
    "causal": (BertLMHeadModel, silo.Causal(), {"is_decoder": True}),
    "packed": (BertLMHeadModel, silo.Causal(pack=24), {"is_decoder": True}),
}


def new_model(kind, data, settings, **options):
    torch.manual_seed(0)
    return kind(tiny_config(data, initializer_range=0.2, **settings), **options).double().eval()


def take_gradient(model):
    gradient = torch.cat([weight.grad.flatten() for weight in model.parameters()])
    model.zero_grad()
    return gradient


def step_gradients(model, loader):
    gradients = []
    for batch in loader:
        with contextlib.nullcontext() if batch.ends_step or loader.world_size == 1 else model.no_sync():
            (model(**batch.to("cpu")).loss * batch.weight).backward()
        if batch.ends_step:
            gradients.append(take_gradient(model))
    return torch.stack(gradients)


def retrieval_gradients(data, rank):
    encoder, found = new_model(BertModel, data, {}, add_pooling_layer=False), {}

    def vectors(batch):
        return [embed(encoder, batch.chunks(side, 999)[0]) for side in ("query", "passage")]

    def first_batch(**options):
        return next(iter(silo.Loader(data, collate=silo.Passages(hard_negatives=2), by_source=True, **options))).to(
            "cpu"
        )

    whole, half = first_batch(batch_size=8, rank=0), first_batch(batch_size=4, rank=rank, world_size=2)
    contrastive_loss(*vectors(whole), whole["passage_mask"]).backward()
    found["one batch"] = take_gradient(encoder)
    cached_backward(encoder, whole, chunk_size=5)
    found["cached"] = take_gradient(encoder)
    gathered = [torch.cat(all_gather(part)) for part in (*vectors(half), half["passage_mask"].double())]
    (contrastive_loss(*gathered) * half.weight).backward()
    found["two ranks"] = take_gradient(encoder) / 2
    distributed.all_reduce(found["two ranks"])
    return found


if __name__ == "__main__":
    distributed.init_process_group("gloo")
    rank, text, results = distributed.get_rank(), silo.open(sys.argv[1]), {}
    for name, (kind, collate, settings) in MODELS.items():
        model = new_model(kind, text, settings)
        results[name] = {
            "one batch": step_gradients(model, silo.Loader(text, batch_size=12, rank=0, collate=collate)),
            "1 rank × 4": step_gradients(model, silo.Loader(text, batch_size=3, rank=0, accumulate=4, collate=collate)),
            "2 ranks × 2": step_gradients(
                torch.nn.parallel.DistributedDataParallel(model),
                silo.Loader(text, batch_size=3, rank=rank, world_size=2, accumulate=2, collate=collate),
            ),
        }
    results["dual encoder"] = retrieval_gradients(silo.open(sys.argv[2]), rank)
    if rank == 0:
        torch.save(results, sys.argv[3])
    distributed.destroy_process_group()
