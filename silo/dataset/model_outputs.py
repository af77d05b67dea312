"""The methods by which a dataset leads a model's outputs back to its records."""

import os
import pkgutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from silo.arrays import Array
from silo.dataset.view import View
from silo.options import Positive, checked
from silo.output.own_files import refuse_if_read

PathName = str | os.PathLike[str]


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
    ) -> dict[str | int, str]:
        """Gives the text of each question's best span, by its id. It takes a sequence of logits for each row.

        By default the answer may be "" if this data has unanswerable questions, or the data that it is `like` has.
        """
        from silo.dataset.predictions.answers import best_answers

        longest = checked("max_answer_length", max_answer_length, Positive)
        return best_answers(self._of_one_store(), (start_logits, end_logits), longest, may_be_empty)

    def score_answers(self, answers: Mapping[Any, str], *, transform: Any = None) -> dict[str, float]:
        """SQuAD's `exact_match` and `f1`, in percent. A question that was dropped counts as unanswered."""
        from silo.dataset.predictions.answer_scores import score

        return score(self._of_one_store(), answers, transform)

    def predictions(
        self,
        outputs: Any,
        *,
        probabilities: bool = False,
        threshold: float = 0.5,
        labels: Sequence[str] | Mapping[Any, Any] | None = None,
        transform: Any = None,
    ) -> Iterator[dict[str, Any]]:
        """Yields each record's origin, kept fields, gold label and prediction, in the order of the inputs.

        `outputs` has logits, ids or names for each row, or else `probabilities`. One of several labels needs the
        probability `threshold`. `labels` has the model's classes, if it numbers them otherwise than the data does.
        Records that were dropped or cut are read again as by `records`, which may need the `transform`.
        """
        from silo.dataset.predictions.records import classes_of, predictions

        of_model = classes_of(self._of_one_store(), outputs, labels)
        return predictions(self._view, outputs, of_model, threshold, probabilities, transform)

    def write_predictions(
        self, path: PathName, outputs: Any, *, format: str | None = None, overwrite: bool = False, **options: Any
    ) -> None:
        """Writes `predictions`, with its options, as jsonl, csv or conll: by the suffix unless `format` is given.

        It replaces earlier predictions, and any other file only with `overwrite`.
        """
        from silo.dataset.predictions.files import write_predictions

        refuse_if_read(Path(path), [self._view.manifest])
        write_predictions(Path(path), self.predictions(outputs, **options), format, overwrite)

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
