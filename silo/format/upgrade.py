"""All that silo knows of earlier formats. It brings their manifests and loader states into today's form.

The tables say what silo did before a key was stored. They are no defaults: a line is never changed, and a new option
gets a line with the value that leaves everything as it was.
"""

import ast
import re
from collections.abc import Iterator
from itertools import groupby, zip_longest
from typing import Any

import msgspec

from silo.format.manifest import Manifest, Settings
from silo.phrases import listing
from silo.schema import RECORD_COLUMN, Column, Schema, TextPart, Turn

_OF_ALL_TASKS = {"no_special_tokens": False, "store_records": False}
_OF_RAW_TEXT = _OF_ALL_TASKS | {"prefix": "", "min_length": None}
_OF_CHATS: dict[str, Any] = _OF_ALL_TASKS | {"plain": None, "fields": None, "leave_out": []}
_ABSENT_FROM_TASKS: dict[str, dict[str, Any]] = {
    "text": _OF_RAW_TEXT | {"missing_labels": None, "weight": None},
    "pairs": _OF_RAW_TEXT | {"missing_labels": None, "weight": None},
    "parallel": _OF_RAW_TEXT
    | dict.fromkeys(("max_target_length", "source_lang", "target_lang", "language_last"))
    | {"sources_only": False},
    "words": _OF_ALL_TASKS | {"offsets": None, "own_tokens": True},
    "retrieval": _OF_RAW_TEXT
    | dict.fromkeys(("fields", "query_prefix", "passage_prefix"))
    | dict.fromkeys(("corpus", "qrels", "triples", "run", "ranks", "scores", "min_grade")),
    "qa": _OF_ALL_TASKS | {"unanswered": None},
    "chat": _OF_CHATS,
    "preference": _OF_CHATS,
}
_ABSENT_FROM_READING = {"sheet": None, "extra_cells": None, "members": None}
_ABSENT_FROM_STEPS: dict[str, dict[str, Any]] = {
    "dedup": {"threshold": None, "exact": False, "on": [], "by": None}
    | {"against": 0, "against_field": [], "run_length": None},
}
_ABSENT_FROM_LOADERS = {
    "batch_size": None,
    "max_tokens": None,
    "shuffle": True,
    "blocks": None,
    "seed": 0,
    "pad_to_multiple_of": 1,
    "whole_records": False,
    "by_source": False,
    "by_length": False,
    "drop_last": False,
    "padding_side": "right",
}
_ABSENT_FROM_CLASSES: dict[str, dict[str, Any]] = {
    "Blocks": {"rows": None, "at_once": 8},
    "Causal": {"pack": None, "eos": True, "eos_if_cut": True, "max_length": None, "shuffle_sequences": False},
    "Masked": {"rate": 0.15, "whole_word": False, "first_position": None, "pack": None},
    "Packed": {"eos": True, "eos_if_cut": True},
    "Passages": {"hard_negatives": 1, "negatives": 0, "positive": "first", "distinct": False},
    "TokenLabels": {"column": "tag"},
}
"""By the name of a collator or of a shuffle."""
_ANSWERS = Column("trace_answers", "trace", kind="answers")
_NUMPY_SCALAR = r"np\.(?:(True|False)_|\w+\((.*?)\))"


def complete_manifest(manifest: Manifest, content: bytes) -> None:
    """Gives a manifest, which was read from `content`, whatever its writer did not store yet."""
    recipe = manifest.provenance.recipe
    recipe.options = _ABSENT_FROM_TASKS.get(recipe.task, {}) | recipe.options
    if "specials_as_tokens" not in recipe.options:
        recipe.options["specials_as_tokens"] = not recipe.options.pop("specials_as_text", False)
    recipe.reading = _ABSENT_FROM_READING | recipe.reading
    if recipe.transform and (detailed := re.search(rb'"transform_in_detail":"(\w+)"', content)):
        # Version 2 had two fingerprints of a transform, and this is the one that is still taken.
        recipe.transform = re.sub(r"(?<= \()[0-9a-f]{12}", detailed[1].decode(), recipe.transform, count=1)
    if manifest.schema and manifest.format_version == 2:
        columns = [_ANSWERS if column.name == _ANSWERS.name else column for column in manifest.schema.columns]
        manifest.schema = Schema(columns, manifest.schema.collator, _parts(recipe))
    for step in manifest.provenance.derivation.steps if manifest.provenance.derivation else ():
        step.options = _ABSENT_FROM_STEPS.get(step.name, {}) | step.options


def as_asked_today(recipe: Settings) -> Settings:
    """Gives what the command that made a dataset of version 1 or 2 asks for now, since some defaults have changed."""
    options = recipe.options | ({"plain": False} if recipe.chat else {})
    options |= {"own_tokens": False} if "own_tokens" in options else {}
    options["specials_as_tokens"] = options["specials_as_tokens"] and options["no_special_tokens"]
    return msgspec.structs.replace(recipe, options=options)


def faults_without_checksum(manifest: Manifest) -> Iterator[str]:
    """Yields what shows of damage to a manifest that has no checksum, as those of version 1 have none."""
    if manifest.format_version != 1:
        yield "it lacks its checksum"
    for column, names in manifest.labels.items():
        if lost := {name for shard in manifest.shards for name in shard.labels.get(column, ())} - {*names, "-1", "-"}:
            yield f"its shards have the label {listing(lost, 1)}, which it lacks"
    numbers = (number for number, _ in groupby(part.input for shard in manifest.shards for part in shard.parts))
    if any(found != expected for found, expected in zip_longest(numbers, range(len(manifest.provenance.inputs)))):
        yield "its shards do not follow its inputs"


