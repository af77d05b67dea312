"""Batches as plain values, and the layouts that loader tests go through."""

import numpy as np

import silo

LAYOUTS = {
    "text": ("text", None),
    "pairs": ("pairs", None),
    "separate": ("separate", None),
    "parallel": ("parallel", None),
    "causal": ("gpt2", silo.Causal()),
    "packed": ("gpt2", silo.Causal(pack=16)),
    "masked": ("pairs", silo.Masked()),
    "whole words": ("text", silo.Masked(0.3, whole_word=True)),
    "translation masked": ("parallel", silo.Masked()),
    "words": ("words", None),
    "grid": ("words", silo.WordGrid()),
    "token labels": ("words", silo.TokenLabels("upos")),
    "passages": ("retrieval", silo.Passages(hard_negatives=2, negatives=1, positive="random")),
}


def content(batch):
    return batch.rows.tolist(), {name: np.asarray(array).tolist() for name, array in batch.items()}


def plain(batches):
    return [(*content(batch), batch.weight, batch.ends_step) for batch in batches]


def target_count(layout, batch):
    """As a stock loss would count them."""
    if layout in ("causal", "packed"):
        return int((batch["labels"][:, 1:] != -100).sum())
    if "head" in batch:
        return int((batch["head"] != -100).sum())
    return int((batch["labels"] != -100).sum()) if "labels" in batch else len(next(iter(batch.values())))


def id_cells(layout, batch):
    return sum(
        array.size
        for name, array in batch.items()
        if name.endswith("input_ids") or (layout, name) == ("parallel", "labels")
    )


def steps_of(data, world_size, accumulate, **options):
    """Each step's batches in their global order."""
    loaders = [
        silo.Loader(data, rank=rank, world_size=world_size, accumulate=accumulate, **options)
        for rank in range(world_size)
    ]
    expected = {(len(loader), loader.steps) for loader in loaders}
    passes = [list(loader) for loader in loaders]
    assert expected == {(len(batches), len(batches) / accumulate) for batches in passes} and len(expected) == 1
    assert all(
        batch.ends_step == (at % accumulate == accumulate - 1) for batches in passes for at, batch in enumerate(batches)
    )
    ordered, size = [batch for turn in zip(*passes, strict=True) for batch in turn], world_size * accumulate
    return [ordered[start : start + size] for start in range(0, len(ordered), size)]
