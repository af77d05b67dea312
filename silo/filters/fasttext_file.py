"""Reads the layout of a fastText file, without loading its matrices."""

import mmap
import struct
from typing import Any, NamedTuple

import numpy as np

from silo.arrays import Array
from silo.errors import InputError
from silo.filters.compiled import native

_MAGIC, _CLASSIFIER = 793712314, 3
_CENTROIDS = 256


class Shape(NamedTuple):
    """All that a worker needs to know of a model beside its tables."""

    words: int
    buckets: int
    shortest: int
    longest: int
    """Of its n-grams of characters."""
    ngram_words: int
    loss: int
    is_pruned: bool
    labels: list[str]
    label_counts: list[int]


class _Cursor:
    def __init__(self, content: Any) -> None:
        self.content, self.at = content, 0

    def numbers(self, layout: str) -> tuple[Any, ...]:
        found = struct.unpack_from(f"<{layout}", self.content, self.at)
        self.at += struct.calcsize(f"<{layout}")
        return found

    def array(self, dtype: str, *shape: int) -> Array:
        if min(shape) < 0:
            raise ValueError("a size is negative")
        found = np.frombuffer(self.content, dtype, int(np.prod(shape, dtype=object)), self.at)
        self.at += found.nbytes
        return found.reshape(shape)


class _Quantiser:
    def __init__(self, cursor: _Cursor) -> None:
        dimension, parts, width, last_width = cursor.numbers("4i")
        floats = cursor.array("<f4", _CENTROIDS * dimension)
        whole = _CENTROIDS * width * (parts - 1)
        self.books = [
            *floats[:whole].reshape(parts - 1, _CENTROIDS, width),
            floats[whole:].reshape(_CENTROIDS, last_width),
        ]

    def decoded(self, codes: Array) -> Array:
        return np.concatenate([book[codes[:, part]] for part, book in enumerate(self.books)], axis=1)


class Matrix:
    def __init__(self, cursor: _Cursor, is_quantised: bool) -> None:
        (has_norms,) = cursor.numbers("?") if is_quantised else (False,)
        self.rows, self.columns = cursor.numbers("2q")
        self.start: int | None = None if is_quantised else cursor.at
        """Where its floats lie in the file, if they do."""
        self._quantiser = self._norms = None
        if not is_quantised:
            self._values = cursor.array("<f4", self.rows, self.columns)
            return
        self._values = cursor.array("u1", *cursor.numbers("i")).reshape(self.rows, -1)
        self._quantiser = _Quantiser(cursor)
        if has_norms:
            self._norms = cursor.array("u1", self.rows, 1), _Quantiser(cursor)

    def floats(self, rows: slice) -> Array:
        if self._quantiser is None:
            return self._values[rows]
        decoded = self._quantiser.decoded(self._values[rows])
        return decoded * self._norms[1].decoded(self._norms[0][rows]) if self._norms else decoded


class ModelFile:
    def __init__(self, path: str) -> None:
        try:
            self.mapping = mapped(path)
            self._read(_Cursor(self.mapping))
        except (OSError, ValueError, OverflowError, struct.error) as error:
            cause = getattr(error, "strerror", None) or error
            remedy = "Name its .bin or .ftz file, or fetch that again."
            raise InputError(f"{path}: expected a whole fastText classifier on a disk ({cause}). {remedy}") from error

    def _read(self, cursor: _Cursor) -> None:
        magic, version = cursor.numbers("2i")
        if magic != _MAGIC or version > 12:
            raise ValueError("it does not start like one")
        width, _, _, _, _, ngram_words, loss, kind, buckets, shortest, longest, _, _ = cursor.numbers("12id")
        if kind != _CLASSIFIER:
            raise ValueError("it has word vectors and no labels")
        _, words, label_count, _, kept_count = cursor.numbers("3i2q")
        self.dictionary, cursor.at = native().index_words(cursor.content, cursor.at, words)
        labels, counts = [], []
        for _ in range(label_count):
            end = cursor.content.find(b"\0", cursor.at)
            labels.append(cursor.array("u1", end - cursor.at).tobytes().decode(errors="replace"))
            counts.append(cursor.numbers("xqx")[0])
        kept = cursor.array("<i4", max(0, kept_count), 2)
        (is_quantised,) = cursor.numbers("?")
        self.inputs = Matrix(cursor, is_quantised)
        self.outputs = Matrix(cursor, cursor.numbers("?")[0] and is_quantised)
        rows = words + (buckets if kept_count < 0 else kept_count)
        has_its_sizes = (self.inputs.rows, self.inputs.columns, self.outputs.columns) == (rows, width, width)
        are_sound = width > 0 and 0 < label_count == self.outputs.rows and 0 <= buckets < 2**28 and 1 <= loss <= 4
        if not (has_its_sizes and are_sound and ngram_words <= 32 and 0 <= longest <= 64):
            raise ValueError("its sizes do not fit each other")
        if ((kept < 0) | (kept >= [buckets, kept_count])).any():
            raise ValueError("it keeps a bucket that it lacks")
        self.kept_buckets = np.full(buckets if kept_count >= 0 else 0, -1, np.int32)
        self.kept_buckets[kept[:, 0]] = kept[:, 1]
        longest = 0 if version == 11 else longest
        self.shape = Shape(words, buckets, shortest, longest, ngram_words, loss, kept_count >= 0, labels, counts)


def mapped(path: str) -> mmap.mmap:
    with open(path, "rb") as file:
        return mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
