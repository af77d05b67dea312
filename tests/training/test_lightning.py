"""Lightning's own Trainer gets every row once in each epoch, however it is stopped and resumed."""

import importlib
import json
from itertools import groupby

import pytest

import silo
from support import needs
from support.reference import BERT
from support.texts import sentences

pytestmark = pytest.mark.torch
ROWS = 101


@pytest.fixture(scope="module")
def runs():
    needs.module("lightning")
    needs.module("torch").set_num_threads(1)
    return importlib.import_module("training.lightning_runs")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    records = [{"text": text, "label": at % 3} for at, text in enumerate(sentences(ROWS, most=14))]
    return silo.prepare(records, tmp_path_factory.mktemp("data"), silo.Text(label="label"), tokenizer=BERT)


def epochs_of(seen):
    by_epoch = groupby(sorted(seen, key=lambda each: each[0]), lambda each: each[0])
    return [[row for _, rows in batches for row in rows] for _, batches in by_epoch]


def assert_whole_and_new(seen, count=3):
    epochs = epochs_of(seen)
    assert list(map(sorted, epochs)) == [list(range(ROWS))] * count
    assert len(set(map(tuple, epochs))) == count


@pytest.mark.parametrize("precision", ["32-true", "64-true"])
def test_epochs_of_different_lengths_are_whole(runs, data, precision):
    seen = runs.fitted(data, runs.trainer_for(max_epochs=6, precision=precision), max_tokens=100).seen
    assert_whole_and_new(seen, 6)
    assert len({sum(epoch == number for epoch, _ in seen) for number in range(6)}) > 1


def test_limited_epochs_have_other_rows(runs, data):
    seen = runs.fitted(data, runs.trainer_for(limit_train_batches=2), batch_size=8).seen
    assert len(set(map(tuple, epochs_of(seen)))) == 3


@pytest.mark.parametrize(
    ("saving", "options"),
    [
        ({"every_n_train_steps": 1}, {"accumulate_grad_batches": 2}),
        ({"save_on_train_epoch_end": True}, {}),
        ({"save_on_train_epoch_end": False}, {"val_check_interval": 0.5}),
    ],
    ids=["steps", "epochs", "validations"],
)
def test_a_run_resumed_from_any_checkpoint_ends_as_the_unbroken_one(runs, data, tmp_path, saving, options):
    unbroken = runs.fitted(data, runs.trainer_for(tmp_path, saving, **options), max_tokens=300)
    assert_whole_and_new(unbroken.seen)
    checkpoints = sorted(tmp_path.iterdir())
    assert len(checkpoints) >= 3
    for checkpoint in checkpoints:
        resumed = runs.fitted(data, runs.trainer_for(**options), checkpoint, max_tokens=300)
        assert resumed.seen == unbroken.seen[len(unbroken.seen) - len(resumed.seen) :], checkpoint.name
        assert resumed.table.weight.equal(unbroken.table.weight), checkpoint.name


def test_a_run_that_stopped_at_max_steps_goes_on_with_its_rows(runs, data, tmp_path):
    unbroken = runs.fitted(data, runs.trainer_for(max_epochs=2), max_tokens=100)
    seen, checkpoint = [], None
    for limits in ({"max_steps": 3}, {"max_epochs": 2}):
        seen += runs.fitted(data, trainer := runs.trainer_for(**limits), checkpoint, max_tokens=100).seen
        trainer.save_checkpoint(checkpoint := tmp_path / "last.ckpt")
    assert [rows for _, rows in seen] == [rows for _, rows in unbroken.seen]


def test_a_look_at_a_batch_changes_no_checkpoint(runs, data, tmp_path):
    trainer = runs.trainer_for(tmp_path, {"every_n_train_steps": 6})
    look = runs.lightning.pytorch.callbacks.LambdaCallback(
        on_train_batch_end=lambda *_: next(iter(trainer.train_dataloader))
    )
    trainer.callbacks.insert(0, look)
    unbroken = runs.fitted(data, trainer, max_tokens=100)
    assert_whole_and_new(unbroken.seen)
    assert runs.fitted(data, runs.trainer_for(), tmp_path / "step=6.ckpt", max_tokens=100).seen == unbroken.seen[6:]


