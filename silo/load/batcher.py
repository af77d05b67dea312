"""From options to epochs, and from a planned batch to its arrays. It knows no position and no rank."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from silo.encode.ragged import Array, offsets_of
from silo.errors import DatasetError, OptionError
from silo.load.batch import Batch
from silo.load.blocks import BlockOrder, Blocks
from silo.load.causal import CausalCollation
from silo.load.collate import Collator
from silo.load.dataset import Dataset
from silo.load.epochs import Epoch, GroupedEpoch, Grouping, PackedEpoch, Selection, SlicedEpoch
from silo.load.mix import Mix
from silo.load.order import Order, Units
from silo.load.randomness import key_of
from silo.phrases import counted, flag
from silo.store.manifest import length_option


@dataclass(frozen=True)
class BatchOptions:
    """All that the sequence of batches depends on, besides the data and the epoch."""

    batch_size: int | None
    max_tokens: int | None
    shuffle: bool
    seed: int
    pad_to_multiple_of: int
    whole_records: bool
    by_source: bool
    collate: Collator
    blocks: Blocks | None = None


class Planned(NamedTuple):
    selection: Selection
    epoch: int
    has_targets: bool
    is_filler: bool
    weight: float
    ends_step: bool


class Batcher:
    def __init__(self, data: Dataset | Mix, options: BatchOptions) -> None:
        self.data, self.options, self._table = data, options, data._table
        table = self._table
        self._collation = options.collate.bind(table, options.pad_to_multiple_of)
        self._packing = (
            self._collation if isinstance(self._collation, CausalCollation) and self._collation.pack else None
        )
        self._targets = self._collation.targets()
        # Data without any label is for inference, and gets no stand-ins.
        self._is_for_training = self._targets is None or bool(self._targets.any())
        parts = list(data.parts.values()) if isinstance(data, Mix) else [data]
        self._part_starts = offsets_of(list(map(len, parts)))
        self._units = Units(self._part_starts, list(data.counts.values()) if isinstance(data, Mix) else [len(data)])
        if self._packing and (options.whole_records or options.by_source):
            raise OptionError(
                "Causal(pack=…) joins and splits rows, so it goes with neither whole_records nor by_source"
            )
        if options.whole_records and table.has_windows:
            self._units = Units.of_records(table.all_records(), self._units)
        self._sequences = self._sequences_per_batch(self._packing.pack or 0) if self._packing else 0
        self._grouping = self._group() if not self._packing and (options.max_tokens or options.by_source) else None

    def __reduce__(self) -> tuple[object, ...]:
        return Batcher, (self.data, self.options)

    def epoch(self, number: int, anchor: list[int]) -> Epoch:
        order = Order(self._units, self._key(number), self.options.shuffle)
        if blocks := self.options.blocks:
            order = BlockOrder(self._units, order.key, blocks.rows_for(self._table), blocks.at_once)
        if self._packing:
            return PackedEpoch(order, self._packing.lengths, self._packing.pack or 0, self._sequences)
        return (
            GroupedEpoch(order, self._grouping, anchor)
            if self._grouping
            else SlicedEpoch(order, self.options.batch_size or 1)
        )

    def target_count(self, selection: Selection) -> int:
        if self._packing and selection.packed:
            return self._packing.packed_targets(selection.rows, *selection.packed)
        return len(selection.rows) if self._targets is None else int(self._targets[selection.rows].sum())

    def make(self, planned: Planned) -> Batch:
        rows, packed = planned.selection.rows, planned.selection.packed
        fetched = self._table.fetch(rows)
        if self._packing and packed:
            batch = Batch(self._packing.collate_packed(fetched, *packed))
        else:
            batch = Batch(self._collation.collate(fetched, self._key(planned.epoch)))
        if not planned.has_targets and self._is_for_training:
            self._collation.add_stand_in_target(batch)
        if isinstance(batch.get("documents"), np.ndarray):
            batch.documents = batch.pop("documents")
        count = 0 if planned.is_filler else len(rows)
        batch.rows, batch.records = rows[:count].copy(), self._table.records(fetched)[:count]
        names = list(self.data.parts) if isinstance(self.data, Mix) else self._table.input_names
        batch.sources = (
            names * count if len(names) == 1 else [names[at] for at in self._sources(batch.rows, batch.records)]
        )
        batch.weight, batch.ends_step, batch.has_targets = planned.weight, planned.ends_step, planned.has_targets
        return batch

    def _key(self, epoch: int) -> int:
        return key_of(self.options.seed, epoch)

    def _sources(self, rows: Array, records: Array) -> Array:
        return (
            self._part_starts.searchsorted(rows, "right") - 1
            if isinstance(self.data, Mix)
            else self._table.inputs_of(records)
        )

    def _sequences_per_batch(self, pack: int) -> int:
        most, size = self.options.max_tokens, self.options.batch_size
        if most and most < pack:
            raise OptionError(f"max_tokens={most} cannot hold one sequence of Causal(pack={pack})")
        return min(size or 2**31, most // pack if most else 2**31)

    def _group(self) -> Grouping:
        options, table, units = self.options, self._table, self._units
        sizes = [units.largest(size) for size in self._collation.sizes()] if options.max_tokens else []
        if options.max_tokens:
            self._refuse_oversized(sizes, options.max_tokens)
        sources = (
            units.largest(self._sources(np.arange(len(table)), table.all_records())) if options.by_source else None
        )
        return Grouping(options.batch_size, options.max_tokens, sizes, self._collation.cells, sources)

    def _refuse_oversized(self, sizes: list[Array], max_tokens: int) -> None:
        count, (most, largest) = 0, (0, 0)
        for start in range(0, len(sizes[0]), 2**18):
            units = np.arange(start, min(len(sizes[0]), start + 2**18))
            cells = self._collation.cells([size[units] for size in sizes]) * self._units.row_counts(units)
            count += int((cells > max_tokens).sum())
            most, largest = max((most, largest), (int(cells.max()), start + int(cells.argmax())))
        if count:
            row = self._table.name_row(int(self._units.rows_of(np.array([largest]))[0]))
            unit, others = ("row", "") if self._units.rows is None else ("record", " with its record's other windows")
            raise DatasetError(
                f"max_tokens={max_tokens} is too little for {counted(count, unit)}, even alone in a batch. The "
                "largest is "
                f"{row}, which takes {most:,} cells{others}. Raise max_tokens, or prepare the data with a smaller "
                f"{flag(length_option(self._table.columns[-1]))} or --max-word-pieces."
            )
