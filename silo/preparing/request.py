"""A request to prepare data: the arguments of `prepare`, and the options that every task's command has."""

import os
import pkgutil
from collections.abc import Container, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Annotated, Any, Literal

import msgspec

from silo.engine.job import Job, Outcome
from silo.engine.pool.process import Host
from silo.errors import OptionError
from silo.filters.user.transform import Transform
from silo.format.opening import is_dataset
from silo.options import option
from silo.phrases import KIB, bad_option, flag, parse_size
from silo.report.progress import Reporter
from silo.sources.options import MAX_RECORD_BYTES, MERGE_SPLITS, ReadOptions
from silo.tasks import TASKS
from silo.tasks.base import Task

Share = Annotated[float, msgspec.Meta(ge=0, le=1, description="a number from 0 to 1")]
_basic, _bad = (partial(option, group=group) for group in ("Basics", "Bad records"))


def _roles(given: Any) -> dict[str, str]:
    """Reads the special tokens by role, from a dict or from a shell's ROLE=TOKEN."""
    if isinstance(given, Mapping):
        return dict(given)
    if not (isinstance(given, tuple | list) and all(str(item).partition("=")[2] for item in given)):
        raise bad_option("special", f"roles and tokens, as in {flag('special', {'pad': '<pad>'})}", given)
    return dict(item.split("=", 1) for item in given)


@dataclass(frozen=True)
class Request(ReadOptions, Job):
    """Tokenizes `inputs` into the folder `out`, and opens the result. What is already there is not redone.

    `inputs` is a path, a glob or a list of them; an iterable of str or dict; or a table that exports an Arrow
    stream. With `dry_run=True` the result is `{"plan": …}`, and no dataset.
    """

    runner = "silo.preparing.run:prepare"

    inputs: Any
    out: str | os.PathLike[str]
    task: Task | None = None
    _: KW_ONLY
    tokenizer: object = _basic(None, "A hub name, a tokenizer.json or its folder.", short="-t", metavar="NAME|FILE|DIR")
    revision: str | None = _basic(None, "A branch, tag or commit of the tokenizer's hub repository.", metavar="R")
    special: Mapping[str, str] | None = _basic(
        None, "Name the pad, eos, bos, mask, unk, cls or sep token.", read=_roles, metavar="ROLE=TOKEN", multiple=True
    )
    like: Any = _basic(None, "Take the tokenizer, options and label ids of an earlier run.", metavar="PREPARED_DIR")
    allow_unknown: bool = _basic(False, "Go on though the tokenizer does not know over a fifth of the characters.")
    no_header: bool | None = None
    merge_splits: bool = MERGE_SPLITS
    transform: Transform | str | None = option(
        None,
        "Takes each record as a dict. Returns a dict, a list of them, or None or a Drop to drop it.",
        group="Reading",
        metavar="MODULE:FUNCTION",
    )
    no_transform: bool = option(False, "These records need none, though those of `like` had one.", group="Reading")
    transform_version: str | int | None = option(
        None, "Change it when the transform has changed in a way that silo cannot see.", group="Reading", metavar="V"
    )
    transform_caches: bool = option(False, "What the transform changes as it runs is only a cache.", group="Reading")
    on_bad: Literal["fail", "skip"] = _bad("fail", "'skip' lists bad records in rejected.jsonl.")
    max_bad_share: Share = _bad(0.01, "Fail all the same above this share.", metavar="SHARE")
    max_record_bytes: int | str = MAX_RECORD_BYTES
    dry_run: bool = option(False, "Give the plan, and do nothing.", group="Running")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.task is not None and not (isinstance(self.task, Task) and self.task.name in TASKS):
            raise bad_option("task", "one such as silo.Text()", self.task)
        if self.tokenizer is None and self.like is None:
            raise OptionError(
                f"a tokenizer is needed: pass {flag('tokenizer')} with a hub name, a tokenizer.json or its folder, or "
                f"{flag('like')}"
            )
        if self.transform and self.no_transform:
            raise OptionError(f"expected one of {flag('transform')} and {flag('no_transform', True)}, got both")
        if self.record_limit < KIB:
            raise bad_option("max_record_bytes", "1K or more", self.max_record_bytes)

    def sources(self) -> list[Any]:
        return [self.like] if self.like else []

    def check_sources(self, pending: Container[str]) -> None:
        pkgutil.resolve_name("silo.preparing.run:check_sources")(self, pending)

    def forecast(self, pending: Container[str], reporter: Reporter, host: Host) -> Outcome:
        """Adds the plan, unless that depends on a dataset that is not there yet."""
        places = super().forecast(pending, reporter, host)
        inputs = list(map(str, self.inputs))
        summary = places.summary | {"reads": inputs + places.summary["reads"]}
        lines = [*(("reads", name) for name in inputs), *places.lines]
        if self.like in pending and not is_dataset(self.like):
            return Outcome(summary, lines)
        plan = replace(self, dry_run=True).perform(reporter, host)
        return Outcome(summary | plan.summary, lines + plan.lines)

    @property
    def record_limit(self) -> int:
        return parse_size(self.max_record_bytes, "max_record_bytes")
