"""sentence-transformers' trainers get from silo's ids the losses that they get from the texts."""

import importlib

import pytest

import silo
from support import needs
from support.collections import teacher
from support.reference import BERT

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore:in-batch negatives do not accumulate")]
EMBEDDING = ["MultipleNegativesRankingLoss", "CachedMultipleNegativesRankingLoss", "MarginMSELoss", "DistillKLDivLoss"]
RERANKING = [*EMBEDDING[:3], "BinaryCrossEntropyLoss", "MSELoss", "LambdaLoss", "ListNetLoss", "RankNetLoss"]
LOSSES = [*(("embedding", name) for name in EMBEDDING), *(("reranking", name) for name in RERANKING)]


@pytest.fixture(scope="module")
def tiny():
    needs.module("sentence_transformers")
    return importlib.import_module("training.tiny_retrievers")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("retrievers")


@pytest.fixture(scope="module")
def data(tiny, folder):
    return tiny.prepared(folder)


def loss_on_texts(tiny, folder, kind, name, batch, **options):
    """Gives the library's loss on the texts that a batch names, in the form that its manual asks for."""
    torch, (model, loss) = tiny.torch, tiny.model_and_loss(folder, kind, name, **options)
    queries = [tiny.MADE.queries[query] for query in batch.queries]
    texts = [[tiny.MADE.corpus[passage] for passage in own] for own in batch.passages]
    rows = zip(batch.queries, batch.passages, strict=True)
    labels = torch.tensor([[teacher(query, passage) for passage in own] for query, own in rows])
    if name in ("BinaryCrossEntropyLoss", "LambdaLoss"):
        labels = torch.tensor([[1.0, 0, 0]] * len(queries))
    columns = [queries, *map(list, zip(*texts, strict=True))]
    if kind == "embedding":
        return loss(list(map(model.preprocess, columns)), labels)
    if name in ("BinaryCrossEntropyLoss", "MSELoss"):
        pairs = [[query for query in queries for _ in range(3)], [text for own in texts for text in own]]
        return loss(pairs, labels.flatten())
    return loss(columns, labels) if name in EMBEDDING else loss([queries, texts], list(labels))


@pytest.mark.parametrize(("kind", "name"), LOSSES)
def test_the_first_loss_is_the_librarys_own_on_the_texts(tiny, folder, data, kind, name):
    options = {"num_negatives": None} if kind == "reranking" and "Negatives" in name else {}
    trainer = tiny.trainer_for(folder, data, kind, name, options, max_steps=2)
    batch = next(iter(trainer.get_train_dataloader()))
    tiny.trained(trainer)
    expected = loss_on_texts(tiny, folder, kind, name, batch, **options).item()
    assert trainer.state.log_history[0]["loss"] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(("kind", "name"), [LOSSES[1], LOSSES[5]])
def test_a_resumed_run_ends_with_the_same_weights(tiny, folder, data, tmp_path, kind, name):
    saving = {"save_strategy": "steps", "save_steps": 3, "output_dir": str(tmp_path)}
    unbroken = tiny.trained(tiny.trainer_for(folder, data, kind, name, **saving))
    resumed = tiny.trainer_for(folder, data, kind, name, **saving)
    assert tiny.trained(resumed, resume_from_checkpoint=str(tmp_path / "checkpoint-3")).equal(unbroken)


def test_two_ranks_match_one_with_twice_the_accumulation(tiny, folder, data, launch):
    launch(2, tiny.__file__, folder)
    ranks = [tiny.torch.load(folder / f"rank{rank}.pt") for rank in range(2)]
    for kind, name in tiny.ON_TWO_RANKS:
        alone = tiny.trained(tiny.trainer_for(folder, data, kind, name, gradient_accumulation_steps=2))
        assert all(tiny.torch.allclose(results[name], alone, atol=1e-4) for results in ranks), name
    assert ranks[0]["gathering"].equal(ranks[1]["gathering"])


