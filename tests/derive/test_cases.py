"""Small inputs from ../shared/cases that the commands once got wrong."""

import pytest

import silo
from support import commands, needs
from support.copies import listed, origins
from support.reference import BERT, GPT2, SMOLLM, tokenizer_file


@pytest.fixture
def prepared(tmp_path):
    def prepared(task, name, tokenizer):
        commands.run(task, needs.shared(f"cases/{name}.jsonl"), "-o", tmp_path / name, "-t", tokenizer_file(tokenizer))
        return tmp_path / name

    return prepared


@pytest.mark.parametrize(
    ("task", "name", "tokenizer", "count"), [("chat", "shared_system", SMOLLM, 10), ("qa", "same_context", BERT, 6)]
)
def test_different_records_with_a_long_part_in_common_stay(prepared, tmp_path, task, name, tokenizer, count):
    summary = commands.summary("dedup", prepared(task, name, tokenizer), "-o", tmp_path / "out")
    assert summary["records"] == summary["kept"] == count


@pytest.mark.parametrize("is_raw", [False, True])
@pytest.mark.parametrize(
    ("task", "name", "tokenizer", "leaks"), [("chat", "leak_system", SMOLLM, []), ("text", "leak", GPT2, [0, 1, 2, 3])]
)
def test_leaks(prepared, tmp_path, is_raw, task, name, tokenizer, leaks):
    test = needs.shared(f"cases/{name}_test.jsonl") if is_raw else prepared(task, f"{name}_test", tokenizer)
    commands.run("dedup", prepared(task, f"{name}_train", tokenizer), "-o", tmp_path / "out", "--against", test)
    assert [line["origin"][1] for line in listed(silo.open(tmp_path / "out"))] == leaks


def test_the_pairs_of_one_prompt_are_in_one_part(prepared, tmp_path):
    commands.run(
        "split", prepared("preference", "same_prompt", SMOLLM), "-o", tmp_path / "parts", "--parts", "train=0.8,dev=0.2"
    )
    prompts = [str(record["prompt"]) for record in silo.read(needs.shared("cases/same_prompt.jsonl"))]
    train, dev = (origins(silo.open(tmp_path / "parts" / name)) for name in ("train", "dev"))
    assert len(train) + len(dev) == len(prompts)
    assert not {prompts[number] for number in train} & {prompts[number] for number in dev}
