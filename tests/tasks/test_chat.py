"""Conversations and preference pairs: layouts, templates, masks and lengths."""

import csv
import io
import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import silo
from support import commands
from support.chats import CHATML, END, decoded, said
from support.reference import GPT2, ROBERTA, SMOLLM, tokenizer_file
from support.texts import column, jsonl, write
from support.warned import warned


def test_the_tokenizers_own_template(chat):
    data = chat([{"messages": said("Hi", "Hello", "More?", "No")}])
    system = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
    turns = zip(["system", *["user", "assistant"] * 2], [system, "Hi", "Hello", "More?", "No"], strict=True)
    assert decoded(data) == (
        "".join(f"<|im_start|>{role}\n{text}{END}\n" for role, text in turns),
        ["Hello" + END, "No" + END],
    )
    assert data.summary["trained_tokens"] == 4


SAME_CHAT = {
    "sharegpt": {
        "conversations": [
            {"from": "system", "value": "S"},
            {"from": "human", "value": "Q\nx"},
            {"from": "gpt", "value": "A"},
        ]
    },
    "a system field": {
        "system": "S",
        "conversations": [{"from": "human", "value": "Q\nx"}, {"from": "gpt", "value": "A"}],
        "tools": "[]",
    },
    "alpaca": {"system": "S", "instruction": "Q", "input": "x", "output": "A", "history": []},
    "dolly": {"system_prompt": "S", "instruction": "Q", "context": "x", "response": "A"},
    "strings beside a system": {"system": "S", "prompt": "Q\nx", "completion": "A"},
    "a prompt in a cell": {
        "system": "S",
        "prompt": json.dumps(said("Q\nx")),
        "completion": json.dumps(said("", "A")[1:]),
    },
    "prompt and completion": {"system": "S", "prompt": said("Q\nx"), "completion": said("", "A")[1:]},
    "parts": {
        "system": "S",
        "messages": said([{"type": "text", "text": "Q\n"}, {"type": "text", "value": "x"}], ["A"]),
    },
    "question and answer": {"system": "S", "question": "Q", "context": "x", "answer": "A"},
    "prompt and response": {"system": "S", "prompt": "Q\nx", "response": "A"},
    "messages and a response": {"system": "S", "messages": said("Q\nx"), "response": "A"},
    "a prompt that is repeated": {"system": "S", "prompt": "Q\nx", "messages": said("Q\nx", "A"), "answer": "42"},
    "exchanges": {"conversation": [{"system": "S", "human": "Q\nx", "assistant": "A"}]},
    "one exchange": {"system": "S", "user": "Q\nx", "assistant": "A"},
    "a transcript": {"system": "S", "text": "\n\nHuman: Q\nx\n\nAssistant: A"},
    "a system prompt in blocks": {"system": [{"type": "text", "text": "S"}], "messages": said("Q\nx", "A")},
    "json in a cell": {"system": "S", "messages": json.dumps(said("Q\nx", "A")), "tools": None},
}


@pytest.mark.parametrize("layout", SAME_CHAT)
@pytest.mark.parametrize("kind", ["jsonl", "json", "parquet"])
def test_layouts_need_no_option(chat, tmp_path, layout, kind):
    path, records = tmp_path / f"in.{kind}", [SAME_CHAT[layout]]
    if kind == "parquet" and layout != "parts":
        pq.write_table(pa.Table.from_pylist(records), path)
    else:
        path = write(
            tmp_path / f"in.{kind.replace('parquet', 'jsonl')}",
            json.dumps(records) if kind == "json" else jsonl(records),
        )
    text = f"<|im_start|>system\nS{END}\n<|im_start|>user\nQ\nx{END}\n<|im_start|>assistant\nA{END}\n"
    assert decoded(chat(path)) == (text, ["A" + END])


def test_a_table_history_and_a_field_of_ones_own(chat, tmp_path):
    csv.writer(cells := io.StringIO()).writerows([["instruction", "output", "history"], ["Q", "A", '[["q", "a"]]']])
    table = chat(write(tmp_path / "in.csv", cells.getvalue()))
    assert column(table) == column(chat([{"talk": {"turns": said("q", "a", "Q", "A")}}], field="talk.turns"))
    dolly = chat(write(tmp_path / "dolly.csv", "instruction,context,response\nQ,x,A\n"))
    assert column(dolly) == column(chat([{"messages": said("Q\nx", "A")}]))


