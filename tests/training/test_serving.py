"""Saved models with their processors, weighted and soft losses, and batches in JAX."""

import copy
import itertools

import numpy as np
import pytest

import silo
from support import needs
from support.reference import BERT

pytestmark = pytest.mark.torch
NER, SQUAD = "dslim/bert-base-NER", "distilbert/distilbert-base-cased-distilled-squad"


@pytest.mark.parametrize("kind", ["classes", "tags", "qa", "seq2seq"])
def test_a_saved_model_predicts_requests_as_it_does_prepared_data(tiny, tmp_path, kind):
    data = tiny.data_for(kind, tmp_path)
    trainer = tiny.trainer_for(kind, data, tmp_path / "run", max_steps=1)
    trainer.train()
    trainer.save_model(tmp_path / "trained")
    expected = [line["prediction"] for line in data.predictions(trainer.predict(data).predictions)]
    model, processor = type(trainer.model).from_pretrained(tmp_path / "trained"), silo.processor(tmp_path / "trained")
    gold = ("label", "upos", "answers", *["question"] * (kind == "seq2seq"))
    batch = processor([{name: own for name, own in each.items() if name not in gold} for each in tiny.records()]).to(
        "cpu"
    )
    outputs = model.generate(**batch, max_length=4) if kind == "seq2seq" else model(**batch)
    assert [line["prediction"] for line in processor.predictions(batch, outputs)] == expected
    assert not {"labels", "start_positions"} & {*batch}


def test_the_saved_classes_are_the_models(tiny, tmp_path):
    data = tiny.data_for("classes", tmp_path)
    model = tiny.model_for("classes", data)
    model.config.id2label = dict(enumerate("cab"))
    silo.transformers.Trainer(model, tiny.arguments_for(tmp_path), train_dataset=data).save_model(tmp_path / "trained")
    processor = silo.processor(tmp_path / "trained")
    batch = processor([{"text": "word " * 600, "label": "a"}])
    assert (batch["labels"].tolist(), batch["input_ids"].shape) == ([1], (1, 512))
    assert processor.predictions(batch, [[9.0, 0, 0]])[0]["prediction"] == "c"


def test_predict_groups_by_length_and_keeps_the_order(tiny, tmp_path):
    data = tiny.data_for("classes", tmp_path)
    trainer = tiny.trainer_for("classes", data, tmp_path, options={"max_tokens": None}, per_device_eval_batch_size=4)
    widths = [batch["input_ids"].shape[1] for batch in trainer.get_test_dataloader(data)]
    assert widths == sorted(widths, reverse=True) and widths[0] > widths[-1]
    batch = next(iter(silo.Loader(data, batch_size=len(data), shuffle=False))).to("cpu")
    assert trainer.predict(data).predictions == pytest.approx(trainer.model(**batch).logits.detach().numpy(), abs=1e-4)


@pytest.mark.parametrize("case", ["weights", "own loss", "soft", "numbers"])
def test_a_step_is_that_of_the_weighted_mean(tiny, tmp_path, prepare, case):
    torch, draw = needs.module("torch"), np.random.default_rng(0)
    labels = {"soft": draw.dirichlet([1] * 3, 23).tolist(), "numbers": draw.random(23).tolist()}.get(case, [*"abc" * 8])
    records = [{"text": each["text"], "y": labels[at], "w": at % 4} for at, each in enumerate(tiny.records())]
    data = prepare(records, silo.Text(label="y", weight="w", label_kind="soft" if case == "soft" else None), BERT)
    model = tiny.model_for("classes", data)
    if case == "numbers":
        model.config.num_labels = 1
        model = type(model)(model.config)
    reference = copy.deepcopy(model)

    class OwnLoss(silo.transformers.Trainer):
        def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
            return model(**inputs).loss

    arguments = tiny.arguments_for(tmp_path, max_steps=1, per_device_train_batch_size=6, gradient_accumulation_steps=4)
    trainer = (OwnLoss if case == "own loss" else silo.transformers.Trainer)(model, arguments, train_dataset=data)
    logged = trainer.train().training_loss
    batch = next(iter(silo.Loader(data, batch_size=23, shuffle=False))).to("cpu")
    logits, gold = reference(batch["input_ids"], batch["attention_mask"]).logits, batch["labels"]
    losses = (
        (logits[:, 0] - gold) ** 2
        if case == "numbers"
        else torch.nn.functional.cross_entropy(logits, gold, reduction="none")
    )
    weights = torch.tensor([record["w"] for record in records])
    (loss := (losses * weights).sum() / weights.sum()).backward()
    torch.optim.SGD(reference.parameters(), lr=0.1).step()
    torch.testing.assert_close(tiny.weights(model), tiny.weights(reference), atol=2e-5, rtol=1e-4)
    assert case == "own loss" or logged == pytest.approx(loss.item(), rel=1e-4)