def schema_of_version_1(names: list[str], recipe: Settings) -> Schema:
    """Infers the schema that version 1 did not store from the columns' names."""
    options = recipe.options
    passages = ("positive_ids", "hard_negative_ids", "negative_ids")
    known = [
        Column("input_ids", "ids"),
        *(Column(f"{side}_ids", "ids", batch_name=f"{side}_input_ids") for side in ("first", "second")),
        Column("source_ids", "ids", batch_name="input_ids"),
        Column("target_ids", "ids", 1, batch_name="labels"),
        Column("query_ids", "ids", 0, "max_query_length", batch_name="query_input_ids"),
        Column("passage_ids", "ids", 1, "max_passage_length", batch_name="passage_input_ids"),
        *(Column(name, "id_lists", 1, "max_passage_length") for name in passages),
        Column("token_type_ids", "type_ids"),
        Column("label", "label", kind=options.get("label_kind")),
        Column("word_lengths", "word_lengths"),
        Column("words", "words"),
        *(Column(name, "word_label") for name in ("upos", "head", "deprel", "tag")),
    ]
    own = {column.name: column for column in known if column.name not in options["keep"]}
    columns = [own.get(name) or Column(name, "kept") for name in names if name != RECORD_COLUMN]
    present = own.keys() & names
    collator = "Passages" if passages[0] in present else "WordLabels" if "words" in present else "Padded"
    return Schema(columns, collator, _parts(recipe))


def loader_options(stored: dict[str, Any]) -> dict[str, Any]:
    """Completes the options in a loader's state. Raises ValueError or SyntaxError if they make no sense."""
    options: dict[str, Any] = _ABSENT_FROM_LOADERS | stored
    for key in ("collate", "blocks"):
        if chosen := options.get(key):
            chosen = _from_repr(chosen) if isinstance(chosen, str) else msgspec.convert(chosen, dict[str, Any])
            options[key] = _ABSENT_FROM_CLASSES.get(str(chosen.get("name")), {}) | chosen
    return options


def former_defaults(version: int, collator: str) -> dict[str, Any]:
    """Gives the options that a collator had by default when states of this version were saved."""
    return _ABSENT_FROM_CLASSES.get(collator, {}) if version < 3 else {}


def cuts_whole_steps(version: int) -> bool:
    """Tells whether `by_source` gave a whole step one source when states of this version were saved."""
    return version >= 3


def view_remedy(version: int) -> str:
    """Says how to get back a view that the same call gave when states of this version were saved."""
    if version >= 3:
        return ""
    return ' If this is a view from split or folds, pass by="record" there to get the rows that it had then.'


def _from_repr(text: str) -> dict[str, Any]:
    """Reads the form in which version 1 stored a collator, such as Causal(pack=4, eos=True)."""
    name, _, arguments = re.sub(_NUMPY_SCALAR, r"\1\2", text).partition("(")
    call: Any = ast.parse(f"call({arguments or ')'}", mode="eval").body
    return {"name": name} | {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}


def _parts(recipe: Settings) -> list[TextPart]:
    """Gives the parts of a record, which versions 1 and 2 did not store. Their chats have no trace of turns."""
    options = recipe.options
    prefix = options.get("prefix", "")
    fields: list[str] = options.get("fields") or []
    first, second, *_ = *fields, "", ""
    match recipe.task:
        case "text":
            return [TextPart("text", "input_ids", field=options["field"], prefix=prefix)]
        case "words":
            return [TextPart("text", "input_ids", field="words", trace="words")]
        case "pairs" if options["separate"]:
            return [
                TextPart("first", "first_ids", "text", first, prefix),
                TextPart("second", "second_ids", "answer", second, prefix),
            ]
        case "pairs":
            return [
                TextPart("first", "input_ids", "text", first, prefix, side=0),
                TextPart("second", "input_ids", "answer", second, side=1),
            ]
        case "parallel":
            return [
                TextPart("source", "source_ids", "text", first, prefix),
                TextPart("target", "target_ids", "prompt", second),
            ]
        case "qa":
            return [
                TextPart("context", "input_ids", "text", second, side=1, trace="trace_context"),
                TextPart("question", "input_ids", "prompt", first, prefix, side=0),
            ]
        case "retrieval":
            return _parts_of_retrieval(options)
        case "chat":
            return [
                TextPart("prompt", "input_ids", "prompt", turn=Turn.PROMPT),
                TextPart("answer", "input_ids", "answer", turn=Turn.ANSWER),
                TextPart("system", "input_ids", "setting", turn=Turn.SYSTEM),
            ]
        case _:
            return [
                TextPart("prompt", "chosen_ids", "prompt", turn=Turn.PROMPT),
                TextPart("chosen", "chosen_ids", "answer", turn=Turn.ANSWER),
                TextPart("rejected", "rejected_ids", "answer", turn=Turn.ANSWER),
                TextPart("system", "chosen_ids", "setting", turn=Turn.SYSTEM),
            ]


def _parts_of_retrieval(options: dict[str, Any]) -> list[TextPart]:
    of_queries, of_passages = (
        options["prefix"] if options[name] is None else options[name] for name in ("query_prefix", "passage_prefix")
    )
    query = TextPart("query", "query_ids", field="question", prefix=of_queries)
    if options["only"]:
        return [query if options["only"] == "queries" else TextPart("passage", "passage_ids", prefix=of_passages)]
    negatives = (TextPart(name, f"{name}_ids", "setting", prefix=of_passages) for name in ("hard_negative", "negative"))
    return [query, TextPart("positive", "positive_ids", prefix=of_passages), *negatives]
