"""The shared chats that an earlier release got wrong, under the templates that trl ships."""

import numpy as np
import pytest

import silo
from support import chat_reference, needs
from support.chats import END, all_trained, decoded
from support.reference import GPT2, SMOLLM, edited
from support.warned import warned

pytestmark = pytest.mark.torch


@pytest.fixture
def case(prepare, tmp_path):
    """Prepares a file. Under a template, the tokenizer gets that template's markers."""

    def case(name, template=None, task=silo.Chat, tokenizer=None, **options):
        needs.module("trl")
        if template:
            options["template"] = next(path for path in chat_reference.trl_templates() if path.stem == template)

        def add_markers(config):
            tokens = config["added_tokens"]
            markers = chat_reference.markers_of(options["template"].read_text()) if template else []
            new = sorted({*markers} - {token["content"] for token in tokens})
            tokens += [tokens[0] | {"id": 49152 + at, "content": marker} for at, marker in enumerate(new)]

        tokenizer = tokenizer or (edited(SMOLLM, tmp_path / "tokenizer", add_markers) if template else SMOLLM)
        source = needs.shared(name if "/" in name else f"cases/{name}.jsonl")
        return warned(prepare, source, task(**options), tokenizer)[0]

    return case


@pytest.mark.parametrize(
    ("name", "template", "expected"),
    [
        ("turn_flags", None, [["Lima." + END]] * 8),
        ("empty_answer", None, [["I cannot say." + END]]),
        ("question_answer", None, [["Six." + END]]),
        ("bare_lists", None, [["Two." + END], ["Yes." + END]]),
        ("human_assistant", None, [["Two." + END]]),
        (
            "think_history",
            "qwen3",
            [
                ["<think>\nCount on from five.\n</think>\n\nSeven." + END],
                ["<think>\nSeven twice.\n</think>\n\nFourteen." + END],
            ],
        ),
        (
            "call_parameters",
            "qwen2_5",
            [
                [f'<tool_call>\n{{"name": "tide", "arguments": {{"port": "{port}"}}}}\n</tool_call>{END}']
                for port in ("Brest", "Cork")
            ],
        ),
        ("plain_eos", "glm4moe", [["\n<think></think>\nTwo, far out.<|user|>"]]),
    ],
)
def test_what_is_trained(case, name, template, expected):
    assert all_trained(case(name, template)) == expected


@pytest.mark.parametrize(
    ("name", "template", "problem"),
    [
        ("kto", None, "line 2: .*undesirable.*'unpaired'"),
        ("data/chat/kto_en.json", None, "undesirable.*'unpaired'"),
        ("data/chat/glaive_toolcall_en.json", None, "leaves out the tool call"),
        ("think_inline", "deepseek_r1_distill", "leaves out the reasoning 'Each has two"),
        ("two_calls", "gptoss", "leaves out the tool call 'tide'"),
        ("system_mid", "gptoss", "leaves out the system message 'From now on"),
        ("call_with_text", "llama3_1", "leaves out the text beside a tool call 'Let me check"),
    ],
)
def test_what_is_refused(case, name, template, problem):
    with pytest.raises(silo.InputError, match=problem):
        case(name, template)


def test_empty_answers_are_counted_and_rated_ones_have_their_task(case):
    assert case("empty_answer").summary["dropped"] == {"no_target": 2}
    assert case("kto", task=silo.Unpaired)["label"].tolist() == [1, 0, 0]


def test_every_block_of_reasoning_in_a_real_file_is_trained_once(case):
    trained = "".join(run for row in all_trained(case("data/chat/reason_tool_use.jsonl", "qwen3")) for run in row)
    assert trained.count("<think>\n") == 112 and "<think>\n\n</think>" not in trained


def test_a_records_own_variables(case):
    data = case("row_kwargs", "gptoss")
    assert ["Reasoning: high" in data.decode(0), "Reasoning: low" in data.decode(1)] == [True, True]


def test_a_template_for_another_tokenizer(case):
    with pytest.raises(silo.InputError, match="does not suit the tokenizer"):
        case("plain_eos", "qwen2_5", tokenizer=GPT2)


def test_one_end_token(case, tmp_path):
    data = case("plain_eos", "qwen2_5", tokenizer=SMOLLM, train_on="all")
    warned(silo.export, data, tmp_path / "out", to="megatron", no_masks=True)
    assert data.decode(np.fromfile(tmp_path / "out.bin", np.uint16)).endswith(f"Two, far out.{END}\n")


@pytest.mark.parametrize("name", ["glued_pair", "openai_preference"])
def test_pairs_get_the_template(case, name):
    text, trained = decoded(case(name, task=silo.Preference), 0, "chosen_ids", "chosen_mask")
    assert f"user\nWhat is a weir?{END}" in text and trained == ["A low dam." + END]


def test_a_pair_that_parts_inside_a_word(case):
    (row,) = case("midword_pair", task=silo.Preference, plain=True)
    start = row["chosen_mask"].argmax()
    assert start == row["rejected_mask"].argmax() and row["chosen_ids"][start] != row["rejected_ids"][start]
    assert row["chosen_ids"][:start].tolist() == row["rejected_ids"][:start].tolist()


def test_blocks(case):
    text, trained = decoded(case("blocks", "qwen2_5"))
    assert trained[0].startswith('Checking.\n<tool_call>\n{"name": "tide", "arguments": {"port": "Brest"}}')
    assert "<tool_response>\n06:10\n</tool_response>" in text
