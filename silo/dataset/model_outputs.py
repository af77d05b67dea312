"""The methods by which a dataset leads a model's outputs back to its records."""

import os
import pkgutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from silo.arrays import Array
from silo.dataset.predictions.outputs import Wishes, unwrapped
from silo.dataset.view import View
from silo.options import Positive, checked
from silo.output.own_files import refuse_if_read

PathName = str | os.PathLike[str]
ClassOrder = Sequence[str] | Mapping[Any, Any]
"""A list of classes, or a model's `id2label`."""


class ModelOutputs:
    """A base of `Dataset`. The methods that run a model lie in `inference`, since they need the loader."""

    _view: View

    def answers(
        self,
        start_logits: Sequence[Any],
        end_logits: Sequence[Any],
        max_answer_length: int = 30,
        *,
        may_be_empty: bool | None = None,
        null_threshold: float | None = None,
    ) -> dict[str | int, str]:
        """Gives the text of each question's best span, by its id. It takes a sequence of logits for each row.

        By default the answer may be "" if this data has unanswerable questions, or the data that it is `like` has.
        It is "" if the logit for none is more than `null_threshold` above the best span's.
        """
        from silo.dataset.predictions.answers import best_answers

        wishes = Wishes(max_answer_length=max_answer_length, may_be_empty=may_be_empty, null_threshold=null_threshold)
        return best_answers(self._of_one_store(), (start_logits, end_logits), wishes)

    def score_answers(self, answers: Mapping[Any, str], *, transform: Any = None) -> dict[str, float]:
        """SQuAD's `exact_match` and `f1`, in percent. A question that was dropped counts as unanswered.

        If only some questions have answers, it also gives both scores for the `answerable` and the `unanswerable`.
        """
        from silo.dataset.predictions.answer_scores import score

        return score(self._of_one_store(), answers, transform)

    def predictions(
        self, outputs: Any, *, labels: ClassOrder | None = None, transform: Any = None, **options: Any
    ) -> Iterator[dict[str, Any]]:
        """Yields each record's origin, kept fields, gold label and prediction, in the order of the inputs.

        `outputs` has logits, ids or names for each row. `labels` has the model's classes, if it numbers them otherwise
        than the data does. Records that were dropped or cut are read again as by `records`, which may need the
        `transform`. It takes [these options](#options-of-predictions).
        """
        from silo.dataset.predictions.records import classes_of, predictions

        view, outputs = self._of_one_store(), unwrapped(outputs) if hasattr(outputs, "to_tuple") else outputs
        return predictions(view, outputs, classes_of(view, outputs, labels), Wishes(**options), transform)

    def write_predictions(
        self, path: PathName, outputs: Any, *, format: str | None = None, overwrite: bool = False, **options: Any
    ) -> None:
        """Writes `predictions`, with its options, as jsonl, csv, parquet or conll: by the suffix, or by `format`.

        `outputs` may be a function from a batch to its outputs. It then gets rows of like length, as `batch_size`,
        `max_tokens` and `collate` say. That takes little memory, and after a stop the same call goes on.
        It replaces earlier predictions, and any other file only with `overwrite`.
        """
        from silo.dataset.predictions.files import Format, write_predictions

        refuse_if_read(Path(path), [self._view.manifest])
        chosen = Format.of(Path(path), format)
        if callable(outputs):
            write = pkgutil.resolve_name("silo.inference.predictions:write_predictions")
            write(self, Path(path), outputs, chosen, overwrite, **options)
        else:
            write_predictions(Path(path), self.predictions(outputs, **options), chosen, overwrite)

    def write_conllu(
        self,
        path: PathName,
        *,
        head: Sequence[Any] | None = None,
        deprel: Sequence[Any] | None = None,
        upos: Sequence[Any] | None = None,
        source: PathName | None = None,
        overwrite: bool = False,
    ) -> None:
        """Writes the source file again with predictions: for each row, a label id or name for each word.

        Words without a prediction get `_`. `source` names the file if it has moved since it was prepared.
        """
        from silo.dataset.predictions.conllu import write_conllu

        given = {"upos": upos, "head": head, "deprel": deprel}
        predicted = {name: rows for name, rows in given.items() if rows is not None}
        write_conllu(self._of_one_store(), Path(path), predicted, source, overwrite)

    def write_vectors(
        self,
        path: PathName,
        encode: Callable[[Any], Any],
        *,
        batch_size: int | None = None,
        max_tokens: int | None = None,
        overwrite: bool = False,
    ) -> Array:
        """Writes a vector for each row to NAME.npy, and the rows' ids to NAME.ids.txt. Gives the vectors, mapped.

        `encode` takes a batch of `input_ids` and `attention_mask`, and gives a vector for each of its rows. Batches
        have rows of like length, 64 by default. After a stop, the same call goes on.
        """
        write = pkgutil.resolve_name("silo.inference.vectors:write_vectors")
        return write(self, Path(path), encode, batch_size, max_tokens, overwrite)

    def write_run(
        self,
        path: PathName,
        encode: Callable[[Any], Any],
        *,
        passages: Any = None,
        corpus: Any = None,
        top: int = 100,
        batch_size: int | None = None,
        max_tokens: int | None = None,
        overwrite: bool = False,
    ) -> None:
        """Writes each question's `top` passages as a TREC run, by the product of their vectors.

        `encode` is as for `write_vectors`. It encodes the passages too, unless `passages` is another such function,
        their vectors, or the file of those. `corpus` is by default the data's own.
        """
        write, sizes = pkgutil.resolve_name("silo.inference.runs:write_run"), (batch_size, max_tokens)
        write(self, Path(path), encode, passages, corpus, checked("top", top, Positive), sizes, overwrite)

    def _of_one_store(self) -> View:
        return self._view