def test_evaluation_has_the_loss_and_the_evaluators_figures(tiny, folder, data):
    evaluation = importlib.import_module("sentence_transformers.sentence_transformer.evaluation")
    relevant = {query: {*grades} for query, grades in tiny.MADE.grades.items()}
    evaluator = evaluation.InformationRetrievalEvaluator(tiny.MADE.queries, tiny.MADE.corpus, relevant)
    metrics = tiny.trainer_for(folder, data, *LOSSES[0], evaluator=evaluator).evaluate()
    assert metrics["eval_loss"] > 0 and "eval_cosine_ndcg@10" in metrics
    assert tiny.trainer_for(folder, data, "reranking", "LambdaLoss").evaluate()["eval_loss"] > 0


@pytest.mark.parametrize(
    ("kind", "name", "separate"),
    [("embedding", "CosineSimilarityLoss", True), *(("reranking", "MSELoss", each) for each in (True, False))],
)
def test_pairs_with_scores(tiny, folder, data, prepare, kind, name, separate):
    columns = [["a heron", "the old mill"], ["a bird that wades", "winter"]]
    records = [{"sentence1": one, "sentence2": two, "score": 1 / len(one)} for one, two in zip(*columns, strict=True)]
    trainer = tiny.trainer_for(folder, prepare(records, silo.Pairs(separate=separate)), kind, name, max_steps=1)
    tiny.trained(trainer)
    model, loss = tiny.model_and_loss(folder, kind, name)
    inputs = columns if kind == "reranking" else list(map(model.preprocess, columns))
    expected = loss(inputs, tiny.torch.tensor([record["score"] for record in records])).item()
    assert trainer.state.log_history[0]["loss"] == pytest.approx(expected, rel=1e-3)


def test_a_teachers_loss_never_meets_another_questions_negative(tiny, folder, data, prepare):
    records = [{"query": f"q {at}", "pos": f"p {at}", "neg": [f"n {at}"] * at} for at in range(3)]
    records = [each | {"pos_scores": [5], "neg_scores": [at] * at} for at, each in enumerate(records)]
    trainer = tiny.trainer_for(folder, own := prepare(records, silo.Retrieval()), "embedding", "MarginMSELoss")
    batch = next(iter(trainer.get_train_dataloader()))
    labels = trainer._feed(own).inputs.of(batch)["label"]
    assert sorted(labels.tolist()) == [[5, 1, 1], [5, 2, 2], [5, 5, 5]]


def test_data_that_does_not_suit_is_refused(tiny, folder, data, prepare):
    unscored = prepare([{"query": "a", "pos": "b", "neg": "c"}], silo.Retrieval())
    with pytest.raises(silo.DatasetError, match="MarginMSELoss needs a teacher's scores"):
        tiny.trainer_for(folder, unscored, "embedding", "MarginMSELoss")
    with pytest.raises(silo.OptionError, match="got data of the text task"):
        tiny.trainer_for(folder, prepare(["a"], tokenizer=BERT), *LOSSES[0])
    with pytest.raises(silo.OptionError, match="query_prefix"):
        tiny.trainer_for(folder, data, *LOSSES[0], prompts="query: ")
    pairs = prepare([{"sentence1": "a", "sentence2": "b", "score": 0.5}], silo.Pairs(separate=True))
    with pytest.raises(silo.OptionError, match="or no collate"):
        tiny.trainer_for(folder, pairs, "embedding", "CosineSimilarityLoss", collate=silo.Masked())


def test_a_model_for_multiple_choice_trains_on_choices_and_on_passages(tiny, folder, data, prepare, tmp_path):
    records = [{"question": f"q {at}", "choices": ["a", "b", "c"][: 2 + at % 2], "answer": 1} for at in range(8)]
    for own, collate in ((prepare(records, silo.Choices()), None), (data, silo.Reranking(hard_negatives=2))):
        model = tiny.transformers.AutoModelForMultipleChoice.from_pretrained(folder / "model")
        arguments = tiny.transformers.TrainingArguments(tmp_path, learning_rate=0.02, num_train_epochs=15, use_cpu=True)
        trainer = silo.transformers.Trainer(model, arguments, train_dataset=own, collate=collate)
        before = trainer.predict(own).metrics["test_loss"]
        trainer.train()
        found = trainer.predict(own)
        assert found.metrics["test_loss"] < before
        assert collate or {each["prediction"] for each in own.predictions(found.predictions)} == {1}
