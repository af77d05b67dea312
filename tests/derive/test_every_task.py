"""Every task goes through every job on real data, and comes out as a user would expect.

A task joins by its line in TASKS, and a job by its line in JOBS.
"""

import difflib
import json
import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest

import silo
from silo.jobs import JOBS, job_class
from silo.tasks import TASKS, task_class
from support import commands
from support.copies import listed, origins
from support.real_records import records_for
from support.reference import GPT2, ROBERTA, SMOLLM
from support.texts import write

pytestmark = pytest.mark.thorough
PLANTED = 20
GOLD = {"label": "label", "tag": "tag", "target_ids": "target"}
"""What a prediction calls the true value of each column."""
PLAIN_TEMPLATE = (
    "{% for turn in messages %}{{ turn.role }}: {{ turn.content }}{{ eos_token }}{% endfor %}"
    "{{ 'assistant: ' if add_generation_prompt }}"
)


def words_of(value):
    if isinstance(value, dict | list):
        return [word for each in (value.values() if isinstance(value, dict) else value) for word in words_of(each)]
    return re.findall(r"[^\W_]+", str(value).lower())


def kept(data):
    return set(origins(data))


def assert_adds_up(data, source):
    summary = data.summary
    assert summary["records"] == summary["kept"] + sum(summary["dropped"].values()) == source.summary["kept"]
    assert (summary["kept"], summary["rows"]) == (len(kept(data)), len(data))
    assert kept(source) - kept(data) == {line["origin"][1] for line in listed(data)}


def check_dedup(data, records, folder):
    distinct = silo.dedup(data, folder / "distinct")
    assert_adds_up(distinct, data)
    assert not kept(distinct) & set(range(len(records) - PLANTED, len(records)))
    for line in listed(distinct):
        ours, theirs = (records[line[side][1]] for side in ("origin", "matched"))
        assert line["matched"][1] in kept(distinct)
        for name in ours.keys() - {"answers"} if data.task == "retrieval" else ours:
            assert difflib.SequenceMatcher(None, words_of(ours[name]), words_of(theirs[name])).ratio() > 0.8
    assert len(listed(distinct)) < PLANTED + 0.03 * len(records)
    return distinct


def check_leaks(data, records, task, prepare, folder):
    """The test set is some of the records: as a raw file, and as a dataset with another tokenizer."""
    chosen = sorted(kept(data))[::15]
    items = [records[number] for number in chosen]
    test_words = f" {' '.join(words_of(items))} "
    if "template" in task.declared:
        task = replace(task, template=PLAIN_TEMPLATE)
    prepared = prepare(items, task, GPT2)
    for number, test in enumerate([write(folder / "test.jsonl", items), prepared]):
        clean = silo.dedup(data, folder / f"clean{number}", against=test)
        assert_adds_up(clean, data)
        assert not kept(clean) & set(chosen)
        for line in listed(clean):
            shared = " ".join(words_of(line["words"]))
            assert shared in test_words and shared in " ".join(words_of(records[line["origin"][1]]))
            assert len(shared.split()) >= 5 or line["origin"][1] in chosen


def check_splits(data, inputs, folder):
    stored = silo.split(data, folder / "parts", parts="train=0.7,dev=0.3")
    leaked = stored["train"].summary["dropped"]["leaked"]
    for parts, lost in ((stored.values(), leaked), (data.split(0.3), 0), ([held for _, held in data.folds(3)], 0)):
        assert sum(len(kept(part)) for part in parts) == len(kept(data)) - lost
        holders = Counter(shared for part in parts for shared in {inputs[number] for number in kept(part)})
        assert set(holders.values()) == {1}
        assert 0.15 < len(kept(list(parts)[-1])) / len(kept(data)) < 0.45
    assert leaked < 0.02 * len(kept(data))


def check_save_export_and_loader(data, folder):
    view = data.split(0.3)[1]
    saved = silo.save(view, folder / "saved")
    assert (list(map(str, saved)), origins(saved)) == (list(map(str, view)), origins(view))
    table = pq.read_table(silo.export(saved, folder / "saved.parquet", to="parquet", no_eos=True)["files"])
    first = saved.column_names[0]
    assert table.column(0).to_pylist() == [row[first].tolist() for row in saved]
    rows = [row for batch in silo.Loader(saved, batch_size=7) for row in batch.rows.tolist()]
    assert sorted(rows) == list(range(len(saved)))
    return saved


def check_predictions(data):
    """A model that gives the stored targets is right on every record. Data without targets has no predictions."""
    columns = data.column_names
    if "start_position" in columns:
        width = max(len(row["input_ids"]) for row in data)
        logits = [np.eye(width)[data[name]] * (data[name] > 0)[:, None] for name in ("start_position", "end_position")]
        assert data.score_answers(data.answers(*logits))["f1"] > 97
        outputs = tuple(logits)
    elif target := next((name for name in ("label", "tag", "target_ids") if name in columns), None):
        outputs = data[target]
    else:
        with pytest.raises(silo.OptionError, match="predictions need"):
            data.predictions([0] * len(data))
        return
    found = list(data.predictions(outputs))
    assert [line["record"] for line in found] == sorted(kept(data))
    assert "start_position" in columns or all(line["prediction"] == line[GOLD[target]] for line in found)


def check_every_command(data, folder):
    """Each runs as its help shows. What it writes has only rows that it was given, or it says why it cannot."""
    rows = set(map(str, data))
    for name in (name for name in JOBS if job_class(name).source_name == "data"):
        given, (out, *options) = map(str.split, job_class(name).example.split(" -o "))
        named = [f"{each.partition('=')[0]}={data.path}" if "=" in each else data.path for each in given]
        done = commands.run(name, *named, "-o", folder / name / out, *options, "--json", status=None)
        assert done.returncode == 0 or "keeps every column" in done.stderr, done.stderr
        for written in (silo.open(path.parent) for path in (folder / name).glob("**/manifest.json")):
            summary = written.summary
            assert summary["records"] == summary["kept"] + sum(summary["dropped"].values())
            assert set(map(str, written)) <= rows


@pytest.mark.parametrize("name", [*TASKS, "answers"])
def test_a_task_from_raw_records_to_predictions(prepare, tmp_path, monkeypatch, name):
    if name not in TASKS:  # It declares nothing but its columns.
        monkeypatch.setitem(TASKS, name, "structure.answers:Answers")
    kind = task_class(name)
    records, shared_field = records_for(kind())
    task = kind(label="label") if "label" in records[0] and "label" in kind.declared else kind()
    records += records[5 : 5 + 10 * PLANTED : 10]
    data = prepare(write(tmp_path / "in.jsonl", records), task, SMOLLM if "template" in kind.declared else ROBERTA)
    distinct = check_dedup(data, records, tmp_path)
    check_leaks(distinct, records, task, prepare, tmp_path)
    check_splits(data, [json.dumps(record[shared_field]) for record in records], tmp_path)
    check_predictions(check_save_export_and_loader(distinct, tmp_path))
    check_every_command(data, tmp_path)
