"""What the jobs that read raw records have in common: how those are read, transformed and filtered."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec

from silo.engine.job import Job
from silo.filters import FILTERS
from silo.filters.user.transform import Function
from silo.options import option
from silo.phrases import KIB, bad_option, parse_size
from silo.slice import Slice
from silo.sources.options import MAX_RECORD_BYTES, MERGE_SPLITS, ReadOptions

if TYPE_CHECKING:
    from silo.filters.base import Filter

Share = Annotated[float, msgspec.Meta(ge=0, le=1, description="a number from 0 to 1")]
Specs = Annotated[Sequence[str], msgspec.Meta(description="a list of filters, each as NAME or NAME:OPTION=VALUE")]
_bad, _cleaning = (partial(option, group=group) for group in ("Bad records", "Cleaning"))
NO_FILTER = "none"
"""The SPEC that says that no filter is wanted."""


@dataclass(frozen=True)
class Intake(ReadOptions, Job):
    """A job whose inputs are files of records."""

    source_name = "inputs"

    inputs: Any
    out: str | os.PathLike[str]
    _: KW_ONLY
    no_header: bool | None = None
    merge_splits: bool = MERGE_SPLITS
    filter: Specs = _cleaning(
        (),
        f"Drop or rewrite records: {', '.join(FILTERS)}. May be repeated. 'silo-prep filters' lists their options.",
        metavar="NAME[:OPTION=VALUE,…]",
        multiple=True,
    )
    transform: Function | str | None = _cleaning(
        None,
        "Takes each record as a dict. Returns a dict, a list of them, or None or a Drop to drop it.",
        metavar="MODULE:FUNCTION",
    )
    transform_version: str | int | None = _cleaning(
        None, "Change it when the transform has changed in a way that silo cannot see.", metavar="V"
    )
    transform_caches: bool = _cleaning(False, "What the transform changes as it runs is only a cache.")
    on_bad: Literal["fail", "skip"] = _bad("fail", "'skip' lists bad records in rejected.jsonl.")
    max_bad_share: Share = _bad(0.01, "Fail all the same above this share.", metavar="SHARE")
    max_record_bytes: int | str = MAX_RECORD_BYTES
    slice: str | None = option(
        None, "Do share I of N, from 0, as one process of a job array.", group="Running", metavar="I/N"
    )
    dry_run: bool = option(False, "Give the plan, and do nothing.", group="Running")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.record_limit < KIB:
            raise bad_option("max_record_bytes", "1K or more", self.max_record_bytes)
        _ = self.filters, self.share

    @property
    def share(self) -> Slice | None:
        return None if self.slice is None else Slice.parse(self.slice)

    @property
    def record_limit(self) -> int:
        return parse_size(self.max_record_bytes, "max_record_bytes")

    @cached_property
    def filters(self) -> "list[Filter]":
        if not (wanted := [spec for spec in self.filter if spec != NO_FILTER]):
            return []
        from silo.filters.specs import parse

        return list(map(parse, wanted))
