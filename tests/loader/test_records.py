"""The records behind rows, and what the trainers get that tokenize for themselves."""

import gzip
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import silo
from support import needs
from support.chats import CHATML, END, called, said
from support.reference import SMOLLM
from support.texts import jsonl, write
from support.warned import warned

RECORDS = [{"text": f"heron number {at} " * (1 + at % 7) if at % 5 else " ", "id": at} for at in range(60)]


def behind(data):
    return [RECORDS[at] for at in dict.fromkeys(data.origin(row)[1] for row in range(len(data)))]


@pytest.mark.parametrize("stores", [False, True])
def test_records_follow_the_rows_of_views_and_derived_data(prepare, tmp_path, divide, stores):
    divide(700, 300)
    first, second = write(tmp_path / "a.jsonl", jsonl(RECORDS[:40])), tmp_path / "b.jsonl.gz"
    second.write_bytes(gzip.compress(b"{broken\n" + jsonl(RECORDS[40:])))
    task = silo.Text(max_length=12, overflow="window", keep=["id"], store_records=stores)
    data, _ = warned(prepare, [first, second], task, on_bad="skip")
    scattered = data[[*range(len(data) - 1, 0, -3)]]
    derived = [silo.save(scattered, tmp_path / "saved"), silo.dedup(data, tmp_path / "distinct")]
    for path in (first, second):
        path.unlink() if stores else os.utime(path, (0, 0))
    for view in (data, data[5:40], data.split(0.3)[1], scattered, *derived):
        assert list(view.records()) == [RECORDS[at] for at in dict.fromkeys(view["id"])]
    assert data.summary["windowed"] and data.summary["shards"] > 2


def test_tables_and_aligned_files_are_read_again(prepare, tmp_path):
    pq.write_table(pa.Table.from_pylist(RECORDS), tmp_path / "in.parquet")
    data = silo.save(prepare(tmp_path / "in.parquet"), tmp_path / "saved")
    assert list(data.records()) == behind(data) and list(data[[1, 1]].records()) == [RECORDS[2]] * 2
    stored = prepare(pa.Table.from_pylist(RECORDS), silo.Text(store_records=True))
    assert list(stored.records()) == behind(stored)
    pq.write_table(pa.Table.from_pylist([record | {"id": 0} for record in RECORDS]), tmp_path / "in.parquet")
    with pytest.raises(silo.DatasetError, match="has changed"):
        data.records()
    sides = [write(tmp_path / "in.en", "heron\ngull\n"), write(tmp_path / "in.de", "Reiher\nMöwe\n")]
    assert list(prepare(sides, silo.Parallel())[1:].records()) == [{"source": "gull", "target": "Möwe"}]


def test_it_says_if_an_input_has_changed_or_is_gone(prepare, tmp_path):
    source = write(tmp_path / "in.jsonl", jsonl(RECORDS))
    both = (data := prepare(source)), silo.save(data, tmp_path / "saved")
    write(source, jsonl(RECORDS).replace(b"number 31", b"number 32"))
    for each in both:
        with pytest.raises(silo.DatasetError, match=r"in\.jsonl has changed"):
            each.records()
    source.unlink()
    with pytest.raises(silo.DatasetError, match=r"in\.jsonl is gone"):
        data.records()
    with pytest.raises(silo.DatasetError, match=r"cannot be read twice.*store_records=True"):
        prepare(RECORDS).records()
    stored = prepare(RECORDS, silo.Text(store_records=True))
    assert list(stored.records()) == behind(stored) and stored.summary["digest"] == data.summary["digest"]


def test_records_are_those_that_the_transform_made(prepare, tmp_path):
    def shout(record):
        return None if record["id"] % 3 == 0 else record | {"text": record["text"].upper()}

    def twice(record):
        return [record | {"text": f"{word} {record['text']}"} for word in ("one", "two")][: record["id"] % 3]

    source = write(tmp_path / "in.jsonl", jsonl(RECORDS))
    data = prepare(source, transform=shout)
    expected = list(map(shout, behind(data)))
    assert list(data.records()) == list(silo.save(data, tmp_path / "saved").records(transform=shout)) == expected
    for given, problem in ((None, "with the transform shout"), (twice, "not with this one")):
        with pytest.raises(silo.DatasetError, match=problem):
            silo.open(data.path).records(transform=given)
    variants = prepare(source, transform=twice)
    assert list(variants[3:].records()) == [made for record in RECORDS for made in twice(record)][3:]
    with pytest.raises(silo.DatasetError, match="several records of one"):
        silo.save(variants, tmp_path / "variants").records(transform=twice)


