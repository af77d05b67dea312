"""A loader's saved state, and whether another loader can go on from it."""

from collections.abc import Mapping
from itertools import zip_longest
from typing import Any

import msgspec

from silo.errors import DatasetError
from silo.format import upgrade
from silo.loader.batcher import Overrides
from silo.loader.skips import Skips
from silo.loader.timeline import Leg
from silo.phrases import excerpt

STATE_VERSION = 3
PHASED = "phases"
"""It stands for the data of a mix that has phases, since each of those has a hash of its own."""


class Position(msgspec.Struct, frozen=True):
    step_start: int = 0
    """The number, in the epoch's one sequence, of the current step's first batch."""
    within_step: int = 0
    """How many of this rank's batches of that step were given out."""


class State(msgspec.Struct, omit_defaults=True):
    version: int
    data: str
    options: dict[str, Any]
    """All the options of the batches, resolved, so that the state does not depend on any default."""
    epoch: int
    position: Position
    anchor: tuple[int, int]
    world_size: int
    accumulate: int
    for_this_epoch: dict[str, bool | int | float | str | None] = {}
    """The collator's options that the epoch began with, where those were the defaults of an earlier release."""
    earlier_steps: tuple[tuple[int, int], ...] = ()
    """The step size and the number of batches taken, for each earlier run in the anchor's pool. See `Steps.earlier`."""
    phases: list[str] = []
    """A hash of each phase of a mix that has begun."""
    legs: tuple[Leg, ...] = ()
    """The run's stretches, if it has gone on with another size of step or with added phases."""
    skips: Skips | None = None

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> "State":
        """Reads what `as_json` gave, in this release or an earlier one."""
        if isinstance(given, Mapping) and given.get("version", 1) not in range(1, STATE_VERSION + 1):
            problem = f"the loader's state has version {excerpt(given['version'])}"
            raise DatasetError(f"{problem}; this silo reads 1 to {STATE_VERSION}. Upgrade silo-prep.")
        try:
            state = msgspec.convert(given, cls)
            state.options = upgrade.loader_options(state.options)
        except (ValueError, SyntaxError) as error:
            raise DatasetError(f"expected a state from Loader.state_dict ({error})") from error
        return state

    def as_json(self) -> dict[str, Any]:
        return msgspec.json.decode(msgspec.json.encode(self))

    def require_data(self, data_id: str, is_view: bool) -> None:
        if self.data != data_id:
            remedy = "Open the same dataset, or start anew." + (upgrade.view_remedy(self.version) if is_view else "")
            if PHASED in (self.data, data_id):
                remedy = "Only a run that began with phases can go on with others. Open the same data, or start anew."
            raise DatasetError(f"the loader's state was saved on other data. {remedy}")

    def require_phases(self, phases: list[str]) -> None:
        """Refuses a mix that has changed a phase which had begun."""
        for number, (saved, own) in enumerate(zip_longest(self.phases, phases[: len(self.phases)]), 1):
            if saved != own:
                raise DatasetError(
                    f"the loader's state was saved after phase {number} had begun, and this mix has another. Keep "
                    "that phase's size, weights and parts, and put new parts after the others."
                )
        if self.epoch and len(phases) > len(self.phases) and (self.epoch, self.position) != (1, Position()):
            raise DatasetError("the loader's state was saved in a later epoch, so no phase can be added to the first.")

    @property
    def step_size(self) -> int:
        return self.world_size * self.accumulate

    def legs_with(self, leg: Leg) -> tuple[Leg, ...]:
        """Gives the run's stretches if it goes on with `leg`."""
        earlier = self.legs or (Leg(0, 0, self.step_size),)
        return (*(each for each in earlier if (each.epoch, each.start) < (leg.epoch, leg.start)), leg)

    def steps_before(self, size: int) -> tuple[tuple[int, int], ...]:
        """Gives the `earlier_steps` for a loader that resumes this state and cuts `size` batches together.

        A step that was begun stays as it is.
        """
        step = self.step_size
        own_size = step if self.options["by_source"] and upgrade.cuts_whole_steps(self.version) else 1
        if size == own_size:
            return self.earlier_steps
        end = self.position.step_start + step * bool(self.position.within_step)
        taken = end - self.anchor[1] - sum(count for _, count in self.earlier_steps)
        return (*self.earlier_steps, (own_size, taken))

    def overrides_for(self, options: dict[str, Any], collator: type) -> Overrides:
        """Refuses a loader with other `options`, unless only a default has changed since the state was saved.

        Returns the former values of those defaults, under which the saved epoch is to be finished.
        """
        saved, own = self.options.get("collate") or {}, options["collate"]
        outdated = {
            name: former
            for name, former in upgrade.former_defaults(self.version, own["name"]).items()
            if saved.get(name) == former and own[name] != former and own[name] == getattr(collator, name)
        }
        for name, now in (options | {"collate": own | outdated}).items():
            if (was := self.options.get(name)) != now:
                shown = f"{name}={_shown(was)}, but this loader has {_shown(options[name])}"
                raise DatasetError(f"the loader's state was saved with {shown}.")
        if unknown := self.for_this_epoch.keys() - (own.keys() - {"name"}):
            raise DatasetError(f"expected a state from Loader.state_dict, got the option {excerpt(min(unknown))}")
        return tuple((self.for_this_epoch | outdated).items())


def _shown(value: Any) -> str:
    """Spells a collator or a shuffle as the call that makes it."""
    if not isinstance(value, dict):
        return str(value)
    arguments = ", ".join(f"{name}={each!r}" for name, each in value.items() if name != "name")
    return f"{value.get('name')}({arguments})"
