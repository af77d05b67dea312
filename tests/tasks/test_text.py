import random
import re
import warnings
from bisect import bisect_right
from itertools import groupby

import pytest

import silo
from support import needs
from support.reference import BERT, GPT2, THREE, XLMR, edited, reference, tokenizer_file, windows
from support.texts import awkward_texts, column, sentences, without_specials, write


@pytest.mark.parametrize("model", [*THREE, GPT2])
@pytest.mark.parametrize("overflow", ["truncate", "drop", "window"])
def test_lengths_against_the_reference(prepare, model, overflow):
    rng, expected = random.Random(model + overflow), reference(model)
    texts = [without_specials(text) for text in awkward_texts(1, 150) + sentences(150) if text.strip()]
    for max_length in [rng.randint(3, 40)] if model == XLMR else [3, rng.randint(4, 12), rng.randint(13, 60)]:
        room = max_length - expected.added(1)
        overlap = rng.randrange(room) if overflow == "window" else 0
        data = prepare(iter(texts), silo.Text(max_length=max_length, overflow=overflow, overlap=overlap), model)
        pieces = list(map(expected.pieces, texts))
        rows = {
            "truncate": [(at, expected.ids(text, max_length=max_length)) for at, text in enumerate(texts)],
            "drop": [(at, expected.wrap(ids)) for at, ids in enumerate(pieces) if len(ids) <= room],
            "window": [
                (at, expected.wrap(part)) for at, ids in enumerate(pieces) for part in windows(ids, room, overlap)
            ],
        }[overflow]
        assert [(data.origin(at)[1], ids) for at, ids in enumerate(column(data))] == rows
        lost = [max(0, len(ids) - room) * (overflow == "truncate") for ids in pieces]
        summary = data.summary
        assert (summary["truncated"], summary["tokens_cut"]) == (sum(map(bool, lost)), sum(lost))
        assert (summary["rows"], summary["tokens"]) == (len(rows), sum(len(ids) for _, ids in rows))
        assert summary["records"] == len(texts) == summary["kept"] + sum(summary["dropped"].values())


def test_empty_text_is_counted_and_blank_lines_are_not(prepare, tmp_path):
    source = write(tmp_path / "in.jsonl", '{"text": "one"}\n\n  \n{"text": " \\n"}\n{"text": ""}\n{"text": "two"}')
    data = prepare(source)
    assert (data.summary["records"], data.summary["dropped"]) == (4, {"empty": 2})
    assert [data.origin(row) for row in (0, 1)] == [(str(source), 0), (str(source), 3)]
    assert prepare(write(tmp_path / "in.txt", "one\n\n \t\ntwo\n")).summary["records"] == 2


def test_kept_fields_keep_their_types(prepare):
    values = [7, "007", None, [1, {"a": 2.5}], True, "é\n"]
    data = prepare(
        [{"meta": {"body": "heron", "id": value}} for value in values], silo.Text(field="meta.body", keep=["meta.id"])
    )
    assert column(data, "meta.id") == values


@pytest.mark.parametrize("model", THREE)
@pytest.mark.parametrize("overlap", [0, 12])
def test_windows_end_at_sentence_ends(prepare, model, overlap):
    expected = reference(model)
    parts = [f" Then {text}{'.!?'[at % 3]}" for at, text in enumerate(sentences(60, most=3))]
    text = "Mr. J. Heron waited." + "".join(parts)
    data = prepare([text], silo.Text(max_length=40, overflow="sentences", overlap=overlap), model)
    whole, rows = expected.pieces(text), [ids[1:-1] for ids in column(data)]
    ends = [len(expected.pieces(text[: len(text) - len("".join(parts[at:]))])) for at in range(len(parts) + 1)]
    covered, shared = 0, 0
    for row in rows:
        start = next(
            start
            for start in (covered, *reversed([0, *ends]))
            if start <= covered and whole[start : start + len(row)] == row
        )
        assert covered - start <= overlap and start + len(row) in ends and len(row) <= 38
        assert start + len(row) == len(whole) or ends[ends.index(start + len(row)) + 1] - start > 38
        shared, covered = shared + covered - start, start + len(row)
    assert covered == len(whole) and bool(shared) == bool(overlap)


