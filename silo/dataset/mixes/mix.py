"""Several datasets drawn from in fixed proportions, as for multilingual training."""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from silo.arrays import Array, offsets_of
from silo.dataset.dataset import Dataset
from silo.dataset.mixes.shares import By, checked_weights, counts_for
from silo.dataset.order import Order, Units, epoch_key
from silo.dataset.view import View
from silo.errors import OptionError
from silo.files.paths import Folder


class Mix(Dataset):
    """Several datasets, from which a `Loader` draws anew in each epoch. Get one from `silo.mix`.

    It has the methods of a `Dataset`. `len(mix)` is the number of rows in an epoch, and `records` and `to_datasets`
    give those of the first. Indices, such as a batch's `rows`, number all rows of the first part, then all rows of the
    second, and so on.
    """

    parts: dict[str, Dataset]
    """The datasets, by name."""
    counts: dict[str, int]
    """The rows that an epoch draws from each part. With phases, a seed other than 0 may draw a few more or fewer."""

    def __init__(
        self,
        parts: dict[str, Dataset],
        counts: dict[str, int],
        has_chosen_size: bool = True,
        goes_by_tokens: bool = False,
    ) -> None:
        self._join(parts, has_chosen_size, goes_by_tokens)
        self.counts = counts

    def _join(self, parts: dict[str, Dataset], has_chosen_size: bool, goes_by_tokens: bool) -> None:
        super().__init__(View.joined([part._view for part in parts.values()]), {})
        self.parts, self._part_starts = parts, offsets_of(list(map(len, parts.values())))
        self._has_chosen_size, self._goes_by_tokens = has_chosen_size, goes_by_tokens

    @property
    def phases(self) -> list[dict[str, Any]]:
        """Each phase's size and `weights`, and as `counts` the rows that it draws from each part. It may be empty."""
        return []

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
        return Units(self._part_starts, list(self.counts.values()))

    def _with_parts(self, parts: dict[str, Dataset]) -> "Mix":
        """Gives a mix that draws in the same way from other parts of the same sizes."""
        return Mix(parts, self.counts, self._has_chosen_size, self._goes_by_tokens)

    def _drawn(self, seed: int) -> list[list[View]]:
        """Gives for each part the views that the first epoch draws: one for each whole pass, and then a sample."""
        units = Units.of_records(self._view, self._units) if self._view.has_windows else self._units
        order, drawn = Order(units, epoch_key(seed, 0), shuffle=True), []
        for number, (part, first_row) in enumerate(zip(self.parts.values(), self._part_starts, strict=False)):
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
        by: By = "tokens" if self._goes_by_tokens else "rows"
        counts = counts_for(left.parts, checked_weights(weights, list(weights), needs_all=True), by, rows, None)
        return Mix(left.parts, counts, self._has_chosen_size, self._goes_by_tokens)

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
        for (name, part), (start, stop) in zip(self.parts.items(), pairwise(self._part_starts), strict=True):
            yield name, part, start, stop

    @staticmethod
    def _each_once(parts: dict[str, Dataset]) -> "Mix":
        with_rows = {name: part for name, part in parts.items() if len(part)} or dict([next(iter(parts.items()))])
        return Mix(with_rows, {name: len(part) for name, part in with_rows.items()})
