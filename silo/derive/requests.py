"""The arguments of dedup, split, save and export."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, MISSING, dataclass
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta

from silo.engine.options import RunOptions
from silo.errors import OptionError
from silo.files.paths import folder_at
from silo.options import Name, Names, option
from silo.phrases import bad_option, flag

Threshold = Annotated[float, Meta(ge=0.1, le=1, description="a number from 0.1 to 1")]
RunLength = Annotated[int, Meta(ge=1, le=256, description="a whole number from 1 to 256")]


@dataclass(frozen=True)
class Derive(RunOptions):
    name: ClassVar[str]
    example: ClassVar[str]
    """Arguments of its command."""
    revision: ClassVar[int] = 1
    """Raise it when the same options on the same data give another result."""

    data: Any
    out: str | os.PathLike[str]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.out, str | os.PathLike) or not os.fspath(self.out):
            raise bad_option("out", "a path", self.out)
        folder_at(self.out)


@dataclass(frozen=True)
class Save(Derive):
    """Writes a view of a dataset to the folder `out`, as a dataset of its own."""

    name = "save"
    revision = 2


def _several(given: Any) -> tuple[Any, ...]:
    return tuple(given) if isinstance(given, list | tuple) else () if given is None else (given,)


@dataclass(frozen=True)
class Dedup(Derive):
    """Copy a dataset without its duplicates, or without what leaks from a test set.

    A record goes if an earlier one that stays is similar in every part, and has the same label or answer.
    """

    name = "dedup"
    example = "prepared -o distinct --threshold 0.8"
    revision = 2

    _: KW_ONLY
    threshold: Threshold | None = option(None, "The similarity from which a record goes.", unset="0.8", metavar="T")
    exact: bool = option(False, "Remove only equal records.")
    on: Names = option(
        (), "Compare only this part, such as prompt, and no labels. May be repeated.", metavar="PART", multiple=True
    )
    by: Name | None = option(None, "Compare only this kept field, such as a URL.", metavar="FIELD")
    against: Any = option(
        (),
        "Remove instead what quotes this test set: a dataset or a raw file. May be repeated.",
        read=_several,
        metavar="DIR|FILE",
        multiple=True,
        whole_variable=True,
    )
    against_field: Names = option(
        (), "Look only for this field of the test items. May be repeated.", unset="all", metavar="FIELD", multiple=True
    )
    run_length: RunLength | None = option(None, "The words that a leak shares with a test item.", unset="13")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.threshold is not None and self.exact:
            raise OptionError(f"expected {flag('threshold')} or {flag('exact', True)}, got both")
        for name in ("threshold", "on", "by"):
            if self.against and getattr(self, name):
                raise OptionError(f"{flag('against')} goes by shared words, not by {flag(name)}. Run dedup twice.")
        for name in ("threshold", "on"):
            if self.by and getattr(self, name):
                raise OptionError(f"{flag('by')} compares the field alone, so leave out {flag(name)}")
        if self.against_field and not self.against:
            raise OptionError(f"{flag('against_field')} needs {flag('against')}")
        if self.run_length and (self.exact or not self.against):
            raise OptionError(f"{flag('run_length')} needs {flag('against')}, without {flag('exact', True)}")


def _shares(given: Any) -> dict[str, float]:
    """From a dict, or from a shell's NAME=SHARE,…"""
    try:
        pairs = given.items() if isinstance(given, Mapping) else [part.split("=") for part in given.split(",")]
        shares = {name.strip(): float(share) for name, share in pairs}
        is_sound = len(shares) == len(pairs) <= 255 and all(re.fullmatch(r"\w[\w.-]*", name) for name in shares)
    except (AttributeError, TypeError, ValueError):
        is_sound = False
    if not (
        is_sound and all(share > 0 for share in shares.values()) and math.isclose(sum(shares.values()), 1, abs_tol=1e-6)
    ):
        raise bad_option("parts", "names with shares that add up to 1, as in train=0.9,dev=0.1", given)
    return shares


@dataclass(frozen=True)
class Split(Derive):
    """Divide a dataset into parts, in which records stay when others are added.

    Records with the same text, context, premise, prompt, query or source stay together, and the largest part loses
    what nearly duplicates a record in another. The parts are folders inside `out`.
    """

    name = "split"
    example = "prepared -o parts --parts train=0.9,dev=0.1"
    revision = 2

    _: KW_ONLY
    parts: Any = option(MISSING, "Each part's name and share.", read=_shares, metavar="NAME=SHARE,…", required=True)
    by: Name | None = option(
        None,
        "Keep the groups of this kept field whole instead. With 'record', keep no groups and drop no leaks.",
        metavar="FIELD|record",
    )
    seed: int = option(0, "Another seed gives another split.")


@dataclass(frozen=True)
class Export(Derive):
    """Write a dataset in a format that another trainer reads.

    For megatron it writes `out` with .bin and with .idx. For parquet, `out` is a folder unless it ends with .parquet.
    """

    name = "export"
    example = "prepared -o corpus --to megatron"
    revision = 2

    _: KW_ONLY
    to: Literal["megatron", "bin", "parquet"] = option(MISSING, "The format.", required=True)
    no_eos: bool = option(False, "Do not end each document with the end-of-text token.")
    no_masks: bool = option(False, "Write chats in a format without masks, so that all their tokens are trained.")
    seed: int = option(0, "Orders the records of a mix, and chooses those of a part that is not written whole.")


COMMANDS: dict[str, type[Derive]] = {kind.name: kind for kind in (Dedup, Split, Export)}
