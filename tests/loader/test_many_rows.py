"""What keeps large datasets small in memory gives what the plain way would."""

import gc
import os
import resource
import tracemalloc

import numpy as np
import pytest

import silo
from silo.dataset import shuffled_records
from silo.dataset.randomness import Permutations, hashed, key_of, permute
from silo.dataset.shards import resident
from silo.dataset.subset import Subset
from support.batches import plain
from support.texts import sentences


@pytest.mark.parametrize(("size", "share"), [(1, 1), (64, 1), (65, 0.5), (70_001, 0.9), (70_001, 0.001), (200, 0)])
def test_a_subset_is_the_list_of_its_rows(size, share):
    rng = np.random.default_rng(0)
    mask = rng.random(size) < share
    subset, rows = Subset(mask), np.flatnonzero(mask)
    asked = rng.permutation(len(rows))
    assert len(subset) == len(rows) and subset[asked].tolist() == rows[asked].tolist()
    assert np.concatenate(list(subset.in_parts())).tolist() == subset.keep_in(np.arange(size)).tolist() == rows.tolist()
    assert subset.mask(size // 3, size - 1).tolist() == mask[size // 3 : size - 1].tolist()


def test_many_permutations_at_once():
    counts, keys = [1, 4096, 4097, 10**9, 7], [key_of(number) for number in range(5)]
    which = np.random.default_rng(0).integers(5, size=500)
    positions = np.arange(500) % np.array(counts)[which]
    expected = [permute(keys[one], np.array([at]), counts[one])[0] for one, at in zip(which, positions, strict=True)]
    assert Permutations(keys, counts).at(which, positions).tolist() == expected


@pytest.mark.parametrize("stratify", [False, True])
@pytest.mark.parametrize("name", ["text", "windows"])
@pytest.mark.parametrize("rows", ["all", "some", "reordered"])
def test_splits_follow_one_sort_of_all_records(datasets, monkeypatch, name, stratify, rows):
    monkeypatch.setattr(shuffled_records, "_SORTED_AT_ONCE", 8)
    data, rng = datasets[name], np.random.default_rng(0)
    if rows != "all":
        data = data.select(rng.random(len(data)) < 0.7 if rows == "some" else rng.integers(len(data), size=80))
    records = [data.origin(row)[1] for row in range(len(data))]
    labels = {record: row["label"] * stratify for record, row in zip(records, data, strict=True)}
    hashes = dict(zip(sorted(labels), hashed(key_of("split", 3), np.arange(len(labels))).tolist(), strict=True))
    order = sorted(labels, key=lambda record: (labels[record], hashes[record]))
    count, held = len(order), round(len(order) * 0.3)
    steps = [(rank * held + count // 2) // count for rank in range(count + 1)]
    expected = [{record for rank, record in enumerate(order) if steps[rank + 1] > steps[rank]}, set(order[1::4])]
    options = {"seed": 3, "stratify": stratify, "by": "record"}
    found = [data.split(0.3, **options)[1], data.folds(4, **options)[1][1]]
    for part, wanted in zip(found, expected, strict=True):
        assert [part.origin(row)[1] for row in range(len(part))] == [record for record in records if record in wanted]


@pytest.mark.parametrize("resident_bytes", [0, 2**30])
def test_more_classes_than_a_block_has_rows(prepare, divide, monkeypatch, resident_bytes):
    monkeypatch.setattr(resident, "MAX_RESIDENT_BYTES", resident_bytes)
    divide(10**6, 2000)
    names = [f"é{number % 300}" if number % 7 else None for number in range(900)]
    data = prepare([{"text": "a", "label": name} for name in names], silo.Text(label="label", keep_unlabelled=True))
    (batch,) = silo.Loader(data, batch_size=900, shuffle=False)
    assert batch["labels"].tolist() == [data.labels["label"].index(name) if name else -100 for name in names]


def test_lengths_that_outgrow_their_narrow_type(prepare, divide):
    divide(10**6, 64)
    lengths = [1, 125, 253, 254, 40_000, 70_000, 3]
    data = prepare(["a " * length for length in lengths])
    assert data._view.lengths("input_ids").tolist() == [length + 2 for length in lengths]
    (batch,) = silo.Loader(data.select([2, 1]), batch_size=2, collate=silo.Masked(1.0), shuffle=False)
    assert (batch["labels"] != -100).sum(axis=1).tolist() == [253, 125]


@pytest.mark.slow
@pytest.mark.parametrize("collate", [None, silo.Masked(), silo.Causal(pack=8)], ids=["padded", "masked", "packed"])
def test_a_split_and_its_loader_hold_a_few_bytes_a_row(prepare, collate):
    records = ({"text": f"a {number // 2}", "label": number % 3} for number in range(300_000))
    data = prepare(records, silo.Text(label="label"), special={"eos": "[SEP]"})
    silo.Loader(data.split(0.1, stratify=True)[0], max_tokens=64, collate=collate)  # Its imports are not counted.
    data = silo.open(data.path)
    tracemalloc.start()
    try:
        loader = silo.Loader(data.split(0.1, stratify=True)[0], max_tokens=64, collate=collate)
        assert tracemalloc.get_traced_memory()[0] < 6 * len(loader.data)
    finally:
        tracemalloc.stop()


def test_a_mix_of_splits_is_read_past_the_mapping_with_few_files_open(prepare, divide, monkeypatch):
    divide(1000, 500)
    parts = [
        prepare(sentences(600, most=40 + number), silo.Text(max_length=30, overflow="window")) for number in (0, 1)
    ]

    def batches():
        mix = silo.mix({str(part.path): silo.open(part.path).split(0.2)[0] for part in parts}, alpha=0.5)
        found = list(loader := silo.Loader(mix, batch_size=4, whole_records=True))
        return plain(found), [batch.records.tolist() for batch in found], loader

    *expected, _ = batches()
    monkeypatch.setattr(resident, "MAX_RESIDENT_BYTES", max(part._view.stores[0].size for part in parts))
    monkeypatch.setattr(resource, "getrlimit", lambda _: (40, 40))
    gc.collect()  # Or the files of an earlier test would be closed meanwhile.
    files = len(os.listdir("/proc/self/fd"))
    *found, _loader = batches()
    assert found == expected and 0 < len(os.listdir("/proc/self/fd")) - files <= 10
