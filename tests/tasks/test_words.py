import functools
import random

import pytest

import silo
from support import needs
from support.reference import BERT, BERT_CASED, ROBERTA, THREE, reference
from support.texts import WORDS, column, write

TREE = (
    "\ufeff# text = Vámonos al "
    "mar\r\n1-2\tVámonos\t_\t_\t_\t_\t_\t_\t_\t_\r\n1\tVamos\tir\tVERB\t_\t_\t0\troot\t_\t_\r\n"
    "2\tnos\tyo\tPRON\t_\t_\t1\tobj\t_\t_\r\n2.1\tva\t_\t_\t_\t_\t_\t_\t_\t_\r\n3\tal "
    "mar\t_\t_\t_\t_\t_\t_\t_\tSpaceAfter=No\r\n"
    "\r\n\r\n# only a comment\r\n\r\n1\t#\t_\tSYM\t_\t_\t0\troot\t_\t_"
)


@functools.cache
def word_pieces(model, word, cap=20):
    pieces = reference(model).pieces(" " + word if model == ROBERTA else word)
    return pieces[:cap] or [reference(model).raw.token_to_id("[UNK]" if "bert-base" in model else "<unk>")]


def assert_rows(data, model, sentences):
    assert column(data, "words") == sentences
    pieces = [[word_pieces(model, word) for word in words] for words in sentences]
    assert column(data, "word_lengths") == [list(map(len, words)) for words in pieces]
    assert column(data) == [reference(model).wrap([token for word in words for token in word]) for words in pieces]


def names(data, name):
    return [[data.labels[name][label] if label >= 0 else "_" for label in row] for row in column(data, name)]


def read_treebank(path):
    blocks = [[line.split("\t") for line in block.split("\n")] for block in path.read_text().strip().split("\n\n")]
    return [[cells for cells in block if cells[0].isdigit()] for block in blocks]


def test_ewt_figures(prepare):
    data = prepare(needs.shared("data/conllu/en_ewt-ud-train.conllu"), silo.Words(), BERT_CASED)
    lengths = column(data, "word_lengths")
    assert (len(data), sum(map(len, lengths)), sum(map(sum, lengths))) == (12_544, 204_577, 239_512)
    assert (data.summary["capped_words"], data.summary["tokens"]) == (127, 239_512 + 2 * 12_544)