CALL = {"name": "find", "arguments": {"bird": "héron"}}
AS_TEXT = CALL | {"arguments": '{"bird": "héron"}'}
CALLS = [
    {"role": "assistant", "content": None, "tool_calls": [{"id": "1", "type": "function", "function": AS_TEXT}]},
    {"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": CALL}]},
    {"role": "assistant", "content": [{"type": "tool_call", "value": json.dumps(CALL)}]},
    {"role": "assistant", "function_call": AS_TEXT},
    {"from": "function_call", "value": json.dumps(CALL)},
    {"from": "function_call", "value": f"<tool_call>\n{json.dumps(CALL)}\n</tool_call>"},
    {"role": "assistant", "tool_calls": [{"name": "find", "parameters": CALL["arguments"]}]},
    {"role": "assistant", "tool_calls": [{"name": "find", "args": CALL["arguments"], "id": "1", "type": "tool_call"}]},
    {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "find", "input": CALL["arguments"]}]},
]


@pytest.mark.parametrize(
    "written", ["call.function.arguments | tojson", "'' + call.function.arguments", "call.function.arguments"]
)
def test_arguments_come_in_the_form_that_the_template_takes(chat, written):
    rest = [{"role": "tool", "content": "R"}, said("", "A")[1] | {"thinking": "T"}]
    records = [{"messages": [*said("Q"), call, *rest], "tools": '[{"name": "find"}]'} for call in CALLS]
    data = chat(records, template=CHATML.replace("call.function.arguments | tojson", written))
    for text, trained in (decoded(data, row) for row in range(len(CALLS))):
        assert trained == ['[find {"bird": "héron"}]' + END, "<think>T</think>A" + END]
        assert text.endswith('[{"type": "function", "function": {"name": "find"}}]')


def test_results_in_a_users_blocks_and_reasoning_around_a_call(chat):
    result = {"type": "tool_result", "tool_use_id": "1", "content": [{"type": "text", "text": "R"}]}
    call = {"from": "function_call", "value": f"<think>T</think>\n<tool_call>{json.dumps(CALL)}</tool_call>"}
    record = {
        "messages": [*said("Q"), call, *said([result, "And?"], "A")],
        "tools": [{"name": "f", "input_schema": {}}],
    }
    text, trained = decoded(chat([record], template=CHATML))
    assert trained == ['<think>T</think>[find {"bird": "héron"}]' + END, "A" + END]
    assert f"tool\nR{END}\n<|im_start|>user\nAnd?" in text and text.endswith('{"name": "f", "parameters": {}}}]')


def test_bare_lists_and_two_named_fields(chat, tmp_path):
    expected = column(chat([{"messages": said("Q", "A")}]))
    for count in (1, 2):
        assert column(chat(write(tmp_path / f"{count}.jsonl", jsonl([said("Q", "A")] * count)))) == expected * count
    table = write(tmp_path / "in.csv", "id,Frage,Antwort\n1,Q,A\n")
    commands.run("chat", table, "-o", tmp_path / "named", "-t", SMOLLM, "--fields", "Frage", "Antwort")
    assert column(silo.open(tmp_path / "named")) == expected


def test_one_format_in_a_file(chat):
    records = [{"prompt": "Q", "completion": "A"}, {"prompt": "Q", "completion": "A", "system": "S"}]
    templated = chat(records, template=CHATML)
    assert [
        decoded(templated, row)[0].endswith(f"user\nQ{END}\n<|im_start|>assistant\nA{END}\n") for row in (0, 1)
    ] == [True] * 2
    assert decoded(chat([{"question": "The sky is", "answer": " blue"}], plain=True)) == (
        "The sky is blue" + END,
        [" blue" + END],
    )
    for record, problem in (
        (records[1], "'system' would not reach the model"),
        ({"messages": said("Q", "A")}, "got messages"),
    ):
        with pytest.raises(silo.InputError, match=problem):
            chat([record], plain=True)


def test_arrow_adds_no_arguments(chat):
    calls = [{"name": "f", "arguments": arguments} for arguments in ({"bird": "tern"}, {"count": 3})]
    table = pa.Table.from_pylist(
        [{"messages": [*said("Q"), {"role": "assistant", "function_call": call}]} for call in calls]
    )
    data = chat(table, template=CHATML)
    assert [decoded(data, row)[1] for row in (0, 1)] == [['[f {"bird": "tern"}]' + END], ['[f {"count": 3}]' + END]]


