"""A vector for each row, as a NumPy file beside a list of the rows' ids."""

import io
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from silo.arrays import Array, as_array, ranges
from silo.dataset.dataset import Dataset
from silo.dataset.fetched import Fetched
from silo.dataset.passages import id_column
from silo.dataset.view import Figure, View
from silo.errors import DatasetError, OptionError
from silo.files.durable import writing
from silo.inference.passes import Model, Pass, batcher_for
from silo.loader.batch import Batch
from silo.loader.collators.base import Arrays, Collation, Collator
from silo.output.own_files import require_replaceable, write_own
from silo.phrases import counted, excerpt
from silo.sources.ids import id_text


@dataclass(frozen=True)
class _FirstText(Collator):
    """Gives a row's question, passage or text under the names that any encoder takes."""

    def bind(self, view: View, multiple: int) -> Collation:
        return _FirstTexts(view, multiple)


class _FirstTexts(Collation):
    def sizes(self) -> list[Figure]:
        return [self.lengths(self.view.columns[0])]

    def collate(self, fetched: Fetched, key: int) -> Arrays:
        return self.pad_ids(fetched.lists(column := self.view.columns[0]), column) | self.pad_types(fetched)


def ids_path(vectors: Path) -> Path:
    return vectors.with_name(f"{vectors.name.removesuffix('.npy')}.ids.txt")


def ids_of(view: View, rows: Array) -> list[str]:
    """Gives the id of each row, or where none is kept, the number of its record in the inputs."""
    fetched, column = view.fetch(rows), id_column(view)
    values = fetched.kept(column) if column else fetched.origins().tolist()
    ids = [id_text(value) or "" for value in values]
    for at in (at for at, own in enumerate(ids) if len(own.splitlines()) != 1):
        problem = f"expected an id on one line in {excerpt(column)}, got {excerpt(values[at])}"
        raise DatasetError(f"{view.name_row(int(rows[at]))}: {problem}. Give it one, and prepare the data again.")
    return ids


def id_lines(view: View) -> Iterator[bytes]:
    return ("".join(f"{own}\n" for own in ids_of(view, rows)).encode() for rows in ranges(len(view)))


def write_vectors(
    data: Dataset, path: Path, encode: Model, batch_size: int | None, max_tokens: int | None, overwrite: bool
) -> Array:
    view = data._of_one_store()
    if not len(view):
        raise OptionError("write_vectors: expected a dataset with rows, got an empty view")
    require_replaceable(ids_path(path), "ids", overwrite)
    for _ in id_lines(view):
        pass  # A bad id shows now, and not after hours of encoding.
    with Pass(batcher_for(data, _FirstText(), batch_size, max_tokens), encode, path, "vectors", overwrite) as work:
        for batch, outputs in (each for pool in work.pools("") for each in pool):
            vectors = _checked(view, batch, outputs)
            header, size = _header(len(view), vectors), vectors[0].nbytes
            with writing(path):
                os.pwrite(work.file.fileno(), header, 0)
                for row, vector in zip(batch.rows.tolist(), vectors, strict=True):
                    work.file.seek(len(header) + row * size)
                    work.file.write(vector.data)
        write_own(ids_path(path), id_lines(view), "ids", overwrite)
        work.finish()
    return np.load(path, mmap_mode="r")


def _checked(view: View, batch: Batch, outputs: object) -> Array:
    vectors = as_array(outputs)
    if vectors.ndim != 2 or len(vectors) != len(batch.rows) or vectors.dtype.kind not in "iuf":
        got = f"the shape {vectors.shape}" if vectors.dtype.kind in "iuf" else type(outputs).__name__
        raise OptionError(f"encode: expected a vector for each of {counted(len(batch.rows), 'row')}, got {got}")
    if not (are_finite := np.isfinite(vectors).all(axis=1)).all():
        raise OptionError(f"encode: got NaN or infinity for {view.name_row(int(batch.rows[are_finite.argmin()]))}")
    return np.ascontiguousarray(vectors, np.float32 if vectors.dtype == np.float64 else vectors.dtype)


def _header(count: int, vectors: Array) -> bytes:
    described = np.lib.format.header_data_from_array_1_0(vectors) | {"shape": (count, vectors.shape[1])}
    np.lib.format.write_array_header_1_0(header := io.BytesIO(), described)
    return header.getvalue()
