"""The Trainer gives a model what its head, its tokens and its forward mean, or refuses it."""

import importlib
import json
import pickle
from types import SimpleNamespace

import numpy as np
import pytest

import silo
from support import needs
from support.reference import BERT, GPT2, ROBERTA, SMOLLM
from support.warned import warned

pytestmark = pytest.mark.torch
TAGGER, SENTIMENT = "dslim/bert-base-NER", "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
CHATS = needs.ROOT / "docs" / "examples" / "chats.jsonl"


@pytest.fixture(scope="module")
def tiny():
    needs.module("accelerate")
    return importlib.import_module("training.tiny_trainers")


@pytest.fixture
def trainer(tiny, tmp_path):
    def trainer(model, data=None, arguments=None, **options):
        return silo.transformers.Trainer(
            model, tiny.arguments_for(tmp_path, **arguments or {}), train_dataset=data, **options
        )

    return trainer


@pytest.fixture
def labelled(prepare):
    def labelled(labels, tokenizer=BERT, **options):
        records = [{"text": "heron " * (1 + at % 5), "label": label, "row": at} for at, label in enumerate(labels)]
        return prepare(records, silo.Text(label="label", **options), tokenizer)

    return labelled


def classifier(tiny, data, config="BertConfig", **settings):
    config = getattr(tiny.transformers, config)(**tiny.SIZES | {"vocab_size": data.vocab_size} | settings)
    config.initializer_range, config.hidden_dropout_prob, config.attention_probs_dropout_prob = 0.3, 0.0, 0.0
    tiny.torch.manual_seed(0)
    return tiny.transformers.AutoModelForSequenceClassification.from_config(config)


def test_a_pretrained_tagger_gives_the_tags_that_it_gives_by_itself(tiny, trainer, prepare):
    source = needs.shared("data/ner/wikigold.conll.txt")
    tokenizer = tiny.transformers.AutoTokenizer.from_pretrained(TAGGER)
    model = tiny.transformers.AutoModelForTokenClassification.from_pretrained(TAGGER).eval()
    data = prepare(source, silo.Words(), tokenizer)[:40]
    assert data.labels["tag"] != list(model.config.id2label.values())
    found = list(data.predictions(trainer(model).predict(data).predictions))
    for sentence in found:
        encoded = tokenizer(sentence["words"], is_split_into_words=True, return_tensors="pt")
        best = model(**encoded).logits[0].argmax(-1).tolist()
        firsts = map(encoded.word_ids().index, range(len(sentence["words"])))
        assert sentence["prediction"] == [model.config.id2label[best[at]] for at in firsts]
    assert [one["tag"] for one in found] == [[data.labels["tag"][at] for at in row["tag"]] for row in data]


@pytest.mark.parametrize("names", [("positive", "negative"), ("1", "0")], ids=["names", "ids"])
def test_a_pretrained_classifier_scores_what_it_gets_right(tiny, trainer, prepare, names):
    records = [{"text": "A wonderful film.", "label": names[0]}, {"text": "Dull and awful.", "label": names[1]}]
    data = prepare(records, silo.Text(label="label", labels=names))
    model = tiny.transformers.AutoModelForSequenceClassification.from_pretrained(SENTIMENT)
    accuracy = {"compute_metrics": lambda result: {"right": (result.predictions.argmax(-1) == result.label_ids).mean()}}
    found = trainer(model, **accuracy).predict(data)
    assert found.metrics["test_right"] == 1 and found.metrics["test_loss"] < 0.01
    bare = np.array(found.predictions)
    for outputs, options in (
        (found.predictions.argmax(-1), {}),
        (list(pickle.loads(pickle.dumps(found.predictions))), {}),
        (bare, {"labels": model.config.id2label}),
    ):
        assert tuple(one["prediction"] for one in silo.open(data.path).predictions(outputs, **options)) == names
    with pytest.raises(silo.OptionError, match=r"labels=model\.config\.id2label"):
        data[:].predictions(bare)
    with pytest.raises(silo.DatasetError, match="has the same id for only"):
        trainer(model).predict(prepare(records, silo.Text(label="label"), "google-bert/bert-base-cased"))


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("is_multi", [False, True])
def test_a_dev_set_gets_the_training_sets_ids_and_the_saved_model_its_names(
    tiny, trainer, labelled, tmp_path, is_multi, workers
):
    train, dev = (labelled([[name] if is_multi else name for name in names]) for names in ("abc", "cb"))
    arguments = {"max_steps": 1, "dataloader_num_workers": workers}
    first = trainer(classifier(tiny, train, num_labels=3), train, arguments)
    first.train()
    first.save_model(tmp_path / "saved")
    saved = tiny.transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "saved")
    assert saved.config.label2id == {"a": 0, "b": 1, "c": 2}
    for each in (first, trainer(saved)):
        assert each.predict(dev).label_ids.tolist() == ([[0, 0, 1], [0, 1, 0]] if is_multi else [2, 1])


