"""Several datasets drawn from in fixed proportions, as for multilingual training."""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import pairwise
from numbers import Real
from typing import Any, Literal

import numpy as np

from silo.arrays import Array, offsets_of
from silo.dataset.checks import check_alike
from silo.dataset.dataset import Dataset
from silo.dataset.order import Order, Units, epoch_key
from silo.dataset.view import View
from silo.errors import DatasetError, OptionError
from silo.files.paths import Folder
from silo.phrases import bad_option, excerpt, flag, listing

_NOTICED_SHARE = 0.05
_MOST_IN_AN_EPOCH = 10**15


class Mix(Dataset):
    """Several datasets, from which a `Loader` draws anew in each epoch. Get one from `silo.mix`.

    It has the methods of a `Dataset`. `len(mix)` is the number of rows in an epoch, and `records` and `to_datasets`
    give those of the first. Indices, such as a batch's `rows`, number all rows of the first part, then all rows of the
    second, and so on.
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
        super().__init__(View.joined([part._view for part in parts.values()]), {})
        self.parts, self.counts = parts, counts
        self._has_chosen_size, self._goes_by_tokens = has_chosen_size, goes_by_tokens

    @property
    def passes(self) -> dict[str, float]:
        """How often an epoch goes through each part. Below 1, it leaves some of the part out."""
        return {name: self.counts[name] / max(1, len(part)) for name, part in self.parts.items()}

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The `records`, `rows` and `tokens` of all parts together, and each one's own summary under `parts`."""
        parts = {name: part.summary for name, part in self.parts.items()}
        return {key: sum(own[key] for own in parts.values()) for key in ("records", "rows", "tokens")} | {
            "parts": parts
        }

    @property
    def path(self) -> Folder:
        """A mix has none. Each of its parts has one."""
        raise AttributeError("a mix has no path, but each of its parts has")

    def __repr__(self) -> str:
        return f"<silo.Mix of {self.counts}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Mix, (self.parts, self.counts, self._has_chosen_size, self._goes_by_tokens)

    def __len__(self) -> int:
        return sum(self.counts.values())

    def check(self, **expected: Any) -> None:
        """Checks every part, as `Dataset.check` does."""
        for part in self.parts.values():
            part.check(**expected)

    @property
    def _part_names(self) -> list[str]:
        return list(self.parts)

    @property
    def _units(self) -> Units:
        return Units(offsets_of(list(map(len, self.parts.values()))), list(self.counts.values()))

    def _drawn(self, seed: int) -> list[list[View]]:
        """Gives for each part the views that the first epoch draws: one for each whole pass, and then a sample."""
        units = Units.of_records(self._view, self._units) if self._view.has_windows else self._units
        order, drawn = Order(units, epoch_key(seed, 0), shuffle=True), []
        for number, (part, first_row) in enumerate(zip(self.parts.values(), self._units.part_starts, strict=False)):
            passes, rest = divmod(units.draws[number], max(1, int(np.diff(units.part_starts)[number])))
            drawn.append([part._view] * passes)
            if rest:
                is_drawn = np.zeros(len(part), bool)
                for sample in order.sample_of(number):
                    is_drawn[units.rows_of(sample) - first_row] = True
                drawn[-1].append(part._view.where(is_drawn))
        return drawn

    def _where(self, mask: Array) -> "Mix":
        return self._each_once({name: part._where(mask[start:stop]) for name, part, start, stop in self._ranges()})

    def _at(self, rows: Array) -> "Mix":
        own = {
            name: part._at(rows[(start <= rows) & (rows < stop)] - start) for name, part, start, stop in self._ranges()
        }
        return self._each_once(own)

    def _less(self, mask: Array) -> "Mix":
        """Gives a mix of the rows that are left. Its parts keep their shares, and its epoch shrinks with them."""
        left = self._where(mask)
        weights = {name: self._in_units_of_weight(name, self.counts[name]) for name in left.parts}
        if not (len(left) and any(weights.values())):
            return left
        rows = max(1, round(len(self) * len(left) / len(self._view)))
        smaller = mix(left.parts, weights=weights, rows=rows, by="tokens" if self._goes_by_tokens else "rows")
        return Mix(smaller.parts, smaller.counts, self._has_chosen_size, self._goes_by_tokens)

    def _in_units_of_weight(self, name: str, rows: int) -> float:
        part = self.parts[name]
        return rows * part.summary["tokens"] / len(part) if self._goes_by_tokens and rows else rows

    def _label_counts(self, column: str) -> Array:
        return np.sum([part._label_counts(column) * self.passes[name] for name, part in self.parts.items()], axis=0)

    def _of_one_store(self) -> View:
        remedy = f"Predict for one part at a time, as for mix.parts[{next(iter(self.parts))!r}]."
        raise OptionError(f"predictions follow the records of one dataset, and a mix repeats and omits them. {remedy}")

    def _ranges(self) -> Iterator[tuple[str, Dataset, int, int]]:
        """Yields each part with the indices at which its rows start and stop."""
        for (name, part), (start, stop) in zip(self.parts.items(), pairwise(self._units.part_starts), strict=True):
            yield name, part, start, stop

    @staticmethod
    def _each_once(parts: dict[str, Dataset]) -> "Mix":
        with_rows = {name: part for name, part in parts.items() if len(part)} or dict([next(iter(parts.items()))])
        return Mix(with_rows, {name: len(part) for name, part in with_rows.items()})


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
    if not datasets or not all(type(part) is Dataset and len(part) for part in datasets):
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
    """Divides `total` into whole numbers in proportion to the weights, by largest remainder."""
    shares = np.round(weights / weights.sum() * total, 6)
    counts: Array = shares.astype(np.int64)
    counts[np.argsort(counts - shares, kind="stable")[: total - counts.sum()]] += 1
    return counts
