"""A record goes only if it is similar in every part, and has the same label."""

import itertools

import pytest

import silo
from support import commands, needs
from support.copies import chat, listed, origins, prose
from support.reference import BERT, GPT2, ROBERTA, SMOLLM, T5, XLMR

LONG, OTHER = prose(0, 200), prose(1, 200)
TEMPLATES = {
    "its own": None,
    "system in the first turn": (
        "{% for turn in messages if turn.role != 'system' %}<|im_start|>{{ turn.role }}\n"
        "{{ messages[0].content + '\n\n' if loop.first and messages[0].role == 'system' }}"
        "{{ turn.content | trim }}<|im_end|>\n{% endfor %}{{ '<|im_start|>assistant\n' if add_generation_prompt }}"
    ),
    "no special tokens": (
        "{% for turn in messages %}{{ turn.role }}: {{ turn.content }}\n{% endfor %}"
        "{{ 'assistant: ' if add_generation_prompt }}"
    ),
}


@pytest.fixture
def staying(prepare, tmp_path):
    def staying(records, task=None, tokenizer=BERT, **options):
        data = prepare(records, task, tokenizer)
        return sorted(set(origins(silo.dedup(data, tmp_path / f"{data.path.name}-distinct", **options))))

    return staying


@pytest.mark.parametrize("template", TEMPLATES)
@pytest.mark.parametrize("train_on", ["assistant", "last", "all"])
def test_chats_under_one_system_prompt(staying, template, train_on):
    asked = ["Can I bring a dog?", "When is the last boat?", "a", "d", "s"]
    chats = [chat(question, "Yes.", system=LONG) for question in asked]
    chats += [chat(asked[0], "No.", system=LONG), chat(asked[0], "Yes.", system=OTHER), chat(asked[0], "Yes.")]
    copies = [chats[1], chat(asked[0], "Yes.", system=f"{LONG} more")]
    task = silo.Chat(template=TEMPLATES[template], train_on=train_on)
    assert staying(chats + copies, task, SMOLLM) == list(range(8))
    assert staying(chats + copies, task, SMOLLM, on="prompt") == list(range(5))


def test_chats_that_share_their_first_turns_and_near_copies_of_a_turn(staying):
    chats = [chat(LONG, OTHER, question, "Yes.") for question in ("Is it far?", "Is it dear?")]
    assert staying([*chats, chat(f"{LONG} too", OTHER, "Is it far?", "Yes.")], silo.Chat(), SMOLLM) == [0, 1]


def test_tool_calls_and_their_results_count(staying):
    template = (
        "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}"
        "{{ turn.tool_calls | tojson if turn.tool_calls }}<|im_end|>\n{% endfor %}"
        "{{ '<|im_start|>assistant\n' if add_generation_prompt }}"
    )

    def calling(port, result):
        *asked, answer = chat("What is the tide?", "It is high.", system=LONG)["messages"]
        call = {"role": "assistant", "tool_calls": [{"name": "tide", "arguments": {"port": port}}]}
        return {"messages": [*asked, call, {"role": "tool", "content": result}, answer]}

    records = [
        calling("Brest", "4 m"),
        calling(prose(2, 9), "4 m"),
        calling("Brest", prose(3, 9)),
        calling("Brest", "4 m"),
    ]
    assert staying(records, silo.Chat(template=template), SMOLLM) == [0, 1, 2]


@pytest.mark.parametrize("is_plain", [False, True])
def test_preferences(staying, is_plain):
    def pair(prompt, chosen, rejected):
        return {"prompt": prompt if is_plain else chat(prompt)["messages"], "chosen": chosen, "rejected": rejected}

    pairs = [pair(LONG, " a", " b"), pair(LONG, " a", " c"), pair(LONG, " b", " a"), pair(OTHER, " a", " b")]
    assert staying([*pairs, pairs[2]], silo.Preference(), SMOLLM) == [0, 1, 2, 3]
    assert staying(pairs, silo.Preference(), SMOLLM, on="prompt") == [0, 3]