def test_what_does_not_suit_the_model_is_refused(tiny, trainer, labelled, prepare):
    data, auto = labelled("abc"), tiny.transformers.AutoTokenizer.from_pretrained
    model = classifier(tiny, data, num_labels=3)
    assert warned(trainer, model, data, processing_class=auto(BERT))[1] == ""
    assert "the model has 49,152" in warned(trainer, classifier(tiny, data, num_labels=3, vocab_size=49152), data)[1]
    for message, own, options in (
        ("gpt2 differs", model, {"processing_class": auto(GPT2)}),
        ("that the model lacks: 'd'", model, {"eval_dataset": labelled("ad")}),
        ("that the model lacks: 'c'", classifier(tiny, data, id2label=dict(enumerate("abx"))), {}),
        ("needs num_labels=3", classifier(tiny, data, num_labels=2), {}),
        ("vocabulary has 100", classifier(tiny, data, num_labels=3, vocab_size=100), {}),
        ("takes 4 ids.*1 row with more", classifier(tiny, data, num_labels=3, max_position_embeddings=4), {}),
    ):
        with pytest.raises(silo.DatasetError, match=message):
            trainer(own, data, **options)
    with pytest.raises(silo.DatasetError, match="that the model lacks: '1'"):
        trainer(classifier(tiny, data, id2label={at: f"{at + 1} stars" for at in range(5)}), labelled([1, 2]))
    with pytest.raises(silo.DatasetError, match="without names"):
        trainer(model).predict(labelled("bc"))


def test_the_limit_is_the_one_at_which_the_model_fails(tiny, trainer, labelled):
    data = labelled("ab", ROBERTA)
    longest = max(map(len, data["input_ids"]))
    fitting, short = (
        classifier(tiny, data, "RobertaConfig", max_position_embeddings=longest + more) for more in (2, 1)
    )
    assert len(trainer(fitting).predict(data).predictions) == 2
    with pytest.raises((IndexError, RuntimeError)):
        short(**next(iter(silo.Loader(data, batch_size=2))).to("cpu"))
    with pytest.raises(silo.DatasetError, match=f"takes {longest - 1} ids"):
        trainer(short).predict(data)


@pytest.mark.parametrize("pad", [None, "!"], ids=["the data's", "processing_class"])
def test_a_decoder_classifies_its_last_token_also_when_it_is_served(tiny, trainer, labelled, tmp_path, pad):
    data = labelled("ababa", GPT2)
    tokenizer = pad and tiny.transformers.AutoTokenizer.from_pretrained(GPT2, pad_token=pad)
    model = classifier(tiny, data, "LlamaConfig", pad_token_id=7)
    alone = np.concatenate([model(tiny.torch.tensor([ids.tolist()])).logits.detach() for ids in data["input_ids"]])
    own = trainer(model, data, processing_class=tokenizer)
    np.testing.assert_allclose(own.predict(data).predictions, alone, atol=1e-5)
    own.save_model(tmp_path / "saved")
    served = tiny.transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "saved")
    texts = [data.decode(row) for row in data]
    batch = tiny.transformers.AutoTokenizer.from_pretrained(tmp_path / "saved")(
        texts, padding=True, return_tensors="pt"
    )
    np.testing.assert_allclose(served(**batch).logits.detach(), alone, atol=1e-5)


@pytest.mark.parametrize("special", [None, {"eos": "<|endoftext|>"}], ids=["eos", "another token"])
def test_a_saved_chat_model_stops_where_its_answers_ended(tiny, trainer, prepare, tmp_path, special):
    data = prepare(CHATS, silo.Chat(), SMOLLM, special=special)
    (model := tiny.model_for("chat", data)).generation_config.eos_token_id = model.config.eos_token_id = 0
    (own := trainer(model, data, {"max_steps": 1})).train()
    own.save_model(tmp_path / "saved")
    stops = json.loads((tmp_path / "saved" / "generation_config.json").read_text())["eos_token_id"]
    assert [data.decode([token]) for token in stops] == ["<|im_end|>", "<|endoftext|>"]


