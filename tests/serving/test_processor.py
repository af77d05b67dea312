"""Requests in memory get the ids and the predictions that prepared data gets."""

import json
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import silo
from support import needs
from support.chats import said
from support.collections import beir_folder, collection
from support.reference import BERT, GPT2, ROBERTA, SMOLLM, T5
from support.texts import awkward_texts, write

REAL = {
    "classes": (
        "classify/*test*",
        silo.Text(label="category", max_length=12, prefix="asked: ", max_word_pieces=2),
        BERT,
    ),
    "windows": ("classify/*test*", silo.Text(label="category", max_length=9, overflow="window"), ROBERTA),
    "pairs": ("pairs/snli*", silo.Pairs(max_length=24), BERT),
    "words": ("ner/wnut17train.conll", silo.Words(max_length=24, overflow="window", overlap=4), ROBERTA),
    "trees": ("conllu/en*", silo.Words(), BERT),
    "qa": ("qa/*dev*", silo.QA(max_length=96, overlap=16), BERT),
    "parallel": ("pairs/snli*", silo.Parallel(fields=["sentence1", "sentence2"], prefix="say: ", max_length=12), T5),
    "chat": ("chat/alpaca*", silo.Chat(), SMOLLM),
    "preference": ("chat/dpo*", silo.Preference(), SMOLLM),
    "prompts": ("chat/alpaca*", silo.Prompts(), SMOLLM),
}


def real(prepare, name):
    pattern, task, tokenizer = REAL[name]
    data = prepare(min(needs.shared("data").glob(pattern)), task, tokenizer)
    return data.select(np.flatnonzero(np.isin(numbers := data._view.all_records(), np.unique(numbers)[:60])))


def as_lists(batch):
    return {name: array.tolist() for name, array in batch.items()}


def outputs_for(name, data, batch):
    draw, shape = np.random.default_rng(0), batch["input_ids"].shape
    if name == "qa":
        return draw.normal(size=shape), draw.normal(size=shape)
    if name == "parallel":
        return batch["labels"]
    if "words" in data.column_names:
        return {column: draw.normal(size=(*shape, len(names))) for column, names in data.labels.items()}
    return draw.normal(size=(shape[0], len(data.labels["label"])))


@pytest.mark.parametrize("name", REAL)
def test_real_records_get_the_batch_and_the_predictions_of_prepared_data(prepare, name, tmp_path):
    data = real(prepare, name)
    silo.processor(data).save(tmp_path / "model")
    side = "left" if name == "prompts" else "right"
    prepared = next(iter(silo.Loader(data, batch_size=len(data), shuffle=False, padding_side=side)))
    records, processor = list(data.records()), silo.processor(tmp_path / "model")
    batch = processor(records)
    assert as_lists(batch) == as_lists(prepared)
    if REAL[name][2] != SMOLLM:
        outputs = outputs_for(name, data, batch)
        expected = [line | {"file": None, "record": at} for at, line in enumerate(data.predictions(outputs))]
        assert [{"file": None} | line for line in processor.predictions(batch, outputs)] == expected


def test_labels_are_optional_and_a_blank_request_gets_an_answer(prepare):
    data = prepare(
        [{"text": "a heron", "label": "bird", "id": 1}, {"text": "a bee", "label": "bug", "id": 2}],
        silo.Text(label="label", keep=["id"]),
    )
    processor = silo.processor(data.path)
    batch = processor(["a heron", {"text": " ", "id": 7}])
    assert as_lists(batch) == {
        "input_ids": [[101, 1037, 22914, 102], [101, 102, 0, 0]],
        "attention_mask": [[1] * 4, [1, 1, 0, 0]],
    }
    expected = {"record": 1, "id": 7, "label": None, "prediction": "bug", "score": 0.999877}
    scores = {"scores": {"bird": 0.000123, "bug": 0.999877}}
    assert processor.predictions(batch, [[0, 0], [0, 9.0]], all_scores=True)[1] == expected | scores
    assert processor([{"text": "a"}, {"text": "b", "label": "bug"}])["labels"].tolist() == [-100, 1]
    for request, message in (({"body": "a"}, "the field 'text'"), (3, "a dict with"), ("a \ud83d", "surrogate")):
        with pytest.raises(silo.InputError, match=f"request 1: .*{message}"):
            processor(["fine", request])