@pytest.mark.slow
@pytest.mark.parametrize("model", THREE)
def test_treebanks(prepare, model):
    files = [
        needs.shared(f"data/conllu/{name}.conllu")
        for name in ("en_ewt-ud-dev", "de_gsd-ud-dev", "vi_vtb-ud-test", "zh_gsd-ud-dev")
    ]
    data = prepare(files, silo.Words(), model, merge_splits=True, allow_unknown=True)
    trees = [tree for file in files for tree in read_treebank(file)]
    assert_rows(data, model, [[cells[1] for cells in tree] for tree in trees])
    assert column(data, "head") == [[int(cells[6]) for cells in tree] for tree in trees]
    assert [names(data, "upos"), names(data, "deprel")] == [
        [[cells[at] for cells in tree] for tree in trees] for at in (3, 7)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("model", THREE)
@pytest.mark.parametrize("name", ["wnut17train.conll", "wikigold.conll.txt"])
def test_ner_files(prepare, model, name):
    path, sentences = needs.shared(f"data/ner/{name}"), [[]]
    for line in path.read_text().split("\n"):
        if line.strip() and not line.startswith("-DOCSTART-"):
            sentences[-1].append(line.split("\t" if "\t" in line else " "))
        elif sentences[-1]:
            sentences.append([])
    sentences = list(filter(None, sentences))
    data = prepare(path, silo.Words(), model)
    assert_rows(data, model, [[word for word, _ in words] for words in sentences])
    assert names(data, "tag") == [[tag for _, tag in words] for words in sentences]
    assert name != "wnut17train.conll" or (len(data), sum(map(len, sentences))) == (3394, 62_730)


def test_what_is_and_is_not_a_word(prepare, tmp_path):
    data = prepare(write(tmp_path / "tree", TREE), silo.Words())
    assert_rows(data, BERT, [["Vamos", "nos", "al mar"], ["#"]])
    assert (column(data, "head"), names(data, "upos")) == ([[0, 1, -100], [0]], [["VERB", "PRON", "_"], ["SYM"]])


def test_columns_can_be_chosen(prepare, tmp_path):
    path = write(
        tmp_path / "ner.txt", "-DOCSTART- -X- O O\n\n# id = 1 x\n1 # SYM O\n2\tKew  NNP B-LOC \n \n1 Go VB O\n"
    )
    data = prepare(path, silo.Words(word_column=2))
    assert (column(data, "words"), names(data, "tag")) == ([["#", "Kew"], ["Go"]], [["O", "B-LOC"], ["O"]])
    assert names(prepare(path, silo.Words(word_column=2, tag_column=3)), "tag") == [["SYM", "NNP"], ["VB"]]
    assert names(prepare(write(tmp_path / "tree", TREE), silo.Words(tag_column="lemma")), "tag")[0] == ["ir", "yo", "_"]
    with pytest.raises(silo.OptionError, match="from 1 to 4"):
        prepare(path, silo.Words(word_column=0))


@pytest.mark.parametrize("model", THREE)
def test_a_word_without_pieces_shifts_no_label(prepare, model):
    words = ["rain", "\u200b", ",", "", "re-run", "-" * 5000]
    data = prepare([{"tokens": words, "ner_tags": [0, 1, 2, 10, 4, 5]}], silo.Words(), model)
    assert_rows(data, model, [words])
    assert names(data, "tag") == [["0", "1", "2", "10", "4", "5"]] and data.labels["tag"][-1] == "10"


@pytest.mark.parametrize("model", THREE[:2])
@pytest.mark.parametrize(("overflow", "overlap"), [("truncate", 0), ("drop", 0), ("window", 0), ("window", 6)])
def test_long_sentences_break_between_words(prepare, model, overflow, overlap):
    rng = random.Random(overlap)
    sentences = [rng.choices([*WORDS, "q-z" * 9], k=rng.randint(1, 40)) for _ in range(80)]
    records = [{"words": words, "tags": list(range(len(words)))} for words in sentences]
    data = prepare(records, silo.Words(max_length=18, overflow=overflow, overlap=overlap, max_word_pieces=9), model)
    labelled, tags = [[] for _ in sentences], names(data, "tag")
    for at, row in enumerate(data):
        record, own = data.origin(at)[1], [int(tag) for tag in tags[at] if tag != "_"]
        context = len(row["words"]) - len(own)
        assert (
            row["words"] == sentences[record][own[0] - context : own[-1] + 1]
            and sum(row["word_lengths"][:context]) <= overlap
        )
        ids = [token for word in row["words"] for token in word_pieces(model, word, 9)]
        assert row["input_ids"].tolist() == reference(model).wrap(ids) and len(ids) <= 16
        following = sentences[record][own[-1] + 1 :]
        assert not following or len(ids) + len(word_pieces(model, following[0], 9)) > 16
        labelled[record] += own
    assert any("_" in row for row in tags) == bool(overlap)
    for words, seen in zip(sentences, labelled, strict=True):
        fits = sum(len(word_pieces(model, word, 9)) for word in words) <= 16
        count = len(words) if fits or overflow == "window" else 0 if overflow == "drop" else len(seen)
        assert seen == list(range(count))


def test_trees_are_dropped_and_never_cut(prepare, tmp_path):
    path = write(tmp_path / "a.conllu", TREE)
    assert prepare(path, silo.Words(max_length=4)).summary["dropped"]["too_long"] == 1
    with pytest.raises(silo.OptionError, match="only drop"):
        prepare(path, silo.Words(max_length=4, overflow="window"))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "a.conllu",
            TREE.replace("\t1\tobj", "\t9\tobj"),
            "line 1: field 'head': expected a word's number from 0 to 3",
        ),
        ("a.conllu", TREE.replace("nos\tyo\t", "nos yo "), "line 4: expected 10 columns"),
        ("a.conllu", TREE.replace("\r\n\r\n", "\r\n").replace("\r\n\r\n", "\r\n"), "line 8: expected the word id 4"),
        ("a.tsv", "1\ta\tO\n2\tb\tO\n3\tc\tO\n", "word_column="),
        ("a.conll", "a O\nb O\n\nc\n", "line 4: expected 2 columns"),
        ("a.jsonl", [{"words": ["a", "b"], "tags": ["O"]}], "expected 2 labels, one a word, got 1"),
        ("a.jsonl", [{"words": "a b"}], "expected a list of words"),
    ],
)
def test_malformed_sentences(prepare, tmp_path, name, content, message):
    with pytest.raises(silo.InputError, match=message):
        prepare(write(tmp_path / name, content), silo.Words())


