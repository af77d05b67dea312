"""A prepared dataset, and views of it."""

import operator
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import msgspec
import numpy as np

from silo.arrays import Array
from silo.dataset import class_order, splits
from silo.dataset.label_counts import label_counts
from silo.dataset.model_outputs import ModelOutputs, PathName
from silo.dataset.order import Units
from silo.dataset.shards.stored import StoredDataset
from silo.dataset.view import View
from silo.errors import OptionError
from silo.files.paths import Folder, folder_at
from silo.phrases import bad_option, excerpt, listing

if TYPE_CHECKING:
    from silo.dataset.decoder import Decoder

_ROWS_SHOWN = 5


class Dataset(ModelOutputs):
    """Prepared rows, which are read-only and mapped from the disk. Get one from `silo.open` or `silo.prepare`.

    `data[3]` is a row, `data[:10]` a view, and `data["label"]` a column.
    """

    def __init__(self, view: View, run: dict[str, Any]) -> None:
        self._view, self._run = view, run
        self._decoders: dict[str, Decoder] = {}

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The account of the run that made it, as `--json` prints it.

        A view has its own counts of records, rows and tokens, and that whole account under `view_of`.
        """
        if (view := self._view).index is None:
            return self._run
        records = len(np.unique(view.all_records())) if view.has_windows and not view.is_in_order else len(view)
        records = int(view.starts_record().sum()) if view.has_windows and view.is_in_order else records
        own = {"records": records, "kept": records, "dropped": {}, "removed": {}, "rejected": 0, "records_added": 0}
        return self._run | own | {"rows": len(view), "tokens": int(view.token_counts().sum()), "view_of": self._run}

    @property
    def column_names(self) -> list[str]:
        """The keys of a row."""
        return list(self._view.row_keys)

    @property
    def corpus(self) -> "Dataset | None":
        """The passages that its rows refer to, if it was prepared with `corpus`."""
        corpora = self._view.corpora
        return Dataset(corpora[0], msgspec.to_builtins(corpora[0].manifest.summary)) if len(corpora) == 1 else None

    @property
    def path(self) -> Folder:
        """A `pathlib.Path`; for a bucket, something whose `str` is the address."""
        return self._view.stores[0].path

    @property
    def task(self) -> str:
        """The name of the task that prepared it."""
        return self._view.manifest.provenance.recipe.task

    @property
    def labels(self) -> dict[str, list[str]]:
        """For each label column, the class names that its ids index."""
        return {column: list(names) for column, names in self._view.manifest.labels.items()}

    @property
    def special_ids(self) -> dict[str, int | None]:
        """The ids of pad, eos, bos, mask, unk, cls and sep; None for one that the tokenizer lacks."""
        return dict(self._view.manifest.tokenizers[0].special_ids)

    @property
    def vocab_size(self) -> int:
        """The number of ids that its tokenizer has."""
        return self._view.manifest.tokenizers[0].vocab_size

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self._view, self._run)

    def __repr__(self) -> str:
        among = "" if self._view.index is None else f", a view of the {len(self._view.whole):,}"
        return f"<silo.Dataset of {len(self):,} {self.task} rows{among} in {self.path}: {', '.join(self.column_names)}>"

    def _repr_html_(self) -> str:
        from silo.dataset.display import html_table

        rows = ([row, *map(self._shown, self[row].items())] for row in range(min(len(self._view), _ROWS_SHOWN)))
        return html_table(repr(self)[1:-1], ["", *self.column_names], rows)

    def __len__(self) -> int:
        return len(self._view)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (self[row] for row in range(len(self._view)))

    @overload
    def __getitem__(self, index: int) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, index: slice | list[int]) -> "Dataset": ...
    @overload
    def __getitem__(self, index: str) -> Any: ...
    def __getitem__(self, index: int | slice | list[int] | str) -> Any:
        """Gives a row by its number, a view by a slice or a list, or a column by its name."""
        if isinstance(index, slice):
            return self.select(np.arange(*index.indices(len(self._view))))
        if isinstance(index, list) or getattr(index, "ndim", None):
            return self.select(index)  # type: ignore[arg-type]
        if not isinstance(index, str):
            return self._view.row(self._row(index))
        if index not in self.column_names:
            raise KeyError(f"expected one of the columns {listing(self.column_names)}, got {excerpt(index)}")
        column, values = self._view.schema[index], self._view.column(index)
        is_number = column.role in ("position", "weight") or column.kind in ("class", "number", "choice")
        return np.array(values) if is_number else values

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Exports the rows as an Arrow stream, for pyarrow, pandas and polars."""
        from silo.dataset.arrow import Plain
        from silo.dataset.documents import documents

        plain = Plain([self._view])
        return plain.reader(documents(self._view, plain.columns, eos=None)).__arrow_c_stream__(requested_schema)

    def decode(self, ids: Any, column: str | None = None, *, skip_special_tokens: bool = False) -> Any:
        """Gives the text of some ids, or of a row or a row's number. Several sequences give a list of texts."""
        columns = self._view.schema.with_ids
        if (column := column or columns[0]) not in columns:
            raise bad_option("decode", f"one of the columns {listing(columns)}", column)
        ids = ids.tolist() if hasattr(ids, "tolist") else ids
        ids = self[ids][column] if isinstance(ids, int) else ids[column] if isinstance(ids, Mapping) else ids
        if len(ids) and np.ndim(ids[0]):
            return [self.decode(each, column, skip_special_tokens=skip_special_tokens) for each in ids]
        return self._decoder(column).text(ids, skip_special_tokens)

    def filter(self, keeps: Callable[[dict[str, Any]], object]) -> "Dataset":
        """Gives a view of the rows for which `keeps` is true."""
        return self._less(np.fromiter(map(bool, map(keeps, self)), bool, len(self._view)))

    def from_input(self, name: PathName) -> "Dataset":
        """Gives a view of the rows that came from this file, folder or glob. The end of its path is enough."""
        if not Path(name).parts:
            raise bad_option("from_input", "the name of an input or of its folder", name)
        return self.select(self._view.is_from_input(os.fspath(name)))

    def records(self, *, transform: Any = None) -> Iterator[dict[str, Any]]:
        """Yields the records behind the rows, as the task saw them, and chats in TRL's layouts.

        They are read again from the inputs, unless `store_records` stored them. If the data was prepared with a
        `transform`, pass that again.
        """
        from silo.dataset.to_datasets import records_of

        views = chain.from_iterable(self._drawn(seed=0))
        return chain.from_iterable([records_of(view, transform).as_seen() for view in views])

    def to_datasets(
        self,
        *,
        column: str | None = None,
        eos: bool | None = None,
        cache_dir: PathName | None = None,
        transform: Any = None,
    ) -> Any:
        """Gives a `datasets.Dataset` with the columns that transformers' models and TRL's trainers take.

        `column` chooses a tagger's labels, and each whole plain text ends with the end-of-text token unless `eos` is
        false. Preferences and prompts come with their `records`, which may need the `transform`. The rows are written
        once to `cache_dir`, by default in the cache of `datasets`, and mapped from there.
        """
        from silo.dataset.to_datasets import to_datasets

        return to_datasets(list(chain.from_iterable(self._drawn(seed=0))), column, eos, cache_dir, transform)

    def origin(self, index: int) -> tuple[str, int]:
        """Gives the input that a row came from, and its record's number there from 0, dropped and rejected ones
        counted.
        """
        return self._view.origin(self._row(index))

    def select(self, indices: Sequence[int] | Array) -> "Dataset":
        """Gives a view of the rows at `indices`, or where a mask is true."""
        rows, count = np.asarray(indices if hasattr(indices, "__len__") else list(indices)), len(self._view)
        if rows.dtype == bool and rows.shape == (count,):
            return self._where(rows)
        if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
            raise OptionError(f"select: expected row numbers or a mask of {count:,} rows, got {excerpt(indices)}")
        if rows.size and not (-count <= rows.min() and rows.max() < count):
            raise OptionError(f"select: expected rows below {count:,}, got {rows.min():,} to {rows.max():,}")
        return self._at(rows.astype(np.int64) % max(1, count))

    def split(
        self, fraction: float, *, seed: int = 0, stratify: bool | str = False, by: str | None = None
    ) -> tuple["Dataset", "Dataset"]:
        """Gives the rest, and a held-out `fraction` of the records.

        Records stay together if they come from one source record, or have the same text, context, premise, prompt,
        query or source. `by` names a kept field to go by instead. With `by="record"`, only windows stay together.
        """
        held = splits.held_out(self._view, fraction, seed, stratify, by)
        return self._less(~held), self.select(held)

    def folds(
        self, k: int, *, seed: int = 0, stratify: bool | str = False, by: str | None = None
    ) -> list[tuple["Dataset", "Dataset"]]:
        """Gives `k` pairs of the rest and a held-out part.

        Each record is held out once, with its group as in `split`.
        """
        fold = splits.fold_numbers(self._view, k, seed, stratify, by)
        return [(self._less(fold != number), self.select(fold == number)) for number in range(k)]

    def class_weights(self, column: str = "label", *, labels: Sequence[str] | Mapping[Any, Any] | None = None) -> Array:
        """Balancing weights, (N + K) / (K × (n + 1)) for a class seen n times among N labels of K classes.

        They are in the order of `data.labels`, or of a model's `id2label` if you pass that as `labels`.
        """
        if column not in self.labels:
            raise bad_option("class_weights", f"a column of classes ({listing(self.labels)})", column)
        names = self.labels[column]
        order = names if labels is None else class_order.matched(names, class_order.in_order(labels), "labels=")
        by_name = dict(zip(names, self._label_counts(column), strict=True))
        counts = np.array([by_name.get(name, 0) for name in order])
        return ((counts.sum() + len(counts)) / (len(counts) * (counts + 1))).astype(np.float32)

    def check(
        self,
        *,
        tokenizer: object = None,
        vocab_size: int | None = None,
        max_length: int | None = None,
        like: "Dataset | PathName | None" = None,
    ) -> None:
        """Checks that the data suits a tokenizer, a model's sizes or another dataset's ids.

        Raises DatasetError if not.
        """
        from silo.dataset import checks, tokenizer_check

        if tokenizer is not None:
            tokenizer_check.check_tokenizer(self._view, tokenizer)
        if vocab_size is not None:
            checks.check_vocab_size(self._view, vocab_size)
        if max_length is not None:
            checks.check_max_length(self._view, max_length)
        if like is not None:
            checks.check_alike(self._view, (like if isinstance(like, Dataset) else open_dataset(like))._view)

    # A dataset is a mix of one part, which an epoch draws once. `Mix` overrides what follows from that.

    @property
    def _part_names(self) -> list[str]:
        return []

    @property
    def _phase_ids(self) -> list[str]:
        return []

    @property
    def _units(self) -> Units:
        return Units(np.array([0, len(self)]), [len(self)])

    def _drawn(self, seed: int) -> list[list[View]]:
        """Gives for each part the views that the first epoch of a loader with that seed goes through."""
        return [[self._view]]

    def _where(self, mask: Array) -> "Dataset":
        return Dataset(self._view.where(mask), self._run)

    def _less(self, mask: Array) -> "Dataset":
        """Gives the rows where a mask is true, as data to train on.

        A mix overrides it so that its parts keep their shares.
        """
        return self._where(mask)

    def _at(self, rows: Array) -> "Dataset":
        return Dataset(self._view.select(rows), self._run)

    def _label_counts(self, column: str) -> Array:
        return label_counts(self._view, column)

    def _decoder(self, column: str) -> "Decoder":
        from silo.dataset.decoder import Decoder

        key = self._view.tokenizer(column).sha256
        return self._decoders.get(key) or self._decoders.setdefault(key, Decoder(self._view, column))

    def _shown(self, cell: tuple[str, Any]) -> Any:
        column, value = cell
        if names := self._view.manifest.labels.get(column):
            return " ".join(names[label] if label >= 0 else "_" for label in np.atleast_1d(value).tolist())
        if column in self._view.schema.with_ids and self._decoder(column).can_decode():
            return self.decode(value[:100], column)
        return value

    def _row(self, index: int) -> int:
        if not hasattr(index, "__index__"):
            raise TypeError(f"expected a row's number, got {excerpt(index)}. For several rows give a slice or a list.")
        row = operator.index(index)
        if not -len(self._view) <= row < len(self._view):
            raise IndexError(f"row {row:,} is outside a dataset of {len(self._view):,} rows")
        return row % len(self._view)


def open_dataset(path: PathName, *, cache_dir: PathName | None = None, cache_size: int | str | None = None) -> Dataset:
    """Opens one prepared folder or prefix."""
    stored = StoredDataset.open(folder_at(path), cache_dir, cache_size)
    return Dataset(View([stored]), msgspec.to_builtins(stored.manifest.summary))
