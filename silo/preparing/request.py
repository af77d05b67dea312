"""A request to prepare data: the arguments of `prepare`, and the options that every task's command has."""

import pkgutil
from collections.abc import Container, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any

from silo.engine.job import Outcome
from silo.engine.pool.process import Host
from silo.errors import OptionError
from silo.files.paths import path_at
from silo.options import option
from silo.phrases import bad_option, flag
from silo.preparing.intake import Intake
from silo.report.progress import Reporter
from silo.tasks import TASKS
from silo.tasks.base import Task

_basic = partial(option, group="Basics")


def _roles(given: Any) -> dict[str, str]:
    """Reads the special tokens by role, from a dict or from a shell's ROLE=TOKEN."""
    if isinstance(given, Mapping):
        return dict(given)
    if not (isinstance(given, tuple | list) and all(str(item).partition("=")[2] for item in given)):
        raise bad_option("special", f"roles and tokens, as in {flag('special', {'pad': '<pad>'})}", given)
    return dict(item.split("=", 1) for item in given)


@dataclass(frozen=True)
class Request(Intake):
    """Tokenizes `inputs` into the folder `out`, and opens the result. What is already there is not redone.

    `inputs` is a path, a glob or a list of them; an iterable of str or dict; or a table that exports an Arrow
    stream. With `dry_run=True` the result is `{"plan": …}`, and with `slice=` it is a summary.
    """

    runner = "silo.preparing.run:prepare"

    task: Task | None = None
    _: KW_ONLY
    tokenizer: object = _basic(None, "A hub name, a tokenizer.json or its folder.", short="-t", metavar="NAME|FILE|DIR")
    revision: str | None = _basic(None, "A branch, tag or commit of the tokenizer's hub repository.", metavar="R")
    special: Mapping[str, str] | None = _basic(
        None, "Name the pad, eos, bos, mask, unk, cls or sep token.", read=_roles, metavar="ROLE=TOKEN", multiple=True
    )
    like: Any = _basic(None, "Take the tokenizer, options and label ids of an earlier run.", metavar="PREPARED_DIR")
    allow_unknown: bool = _basic(False, "Go on though the tokenizer does not know over a fifth of the characters.")
    no_transform: bool = option(False, "These records need none, though those of `like` had one.", group="Cleaning")

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.task, Task) and not self.task.needs_tokenizer:
            return
        if self.task is not None and not (isinstance(self.task, Task) and self.task.name in TASKS):
            raise bad_option("task", "one such as silo.Text()", self.task)
        if self.tokenizer is None and self.like is None:
            raise OptionError(
                f"a tokenizer is needed: pass {flag('tokenizer')} with a hub name, a tokenizer.json or its folder, or "
                f"{flag('like')}"
            )
        if self.transform and self.no_transform:
            raise OptionError(f"expected one of {flag('transform')} and {flag('no_transform', True)}, got both")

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
        if any(source in pending and not path_at(source).exists() for source in (self.like, *inputs)):
            return Outcome(summary, lines)
        plan = replace(self, dry_run=True).perform(reporter, host)
        return Outcome(summary | plan.summary, lines + plan.lines)
