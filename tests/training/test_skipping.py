"""Skipping in a Trainer's run, and the records of its steps from a checkpoint."""

import shutil
from types import SimpleNamespace

import pytest

import silo
from support import commands, needs

pytestmark = pytest.mark.torch


@pytest.fixture
def run(tiny):
    """Trains a classifier. Gives the rows of each step, and the weights after it."""

    def run(data, folder, skips=None, resume=None, **given):
        sizes = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2}
        settings = {"optim": "adamw_torch", "save_strategy": "steps", "save_steps": 2} | sizes | given
        trainer = tiny.trainer_for("classes", data, folder, options={"max_tokens": None}, **settings)
        seen, step = SimpleNamespace(rows={}, weights={}), trainer.training_step

        def noted(model, batch, *others):
            seen.rows.setdefault(trainer.state.global_step + 1, []).extend(batch.rows.tolist())
            return step(model, batch, *others)

        class Watching(needs.module("transformers").TrainerCallback):
            def on_step_end(self, args, state, control, **_):
                seen.weights[state.global_step] = tiny.weights(trainer.model).tolist()

        trainer.training_step = noted
        trainer.add_callback(Watching)
        trainer.skip(**skips or {})
        trainer.train(resume_from_checkpoint=resume)
        return seen

    return run


@pytest.mark.parametrize("workers", [0, 1])
def test_skipped_steps_keep_their_numbers_and_change_no_weight(tiny, run, tmp_path, workers):
    data = tiny.data_for("classes", tmp_path)
    first = run(data, tmp_path / "first")
    row, skips = first.rows[5][0], {"rows": first.rows[5][:1], "steps": [4, 8]}
    second = run(data, tmp_path / "second", skips, tmp_path / "first/checkpoint-2", dataloader_num_workers=workers)
    expected = {step: [own for own in rows if own != row and step not in (4, 8)] for step, rows in first.rows.items()}
    assert second.rows == {step: rows for step, rows in expected.items() if step > 2}
    assert second.weights[3] == second.weights[4] != second.weights[5]
    third = run(data, tmp_path / "third", resume=tmp_path / "second/checkpoint-4")
    assert third.weights[max(first.rows)] == second.weights[max(first.rows)]


def test_a_running_dataloader_with_workers_skips_at_once(datasets):
    DataLoader = needs.module("torch") and silo.torch.DataLoader
    expected = [batch.rows.tolist() for batch in silo.Loader(datasets["text"], batch_size=4)]
    loader, given = silo.Loader(datasets["text"], batch_size=4), []
    for batch in DataLoader(loader, num_workers=1):
        given.append(batch.rows.tolist())
        loader.skip(steps=[1, 2])
    assert given == expected[:1] + expected[3:]


def test_batch_shows_any_step_from_a_checkpoint_alone(tiny, run, tmp_path):
    whole = tiny.data_for("classes", tmp_path)
    data = silo.mix({"a": whole.split(0.3)[0], "b": whole[[4, 2]]}, phases=[{"rows": 20, "weights": {"a": 3, "b": 1}}])
    watching, checkpoint = run(data, tmp_path / "run"), tmp_path / "run/checkpoint-4"
    for step in (1, 4, 9):
        rows = commands.summary("batch", checkpoint, "--step", step)["rows"]
        assert sorted(row["row"] for row in rows) == sorted(watching.rows[step])
        assert all((row["text"], *row["origin"]) == (data.decode(row["row"]), *data.origin(row["row"])) for row in rows)
    moved = shutil.move(whole.path, tmp_path / "moved")
    assert "name it with --data" in commands.run("batch", checkpoint, status=1).stderr
    assert commands.run("batch", checkpoint, "--data", moved).stdout.startswith("step 4 ")
    assert "expected a checkpoint" in commands.run("batch", tmp_path, status=1).stderr


def test_a_phase_that_is_added_after_a_short_last_step_is_trained_to_its_end(tiny, run, tmp_path):
    data, phase = tiny.data_for("classes", tmp_path), {"rows": 6, "weights": {"a": 1}}
    first = run(silo.mix({"a": data}, phases=[phase]), tmp_path / "run", num_train_epochs=1)
    second = run(silo.mix({"a": data}, phases=[phase, phase]), tmp_path / "run", resume=True, num_train_epochs=1)
    assert len({row for rows in (first.rows | second.rows).values() for row in rows}) == 12
