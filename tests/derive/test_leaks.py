"""dedup --against finds test items by their words."""

import json
import random
import re
import textwrap

import pytest

import silo
from silo import text_loops
from silo.dataset.contents import folding
from silo.files import on_disk
from support import commands, needs
from support.copies import chat, listed, origins, prose
from support.reference import BERT, GENERATED, GPT2, ROBERTA, SMOLLM, T5, XLMR, tokenizer_file
from support.texts import write
from support.warned import warned

QUESTION = "Which river doesn't run past the old café?"
LONG = prose(0, 40)
LANGUAGES = ["en", "de", "fr", "rus", "arb", "hin", "tha", "zho-CN", "jpn", "kor"]


@pytest.fixture
def leaks(prepare, tmp_path):
    """Gives the records that go. A list stands for a raw test file."""

    def leaks(records, test, task=None, tokenizer=GPT2, **options):
        data = prepare(records, task, tokenizer)
        against = write(tmp_path / f"{data.path.name}.jsonl", test) if isinstance(test, list) else test
        leaks.clean = silo.dedup(data, tmp_path / f"{data.path.name}-clean", against=against, **options)
        return [line["origin"][1] for line in listed(leaks.clean)]

    return leaks


def between(text, first, end):
    return " ".join(text.split()[first:end])


@pytest.mark.thorough
@pytest.mark.parametrize("tokenizer", [BERT, ROBERTA, XLMR, T5, SMOLLM, *GENERATED])
def test_no_tokenizer_case_punctuation_or_wrapping_decides(leaks, prepare, tokenizer):
    quotes = [
        f"Quiz night. {QUESTION} Answer: the Aire.",
        "WHICH RIVER DOESNT RUN\nPAST THE OLD CAFE",
        "(which) river does-\nn’t run past the «old» cafe\u0301",
        f"Before {between(LONG, 9, 22).upper()}, after.",
    ]
    others = [f"{QUESTION[:-1]}teria", f"Sand{QUESTION}", between(QUESTION, 0, -1), f"x {between(LONG, 9, 21)} y"]
    for test in ([QUESTION, LONG], prepare([QUESTION, LONG], tokenizer=BERT)):
        assert leaks(quotes + others, test, tokenizer=tokenizer_file(tokenizer)) == [0, 1, 2, 3]


def test_the_list_gives_the_words_and_the_summary_the_short_items(leaks):
    assert leaks([f"See: {between(LONG, 0, 20)}!", "Where is it?", "And where is it now?"], [LONG, "where is it"]) == [
        0,
        1,
    ]
    found = [(line["matched"][1], line["similarity"], line["words"]) for line in listed(leaks.clean)]
    assert found == [(0, 0.5, between(LONG, 0, 20)), (1, 1, "where is it")]
    shown = " ".join(commands.run("inspect", leaks.clean.path).stdout.split())
    assert "test items 2: 1 too short to look for" in shown and "where is it" in shown


def test_run_length_and_exact(leaks):
    records = [between(LONG, 0, 8), between(LONG, 0, 13), LONG.upper(), "other"]
    assert leaks(records, [LONG], run_length=8) == [0, 1, 2]
    assert leaks(records, [LONG], run_length=14) == leaks(records, [LONG], exact=True) == [2]


def test_a_quote_across_windows_is_found_and_their_overlap_makes_none(leaks, prepare):
    for overflow, overlap in (("window", 0), ("window", 5), ("sentences", 5)):
        task = silo.Text(max_length=12, overflow=overflow, overlap=overlap, prefix="say: ")
        assert leaks([f"So. {between(LONG, 3, 16)}.", "other"], prepare([LONG], task), task) == [0]
    tagged = [{"tokens": text.split(), "tags": ["O"] * len(text.split())} for text in (between(LONG, 3, 16), "other")]
    assert leaks(tagged, [LONG], silo.Words(max_length=12, overflow="window", overlap=5)) == [0]


@pytest.mark.parametrize("is_raw", [False, True])
def test_system_prompts_and_phrases_of_politeness_do_not_count(leaks, prepare, is_raw):
    test = [
        chat("Can I pay in dollars here?", "I am sorry to say no.", "Thank you for your help!", "Bye.", system=LONG)
    ]
    chats = [
        chat("Can I bring a dog?", "I am sorry to say no.", "Thank you for your help!", "Bye.", system=LONG),
        chat("Hello", "Hello", "And can I pay in dollars here, too?", "No."),
        chat("Recite.", LONG),
    ]
    assert leaks(chats, test if is_raw else prepare(test, silo.Chat(), SMOLLM), silo.Chat(), SMOLLM) == [1]