def test_marks_inside_a_macro_are_refused(chat):
    macro = "{% macro turn(m) %}{{ m.role }}: {% generation %}{{ m.content }}{% endgeneration %}{% endmacro %}"
    with pytest.raises(silo.InputError, match="inside a macro"):
        chat([{"messages": said("Q", "A")}], template=macro + "{% for m in messages %}{{ turn(m) }}{% endfor %}")


@pytest.mark.parametrize("marks", [False, True])
@pytest.mark.parametrize(
    ("record", "train_on", "trained"),
    [
        ({"messages": said("Q", "A", "R", "B")}, "assistant", "AB"),
        ({"messages": said("Q", "A", "R", "B", "S")}, "last", "B"),
        ({"prompt": said("Q", "A", "R"), "completion": "B"}, "assistant", "B"),
        ({"messages": [*said("Q", "A", "R"), {"role": "assistant", "content": "B", "weight": 0}]}, "assistant", "A"),
    ],
)
def test_which_turns_are_trained(chat, marks, record, train_on, trained):
    marked = "{% if m.role == 'assistant' %}{% generation %}{{ m.content }}{% endgeneration %}"
    marked += "{% else %}{{ m.content }}{% endif %}"
    data = chat([record], template=CHATML.replace("{{ m.content }}", marked) if marks else CHATML, train_on=train_on)
    assert decoded(data)[1] == [letter + END for letter in trained]


@pytest.mark.parametrize(
    "template",
    [
        "{{ messages | map(attribute='content') | join('\n') }}",
        "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}",
        "{% for m in messages %}{% if m.role == 'assistant' %}"
        "{{ messages[loop.index0 - 1].content }}{{ m.content }}{% endif %}{% endfor %}",
        CHATML.replace("<|im_end|>\n", "<|im_end|>{% if loop.last %}<|im_start|>assistant{% endif %}\n"),
    ],
    ids=["no loop", "no generation prompt", "the question inside the answer", "a header inside the turn"],
)
def test_spans_are_never_guessed(chat, template):
    records = [{"messages": said("Why?", "Because")}]
    with pytest.raises(silo.OptionError, match=r"cannot tell which text .* \{% generation %\}"):
        chat(records, template=template)
    assert chat(records, template=template, train_on="all")[0]["target_mask"].all()


def test_the_date_variables_and_the_sandbox(chat):
    records, start = [{"messages": said("Q", "A")}], "{{ strftime_now('%Y-%m-%d') }} {{ mood }} {{ eos_token }}"
    data = chat(records, template=start + CHATML, template_var={"mood": "calm"})
    assert decoded(data)[0].startswith(f"2024-07-26 calm {END}<|im_start|>user")
    for escape in ("messages.pop()", "''.__class__.__mro__", "dict.update(messages[0], a=1)", "namespace(_a=1)"):
        with pytest.raises(silo.OptionError, match="the chat template refused it"):
            chat(records, template="{{ " + escape + " }}" + CHATML)
    with pytest.raises(silo.OptionError, match="the chat template, line 2"):
        chat(records, template="\n{% if %}")


def test_the_template_is_stored_and_counts_as_an_option(chat, prepare, tmp_path):
    records, folder = [{"messages": said("Q", "A")}], tmp_path / "tokenizer"
    folder.mkdir()
    shutil.copy(tokenizer_file(SMOLLM), folder)
    named = [{"name": "default", "template": "D" + CHATML}, {"name": "tool_use", "template": "T" + CHATML}]
    write(folder / "tokenizer_config.json", json.dumps({"chat_template": named, "eos_token": END}))
    first = chat([*records, records[0] | {"tools": [{"name": "f"}]}], folder)
    assert [decoded(first, row)[0][0] for row in (0, 1)] == ["D", "T"]
    write(folder / "chat_template.jinja", "{{ eos_token }}" + CHATML)
    with pytest.raises(silo.OutputError, match="the tokenizer's chat template"):
        chat(records, folder, first.path)
    second = chat(records, folder)
    given = chat(records, folder, template=write(tmp_path / "own.jinja", "\ufeffO" + CHATML.replace("\n", "\r\n")))
    shutil.rmtree(folder)
    (tmp_path / "own.jinja").unlink()
    for data, start in ((second, END), (given, "O")):
        assert decoded(prepare(records, tokenizer=None, like=data))[0].startswith(start + "<|im_start|>user\nQ")