@pytest.mark.parametrize("tokenizer", [BERT, ROBERTA, T5])
def test_questions_on_one_context(staying, tokenizer):
    words = LONG.split()
    asked = [("Who built it?", 3), ("When was it built?", 3), ("Who built it?", 190), ("Who built it?", 3)]
    records = [{"question": text, "context": LONG, "answer": " ".join(words[at : at + 2])} for text, at in asked]
    records += [records[0] | {"context": f"{LONG} indeed"}, records[0] | {"context": f"{OTHER} {records[0]['answer']}"}]
    task = silo.QA(max_length=64, overlap=16)
    assert staying(records, task, tokenizer) == [0, 1, 2, 5]
    assert staying(records, task, tokenizer, on="context") == [0, 5]


@pytest.mark.parametrize("tokenizer", [BERT, ROBERTA, GPT2])
@pytest.mark.parametrize(
    "options",
    [{}, {"separate": True}, {"no_special_tokens": True}, {"max_length": 48, "overflow": "window", "overlap": 8}],
)
def test_each_text_of_a_pair(staying, tokenizer, options):
    sides = [(LONG, "It rains."), (LONG, "It is dry."), ("It rains.", LONG), (f"{LONG} too", "It rains.")]
    records = [{"premise": first, "hypothesis": second} for first, second in sides]
    assert staying(records, silo.Pairs(**options), tokenizer) == [0, 1, 2]
    assert staying(records, silo.Pairs(**options), tokenizer, on="premise") == [0, 2]


def test_queries_positives_and_negatives(staying):
    triples = [("who", LONG, "x"), ("when", LONG, "x"), ("who", OTHER, "x"), ("who", LONG, "y"), ("who", LONG, "x")]
    records = [dict(zip(("query", "positive", "negative"), triple, strict=True)) for triple in triples]
    assert staying(records, silo.Retrieval()) == [0, 1, 2, 3]
    assert staying(records, silo.Retrieval(), on=["query", "positive"]) == [0, 1, 2]


def test_a_long_prefix_makes_no_texts_alike(staying):
    assert staying(["one", "two", "one"], silo.Text(prefix=f"{LONG}: "), GPT2) == [0, 1]


def test_a_copy_is_found_among_many_records_that_differ_only_in_a_setting(staying):
    records = [{"query": "who built the mill", "positive": LONG, "negative": prose(at, 9)} for at in range(200)]
    assert staying([*records, records[0]], silo.Retrieval()) == list(range(200))


def test_equal_texts_with_different_labels_stay_and_are_counted_and_shown(prepare, tmp_path):
    labelled = [("The mill", "a"), ("The mill", "b"), ("The mill", "b"), (LONG, "a"), (f"{LONG} too", "b")]
    data = prepare([{"text": text, "label": label} for text, label in labelled], silo.Text(label="label"))
    distinct = silo.dedup(data, tmp_path / "distinct")
    assert (origins(distinct), distinct.summary["different_labels"]) == ([0, 1, 3, 4], 1)
    assert listed(distinct, "conflicts.jsonl") == [
        {"origin": ["<iterable>", 1], "label": "b", "matched": ["<iterable>", 0], "matched_label": "a"}
    ]
    shown = " ".join(commands.run("inspect", distinct.path).stdout.split())
    assert '"a" in record 0 of <iterable>, but "b" in record 1 of <iterable>: the mill' in shown
    assert origins(silo.dedup(data, distinct.path, on="text", overwrite=True)) == [0, 3]
    assert not (distinct.path / "conflicts.jsonl").exists()


def test_labels_of_every_kind(staying):
    tagged = [{"tokens": ["Bath", "waits"], "tags": tags} for tags in (["LOC", "O"], ["PER", "O"], ["LOC", "O"])]
    assert staying(tagged, silo.Words()) == [0, 1]
    for labels in ([0.5, 0.25, 0.5], [["a", "b"], ["a"], ["b", "a"]]):
        assert staying([{"text": "a", "label": label} for label in labels], silo.Text(label="label")) == [0, 1]


@pytest.mark.parametrize("exact", [False, True])
def test_unknown_tokens_are_not_equal(staying, exact):
    texts = ["ฉัน รัก แมว มาก จริง จริง", "เขา กิน ข้าว ทุก วัน เลย", f"{LONG} 🙂", f"{LONG} 🙂"]
    assert staying(texts, tokenizer=T5, exact=exact) == ([0, 1, 2, 3] if exact else [0, 1, 2])


