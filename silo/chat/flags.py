"""The flags by which a record says that a turn is not to be trained."""

import re
from collections.abc import Collection
from typing import Any

from silo.phrases import excerpt, flag
from silo.sources.base import BadRecord

_TRAINS_IF = {
    **dict.fromkeys(("weight", "loss", "loss_mask", "step_loss_mask", "train", "training", "trainable"), True),
    "masked": False,
}
_ONLY_DESCRIBING = ("toxic", "redacted")
FLAGS = tuple(_TRAINS_IF)
_TRUTHS = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}
_SOUNDS_LIKE_ONE = re.compile(r"(?i)train|loss|mask|weight|learn|ignore|skip|exclude").search
_IS_A_COUNT = re.compile(
    r"(?i)(.*_)?(id|idx|index|turn|round|step|count|number|order|position|rank|score|tokens)"
).fullmatch


def truth_of(value: Any) -> bool | None:
    """Reads yes or no as JSON and tables spell them. Any other value gives None."""
    return _TRUTHS.get(str(value).strip().lower())


def refuse_flagged_record(record: dict[str, Any], kept: Collection[str]) -> None:
    """Refuses a record whose own top-level flag, such as `weight: 0`, may mean that it is not to be trained."""
    for name in record.keys() & _TRAINS_IF.keys():
        if truth_of(record[name]) == (not _TRAINS_IF[name]) and name not in kept:
            problem = f"its {name!r} is {excerpt(record[name])}, which may mean that it is not to be trained"
            raise BadRecord(f"{problem}. Drop it in a {flag('transform')}, or else give the task {flag('keep', name)}")


def take_flags(turn: dict[str, Any]) -> bool:
    """Removes the known flags from a turn or from a part of one, and tells whether they let it be trained."""
    is_trained = True
    for name in [name for name in turn if name in _TRAINS_IF]:
        if (truth := truth_of(value := turn.pop(name))) is None:
            problem = f"expected a turn's {name!r} to be true, false, 1 or 0, got {excerpt(value)}"
            raise BadRecord(f"{problem}. A turn is trained whole or not at all, so round it in a {flag('transform')}")
        is_trained &= truth == _TRAINS_IF[name]
    return is_trained


def refuse_unknown_flags(turn: dict[str, Any], template: str) -> None:
    """Refuses a turn with an unknown key that may keep it out of the loss, unless the template reads that key."""
    for name, value in turn.items():
        is_yes_or_no = str(value).lower() in ("true", "false") or (value in (0, 1) and not _IS_A_COUNT(name))
        if name in _ONLY_DESCRIBING:
            continue
        if (is_yes_or_no or _SOUNDS_LIKE_ONE(name)) and not re.search(rf"[.'\"]{re.escape(name)}\b", template):
            raise BadRecord(
                f"a turn has the unknown flag {excerpt(name)}, which may keep it out of the loss. In a "
                f"{flag('transform')}, rename it to 'train' if it says what is trained, or else remove it"
            )
