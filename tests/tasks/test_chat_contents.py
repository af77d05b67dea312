"""What a record says is what the model learns: nothing vanishes, nothing is ignored, and every answer stops."""

import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

import silo
from silo.chat.messages import read_messages
from support.chats import CHATML, END, FORGETFUL, all_trained, called, decoded, said
from support.reference import GPT2, SMOLLM, tokenizer_file
from support.texts import write
from support.warned import warned

RESULT = {"role": "tool", "content": "06:10"}
TWO_CALLS = {"role": "assistant", "tool_calls": called(port="Cork")["tool_calls"] * 2}


def thought(*texts):
    """Each answer has its own text in lower case for its reasoning."""
    return [
        turn | ({"thinking": turn["content"].lower()} if turn["role"] == "assistant" else {}) for turn in said(*texts)
    ]


def without(part, template=CHATML, instead=""):
    assert part in template
    return template.replace(part, instead)


LOSSES = {
    "the tool call 'tide' in message 2": (
        without("m.tool_calls", instead="(m.tool_calls or [])[:1]"),
        {"messages": [*said("The tide at Cork, and the tide at Cork?"), TWO_CALLS, RESULT, said("", "A")[1]]},
        "tools",
    ),
    "the tool call 'tide'": (
        without(" {{ call.function.arguments | tojson }}"),
        {"messages": [*said("Cork?"), called(port="Cork"), RESULT, said("", "A")[1]]},
        "tools",
    ),
    "the text beside a tool call 'Wait.'": (
        without("{{ m.content }}", instead="{{ m.content if not m.tool_calls }}"),
        {"messages": [*said("Wait."), called() | {"content": "Wait."}, RESULT, said("", "A")[1]]},
        "tools",
    ),
    "the tool's result '06:10'": (
        without("in messages", instead="in messages if m.role != 'tool'"),
        {"messages": [*said("Q"), called(), RESULT, said("", "At 06:10.")[1]]},
        "tools",
    ),
    "the tool 'tide'": (
        without("{{ tools | tojson }}"),
        {"messages": [*said("tide?"), called(), RESULT, said("", "A")[1]], "tools": [{"name": "tide"}]},
        "tools",
    ),
    "the reasoning 'Two birds.'": (
        without("{{ m.reasoning_content }}"),
        {"messages": [*said("Two birds."), {"role": "assistant", "content": "A", "thinking": "Two birds."}]},
        "reasoning",
    ),
    "the reasoning 'Two each.'": (
        without("{{ m.content }}", instead="{{ m.content.split('</think>')[-1] }}"),
        {"messages": said("Q", "<think>\nTwo each.\n</think>\n\nSix.")},
        "reasoning",
    ),
    "the document 'Weirs are low.'": (
        CHATML,
        {"messages": said("Q", "Weirs are low."), "documents": [{"title": "W", "text": "Weirs are low."}]},
        "documents",
    ),
    "the system message 'Be kind.'": (
        without("in messages", instead="in messages if m.role != 'system' or m == messages[0] and not m.late"),
        {
            "messages": [
                {"role": "system", "content": "Be kind."},
                *said("Q", "A"),
                {"role": "system", "content": "Be kind.", "late": "yes"},
                *said("R", "B"),
            ]
        },
        None,
    ),
    "the user message": (
        without("{{ m.content }}", instead="{{ m.content[:20] }}"),
        {"messages": said("long " * 9, "A")},
        None,
    ),
    "the text of the variable 'persona'": (
        CHATML,
        {"messages": said("Q", "A"), "chat_template_kwargs": {"persona": "You are a pilot."}},
        None,
    ),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_what_a_template_loses_makes_a_bad_record(chat, loss):
    template, record, kind = LOSSES[loss]
    with pytest.raises(silo.InputError, match=rf"item 2: .*leaves out .*{loss}.*template=.*leave_out=") as refusal:
        chat([{"messages": said("Q", "A")}, record], template=template)
    if kind:
        assert f'leave_out="{kind}"' in str(refusal.value)
        data = chat([record], template=template, leave_out=kind)
        assert data.summary["parts_left_out"] == 1
        assert all_trained(data)[0][0].endswith(record["messages"][-1]["content"].rpartition("\n")[2] + END)


def test_a_template_may_quote_trim_and_move_what_it_is_given(chat):
    template = "{{ messages[0].content | replace('\n\n', '\n') }}" + without(
        "{{ m.content }}",
        instead="{{ m.content | tojson(ensure_ascii=True) if m.role == 'tool' else m.content | trim }}",
    ).replace("in messages", "in messages if m.role != 'system'")
    result = {"role": "tool", "content": '{"bird": "héron"}\n'}
    record = {"system": "Be\n\nkind.", "messages": [*said(" Q "), called(port='"Cork"\n'), result, said("", "A")[1]]}
    assert len(chat([record], template=template, train_on="all")) == 1


def test_arguments_may_be_written_as_python_spells_them(chat):
    written = """{{ call.function.arguments.text | replace("'", "\\\\'") }} {{ call.function.arguments | list }}"""
    template = without("{{ call.function.arguments | tojson }}", instead=written)
    data = chat([{"messages": [*said("Q"), called(text="Ada's")]}], template=template, train_on="all")
    assert "Ada\\'s" in data.decode(0)


def test_leaving_out_tools_makes_one_turn_of_what_is_said_around_a_call(chat):
    messages = [*said("Q"), called() | {"content": "Wait."}, RESULT, said("", "A")[1], *said("R"), called()]
    assert all_trained(chat([{"messages": messages}], leave_out=["tools"])) == [["Wait.\n\nA" + END]]


def test_each_turn_is_trained_once_with_its_reasoning(chat, tmp_path):
    records = [{"messages": thought("Q", "A", "R", "B", "S", "C")}, {"messages": said("Q", "A", "R", "B")}]
    data = chat(records, template=FORGETFUL, store_records=True)
    assert all_trained(data) == [[f"<think>{one.lower()}</think>{one}{END}"] for one in "ABC"] + [
        ["A" + END, "B" + END]
    ]
    assert "assistant\nA" + END in decoded(data, 2)[0]
    assert [data.origin(row)[1] for row in range(4)] == [0, 0, 0, 1]
    assert (data.summary["kept"], data.summary["rows"], len(list(data.records()))) == (2, 4, 2)
    assert all_trained(chat(records[:1], template=FORGETFUL, train_on="last")) == [["<think>c</think>C" + END]]
    everything = "".join(
        run for row in all_trained(chat(records[:1], template=FORGETFUL, train_on="all")) for run in row
    )
    assert [everything.count(text) for text in ("Q", "A", "R", "B", ">a<", ">b<", ">c<")] == [1] * 7
    assert silo.export(data, tmp_path / "ids", to="megatron", no_masks=True)["documents"] == 4


@pytest.mark.parametrize(("overflow", "rows"), [("truncate", 2), ("turns", 2), ("drop", 0)])
def test_the_rows_of_a_long_conversation(chat, overflow, rows):
    records = [{"messages": said("Q", "A")}, {"messages": thought("Q", "A", "R", "B", "S " * 40, "C")}]
    data, _ = warned(chat, records, template=FORGETFUL, max_length=50, overflow=overflow)
    assert all_trained(data)[1:] == [[f"<think>{one.lower()}</think>{one}{END}"] for one in "AB"[:rows]]
    assert (data.summary["truncated"], data.summary["dropped"]) == ((1, {}) if rows else (0, {"too_long": 1}))


def test_rows_that_would_grow_without_bound_are_refused(chat):
    with pytest.raises(silo.InputError, match=r"over 16,777,216 characters.*leave_out"):
        chat([{"messages": thought(*["Q " * 5000, "A"] * 100)}], template=FORGETFUL)
    assert len(chat([{"messages": thought(*["Q " * 500, "A"] * 300)}], template=FORGETFUL, train_on="last")) == 1


def test_a_pair_forgets_the_reasoning_in_its_prompt_but_none_in_an_answer(prepare):
    task, turns = silo.Preference(template=FORGETFUL), thought("Q", "A", "R", "B")
    data = prepare([{"prompt": turns[:3], "chosen": turns[3:], "rejected": "C"}], task, SMOLLM)
    assert decoded(data, 0, "chosen_ids", "chosen_mask")[1] == ["<think>b</think>B" + END]
    with pytest.raises(silo.InputError, match="leaves out the reasoning"):
        prepare([{"prompt": turns[:1], "chosen": turns[1:], "rejected": "C"}], task, SMOLLM)


def test_an_answer_stops_though_only_the_next_turn_would_end_it(chat):
    template = """{% set tags = {'user': '<repo_name>', 'assistant': '<filename>', 'tool': '<gh_stars>'} %}
{% for m in messages %}{{ tags[m.role] }}{{ m.content }}{{ m.tool_calls | tojson if m.tool_calls }}{% endfor %}
{{ '<filename>' if add_generation_prompt }}"""
    data = chat([{"messages": said("Q", "A", "R", "B")}, {"messages": [*said("Q"), called()]}], template=template)
    answers, (call,) = all_trained(data)
    assert answers == ["A<repo_name>", "B<repo_name>"] and call.endswith("}]<gh_stars>")


def test_a_template_that_never_stops(chat):
    template = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    template += "{{ 'assistant: ' if add_generation_prompt }}"
    assert all_trained(chat([{"messages": said("Q", "A")}], template=template)) == [[" A\n" + END]]
    with pytest.raises(silo.InputError, match="no token at which the model could stop"):
        chat([{"messages": said("Q", "A", "R", "B")}], template=template)


@pytest.mark.parametrize(
    ("tokenizer", "template", "lacking"),
    [(GPT2, CHATML, "im_end"), (SMOLLM, CHATML.replace("<|im_start|>", "<|turn|>"), "turn")],
    ids=["all", "one"],
)
def test_a_template_must_suit_the_tokenizer(chat, tokenizer, template, lacking):
    with pytest.raises(silo.InputError, match=f"does not suit the tokenizer, which lacks '<.{lacking}"):
        chat([{"messages": said("Q", "A")}], tokenizer, template=template)


@pytest.mark.parametrize("train_on", ["assistant", "all"])
def test_flags_keep_a_turn_out_of_the_loss(chat, train_on):
    flags = [{name: value} for name in ("weight", "loss", "loss_mask", "train", "trainable") for value in (0, False)]
    flags += [{"masked": True}, {"training": "false"}, {"step_loss_mask": 0.0}]
    flags += [{"content": [{"type": "text", "text": "Cusco", "train": False}]}]
    question, wrong, *rest = said("Q", "Cusco", "R", "Lima")
    data = chat([{"messages": [question, wrong | flag, *rest]} for flag in flags], train_on=train_on)
    trained = ["".join(runs) for runs in all_trained(data)]
    assert ["Lima" in text and "Cusco" not in text for text in trained] == [True] * len(flags)


def answer_with(**keys):
    return {"messages": [*said("Q"), {"role": "assistant", "content": "A"} | keys]}


@pytest.mark.parametrize(
    ("record", "problem"),
    [
        (answer_with(supervised=False), "unknown flag 'supervised'"),
        (answer_with(keep=0), "unknown flag 'keep'"),
        (answer_with(train_detail=[{"begin_offset": 0}]), "unknown flag 'train_detail'"),
        (answer_with(weight=0.5), "'weight' to be true, false, 1 or 0"),
        (answer_with(content=["A", {"type": "text", "text": "B", "weight": 0}]), "only some parts"),
        (answer_with(tool_calls=[{"name": "tide", "port": "Cork"}]), "arguments under one of"),
        (answer_with() | {"label": False}, "undesirable.*'unpaired'"),
        (answer_with() | {"label": 0}, 'keep="label"'),
        (answer_with() | {"context": "Weirs are low."}, "'context' would not reach the model"),
        (answer_with() | {"choices": ["Cork", "Hull"]}, "'choices' would not reach the model"),
        (answer_with() | {"train": False}, "may mean that it is not to be trained"),
        (answer_with(thinking="One.", reasoning="Another."), "one reasoning"),
        (answer_with(context="Weirs are low."), "leaves out the field 'context'"),
        ({"instruction": "Sum up", "prompt": "Sum up: weirs are low", "output": "A"}, "'prompt' would not reach"),
        (answer_with() | {"images": ["weir.png"]}, "'images' would not reach the model"),
        (answer_with() | {"chat_template_kwargs": {"messages": []}}, "chat_template_kwargs"),
        ({"instruction": "Q", "output": "A", "kto_tag": "False"}, "undesirable"),
        ({"prompt": "Q", "completion": "A", "context": "Weirs are low."}, "'context' would not reach the model"),
        ({"prompt": "Q", "chosen": "A", "rejected": "B"}, "the task 'preference'"),
    ],
)
def test_nothing_that_a_record_says_is_ignored(chat, tmp_path, record, problem):
    with pytest.raises(silo.InputError, match=problem):
        chat([record])


def test_what_only_describes_a_record_is_no_fault(chat):
    record = answer_with(turn=1, name="Ada", score=0) | {"label": 0, "context": "Weirs are low.", "input": ""}
    assert all_trained(chat([record], keep=["label", "context"])) == [["A" + END]]


def test_a_records_reasoning_is_trained_unless_it_is_a_switch(chat):
    records = [{"question": "Q", "answer": "A", "reasoning": text} for text in ("Two and two.", "off")]
    records += [answer_with(reasoning_content="", reasoning="Two and two.")]
    records += [answer_with(content="So: it is four.", thinking="it is four.")]
    expected = ["<think>Two and two.</think>A", "A", "<think>Two and two.</think>A"]
    expected += ["<think>it is four.</think>So: it is four."]
    assert all_trained(chat(records, template=CHATML)) == [[text + END] for text in expected]


def test_results_follow_the_order_of_their_calls(chat):
    calls = [{"id": port, "name": "tide", "arguments": {"port": port}} for port in ("Cork", "Hull")]
    results = [{"role": "tool", "tool_call_id": port, "content": f"{port}'s"} for port in ("Hull", "Cork")]
    messages = [{"role": "developer", "content": "S"}, *said("Q"), {"role": "assistant", "tool_calls": calls}, *results]
    text = chat([{"messages": messages}], template=CHATML).decode(0)
    assert text.index("Cork's") < text.index("Hull's") and text.startswith("<|im_start|>system")


def test_leaving_out_takes_inline_blocks_and_no_tag_that_is_a_word(chat):
    sentence = "Start with <think> and end with </think> always."
    inline = [*said("Q", '<think>\nHm.\n</think>\n<tool_call>\n{"name": "f"}\n</tool_call>'), RESULT, said("", "A")[1]]
    records = [{"messages": said("Q", sentence)}, {"messages": inline}, {"messages": said("Q", "Hm.\n</think>\n\nA")}]
    assert all_trained(chat(records, leave_out="tools,reasoning")) == [[text + END] for text in (sentence, "A", "A")]


def test_an_option_cancels_its_opposite_in_an_earlier_run(chat, prepare):
    records = [{"prompt": "Q", "completion": "A"}]
    plain, templated = chat(records, plain=True), chat(records, template=CHATML)
    for task, earlier, expected in (
        (silo.Chat(template=CHATML), plain, templated),
        (silo.Chat(plain=True), templated, plain),
    ):
        assert decoded(prepare(records, task, None, like=earlier)) == decoded(expected)


def test_an_empty_answer_is_not_trained(chat):
    answers = [answer_with(content=""), answer_with(content=None), {"instruction": "Q", "output": " "}]
    records = [*answers, {"messages": said("Q", "", "R", "B")}, answer_with(content=None, refusal="No.")]
    data, _ = warned(chat, records)
    assert (all_trained(data), data.summary["dropped"]) == ([["B" + END], ["No." + END]], {"no_target": 3})


def test_a_records_variables_outrank_the_options(chat):
    template = "{{ effort }}" + CHATML.replace("{% if m.reasoning_content %}", "{% if m.role == 'assistant' %}")
    template += "{{ '<think></think>' if add_generation_prompt and quick }}"
    own = [{"effort": "high"}, json.dumps({"quick": True}), None]
    records = [answer_with() | {"chat_template_kwargs": variables} for variables in own]
    data = chat(records, template=template, template_var={"effort": "low"})
    assert [decoded(data, row)[0].partition("<")[0] for row in range(3)] == ["high", "low", "low"]
    assert [runs[0].endswith("</think>A" + END) for runs in all_trained(data)] == [True, False, True]


def test_a_variable_that_changes_from_0_to_false_is_a_change(chat):
    data = chat([answer_with()], template="{{ mood }}" + CHATML, template_var={"mood": 0})
    with pytest.raises(silo.OutputError, match="template_var was"):
        chat([answer_with()], out=data.path, template="{{ mood }}" + CHATML, template_var={"mood": False})


LOOPS = "{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}"
BOMBS = [
    LOOPS,
    "{% macro twice(n) %}{% if n %}{{ twice(n - 1) }}{{ twice(n - 1) }}{% endif %}{% endmacro %}{{ twice(60) }}",
    "{% set ns = namespace(text='a') %}{% for i in range(60) %}{% set ns.text = ns.text ~ ns.text %}{% endfor %}",
    "{% set text = 'a' * 9999999 %}{% for i in range(99999) %}{{ text }}{% endfor %}",
    *("{{ 'a' * 10 ** 12 }}", "{{ 9 ** (9 ** 9) }}", "{{ 'a' | center(10 ** 12) }}", "{{ 'a'.ljust(10 ** 12) }}"),
    *("{{ '%99999999999s' % 1 }}", "{{ '{:>99999999999}'.format(1) }}", "{{ range(99999) | join('a' * 999999) }}"),
    "{{ ('a' * 999999).replace('a', 'a' * 999999) }}",
]


@pytest.fixture
def little_time(monkeypatch):
    monkeypatch.setattr("silo.chat.bounds.MOST_SECONDS", 0.2)


@pytest.mark.parametrize("bomb", BOMBS)
def test_a_template_is_bounded(chat, little_time, bomb):
    with pytest.raises(silo.OptionError, match=r"the chat template (ran for|needs) over"):
        chat([answer_with()], template=bomb + CHATML)


def test_a_template_is_bounded_for_each_record(chat, little_time):
    template = "{% if messages[0].content == 'Go' %}" + LOOPS + "{% endif %}" + CHATML
    with pytest.raises(silo.InputError, match="item 2: the chat template ran for over"):
        chat([answer_with(), {"messages": said("Go", "A")}], template=template)


def test_a_template_in_json_and_the_older_file_of_special_tokens(chat, tmp_path):
    (folder := tmp_path / "tokenizer").mkdir()
    shutil.copy(tokenizer_file(SMOLLM), folder)
    wrapped = write(folder / "chat_template.json", json.dumps({"chat_template": CHATML}))
    write(folder / "tokenizer_config.json", json.dumps({"eos_token": "<|endoftext|>"}))
    write(folder / "special_tokens_map.json", json.dumps({"eos_token": END}))
    for data in (chat([answer_with()], folder), chat([answer_with()], template=wrapped)):
        assert decoded(data)[0].startswith("<|im_start|>user") and data.special_ids["eos"] == 2


def test_exports_keep_the_mask_and_add_no_second_end_token(chat, tmp_path):
    data = chat([answer_with()])
    (row,) = pq.read_table(silo.export(data, tmp_path / "chats.parquet", to="parquet")["files"]).to_pylist()
    assert data.decode(row["labels"]) == "A" + END and len(row["labels"]) == len(row["input_ids"])
    silo.export(data, tmp_path / "ids.bin", to="bin", no_masks=True)
    assert np.fromfile(tmp_path / "ids.bin", np.uint16).tolist() == row["input_ids"]


def test_a_preference_is_not_trained_as_its_history(prepare):
    record = {"messages": said("Hi", "Hello", "Why?"), "chosen": "Because.", "rejected": "No."}
    with pytest.raises(silo.InputError, match="the task 'preference'"):
        prepare([record], silo.Chat(), SMOLLM)


def test_reasoning_details_are_reasoning():
    answer = {"role": "assistant", "content": "b", "reasoning_details": [{"type": "reasoning.text", "text": "Why so"}]}
    assert read_messages([answer])[0]["reasoning_content"] == "Why so"


@pytest.mark.parametrize("variables", [{"enable_thinkng": False}, {"enable_thinking": "false"}])
def test_a_mistaken_variable_is_refused(prepare, variables):
    template = "{% for m in messages %}{{ m.content }}{{ '!' if enable_thinking }}<|im_end|>{% endfor %}"
    with pytest.raises(silo.OptionError, match="enable_thinking"):
        prepare(
            [{"messages": said("Hi", "Hello")}],
            silo.Chat(template=template, template_var=variables, train_on="all"),
            SMOLLM,
        )
