"""A test set that is prepared like its training set keeps all its records and words."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import silo
from support.reference import SMOLLM
from support.texts import jsonl, write

LONG = "the heron waits by the old mill"


def test_the_options_that_drop_are_not_passed_on(prepare):
    records = [{"source": text, "target": "a b c"} for text in ("a", "a b", "a b c", LONG)]
    train = prepare(records, silo.Parallel(max_length=6, overflow="drop", min_length=4, max_ratio=1.2))
    test = prepare(records, tokenizer=None, like=train)
    assert (len(train), [len(ids) for ids in test["source_ids"]]) == (1, [3, 4, 5, 6])
    assert len(prepare(records, silo.Parallel(overflow="drop"), None, like=train)) == 3


def test_a_long_prompt_stays(prepare):
    records = [{"prompt": "Hi"}, {"prompt": LONG * 9}]
    train = prepare(records, silo.Prompts(max_length=40), SMOLLM)
    assert (len(train), len(prepare(records, tokenizer=None, like=train))) == (1, 2)


@pytest.mark.parametrize("labels", [{"tags": ["O"] * 7}, {"head": [0] * 7}], ids=["tags", "trees"])
def test_no_labelled_word_is_cut(prepare, labels):
    records = [{"words": LONG.split()} | labels, {"words": ["a"]} | {name: own[:1] for name, own in labels.items()}]
    test = prepare(records, tokenizer=None, like=prepare(records, silo.Words(max_length=5)))
    assert [word for words in test["words"] for word in words] == [*LONG.split(), "a"]


@pytest.mark.parametrize("name", ["test.jsonl", "test.parquet", "test.csv", "test.txt"])
def test_a_kept_field_that_the_file_lacks_is_left_out(prepare, tmp_path, name):
    train = prepare([{"text": "a", "id": 1, "votes": 3}], silo.Text(keep=["id", "votes"]))
    write(tmp_path / name, {"test.csv": "id,text\n2,b\n", "test.txt": "b\n"}.get(name, jsonl([{"text": "b", "id": 2}])))
    if name.endswith("parquet"):
        pq.write_table(pa.table({"text": ["b"], "id": [2]}), tmp_path / name)
    reading = {"format": "text"} if name.endswith("txt") else {}
    kept = prepare(tmp_path / name, tokenizer=None, like=train, **reading).column_names[1:]
    assert kept == ([] if name.endswith("txt") else ["id"])
    with pytest.raises(silo.InputError, match="votes"):
        prepare(tmp_path / name, silo.Text(keep=["votes"]), None, like=train, **reading)


def test_a_transform_is_passed_again_or_declined(prepare):
    train = prepare(["A"], transform=lambda record: {"text": record["text"] * 2})
    with pytest.raises(silo.OptionError, match=r"transform=.*no_transform=True"):
        prepare(["b"], tokenizer=None, like=train)
    assert train.decode(prepare(["b"], tokenizer=None, like=train, no_transform=True)[0]) == "[CLS] b [SEP]"