def test_sentence_windows_without_spaces_or_without_ends(prepare):
    chinese, endless = "今天天气很好，我们去公园。" * 30, "heron " * 100
    data = prepare([chinese, endless], silo.Text(max_length=30, overflow="sentences"), XLMR)
    for record, text in enumerate([chinese, endless]):
        rows = [ids[1:-1] for at, ids in enumerate(column(data)) if data.origin(at)[1] == record]
        assert [token for row in rows for token in row] == reference(XLMR).pieces(text)
        assert record or {row[-1] for row in rows} == {reference(XLMR).pieces(chinese)[-1]}


@pytest.mark.parametrize("model", THREE)
@pytest.mark.parametrize("kernel", ["0", "1"])
def test_the_cap_on_raw_text(prepare, monkeypatch, model, kernel):
    monkeypatch.setenv("SILO_KERNEL", kernel)
    expected, blob = reference(model), "aGVsbG8-d29y/" * 400
    texts = [f"one two {blob} three\n{blob[:90]}\n\nfour {blob[:90]} ", *sentences(100), blob[:40]]
    words = [list(map(expected.pieces, re.findall(r"\s*\S+|\s+", text))) for text in texts]
    data = prepare(iter(texts), silo.Text(max_word_pieces=4), model)
    capped = [expected.wrap([token for word in text for token in word[:4]]) for text in words]
    assert column(data) == capped
    over = [len(word) - 4 for text in words for word in text if len(word) > 4]
    assert (data.summary["capped_words"], data.summary["tokens_capped"]) == (len(over), sum(over))


@pytest.mark.parametrize("model", THREE[:2])
def test_capping_awkward_text_gives_one_result_on_both_paths(prepare, monkeypatch, model):
    fast = prepare(iter(awkward_texts(4, 1500)), silo.Text(max_word_pieces=3), model, allow_unknown=True).summary
    monkeypatch.setenv("SILO_KERNEL", "0")
    plain = prepare(iter(awkward_texts(4, 1500)), silo.Text(max_word_pieces=3), model, allow_unknown=True).summary
    assert (fast["encoder"], plain["encoder"]) == ("kernel", "tokenizers") and fast["capped_words"] > 500
    assert all(fast[name] == plain[name] for name in ("digest", "capped_words", "tokens_capped"))


def test_the_cap_where_words_do_not_encode_as_they_do_alone(prepare, tmp_path):
    prefixed = edited(GPT2, tmp_path, lambda config: config["pre_tokenizer"].update(add_prefix_space=True))
    expected, text = reference(prefixed), "one\ntwo " + "q-z/" * 20 + "\nthree"
    whole, start = expected.pieces(text), len(expected.pieces("one\ntwo"))
    assert column(prepare([text], silo.Text(max_word_pieces=5), prefixed)) == [whole[: start + 5] + whole[-2:]]


@pytest.mark.reference
@pytest.mark.parametrize("model", ["llama3", "llama4", "mistral", "llama2", "gemma"])
def test_the_cap_with_todays_tokenizers(prepare, model):
    """By the offsets of `tokenizers`, a token belongs to the word in which it starts."""
    text = " ".join([*sentences(4000, most=9), "aGVsbG8-d29y/" * 400, "zqzqzqzqzqzqzqzqzq", "end"])
    encoding, ends = reference(model).raw.encode(text, add_special_tokens=False), re.finditer(r"\S(?= |$)", text)
    ends = [match.end() for match in ends]
    tokens = zip(encoding.ids, encoding.offsets, strict=True)
    words = [[token for token, _ in word] for _, word in groupby(tokens, lambda pair: bisect_right(ends, pair[1][0]))]
    data = prepare([{"text": text}], silo.Text(max_word_pieces=6), str(tokenizer_file(model)))
    assert column(data) == [reference(model).wrap([token for word in words for token in word[:6]])]
    assert data.summary["capped_words"] == sum(len(word) > 6 for word in words) > 1