@pytest.mark.parametrize("words", [10, 40])
def test_an_instruction_that_many_items_have_does_not_count(leaks, words):
    instruction, own = between(LONG, 0, words), [f"what is the {prose(seed, 3 + seed)}" for seed in range(1, 14)]
    # The first three share the instruction and the three words after it with the test items.
    records = [f"{instruction} what is the {prose(seed, 9)}" for seed in range(20, 23)]
    records += [f"{instruction} {own[0]}", own[3], between(own[12], 3, 16)]
    assert leaks(records, [f"{instruction} {text}" for text in own]) == [3, 4, 5]
    assert leaks(records, [{"instruction": instruction, "input": text} for text in own]) == [3, 4, 5]


def test_copies_of_an_item_and_a_context_of_many_questions_are_no_templates(leaks, prepare):
    assert leaks([LONG, "other"], [LONG] * 60) == [0]
    questions = [{"context": LONG, "question": prose(seed, 6), "answer": LONG[:4]} for seed in range(1, 61)]
    for test in (questions, prepare(questions, silo.QA(max_length=48, overlap=8))):
        assert leaks([between(LONG, 20, 35), prose(7, 6), "other"], test) == [0, 1]


def test_a_passage_in_the_prompts_of_a_few_items_is_no_template(leaks):
    test = [chat(f"{prose(at // 8, 40)} {prose(-at, 6)}?", "Yes.") for at in range(1, 800)]
    assert leaks([f"{prose(3, 40)} And why?", "other"], test) == [0]


def test_common_first_words_stay_part_of_the_question_after_an_instruction(leaks):
    test = [f"{LONG} {'how do i' if at % 4 == 0 else ''} {prose(at, 6)}" for at in range(1, 81)]
    assert leaks([f"How do I {prose(4, 6)}?", f"Why would I {prose(8, 6)}?"], test) == [0]


def test_a_question_in_the_result_of_a_tool_leaks(leaks):
    template = "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>{% endfor %}"
    asked, answer = chat("Look it up.", "Done.")["messages"]
    records = [{"messages": [asked, {"role": "tool", "content": text}, answer]} for text in (QUESTION, "nothing")]
    assert leaks(records, [QUESTION], silo.Chat(template=template, train_on="all"), SMOLLM) == [0]


