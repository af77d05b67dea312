"""From options to epochs, and from a planned batch to its arrays. It knows no position and no rank."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from silo.arrays import Array, ranges
from silo.dataset.dataset import Dataset
from silo.dataset.mixes.passes import as_stored
from silo.dataset.mixes.phased import PhasedMix, Schedule
from silo.dataset.order import Order, Units, epoch_key
from silo.dataset.randomness import permute
from silo.dataset.view import Figure, figure_of
from silo.errors import DatasetError, OptionError
from silo.loader.batch import Batch
from silo.loader.blocks import BlockOrder
from silo.loader.collators.base import BatchOptions, Collation
from silo.loader.epochs import ChainedEpoch, Epoch, Selection, SlicedEpoch
from silo.loader.fields import as_numbers, is_whole_in
from silo.loader.grouped import GroupedEpoch, Grouping, Steps
from silo.loader.lines import Claims
from silo.phrases import bad_option, counted, flag, listing
from silo.schema import WEIGHT

Overrides = tuple[tuple[str, Any], ...]
"""Options of the collator that hold for one epoch, in place of its own."""


class Planned(NamedTuple):
    selection: Selection
    epoch: int
    number: int
    targets: int
    is_filler: bool
    weight: float
    ends_step: bool
    overrides: Overrides
    step_start: int = 0
    is_step_empty: bool = False
    """Whether all rows of its step are skipped."""


class Batcher:
    def __init__(self, data: Dataset, options: BatchOptions, fields: Sequence[str] = ()) -> None:
        self.data, self.options, self._view = data, options, data._view
        view = self._view
        self._collation = options.collate.bind(view, options.pad_to_multiple_of)
        if options.padding_side == "left" and not self._collation.may_pad_left:
            raise OptionError("Loader: padding_side='left' is for padded texts, pairs, chats and passages.")
        self._part_names, self._units = data._part_names, data._units
        self._part_starts = self._units.part_starts
        self._own_epochs = self._collation.own_epochs(options)
        if options.whole_records and view.has_windows:
            self._units = Units.of_records(view, self._units)
        claims = self._collation.claims(repeats_rows=bool((np.diff(self._part_starts) < data._units.draws).any()))
        kinds = self._kinds()
        is_grouped = not self._own_epochs and (options.max_tokens or options.by_length or kinds or claims)
        self._grouping = self._group(kinds, claims) if is_grouped else None
        self.target_count, self.joiner = self._collation.target_count, self._collation.joiner
        self._weights = self._row_weights() if WEIGHT in view.schema.columns else None
        self._fields = self._checked_fields(fields)
        self._schedule = self._schedule_of(data) if isinstance(data, PhasedMix) else None
        self._overridden: dict[Overrides, Batcher] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return Batcher, (self.data, self.options, list(self._fields))

    def under(self, overrides: Overrides) -> "Batcher":
        """Gives the batcher whose collator has these options."""
        if overrides and overrides not in self._overridden:
            collate = replace(self.options.collate, **dict(overrides))
            self._overridden[overrides] = Batcher(self.data, replace(self.options, collate=collate), list(self._fields))
        return self._overridden[overrides] if overrides else self

    @property
    def has_even_epochs(self) -> bool:
        """Whether all epochs are known to have equally many batches."""
        return not (self._own_epochs or self._grouping or self._schedule)

    def epoch(self, number: int, anchor: list[int], steps: Steps) -> Epoch:
        order = self._order(number)
        if self._grouping:
            return GroupedEpoch(order, self._grouping, anchor, steps)
        epoch_of = self._own_epochs or (lambda own, _: SlicedEpoch(own, self.options.batch_size or 1))
        if self._schedule and (self.joiner or not self._own_epochs):  # Pools keep to the phases by themselves.
            return ChainedEpoch(order, lambda phase: epoch_of(phase, anchor), self.options.drop_last)
        return epoch_of(order, anchor)

    def mass_of(self, selection: Selection, targets: int) -> float:
        """Gives what a batch counts for in its step: its targets, each times its row's weight."""
        if self._weights is None:
            return targets
        counts = self._collation.row_targets or np.ones_like
        return float(self._weights[selection.rows].astype(np.float64) @ counts(selection.rows))

    def _row_weights(self) -> Array:
        if self._own_epochs or type(self._collation).target_count is not Collation.target_count:
            remedy = f"Use a collator with a row in each sequence, or prepare the data without {flag('weight')}."
            raise OptionError(f"{type(self.options.collate).__name__} cannot give each row its weight here. {remedy}")
        return self._view.measure("weight", lambda _, block: block.values[WEIGHT.name])

    def _checked_fields(self, fields: Sequence[str]) -> dict[str, bool]:
        """Tells for each field whether its numbers are whole."""
        kept = self._view.schema.names("kept")
        for name in (name for name in fields if name not in kept):
            raise bad_option("fields", f"some of the kept fields ({listing(kept)})", name)
        if fields and self._own_epochs:
            raise OptionError("Loader: fields have a value for each row, so they do not go with packing")
        return {name: is_whole_in(self._view, name) for name in fields}

    def _order(self, epoch: int) -> Order:
        if self._schedule:
            return self._schedule.order(epoch)
        if blocks := self.options.blocks:
            return BlockOrder(self._units, self._key(epoch), blocks.rows_for(self._view), blocks.at_once)
        return Order(self._units, self._key(epoch), self.options.shuffle)

    def _schedule_of(self, mix: PhasedMix) -> Schedule:
        options, views = self.options, [part._view for part in mix.parts.values()]
        if options.shuffle and not options.blocks and self._units.offsets is None:
            return mix._schedule(options.seed)
        arrange = permute if options.shuffle else as_stored
        arrangements = [options.blocks.arrangement(view) if options.blocks else arrange for view in views]
        return Schedule(mix, self._units, options.seed, arrangements)

    def make(self, planned: Planned) -> Batch:
        if planned.overrides:
            return self.under(planned.overrides).make(planned._replace(overrides=()))
        fetched = self._view.fetch(rows := planned.selection.kept)
        batch = Batch(self._collation.arrays(fetched, planned.selection, self._key(planned.epoch), planned.number))
        if not planned.targets and self._is_for_training:
            self._collation.add_stand_in_target(batch)
        if self.options.padding_side == "left":
            self._collation.move_padding_left(batch)
        for name in ("documents", "passages"):
            if isinstance(batch.get(name), np.ndarray):
                setattr(batch, name, batch.pop(name))
        if batch.passages is not None:
            batch.queries = batch.pop("queries", None)
        for name, is_whole in self._fields.items():
            batch[name] = as_numbers(self._view, rows, name, fetched.kept(name), is_whole)
        if self._weights is not None:
            batch.row_weights = self._weights[rows]
        count = 0 if planned.is_filler else len(rows)
        batch._made_of, batch._step_start, batch._is_step_empty = rows, planned.step_start, planned.is_step_empty
        batch.rows, batch.records = rows[:count].copy(), fetched.records()[:count]
        if self._part_names:
            batch.sources = [self._part_names[part] for part in self._parts_of(batch.rows).tolist()]
        else:
            store = self._view.stores[0]
            needs_origins = not store.is_numbered_as_input and len(store.manifest.provenance.inputs) > 1
            batch.sources = store.sources_of(fetched.origins()[:count] if needs_origins else batch.records)
        batch.weight, batch.ends_step = planned.weight, planned.ends_step
        batch.targets, batch.has_targets = planned.targets, planned.targets > 0
        return batch

    @cached_property
    def _is_for_training(self) -> bool:
        """Whether any row has a target. Data without any label is for inference, and its batches get no stand-in."""
        targets = self._collation.row_targets
        return targets is None or any(targets(rows).any() for rows in ranges(len(self._view)))

    def _key(self, epoch: int) -> int:
        return epoch_key(self.options.seed, epoch)

    def _parts_of(self, rows: Array) -> Array:
        return self._part_starts.searchsorted(rows, "right") - 1

    def _source_of_rows(self) -> Figure:
        if self._part_names:
            return self._parts_of
        inputs_of = self._view.stores[0].inputs_of
        return figure_of(self._view.measure("input", lambda _, block: inputs_of(block.origins())))

    def _kinds(self) -> Figure | None:
        """Gives a function that numbers rows so that those of a batch have one number, or None if any may meet."""
        sources, own = self._source_of_rows() if self.options.by_source else None, self._collation.kinds()
        return (lambda rows: sources(rows) << 20 | own(rows)) if sources and own else sources or own

    def _group(self, kinds: Figure | None, claims: Claims | None) -> Grouping:
        options, units = self.options, self._units
        is_measured = options.max_tokens or options.by_length
        sizes = [units.largest(size) for size in self._collation.sizes()] if is_measured else []
        if options.max_tokens:
            self._refuse_oversized(sizes, options.max_tokens)
        return Grouping(
            batch_size=options.batch_size,
            max_tokens=options.max_tokens,
            sizes=sizes,
            cells=self._collation.cells,
            sources=kinds and units.largest(kinds),
            claims=claims,
            drop_last=options.drop_last,
            by_length=options.by_length,
        )

    def _refuse_oversized(self, sizes: list[Figure], max_tokens: int) -> None:
        count, (most, largest) = 0, (0, 0)
        for units in ranges(int(self._units.part_starts[-1])):
            cells = self._collation.cells([size(units) for size in sizes]) * self._units.row_counts(units)
            count += int((cells > max_tokens).sum())
            most, largest = max((most, largest), (int(cells.max()), int(units[cells.argmax()])))
        if count:
            row = self._view.name_row(int(self._units.rows_of(np.array([largest]))[0]))
            unit, others = (
                ("row", "") if self._units.offsets is None else ("record", " with its record's other windows")
            )
            raise DatasetError(
                f"max_tokens={max_tokens} is too little for {counted(count, unit)}, even alone in a batch. The largest "
                f"is {row}, which takes {most:,} cells{others}. Raise max_tokens, or prepare the data with a smaller "
                f"{flag(self._view.schema[self._view.columns[-1]].limit)} or {flag('max_word_pieces')}."
            )
