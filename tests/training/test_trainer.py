"""silo's Trainer with tiny models, against plain torch and against transformers' own Trainer."""

import os
import subprocess
import sys

import numpy as np
import pytest

import silo
from support import needs
from support.reference import BERT, GPT2, SMOLLM

pytestmark = pytest.mark.torch
KINDS = ["classes", "tags", "qa", "seq2seq", "chat"]


@pytest.fixture(scope="module")
def prepared(tiny, tmp_path_factory):
    return {kind: tiny.data_for(kind, tmp_path_factory.mktemp("data")) for kind in KINDS}


def assert_close(ours, theirs):
    needs.module("torch").testing.assert_close(ours, theirs, atol=2e-5, rtol=1e-4)


def all_at_once(kind, data):
    collate = silo.TokenLabels("upos") if kind == "tags" else None
    options = {"pad_to_multiple_of": 40} if kind == "qa" else {}
    return next(iter(silo.Loader(data, batch_size=len(data), shuffle=False, collate=collate, **options))).to("cpu")


@pytest.mark.parametrize("kind", KINDS)
def test_an_accumulated_step_is_that_of_one_batch(tiny, prepared, tmp_path, kind):
    data, model = prepared[kind], tiny.model_for(kind, prepared[kind])
    trainer = tiny.trainer_for(kind, data, tmp_path, gradient_accumulation_steps=16, max_steps=1)
    (loss := model(**all_at_once(kind, data)).loss).backward()
    tiny.torch.optim.SGD(model.parameters(), lr=0.1).step()
    assert trainer.evaluate()["eval_loss"] == pytest.approx(loss.item(), rel=1e-5)
    assert trainer.train().training_loss == pytest.approx(loss.item(), rel=1e-5)
    assert_close(tiny.weights(trainer.model), tiny.weights(model))


@pytest.mark.parametrize("kind", KINDS)
def test_predict_gives_each_row_once_in_order(tiny, prepared, tmp_path, kind):
    data = prepared[kind]
    trainer = tiny.trainer_for(kind, data, tmp_path, options={"compute_metrics": lambda _: {"called": 1}})
    found, batch = trainer.predict(data), all_at_once(kind, data)
    assert found.metrics["test_called"] == 1
    if kind == "seq2seq":
        generated = trainer.model.generate(batch["input_ids"], attention_mask=batch["attention_mask"], max_length=4)
        assert np.array_equal(found.predictions[:, :4], generated)
    else:
        whole, is_real = trainer.model(**batch), batch["attention_mask"].bool()
        ours, theirs = (found.predictions[1], whole.end_logits) if kind == "qa" else (found.predictions, whole.logits)
        where = slice(None) if kind == "classes" else is_real
        assert_close(tiny.torch.tensor(ours)[where], (theirs[..., :4] if kind == "chat" else theirs)[where].detach())
    labels, expected = (
        (found.label_ids[0], batch["start_positions"]) if kind == "qa" else (found.label_ids, batch["labels"])
    )
    # Seq2SeqTrainer fills short labels up with the pad token.
    assert np.array_equal(*[(own[own > 0] if kind == "seq2seq" else own) for own in (labels, expected.numpy())])
    if kind != "chat":
        assert [one["record"] for one in data.predictions(found.predictions)] == list(range(23))


@pytest.mark.parametrize(("kind", "workers"), [("classes", 0), ("chat", 0), ("tags", 1)])
def test_a_run_resumed_at_any_step_ends_as_the_unbroken_one(tiny, prepared, tmp_path, kind, workers):
    options = {"dropout": 0.2, "optim": "adamw_torch", "gradient_accumulation_steps": 2, "learning_rate": 0.01}
    options |= {"dataloader_num_workers": workers, "eval_strategy": "epoch"}
    unbroken = tiny.trainer_for(kind, prepared[kind], tmp_path, save_strategy="steps", save_steps=1, **options)
    unbroken.train()
    assert unbroken.state.global_step >= 4
    for step in range(1, unbroken.state.global_step):
        resumed = tiny.trainer_for(kind, prepared[kind], tmp_path / "resumed", ignore_data_skip=step == 1, **options)
        resumed.train(str(tmp_path / f"checkpoint-{step}"))
        assert tiny.weights(resumed.model).equal(tiny.weights(unbroken.model)), step
    with pytest.raises(silo.DatasetError, match="ignore_data_skip"):
        tiny.trainer_for(kind, prepared[kind][1:], tmp_path / "other", **options).train(str(tmp_path / "checkpoint-1"))


