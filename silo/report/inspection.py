"""What `inspect` tells of a dataset: its account, lengths, labels and some rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from silo.encode.config import read_config
from silo.load.dataset import Dataset
from silo.load.splits import label_counts
from silo.phrases import excerpt
from silo.report.advice import advice
from silo.report.figures import percentiles_text
from silo.report.summary import summary_lines
from silo.store.health import stored_tokenizer
from silo.store.manifest import ID_COLUMNS, PASSAGE_COLUMNS
from silo.store.statistics import LISTED_WORDS, PERCENTILES


def describe(data: Dataset, rows: int) -> dict[str, Any]:
    table = data._table
    columns = [name for name in table.columns if name in (*ID_COLUMNS, *PASSAGE_COLUMNS)]
    percentiles = {
        name: np.percentile(table.lengths(name), list(PERCENTILES.values()), method="lower") for name in columns
    }
    return data.summary | {
        "task": data.task,
        "options": table.options,
        "tokenizers": [{"name": facts.name, "vocab_size": facts.vocab_size} for facts in table.manifest.tokenizers],
        "special_ids": data.special_ids,
        "lengths": {name: dict(zip(PERCENTILES, found.tolist(), strict=True)) for name, found in percentiles.items()},
        "labels": {
            name: dict(zip(names, label_counts(table, name).tolist(), strict=True))
            for name, names in data.labels.items()
        },
        "advice": list(advice(table.manifest, is_like_another=False)),
        "sample": list(_sample(data, min(rows, len(data)))),
    }


def _sample(data: Dataset, count: int) -> Iterator[dict[str, Any]]:
    table, pieces = data._table, {}
    for number, facts in enumerate(table.manifest.tokenizers if count else ()):
        content = stored_tokenizer(data.path, table.manifest, number).read_bytes()
        pieces[facts.sha256] = {
            token_id: piece for piece, token_id in read_config(facts.name, content).vocabulary().items()
        }
    for index in range(count):
        row: dict[str, Any] = {"origin": list(data.origin(index))}
        for column, value in data[index].items():
            if column in (*ID_COLUMNS, *PASSAGE_COLUMNS):
                # Of passages, the first stands for the rest.
                ids = (value[0] if value else np.empty(0, int)) if column in PASSAGE_COLUMNS else value
                row[column] = [pieces[table.tokenizer(column).sha256].get(token_id, "?") for token_id in ids.tolist()]
            elif names := data.labels.get(column):
                row[column] = [names[label] if label >= 0 else "_" for label in np.atleast_1d(value).tolist()]
            else:
                row[column] = value.tolist() if isinstance(value, np.ndarray) else value
        yield row


def description_lines(description: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield "task", description["task"]
    for tokenizer in description["tokenizers"]:
        yield "tokenizer", f"{tokenizer['name']}, {tokenizer['vocab_size']:,} ids"
    yield from summary_lines(description, LISTED_WORDS)
    for column, lengths in description["lengths"].items() if not description.get("statistics") else ():
        yield column, ("each row's longest: " if column in PASSAGE_COLUMNS else "length: ") + percentiles_text(lengths)
    for column, counts in description["labels"].items():
        shown = [f"{number}={excerpt(name)} ({count:,})" for number, (name, count) in enumerate(counts.items())]
        yield column, ", ".join(shown[:30]) + (f" and {len(shown) - 30:,} more" if len(shown) > 30 else "")
    for warning in description["advice"]:
        yield "warning", warning
    for index, row in enumerate(description["sample"]):
        yield f"row {index}", "record {1:,} of {0}".format(*row["origin"])
        for column, value in list(row.items())[1:]:
            text = " ".join(map(str, value)) if isinstance(value, list) else str(value)
            yield f"  {column}", text.replace("\n", "\\n")
