"""What the weights of a mix are shares of, and how many rows of each part they come to."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, Literal

import numpy as np

from silo.arrays import Array, ranges, trained_counts
from silo.dataset.dataset import Dataset
from silo.dataset.shards.reader import Block
from silo.dataset.view import Figure, View, figure_of
from silo.errors import OptionError
from silo.format.manifest import Shard
from silo.phrases import excerpt, flag, listing
from silo.schema import WEIGHT

By = Literal["rows", "tokens", "targets"]
_NOTICED_SHARE = 0.05
_MOST_IN_AN_EPOCH = 10**15


def figure_for(view: View, by: By) -> Figure | None:
    """Gives a function that measures the rows of one part, or None if each counts as one."""
    if by == "rows":
        return None
    return figure_of(view.token_counts()) if by == "tokens" else _targets(view)


def size_of(part: Dataset, by: By) -> int:
    if by == "tokens" or (by == "targets" and _is_all_trained(part._view)):
        return int(part.summary["tokens"])
    figure = figure_for(part._view, by)
    return len(part) if figure is None else sum(int(figure(rows).sum()) for rows in ranges(len(part)))


def _targets(view: View) -> Figure | None:
    """Counts what is trained of each row: a chat's answers, a translation, words, one label, or else all its ids."""
    schema = view.schema
    if masks := [mask for mask in map(schema.mask_of, schema.names("ids")) if mask]:

        def trained(_: Shard, block: Block) -> Array:
            return np.sum([trained_counts(block.ragged(mask)) for mask in masks], axis=0)

        return figure_of(view.measure("trained", trained))
    counted = [column.name for column in schema.columns if column.batch_name == "labels"] + schema.names("word_lengths")
    if counted:
        return figure_of(view.lengths(counted[0]))
    return figure_of(view.token_counts()) if _is_all_trained(view) else None


def _is_all_trained(view: View) -> bool:
    return [name for name in view.columns if name != WEIGHT.name] == ["input_ids"]


def checked_weights(weights: Any, names: list[str], *, needs_all: bool) -> dict[str, float]:
    if not isinstance(weights, Mapping) or set(weights) - set(names) or (needs_all and len(weights) < len(names)):
        some = "each" if needs_all else "any"
        raise OptionError(f"mix: expected a dict with a weight for {some} of {listing(names)}, got {excerpt(weights)}")
    are_numbers = all(isinstance(each, Real) and 0 <= float(each) < math.inf for each in weights.values())
    if not are_numbers or not any(weights.values()):
        raise OptionError(f"mix: expected weights of 0 or more, not all 0, got {excerpt(weights)}")
    return {name: float(weights[name] / max(weights.values())) for name in names if name in weights}


def checked_size(unit: str, given: Any) -> int | None:
    count = int(given) if isinstance(given, float) and given.is_integer() else given
    if count is not None and not (hasattr(count, "__index__") and 0 < count < _MOST_IN_AN_EPOCH):
        raise OptionError(f"mix: expected a positive number of {unit} below 10^15, got {excerpt(count)}")
    return None if count is None else int(count)


def counts_for(
    parts: Mapping[str, Dataset], weights: dict[str, float], by: By, rows: int | None, tokens: int | None
) -> dict[str, int]:
    """Gives the rows that an epoch draws from each part, going by the parts' mean lengths."""
    sizes = {name: max(1, part.summary["tokens"]) if by == "tokens" else len(part) for name, part in parts.items()}
    shares = np.array([weights[name] * (len(parts[name]) / sizes[name]) for name in parts])
    if tokens:
        mean_length = np.average([part.summary["tokens"] / len(part) for part in parts.values()], weights=shares)
        rows = max(1, round(tokens / mean_length))
    counts = dict(zip(parts, _apportion(rows or sum(map(len, parts.values())), shares).tolist(), strict=True))
    if by == "tokens":
        refuse_unmet_shares(weights, counts, "an epoch")
    return counts


def refuse_unmet_shares(
    weights: Mapping[str, float], counts: Mapping[str, int], of_what: str, of_records: bool = False
) -> None:
    for name, weight in weights.items():
        if not counts[name] and weight >= _NOTICED_SHARE * sum(weights.values()):
            unit, remedy = "rows", f"prepare the part with {flag('max_length')} and {flag('overflow', 'window')}"
            if of_records:
                unit, remedy = "records here, with all their windows", f"divide its texts in a {flag('transform')}"
            raise OptionError(
                f"mix: it draws whole {unit}, and one of {excerpt(name)} is more than that part's share of {of_what}. "
                f"Raise {flag('tokens')}, or {remedy}."
            )


def _apportion(total: int, weights: Array) -> Array:
    """Divides `total` into whole numbers in proportion to the weights, by largest remainder."""
    shares = np.round(weights / weights.sum() * total, 6)
    counts: Array = shares.astype(np.int64)
    counts[np.argsort(counts - shares, kind="stable")[: total - counts.sum()]] += 1
    return counts
