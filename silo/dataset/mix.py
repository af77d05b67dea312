"""Several datasets drawn from in fixed proportions, as for multilingual training."""

import math
from collections.abc import Iterator, Mapping
from itertools import chain
from numbers import Real
from typing import Any, Literal

import numpy as np

from silo.arrays import Array
from silo.dataset.checks import check_alike
from silo.dataset.dataset import Dataset, PathName
from silo.dataset.shuffled_records import ShuffledRecords
from silo.dataset.splits import sample
from silo.dataset.view import View
from silo.errors import DatasetError, OptionError
from silo.phrases import bad_option, excerpt, flag, listing

_NOTICED_SHARE = 0.05
_MOST_IN_AN_EPOCH = 10**15


class Mix:
    """Several datasets, from which a `Loader` draws anew in each epoch. Get one from `silo.mix`.

    `len(mix)` is the number of rows in an epoch. Indices, such as a batch's `rows`, number all rows of the first part,
    then all rows of the second, and so on.
    """

    parts: dict[str, Dataset]
    """The datasets, by name."""
    counts: dict[str, int]
    """The rows that an epoch draws from each part."""

    def __init__(
        self,
        parts: dict[str, Dataset],
        counts: dict[str, int],
        has_chosen_size: bool = True,
        goes_by_tokens: bool = False,
    ) -> None:
        self.parts, self.counts, self._has_chosen_size = parts, counts, has_chosen_size
        self._goes_by_tokens = goes_by_tokens
        self._view = View.joined([part._view for part in parts.values()])
        self._joined = Dataset(self._view, {})
        self.labels, self.special_ids = self._joined.labels, self._joined.special_ids

    @property
    def passes(self) -> dict[str, float]:
        """How often an epoch goes through each part. Below 1, it leaves some of the part out."""
        return {name: self.counts[name] / len(part) for name, part in self.parts.items()}

    def __repr__(self) -> str:
        return f"<silo.Mix of {self.counts}>"

    def __len__(self) -> int:
        return sum(self.counts.values())

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self._joined[index]

    def origin(self, index: int) -> tuple[str, int]:
        """Gives the input that a row came from and its record's number there, as `Dataset.origin` does."""
        return self._joined.origin(index)

    def check(self, **expected: Any) -> None:
        """Checks every part, as `Dataset.check` does."""
        for part in self.parts.values():
            part.check(**expected)

    def records(self, *, transform: Any = None) -> Iterator[dict[str, Any]]:
        """Yields the records behind the rows that `to_datasets` gives."""
        return chain.from_iterable([Dataset(view, {}).records(transform=transform) for view in self._an_epoch()])

    def to_datasets(
        self,
        *,
        column: str | None = None,
        eos: bool | None = None,
        cache_dir: PathName | None = None,
        transform: Any = None,
    ) -> Any:
        """Gives the rows of one epoch, part after part, as `Dataset.to_datasets` does."""
        from silo.dataset.to_datasets import to_datasets

        return to_datasets(self._an_epoch(), column, eos, cache_dir, transform)

    def _an_epoch(self) -> list[View]:
        return [view for views in self._passes_of_parts(seed=0) for view in views]

    def _passes_of_parts(self, seed: int) -> list[list[View]]:
        """Gives each part as many times as it is drawn whole, and then a sample of its records."""
        found = []
        for name, part in self.parts.items():
            passes, rest = divmod(self.counts[name], len(part))
            found.append([part._view] * passes)
            if rest:
                records = ShuffledRecords(part._view, seed, False)
                found[-1].append(
                    part._view.where(sample(records, rest / len(part))) if records.count > 1 else part._view
                )
        return found