def test_by_a_kept_field(prepare, tmp_path):
    urls = ["a.example/1", "a.example/2", "a.example/1", None, None, "", "", 7, "7"]
    records = [{"text": f"page {at}. More of it", "url": url} for at, url in enumerate(urls)]

    def halves(record):
        return [record | {"text": half} for half in record["text"].split(".")]

    distinct = silo.dedup(prepare(records, silo.Text(keep=["url"]), transform=halves), tmp_path / "distinct", by="url")
    assert origins(distinct) == [at for at in (0, 1, 3, 4, 5, 6, 7) for _ in range(2)]
    assert "a.example/1" in commands.run("inspect", distinct.path).stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"on": "prompt"}, r"a part of these records \('text'\), got 'prompt'"),
        ({"by": "url"}, "stored with keep"),
        ({"by": "url", "on": "text"}, "the field alone"),
        ({"against": "x", "on": "text"}, "Run dedup twice"),
        ({"against_field": "question"}, "needs against"),
    ],
)
def test_options_that_cannot_work(staying, options, message):
    with pytest.raises(silo.OptionError, match=message):
        staying(["a"], **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "tokenizer"),
    [
        ("squad2_dev_half", BERT),
        ("xquad.en", ROBERTA),
        *((f"xquad.{code}", XLMR) for code in ("hi", "th", "zh")),
        ("xquad.th", BERT),
    ],
)
def test_under_a_hundredth_of_real_questions_go(prepare, tmp_path, record_property, name, tokenizer):
    data = prepare(needs.shared(f"data/qa/{name}.json"), silo.QA(), tokenizer, allow_unknown=True)
    summary = silo.dedup(data, tmp_path / "distinct").summary
    record_property("figure", (summary["dropped"]["duplicate"], summary["records"]))
    assert summary["dropped"]["duplicate"] < 0.01 * summary["records"]


def real_examples(name):
    """Gives prompts that are mostly an instruction or a context, and their answers."""
    if name == "intents":
        records = list(silo.read(needs.shared("data/classify/banking77_test.csv")))[::2]
        intents = ", ".join(sorted({record["category"] for record in records}))
        return [(f"Choose one of {intents}.\nMessage: {record['text']}", record["category"]) for record in records]
    records = silo.read(needs.shared("data/qa/squad2_dev_half.json"), format="squad")
    return [
        (
            f"{record['context']}\n\n{record['question']}",
            record["answers"][0]["text"] if record["answers"] else "Unknown.",
        )
        for record in itertools.islice(records, 1500)
    ]


@pytest.mark.parametrize("name", ["intents", "contexts"])
@pytest.mark.parametrize("task", ["chat", "text"])
def test_examples_that_share_most_of_one_text_stay(prepare, tmp_path, record_property, name, task):
    examples = real_examples(name)
    examples += examples[:20]
    if task == "chat":
        data = prepare([chat(*example) for example in examples], silo.Chat(), SMOLLM)
    else:
        records = [{"text": text, "label": label[:50].lower().rstrip(". ")} for text, label in examples]
        data = prepare(records, silo.Text(label="label", label_kind="class"), GPT2)
    removed = {line["origin"][1] for line in listed(silo.dedup(data, tmp_path / "distinct"))}
    leaked = silo.split(data, tmp_path / "parts", parts="train=0.9,dev=0.1")["train"].summary["dropped"]["leaked"]
    record_property("figure", (len(removed) - 20, leaked, len(examples)))
    assert removed >= set(range(len(examples) - 20, len(examples)))
    assert len(removed) - 20 < 0.01 * len(examples)
    assert leaked < 0.03 * len(examples)  # Many of SQuAD 2's questions are another with one word changed.


def test_a_replaced_phrase_makes_another_example_but_not_another_page(staying):
    words = LONG.split()
    texts = [LONG, " ".join([*words[:90], prose(2, 4), *words[94:]]), f"{OTHER} and a sentence more", OTHER]
    assert staying(texts) == [0, 2]
    assert staying([{"text": text, "label": "a"} for text in texts], silo.Text(label="label")) == [0, 1, 2]


def test_an_answer_with_another_result_stays(staying):
    chats = [chat("How many?", f"{LONG} #### {result}") for result in (4, 5)]
    assert staying(chats, silo.Chat(), SMOLLM) == [0, 1]
    words = LONG.split()
    reworded = " ".join([*words[:90], "indeed", *words[91:]])
    assert staying([chats[0], chat("How many?", f"{reworded} #### 4")], silo.Chat(), SMOLLM) == [0]
