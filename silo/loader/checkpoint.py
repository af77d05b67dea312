"""The loader of a Trainer's run, made again from one of its checkpoints."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from silo.dataset.dataset import Dataset, open_dataset
from silo.dataset.mixes import stored
from silo.errors import DatasetError
from silo.format.mix_file import StoredPart, read_mix_file
from silo.loader.blocks import Blocks
from silo.loader.collators.base import Collator
from silo.loader.collators.choose import collator_named
from silo.loader.loader import Loader
from silo.loader.state import State
from silo.phrases import flag

DATA_FILE = "silo_data.json"
STATE_KEY = "silo_loader"


def note_data(data: Dataset, checkpoint: Path) -> None:
    (checkpoint / DATA_FILE).write_bytes(stored.described(data, None, {}).encoded())


def state_in(checkpoint: Path) -> tuple[State, int]:
    """Gives the loader's state in a checkpoint, and the steps taken."""
    try:
        of_trainer = json.loads((checkpoint / "trainer_state.json").read_bytes())
        return State.read(of_trainer["stateful_callbacks"][STATE_KEY]), int(of_trainer["global_step"])
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise DatasetError(
            f"{checkpoint}: expected a checkpoint of silo's Trainer, such as runs/checkpoint-500, whose "
            "trainer_state.json has the loader's position."
        ) from error


def loader_of(checkpoint: Path, moved: Sequence[str]) -> tuple[Loader, int]:
    """Gives the loader at a checkpoint's position, and the steps taken. `moved` has the new folders of any parts."""
    state, taken = state_in(checkpoint)
    data, options = _data_of(checkpoint, moved), dict(state.options)
    collate: Collator = collator_named(options.pop("collate"))
    if blocks := options.pop("blocks"):
        options["shuffle"] = Blocks(rows=blocks["rows"], at_once=blocks["at_once"])
    ranks: dict[str, Any] = {"rank": 0, "world_size": state.world_size, "accumulate": state.accumulate}
    loader = Loader(data, collate=collate, prefetch=False, **options, **ranks)
    if (checkpoint / DATA_FILE).exists():  # Its digests hold, but the Trainer may have numbered the classes anew.
        state.data, state.phases = loader._data_id(), data._phase_ids[: len(state.phases)]
    state.options = loader._options()
    loader.load_state_dict(state.as_json())
    return loader, taken


def _data_of(checkpoint: Path, moved: Sequence[str]) -> Dataset:
    given = list(map(stored.open_data, moved))
    if not (checkpoint / DATA_FILE).exists():
        if len(given) == 1:
            return given[0]
        raise DatasetError(f"{checkpoint}: has no {DATA_FILE}. Name the dataset or the mix with {flag('data')}.")
    by_digest = {store.manifest.summary.digest: store.path for each in given for store in each._view.stores}

    def opener(part: StoredPart) -> Dataset:
        return open_dataset(str(by_digest.get(part.digest, part.path)))

    try:
        return stored.opened(read_mix_file(checkpoint / DATA_FILE), opener)
    except DatasetError as error:
        raise DatasetError(f"{error} If the data of this run is elsewhere now, name it with {flag('data')}.") from error
