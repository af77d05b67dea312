"""From a model's logits to each question's answer."""

import json
import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from silo.arrays import Array, as_array
from silo.dataset.decoder import own_tokenizer
from silo.dataset.predictions.coverage import Original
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


def best_answers(
    view: View, logits: tuple[Sequence[Any], Sequence[Any]], longest: int, may_be_empty: bool | None
) -> dict[str | int, str]:
    asked = list(questions(view))
    for given in logits:
        if len(given) != len(view):
            raise OptionError(f"answers: expected logits for {counted(len(view), 'row')}, got {len(given):,}")
    if may_be_empty is None:
        may_be_empty = view.options.get("may_lack_answers") or view.manifest.preparation.has_unanswerable
    # The offsets would be most of a shard, so they are worked out again.
    spec, content, compiled, *_ = own_tokenizer(view, "input_ids")
    encoder = Encoder(spec, compiled or content, specials_as_text=not view.options["specials_as_tokens"])
    encoder.set_cache_bytes(16 * MIB)
    offsets_of = lru_cache(1)(lambda context: encoder.encode_with_offsets([context])[1])
    answers = {}
    for key, rows in asked:
        windows = [_best_in_window(view, row, logits, longest) for row in rows]
        score, first, last, _ = max(windows, key=lambda window: window[0])
        # A window that lacks the answer is right to say so, and only the least sure of them counts.
        if may_be_empty and min(window[3] for window in windows) > score:
            answers[key] = ""
        else:
            offsets = offsets_of(context := context_of(view, rows[0]))
            end, following = offsets[last, 1], offsets[last + 1, 0] if last + 1 < len(offsets) else len(context)
            while end < following and unicodedata.category(context[end])[0] == "M":
                end += 1  # A tokenizer that strips accents leaves a word's last marks out of its offsets.
            answers[key] = context[offsets[first, 0] : end].strip()
    return answers


def _best_in_window(view: View, row: int, logits: Sequence[Any], longest: int) -> tuple[float, int, int, float]:
    """Gives the best span's score, its first and last token in the whole context, and the score of no answer."""
    _, place, skipped, count = view.cell(row, "trace_window")
    starts, ends = (as_array(given[row]).astype(np.float64) for given in logits)
    for own in (starts, ends):
        if own.ndim != 1 or len(own) < view.lengths("input_ids")[row] or np.isnan(own[: place + count]).any():
            raise OptionError(
                f"answers: expected a number for each of the {view.lengths('input_ids')[row]} ids of "
                f"{view.name_row(row)}, got {excerpt(own)} of the shape {own.shape}. Keep the dataset's order."
            )
    longest = min(longest, count)
    reach = np.lib.stride_tricks.sliding_window_view(
        np.append(ends[place : place + count], [-np.inf] * (longest - 1)), longest
    )
    scores: Array = starts[place : place + count, None] + reach
    first, more = divmod(int(scores.argmax()), longest)
    return scores[first, more], skipped + first, skipped + first + more, starts[0] + ends[0]


def context_of(view: View, row: int) -> str:
    """Finds a row's context. Only a question's first window holds it, and the view may lack that window."""
    stored, whole = int(view.stored_rows(np.array([row]))[0]), view.whole
    first = max(0, stored - view.cell(row, "trace_window")[0])
    is_own = len({*whole.fetch(np.array([first, stored])).records().tolist()}) == 1
    if not is_own or (context := whole.cell(first, "trace_context")) is None:
        raise DatasetError(f"{view.name_row(row)} was saved without its earlier windows. Use the dataset it came from.")
    return context