@pytest.mark.parametrize(
    ("record", "problem"),
    [
        ({"messages": said([{"type": "image_url", "image_url": {}}], "A")}, "a part of the type 'image_url'"),
        ({"messages": [{"role": "narrator", "content": "x"}]}, "expected one of the roles"),
        ({"messages": [{"role": "user", "text": "x"}]}, "expected content in a message"),
        ({"messages": said(7, "A")}, "expected text in a message, got 7"),
        ({"messages": [*said("Q"), {"from": "function_call", "value": "{'name'"}]}, "expected JSON"),
        ({"messages": said("Q", "\ud83d")}, "surrogate"),
        ({"messages": json.dumps(said("Q", "\ud83d"))}, "surrogate"),
        ({"text": "x"}, "found the fields 'text'"),
    ],
)
def test_bad_records(chat, tmp_path, record, problem):
    source = write(
        tmp_path / "in.jsonl", "".join(json.dumps(one) + "\n" for one in [{"messages": said("Q", "A")}, record])
    )
    with pytest.raises(silo.InputError, match=f"line 2: .*{problem}"):
        chat(source)


def test_plain_completions_get_one_eos_and_no_template(chat):
    records = [{"prompt": "The sky is", "completion": " blue"}, {"prompt": "<s>It is", "completion": " red</s>"}]
    data = chat(records, ROBERTA, specials_as_tokens=True)
    assert [decoded(data, row) for row in (0, 1)] == [
        ("<s>The sky is blue</s>", [" blue</s>"]),
        ("<s>It is red</s>", [" red</s>"]),
    ]
    with pytest.raises(silo.InputError, match=r"the tokenizer has none.*template"):
        chat([{"messages": said("Q", "A")}], GPT2)


def test_overflow(chat):
    records = [
        {"messages": said("Q", "A", "R", "B " * 30, "S", "C")},
        {"messages": said("Q " * 50, "A")},
        {"messages": said("Q")},
    ]
    turns, cut, whole = (
        warned(chat, records, template=CHATML, max_length=length, overflow=overflow)[0]
        for overflow, length in (("turns", 40), ("truncate", 40), ("drop", 64))
    )
    assert decoded(turns)[1] == ["A" + END] and turns.summary["dropped"] == {"no_target": 1, "too_long": 1}
    assert len(cut[0]["input_ids"]) == 40 and cut.summary["dropped"]["no_target"] == 2 and cut.summary["truncated"] == 1
    assert turns.summary["tokens_cut"] + turns.summary["tokens"] == cut.summary["tokens_cut"] + 40
    assert [whole.origin(row)[1] for row in range(len(whole))] == [1]


def test_batches_train_the_end_token_though_it_pads_and_weigh_by_trained_tokens(chat):
    data = chat([{"messages": said("Q", "A")}, {"messages": said("Q", "one two three four five")}] * 2, template=CHATML)
    assert data.special_ids["pad"] == data.special_ids["eos"] == 2
    for collate in (None, silo.Causal()):
        (batch,) = silo.Loader(data.select([0, 1]), batch_size=2, shuffle=False, collate=collate)
        assert list(batch) == ["input_ids", "attention_mask", "labels"] and batch["input_ids"].shape[1] == len(
            data[1]["input_ids"]
        )
        assert [row[row != -100].tolist()[-1:] for row in batch["labels"]] == [[2], [2]]
        assert (batch["labels"] != -100).sum(axis=1).tolist() == [2, 6]
    assert [batch.weight for batch in silo.Loader(data, batch_size=1, accumulate=2, shuffle=False)] == [0.25, 0.75] * 2
    with pytest.raises(silo.OptionError, match=r"Use silo.Packed\(64\)"):
        silo.Loader(data, batch_size=1, collate=silo.Causal(pack=64))


PROMPT = said("Q", "A", "R")
TRANSCRIPT = "\n\nHuman: Q\n\nAssistant: A\n\nHuman: R\n\nAssistant:"
SAME_PAIR = [
    {"prompt": PROMPT, "chosen": said("", "yes")[1:], "rejected": said("", "no way")[1:]},
    {"chosen": said("Q", "A", "R", "yes"), "rejected": said("Q", "A", "R", "no way")},
    {
        "prompt": "R",
        "messages": PROMPT,
        "chosen": said("Q", "A", "R", "yes"),
        "rejected": said("Q", "A", "R", "no way"),
    },
    {
        "conversations": PROMPT,
        "chosen": {"from": "gpt", "value": "yes"},
        "rejected": {"from": "gpt", "value": "no way"},
    },
    {"chosen": json.dumps(said("Q", "A", "R", "yes")), "rejected": json.dumps(said("Q", "A", "R", "no way"))},
    {"messages": said("Q", "A", "R", "yes"), "chosen": "yes", "rejected": "no way"},
    {"input": {"messages": PROMPT}, "preferred_output": said("", "yes")[1:], "non_preferred_output": "no way"},
    {"chosen": TRANSCRIPT + " yes", "rejected": TRANSCRIPT + " no way"},
    {"prompt": TRANSCRIPT, "chosen": "yes", "rejected": "no way"},
    {"instruction": "R", "input": "", "history": [["Q", "A"]], "chosen": "yes", "rejected": "no way"},
]


