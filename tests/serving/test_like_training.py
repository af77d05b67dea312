"""A request, a test file and a prediction mean by a label or a field what the training data meant."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest

import silo
from support.chats import said
from support.reference import BERT, GPT2, SMOLLM


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_a_number_of_minus_one_is_a_label(prepare):
    records = [{"text": "a", "y": 0.5}, {"text": "b", "y": -1.0}]
    data = prepare(records, silo.Text(label="y"), BERT)
    assert silo.processor(data)(records)["labels"].ravel().tolist() == [0.5, -1.0]


def test_an_answer_that_is_a_choices_text_is_not_read_as_a_letter(prepare):
    record = {"question": "Which blood group?", "choices": ["B", "A", "O"], "answer": "B"}
    data = prepare([record], silo.Choices(answer_kind="text"), BERT)
    assert silo.processor(data)([record])["labels"].tolist() == [data[0]["label"]] == [0]


def test_a_request_without_a_verdict_keeps_its_answer(prepare):
    data = prepare([{"q": "Hello?", "a": "Ahoy!", "label": True}], silo.Unpaired(fields=["q", "a"]), SMOLLM)
    served = silo.processor(data)([{"q": "Hello?", "a": "Ahoy!"}])
    assert served["input_ids"][0].tolist() == list(data[0][data._view.columns[0]])


def test_a_field_that_had_fractions_stays_a_float(prepare, tmp_path):
    data = prepare([{"text": "a", "s": 1}, {"text": "b", "s": 0.5}], silo.Text(keep=["s"]), BERT)
    silo.processor(data, fields=["s"]).save(tmp_path / "model")
    assert silo.processor(tmp_path / "model", fields=["s"])([{"text": "a", "s": 1}])["s"].dtype == np.float32


def test_parts_with_other_templates_need_a_choice(prepare):
    chats = [{"messages": said("Hello?", "Ahoy!")}]
    template = "{% for m in messages %}{{ m.role }}: {{ m.content }}<|im_end|>{% endfor %}"
    template += "{% if add_generation_prompt %}assistant: {% endif %}"
    parts = {"a": prepare(chats, silo.Chat(), SMOLLM), "b": prepare(chats, silo.Chat(template=template), SMOLLM)}
    served = silo.processor(silo.mix(parts, any_template=True), part="b")(chats)
    assert served["input_ids"][0].tolist() == list(parts["b"][0]["input_ids"])


def test_a_saved_models_limit_holds_for_requests_and_for_files(prepare, tmp_path):
    data = prepare([{"tokens": ["John", "left"], "tags": ["B-PER", "O"]}], silo.Words(), BERT)
    (model := tmp_path / "model").mkdir()
    (model / "config.json").write_text('{"max_position_embeddings": 32}')
    silo.processor(data).save(model)
    long = [{"tokens": ["word"] * 100}]
    assert silo.processor(model)(long)["input_ids"].shape[1] <= 32
    assert max(len(row["input_ids"]) for row in silo.prepare(long, tmp_path / "long", like=model)) <= 32


def test_a_bad_request_names_no_option_of_preparing(prepare):
    data = prepare([{"tokens": ["John"], "tags": ["B-PER"]}], silo.Words(), BERT)
    with pytest.raises(silo.InputError, match=r"request 0: expected .*body") as caught:
        silo.processor(data)([{"body": "x"}])
    assert "word_column" not in str(caught.value)


def test_a_test_file_keeps_the_kind_of_each_column(prepare, tmp_path):
    records = [{"text": "a", "topics": ["x", "y"], "mood": "good"}, {"text": "b", "topics": ["x"], "mood": "bad"}]
    data = prepare(records, silo.Text(label=["topics", "mood"], label_kind="separate"), BERT)
    test = silo.prepare([{"text": "c"}], tmp_path / "test", like=data)
    assert test._view.schema["topics"].kind == "multi"


def test_several_columns_refuse_doubtful_labels_with_a_remedy_that_works(prepare):
    records = [{"text": "a", "stars": stars, "mood": "good"} for stars in (-1, 0, 1, 2)]
    with pytest.raises(silo.InputError, match="missing_labels") as caught:
        prepare(records, silo.Text(label=["stars", "mood"]), BERT)
    assert " labels=" not in str(caught.value)
    assert prepare(records, silo.Text(label=["stars", "mood"], missing_labels=["-1"]), BERT)[0]["stars"] == -100
    with pytest.raises(silo.InputError, match="all are whole"):
        prepare([own | {"stars": own["stars"] + 2.0} for own in records], silo.Text(label=["stars", "mood"]), BERT)


def test_two_spellings_of_a_class_add_their_probabilities(prepare):
    task = silo.Text(label="y", label_kind="soft", labels=["a", "b"])
    data = prepare([{"text": "t", "y": {"a": 0.3, "A": 0.3, "b": 0.4}}], task, BERT)
    assert next(iter(silo.Loader(data, batch_size=1)))["labels"][0] == pytest.approx([0.6, 0.4])


def test_weighted_text_is_still_text(prepare):
    records = [{"text": "one two three", "w": 2}]
    plain, weighted = prepare(records, silo.Text(), GPT2), prepare(records, silo.Text(weight="w"), GPT2)
    pytest.importorskip("datasets")
    assert weighted.to_datasets()[0] == plain.to_datasets()[0] | {"weight": 2}


def test_weighted_text_is_exported_with_its_end_token(prepare, tmp_path):
    data = prepare([{"text": "one two three", "w": 2}], silo.Text(weight="w"), GPT2)
    silo.export(data, tmp_path / "out.parquet", to="parquet")
    (row,) = pq.read_table(tmp_path / "out.parquet").to_pylist()
    assert (row["input_ids"][-1], row["weight"]) == (50256, 2)


def test_a_saved_shuffle_is_predicted_in_the_inputs_order(prepare, tmp_path):
    data = prepare([{"text": f"t{at}", "y": "ab"[at % 2]} for at in range(6)], silo.Text(label="y"), BERT)
    saved = silo.save(data.select([3, 1, 5, 0]), tmp_path / "saved")
    saved.write_predictions(tmp_path / "p.jsonl", lambda batch: np.zeros((len(batch["input_ids"]), 2)))
    records = [line["record"] for line in lines_of(tmp_path / "p.jsonl")]
    assert records == sorted(records) and len(records) == 4


def test_a_blank_record_without_tags_gets_its_line(prepare, tmp_path):
    data = prepare([{"text": "John left", "spans": [[0, 4, "PER"]]}], silo.Words(), BERT)
    (tmp_path / "new.jsonl").write_text('{"text": "Ann came"}\n{"text": " "}\n{"text": "Bo"}\n')
    new = silo.prepare(tmp_path / "new.jsonl", tmp_path / "new", like=data)
    tags = data.labels["tag"]
    new.write_predictions(tmp_path / "p.jsonl", lambda batch: np.zeros((*batch["input_ids"].shape, len(tags))))
    assert [line["words"] for line in lines_of(tmp_path / "p.jsonl")] == [["Ann", "came"], [], ["Bo"]]


def test_outputs_that_may_be_probabilities_are_not_taken_for_logits(prepare):
    data = prepare([{"text": "t", "y": ["a", "b"]}], silo.Text(label="y"), BERT)
    with pytest.raises(silo.OptionError, match="probabilities=True"):
        data.predictions([[0.2, 0.8]])
    assert next(data.predictions([[0.2, 0.8]], probabilities=True))["prediction"] == ["b"]