def test_predictions_change_no_other_byte(prepare, tmp_path):
    source, out = write(tmp_path / "a.conllu", TREE), tmp_path / "predicted.conllu"
    data = prepare(source, silo.Words())
    data.write_conllu(out, head=[[2, 0, 2], [0]], deprel=[[0, 1, "obl"], [1]])
    expected = (
        TREE.replace("0\troot", "2\tobj", 1).replace("1\tobj", "0\troot").replace("_\t_\t_\tSpace", "2\tobl\t_\tSpace")
    )
    assert out.read_bytes() == expected.encode()
    with pytest.raises(silo.OptionError, match="expected 3 values of head"):
        data.write_conllu(out, head=[[0, 2, 0, 2], [0]])
    data.select([1]).write_conllu(out, head=[[1]])
    words = (line.split("\t") for line in out.read_text("utf-8-sig").splitlines() if line.partition("\t")[0].isdigit())
    assert [cells[6] for cells in words] == ["1"]
    write(source, TREE.replace("Vamos", "Vamo"))
    with pytest.raises(silo.DatasetError, match="has changed"):
        data.write_conllu(out, head=[[2, 0, 2], [0]])


@pytest.mark.parametrize(("overflow", "tags"), [("window", "ABC"), ("truncate", "AB_")])
def test_windows_are_written_whole_and_cut_words_get_no_tag(prepare, tmp_path, overflow, tags):
    source = write(
        tmp_path / "a.conllu", "".join(f"{at}\ta\t_\t{tag}" + "\t_" * 6 + "\n" for at, tag in enumerate("ABC", 1))
    )
    data = prepare(source, silo.Words(tag_column="upos", max_length=4, overflow=overflow))
    data.write_conllu(tmp_path / "out.conllu", upos=column(data, "tag"))
    assert [line.split("\t")[3] for line in (tmp_path / "out.conllu").read_text().splitlines()] == list(tags)


def test_tags_are_written_back_to_several_inputs(prepare, tmp_path):
    data = prepare(
        [write(tmp_path / name, TREE[1:]) for name in ("a.conllu", "b.conllu")], silo.Words(tag_column="upos")
    )
    data.write_conllu(tmp_path / "out.conllu", upos=column(data, "tag"))
    assert (tmp_path / "out.conllu").read_bytes().decode() == TREE[1:] + "\n\n" + TREE[1:]


def test_a_view_of_one_input_gives_that_file_even_after_a_transform(prepare, tmp_path):
    sources = [write(tmp_path / name, TREE[1:]) for name in ("a.conllu", "b.conllu")]
    data = prepare(
        sources, silo.Words(), transform=lambda record: record | {"words": [*map(str.upper, record["words"])]}
    )
    second, moved = data.from_input("b.conllu"), sources[1].rename(tmp_path / "moved.conllu")
    second.write_conllu(tmp_path / "out.conllu", head=column(second, "head"), source=moved)
    assert (tmp_path / "out.conllu").read_bytes().split() == moved.read_bytes().replace(
        b"# only a comment", b""
    ).split()


def test_gold_labels_reproduce_a_treebank(prepare, tmp_path):
    source = needs.shared("data/conllu/en_ewt-ud-dev.conllu")
    data = prepare(source, silo.Words())
    data.write_conllu(tmp_path / "again.conllu", head=[row["head"] for row in data], deprel=column(data, "deprel"))
    assert (tmp_path / "again.conllu").read_bytes() == source.read_bytes()
