"""prepare(): the command line's job from Python."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, overload

from silo import pipeline
from silo.report.progress import Reporter
from silo.report.terminal import TerminalReporter
from silo.request import DEFAULT_BAD_SHARE, DEFAULT_STALL_SECONDS, Request
from silo.run.transform import Transform
from silo.sources.base import DEFAULT_RECORD_BYTES
from silo.tasks.options import Task

if TYPE_CHECKING:
    from silo.load.dataset import Dataset

_Path = str | os.PathLike[str]


@overload
def prepare(
    inputs: Any, out: _Path, task: Task | None = None, *, dry_run: Literal[True], **options: Any
) -> dict[str, Any]: ...
@overload
def prepare(inputs: Any, out: _Path, task: Task | None = None, **options: Any) -> "Dataset": ...
def prepare(  # type: ignore[misc]
    inputs: Any,
    out: _Path,
    task: Task | None = None,
    *,
    tokenizer: object = None,
    special: Mapping[str, str] | None = None,
    like: "_Path | Dataset | None" = None,
    format: str | None = None,
    encoding: str | None = None,
    no_header: bool | None = None,
    quoting: str | None = None,
    delimiter: str | None = None,
    json_key: str | None = None,
    keep: Sequence[str] | None = None,
    transform: Transform | str | None = None,
    transform_version: str | int | None = None,
    on_bad: Literal["fail", "skip"] = "fail",
    max_bad_share: float = DEFAULT_BAD_SHARE,
    max_record_bytes: int | str = DEFAULT_RECORD_BYTES,
    memory: int | str | None = None,
    workers: int | None = None,
    executor: str = "local",
    stall_timeout: float = DEFAULT_STALL_SECONDS,
    dry_run: bool = False,
    overwrite: bool = False,
    quiet: bool = True,
) -> "Dataset | dict[str, Any]":
    """Tokenizes `inputs` into the folder `out`, and opens the result. What is already there is not redone.

    `inputs` is a path, a glob or a list of them; an iterable of str or dict; or a table that exports an Arrow
    stream. The keywords are the command line's options. `quiet=False` shows progress on standard error, and
    `dry_run=True` returns `{"plan": …}` instead of a dataset.
    """
    arguments = dict(locals())
    reporter = Reporter() if arguments.pop("quiet") else TerminalReporter(quiet=False)
    summary = pipeline.run(Request(**arguments), reporter)
    if dry_run:
        return summary
    from silo.load.dataset import open_dataset

    data = open_dataset(out)
    data.summary = summary
    return data
