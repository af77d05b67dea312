"""What is saved beside a model: its training data's preparation, as a dataset without rows."""

import json
import shutil
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from silo.dataset.class_order import ClassNames
from silo.dataset.dataset import Dataset
from silo.dataset.mixes.mix import Mix
from silo.dataset.mixes.stored import open_data
from silo.dataset.view import View
from silo.errors import DatasetError, OptionError, OutputError
from silo.files import durable
from silo.files.paged import Paged
from silo.files.paths import folder_at
from silo.filters import filter_class
from silo.format.counts import Summary
from silo.format.layout import MANIFEST, PREPARATION, TOKENIZER_FILES
from silo.format.manifest import FORMAT_VERSION, Derivation, InputInfo, Manifest, Provenance
from silo.phrases import excerpt, listing

_SERVING = "serving.json"
_OF_FILES = ("corpus", "qrels", "triples", "run", "ranks", "scores")
_OF_A_PART = ("prefix", "query_prefix", "passage_prefix", "source_lang", "target_lang", "template_var", "plain")
"""The options by which the parts of a mix would give one request other ids."""


class Serving(msgspec.Struct):
    """What a model needs of a batch, beyond how its data was prepared."""

    collate: dict[str, Any] | None = None
    takes_type_ids: bool = True
    pad_id: int | None = None
    padding_side: Literal["right", "left"] | None = None
    most_ids: int | None = None
    """Where a request is cut, if the data had no limit of its own."""
    fractional_fields: list[str] = []
    """The kept fields that the model gets as floats, even if a request has whole numbers."""
    parts: list[str] = []
    """The parts of a mix that were prepared differently. Each has a folder with its number."""


def preparations_of(data: Dataset) -> dict[str, View]:
    """Gives a view for each way in which the parts were prepared. If there is only one, it has no name."""
    lead = data._view.lead
    parts = {name: part._view for name, part in data.parts.items()} if isinstance(data, Mix) else {}
    parts = {name: view for name, view in parts.items() if view.schema.collator == lead.schema.collator}
    ways = {repr([view.manifest.provenance.recipe.chat, *map(view.options.get, _OF_A_PART)]) for view in parts.values()}
    return parts if len(ways) > 1 else {"": lead}


def save(views: dict[str, View], folder: Path, serving: Serving, classes: ClassNames) -> None:
    """Writes the preparation into a model's folder. `classes` are in the order of the model's outputs."""
    target = folder / PREPARATION
    if target.exists() and any(target.iterdir()) and not (target / _SERVING).exists():
        raise OutputError(f"{target}: is there already, and is not silo's. Move it away.")
    files = {_SERVING: msgspec.json.encode(replace(serving, parts=[*filter(None, views)]))}
    for number, (name, view) in enumerate(views.items()):
        own = {
            file: view.tokenizer_file(at).read_bytes()
            for at, file in enumerate(TOKENIZER_FILES[: len(view.manifest.tokenizers)])
        }
        own[MANIFEST] = _without_rows(view, classes, serving.most_ids).as_bytes()
        files |= {f"{number}/{file}" if name else file: content for file, content in own.items()}
    with durable.writing(target):
        shutil.rmtree(target, ignore_errors=True)
        for name, content in files.items():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            durable.write_atomically(target / name, [content], target)


def limit_in(folder: Path, view: View) -> int | None:
    """Gives the most ids that a model of transformers in this folder takes, if it has a table of positions."""
    if view.schema.collator == "Causal" or not (folder / "config.json").is_file():
        return None
    config = json.loads((folder / "config.json").read_bytes())
    is_relative = any(name.startswith("rope_") for name in config) or config.get("position_biased_input") is False
    if is_relative or not isinstance(positions := config.get("max_position_embeddings"), int) or positions <= 0:
        return None
    return min(positions, view.manifest.tokenizers[0].model_max_length or positions)


def _without_rows(view: View, classes: ClassNames, most_ids: int | None) -> Manifest:
    """Gives a manifest that names none of the user's files, since a model's folder gets passed around."""
    known, recipe = view.manifest, view.manifest.provenance.recipe
    lacks_limit = "max_length" in recipe.options and not recipe.options["max_length"] and not recipe.chat
    limit = {"max_length": most_ids} if lacks_limit else {}
    recipe = replace(
        recipe,
        options=recipe.options | limit | {name: None for name in _OF_FILES if name in recipe.options},
        known_labels=recipe.known_labels | classes,
        filters=[each for each in recipe.filters if not filter_class(each.name).files],
    )
    derivation = Derivation([], Paged([], int), known.preparation)
    provenance = Provenance(recipe, Paged([], InputInfo), 0, known.provenance.special_ids, derivation)
    return Manifest(
        format="silo",
        format_version=FORMAT_VERSION,
        provenance=provenance,
        tokenizers=[
            replace(facts, name=Path(facts.name).name if facts.name[:1] in "/." else facts.name)
            for facts in known.tokenizers
        ],
        labels=known.labels | classes,
        summary=msgspec.convert(msgspec.to_builtins(known.summary) | {"statistics": None}, Summary),
        shards=[],
        schema=view.schema,
        training_labels=known.training_labels,
    )


def load(source: Any, part: str | None) -> tuple[View, Serving]:
    """Opens a dataset, a mix or a saved model's folder."""
    serving = Serving()
    if not isinstance(source, Dataset) and ((folder := folder_at(source) / PREPARATION) / _SERVING).is_file():
        try:
            serving = msgspec.json.decode((folder / _SERVING).read_bytes(), type=Serving)
        except ValueError as error:
            raise DatasetError(f"{folder / _SERVING}: is damaged ({error}). Save the model again.") from error
        places = {name: folder / str(number) for number, name in enumerate(serving.parts)} or {"": folder}
        return open_data(str(_chosen(places, part)))._view, serving
    if not isinstance(source, Dataset) and (folder_at(source) / "config.json").is_file():
        raise DatasetError(
            f"{source}: has a model, but not how its data was prepared. Give silo.processor the prepared dataset, and "
            "call its save with this folder."
        )
    if not isinstance(source, Dataset) and isinstance(path := folder_at(source), Path) and not path.exists():
        raise DatasetError(f"{source}: expected a saved model's folder or a prepared dataset, but it does not exist.")
    return _chosen(preparations_of(source if isinstance(source, Dataset) else open_data(source)), part), serving


def _chosen(parts: dict[str, Any], name: str | None) -> Any:
    if "" not in parts and name not in parts:
        raise OptionError(
            f"processor: the parts of the mix have different prefixes, languages or templates. Choose one of "
            f"{listing(parts)} with part=, got {excerpt(name)}."
        )
    return parts.get("") if "" in parts else parts[name or ""]
