"""grep finds what a search of the source finds."""

import random

import pytest

import silo
from support import commands, needs
from support.chats import said
from support.collections import beir_folder, collection
from support.reference import BERT, GPT2, SMOLLM, XLMR
from support.texts import sentences


def origins(data, text, **options):
    found = silo.grep(data, text, **options)
    assert found["count"] == len(found["matches"])
    assert all(data.origin(match["row"]) == tuple(match["origin"]) for match in found["matches"])
    return [match["origin"][1] for match in found["matches"]]


@pytest.mark.parametrize("task", [silo.Text(), silo.Text(max_length=12, overflow="window", overlap=3)])
def test_it_equals_a_search_of_real_text_in_many_scripts(prepare, task):
    files = sorted(needs.shared("data/news").glob("newstest*"))
    texts = [line for file in files for line in file.read_text().splitlines()[:60]]
    data, rng = prepare(texts, task, SMOLLM), random.Random(0)
    for text in rng.sample(texts, 12):
        start = rng.randrange(len(text) - 3)
        wanted = text[start : start + rng.choice([3, 9, 60])]
        assert origins(data, wanted) == [at for at, own in enumerate(texts) if wanted in own]


@pytest.mark.thorough
@pytest.mark.parametrize("model", [BERT, GPT2, XLMR])
def test_inside_words_and_across_tokens_but_not_across_records(prepare, model):
    texts = ["the unbelievable heron", "waits; we don't believe it", "a heron waits", "herons", "see [SEP] and </s>"]
    data = prepare(texts, silo.Text(specials_as_text=True), model)
    for wanted in ("believ", "n't bel", "heron waits", "heron ", " believe", "[SEP]", "</s>", "egret"):
        assert origins(data, wanted) == [at for at, own in enumerate(texts) if wanted in own], wanted


def test_what_the_tokenizer_does_not_keep(prepare):
    data = prepare(["The Café", "a 🙂"], silo.Text(), allow_unknown=True)
    assert origins(data, "the CAFE") == [0]
    with pytest.raises(silo.OptionError, match="does not keep all of '🙂'"):
        silo.grep(data, "🙂")


def test_every_part_of_a_record_is_searched(datasets, make_records, chat, prepare, tmp_path):
    for name in ("pairs", "parallel", "words", "retrieval"):
        records = make_records(name)[0]
        field = {"pairs": "other", "parallel": "other", "words": "words", "retrieval": "positive_ctxs"}[name]
        number = datasets[name].origin(9)[1]
        value = records[number][field]
        wanted = " ".join(value) if name == "words" else value[-1]["text"] if name == "retrieval" else value
        assert number in origins(datasets[name], wanted)
    chats = chat([{"messages": said("who waits", "a heron")}, {"messages": said("and then", "an egret")}])
    assert [origins(chats, text) for text in ("o wait", "egre", "waitsa", "<|im_end|>")] == [[0], [1], [], []]
    made = collection()
    by_id = prepare(beir_folder(made, tmp_path / "beir"), silo.Retrieval())
    assert {"part": "corpus", "row": 117}.items() <= silo.grep(by_id, " 117")["matches"][0].items()


def test_views_mixes_workers_and_the_command(prepare, divide, tmp_path):
    texts = sentences(3000)
    divide(20_000, 5000)
    data = prepare(texts, silo.Text(), GPT2)
    wanted = texts[7].split()[0]
    expected = [at for at, own in enumerate(texts) if wanted in own]
    assert origins(data, wanted, workers=2) == expected and data.summary["shards"] > 3
    mix = silo.mix({"odd": data[1::2], "back": data[[7, 2]]}, out=tmp_path / "mix.json")
    assert origins(mix, wanted) == [at for at in [*range(1, 3000, 2), 7, 2] if at in expected]
    assert commands.summary("grep", tmp_path / "mix.json", wanted) == silo.grep(mix, wanted)
    shown = commands.run("grep", data.path, "--limit", 1, "--", wanted).stdout
    assert shown.count("row ") == 1 and f"in {len(expected):,} records" in shown
