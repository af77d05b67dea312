"""What `inspect` tells of a dataset: its account, lengths, labels and some rows."""

from collections.abc import Iterator
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np

from silo.arrays import Array
from silo.dataset.dataset import Dataset
from silo.dataset.decoder import Decoder
from silo.dataset.label_counts import label_counts
from silo.dataset.shards.reader import Block
from silo.dataset.view import View
from silo.format.manifest import Duplicates, Excerpt, Manifest, Shard
from silo.format.statistics import LISTED_WORDS, PERCENTILES
from silo.phrases import excerpt
from silo.report.account import summary_lines
from silo.report.advice import advice
from silo.report.figures import percentiles_text
from silo.schema import Schema

_DECODED = "decoded text"


def describe(data: Dataset, rows: int) -> dict[str, Any]:
    view = data._view
    columns = view.schema.with_ids if len(view) else []
    shares = list(PERCENTILES.values())
    percentiles = {name: np.percentile(view.lengths(name), shares, method="lower") for name in columns}
    findings = view.manifest.duplicates or Duplicates([])
    return data.summary | {
        "task": data.task,
        "options": view.options,
        "filters": _filters(view.manifest),
        "tokenizers": [
            {"name": facts.name, "vocab_size": facts.vocab_size} | ({"commit": facts.commit} if facts.commit else {})
            for facts in view.manifest.tokenizers
        ],
        "special_ids": data.special_ids,
        "lengths": {name: dict(zip(PERCENTILES, found.tolist(), strict=True)) for name, found in percentiles.items()},
        "labels": {
            name: dict(zip(names, label_counts(view, name).tolist(), strict=True))
            for name, names in data.labels.items()
        },
        "ranges": dict(_ranges(view)),
        "advice": list(advice(view.manifest, view.schema, is_like_another=False)),
        "steps": msgspec.to_builtins(derivation.steps if (derivation := view.stores[0].derivation) else []),
        "largest_groups": [
            {"origin": list(group.origin), "removed": group.removed, "text": _excerpt_text(data, group)}
            for group in findings.largest_groups
        ],
        "conflicts": [
            {
                "origins": list(map(list, conflict.origins)),
                "labels": conflict.labels,
                "text": _excerpt_text(data, conflict),
            }
            for conflict in findings.conflicts
        ],
        "sample": list(_sample(data, min(rows, len(data)))),
    }


def describe_text(manifest: Manifest) -> dict[str, Any]:
    """Describes the output of `clean`, with the keys that a dataset's description has."""
    recipe = manifest.provenance.recipe
    lists = ("tokenizers", "advice", "steps", "largest_groups", "conflicts", "sample")
    nothing: dict[str, Any] = {name: [] for name in lists} | {name: {} for name in ("lengths", "labels", "ranges")}
    own = {"task": recipe.task, "options": recipe.options, "filters": _filters(manifest)}
    return msgspec.to_builtins(manifest.summary) | nothing | own


def _filters(manifest: Manifest) -> list[dict[str, Any]]:
    return [
        {"name": each.name, "options": each.options, "spec": each.spec} for each in manifest.provenance.recipe.filters
    ]


def _excerpt_text(data: Dataset, start: Excerpt) -> str:
    column = start.column or data._view.schema.names("ids", "id_lists")[0]
    return _as_text(data._decoder(column), start.first_ids, None) if start.first_ids else start.text


def _ranges(view: View) -> Iterator[tuple[str, dict[str, float]]]:
    """Gives the least and the most of a numeric label, and of the passages in a row."""
    found = {
        f"{name.rpartition('_')[0]}s a row": view.measure(f"count of {name}", partial(_passage_counts, name))
        for name in view.schema.names("id_lists", "references")
    }
    if view.schema.label_kind == "number":
        numbers = view.measure("number", lambda _, block: block.values["label"])
        found["label"] = numbers[np.isfinite(numbers)]
    for name, values in found.items():
        if len(values):
            yield name, {"min": values.min().item(), "mean": float(values.mean()), "max": values.max().item()}


def _passage_counts(column: str, _: Shard, block: Block) -> Array:
    return np.diff(block.offsets(column)[0])