def test_each_epoch_has_every_row_once(tiny, prepared, tmp_path):
    seen = []

    class Watching(silo.transformers.TrainerMixin, tiny.transformers.Trainer):
        def training_step(self, model, inputs, *others):
            seen.extend(inputs.rows.tolist())
            return super().training_step(model, inputs, *others)

    data, arguments = (
        prepared["classes"],
        tiny.arguments_for(tmp_path, num_train_epochs=5, gradient_accumulation_steps=2),
    )
    Watching(tiny.model_for("classes", data), arguments, train_dataset=data, max_tokens=60).train()
    assert [sorted(seen[start : start + 23]) for start in range(0, len(seen), 23)] == [list(range(23))] * 5


def test_two_ranks_under_torchrun_match_one_with_twice_the_accumulation(tiny, prepared, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    loopback = ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run([*torchrun, *loopback, tiny.__file__, tmp_path], env=environment, check=True)
    ranks = [tiny.torch.load(tmp_path / f"rank{rank}.pt", weights_only=False) for rank in range(2)]
    for kind in KINDS:
        alone = tiny.result_of(tiny.trainer_for(kind, prepared[kind], tmp_path, gradient_accumulation_steps=2))
        for results in ranks:
            assert_close(results[kind], alone)
    assert ranks[0]["resumed"][0].equal(ranks[0]["unbroken"][0])


@pytest.mark.parametrize("kind", KINDS)
def test_stock_collators_with_either_trainer(tiny, prepared, tmp_path, kind):
    data, transformers = prepared[kind], tiny.transformers
    name = {"tags": "ForTokenClassification", "seq2seq": "ForSeq2Seq", "chat": "ForSeq2Seq"}.get(kind, "WithPadding")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny.KINDS[kind][1])
    collator = getattr(transformers, f"DataCollator{name}")(tokenizer, pad_to_multiple_of=40)
    whole = tiny.arguments_for(tmp_path, per_device_train_batch_size=len(data), max_steps=1)
    theirs = transformers.Trainer(tiny.model_for(kind, data), whole, collator, data.to_datasets(cache_dir=tmp_path))
    parts = tiny.arguments_for(tmp_path, per_device_train_batch_size=4, gradient_accumulation_steps=16, max_steps=1)
    ours = silo.transformers.Trainer(tiny.model_for(kind, data), parts, collator, data)
    loss = tiny.model_for(kind, data)(**all_at_once(kind, data)).loss.item()
    assert [trainer.train().training_loss for trainer in (ours, theirs)] == pytest.approx([loss] * 2, rel=1e-5)
    assert_close(tiny.weights(ours.model), tiny.weights(theirs.model))