def test_chats_come_in_trls_layouts(prepare, tmp_path):
    def records(task, *given):
        return list(prepare(write(tmp_path / "in.jsonl", jsonl(given)), task, SMOLLM).records())

    question, answer, _, other = said("Q", "A", "", "B")
    call = {"from": "function_call", "value": '{"name": "f", "arguments": "{\\"n\\": 1}"}'}
    tool = {"type": "function", "function": {"name": "f"}}
    as_read = {
        "role": "assistant",
        "tool_calls": [{"type": "function", "function": {"name": "f", "arguments": {"n": 1}}}],
    }
    assert records(
        silo.Chat(template=CHATML),
        {"instruction": "Q", "output": "A", "id": 7},
        {"prompt": "Q", "completion": "A"},
        {"conversations": [{"from": "human", "value": "Q"}, call], "tools": '[{"name": "f"}]'},
    ) == [
        {"messages": [question, answer], "id": 7},
        {"prompt": [question], "completion": [answer]},
        {"messages": [question, as_read], "tools": [tool]},
    ]
    pair = {"chosen": [question, answer], "rejected": [question, other]}
    assert records(silo.Preference(), pair) == [{"prompt": [question], "chosen": [answer], "rejected": [other]}]
    rated = {"messages": [question, answer], "kto_tag": "false"}
    assert records(silo.Unpaired(), rated) == [{"prompt": [question], "completion": [answer], "label": False}]
    problems = {"question": "Q", "answer": "A"}, {"messages": [question, answer]}
    assert records(silo.Prompts(), *problems) == [{"prompt": [question], "answer": "A"}] * 2
    assert records(silo.Chat(plain=True), problems[0]) == [{"prompt": "Q", "completion": "A"}]


def test_unpaired_answers_and_prompts_as_rows(prepare):
    rated = [{"messages": said("Q", "A", "R", answer), "label": label} for answer, label in (("B", True), ("C", 0))]
    data = prepare(rated, silo.Unpaired(), SMOLLM)
    (batch,) = silo.Loader(data, batch_size=2, shuffle=False)
    assert (data.decode(batch["rated_labels"]), batch["label"].tolist()) == (["B" + END, "C" + END], [1, 0])
    with pytest.raises(silo.SiloError):
        silo.Loader(data, batch_size=2, collate=silo.Causal())
    problems = [{"question": "Q"}, {"question": "Q " * 30}, {"question": " "}]
    prompts, _ = warned(prepare, problems, silo.Prompts(template=CHATML, max_length=20), SMOLLM)
    assert prompts.decode(0) == f"<|im_start|>user\nQ{END}\n<|im_start|>assistant\n"
    assert prompts.summary["dropped"] == {"empty": 1, "too_long": 1}


def test_to_datasets_keeps_each_call_as_it_is_and_passes_on_the_template(prepare, tmp_path):
    needs.module("datasets")
    pairs = [{"prompt": "Q", "chosen": called(**own), "rejected": "No."} for own in ({"port": "Cork"}, {"day": 3})]
    task = silo.Preference(template=CHATML, template_var={"mood": "calm"})
    rows = prepare(write(tmp_path / "in.jsonl", jsonl(pairs)), task, SMOLLM).to_datasets(cache_dir=tmp_path)
    assert [row["chosen"][0]["tool_calls"][0]["function"]["arguments"] for row in rows] == [
        {"port": "Cork"},
        {"day": 3},
    ]
    assert rows[0]["chat_template_kwargs"] == {"mood": "calm", "chat_template": CHATML}
    assert rows[0]["chosen_ids"] == rows[0]["chosen_input_ids"]
    only_ids, warnings = warned(prepare(pairs, task, SMOLLM).to_datasets, cache_dir=tmp_path)
    assert "chosen" not in only_ids.column_names and "store_records=True" in warnings


def test_prompts_reach_a_trainer_with_all_their_fields_as_they_are_now(prepare, tmp_path):
    needs.module("datasets")
    for answer in ("4", "5"):
        problems = [{"question": text, "answer": answer, "tests": [0.3, 10**25, "a"]} for text in ("Q", "R", "S" + END)]
        data, _ = warned(prepare, write(tmp_path / "in.jsonl", jsonl(problems)), silo.Prompts(), SMOLLM)
        found = [(row["prompt"], row["answer"], row["tests"]) for row in data[:2].to_datasets(cache_dir=tmp_path)]
        assert found == [(said(text), answer, [0.3, 10**25, "a"]) for text in "QR"]
        with pytest.raises(silo.DatasetError, match=r"text in 'S<\|im_end\|>' for a special token"):
            data.to_datasets(cache_dir=tmp_path)


def test_a_plain_pair_that_trl_would_misread_keeps_its_ids(prepare, tmp_path):
    needs.module("datasets")
    pairs = [{"prompt": text, "chosen": " A", "rejected": " B"} for text in ("Q", "R", "S" + END)]
    data, _ = warned(prepare, write(tmp_path / "in.jsonl", jsonl(pairs)), silo.Preference(plain=True), SMOLLM)
    rows, _ = warned(data.to_datasets, cache_dir=tmp_path)
    assert [row["chosen_ids"] for row in rows] == [row["chosen_ids"].tolist() for row in data]
    assert "chosen" not in rows.column_names


def test_a_mix_gives_an_epoch(chat, tmp_path):
    needs.module("datasets")
    parts = {
        name: chat(write(tmp_path / f"{name}.jsonl", jsonl([{"messages": said(name, str(at))} for at in range(count)])))
        for name, count in (("few", 2), ("many", 20))
    }
    mixed = silo.mix(parts, weights={"few": 1, "many": 1}, rows=12)
    rows, records = mixed.to_datasets(cache_dir=tmp_path), list(mixed.records())
    assert [record["messages"][0]["content"] for record in records] == ["few"] * 6 + ["many"] * 6
    assert [parts["few"].decode(row["labels"]) for row in rows] == [
        each["messages"][1]["content"] + END for each in records
    ]
