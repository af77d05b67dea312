"""Does what any request asks, and tells of it in one form."""

import os
import pkgutil
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from silo.derive.requests import Derive, Export, Split
from silo.engine.pool.process import Host
from silo.files.paths import folder_at, location_of
from silo.phrases import counted, size_text
from silo.preparing.request import Request
from silo.preparing.run import as_json, run
from silo.report.account import summary_lines
from silo.report.progress import Reporter
from silo.resources.planner import Plan

Job = Request | Derive
Lines = list[tuple[str, str]]
_DOERS = {"dedup": "dedup.run:dedup", "split": "split.run:split", "save": "subset:save", "export": "export.run:export"}
"""They load NumPy and Arrow, without which preparing starts faster."""


class Outcome(NamedTuple):
    summary: dict[str, Any]
    lines: Lines


def perform(job: Job, reporter: Reporter, host: Host) -> Outcome:
    if isinstance(job, Request):
        if isinstance(prepared := run(job, reporter, host), Plan):
            return Outcome(as_json(prepared), [("plan", prepared.describe())])
        return Outcome(as_json(prepared), [("prepared", str(job.out)), *summary_lines(prepared)])
    result = pkgutil.resolve_name(f"silo.derive.{_DOERS[job.name]}")(job, reporter, host)
    if isinstance(job, Export):
        return Outcome(result, list(_export_lines(result)))
    if isinstance(job, Split):
        lines = [line for name, part in result.items() for line in [(name, f"{job.out}/{name}"), *summary_lines(part)]]
        return Outcome({"parts": {name: as_json(part) for name, part in result.items()}}, lines)
    return Outcome(as_json(result), [("written", str(job.out)), *summary_lines(result)])


def outputs(job: Job) -> dict[str, str]:
    """Where it writes: under the name of each part of a split, and otherwise under no name."""
    out = location_of(str(folder_at(job.out)), os.path.normpath)
    return {name: f"{out}/{name}" for name in job.parts} if isinstance(job, Split) else {"": out}


def variables(job: Job, name: str) -> dict[str, str]:
    """For a command that follows it. Each part of a split adds its own name to `name`."""
    return {"_".join(filter(None, [name, as_variable(part)])): path for part, path in outputs(job).items()}


def as_variable(name: str) -> str:
    return re.sub(r"\W", "_", name).upper()


def _export_lines(summary: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield from (("" if number else "exported", name) for number, name in enumerate(summary["files"]))
    yield "size", size_text(summary["bytes"]) + " (it was up to date)" * summary["reused"]
    yield "rows", f"{summary['rows']:,}"
    if "tokens" in summary:
        yield "tokens", f"{summary['tokens']:,} as {summary['dtype']}, in {counted(summary['documents'], 'document')}"
