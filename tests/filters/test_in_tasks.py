"""Filters serve every task, on either path through a worker, and what they did can be read back."""

import gzip
import json

import pytest

import silo
from silo.filters.identifiers import EMAIL
from support import commands
from support.filtering import article, menu
from support.reference import GPT2, SMOLLM
from support.texts import column, write

FILTERS = ["mojibake", "fineweb:language=en", "pii"]
GERMAN = "Der Reiher stand am frühen Morgen in der Mitte des Flusses und wartete auf die ersten Fische."
ENGLISH = "The heron stood in the middle of the river early in the morning and waited for the first fish."


def page(number):
    """A page and what the filters leave of it."""
    if number % 5 == 1:
        return (menu(number), None) if number % 2 else (" ", None)
    ending = "\nWrite to {} about the {} of this page."
    raw = f"Home\n{article(number)}{ending.format(f'anna{number}@heron.org', 'cafÃ©')}"
    return raw, article(number) + ending.format(EMAIL, "café")


@pytest.fixture
def pages(tmp_path):
    raw, cleaned = zip(*map(page, range(400)), strict=True)
    source = write(tmp_path / "in.jsonl", [{"id": number, "text": text} for number, text in enumerate(raw)])
    return source, [{"id": number, "text": text} for number, text in enumerate(cleaned) if text]


def test_rows_are_those_of_the_cleaned_texts_however_the_work_is_divided(prepare, pages, divide, tmp_path):
    source, cleaned = pages
    expected, accounts = prepare(cleaned, tokenizer=GPT2), []
    found = [prepare(source, tokenizer=GPT2, filter=FILTERS)]
    found.append(prepare(source, tokenizer=GPT2, filter=FILTERS, transform=lambda record: record))
    divide(50_000, 8000)
    found.append(prepare(source, tokenizer=GPT2, filter=FILTERS, workers=2))
    for data in found:
        assert data.summary["digest"] == expected.summary["digest"]
        assert [data.origin(row)[1] for row in range(len(data))] == [record["id"] for record in cleaned]
        counts = [data.summary[name] for name in ("records", "dropped", "removed", "rewritten")]
        accounts.append((counts, (data.path / "removed.jsonl").read_text(), data._view.manifest.statistics.spreads))
    assert accounts[0] == accounts[1] == accounts[2]
    assert accounts[0][0][3] == {"c4_short_lines": 320, "mojibake_lines": 320, "pii_email": 320}


@pytest.mark.parametrize("name", ["text.jsonl", "text.jsonl.gz"])
def test_the_text_comes_back_out_after_dedup_and_split(prepare, pages, tmp_path, name):
    source, cleaned = pages
    again = write(tmp_path / "again.jsonl", [{"id": -1, "text": page(0)[0]}, {"id": 400, "text": page(400)[0]}])
    data = prepare([source, again], silo.Text(max_length=64, overflow="window"), GPT2, filter=FILTERS)
    parts = silo.split(silo.dedup(data, tmp_path / "distinct"), tmp_path / "parts", parts={"train": 0.8, "dev": 0.2})
    records = []
    for part in parts:
        commands.run("export", parts[part].path, "-o", tmp_path / part / name, "--to", "jsonl", "--workers", 2)
        content = (tmp_path / part / name).read_bytes()
        records += map(json.loads, (gzip.decompress(content) if name.endswith(".gz") else content).splitlines())
    assert sorted(records, key=lambda record: record["id"]) == [*cleaned, {"id": 400, "text": page(400)[1]}]


def test_an_export_of_text_needs_the_transform_again(prepare, tmp_path):
    source, hook = write(tmp_path / "in.jsonl", ["a heron"]), "support.hooks:shout"
    job = "export", prepare(source, transform=hook).path, "-o", tmp_path / "out.jsonl", "--to", "jsonl"
    assert "was prepared with the transform" in commands.run(*job, status=1).stderr
    commands.run(*job, "--transform", hook)
    assert list(silo.read(tmp_path / "out.jsonl")) == [{"text": "A HERON"}]


def test_each_side_of_a_pair_is_judged_alone_or_by_its_field(prepare):
    records = [{"source": ENGLISH, "target": GERMAN}, {"source": ENGLISH, "target": ENGLISH + " "}]
    assert len(prepare(records, silo.Parallel(), filter="language:keep=en+de")) == 2
    sides = ["language:keep=en,field=source", "language:keep=de,field=target"]
    assert prepare(records, silo.Parallel(), filter=sides).summary["removed"] == {"language": 1}


def test_a_chat_is_judged_as_a_whole_and_rewritten_message_by_message(prepare):
    def conversation(question, answer):
        return {"messages": [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]}

    records = [conversation("Hi", f"{ENGLISH} Ask anna@heron.org."), conversation("Hi", GERMAN)]
    data = prepare(records, silo.Chat(store_records=True), SMOLLM, filter=["language:keep=en", "pii"])
    assert list(data.records()) == [conversation("Hi", f"{ENGLISH} Ask {EMAIL}.")]
    assert EMAIL in data.decode(0)


def test_answers_follow_their_rewritten_context(prepare):
    context = (
        "Menu\n" * 12
        + f"The kite came first, as all saw. Then a second kite came. Ask anna@heron.org now.\n{article(0)}"
    )
    answers = [("kite", context.index("kite")), ("anna@heron.org", context.index("anna")), ("Menu", 0)]
    records = [
        {"question": "Who?", "context": context, "answers": [{"text": t, "answer_start": at}]} for t, at in answers
    ]
    data = prepare(records, silo.QA(), GPT2, filter=["c4:language=en", "pii"])
    spans = [data.decode(row["input_ids"][row["start_position"] : row["end_position"] + 3]).strip() for row in data]
    assert spans == ["kite came first", f"{EMAIL} now."]
    assert data.summary["dropped"] == {"answer_not_found": 1}


def test_passages_and_words_are_rewritten_but_spans_are_refused(prepare):
    data = prepare(
        [{"query": "who?", "pos": ["ask anna@heron.org"], "neg": ["no"]}], silo.Retrieval(), GPT2, filter="pii"
    )
    assert data.decode(0, "positive_ids") == [f"ask {EMAIL}"]
    data = prepare([{"tokens": ["Ask", "anna@heron.org"], "tags": ["O", "B-PER"]}], silo.Words(), filter="pii")
    assert column(data, "words") == [["Ask", EMAIL]]
    with pytest.raises(silo.OptionError, match="its labelled spans would point at other words"):
        prepare([{"text": "Ask Anna", "spans": [{"start": 4, "end": 8, "label": "PER"}]}], silo.Words(), filter="pii")


def test_like_asks_what_becomes_of_the_filters(prepare):
    train = prepare([article(0), menu(1)], filter="fineweb")
    with pytest.raises(silo.OptionError, match=r'made with the filters .fineweb.* or pass filter="none"'):
        prepare([menu(2)], tokenizer=None, like=train)
    assert len(prepare([menu(2)], tokenizer=None, like=train, filter="none")) == 1


def test_half_an_emoji_is_a_bad_record_and_is_not_mended_in_silence(prepare, tmp_path):
    source = write(tmp_path / "in.jsonl", '{"text": "a@heron.org \\ud83d"}\n{"text": "fine"}\n')
    assert prepare(source, filter="pii", on_bad="skip").summary["rejected"] == 1
