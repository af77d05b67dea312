"""The options of dedup."""

import os
import re
from collections.abc import Container, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Annotated, Any

from msgspec import Meta

from silo.derive.job import Derive
from silo.errors import OptionError
from silo.files import hub
from silo.files.finding import find_files
from silo.files.paths import folder_at, location_of, names_in, subfolders
from silo.format.layout import MANIFEST, WORK_FOLDER
from silo.format.opening import is_dataset, read_manifest
from silo.options import Name, Names, option
from silo.phrases import bad_option, flag, listing
from silo.sources.readers import format_by_suffix

Threshold = Annotated[float, Meta(ge=0.1, le=1, description="a number from 0.1 to 1")]
RunLength = Annotated[int, Meta(ge=1, le=256, description="a whole number from 1 to 256")]


def _several(given: Any) -> tuple[Any, ...]:
    return tuple(given) if isinstance(given, list | tuple) else () if given is None else (given,)


def datasets_in(data: Any) -> list[Any]:
    """Gives a dataset itself, or each of those that a job with several outputs has written into a folder."""
    if isinstance(data, Mapping):
        return list(data.values())
    if not isinstance(data, str | os.PathLike) or (folder_at(data) / MANIFEST).exists():
        return [data]
    # An unfinished one counts too, so that it is refused and not passed over.
    inside = [folder for folder in subfolders(folder_at(data)) if {MANIFEST, WORK_FOLDER} & {*names_in(folder)}]
    return inside or [data]


def _with_name(data: Any) -> tuple[str, Any]:
    """Names a dataset after its folder, unless it is given as NAME=DIR."""
    if isinstance(data, str) and (given := re.fullmatch(r"([\w.-]+)=(.+)", data)) and not os.path.exists(data):
        return given[1], given[2]
    path = data if isinstance(data, str | os.PathLike) else getattr(data, "path", None)
    if path is None:
        raise bad_option("data", "datasets or their folders", data)
    return location_of(str(folder_at(path)), os.path.normpath).rpartition("/")[2], data


@dataclass(frozen=True)
class Dedup(Derive):
    """Copy a dataset without its duplicates, or without what leaks from a test set.

    A record goes if an earlier one that stays is similar in every part, and has the same label or answer. Several
    datasets are compared with each other too, and each is written to a folder of its own name inside `out`.
    """

    name = "dedup"
    runner = "silo.derive.dedup.run:dedup"
    example = "prepared -o distinct --threshold 0.8"
    revision = 3
    takes_several = True

    _: KW_ONLY
    threshold: Threshold | None = option(None, "The similarity from which a record goes.", unset="0.8", metavar="T")
    exact: bool = option(False, "Remove only equal records.")
    on: Names = option(
        (), "Compare only this part, such as prompt, and no labels. May be repeated.", metavar="PART", multiple=True
    )
    by: Name | None = option(None, "Compare only this kept field, such as a URL.", metavar="FIELD")
    seen: Any = option(
        (),
        "Also remove what this dataset has, which stays as it is. May be repeated.",
        read=_several,
        metavar="DIR",
        multiple=True,
        takes_paths=True,
    )
    against: Any = option(
        (),
        "Remove instead what quotes this test set: a dataset or a raw file. May be repeated.",
        read=_several,
        metavar="DIR|FILE",
        multiple=True,
        takes_paths=True,
    )
    against_field: Names = option(
        (), "Look only for this field of the test items. May be repeated.", unset="all", metavar="FIELD", multiple=True
    )
    run_length: RunLength | None = option(None, "The words that a leak shares with a test item.", unset="13")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.threshold is not None and self.exact:
            raise OptionError(f"expected {flag('threshold')} or {flag('exact', True)}, got both")
        for name in ("threshold", "on", "by", "seen"):
            if self.against and getattr(self, name):
                raise OptionError(f"{flag('against')} goes by shared words, not by {flag(name)}. Run dedup twice.")
        for name in ("threshold", "on"):
            if self.by and getattr(self, name):
                raise OptionError(f"{flag('by')} compares the field alone, so leave out {flag(name)}")
        if self.against_field and not self.against:
            raise OptionError(f"{flag('against_field')} needs {flag('against')}")
        if self.run_length and (self.exact or not self.against):
            raise OptionError(f"{flag('run_length')} needs {flag('against')}, without {flag('exact', True)}")

    @cached_property
    def datasets(self) -> dict[str, Any]:
        """What it reads, by the name of each one's output. A single dataset has no name."""
        data = self.data if isinstance(self.data, os.PathLike) else getattr(self.data, "parts", self.data)
        if not isinstance(data, Mapping | list | tuple):
            return {"": data}
        named = list(data.items() if isinstance(data, Mapping) else map(_with_name, data))
        names = [name for name, _ in named]
        for name in names:
            if names.count(name) > 1 or not (isinstance(name, str) and re.fullmatch(r"[^./\0][^/\0]*", name)):
                remedy = "Name each, as in web=data/web/prepared, or in Python with a dict."
                raise OptionError(
                    f"dedup: each output needs a folder's name of its own, got {listing(map(str, names))}. {remedy}"
                )
        if not named:
            raise bad_option("data", "one dataset or more", self.data)
        return dict(named)

    def outputs(self) -> dict[str, str]:
        folder = super().outputs()[""]
        return {name: f"{folder}/{name}" if name else folder for name in self.datasets}

    def sources(self) -> list[Any]:
        return [*self.datasets.values(), *self.seen, *self.against]

    def check_sources(self, pending: Container[str]) -> None:
        for data in (*self.datasets.values(), *(each for given in self.seen for each in datasets_in(given))):
            if data not in pending:
                read_manifest(folder_at(data))
        for test_set in self.against:
            if test_set in pending:
                continue
            if is_dataset(test_set):
                read_manifest(folder_at(test_set))
            elif not hub.is_on_hub(test_set):
                find_files(test_set, None, format_by_suffix)