def mix(
    parts: Mapping[str, Dataset],
    *,
    weights: Mapping[str, float] | None = None,
    alpha: float | None = None,
    rows: int | None = None,
    tokens: int | None = None,
    by: Literal["rows", "tokens"] = "rows",
) -> Mix:
    """Draws from each part in proportion to its weight, or to its size to the power of `alpha`.

    Weights and sizes are of rows, or of tokens with `by="tokens"`.

    An epoch has `rows` rows or about `tokens` tokens, and by default as many rows as all parts together. A part
    repeats a row only when it has given all of its own.
    """
    datasets = list(parts.values()) if isinstance(parts, Mapping) else []
    if not datasets or not all(isinstance(part, Dataset) and len(part) for part in datasets):
        raise OptionError(f"mix: expected a dict from names to datasets that have rows, got {excerpt(parts)}")
    first, *others = (part._view for part in parts.values())
    for other in others:
        check_alike(other, first, is_for_mix=True)
        if other.lacks_answers != first.lacks_answers:
            path = (other if other.lacks_answers else first).stores[0].path
            raise DatasetError(
                f"mix: the questions of {path} have no answers, so they would teach that there are none."
            )
        if not other.schema.has_the_rows_of(first.schema):
            both = f"{other.stores[0].path} and {first.stores[0].path}"
            raise DatasetError(f"mix: {both} have different columns. Prepare one with {flag('like')} the other.")
    if weights is not None and alpha is not None:
        raise OptionError("mix: expected weights or alpha, got both")
    if alpha is not None and not (isinstance(alpha, Real) and 0 <= alpha < math.inf):
        raise bad_option("alpha", "a number of 0 or more", alpha)
    if not isinstance(by, str) or by not in ("rows", "tokens"):
        raise bad_option("by", "rows or tokens", by)
    sizes = {name: max(1, part.summary["tokens"]) if by == "tokens" else len(part) for name, part in parts.items()}
    if weights is None:
        largest = max(sizes.values())
        weights = {name: (size / largest) ** (1 if alpha is None else alpha) for name, size in sizes.items()}
    if not isinstance(weights, Mapping) or set(weights) != set(parts):
        raise OptionError(f"mix: expected a dict with a weight for each of {listing(parts)}, got {excerpt(weights)}")
    if not all(isinstance(each, Real) and 0 <= each < math.inf for each in weights.values()) or not any(
        weights.values()
    ):
        raise OptionError(f"mix: expected weights of 0 or more, not all 0, got {excerpt(weights)}")
    if rows is not None and tokens is not None:
        raise OptionError("mix: expected rows or tokens, got both")
    rows, tokens = (
        int(count) if isinstance(count, float) and count.is_integer() else count for count in (rows, tokens)
    )
    for unit, count in (("rows", rows), ("tokens", tokens)):
        if count is not None and not (hasattr(count, "__index__") and 0 < count < _MOST_IN_AN_EPOCH):
            raise OptionError(f"mix: expected a positive number of {unit} below 10^15, got {excerpt(count)}")
    weights = {name: float(weight / max(weights.values())) for name, weight in weights.items()}
    shares = np.array([weights[name] * (len(parts[name]) / sizes[name]) for name in parts])
    if tokens:
        mean_length = np.average([part.summary["tokens"] / len(part) for part in parts.values()], weights=shares)
        rows = max(1, round(tokens / mean_length))
    counts = _apportion(int(rows or sum(map(len, parts.values()))), shares)
    by_name = dict(zip(parts, counts.tolist(), strict=True))
    for name in (name for name in parts if by == "tokens" and not by_name[name]):
        if weights[name] >= _NOTICED_SHARE * sum(weights.values()):
            raise OptionError(
                f"mix: it draws whole rows, and one of {excerpt(name)} is more than that part's share of an epoch. "
                f"Raise tokens=, or prepare the part with {flag('max_length')} and {flag('overflow', 'window')}."
            )
    return Mix(dict(parts), by_name, has_chosen_size=rows is not None, goes_by_tokens=by == "tokens" or bool(tokens))


def _apportion(total: int, weights: Array) -> Array:
    """Whole numbers that add up to `total`, by largest remainder."""
    shares = np.round(weights / weights.sum() * total, 6)
    counts: Array = shares.astype(np.int64)
    counts[np.argsort(counts - shares, kind="stable")[: total - counts.sum()]] += 1
    return counts
