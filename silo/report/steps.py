"""What `batch` tells of one step of a run: the text and the origin of each row, with the most repetitive first."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from silo.arrays import Array
from silo.dataset.mixes.mix import Mix
from silo.loader.loader import Loader
from silo.phrases import NO_LIMIT, counted

_RUN = 4
_CHARACTERS_SHOWN = 300


def describe_step(loader: Loader, step: int, taken: int) -> dict[str, Any]:
    """Describes a step that is counted from 1, as a Trainer's log counts them. The checkpoint has `taken` so many."""
    found, data = loader._step(step - 1), loader.data
    names = data._part_names if isinstance(data, Mix) else []
    rows: list[dict[str, Any]] = []
    for row, start, stop in _stretches(loader, found.batches):
        values = data[row]
        texts = {name: values[name] for name in data._view.schema.names("ids")}
        texts = {name: ids[start:stop] for name, ids in texts.items()}
        if not any(map(len, texts.values())):
            continue  # The step has only the end-of-text token after this row.
        part = {"part": names[int(data._view.store_numbers(np.array([row]))[0])]} if names else {}
        rows.append(
            {"row": row, "origin": list(data.origin(row))}
            | part
            | {"start": start, "tokens": sum(map(len, texts.values()))}
            | {"repetition": round(max(map(repetition, texts.values())), 3)}
            | {"text": "\n".join(data.decode(ids, name) for name, ids in texts.items())}
        )
    rows.sort(key=lambda row: -row["repetition"] * np.log1p(row["tokens"]))
    return {"step": step, "epoch": found.epoch, "is_taken": step <= taken, "rows": rows}


def _stretches(loader: Loader, batches: list[Any]) -> Iterator[tuple[int, int, int]]:
    """Yields each row of some batches, with the start and the end of the ids that they have of it."""
    for selection in (selection for selection in batches if len(selection.kept)):
        if joiner := loader._batcher.joiner:
            pieces = joiner.pieces(selection)
            yield from zip(pieces.rows.tolist(), pieces.starts.tolist(), pieces.stops.tolist(), strict=True)
        else:
            yield from ((row, 0, NO_LIMIT) for row in selection.kept.tolist())


def repetition(ids: Array) -> float:
    """Gives the share of a text's runs of four ids that have come in it before."""
    if len(ids) < _RUN:
        return 0.0
    runs = np.lib.stride_tricks.sliding_window_view(ids, _RUN)
    return 1 - len(np.unique(runs, axis=0)) / len(runs)


def step_lines(description: dict[str, Any], most: int) -> Iterator[tuple[str, str]]:
    rows = description["rows"]
    content = f"{counted(len(rows), 'row')} with {sum(row['tokens'] for row in rows):,} tokens" if rows else "skipped"
    yield f"step {description['step']}", f"{content}, in epoch {description['epoch']}"
    if not description["is_taken"]:
        yield "", "this checkpoint comes before that step, so these are the rows that the run would go on with"
    for row in rows[:most]:
        part = f" ({row['part']})" if "part" in row else ""
        stretch = f"{row['tokens']:,} tokens" + (f" from {row['start']:,} on" if row["start"] else "")
        origin = "record {1:,} of {0}".format(*row["origin"])
        yield f"row {row['row']}", f"{origin}{part}: {stretch}, {row['repetition']:.0%} repeated"
        yield "", row["text"][:_CHARACTERS_SHOWN] + "…" * (len(row["text"]) > _CHARACTERS_SHOWN)
    if len(rows) > most:
        yield "", f"and {counted(len(rows) - most, 'more row')}; --rows N shows more, and --json all"
