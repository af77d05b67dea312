"""Stable splits, saved views, and mixes by tokens."""

import pickle
import shutil

import pytest

import silo
from silo.derive.dedup import grouping
from silo.files import on_disk
from support import commands
from support.copies import made_up, origins, prose, removals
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


@pytest.mark.parametrize("partition_size", [256, 2**20])
def test_the_largest_part_loses_what_is_nearly_in_another(prepare, tmp_path, monkeypatch, partition_size):
    for module in (grouping, on_disk):
        monkeypatch.setattr(module, "PARTITION_SIZE", partition_size)
    texts = [f"{prose(at // 3, 100)} copy {at % 3}" for at in range(600)]
    parts = silo.split(prepare(texts), tmp_path / "parts", parts="dev=0.15,train=0.7,test=0.15")
    held = origins(parts["dev"]) + origins(parts["test"])
    held_families = {number // 3 for number in held}
    assert origins(parts["train"]) == [at for at in range(600) if at // 3 not in held_families]
    leaked = removals(parts["train"])
    assert all(matched in held and matched // 3 == record // 3 for record, (matched, _) in leaked.items())
    assert len(leaked) == parts["train"].summary["dropped"]["leaked"] > 100
    assert sum(part.summary["records"] for part in parts.values()) == 600


def test_equal_texts_of_two_users_leak_but_two_emoji_do_not(prepare, tmp_path):
    texts = [text for user in range(20) for text in ("Thank you", chr(0x1F600 + user), prose(user, 9))]
    data = prepare([{"text": text, "user": at // 3} for at, text in enumerate(texts)], silo.Text(keep=["user"]))
    train = silo.split(data, tmp_path / "parts", parts=PARTS, by="user")["train"]
    assert {record % 3 for record in removals(train)} == {0} and {record % 3 for record in origins(train)} == {1, 2}


@pytest.mark.parametrize("by", [None, "record", "user"])
def test_a_part_that_is_split_again_gets_the_shares_asked_for(prepare, tmp_path, by):
    data = prepare([{"text": prose(at, 9), "user": at} for at in range(3000)], silo.Text(keep=["user"]))
    first = silo.split(data, tmp_path / "first", parts=PARTS, by=by)
    for name, part in first.items():
        again = silo.split(silo.dedup(part, tmp_path / f"{name}-distinct"), tmp_path / name, parts=PARTS, by=by)
        assert len(again["dev"]) / len(part) == pytest.approx(0.2, abs=0.05)


def test_stale_parts_go_and_nothing_else(prepare, tmp_path):
    data, out = prepare(sentences(300)), tmp_path / "parts"
    silo.split(data, out, parts="train=0.6,dev=0.2,test=0.2")
    write(out / "test" / "notes.txt", "mine")
    shutil.copytree(out / "dev", out / "backup")
    silo.split(prepare(sentences(300, seed=1)), out, parts="x=0.5,y=0.5")
    with pytest.raises(silo.OutputError, match=r"'dev', 'test', 'train' would overlap.*overwrite"):
        silo.split(data, out, parts="a=0.5,b=0.5")
    silo.split(data, out, parts="train=0.8,valid=0.2", overwrite=True)
    assert sorted(path.name for path in out.iterdir()) == ["backup", "test", "train", "valid", "x", "y"]
    assert [path.name for path in (out / "test").iterdir()] == ["notes.txt"]


def test_no_part_is_replaced_unless_all_can_be(prepare, tmp_path):
    out = tmp_path / "parts"
    parts = silo.split(prepare(sentences(300)), out, parts=PARTS)
    write(out / "mine" / "notes.txt", "mine")
    for data, shares, message in [
        (parts["dev"], PARTS, "cannot be the output too"),
        (prepare(sentences(300, seed=1)), "train=0.5,mine=0.5", "not silo's folder"),
        (prepare(["one"]), PARTS, "too few groups"),
    ]:
        with pytest.raises(silo.SiloError, match=message):
            silo.split(data, out, parts=shares, overwrite=True)
        assert all(silo.open(out / name).summary["digest"] == part.summary["digest"] for name, part in parts.items())


def test_a_rerun_writes_only_the_part_that_is_missing(prepare, tmp_path):
    data = prepare(made_up(200))
    first = silo.split(data, tmp_path / "parts", parts=PARTS)
    shutil.rmtree(tmp_path / "parts" / "train")
    second = silo.split(data, tmp_path / "parts", parts=PARTS)
    assert [(part.summary["digest"], part.summary["shards_reused"]) for part in second.values()] == [
        (first["train"].summary["digest"], 0),
        (first["dev"].summary["digest"], 1),
    ]


def test_a_part_that_is_split_again_beside_its_siblings_leaves_them(prepare, tmp_path):
    first = silo.split(prepare(sentences(300)), tmp_path / "parts", parts="train=0.6,dev=0.2,test=0.2")
    silo.split(first["dev"], tmp_path / "parts", parts="valid=0.5,test=0.5", overwrite=True)
    assert len(silo.open(tmp_path / "parts" / "train")) == len(first["train"])


def test_a_split_that_would_drop_most_of_its_largest_part_is_refused(prepare, tmp_path):
    with pytest.raises(silo.DatasetError, match=r"nearly duplicate one in another part.*Run dedup first"):
        silo.split(prepare([f"{prose(0, 100)} {at}" for at in range(100)]), tmp_path / "parts", parts=PARTS)
