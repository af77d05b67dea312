"""The loader: one rank's share of each epoch, and its position in it."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NoReturn

import numpy as np

from silo.arrays import Array
from silo.dataset.dataset import Dataset
from silo.dataset.mixes.mix import Mix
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
from silo.loader.plan import Plan
from silo.loader.prefetch import prefetched
from silo.loader.skips import Place, Skips, checked_rows, checked_steps
from silo.loader.state import PHASED, STATE_VERSION, Position, State
from silo.loader.timeline import Leg, Step, Timeline, step_at
from silo.options import Count, Names, Positive, checked, without_defaults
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
        fields: Sequence[str] = (),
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
        self._batcher = Batcher(data, options, checked("fields", fields, Names))
        self._start: Position
        self._skips, self._fills_skipped_steps = Skips(), False
        self._asked_skips: tuple[tuple[set[int], list[range]], ...] = ()
        self._follow(legs=())
        self._begin_epoch(0)

    @property
    def epoch(self) -> int:
        """The number of the current epoch, from 0."""
        return self._epoch_number

    @property
    def steps(self) -> int:
        """The optimizer steps of this epoch."""
        size, start = self._step_size, self._start.step_start
        return self._plan().steps_from(-(-start % size))

    def __len__(self) -> int:
        """Counts this rank's batches in this epoch."""
        return self.steps * self.accumulate

    def __iter__(self) -> Iterator[Batch]:
        self._start_pass()

        def batches_from(position: Position) -> Iterator[Batch]:
            batches = map(self._batcher.make, self._planned_from(position))
            return prefetched(batches) if self._prefetch else batches

        return self._deliver(batches_from)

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
        return vars(self) | {"_planned_epoch": None, "_other_epoch": None}

    def set_epoch(self, epoch: int) -> None:
        """Goes to the start of `epoch`, unless a position in it has been restored."""
        if checked("epoch", epoch, Count) != self._epoch_number:
            self._begin_epoch(int(epoch))
        self._position = self._start

    def state_dict(self) -> dict[str, Any]:
        """Gives the position after the last batch given out, as a little JSON. It is the same on every rank."""
        return self._state_at(self._position)

    def rows_at(self, step: int) -> Array:
        """Gives the rows of an optimizer step on all ranks, without reading any. Steps count from 0, across epochs.

        A step that is skipped keeps its number, and has no rows.
        """
        return np.concatenate([selection.kept for selection in self._step(checked("step", step, Count)).batches])

    def skip(self, rows: Iterable[int] = (), steps: Iterable[int] = ()) -> None:
        """Leaves out these rows in every epoch, and these steps as `rows_at` counts them. Call it on every rank.

        It takes effect with the next step, and all other batches stay as they were.
        """
        asked = checked_rows(rows, len(self.data._view)), checked_steps(steps)
        self._add_skips(*asked)
        self._asked_skips += (asked,)

    def _add_skips(self, rows: set[int], steps: list[range]) -> None:
        ends = [(self._step(own[0]), self._step(own[-1])) for own in steps]
        stretches = [((first.epoch, first.start), (last.epoch, last.start + len(last.batches))) for first, last in ends]
        self._skips = self._skips.plus(rows, stretches, self._next_step(self._position))

    def _next_step(self, position: Position) -> Place:
        """Gives the start of the first step of which no batch has been given out."""
        return self.epoch, position.step_start + self._step_size * bool(position.within_step)

    def _step(self, number: int) -> Step:
        step = self._timeline.find(number, self._epoch_reaching)
        left = [self._skips.applied(own, step.epoch, step.start + at) for at, own in enumerate(step.batches)]
        return step._replace(batches=left)

    def _follow(self, legs: tuple[Leg, ...]) -> None:
        self._legs = legs
        self._timeline = Timeline(legs or [Leg(0, 0, self._step_size)], self.drop_last, self._batcher.has_even_epochs)
        self._other_epoch: tuple[object, Epoch] | None = None

    def _epoch_reaching(self, leg: Leg, number: int, batch: int) -> Epoch:
        """Gives an epoch in which a batch can be looked up. It makes use of what is laid out of the current one."""
        anchor, earlier_steps = (list(leg.anchor), leg.earlier_steps) if number == leg.epoch else ([0, 0], ())
        if number == self.epoch and leg not in self._legs[:-1] and not earlier_steps:
            if (before := self._epoch().anchor_before(batch)) is None:
                return self._epoch()
            anchor = max(anchor, before)
        if self._other_epoch is None or self._other_epoch[0] != (leg, number, anchor):
            batcher = self._batcher.under(self._overrides if number == self.epoch else ())
            steps = Steps(leg.size if batcher.options.by_source else 1, earlier_steps)
            self._other_epoch = (leg, number, anchor), batcher.epoch(number, anchor, steps)
        return self._other_epoch[1]

    def _batches_left(self) -> int:
        """Counts the batches that the next pass gives."""
        return self._plan().steps_from(self._start.step_start) * self.accumulate - self._start.within_step

    def _state_after(self, batches: int) -> dict[str, Any]:
        """Gives the state that it would have after so many batches of the next pass."""
        steps, within_step = divmod(self._start.within_step + batches, self.accumulate)
        return self._state_at(Position(self._start.step_start + steps * self._step_size, within_step))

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
            phases=self._phases_begun(position),
            legs=self._legs,
            skips=self._skips if self._skips != Skips() else None,
        ).as_json()

    def _phases_begun(self, position: Position) -> list[str]:
        phases, (_, end) = self.data._phase_ids, self._next_step(position)
        if self.epoch or not phases:
            return phases
        return phases[: self._epoch().phase_of(end - 1) + 1] if end else []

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
        saved.require_phases(self.data._phase_ids)
        earlier_steps, skips = saved.steps_before(self._step_size_to_cut), saved.skips or Skips()
        is_cut_anew = earlier_steps != saved.earlier_steps
        if is_cut_anew and any(each.stop > (saved.epoch, saved.position.step_start) for each in skips.batches):
            raise DatasetError(
                "the loader's state has steps to skip, and under by_source another size of step has other rows in "
                f"them. Go on with world_size={saved.world_size}, accumulate={saved.accumulate} until they are past."
            )
        self._begin_epoch(saved.epoch, saved.position, saved.anchor, overrides, earlier_steps)
        has_moved = self._go_to_added_phase(saved)
        leg = Leg(self.epoch, self._start.step_start, self._step_size, self._anchor, self._earlier_steps)
        is_new_leg = has_moved or is_cut_anew or saved.step_size != self._step_size
        self._follow(saved.legs_with(leg) if is_new_leg else saved.legs)
        self._skips = skips
        for asked in self._asked_skips:
            self._add_skips(*asked)

    def _go_to_added_phase(self, saved: State) -> bool:
        """Goes to the first phase that the saved run lacked, if that run had come to its end. Tells whether it did."""
        added, (_, end) = len(saved.phases), self._next_step(saved.position)
        if not 0 < added < len(self.data._phase_ids) or (not saved.epoch and self._epoch().phase_of(end - 1) < added):
            return False
        if saved.position.within_step:
            raise DatasetError(
                "the loader's state was saved inside the run's last step. To add a phase, save after a batch with "
                "ends_step."
            )
        if saved.epoch:
            self._begin_epoch(0)
        start = self._epoch().start_of(added)
        pool, first = self._epoch().anchor(start)
        self._begin_epoch(0, Position(start), (pool, first))
        return True

    @property
    def _step_size(self) -> int:
        return self.world_size * self.accumulate

    @property
    def _step_size_to_cut(self) -> int:
        return self._step_size if self._batcher.options.by_source else 1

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
        if self._position != self._start and not next(self._plan().batches(self._position), None):
            self._begin_epoch(self._epoch_number + 1)
        self._position, self._skips = self._start, self._skips.from_place(self._next_step(self._start))
        if self.drop_last and self._start == Position() and not step_at(self._epoch(), 0, self._step_size, True):
            warn("with drop_last this loader gives no batch: the data does not fill one step.")

    def _plan(self) -> Plan:
        ranks = self.rank, self.world_size, self.accumulate
        return Plan(
            self._batcher, self._overrides, self._epoch(), self.epoch, *ranks, self._skips, self._fills_skipped_steps
        )

    def _planned_from(self, position: Position) -> Iterator[Planned]:
        view, blocks = self.data._view, self._batcher.options.blocks or Blocks(at_once=2)
        planned = self._plan().batches(position)
        if self._prefetch and any(store.cache for store in view.stores):
            return looking_ahead(planned, view, self._epoch().order, blocks.rows_for(view) * blocks.at_once)
        return planned

    def _deliver(self, batches_from: Callable[[Position], Iterator[Batch]]) -> Iterator[Batch]:
        """Yields the batches, and moves the position as the caller gets each, however far ahead they were made."""

        def counted(plan: Plan, position: Position, remaining: Iterator[Batch], process: int) -> Iterator[Batch]:
            while True:
                is_current = self._planned_epoch is plan.epoch
                if is_current and self._skips is not plan.skips:
                    plan, remaining = self._plan(), batches_from(position)
                if process != os.getpid():  # A forked child has none of the threads that were making batches.
                    remaining, process = map(self._batcher.make, plan.batches(position)), os.getpid()
                if (batch := next(remaining, None)) is None:
                    break
                start, within = batch._step_start, position.within_step
                position = Position(start + self._step_size) if batch.ends_step else Position(start, within + 1)
                if is_current:
                    self._position = position
                yield batch
            if self._planned_epoch is plan.epoch:
                self._begin_epoch(self._epoch_number + 1)

        return counted(self._plan(), self._start, batches_from(self._start), os.getpid())

    def _data_id(self) -> str:
        if self.data._phase_ids:
            return PHASED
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