@pytest.mark.parametrize(
    ("task", "tokenizer", "training", "blank"),
    [
        (silo.Text(), GPT2, "a heron", ""),
        (silo.Pairs(), BERT, {"text": "a", "text_b": "b", "label": "x"}, {"text": "", "text_b": ""}),
        (silo.Words(), ROBERTA, {"text": "Oslo", "entities": [[0, 4, "LOC"]]}, " "),
        (silo.Words(), BERT, {"words": ["Oslo"], "tags": ["B-LOC"]}, {"words": []}),
        (
            silo.QA(),
            BERT,
            {"question": "Who?", "context": "A heron", "answers": ["heron"]},
            {"question": "", "context": ""},
        ),
        (silo.Parallel(), T5, {"source": "a", "target": "b"}, ""),
        (silo.Chat(), SMOLLM, {"messages": said("a", "b")}, ""),
        (silo.Retrieval(), BERT, {"query": "a", "positive": "b"}, {"query": ""}),
        (
            silo.Choices(),
            BERT,
            {"question": "a", "choices": ["b", "c"], "answer": "A"},
            {"question": "", "choices": ["", ""]},
        ),
    ],
)
def test_every_task_answers_a_blank_request(prepare, task, tokenizer, training, blank):
    processor = silo.processor(prepare([training], task, tokenizer))
    for requests in ([blank], [blank, training] if not isinstance(task, silo.Retrieval) else [blank, {"query": "a"}]):
        batch = processor(requests)
        ids = next(iter(batch.values()))
        outputs = {
            silo.Pairs: np.zeros((len(ids), 1)),
            silo.Words: np.zeros((*ids.shape, 1)),
            silo.QA: (np.zeros(ids.shape), np.zeros(ids.shape)),
            silo.Choices: np.zeros(ids.shape[:2]),
        }.get(type(task), ids)
        assert len(ids) == len(requests) and ids.shape[-1] > 0
        assert [line["record"] for line in json.loads(json.dumps(processor.predictions(batch, outputs)))] == [
            *range(len(requests))
        ]


def test_a_chat_that_wants_an_answer_is_a_prompt(chat, prepare):
    processor = silo.processor(chat([{"messages": said("Who waits?", "A heron.")}]))
    asked = [said("Who waits?"), said("Who waits?", "A heron.", "And who hunts at night?")]
    prompts = prepare([{"messages": messages} for messages in asked], silo.Prompts(), SMOLLM)
    batch = processor(asked)
    assert as_lists(batch) == as_lists(
        next(iter(silo.Loader(prompts, batch_size=2, shuffle=False, padding_side="left")))
    )
    assert as_lists(processor("Who waits?")) == as_lists(processor(asked[:1]))
    written = np.hstack([batch["input_ids"], [prompts[0]["input_ids"][[-9, -8]]] * 2])
    assert [line["prediction"] for line in processor.predictions(batch, written)] == [
        prompts.decode(written[0, -2:])
    ] * 2


def test_questions_and_passages(prepare, tmp_path):
    made, task = collection(), silo.Retrieval(query_prefix="query: ", passage_prefix="passage: ", max_passage_length=9)
    data = prepare(beir_folder(made, tmp_path / "beir"), task)
    processor, query, passage = silo.processor(data), made.queries["q0"], made.corpus["d0"]
    assert processor([{"query": query}])["query_input_ids"].tolist() == [data[0]["query_ids"].tolist()]
    assert processor([passage], only="passages")["passage_input_ids"].tolist() == [
        data.corpus[0]["passage_ids"].tolist()
    ]
    both = {"query": query, "positive": passage, "negative": ["a", "b"]}
    assert processor([both, {"query": "a", "positive": "b"}])["passage_mask"].tolist() == [[1, 1, 1], [1, 0, 0]]
    assert silo.processor(data, collate=silo.Reranking())([both])["input_ids"].shape[:2] == (1, 3)
    for unclear in ("a text", {"_id": "1", "text": "a text"}):
        with pytest.raises(silo.InputError, match="only="):
            processor([unclear])
    processor.save(tmp_path / "model")
    assert not any(str(tmp_path).encode() in file.read_bytes() for file in (tmp_path / "model").rglob("*.json"))