def detail_lines(description: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for name, figures in description["ranges"].items():
        yield name.replace("_", " "), ", ".join(f"{kind} {value:,.4g}" for kind, value in figures.items())
    for group in description["largest_groups"]:
        yield f"{group['removed']:,} removed", "like record {1:,} of {0}: ".format(*group["origin"]) + group["text"]
    for conflict in description["conflicts"]:
        both = zip(conflict["labels"], conflict["origins"], strict=True)
        labels = ", but ".join(f"{label} in record {number:,} of {name}" for label, (name, number) in both)
        yield "conflict", f"{labels}: {conflict['text']}"


def _as_text(decoder: Decoder, ids: list[int], mask: list[int] | None) -> str:
    if not decoder.can_decode():
        return "(cannot be decoded)"
    runs = groupby(zip(mask or [0] * len(ids), ids, strict=True), itemgetter(0))
    texts = ((is_trained, decoder.text([number for _, number in run])) for is_trained, run in runs)
    return "".join(f"⟦{text}⟧" if is_trained else text for is_trained, text in texts)


def _sample(data: Dataset, count: int) -> Iterator[dict[str, Any]]:
    view = data._view
    for index in range(count):
        row: dict[str, Any] = {"origin": list(data.origin(index))}
        decoded = {}
        for column, value in (values := data[index]).items():
            if column in view.schema.with_ids:
                # Of passages, the first stands for the rest.
                ids = ((value[0] if value else np.empty(0, int)) if isinstance(value, list) else value).tolist()
                decoder, mask = data._decoder(column), view.schema.mask_of(column)
                row[column] = decoder.pieces(ids)
                decoded[column] = _as_text(decoder, ids, values[mask].tolist() if mask else None)
            elif names := data.labels.get(column):
                row[column] = [names[label] if label >= 0 else "_" for label in np.atleast_1d(value).tolist()]
            else:
                name = f"{column} (kept)" if column in ("origin", _DECODED) else column
                row[name] = value.tolist() if isinstance(value, np.ndarray) else value
        if positions := [values[name] for name in view.schema.names("position")]:
            span = values["input_ids"][positions[0] : positions[1] + 1].tolist()
            row["answer"] = (
                _as_text(data._decoder("input_ids"), span, None) if any(positions) else "none in this window"
            )
        yield {_DECODED: decoded} | row


def _is_told(option: str, value: Any) -> bool:
    return option != "against" and value is not False and value not in (None, [])


def _as_typed(value: Any) -> str:
    """Spells an option's list as a shell takes it, such as train=0.9,dev=0.1."""
    if not isinstance(value, list):
        return str(value)
    return ",".join("=".join(map(str, each)) if isinstance(each, list) else str(each) for each in value)


def heading_lines(description: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield "task", description["task"]
    for each in description["filters"]:
        yield "filter", each["spec"]
    for step in description["steps"]:
        settings = "".join(
            f", {name} {_as_typed(value)}" for name, value in step["options"].items() if _is_told(name, value)
        )
        yield step["name"], " against ".join(step["sources"]) + settings
    for tokenizer in description["tokenizers"]:
        size = "" if description["statistics"] else f", {tokenizer['vocab_size']:,} ids"
        yield "tokenizer", tokenizer["name"] + (f" at {tokenizer['commit']}" if "commit" in tokenizer else "") + size


def row_lines(row: dict[str, Any], schema: Schema) -> Iterator[tuple[str, str | list[str]]]:
    """Yields each column of a sample row as text, or as a list of pieces."""
    for column, value in row.items():
        if column in ("origin", _DECODED) or column in map(schema.mask_of, row[_DECODED]):
            continue
        if mask := schema.mask_of(column):
            yield f"{column}, ⟦trained⟧", row[_DECODED][column]
            yield (
                "as pieces",
                [f"⟦{piece}⟧" if marked else piece for piece, marked in zip(value, row[mask], strict=True)],
            )
        elif column in row[_DECODED]:
            yield column + (", the first" if column in schema.passage_lists else ""), row[_DECODED][column]
            yield "as pieces", value
        elif schema[column].role == "word_label":
            yield column, [f"{word}/{label}" for word, label in zip(row["words"], value, strict=False)]
        else:
            yield column, " ".join(map(str, value)) if isinstance(value, list) else str(value)


def description_lines(data: Dataset, description: dict[str, Any]) -> Iterator[tuple[str, str]]:
    manifest, schema = data._view.manifest, data._view.schema
    yield from heading_lines(description)
    yield from summary_lines(manifest, LISTED_WORDS)
    for column, lengths in description["lengths"].items() if not manifest.statistics else ():
        measured = "each row's longest" if column in schema.passage_lists else "length"
        yield column, f"{measured}: {percentiles_text(lengths)}"
    yield from detail_lines(description)
    for column, counts in description["labels"].items():
        shown = [f"{number}={excerpt(name)} ({count:,})" for number, (name, count) in enumerate(counts.items())]
        yield column, ", ".join(shown[:30]) + (f" and {len(shown) - 30:,} more" if len(shown) > 30 else "")
    for warning in description["advice"]:
        yield "warning", warning
    for index, row in enumerate(description["sample"]):
        yield f"row {index}", "record {1:,} of {0}".format(*row["origin"])
        for name, value in row_lines(row, schema):
            yield f"  {name}", value if isinstance(value, str) else " ".join(value)