@pytest.mark.parametrize("how", ["compute_loss", "compute_loss_func", "label_smoothing_factor"])
def test_a_users_own_loss_is_weighted_once(tiny, prepared, tmp_path, how):
    def summed(outputs, labels, num_items_in_batch):
        flat = outputs.logits.flatten(0, 1), labels.flatten()
        return tiny.torch.nn.functional.cross_entropy(*flat, label_smoothing=0.3, reduction="sum") / num_items_in_batch

    class Own(silo.transformers.Trainer):
        def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
            return summed(model(**inputs), inputs["labels"], inputs["labels"].ne(-100).sum())

    data, smoothing = prepared["tags"], {how: 0.3} if how == "label_smoothing_factor" else {}
    model, batch = tiny.model_for("tags", data), all_at_once("tags", data)
    expected = summed(model(**batch), batch["labels"], batch.targets).item()
    arguments = tiny.arguments_for(tmp_path, gradient_accumulation_steps=16, max_steps=1, **smoothing)
    options = {"train_dataset": data, "max_tokens": 60} | ({how: summed} if how == "compute_loss_func" else {})
    trainer = (Own if how == "compute_loss" else silo.transformers.Trainer)(model, arguments, **options)
    assert trainer.train().training_loss == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("kind", "head", "tokenizer"), [("chat", "CausalLM", GPT2), ("tags", "MaskedLM", BERT)])
def test_plain_text_gets_the_models_kind_of_labels(tiny, prepare, tmp_path, kind, head, tokenizer):
    data = prepare(["the heron waits by the mill"] * 8, tokenizer=tokenizer)
    arguments = tiny.arguments_for(tmp_path, optim="adamw_torch", max_steps=6)
    trainer = silo.transformers.Trainer(tiny.model_for(kind, data, head=head), arguments, train_dataset=data)
    before = trainer.evaluate(data)["eval_loss"]
    trainer.train()
    assert trainer.evaluate(data)["eval_loss"] < before


def test_a_loader_in_the_wrong_place_says_why(tiny, prepared, tmp_path):
    loader = silo.Loader(prepared["classes"], batch_size=4)
    with pytest.raises(silo.OptionError, match="got a loader"):
        silo.transformers.Trainer(tiny.model_for("classes", loader.data), tiny.arguments_for(tmp_path), None, loader)
    accelerator = needs.module("accelerate").Accelerator(cpu=True)
    assert accelerator.prepare(loader) is loader
    with pytest.raises(silo.OptionError, match="Leave it out of prepare"):
        list(accelerator.prepare(silo.torch.DataLoader(loader)))


@pytest.mark.parametrize(("kind", "name"), [("classes", BERT), ("chat", SMOLLM)])
def test_a_saved_model_has_the_datas_tokenizer(tiny, prepare, tmp_path, kind, name):
    source = needs.ROOT / "docs" / "examples" / ("chats.jsonl" if kind == "chat" else "reviews.jsonl")
    data = prepare(source, silo.Chat() if kind == "chat" else silo.Text(label="label"), name)
    tiny.trainer_for(kind, data, tmp_path).save_model(tmp_path / "saved")
    saved, original = map(tiny.transformers.AutoTokenizer.from_pretrained, (tmp_path / "saved", name))
    texts = ["Where is my card?", "No"], ["It is héré", "Yes"]
    assert dict(saved(*texts, padding=True)) == dict(original(*texts, padding=True))
    assert (saved.chat_template, saved.model_max_length) == (original.chat_template, original.model_max_length)


@pytest.mark.parametrize("packing", [False, True])
def test_sft_trainer_keeps_silos_masks(tiny, prepare, tmp_path, packing):
    trl = needs.module("trl")
    data = prepare(needs.ROOT / "docs" / "examples" / "chats.jsonl", silo.Chat(), SMOLLM)
    model, batch = tiny.model_for("chat", data), all_at_once("chat", data)
    expected, tokenizer = model(**batch).loss.item(), tiny.transformers.AutoTokenizer.from_pretrained(SMOLLM)
    arguments = trl.SFTConfig(str(tmp_path), use_cpu=True, bf16=False, max_steps=1, save_strategy="no", packing=packing)
    trainer = trl.SFTTrainer(
        model, arguments, train_dataset=data.to_datasets(cache_dir=tmp_path), processing_class=tokenizer
    )
    assert next(iter(trainer.get_train_dataloader()))["labels"].ne(-100).sum() == data.summary["trained_tokens"]
    assert trainer.train().training_loss == pytest.approx(expected, rel=1e-4)
