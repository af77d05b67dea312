"""repeated-lines removes the later copies of a line from the whole input."""

import ast
import json
import random
from pathlib import Path

import numpy as np
import pytest

import silo
from silo.files import on_disk
from silo.filters import repeated_lines
from silo.preparing.repeats import copies
from silo.resources import planner
from support import needs
from support.filtering import article
from support.layouts import LAYOUTS, laid_out
from support.texts import write

NOTICE = "Subscribe to our newsletter for the latest news and offers."
EVERY_LINE = "repeated-lines:min_chars=1,spare_code=false,spare_dialogue=false"


def reference(texts, may_go=str.strip):
    """Gives what is left of each text that keeps any."""
    seen, left = set(), []
    for text in texts:
        lines = []
        for line in text.split("\n"):
            if line.removesuffix("\r") not in seen or not may_go(line):
                lines.append(line)
            seen.add(line.removesuffix("\r"))
        left.append("\n".join(lines))
    return [text for text in left if text.strip()]


def pages(seed, count):
    rng = random.Random(seed)
    common = [*article(seed, 30).split("\n"), "", " ", "é", "中文", "a\r", "a"]
    return [
        "\n".join(
            rng.choice(common) if rng.random() < 0.6 else f"line {rng.randrange(900)}" for _ in range(rng.randint(1, 9))
        )
        for _ in range(count)
    ]


def cleaned(inputs, out, spec="repeated-lines", **options):
    summary = silo.clean(inputs, out, filter=spec, **options)
    return [record["text"] for record in silo.read(out)], summary


@pytest.mark.parametrize("layout", LAYOUTS)
def test_it_equals_a_plain_reference(prepare, tmp_path, divide, monkeypatch, layout):
    texts = pages(3, 500)
    inputs = laid_out(tmp_path / "in", [{"id": "x", "text": text} for text in texts], layout)
    divide(9000, 2000)
    monkeypatch.setattr(copies, "_LINES_A_PARTITION", 300)
    monkeypatch.setattr(on_disk, "PARTITION_SIZE", 160)
    left, summary = cleaned(inputs, tmp_path / "cleaned", EVERY_LINE, workers=1 + (layout == "mixed"))
    assert left == reference(texts) and summary["shards"] > 3
    assert summary["records"] == summary["kept"] + summary["dropped"]["empty"] == 500
    assert prepare(inputs, filter=EVERY_LINE).summary["digest"] == prepare(iter(left)).summary["digest"]


def test_on_real_pages(tmp_path, monkeypatch):
    source = needs.shared("data/web/en_whole_pages.jsonl")
    texts = [record["text"] for record in silo.read(source)]
    assert cleaned(source, tmp_path / "all", EVERY_LINE)[0] == reference(texts)
    left, summary = cleaned(source, tmp_path / "long")
    assert summary["rewritten"]["repeated_lines"] > 100
    monkeypatch.setattr(repeated_lines, "_PROSE_STARTS", np.zeros(256, bool))  # Each line then gets the closer look.
    monkeypatch.setattr(planner, "IN_PROCESS_BYTES", 2**30)
    assert cleaned(source, tmp_path / "slowly")[0] == left


@pytest.mark.parametrize(
    "line",
    [
        "Yes.",
        "I don't know, he said.",
        "“I really do not know what you could mean by that,” said Alice.",
        "— Я не знаю, что вы хотите этим сказать, — ответила она.",
        "        raise NotImplementedError if this is not overridden",
        "def __init__(self, name, value, *arguments, **options):",
        "from collections.abc import Iterable, Iterator, Sequence",
        "# Licensed under the terms that stand in the file LICENSE",
        "DEFAULT_TIMEOUT_IN_SECONDS = CONNECTION_TIMEOUT * 2 + 1",
        "はい、そうです。",
    ],
)
def test_dialogue_and_code_stay(tmp_path, line):
    texts = [f"{line}\n{NOTICE}\n{at}" for at in range(3)]
    left, _ = cleaned(write(tmp_path / "in.jsonl", texts), tmp_path / "out")
    assert left == [texts[0], f"{line}\n1", f"{line}\n2"]


