"""TrainingArguments and callbacks do with silo's data what they do with any other."""

import logging

import numpy as np
import pytest

import silo

pytestmark = pytest.mark.torch


@pytest.fixture(scope="module")
def data(tiny, tmp_path_factory):
    return tiny.data_for("classes", tmp_path_factory.mktemp("data"))


@pytest.fixture
def watched(tiny, data, tmp_path):
    """Makes a Trainer that notes the batches it trains on, and runs out of memory on those of over `most` rows."""

    class Watching(silo.transformers.Trainer):
        def training_step(self, model, inputs, *others):
            if len(inputs.rows) > self.most:
                raise RuntimeError("CUDA out of memory.")
            self.batches.append(inputs)
            return super().training_step(model, inputs, *others)

    def watched(options=None, most=99, **arguments):
        arguments = tiny.arguments_for(tmp_path, **{"num_train_epochs": 1} | arguments)
        trainer = Watching(tiny.model_for("classes", data), arguments, train_dataset=data, **options or {})
        trainer.batches, trainer.most = [], most
        return trainer

    return watched


def rows_of(trainer, **training):
    trainer.train(**training)
    return [row for batch in trainer.batches for row in batch.rows.tolist()]


@pytest.mark.parametrize("event", ["on_step_begin", "on_pre_optimizer_step", "on_optimizer_step"])
def test_a_checkpoint_on_sigterm_loses_no_batch(tiny, watched, tmp_path, event, caplog):
    def preempt(_, args, state, control, **others):
        if state.global_step == 2:
            next(
                each for each in stopped.callback_handler.callbacks if hasattr(each, "jit_manager")
            ).jit_manager._enable_checkpoint()

    options = {"per_device_train_batch_size": 3, "restore_callback_states_from_checkpoint": True}
    stopped = watched(enable_jit_checkpoint=True, **options)
    stopped.callback_handler.callbacks.insert(
        0, type("Preempting", (tiny.transformers.TrainerCallback,), {event: preempt})()
    )
    stopped.train()
    resumed, unbroken = watched(**options), watched(**options)
    logging.getLogger("transformers").addHandler(caplog.handler)
    try:
        assert (
            rows_of(resumed, resume_from_checkpoint=True)
            == rows_of(unbroken)[9 if event == "on_optimizer_step" else 6 :]
        )
    finally:
        logging.getLogger("transformers").removeHandler(caplog.handler)
    assert tiny.weights(resumed.model).equal(tiny.weights(unbroken.model))
    assert "silo_loader" not in caplog.text


def test_a_callback_that_looks_at_a_batch_takes_none(tiny, watched):
    class Looking(tiny.transformers.TrainerCallback):
        def on_step_begin(self, args, state, control, train_dataloader, **_):
            assert len(next(iter(train_dataloader))["input_ids"])

    assert rows_of(watched({"callbacks": [Looking()]}, num_train_epochs=2)) == rows_of(watched(num_train_epochs=2))


def test_a_sequential_curriculum_keeps_its_order(watched):
    assert rows_of(watched(train_sampling_strategy="sequential")) == list(range(23))


@pytest.mark.parametrize("options", [{}, {"max_tokens": 600}], ids=str)
def test_a_batch_that_is_too_large_shrinks(watched, options):
    trainer = watched(options, most=10 if options else 4, auto_find_batch_size=True)
    assert set(rows_of(trainer)) == set(range(23)) and trainer._train_batch_size < 8


def test_workers_draw_by_the_seed_and_the_batch(tiny, watched, data):
    def draws(**arguments):
        trainer = watched({"data_collator": lambda _: {"x": tiny.torch.rand(1), "y": np.random.rand()}}, **arguments)
        return [(batch["x"].item(), batch["y"]) for batch in trainer.get_train_dataloader()._batches]

    first = draws(seed=1, dataloader_num_workers=1, dataloader_persistent_workers=True, dataloader_prefetch_factor=3)
    assert first == draws(seed=1, dataloader_num_workers=2)
    assert len({number for both in first + draws(seed=2, dataloader_num_workers=1) for number in both}) == 12


def test_a_collator_that_stops_is_an_error(watched):
    with pytest.raises(RuntimeError, match="StopIteration"):
        watched({"data_collator": lambda _: next(iter([]))}).train()


def test_nested_metrics_can_be_saved(watched, data, tmp_path):
    options = {"eval_dataset": data, "compute_metrics": lambda _: {"PER": {"number": np.int64(3)}}}
    watched(options, eval_strategy="epoch", save_strategy="epoch").train()
    assert '"number": 3' in (tmp_path / "checkpoint-3" / "trainer_state.json").read_text()


def test_metrics_by_batch_get_each_batch_and_keep_none(watched, data):
    calls = []

    def metrics(result, compute_result):
        calls.append((len(result.predictions), compute_result))
        return {"rows": sum(count for count, _ in calls)} if compute_result else None

    trainer = watched({"compute_metrics": metrics}, batch_eval_metrics=True)
    outcome = trainer.evaluation_loop(trainer.get_eval_dataloader(data), "Evaluation")
    assert calls == [(8, False), (8, False), (7, True)]
    assert outcome.metrics["eval_rows"] == 23 and outcome.predictions is None
    assert len(trainer.predict(data).predictions) == 23


def test_questions_are_evaluated_in_full_batches_and_come_back_in_order(tiny, prepare, tmp_path):
    sizes = []

    class Counting(tiny.torch.nn.Linear):
        def forward(self, query_attention_mask, **others):
            sizes.append(len(query_attention_mask))
            return {"lengths": query_attention_mask.sum(dim=1)}

    questions = prepare([{"query": "a " * (1 + at), "positive": f"b {at // 2}"} for at in range(40)], silo.Retrieval())
    found = silo.transformers.Trainer(Counting(1, 1), tiny.arguments_for(tmp_path)).predict(questions)
    assert found.predictions.tolist() == list(range(3, 43)) and len(sizes) <= 6
