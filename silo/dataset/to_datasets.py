"""Views as a `datasets.Dataset`: with ids for the trainers that take those, and with text for TRL's others."""

import json
import pkgutil
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from silo import __version__
from silo.dataset.documents import documents, end_token, is_chat, is_plain_text, length_if_cut
from silo.dataset.for_models import ForModels
from silo.dataset.randomness import key_of
from silo.dataset.view import View
from silo.errors import DatasetError, OptionError
from silo.files.durable import replacing, writing
from silo.phrases import warn

_RECORDS_A_BATCH = 256


def records_of(view: View, transform: Any) -> Any:
    """Makes the reader of the records behind a view. It lies in `preparing`, which alone knows tasks and transforms."""
    return pkgutil.resolve_name("silo.preparing.records:RecordsOfView")(view, transform)


def to_datasets(views: list[View], column: str | None, eos: bool | None, cache_dir: Any, transform: Any) -> Any:
    try:
        import datasets
    except ImportError as error:
        raise OptionError("to_datasets needs the datasets library: pip install datasets") from error
    view = views[0]
    if eos and not is_plain_text(view):
        raise OptionError("to_datasets: eos=True is for plain text, without labels or masks.")
    if eos is None:
        eos = is_plain_text(view) and view.manifest.tokenizers[0].special_ids["eos"] is not None
    texts = _texts_if_needed(views, transform) if is_chat(view) and not view.schema.mask_of("input_ids") else None
    content = [(each.fingerprint, length_if_cut(each.manifest)) for each in views]
    key = key_of(__version__, content, view.schema, view.manifest.tokenizers, column, eos)
    name = f"{key_of(key, texts and texts.key):016x}"
    # Shards cannot be mapped as they are: a model needs wider integers, and labels on pieces.
    path = Path(cache_dir or Path(datasets.config.HF_DATASETS_CACHE, "silo")).expanduser() / name / "rows.arrow"
    if not path.exists():
        rows, token = ForModels(views, column), end_token(view, "leave eos= out") if eos else None
        limit = view.manifest.tokenizers[0].model_max_length
        reader = rows.reader(some for each in views for some in documents(each, rows.columns, token, limit))
        reader = texts.reader(reader if _is_pair(view) else None) if texts else reader
        with writing(path.parent):
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as file, pa.ipc.new_stream(file, reader.schema) as writer:
                for batch in reader:
                    writer.write_batch(batch)
    if not texts:
        return datasets.Dataset.from_file(str(path))
    from silo.dataset.exact_json import with_exact_json

    return with_exact_json(path)


def _is_pair(view: View) -> bool:
    return len(view.schema.names("ids")) == 2


def _texts_if_needed(views: list[View], transform: Any) -> "_Texts | None":
    try:
        return _Texts(views, transform)
    except DatasetError as error:
        if not _is_pair(views[0]):
            raise
        warn(f"the result has only ids, which serve RewardTrainer but not DPOTrainer. {error}", 4)
        return None


class _Texts:
    """The records of some views as columns. They are read once here, to find the columns' types."""

    def __init__(self, views: list[View], transform: Any) -> None:
        self._sources = [records_of(view, transform) for view in views]
        self._kinds: dict[str, set[type]] = {}
        self.key = 0
        for record in self._records():
            self.key = key_of(self.key, record)
            for name, value in record.items():
                self._kinds.setdefault(name, set()).update([] if value is None else [type(value)])

    def reader(self, with_ids: Any) -> Any:
        """Gives an Arrow reader of the columns.

        `with_ids` is a reader of the same rows whose columns are added, or None.
        """
        batches = self._batches(with_ids)
        first = next(batches)
        return pa.RecordBatchReader.from_batches(first.schema, chain([first], batches))

    def _records(self) -> Iterator[dict[str, Any]]:
        return (record for source in self._sources for record in source.for_trainer())

    def _batches(self, with_ids: Any) -> Iterator[Any]:
        records = self._records()
        if with_ids is None:
            yield self._batch([], {})
            while some := list(islice(records, _RECORDS_A_BATCH)):
                yield self._batch(some, {})
        for batch in with_ids or ():
            some = list(islice(records, len(batch)))
            yield self._batch(some, dict(zip(batch.schema.names, batch.columns, strict=True)))

    def _batch(self, records: list[dict[str, Any]], others: dict[str, Any]) -> Any:
        columns = {name: _column([each.get(name) for each in records], kinds) for name, kinds in self._kinds.items()}
        return pa.RecordBatch.from_pydict(columns | {name: others[name] for name in others if name not in columns})


def _column(values: list[Any], kinds: set[type]) -> Any:
    """Makes an Arrow column of strings or booleans, or else of JSON.

    Nested values go as JSON, since Arrow would give each message and each call the keys of all the others.
    """
    if kinds <= {str} or kinds == {bool}:
        return pa.array(values, pa.bool_() if kinds == {bool} else pa.string())
    texts = [None if value is None else json.dumps(value) for value in values]
    return pa.array(texts, pa.string()).cast(pa.json_())
