"""From a model's logits to each question's answer."""

import json
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from silo.arrays import Array, as_array
from silo.dataset.decoder import own_tokenizer
from silo.dataset.predictions.coverage import Fields, Original
from silo.dataset.predictions.outputs import Wishes
from silo.dataset.view import View
from silo.encode.encoder import Encoder
from silo.errors import DatasetError, OptionError
from silo.phrases import MIB, counted, excerpt


def key_of(dropped: Original) -> str | int:
    return dropped.number if dropped.gold["id"] is None else dropped.gold["id"]


def questions(view: View) -> Iterator[tuple[str | int, list[int]]]:
    """Yields each question's id, or its record's number if it has none, with its rows."""
    if not view.schema.names("position"):
        raise OptionError(f"answers need a dataset of the qa task, got one of {view.manifest.provenance.recipe.task}")
    records, seen = view.all_records(), dict[str | int, int]()
    for rows in view.rows_by_record():
        key = int(records[rows[0]]) if (own := json.loads(view.cell(rows[0], "id"))) is None else own
        if (other := seen.setdefault(key, rows[0])) != rows[0]:
            both = f"{view.name_row(other)} and {view.name_row(rows[0])}"
            raise DatasetError(f"{both} have the same id, {excerpt(key)}. Give each question its own in a transform.")
        yield key, rows


class _Span(NamedTuple):
    logit: float
    score: float
    first: int
    last: int
    """Both are counted in the tokens of the whole context."""


class AnswerFinder:
    def __init__(self, view: View, logits: Sequence[Sequence[Any]], wishes: Wishes) -> None:
        """Takes the start logits and the end logits of each row."""
        for given in logits:
            if len(given) != len(view):
                raise OptionError(f"answers: expected logits for {counted(len(view), 'row')}, got {len(given):,}")
        self._view, self._logits, self._wishes, self._lengths = view, logits, wishes, view.lengths("input_ids")
        had_none = view.tool("unanswerable", lambda: view.manifest.preparation.has_unanswerable)
        is_usual = view.options.get("may_lack_answers") or had_none or wishes.null_threshold is not None
        self.may_be_empty = bool(is_usual if wishes.may_be_empty is None else wishes.may_be_empty)
        self._offsets_of = view.tool("offsets", lambda: _offsets_finder(view))

    def answer(self, rows: list[int]) -> Fields:
        """Gives a question's best span from all its windows, with its score and its characters in the context."""
        windows = list(map(self._of_window, rows))
        spans = sorted((span for own, _ in windows for span in own), key=lambda span: -span.logit)
        # A window that lacks the answer is right to say so, and only the least sure of them counts.
        none, context = min(none for _, none in windows), self._context(rows[0])
        found = {(span.first, span.last): span for span in reversed(spans)}
        best = [self._as_text(span, context) for span in sorted(found.values(), key=spans.index)]
        margin = none.logit - spans[0].logit if spans else None
        is_empty = margin is None or (self.may_be_empty and margin > (self._wishes.null_threshold or 0))
        chosen = {"text": "", "score": round(none.score, 6), "start": None, "end": None} if is_empty else best[0]
        return (
            {"prediction": chosen["text"], "score": chosen["score"], "start": chosen["start"], "end": chosen["end"]}
            | ({"null_margin": margin and round(margin, 6)} if self.may_be_empty else {})
            | ({"n_best": best[: self._wishes.n_best]} if self._wishes.n_best else {})
        )

    def _context(self, row: int) -> str:
        own = self._view.cell(row, "trace_context")
        return context_of(self._view, row) if own is None else own

    def _as_text(self, span: _Span, context: str) -> Fields:
        offsets = self._offsets_of(context)
        start, end = int(offsets[span.first, 0]), int(offsets[span.last, 1])
        following = offsets[span.last + 1, 0] if span.last + 1 < len(offsets) else len(context)
        while end < following and unicodedata.category(context[end])[0] == "M":
            end += 1  # A tokenizer that strips accents leaves a word's last marks out of its offsets.
        text = context[start:end].strip()
        start = context.index(text, start)
        return {"text": text, "score": round(span.score, 6), "start": start, "end": start + len(text)}

    def _of_window(self, row: int) -> tuple[list[_Span], _Span]:
        """Gives a window's best spans, and the span that stands for no answer."""
        _, place, skipped, count = self._view.cell(row, "trace_window")
        starts, ends = (self._checked(row, given[row], place + count) for given in self._logits)
        # As in transformers' pipeline, a score is a probability among the context's tokens and the first.
        total = sum(
            np.logaddexp.reduce(np.append(own[0], own[max(1, place) : place + count])) for own in (starts, ends)
        )
        none = _Span(float(starts[0] + ends[0]), float(np.exp(starts[0] + ends[0] - total)), 0, 0)
        if not count:
            return [], none
        longest = min(self._wishes.max_answer_length, count)
        padded_ends = np.append(ends[place : place + count], [-np.inf] * (longest - 1))
        sums = (starts[place : place + count, None] + sliding_window_view(padded_ends, longest)).ravel()
        best = np.argsort(-sums, kind="stable")[: self._wishes.n_best] if self._wishes.n_best else [sums.argmax()]
        spans = []
        for at in (at for at in best if sums[at] > -np.inf):
            first, more = divmod(int(at), longest)
            spans.append(
                _Span(float(sums[at]), float(np.exp(sums[at] - total)), skipped + first, skipped + first + more)
            )
        return spans, none

    def _checked(self, row: int, given: Any, needed: int) -> Array:
        own = as_array(given).astype(np.float64)
        if own.ndim != 1 or len(own) < self._lengths[row] or np.isnan(own[:needed]).any():
            raise OptionError(
                f"answers: expected a number for each of the {self._lengths[row]} ids of {self._view.name_row(row)}, "
                f"got {excerpt(own)} of the shape {own.shape}. Keep the dataset's order."
            )
        return own


def _offsets_finder(view: View) -> Callable[[str], Array]:
    """Makes a function that gives the characters of each token of a context. Stored, they would be most of a shard."""
    spec, content, compiled, *_ = own_tokenizer(view, "input_ids")
    encoder = Encoder(spec, compiled or content, specials_as_text=not view.options["specials_as_tokens"])
    encoder.set_cache_bytes(16 * MIB)
    return lru_cache(1)(lambda context: encoder.encode_with_offsets([context])[1])


def best_answers(view: View, logits: Sequence[Sequence[Any]], wishes: Wishes) -> dict[str | int, str]:
    asked = list(questions(view))
    finder = AnswerFinder(view, logits, wishes)
    return {key: finder.answer(rows)["prediction"] for key, rows in asked}


def context_of(view: View, row: int) -> str:
    """Finds a row's context. Only a question's first window holds it, and the view may lack that window."""
    stored, whole = int(view.stored_rows(np.array([row]))[0]), view.whole
    first = max(0, stored - view.cell(row, "trace_window")[0])
    is_own = len({*whole.fetch(np.array([first, stored])).records().tolist()}) == 1
    if not is_own or (context := whole.cell(first, "trace_context")) is None:
        raise DatasetError(f"{view.name_row(row)} was saved without its earlier windows. Use the dataset it came from.")
    return context