def test_preference_layouts_and_batches(prepare):
    data = prepare(SAME_PAIR, silo.Preference(template=CHATML), SMOLLM)
    for side, answer in (("chosen", "yes"), ("rejected", "no way")):
        found = [decoded(data, row, f"{side}_ids", f"{side}_mask") for row in range(len(SAME_PAIR))]
        assert (
            found == [found[0]] * len(found) and found[0][1] == [answer + END] and f"assistant\nA{END}" in found[0][0]
        )
    first, second = silo.Loader(data.select(range(5)), batch_size=4, accumulate=2)
    assert list(first) == [
        f"{side}_{key}" for side in ("chosen", "rejected") for key in ("input_ids", "attention_mask", "labels")
    ]
    assert (first.weight, second.weight) == (0.8, 0.2) and (first["rejected_labels"] != -100).sum() == 12


@pytest.mark.parametrize(
    ("record", "problem"),
    [
        ({"task": "2+2?", "chosen": "Four", "rejected": "Two"}, "expected a prompt beside the two answers"),
        ({"chosen": said("Q", "A"), "rejected": "B"}, "both answers, or conversations that start alike"),
    ],
)
def test_a_pair_is_never_stored_without_its_prompt(prepare, record, problem):
    with pytest.raises(silo.InputError, match=problem):
        prepare([record], silo.Preference(), SMOLLM)


def test_plain_pairs_and_those_that_end_up_equal(prepare):
    records = [
        {"prompt": "The sky is", "chosen": " blue", "rejected": " black"},
        {"chosen": "The sky is blue", "rejected": "The sky is green"},
        {"prompt": "It is", "chosen": " very very very very good", "rejected": " very very very very bad"},
    ]
    data, _ = warned(prepare, records, silo.Preference(max_length=6), GPT2)
    assert [decoded(data, row, "chosen_ids", "chosen_mask")[1] for row in (0, 1)] == [[" blue<|endoftext|>"]] * 2
    assert len(data) == 2 and data.summary["dropped"]["identical"] == 1


def test_both_masks_of_a_plain_pair_start_at_the_first_id_that_differs(prepare):
    records = [
        {"chosen": "Which bird? heron", "rejected": "Which bird? herring gull"},
        {"prompt": "Which bird? her", "chosen": "on", "rejected": "ring gull"},
    ]
    for row in prepare(records, silo.Preference(plain=True), SMOLLM):
        differs = next(at for at, token in enumerate(row["chosen_ids"]) if token != row["rejected_ids"][at])
        for mask in (row["chosen_mask"], row["rejected_mask"]):
            assert mask.tolist() == [0] * differs + [1] * (len(mask) - differs)
    with pytest.raises(silo.InputError, match="plain=True"):
        prepare(records, silo.Preference(), SMOLLM)


def test_the_command_and_what_inspect_shows(tmp_path):
    source, out = write(tmp_path / "in.jsonl", jsonl([{"messages": said("Q", "<b>A")}])), tmp_path / "out"
    template = write(tmp_path / "own.jinja", "{{ name }}" + CHATML)
    job = "chat", source, "-o", out, "-t", SMOLLM, "--template", template, "--workers", 2, "--template-var"
    assert "JSON values" in commands.run(*job, "name=Ada", status=2).stderr
    assert "trained" in commands.run(*job, 'name="Ada"').stdout
    assert commands.summary(*job, 'name="Ada"')["shards_reused"] == 1
    assert (
        f"Ada<|im_start|>user\\nQ{END}\\n<|im_start|>assistant\\n⟦<b>A{END}⟧"
        in commands.run("inspect", out, "--rows", 1).stdout
    )
    commands.run("inspect", out, "--html", tmp_path / "page.html")
    assert "⟦&lt;b&gt;A&lt;|im_end|&gt;⟧" in (tmp_path / "page.html").read_text()
