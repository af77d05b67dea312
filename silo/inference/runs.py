"""Each question's best passages by the product of their vectors, as a TREC run. The search is exact."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from silo.arrays import Array, slices
from silo.dataset.dataset import Dataset
from silo.dataset.passages import id_column
from silo.dataset.view import View
from silo.errors import DatasetError, OptionError
from silo.format.health import checksum_of
from silo.inference.passes import Model
from silo.inference.vectors import id_lines, ids_of, ids_path, write_vectors
from silo.output.own_files import refuse_if_read, require_replaceable, write_own
from silo.phrases import counted, excerpt, flag

_QUESTIONS_AT_ONCE, _PASSAGES_AT_ONCE = 512, 4096


def write_run(
    data: Dataset,
    path: Path,
    encode: Model,
    passages: Any,
    corpus: Dataset | None,
    top: int,
    sizes: tuple[int | None, int | None],
    overwrite: bool,
) -> None:
    corpus = data.corpus if corpus is None else corpus
    if not isinstance(corpus, Dataset):
        raise OptionError("write_run: these questions have no corpus of their own. Pass a dataset as corpus=.")
    for view in (view for view in (data._of_one_store(), corpus._of_one_store()) if not id_column(view)):
        raise DatasetError(f"{view.stores[0].path}: a run needs the id of each row. Prepare it with {flag('keep')}.")
    refuse_if_read(path, [data._view.manifest, corpus._view.manifest])
    require_replaceable(path, "rankings", overwrite)
    work = path.resolve().with_name(f".{path.name}.unfinished")
    questions = write_vectors(data, work / "questions.npy", encode, *sizes, overwrite=True)
    if passages is None or callable(passages):
        passages = write_vectors(corpus, work / "passages.npy", passages or encode, *sizes, overwrite=True)
    passages = _vectors_of(corpus._view, passages, questions.shape[1])
    write_own(path, _lines(data._view, corpus._view, questions, passages, top), "rankings", overwrite)
    shutil.rmtree(work)


def _vectors_of(corpus: View, given: Any, width: int) -> Array:
    is_file = isinstance(given, str | os.PathLike)
    vectors = np.load(given, mmap_mode="r") if is_file else np.asarray(given)
    if vectors.shape != (len(corpus), width):
        expected = f"a vector of {width} numbers for each of the corpus's {counted(len(corpus), 'passage')}"
        raise OptionError(f"write_run: expected {expected}, got the shape {vectors.shape}")
    if is_file and (ids := ids_path(Path(given))).exists():
        own = xxhash.xxh3_128()
        for lines in id_lines(corpus):
            own.update(lines)
        if own.hexdigest() != checksum_of(ids):
            raise OptionError(f"write_run: {given} has the vectors of other passages than the corpus, as {ids} shows")
    return vectors


def _lines(data: View, corpus: View, questions: Array, passages: Array, top: int) -> Iterator[bytes]:
    for some in slices(len(questions), _QUESTIONS_AT_ONCE):
        rows, scores = best_passages(questions[some], passages, top)
        for query, own_rows, own in zip(_words(data, np.arange(some.start, some.stop)), rows, scores, strict=True):
            ranked = enumerate(zip(_words(corpus, own_rows), own.tolist(), strict=True), 1)
            yield "".join(
                f"{query} Q0 {passage} {rank} {score:.9g} silo\n" for rank, (passage, score) in ranked
            ).encode()


def _words(view: View, rows: Array) -> list[str]:
    ids = ids_of(view, rows)
    for at in (at for at, own in enumerate(ids) if len(own.split()) > 1):
        problem = f"its id {excerpt(ids[at])} has a space, which ends a column of a TREC run"
        raise DatasetError(f"{view.name_row(int(rows[at]))}: {problem}. Use write_vectors, or give it another id.")
    return ids


def best_passages(questions: Array, passages: Array, top: int) -> tuple[Array, Array]:
    """Gives the rows and the scores of each question's best passages, with the best first."""
    rows, scores = np.empty((len(questions), 0), np.int64), np.empty((len(questions), 0), np.float32)
    for some in slices(len(passages), _PASSAGES_AT_ONCE):
        products = questions.astype(np.float32, copy=False) @ passages[some].astype(np.float32, copy=False).T
        best = np.sort(np.argpartition(-products, min(top, products.shape[1]) - 1, axis=1)[:, :top], axis=1)
        rows = np.hstack([rows, some.start + best])
        scores = np.hstack([scores, np.take_along_axis(products, best, axis=1)])
        order = np.argsort(-scores, axis=1, kind="stable")[:, :top]
        rows, scores = np.take_along_axis(rows, order, axis=1), np.take_along_axis(scores, order, axis=1)
    return rows, scores
