"""The statistics against figures worked out from `tokenizers` and NumPy."""

import json
import random
import shutil
import warnings

import numpy as np
import pytest

import silo
from silo.tasks.survey import histogram_of
from support import commands, needs
from support.reference import BERT, GPT2, T5, reference
from support.texts import sentences, write

SHARES = {"min": 0, "median": 50, "p90": 90, "p99": 99, "max": 100}
URL = "https://example.org/a/b/c?x=1&y=2&zz=q9q8q7q6q5"


def percentiles(lengths):
    return {name: int(np.percentile(lengths, share, method="lower")) for name, share in SHARES.items()}


def advice(prepare, *arguments, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        prepare(*arguments, **options)
    return " ".join(str(warning.message) for warning in caught)


def test_histograms_are_exact_up_to_512_and_close_above():
    rng = random.Random(0)
    for scale in (3, 60, 400, 5000, 10**6):
        lengths = np.array([int(rng.expovariate(1 / scale)) for _ in range(rng.randint(1, 3000))])
        histogram = histogram_of(lengths[::2])
        histogram.add(histogram_of(lengths[1::2]))
        for name, expected in percentiles(lengths).items():
            assert expected <= histogram.percentiles()[name] <= (expected if expected <= 512 else expected * 1.016)
        for limit in (8, 100, 384, 512, 1024, 8192):
            longer, lost = histogram.beyond(limit)
            assert longer == (lengths > limit).sum()
            assert (
                abs(lost - np.maximum(0, lengths - limit).sum())
                <= (limit > 512) * 0.008 * lengths[lengths > limit].sum()
            )


@pytest.mark.parametrize("model", [BERT, GPT2, T5])
@pytest.mark.parametrize("span_bytes", [10**6, 9000])
def test_text(prepare, divide, tmp_path, model, span_bytes):
    texts = sentences(500)
    texts[7], texts[430], texts[440] = "", f"see {URL} {{ 🙂 now", f"{URL}\t中文" + "中文" * 9
    files = [
        write(tmp_path / name, [{"text": text} for text in part])
        for name, part in (("a.jsonl", texts[:200]), ("b.jsonl", texts[200:]))
    ]
    divide(span_bytes, 2000)
    found = prepare(files, silo.Text(max_length=30), tokenizer=model).summary["statistics"]
    tokenizer, texts = reference(model), [text for text in texts if text]
    pieces = [tokenizer.pieces(text) for text in texts]
    lengths = np.array(list(map(len, pieces))) + {BERT: 2, GPT2: 0, T5: 1}[model]
    longest = int(lengths.argmax()) + 1
    assert found["lengths"]["input_ids"] == {
        "before": percentiles(lengths),
        "after": percentiles(np.minimum(lengths, 30)),
        "longest": {"file": str(files[longest >= 200]), "record": longest % 200 if longest < 200 else longest - 200},
    }
    words = [word for text in texts for word in text.split()]
    assert found["words"] == len(words) and found["pieces_per_word"] == round(sum(map(len, pieces)) / len(words), 4)
    assert found["unknown_tokens"] == sum(ids.count({BERT: 100, GPT2: -1, T5: 2}[model]) for ids in pieces)
    assert found["long_words"][0] == {
        "word": URL,
        "pieces": len(tokenizer.pieces(" " + URL)),
        "file": str(files[1]),
        "record": 230,
    }
    assert all(word["pieces"] == len(tokenizer.pieces(" " + word["word"])) for word in found["long_words"])


def test_every_task_names_the_record_of_its_longest_word_and_sequence(prepare):
    short, long = "a heron", f"the mill {URL}"
    records = [
        {
            "text": short,
            "other": text,
            "words": text.split(),
            "question": short,
            "positive_ctxs": [short],
            "hard_negative_ctxs": [short, text],
        }
        for text in (short, short, long, short)
    ]
    size = len(reference(BERT).pieces(long)) + 2
    for task, column, most in (
        (silo.Pairs(fields=["text", "other"], max_length=12), "input_ids", size + 3),
        (silo.Pairs(fields=["text", "other"], separate=True, max_length=12), "second_ids", size),
        (silo.Parallel(fields=["text", "other"], max_length=12, overflow="drop"), "target_ids", size),
        (silo.Words(max_word_pieces=0, max_length=12), "input_ids", size),
        (silo.Retrieval(max_passage_length=12), "passage_ids", size),
    ):
        found = prepare(records, task).summary["statistics"]
        lengths, word = found["lengths"][column], found["long_words"][0]
        assert (lengths["before"]["max"], lengths["longest"]["record"], word["word"], word["record"]) == (
            most,
            2,
            URL,
            2,
        )
        assert word["pieces"] == size - 4


def test_the_treebanks_worst_word_is_found(prepare):
    source = needs.shared("data/conllu/en_ewt-ud-dev.conllu")
    forms = {(form, number) for number, record in enumerate(silo.read(source)) for form in record["words"]}
    pieces, record = max((len(reference(BERT).pieces(form)), -number) for form, number in forms)
    word = prepare(source, silo.Words()).summary["statistics"]["long_words"][0]
    assert (word["pieces"], word["record"]) == (pieces, -record)


def test_reused_shards_bring_their_statistics(prepare, tmp_path):
    first, second = write(tmp_path / "a.txt", "a heron waits\n"), write(tmp_path / "b.txt", f"go\nsee {URL}\n")
    expected = prepare([first, second]).summary["statistics"]
    prepare(second, out=tmp_path / "out")
    for reused in (1, 2):
        summary = prepare([first, second], out=tmp_path / "out").summary
        assert (summary["shards_reused"], summary["statistics"]) == (reused, expected)
    shutil.rmtree(tmp_path / "out" / ".silo")
    third = write(tmp_path / "c.txt", "rain\n")
    assert prepare([first, second, third], out=tmp_path / "out").summary["statistics"]["shards_covered"] == 1
    assert "cover 1 of the shards" in commands.run("inspect", tmp_path / "out").stdout


def test_advice_comes_only_when_something_is_off(prepare):
    assert advice(prepare, sentences(50)) == advice(prepare, ["a [SEP]"], silo.Text(specials_as_tokens=True)) == ""
    assert "50% of the records were dropped" in advice(
        prepare, ["a", "a b c"], silo.Text(max_length=3, overflow="drop")
    )
    assert "no record has a label in 'x'" in advice(prepare, ["a"], silo.Text(label="x", keep_unlabelled=True))
    assert "probably the wrong tokenizer" in advice(
        prepare, ["გამარჯობა მსოფლიო"] * 3, tokenizer=T5, allow_unknown=True
    )
    assert "'[SEP]' 2 times, '[MASK]' 1 time" in advice(prepare, ["a [SEP] b [SEP]", "[MASK]", "c", "d"])
    assert "'<|endoftext|>' 1 time" in advice(prepare, ["a<|endoftext|>b"], tokenizer=GPT2)
    assert "100% of the records were truncated" in advice(prepare, ["a " * 99], silo.Text(max_length=100))
    assert "record 1 in <iterable> has 300 pieces" in advice(prepare, ["a", "=" * 300], silo.Text(max_length=512))
    assert "pieces" not in advice(prepare, ["a " * 20_000, "=" * 300], silo.Text(max_word_pieces=9))


def test_the_terminal_shows_users_text_as_text(tmp_path, bert):
    attack = "\x1b]0;title\x07\x1b[31m[bold]\x9b2J\u202e"
    source = write(tmp_path / "a\x1b[2J.jsonl", [{"text": f"x{attack}{'y' * 20} z", "label": attack, "id": attack}])
    printed = commands.run("text", source, "-o", tmp_path / "out", "-t", bert, "--label", "label", "--keep", "id")
    shown = commands.run("inspect", tmp_path / "out", "--rows", 1)
    everything = printed.stdout + printed.stderr + shown.stdout
    assert not set(everything) & set("\x1b\x07\x9b\u202e") and "\\x1b[31m[bold]" in shown.stdout
    assert json.loads(commands.run("inspect", tmp_path / "out", "--json").stdout)["labels"] == {"label": {attack: 1}}


def test_inspect_tells_of_numbers_and_passages_and_takes_any_kept_field(prepare):
    records = [
        {"text": "a", "question": "a", "label": score, "origin": "x", "positive_ctxs": ["b"] * count}
        for score, count in ((0.5, 1), (2.5, 4))
    ]
    scored = commands.run(
        "inspect", prepare(records, silo.Text(label="label", keep=["origin"])).path, "--rows", 1
    ).stdout
    assert "min 0.5, mean 1.5, max 2.5" in scored and "origin (kept)" in scored and "[CLS] a [SEP]" in scored
    ranges = commands.summary("inspect", prepare(records, silo.Retrieval()).path)["ranges"]
    assert ranges["positives a row"] == {"min": 1, "mean": 2.5, "max": 4}


def test_a_plain_corpus_gets_no_advice(prepare):
    assert (
        advice(prepare, [" ".join(sentences(400)), "=" * 30_000, "a<|endoftext|>b", *sentences(200)], tokenizer=GPT2)
        == ""
    )