def test_a_question_with_five_choices_or_five_answers_is_no_template(leaks):
    choices = [f"{prose(at // 5, 20)} Answer: {at}" for at in range(100)]
    assert leaks([prose(3, 20), "other"], choices) == [0]
    assert leaks([prose(3, 20), "other"], [chat(prose(at // 5, 20), f"It is {at}.") for at in range(20)]) == [0]


def test_short_items_find_their_equals_beside_other_texts(leaks):
    assert leaks(["Card not working!", "other"], [{"text": "card not working", "note": LONG}]) == [0]
    chats = [chat("Where is it?", "Here."), chat("And?", "Where is it?")]
    test = [{"question": "where is it", "answer": "there"}]
    assert leaks(chats, test, silo.Chat(), SMOLLM, against_field="question") == [0]
    assert leaks(["KIRMIZI KAPI NASIL AÇILIR ACABA", "other"], ["Kırmızı kapı nasıl açılır acaba?"]) == [0]


def test_items_that_are_nearly_all_one_repeated_template(leaks):
    filler = "The grass is green. The sky is blue. "
    test = [f"{filler * 300}Key {at}. {filler * 300}" for at in range(5)]
    assert leaks([filler * 900, f"{filler * 20}Key 3. {filler * 20}"], test) == [1]


def test_which_fields_of_a_raw_file_are_read(leaks, tmp_path):
    item = {"question": QUESTION, "title": "The rivers of the north country", "notes": LONG, "id": prose(1, 20)}
    records = [QUESTION, item["title"], between(LONG, 0, 13), item["id"]]
    assert leaks(records, [item]) == [0, 2]
    assert leaks(records, [item], against_field="title") == [1]
    assert leaks(records, [{"body": QUESTION, "source": "a quiz"}]) == [0]
    assert leaks(records, write(tmp_path / "test.csv", f'text;label\r\n"{QUESTION}";geography\r\n')) == [0]
    table = write(tmp_path / "table.txt", f"gold_label\tsentence1\tsentence2\nneutral\t{QUESTION}\tNo.\n")
    assert leaks(records, table) == leaks(records, table, against_field="sentence1") == [0]
    assert leaks(records, write(tmp_path / "folder" / "test.txt", f"{QUESTION}\n").parent) == [0]
    with pytest.raises(silo.OptionError, match=r"against_field: expected .* got 'titel'"):
        leaks(records, [item], against_field=["title", "titel"])
    with pytest.raises(silo.InputError, match="no text in any field"):
        leaks(records, [{"number": 7}])
    with pytest.raises(silo.InputError, match=r"line 2.*prepare .* first"):
        leaks(records, write(tmp_path / "broken.jsonl", '{"text": "a"}\n{"text\n'))


def test_a_rerun_heeds_a_changed_test_file_and_a_recipe_takes_one(prepare, tmp_path):
    data, test = prepare([QUESTION, LONG]), write(tmp_path / "test.jsonl", [QUESTION])
    write(tmp_path / "silo.toml", f'[clean]\nrun = "dedup"\ndata = "{data.path}"\nagainst = "test.jsonl"\n')
    assert [silo.run(tmp_path / "silo.toml")["clean"]["shards_reused"] for _ in range(2)] == [0, 1]
    write(test, [LONG])
    assert origins(silo.dedup(data, tmp_path / "prepared/clean", against=test)) == [0]


def test_a_dataset_against_itself_is_refused_and_leaves_nothing(prepare, tmp_path):
    data = prepare([QUESTION, LONG])
    with pytest.raises(silo.DatasetError, match="every record shares"):
        silo.dedup(data, tmp_path / "clean", against=data)
    assert not (tmp_path / "clean").exists()
    with pytest.raises(silo.OptionError, match="cannot be the output too"):
        silo.dedup(prepare(["other"]), data.path, against=data, overwrite=True)


def test_an_input_that_is_mostly_removed_is_named(prepare, tmp_path):
    quiz = write(tmp_path / "quiz.txt", "".join(f"{number} {QUESTION}\n" for number in range(20)))
    data = prepare([write(tmp_path / "other.jsonl", [prose(seed, 9) for seed in range(200)]), quiz])
    for _ in ("made", "reused"):
        clean, warnings = warned(silo.dedup, data, tmp_path / "clean", against=prepare([QUESTION]))
        assert len(clean) == 200 and f"100% of {quiz} was removed" in warnings


def plain_search(texts, test, length=13):
    def runs(text):
        words = re.findall(r"[^\W_]+", text.lower())
        return {tuple(words[at : at + length]) for at in range(len(words) - length + 1)}

    known = set().union(*(runs(text) for item in test for text in item))
    return [at for at, item in enumerate(texts) if any(runs(text) & known for text in item)]


@pytest.mark.parametrize("loops", ["C", "Python"])
def test_against_a_plain_search_on_made_up_text(leaks, monkeypatch, loops):
    monkeypatch.setattr(on_disk, "PARTITION_SIZE", 256)
    for name in ("spell", "fold_words", "hash_ranges", "find_quotes") if loops == "Python" else ():
        monkeypatch.setattr(text_loops, name, getattr(text_loops, f"python_{name}"))
    rng, test = random.Random(0), [prose(seed, 40) for seed in range(60)]
    quotes = (between(rng.choice(test), at := rng.randrange(30), at + rng.randrange(20)) for _ in range(200))
    texts = [f"{prose(100 + seed, 5)} {quote} {prose(400 + seed, 5)}" for seed, quote in enumerate(quotes)]
    expected = plain_search([[text] for text in texts], [[text] for text in test])
    assert leaks(texts, test) == expected and 30 < len(expected) < 170


@pytest.mark.slow
def test_gsm8k(leaks, record_property):
    files = [needs.shared(f"data/leaks/gsm8k_{name}.jsonl") for name in ("train", "test")]
    train, test = ([list(json.loads(line).values()) for line in path.open()] for path in files)
    expected = plain_search(train, test)
    found = leaks([chat(*item) for item in train], files[1], silo.Chat(), SMOLLM)
    record_property("figure", (len(found), len(set(found) & set(expected))))
    assert len(expected) == 10 and len(set(found) ^ set(expected)) <= 3


@pytest.mark.slow
@pytest.mark.parametrize("tokenizer", [GPT2, XLMR])
@pytest.mark.parametrize("language", LANGUAGES)
def test_news_in_ten_languages(leaks, record_property, language, tokenizer):
    lines, english = (
        needs.shared(f"data/news/newstest2019.{name}").read_text().splitlines() for name in (language, "en")
    )
    unrelated, test = lines[:1400], lines[1400:]
    counted = english[1400:] if language in ("tha", "zho-CN", "jpn") else test
    planted = [line for line, words in zip(test, counted, strict=True) if len(re.findall(r"\w\S*", words)) >= 5]
    forms = (str, str.upper, lambda line: textwrap.fill(line, 23))
    quoting = [f"{prose(at, 9)} {form(line)} {prose(-at, 3)}" for form in forms for at, line in enumerate(planted)]
    removed = leaks(unrelated + quoting, test, tokenizer=tokenizer)
    wrongly = sum(record < len(unrelated) for record in removed)
    found = [sum((record - len(unrelated)) // len(planted) == form for record in removed) for form in range(3)]
    record_property("figure", (wrongly, found, len(planted)))
    assert wrongly < 0.01 * len(unrelated)
    assert min(found) >= 0.99 * len(planted)


@pytest.mark.parametrize(("script", "enough"), [("\u4e00", 23), ("\u30a1", 39), ("\u0e01", 52)])
def test_as_much_text_as_13_words_in_a_script_without_spaces(leaks, script, enough):
    rng = random.Random(0)
    text = "".join(chr(ord(script) + rng.randrange(10)) for _ in range(200))
    assert leaks([text[50 : 50 + enough], text[50 : 49 + enough]], [text]) == [0]
    assert listed(leaks.clean)[0]["words"] == folding.readable(text[50 : 50 + enough])
