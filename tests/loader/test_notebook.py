"""Slices, columns, text, tables and `to_datasets`."""

import numpy as np
import pyarrow as pa
import pytest

import silo
from support import needs
from support.reference import GPT2, SMOLLM
from support.texts import column
from support.warned import warned


def test_slices_columns_and_filter(datasets):
    data = datasets["text"]
    assert column(data[3:20:4]) == column(data)[3:20:4] and column(data[[5, -1]]) == [column(data)[5], column(data)[-1]]
    assert data["label"].tolist() == column(data, "label") and data[:2]["input_ids"][1].tolist() == column(data)[1]
    assert column(data.filter(lambda row: len(row["input_ids"]) > 9)) == [ids for ids in column(data) if len(ids) > 9]
    with pytest.raises(KeyError, match="'input_ids', 'label'"):
        data["text"]


def test_a_views_summary_counts_its_own_rows(datasets):
    whole = datasets["windows"]
    view = whole.split(0.5)[1]
    records = len({view.origin(row) for row in range(len(view))})
    assert [view.summary[key] for key in ("rows", "records", "tokens")] == [
        len(view),
        records,
        sum(map(len, column(view))),
    ]
    assert view.summary["view_of"] == whole.summary and f"{len(view)} text rows, a view of the {len(whole)}" in repr(
        view
    )


def test_decode_and_the_html_that_shows_text_as_text(prepare):
    texts = ["<script>alert(1)</script> & 鷺", "short"]
    data = prepare([{"text": text, "label": "<i>"} for text in texts], silo.Text(label="label"), GPT2)
    loader = silo.Loader(data, batch_size=2, shuffle=False)
    assert data.decode(0) == data.decode(data[0]) == texts[0]
    assert data.decode(next(iter(loader))["input_ids"], skip_special_tokens=True) == texts
    assert "&lt;script&gt;alert(1)" in (page := data._repr_html_()) and "<script" not in page and "<i>" not in page
    assert "batch_size=2" in repr(loader) and "<table>" in loader._repr_html_()


@pytest.mark.parametrize("name", ["text", "words", "retrieval"])
def test_pandas_and_polars_take_a_dataset(datasets, name):
    view = datasets[name][[7, 2, 30]]
    first, expected = view.column_names[0], column(view, view.column_names[0])
    assert needs.module("polars").DataFrame(view)[first].to_list() == expected
    assert list(map(list, needs.module("pandas").DataFrame.from_arrow(view)[first])) == expected
    assert pa.table(view[:0]).column_names == view.column_names


def test_kept_fields_of_mixed_types_lose_nothing(prepare):
    data = prepare([{"text": "a", "id": value} for value in (1, "x", None, [2])], silo.Text(keep=["id"]))
    table, warnings = warned(pa.table, data)
    assert table["id"].to_pylist() == ["1", "x", None, "[2]"] and "JSON text" in warnings


@pytest.mark.parametrize(
    ("name", "collate"), [("text", None), ("pairs", None), ("parallel", None), ("words", silo.TokenLabels("upos"))]
)
def test_to_datasets_has_the_columns_of_a_batch(datasets, tmp_path, name, collate):
    needs.module("datasets")
    view = datasets[name].filter(lambda row: np.all(row.get("label", 0) >= 0) and np.all(row.get("upos", 0) >= 0))[::-1]
    converted = view.to_datasets(cache_dir=tmp_path)
    for row, batch in zip(converted, silo.Loader(view, batch_size=1, shuffle=False, collate=collate), strict=True):
        assert row == {key: batch[key][0].tolist() for key in row} and {"input_ids", "labels"} <= row.keys()
    if view.labels:
        assert getattr(labels := converted.features["labels"], "feature", labels).names in view.labels.values()
    assert len(view[:2].to_datasets(cache_dir=tmp_path)) == 2


def test_to_datasets_masks_a_chat(prepare, tmp_path):
    needs.module("datasets")
    data = prepare(needs.ROOT / "docs/examples/chats.jsonl", silo.Chat(), SMOLLM)
    for ours, theirs in zip(data, data.to_datasets(cache_dir=tmp_path), strict=True):
        assert theirs["labels"] == np.where(ours["target_mask"], ours["input_ids"].astype(int), -100).tolist()


def test_padding_on_the_left(datasets):
    right, left = (
        next(iter(silo.Loader(datasets["gpt2"], batch_size=6, collate=silo.Causal(), padding_side=side)))
        for side in ("right", "left")
    )
    for name in ("input_ids", "attention_mask"):
        for row, gap in enumerate((right["attention_mask"] == 0).sum(axis=1)):
            assert left[name][row].tolist() == np.roll(right[name][row], gap).tolist()
    assert left["attention_mask"][:, -1].all() and not left["attention_mask"].all()
    # The loss predicts each token from the one before it, which must not be padding.
    assert not ((left["labels"][:, 1:] != -100) & (left["attention_mask"][:, :-1] == 0)).any()


def test_a_custom_collator_weighs_by_its_own_targets(datasets):
    collate = silo.Custom(lambda rows: {"ids": [row["input_ids"] for row in rows]}, lambda row: len(row["input_ids"]))
    step = list(silo.Loader(datasets["gpt2"][:12], batch_size=4, accumulate=3, collate=collate))
    counts = np.array([sum(map(len, batch["ids"])) for batch in step])
    assert [batch.targets for batch in step] == counts.tolist() and len(set(counts)) > 1
    assert [batch.weight for batch in step] == pytest.approx(counts / counts.sum())
