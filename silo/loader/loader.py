"""The loader: one rank's share of each epoch, and its position in it."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal, NoReturn

from silo.dataset.dataset import Dataset
from silo.dataset.mix import Mix
from silo.dataset.view import View
from silo.errors import DatasetError, OptionError
from silo.loader.batch import Batch
from silo.loader.batcher import Batcher, Overrides, Planned
from silo.loader.blocks import Blocks
from silo.loader.collators.base import BatchOptions, Collator
from silo.loader.collators.choose import choose_collator
from silo.loader.collators.passages import Passages
from silo.loader.epochs import Epoch
from silo.loader.grouped import Steps
from silo.loader.lookahead import looking_ahead
from silo.loader.prefetch import prefetched
from silo.loader.state import STATE_VERSION, Position, State
from silo.options import Count, Positive, checked, without_defaults
from silo.phrases import excerpt, size_text, warn


class Loader:
    """Batches of NumPy arrays, sized by `batch_size` rows, `max_tokens` padded id cells, or both.

    An epoch is one sequence of batches that depends on neither `world_size` nor `accumulate`, except under
    `by_source`. A step is the next `world_size × accumulate` of them. Each pass over the loader is an epoch.
    """

    def __init__(
        self,
        data: Dataset,
        *,
        batch_size: int | None = None,
        max_tokens: int | None = None,
        shuffle: bool | Blocks = True,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        accumulate: int = 1,
        drop_last: bool = False,
        pad_to_multiple_of: int | None = None,
        padding_side: Literal["right", "left"] = "right",
        whole_records: bool = False,
        by_source: bool = False,
        by_length: bool = False,
        collate: Collator | Callable[..., Mapping[str, Any]] | None = None,
        prefetch: bool = True,
    ) -> None:
        if not isinstance(data, Dataset) or not len(data):
            raise OptionError(f"Loader: expected a dataset with rows, from silo.open or silo.mix, got {excerpt(data)}")
        if batch_size is None and max_tokens is None:
            raise OptionError("Loader: expected batch_size or max_tokens")
        self.data, self.drop_last, self._prefetch = data, bool(drop_last), prefetch
        self.accumulate = checked("accumulate", accumulate, Positive)
        self.rank, self.world_size = _ranks(rank, world_size)
        options = BatchOptions(
            collate=choose_collator(collate, data._view),
            batch_size=batch_size,
            max_tokens=max_tokens,
            shuffle=bool(shuffle),
            blocks=shuffle if isinstance(shuffle, Blocks) else None,
            seed=seed,
            pad_to_multiple_of=1 if pad_to_multiple_of is None else pad_to_multiple_of,
            whole_records=bool(whole_records),
            by_source=bool(by_source),
            by_length=bool(by_length),
            drop_last=self.drop_last,
            padding_side=padding_side,
        )
        if options.shuffle and not options.blocks:
            _warn_if_beyond_cache(data._view)
        if isinstance(options.collate, Passages) and options.collate.distinct and self.accumulate > 1:
            warn(
                "in-batch negatives do not accumulate: each batch sees only its own passages. For the effect of a "
                "larger batch use gradient caching, with one large batch and batch.chunks().",
                stacklevel=2,
            )
        self._batcher = Batcher(data, options)
        self._start: Position
        self._begin_epoch(0)

    @property
    def epoch(self) -> int:
        """The number of the current epoch, from 0."""
        return self._epoch_number

    @property
    def steps(self) -> int:
        """The optimizer steps of this epoch."""
        epoch, size, start = self._epoch(), self.world_size * self.accumulate, self._start.step_start
        full, rest = divmod(len(epoch) - start, size)
        if self.drop_last:
            last = epoch.batch(len(epoch) - 1) if full and not rest else None
            return -(-start // size) + full - bool(last and not last.is_full)
        return -(-start // size) + full + bool(rest)

    def __len__(self) -> int:
        """Counts this rank's batches in this epoch."""
        return self.steps * self.accumulate

    def __iter__(self) -> Iterator[Batch]:
        self._start_pass()
        batches = map(self._batcher.make, self._plan())
        return self._deliver(prefetched(batches) if self._prefetch else batches)

    def __getitem__(self, index: object) -> NoReturn:
        raise TypeError(
            "a silo.Loader is iterated over, and has no rows by number. To train with transformers, give the dataset "
            "to silo.transformers.Trainer, or data.to_datasets() to any other trainer."
        )

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in self._settings().items())
        return f"<silo.Loader over {len(self.data):,} rows, in epoch {self.epoch}: {settings}>"

    def _repr_html_(self) -> str:
        from silo.dataset.display import html_table

        return html_table(f"silo.Loader over {self.data!r}", [], {"epoch": self.epoch, **self._settings()}.items())

    def _settings(self) -> dict[str, Any]:
        ranks = {"rank": self.rank, "world_size": self.world_size} if self.world_size > 1 else {}
        own = without_defaults(BatchOptions, vars(self._batcher.options))
        return own | ranks | ({"accumulate": self.accumulate} if self.accumulate > 1 else {})

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_planned_epoch": None}

    def set_epoch(self, epoch: int) -> None:
        """Goes to the start of `epoch`, unless a position in it has been restored."""
        if checked("epoch", epoch, Count) != self._epoch_number:
            self._begin_epoch(int(epoch))
        self._position = self._start

    def state_dict(self) -> dict[str, Any]:
        """Gives the position after the last batch given out, as a little JSON. It is the same on every rank."""
        return self._state_at(self._position)

    def _batches_left(self) -> int:
        """Counts the batches that the next pass gives."""
        steps_before = -(-self._start.step_start // (self.world_size * self.accumulate))
        return len(self) - steps_before * self.accumulate - self._start.within_step

    def _state_after(self, batches: int) -> dict[str, Any]:
        """Gives the state that it would have after so many batches of the next pass."""
        steps, within_step = divmod(self._start.within_step + batches, self.accumulate)
        return self._state_at(Position(self._start.step_start + steps * self.world_size * self.accumulate, within_step))

    def _state_at(self, position: Position) -> dict[str, Any]:
        first, second = self._anchor if self._planned_epoch is None else self._epoch().anchor(position.step_start)
        return State(
            version=STATE_VERSION,
            data=self._data_id(),
            options=self._options(),
            epoch=self.epoch,
            position=position,
            anchor=(first, second),
            world_size=self.world_size,
            accumulate=self.accumulate,
            for_this_epoch=dict(self._overrides),
            earlier_steps=self._earlier_steps if (first, second) == self._anchor else (),
        ).as_json()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes to a saved position. The next pass gives the rest of the saved epoch."""
        saved = State.read(state)
        saved.require_data(self._data_id(), is_view=self.data._view.index is not None)
        overrides = saved.overrides_for(self._options(), type(self._batcher.options.collate))
        if saved.position.within_step and (saved.world_size, saved.accumulate) != (self.world_size, self.accumulate):
            raise DatasetError(
                f"the loader's state was saved inside a step of world_size={saved.world_size}, "
                f"accumulate={saved.accumulate}. To resume with other values, save after a batch with ends_step."
            )
        earlier_steps = saved.steps_before(self._step_size_to_cut)
        self._begin_epoch(saved.epoch, saved.position, saved.anchor, overrides, earlier_steps)

    @property
    def _step_size_to_cut(self) -> int:
        return self.world_size * self.accumulate if self._batcher.options.by_source else 1

    def _begin_epoch(
        self,
        number: int,
        start: Position = Position(),  # noqa: B008
        anchor: tuple[int, int] = (0, 0),
        overrides: Overrides = (),
        earlier_steps: tuple[tuple[int, int], ...] = (),
    ) -> None:
        self._epoch_number, self._anchor = number, anchor
        self._overrides, self._earlier_steps = overrides, earlier_steps
        # Each pass starts at `_start`, so a look at the first batch does not use it up.
        self._start = self._position = start
        self._planned_epoch: Epoch | None = None

    def _epoch(self) -> Epoch:
        if self._planned_epoch is None:
            steps = Steps(self._step_size_to_cut, self._earlier_steps)
            self._planned_epoch = self._batcher.under(self._overrides).epoch(self.epoch, list(self._anchor), steps)
        return self._planned_epoch

    def _start_pass(self) -> None:
        """Begins a pass. A pass whose last batch was taken is finished, even if it was never asked for another."""
        if self._position != self._start and not next(self._plan_from(self._epoch(), self.epoch, self._position), None):
            self._begin_epoch(self._epoch_number + 1)
        may_be_empty = self.drop_last and self._start == Position()
        if may_be_empty and not next(self._plan_from(self._epoch(), self.epoch, self._start), None):
            warn("with drop_last this loader gives no batch: the data does not fill one step.")

    def _plan(self) -> Iterator[Planned]:
        view, blocks = self.data._view, self._batcher.options.blocks or Blocks(at_once=2)
        plan = self._plan_from(self._epoch(), self._epoch_number, self._start)
        if self._prefetch and any(store.cache for store in view.stores):
            return looking_ahead(plan, view, self._epoch().order, blocks.rows_for(view) * blocks.at_once)
        return plan

    def _plan_from(self, epoch: Epoch, epoch_number: int, position: Position) -> Iterator[Planned]:
        size = self.world_size * self.accumulate
        start, given = position.step_start, position.within_step
        overrides = self._overrides
        while step := [selection for number in range(start, start + size) if (selection := epoch.batch(number))]:
            if self.drop_last and (len(step) < size or (not step[-1].is_full and not epoch.batch(start + size))):
                return
            count = self._batcher.under(overrides).target_count
            targets = [count(selection) if len(selection.rows) else 0 for selection in step]
            for turn in range(given, self.accumulate):
                at = turn * self.world_size + self.rank
                is_filler = at >= len(step) or not len(step[at].rows)
                at = targets.index(max(targets)) if is_filler else at
                weight = 0.0 if is_filler or not targets[at] else targets[at] * self.world_size / sum(targets)
                ends_step = turn == self.accumulate - 1
                yield Planned(step[at], epoch_number, start + at, targets[at], is_filler, weight, ends_step, overrides)
            start, given = start + size, 0

    def _deliver(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Yields the batches, and moves the position as the caller gets each, however far ahead they were made."""

        def counted(position: Position, epoch: Epoch, number: int) -> Iterator[Batch]:
            size, remaining, process = self.world_size * self.accumulate, iter(batches), started_in
            while True:
                if process != os.getpid():  # A forked child has none of the threads that were making batches.
                    remaining, process = map(self._batcher.make, self._plan_from(epoch, number, position)), os.getpid()
                if (batch := next(remaining, None)) is None:
                    break
                start, within = position.step_start, position.within_step
                position = Position(start + size) if batch.ends_step else Position(start, within + 1)
                if self._planned_epoch is epoch:
                    self._position = position
                yield batch
            if self._planned_epoch is epoch:
                self._begin_epoch(self._epoch_number + 1)

        started_in = os.getpid()
        return counted(self._start, self._epoch(), self._epoch_number)

    def _data_id(self) -> str:
        draws = f" {self.data.counts}" if isinstance(self.data, Mix) else ""
        return self.data._view.fingerprint + draws

    def _options(self) -> dict[str, Any]:
        options = self._batcher.options
        named = {"collate": options.collate.identity(), "blocks": options.blocks and options.blocks.identity()}
        return vars(options) | named


def _warn_if_beyond_cache(view: View) -> None:
    remote = [(store.size, store.cache.size) for store in view.stores if store.cache]
    remote += [(corpus.stores[0].size, 0) for corpus in view.corpora if corpus.stores[0].cache]
    if remote and (size := sum(size for size, _ in remote)) > remote[0][1]:
        warn(
            f"the data ({size_text(size)}) is larger than its cache ({size_text(remote[0][1])}), so a shuffle over all "
            "of it fetches shards again and again. Pass shuffle=silo.Blocks(), or open it with a larger cache_size."
        )


def _ranks(rank: int | None, world_size: int | None) -> tuple[int, int]:
    launched = os.environ.get("WORLD_SIZE") or os.environ.get("SLURM_STEP_NUM_TASKS") or "1"
    size = 1 if world_size is None else checked("world_size", world_size, Positive)
    is_launched = launched.isdecimal() and int(launched) > 1
    if rank is None and (size > 1 or (is_launched and world_size is None)):
        problem = f"world_size is {size}, but it was given no rank"
        if world_size is None:
            problem = f"{launched} processes were launched, but it was given no rank"
        raise OptionError(
            f"Loader: {problem}, so all would get the same batches. Pass rank= and world_size=, or world_size=1 if "
            "this process is to read all the data."
        )
    own = 0 if rank is None else checked("rank", rank, Count)
    if own >= size:
        raise OptionError(f"Loader: expected a rank below world_size={size}, got {own}")
    return own, size