def test_entities_equal_those_of_transformers_pipeline(prepare):
    transformers, torch = needs.module("transformers"), needs.module("torch")
    texts = needs.shared("data/news/newstest2019.en").read_text().splitlines()[:24]
    pipeline = transformers.pipeline("token-classification", NER, aggregation_strategy="first")
    processor = silo.processor(
        prepare([{"text": "Oslo", "entities": [[0, 4, "LOC"]]}], silo.Words(), pipeline.tokenizer),
        collate=silo.TokenLabels(),
    )
    with torch.no_grad():
        outputs = pipeline.model(**(batch := processor(texts)).to("cpu"))
    ours = [
        own
        for line in processor.predictions(batch, outputs, labels=pipeline.model.config.id2label)
        for own in line["entities"]
    ]
    theirs = list(itertools.chain.from_iterable(pipeline(texts)))
    assert [(own["start"], own["end"], own["label"]) for own in ours] == [
        (own["start"], own["end"], own["entity_group"]) for own in theirs
    ]
    assert [own["score"] for own in ours] == pytest.approx([own["score"] for own in theirs], abs=1e-4) and len(
        ours
    ) > 30


def test_answers_equal_those_from_transformers_own_offsets(prepare):
    transformers, torch = needs.module("transformers"), needs.module("torch")
    data = prepare(needs.shared("data/qa/xquad.en.json"), silo.QA(max_length=128, overlap=32), SQUAD)
    records = list(itertools.islice(data.records(), 0, 400, 40))
    model, tokenizer = (
        transformers.AutoModelForQuestionAnswering.from_pretrained(SQUAD),
        transformers.AutoTokenizer.from_pretrained(SQUAD),
    )
    processor = silo.processor(data)
    batch = processor(records).to("cpu")
    with torch.no_grad():
        outputs = model(batch["input_ids"], batch["attention_mask"])
    for number, (record, line) in enumerate(zip(records, processor.predictions(batch, outputs, n_best=3), strict=True)):
        options = {"max_length": 128, "stride": 32, "return_overflowing_tokens": True, "return_offsets_mapping": True}
        windows = tokenizer(record["question"].lstrip(), record["context"], truncation="only_second", **options)
        spans = {}
        for at, row in enumerate(np.flatnonzero(batch.records == number)):
            places, offsets = (
                [place for place, side in enumerate(windows.sequence_ids(at)) if side == 1],
                windows["offset_mapping"][at],
            )
            logits = [own[row, [0, *places]].double().numpy() for own in (outputs.start_logits, outputs.end_logits)]
            starts, ends = (np.exp(own) / np.exp(own).sum() for own in logits)
            for first, last in itertools.combinations_with_replacement(range(1, len(starts)), 2):
                key, found = (
                    (offsets[places[first - 1]][0], offsets[places[last - 1]][1]),
                    (logits[0][first] + logits[1][last], starts[first] * ends[last]),
                )
                spans[key] = max(found, spans.get(key, found)) if last - first < 30 else spans.get(key, (-np.inf, 0))
        best = sorted(spans, key=spans.get, reverse=True)[:3]
        assert [(own["start"], own["end"]) for own in line["n_best"]] == best
        assert [own["score"] for own in line["n_best"]] == pytest.approx([spans[key][1] for key in best], abs=1e-5)


def test_a_batch_goes_through_jit_and_device_put(datasets):
    jax, traces = needs.module("jax"), []

    @jax.jit
    def tokens(batch):
        traces.append(1)
        return batch["attention_mask"].sum()

    for batch in silo.Loader(datasets["text"], batch_size=4, pad_to_multiple_of=128, drop_last=True):
        moved = jax.device_put(batch)
        assert (
            isinstance(moved["input_ids"], jax.Array)
            and tokens(moved) == tokens(batch) == batch["attention_mask"].sum()
        )
    assert len(traces) <= 2
