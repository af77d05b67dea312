"""Stable splits, saved views, and mixes by tokens."""

import pickle

import pytest

import silo
from support import commands
from support.copies import origins
from support.texts import column, sentences, write

PARTS = {"train": 0.8, "dev": 0.2}


def test_a_record_stays_in_its_part_when_others_are_added(prepare, tmp_path):
    texts = sentences(1000)
    before = silo.split(prepare(texts), tmp_path / "before", parts=PARTS)
    after = silo.split(prepare(["new", *texts[::-1], *texts[:50]]), tmp_path / "after", parts=PARTS)
    ids = [{name: set(map(tuple, column(part))) for name, part in parts.items()} for parts in (before, after)]
    assert all(ids[0][name] <= ids[1][name] for name in PARTS) and not ids[1]["train"] & ids[1]["dev"]
    assert sorted(origins(before["train"]) + origins(before["dev"])) == list(range(1000))
    assert 160 < len(before["dev"]) < 240
    assert origins(silo.split(prepare(texts), tmp_path / "seed", parts=PARTS, seed=1)["dev"]) != origins(before["dev"])


def test_groups_and_windows_stay_whole(tmp_path, bert):
    records = [{"text": text, "user": at % 30 if at % 7 else str(at % 30)} for at, text in enumerate(sentences(200))]
    task = silo.Text(keep=["user"], max_length=8, overflow="window")
    data = silo.prepare(write(tmp_path / "in.jsonl", records), tmp_path / "data", task, tokenizer=bert)
    found = commands.summary("split", data.path, "-o", tmp_path / "parts", "--parts", "a=0.5,b=0.5", "--by", "user")
    first, second = ({str(user) for user in silo.open(tmp_path / "parts" / name)["user"]} for name in "ab")
    assert first and second and not first & second
    assert [sum(part[key] for part in found["parts"].values()) for key in ("records", "rows")] == [200, len(data)]
    by_ids = silo.split(data, tmp_path / "by ids", parts=PARTS)
    assert not set(origins(by_ids["train"])) & set(origins(by_ids["dev"]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"parts": "train=0.9,dev=0.2"}, "add up to 1"),
        ({"parts": "../up=0.5,dev=0.5"}, "names with shares"),
        ({"parts": "a=0.5,a=0.5"}, "names with shares"),
        ({"parts": PARTS, "by": "user"}, "stored with keep"),
        ({"parts": "train=0.999,dev=0.001"}, "no record falls into 'dev'"),
    ],
)
def test_a_split_is_refused_before_anything_is_written(prepare, tmp_path, options, message):
    with pytest.raises(silo.SiloError, match=message):
        silo.split(prepare(sentences(20)), tmp_path / "parts", **options)
    assert not list(tmp_path.glob("parts/**/*.arrow"))


@pytest.mark.parametrize("name", ["text", "windows", "separate", "words", "retrieval"])
@pytest.mark.parametrize("rows", [slice(5, 40, 2), [9, 3, 3, 50]], ids=["in order", "reordered"])
def test_a_saved_view_is_the_view(datasets, tmp_path, name, rows):
    view = datasets[name][rows]
    saved = pickle.loads(pickle.dumps(silo.save(view, tmp_path / "saved")))
    assert list(map(str, saved)) == list(map(str, view)) and origins(saved) == origins(view)
    assert saved.labels == view.labels and saved.summary["tokens"] == view.summary["tokens"]
    assert silo.save(view, tmp_path / "saved").summary["shards_reused"] == 1
    with pytest.raises(silo.OutputError, match="made differently"):
        silo.save(datasets[name][:1], tmp_path / "saved")


def test_a_mix_by_tokens_gives_each_part_its_share_of_them(prepare):
    parts = {"long": prepare(sentences(200, most=300)), "short": prepare(sentences(2000, most=10))}
    tokens = dict.fromkeys(parts, 0)
    for batch in silo.Loader(
        silo.mix(parts, weights={"long": 0.3, "short": 0.7}, by="tokens", rows=8000), batch_size=500
    ):
        for source, count in zip(batch.sources, batch["attention_mask"].sum(axis=1).tolist(), strict=True):
            tokens[source] += count
    assert tokens["long"] / sum(tokens.values()) == pytest.approx(0.3, abs=0.02)