def test_a_saved_tokenizer_has_no_role_that_its_template_lacked(tiny, trainer, prepare, tmp_path):
    original = tiny.transformers.AutoTokenizer.from_pretrained(GPT2, bos_token=None)
    original.chat_template = (
        "{{ bos_token }}{% for m in messages %}{{ m.role }}:\n{{ m.content }}{{ eos_token }}{% endfor %}"
        "{% if add_generation_prompt %}assistant:\n{% endif %}"
    )
    original.save_pretrained(tmp_path / "original")
    messages = [{"role": "user", "content": "Who?"}, {"role": "assistant", "content": "Ida."}]
    data = prepare([{"messages": messages}], silo.Chat(), tmp_path / "original")
    trainer(tiny.model_for("chat", data), data).save_model(tmp_path / "saved")
    saved = tiny.transformers.AutoTokenizer.from_pretrained(tmp_path / "saved")
    assert saved.apply_chat_template(messages)["input_ids"] == data[0]["input_ids"].tolist()


@pytest.mark.parametrize("how", ["default", "data_collator", "all columns"])
def test_kept_fields_that_forward_names_reach_it(tiny, trainer, labelled, how):
    seen = []

    class Featured(tiny.torch.nn.Linear):
        def forward(self, input_ids, attention_mask, labels, row, **others):
            seen.append((row.tolist(), attention_mask.sum(dim=1).tolist()))
            return {"loss": self.weight.sum()}

    def collator(rows):
        assert ("text" in rows[0]) == (how == "all columns")
        return padding([{name: value for name, value in row.items() if name != "text"} for row in rows])

    padding = tiny.transformers.DataCollatorWithPadding(tiny.transformers.AutoTokenizer.from_pretrained(BERT))
    arguments = {"num_train_epochs": 1, "gradient_accumulation_steps": 2, "remove_unused_columns": how != "all columns"}
    data = labelled("abab", keep=["row", "text"])
    trainer(Featured(1, 1), data, arguments, data_collator=None if how == "default" else collator).train()
    assert [sorted(rows) for rows, _ in seen] == [[0, 1, 2, 3]] * 2
    assert all(lengths == [row + 3 for row in rows] for rows, lengths in seen)


def test_a_collator_that_overwrites_the_mask_is_refused(tiny, trainer, prepare):
    data, tokenizer = prepare(CHATS, silo.Chat(), SMOLLM), tiny.transformers.AutoTokenizer.from_pretrained(SMOLLM)
    collator = tiny.transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)
    with pytest.raises(silo.OptionError, match="DataCollatorForLanguageModeling overwrites the mask"):
        trainer(tiny.model_for("chat", data), data, data_collator=collator)


@pytest.mark.parametrize("labels", [[0.5, None, 2.5, None, 1.5], [["a"], None, ["a", "b"], None, []]], ids=str)
def test_rows_without_a_label_stay_out_of_the_loss(tiny, trainer, labelled, labels):
    data = labelled(labels, keep_unlabelled=True)
    model = classifier(tiny, data, num_labels=len(data.labels.get("label", [0])))
    expected = model(**next(iter(silo.Loader(data[::2], batch_size=3))).to("cpu")).loss.item()
    own = trainer(model, data, {"max_steps": 1, "per_device_train_batch_size": 2, "gradient_accumulation_steps": 3})
    found = own.predict(data)
    assert len(found.predictions) == 5
    assert [found.metrics["test_loss"], own.train().training_loss] == pytest.approx([expected] * 2, rel=1e-5)


@pytest.mark.parametrize("mode", ["context", "sequence", "DataParallel"])
def test_a_parallel_mode_that_is_not_served_is_refused(tiny, trainer, labelled, mode):
    own = trainer(classifier(tiny, data := labelled("ab")))
    if mode == "DataParallel":
        own.args._n_gpu = 2
    else:
        sizes = SimpleNamespace(cp_size=1 + (mode == "context"), sp_size=1 + (mode == "sequence"), tp_size=1)
        own.accelerator.state.parallelism_config, before = sizes, own.accelerator.state.parallelism_config
    try:
        with pytest.raises(silo.OptionError, match=mode):
            own.predict(data)
    finally:
        if mode != "DataParallel":
            own.accelerator.state.parallelism_config = before