@pytest.mark.parametrize("language", ["zho-CN", "jpn", "tha"])
def test_scripts_without_spaces_are_never_capped(prepare, language):
    lines = needs.shared(f"data/news/newstest2019.{language}").read_text().split("\n")
    texts = [line for line in lines if len(line) > 30 and not re.search("[ -~\xa0\u3000]", line)]
    data = prepare(iter(texts), silo.Text(max_word_pieces=2), GPT2)
    assert len(texts) > 10 and column(data) == list(map(reference(GPT2).ids, texts))


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (silo.Text(), None),
        (silo.Text(label="id", labels=["1"]), "1 sequence longer than the model's limit of 512"),
        (silo.Text(max_length=100), "truncation lost 8\\d% of the tokens"),
        (silo.Text(max_length=512, overflow="window", max_word_pieces=2), "the cap on words removed"),
        (silo.Text(max_length=512, overflow="window", label="id", labels=["1"]), "each window carries"),
        (silo.Text(max_length=512, overflow="window"), None),
    ],
)
def test_warnings(prepare, task, message):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        prepare([{"text": "the " * 550 + "-" * 60, "id": 1}], task, BERT)
    found = [str(warning.message) for warning in caught if warning.category is silo.SiloWarning]
    assert len(found) == bool(message) and all(re.search(message, text) for text in found)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_length": 0}, "max_length: expected"),
        ({"max_length": "8"}, "whole number"),
        ({"max_length": 2}, "expected 3 or more"),
        ({"max_length": 12, "overflow": "window", "overlap": 10}, "expected 13 or more"),
        ({"overflow": "window"}, "needs max_length="),
        ({"max_length": 12, "overlap": 2}, 'needs overflow="window"'),
        ({"overflow": "wrap"}, "expected one of truncate"),
        ({"keep": ["input_ids"]}, "silo's own columns"),
        ({"labels": ["a", "b"]}, "there are none"),
    ],
)
def test_bad_options_are_refused_before_any_work(prepare, tmp_path, options, message):
    with pytest.raises(silo.OptionError, match=message):
        prepare(["a b"], silo.Text(**options))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("model", [BERT, GPT2])
def test_every_window_has_the_prefix(prepare, model):
    text, known = "the mill by the river stood for a century and then it fell", reference(model)
    assert column(prepare([{"text": text}], silo.Text(prefix="passage: "), model), "input_ids") == [
        known.ids(f"passage: {text}")
    ]
    head, whole = known.pieces("passage:"), known.pieces(f"passage: {text}")
    data = prepare([{"text": text}], silo.Text(prefix="passage: ", max_length=10, overflow="window", overlap=1), model)
    parts = windows(whole[len(head) :], 10 - known.added(1) - len(head), 1)
    assert len(parts) > 1 and column(data, "input_ids") == [known.wrap(head + part) for part in parts]


@pytest.mark.parametrize(
    ("kind", "fields", "least"),
    [
        (silo.Text, "text", 5),
        (silo.Pairs, "text text_b", 9),
        (silo.Parallel, "source target", 5),
        (silo.QA, "question context", 9),
        (silo.Retrieval, "query positive", 5),
    ],
)
def test_short_records_are_dropped(prepare, kind, fields, least):
    data = prepare([dict.fromkeys(fields.split(), text) for text in ("a b", "a b c", "a")], kind(min_length=least))
    assert (len(data), data.origin(0)[1], data.summary["dropped"]["too_short"]) == (1, 1, 2)


def test_prepare_takes_the_options_that_every_task_has(tmp_path):
    records = [{"text": "a", "id": 1, "url": "u"}]
    data = silo.prepare(records, tmp_path / "first", tokenizer=BERT, keep=["id"])
    again = silo.prepare(records, tmp_path / "second", like=data, keep=["url"])
    assert (data[0]["id"], again[0]["url"]) == (1, "u")
