"""A mix as a small file: from the command, from Python and from a recipe."""

import json
import shutil

import numpy as np
import pytest

import silo
from support import commands
from support.batches import plain
from support.reference import GPT2, tokenizer_file
from support.texts import sentences, write

PHASES = [{"tokens": 3000, "weights": {"web": 1}}, {"tokens": 2000, "weights": {"web": 1, "code": 3}}]
FLAGS = ["--by", "tokens", "--phases", "3e3:web=1", "--phases", "2k:web=1,code=3"]


@pytest.fixture
def parts(prepare, tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    texts = {"web": sentences(200, 1), "code": [f"def {text}" for text in sentences(40, 2)]}
    return {name: prepare(own, silo.Text(), GPT2, out=name) for name, own in texts.items()}


def batches(data):
    return plain(silo.Loader(data, batch_size=16))


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        (FLAGS, {"by": "tokens", "phases": PHASES}),
        (["--weights", "web=1,code=2", "--tokens", "9000"], {"weights": {"web": 1, "code": 2}, "tokens": 9000}),
        (["--by", "targets"], {"by": "targets"}),
    ],
)
def test_the_file_opens_as_the_same_mix_also_after_a_move(parts, flags, options, tmp_path):
    summary = commands.summary("mix", "web=web", "code", "-o", "mixes/all.json", *flags)
    mix = silo.mix(parts, **options, out="mixes/all.json")
    expected = batches(mix)
    assert summary["rows"] == len(mix) and summary == commands.summary("inspect", "mixes/all.json")
    moved = shutil.move(tmp_path / "project", tmp_path / "moved") / "mixes" / "all.json"
    assert batches(silo.open(moved)) == expected and moved.stat().st_size < 1500


def test_views_are_stored_too(parts):
    mix = silo.mix({"web": parts["web"].split(0.5)[0], "code": parts["code"][[5, 3, 3]]}, out="mix.json")
    assert batches(silo.open("mix.json")) == batches(mix)


def test_it_replaces_only_itself_and_notices_a_changed_part(parts, prepare):
    job = "mix", "web", "code", "-o", "mix.json"
    commands.run(*job)
    assert "another mix: by was 'rows'" in commands.run(*job, "--by", "tokens", status=1).stderr
    prepare(sentences(9), silo.Text(), GPT2, out="code", overwrite=True)
    with pytest.raises(silo.DatasetError, match=r"prepared anew.*make the mix again"):
        silo.open("mix.json")
    commands.run(*job)
    assert len(silo.open("mix.json")) == 209
    notes = write(parts["web"].path.parent / "notes.txt", "mine")
    assert "holds no mix" in commands.run(*job[:-1], notes, status=1).stderr and notes.read_text() == "mine"
    assert "got a mix" in commands.run("dedup", "mix.json", "-o", "distinct", status=1).stderr


def test_an_export_has_the_loaders_rows_phase_after_phase(parts):
    mix = silo.mix(parts, by="tokens", phases=PHASES, out="mix.json")
    phases = [
        sorted(mix[row]["input_ids"].tolist() for row in batch.rows) for batch in silo.Loader(mix, batch_size=999)
    ]

    def documents(*flags):
        commands.run("export", "mix.json", "-o", "all.bin", "--to", "bin", "--overwrite", *flags)
        ids = np.fromfile("all.bin", np.uint16)
        return [own[:-1].tolist() for own in np.split(ids, np.flatnonzero(ids == 50256)[:-1] + 1)]

    whole = documents()
    assert [sorted(whole[: len(phases[0])]), sorted(whole[len(phases[0]) :])] == phases
    assert sorted(documents("--phase", 2)) == phases[1]


def test_inspect_draws_shares_and_passes(parts, tmp_path):
    mix = silo.mix(
        {"<b>": parts["web"], "code": parts["code"]},
        phases=[{"rows": 160, "weights": {"<b>": 1, "code": 3}}],
        out="mix.json",
    )
    assert "75.0% of rows; 3.00 passes so far" in commands.run("inspect", "mix.json").stdout
    commands.run("inspect", "mix.json", "--html", page := tmp_path / "mix.html")
    assert page.read_text().count("<polyline") == len(mix.parts) and "<b>" not in page.read_text()


def test_a_recipe_mixes_and_exports(tmp_path):
    write(tmp_path / "web.jsonl", [{"text": text} for text in sentences(200, 1)])
    write(tmp_path / "code.jsonl", [{"text": text} for text in sentences(40, 2)])
    recipe = f"""
        defaults.tokenizer = {json.dumps(str(tokenizer_file(GPT2)))}
        web = {{ run = "text", inputs = ["web.jsonl"] }}
        code = {{ run = "text", inputs = ["code.jsonl"] }}
        [all]
        run = "mix"
        data = {{ web = "@web", code = "@code" }}
        by = "tokens"
        phases = [{{ tokens = 3e3, weights = {{ web = 1 }} }}, {{ tokens = SIZE, weights = {{ code = 3 }} }}]
        [corpus]
        run = "export"
        data = "@all"
        to = "bin"
        no_eos = true
    """
    for size in (1000, 2000):
        summary = silo.run(write(tmp_path / "silo.toml", recipe.replace("SIZE", str(size))))
        assert summary["corpus"]["tokens"] == summary["all"]["tokens"] == pytest.approx(3000 + size, abs=60)