def test_raw_text_is_split_as_an_export_with_its_own_tokens_was(prepare):
    text, bounds = "Don't fly to the U.S. today", [(0, 2), (2, 5), (6, 9), (10, 12), (13, 16), (17, 21), (22, 27)]
    export = {
        "text": text,
        "tokens": [{"start": start, "end": end} for start, end in bounds],
        "spans": [{"start": 17, "end": 21, "label": "LOC"}],
    }
    data = prepare([export], silo.Words(), ROBERTA)
    processor = silo.processor(data, collate=silo.TokenLabels())
    batch = processor([text])
    assert batch["input_ids"].tolist() == [data[0]["input_ids"].tolist()]
    logits = np.eye(3)[processor([export])["labels"].clip(0)] * 30
    entity = {"start": 17, "end": 21, "label": "LOC", "text": "U.S.", "score": 1.0}
    assert processor.predictions(batch, logits)[0]["entities"] == next(data.predictions(logits))["entities"] == [entity]


def test_the_transform_is_passed_again_and_rewriting_filters_apply(prepare):
    def shout(record):
        return {"text": record["body"].upper()}

    records = [{"body": "Write to heron@reeds.net now"}]
    data = prepare(records, silo.Text(), GPT2, transform=shout, filter=["pii"])
    with pytest.raises(silo.OptionError, match="Pass it again as transform="):
        silo.processor(data.path)
    assert silo.processor(data.path, transform=shout)(records)["input_ids"].tolist() == [data[0]["input_ids"].tolist()]
    assert "@" in records[0]["body"] and "HERON" not in data.decode(0)


def test_parts_with_different_prefixes_are_chosen_by_name(prepare):
    parts = {
        name: prepare([{"source": "a", "target": "b"}], silo.Parallel(prefix=f"{name}: "), T5)
        for name in ("ask", "say")
    }
    with pytest.raises(silo.OptionError, match="Choose one of 'ask', 'say'"):
        silo.processor(silo.mix(parts))
    assert silo.processor(silo.mix(parts), part="say")("a")["input_ids"].tolist() == [
        parts["say"][0]["source_ids"].tolist()
    ]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_threads_a_fork_and_a_pickle(prepare):
    texts = awkward_texts(0, 300)
    processor = silo.processor(data := prepare(["a heron"], silo.Text(), GPT2))
    expected = [as_lists(processor(texts[at : at + 5])) for at in range(295)]
    assert as_lists(pickle.loads(pickle.dumps(processor))(texts[:5])) == expected[0]
    shutil.rmtree(data.path)
    with ThreadPoolExecutor(6) as threads:
        found = threads.map(lambda at: as_lists(processor(texts[at : at + 5])), range(295))
        if not (child := os.fork()):
            os._exit(as_lists(processor(texts[:5])) != expected[0])
        assert list(found) == expected and os.waitpid(child, 0)[1] == 0


def test_it_needs_no_torch(prepare):
    script = "import sys, silo; silo.processor(sys.argv[1])('a heron'); sys.exit('torch' in sys.modules)"
    assert not subprocess.run([sys.executable, "-c", script, prepare(["a heron"]).path], check=False).returncode


def test_files_without_labels_or_targets_are_prepared_like_the_training_data(prepare, tmp_path):
    train = prepare([{"source": "a heron", "target": "ein Reiher"}], silo.Parallel(prefix="say: "), T5)
    silo.processor(train).save(tmp_path / "model")
    for name, content in (
        ("test.en", "a heron\n"),
        ("test.csv", "id,source\n1,a heron\n"),
        ("test.jsonl", '{"source": "a heron"}\n'),
    ):
        test = prepare(write(tmp_path / name, content), tokenizer=None, like=tmp_path / "model")
        assert list(test[0]) == ["source_ids"] and test[0]["source_ids"].tolist() == train[0]["source_ids"].tolist()
        assert next(test.predictions([train[0]["target_ids"]]))["prediction"] == "ein Reiher"
    train = prepare([{"text": "a", "stars": 1.5}, {"text": "b", "stars": 2.5}], silo.Text(label="stars"))
    test = prepare(write(tmp_path / "new.csv", "text,id\na,1\n"), tokenizer=None, like=train)
    assert [(line["label"], line["prediction"]) for line in test.predictions([3.0])] == [(None, 3.0)]
