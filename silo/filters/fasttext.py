"""Runs a fastText classifier, of which a machine holds one copy for all its workers.

A text's logits are the mean of some rows of the input matrix, times the output matrix. With few labels, the main
process multiplies the two matrices once, which leaves a small table. Otherwise each worker maps the model's own file.
"""

import mmap
from collections.abc import Iterator
from typing import Any

import msgspec

from silo.arrays import Array, slices
from silo.errors import InputError
from silo.filters.compiled import native
from silo.filters.verdict import Shared
from silo.lazy import np
from silo.phrases import MIB
from silo.texts import Texts

LABEL_PREFIX = "__label__"
CACHE_BYTES = 8 * MIB
"""For the sums of the rows of a worker's commonest words."""
_HIERARCHICAL, _SOFTMAX = 1, 3
_SHRINKS_ENOUGH = 4
_FLOATS_AT_ONCE = 2**18
_EXCESS = 1e-5
"""fastText adds it before it takes a logarithm, so its probabilities are that much too high."""


def load(path: str) -> Shared:
    """Gives the tables that `Classifier` takes."""
    from silo.filters.fasttext_file import ModelFile

    file = ModelFile(path)
    inputs, outputs = file.inputs, file.outputs.floats(slice(None)).astype(np.float32)
    is_decoded = inputs.start is None
    is_multiplied = len(outputs) * (1 if is_decoded else _SHRINKS_ENOUGH) <= inputs.columns
    width = len(outputs) if is_multiplied else inputs.columns
    rows = np.empty((inputs.rows if is_multiplied or is_decoded else 0, width), np.float32)
    for some in slices(len(rows), _FLOATS_AT_ONCE // inputs.columns + 1):
        rows[some] = inputs.floats(some).astype(np.float64) @ outputs.T if is_multiplied else inputs.floats(some)
        file.mapping.madvise(mmap.MADV_DONTNEED)
    in_file = None if len(rows) else (inputs.start, 4 * inputs.rows * inputs.columns)
    head = msgspec.json.encode(file.shape._asdict() | {"width": width, "in_file": in_file})
    tables = [rows, file.kept_buckets, outputs[:0] if is_multiplied else outputs]
    return [head, file.dictionary, *(table.reshape(-1).view(np.uint8) for table in tables)]


def labels_in(shared: Shared) -> list[str]:
    return [label.removeprefix(LABEL_PREFIX) for label in msgspec.json.decode(bytes(shared[0]))["labels"]]


class Classifier:
    def __init__(self, path: str, shared: Shared) -> None:
        head, dictionary, rows, kept_buckets, outputs = shared
        shape = msgspec.json.decode(bytes(head))
        self.labels, self._loss, self._width = labels_in(shared), shape["loss"], shape["width"]
        self._outputs = np.frombuffer(bytes(outputs), np.float32).reshape(-1, self._width).astype(np.float64)
        self._paths = _paths(shape["label_counts"]) if self._loss == _HIERARCHICAL else None
        sizes = (
            shape[name] for name in ("width", "words", "buckets", "shortest", "longest", "ngram_words", "is_pruned")
        )
        matrix = _part_of_file(path, *shape["in_file"]) if shape["in_file"] else rows
        self._model = (matrix, dictionary, kept_buckets, bytearray(max(CACHE_BYTES, 64 * self._width)), *sizes)

    def probability(self, texts: Texts, label: int) -> Array:
        return np.concatenate([found[:, label] for found in self._probabilities(texts)])

    def likeliest(self, texts: Texts) -> tuple[Array, Array]:
        """Gives each text's likeliest label, and its probability."""
        best = [(found.argmax(axis=1), found.max(axis=1)) for found in self._probabilities(texts)]
        labels, probabilities = zip(*best, strict=True)
        return np.concatenate(labels), np.concatenate(probabilities)

    def _probabilities(self, texts: Texts) -> Iterator[Array]:
        """Yields every label's probability for some texts at a time."""
        for some in slices(len(texts), _FLOATS_AT_ONCE // max(len(self.labels), self._width) + 1):
            means = np.frombuffer(native().average_rows(texts.data, texts[some].bounds, self._model))
            means = means.reshape(-1, self._width)
            found = self._of_logits(means @ self._outputs.T if len(self._outputs) else means)
            # The last digits depend on how many texts were multiplied at once.
            yield found.astype(np.float32).astype(np.float64)

    def _of_logits(self, logits: Array) -> Array:
        if self._loss == _SOFTMAX:
            powers = np.exp(logits - logits.max(axis=1, keepdims=True))
            return powers / powers.sum(axis=1, keepdims=True) + _EXCESS
        if self._paths is None:  # Each label has a sigmoid of its own, from a table of 512 steps.
            stepped = _sigmoid(np.floor((logits + 8) * 32) / 32 - 8)
            return np.where(np.abs(logits) > 8, logits > 0, stepped) + _EXCESS
        right = _sigmoid(logits)
        turns = np.log(np.concatenate([1 - right, right], axis=1) + _EXCESS)
        steps, starts = self._paths
        return np.exp(np.add.reduceat(turns[:, steps], starts, axis=1)) if len(steps) else np.ones_like(logits)


def _sigmoid(values: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(values / 2)


def _paths(counts: list[int]) -> tuple[Array, Array]:
    """Builds the Huffman tree of a hierarchical softmax, over labels that are in falling order of their counts.

    Gives the steps from the root to each label one after another, and where each label's steps start. A step is an
    inner node's number, plus the number of labels if it goes right.
    """
    size, weights = len(counts), list(counts)
    above: dict[int, int] = {}
    leaf, inner = size - 1, size
    for node in range(size - 1):
        weights.append(2**62)
        total = 0
        for side in range(2):
            if leaf >= 0 and weights[leaf] < weights[inner]:
                child, leaf = leaf, leaf - 1
            else:
                child, inner = inner, inner + 1
            above[child] = node + side * size
            total += weights[child]
        weights[-1] = total
    steps: list[int] = []
    starts = []
    for node in range(size):
        starts.append(len(steps))
        while node in above and len(steps) - starts[-1] < size:
            steps.append(above[node])
            node = size + above[node] % size
    return np.array(steps, np.int64), np.array(starts)


def _part_of_file(path: str, start: int, size: int) -> Any:
    from silo.filters.fasttext_file import mapped

    try:
        return memoryview(mapped(path))[start : start + size]
    except OSError as error:
        raise InputError(f"{path}: a worker cannot read it ({error.strerror}). Put it where all nodes can.") from error