def test_indentation_spares_a_line_only_beside_code(tmp_path):
    code = "def f():\n    first if first is not None else the_second_one\n"
    code += 'if __name__ == "__main__":  # pragma: no cover\n    f'
    texts = [code, f"{code}\n1", f"News\n    {NOTICE}", f"Sport\n    {NOTICE}"]
    assert cleaned(write(tmp_path / "in.jsonl", texts), tmp_path / "out")[0] == [*texts[:3], "Sport"]


def test_real_programs_still_parse(tmp_path):
    paths = sorted(Path(ast.__file__).parent.glob("[a-m]*.py"))
    texts = [text for path in paths if (text := path.read_text("utf-8")).strip()] * 2
    left, _ = cleaned(write(tmp_path / "in.jsonl", texts), tmp_path / "out")
    assert len(left) == len(texts) > 100
    for text in left:
        ast.parse(text)


def test_a_chinese_notice_goes(tmp_path):
    notice = "本网站所有内容未经书面许可不得转载或用于商业用途。"
    assert cleaned(write(tmp_path / "in.jsonl", [notice, f"{notice}\n正文"]), tmp_path / "out")[0] == [notice, "正文"]


def test_it_sees_only_what_the_filters_before_it_leave(tmp_path):
    texts = [NOTICE, f"{article(1)}\n{NOTICE}", f"{article(2)}\n{NOTICE}"]
    left, _ = cleaned(write(tmp_path / "in.jsonl", texts), tmp_path / "out", ["fineweb:language=en", "repeated-lines"])
    assert left == [texts[1], article(2)]


def test_a_rerun_keeps_just_the_shards_that_lose_the_same_lines(tmp_path):
    texts = {"a": [article(1)], "b": [f"{article(2)}\n{NOTICE}"], "c": [f"{NOTICE}\n{article(3)}"]}

    def reused(*names):
        for name in names:
            content = "".join(json.dumps({"text": text}) + "\n" for text in texts[name])
            if not (path := tmp_path / f"{name}.jsonl").exists() or path.read_text() != content:
                path.write_text(content)
        left, summary = cleaned([tmp_path / f"{name}.jsonl" for name in names], tmp_path / "out", overwrite=True)
        assert left == reference([text for name in names for text in texts[name]])
        return summary["shards_reused"]

    assert [reused("a", "b"), reused("a", "b"), reused("a", "b", "c")] == [0, 2, 2]
    texts["a"] = [NOTICE]
    assert reused("a", "b", "c") == 1
    assert reused("b", "c") == 1


def test_bad_records_are_listed_once_and_named_by_their_line(tmp_path, divide):
    lines = [json.dumps({"text": f"{NOTICE}\n{at}"}) if at != 250 else "{broken" for at in range(300)]
    source = write(tmp_path / "in.jsonl", "\n".join(lines))
    divide(4000, 2000)
    with pytest.raises(silo.InputError, match="line 251: expected valid JSON"):
        cleaned(source, tmp_path / "out")
    left, summary = cleaned(source, tmp_path / "out", on_bad="skip")
    assert summary["rejected"] == 1 and sum(NOTICE in text for text in left) == 1


def test_a_transform_that_differs_between_the_readings_is_refused(tmp_path):
    def changing(record):
        return {"text": "\n".join([NOTICE] * random.SystemRandom().randrange(1, 10**4))}

    with pytest.raises(silo.InputError, match="second reading gave other lines"):
        cleaned(write(tmp_path / "in.jsonl", ["a"] * 50), tmp_path / "out", transform=changing)


def test_refusals(prepare, tmp_path):
    source = write(tmp_path / "in.jsonl", [{"text": NOTICE, "premise": "a", "hypothesis": "b"}])
    with pytest.raises(silo.OptionError, match="twice, which a pipe or an iterable cannot be"):
        prepare(iter([NOTICE]), filter="repeated-lines")
    with pytest.raises(silo.OptionError, match="share lines on purpose"):
        prepare(source, silo.Pairs(fields=["premise", "hypothesis"]), filter="repeated-lines")
    with pytest.raises(silo.DatasetError, match="Apply repeated-lines with clean"):
        silo.export(prepare(source, filter="repeated-lines"), tmp_path / "text.jsonl", to="jsonl")