def test_the_batch_that_failed_comes_again(runs, data, tmp_path):
    on_exception = runs.lightning.pytorch.callbacks.OnExceptionCheckpoint(tmp_path, "failed")
    with pytest.raises(RuntimeError, match="out of memory"):
        trainer = runs.trainer_for(callbacks=[on_exception], enable_checkpointing=True, default_root_dir=tmp_path)
        trainer.fit(failed := runs.Noting(fails_at=4), silo.lightning.DataModule(data, max_tokens=100))
    resumed = runs.fitted(data, runs.trainer_for(), tmp_path / "failed.ckpt", max_tokens=100)
    assert_whole_and_new(failed.seen + resumed.seen)


def test_two_ranks_resume_predict_and_match_one(runs, data, launch, tmp_path):
    launch(2, runs.__file__, data.path, tmp_path)
    ranks = [json.loads((tmp_path / f"rank{rank}.json").read_text()) for rank in range(2)]
    for name in ("unbroken", "plain"):
        assert_whole_and_new(ranks[0][name] + ranks[1][name])
    assert all(own["resumed"] == own["unbroken"][4:] and own["are_alike"] for own in ranks)
    assert sorted(row for own in ranks for rows in own["predicted"] for row in rows) == list(range(ROWS))
    alone = runs.fitted(data, trainer := runs.trainer_for(accumulate_grad_batches=4), max_tokens=100)
    runs.torch.testing.assert_close(runs.torch.load(tmp_path / "rank0.pt"), alone.table.weight)
    whole = next(iter(silo.Loader(data, batch_size=ROWS))).to("cpu")
    for found in (ranks[0]["val_loss"], trainer.callback_metrics["val_loss"].item()):
        assert found == pytest.approx(alone.loss(whole).item(), rel=1e-4)
    with pytest.raises(silo.OptionError, match="accumulate_grad_batches=3"):
        runs.fitted(data, runs.trainer_for(accumulate_grad_batches=3), tmp_path / "step=2.ckpt", max_tokens=100)
    on_one_rank = runs.fitted(data, runs.trainer_for(), tmp_path / "step=2.ckpt", max_tokens=100)
    assert_whole_and_new(ranks[0]["unbroken"][:4] + ranks[1]["unbroken"][:4] + on_one_rank.seen)


def test_an_accumulated_step_is_that_of_one_batch(runs, data):
    parts = runs.fitted(data, runs.trainer_for(max_epochs=1, accumulate_grad_batches=30), max_tokens=100)
    whole = runs.fitted(data, runs.trainer_for(max_epochs=1), batch_size=ROWS)
    runs.torch.testing.assert_close(parts.table.weight, whole.table.weight)
    assert not whole.table.weight.equal(runs.Noting().table.weight)


def test_a_plain_dataloader_works_or_names_the_module(runs, data, tmp_path):
    def batches(**options):
        return silo.torch.DataLoader(silo.Loader(data, **options))

    runs.trainer_for(tmp_path, limit_val_batches=0).fit(model := runs.Noting(), batches(batch_size=8))
    assert_whole_and_new(model.seen)
    runs.trainer_for(limit_val_batches=0).fit(
        resumed := runs.Noting(), batches(batch_size=8), ckpt_path=tmp_path / "step=13.ckpt"
    )
    assert resumed.seen == model.seen[13:]
    predicted = runs.trainer_for().predict(model, batches(max_tokens=100, shuffle=False))
    assert [row for rows in predicted for row in rows] == list(range(ROWS))
    with pytest.raises(silo.OptionError, match=r"silo\.lightning\.DataModule"):
        runs.trainer_for(limit_val_batches=0).fit(runs.Noting(), batches(max_tokens=100))
