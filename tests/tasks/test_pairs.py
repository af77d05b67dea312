import json
import random

import pytest

import silo
from support import commands, needs
from support.reference import BERT, THREE, XLMR, reference, windows
from support.texts import column, sentence


def random_pairs(seed, count=200):
    rng = random.Random(seed)
    return [(sentence(rng, rng.choice([3, 30])), sentence(rng, rng.choice([3, 30]))) for _ in range(count)]


@pytest.mark.parametrize("model", THREE)
def test_snli(prepare, model):
    path = needs.shared("data/pairs/snli_dev_1289.jsonl")
    data = prepare(path, silo.Pairs(max_length=32), model)
    records = [record for line in path.read_text().splitlines() if (record := json.loads(line))["gold_label"] != "-"]
    expected = [reference(model).encode(record["sentence1"], record["sentence2"], max_length=32) for record in records]
    assert (len(data), data.summary["dropped"]) == (1273, {"no_label": 16})
    assert column(data) == [encoding.ids for encoding in expected]
    assert column(data, "token_type_ids") == [encoding.type_ids for encoding in expected]
    assert [data.labels["label"][label] for label in column(data, "label")] == [
        record["gold_label"] for record in records
    ]


def test_snli_unlabelled_and_as_a_table(prepare, tmp_path, bert):
    data = prepare(needs.shared("data/pairs/snli_dev_1289.jsonl"), silo.Pairs(keep_unlabelled=True))
    assert (len(data), column(data, "label").count(-100)) == (1289, 16)
    printed = commands.run(
        "pairs", needs.shared("data/pairs/snli_1.0_dev.txt"), "-o", tmp_path / "table", "-t", bert
    ).stderr
    assert "fields: sentence1 and sentence2; label: gold_label" in printed and "0='contradiction'" in printed
    table = column(silo.open(tmp_path / "table"))
    assert len(table) > 10 and table == column(data)[: len(table)]


@pytest.mark.parametrize("model", THREE)
def test_sts_with_its_stray_quotes(prepare, model):
    path = needs.shared("data/pairs/stsb_dev.tsv")
    rows = [line.split("\t") for line in path.read_text().rstrip("\n").split("\n")[1:]]
    data = prepare(path, silo.Pairs(separate=True, max_length=24), model)
    assert len(rows) == 1500 and column(data, "label") == [float(row[9]) for row in rows]
    for name, at in (("first_ids", 7), ("second_ids", 8)):
        assert column(data, name) == [reference(model).ids(row[at], max_length=24) for row in rows]


@pytest.mark.parametrize("model", THREE)
def test_longest_first(prepare, model):
    for max_length in [17] if model == XLMR else [6, 7, 16, 17, 40]:
        pairs = random_pairs(max_length)
        data = prepare(pairs, silo.Pairs(max_length=max_length), model)
        expected = [reference(model).encode(*pair, max_length=max_length) for pair in pairs]
        assert column(data) == [encoding.ids for encoding in expected]
        assert column(data, "token_type_ids") == [encoding.type_ids for encoding in expected]
        lost = [len(reference(model).ids(*pair)) - len(ids) for pair, ids in zip(pairs, column(data), strict=True)]
        assert (data.summary["truncated"], data.summary["tokens_cut"]) == (sum(map(bool, lost)), sum(lost))


@pytest.mark.parametrize("cut", ["first", "second"])
def test_cutting_one_side_rejects_what_cannot_fit(prepare, cut):
    pairs, expected = random_pairs(1, 150), reference(BERT)
    possible = [pair for pair in pairs if len(expected.pieces(pair[cut == "first"])) < 21]
    data = prepare(pairs, silo.Pairs(max_length=24, cut=cut), on_bad="skip")
    assert column(data) == [expected.ids(*pair, max_length=24, strategy=f"only_{cut}") for pair in possible]
    assert data.summary["rejected"] == len(pairs) - len(possible) > 0
    first_bad = next(at for at, pair in enumerate(pairs, 1) if pair not in possible)
    with pytest.raises(silo.InputError, match=f'item {first_bad}: with cut="{cut}"'):
        prepare(pairs, silo.Pairs(max_length=24, cut=cut))


@pytest.mark.parametrize("model", THREE)
@pytest.mark.parametrize("separate", [False, True])
def test_windows_repeat_the_short_side(prepare, model, separate):
    pairs, expected, overlap, rows = random_pairs(2), reference(model), 4, []
    room = 28 - expected.added(1 if separate else 2)
    for record, pair in enumerate(pairs):
        sides = list(map(expected.pieces, pair))
        long = int(len(sides[1]) >= len(sides[0]))
        short = sides[1 - long]
        if separate or (room - len(short) <= overlap and len(short) + len(sides[long]) > room):
            short = short[: room if separate else room // 2]
        for window in windows(sides[long], room if separate else room - len(short), overlap):
            both = (short, window) if long else (window, short)
            rows.append((record, list(map(expected.wrap, both)) if separate else [expected.wrap(*both)]))
    data = prepare(pairs, silo.Pairs(max_length=28, overflow="window", overlap=overlap, separate=separate), model)
    names = ["first_ids", "second_ids"] if separate else ["input_ids"]
    assert [(data.origin(at)[1], [row[name].tolist() for name in names]) for at, row in enumerate(data)] == rows


def test_a_premise_of_5500_words(prepare):
    rng, expected = random.Random(0), reference(BERT)
    premise = " ".join(f"Then {sentence(rng, 9, 9)}." for _ in range(550))
    records = [
        {"premise": premise, "hypothesis": "A bird waits.", "label": 0},
        {"premise": "A", "hypothesis": "B", "label": 1},
    ]
    sizes = {name: len(prepare(records, silo.Pairs(max_length=128, overflow=name))) for name in ("truncate", "drop")}
    assert sizes == {"truncate": 2, "drop": 1}
    data = prepare(records, silo.Pairs(max_length=128, overflow="sentences"))
    ending = [expected.pieces(".")[0], 102, *expected.pieces("A bird waits."), 102]
    rows = column(data)[:-1]
    assert all(len(row) <= 128 and row[-len(ending) :] == ending for row in rows)
    assert [token for row in rows for token in row[1 : 1 - len(ending)]] == expected.pieces(premise)
    assert column(data, "label") == [0] * len(rows) + [1]


def test_unknown_fields_are_listed(prepare):
    with pytest.raises(silo.InputError, match=r"found 'left', 'right'. Name them with fields="):
        prepare([{"left": "a", "right": "b"}], silo.Pairs())


def test_the_hub_copy_of_snli_marks_no_label_with_minus_one(prepare):
    data = prepare([{"premise": "a", "hypothesis": "b", "label": label} for label in (0, -1, 2)], silo.Pairs())
    assert data.labels == {"label": ["0", "2"]} and data.summary["dropped"]["no_label"] == 1
