"""What `inspect` finds in a folder, which holds a dataset or cleaned text, or in the file of a mix."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from silo.dataset.dataset import open_dataset
from silo.dataset.mixes.mix import Mix
from silo.dataset.mixes.stored import open_data
from silo.errors import DatasetError, OptionError, OutputError
from silo.files.paths import folder_at
from silo.filters.identifiers import KINDS, replaced
from silo.format.opening import read_manifest
from silo.output.own_files import refuse_if_read, write_own
from silo.report import rules
from silo.report.account import summary_lines
from silo.report.inspection import describe, describe_text, description_lines, heading_lines
from silo.report.mixes import describe_mix, mix_lines
from silo.report.terminal import TerminalReporter

Lines = Iterable[tuple[str, str]]
_SHOWN_LINES, _SHOWN_CHARACTERS = 20, 2000


class MixInspection:
    def __init__(self, file: str) -> None:
        mix = open_data(file)
        assert isinstance(mix, Mix)
        self._path, self._mix = folder_at(file), mix

    def described(self, rows: int) -> tuple[dict[str, Any], Lines]:
        description = describe_mix(self._mix)
        return description, mix_lines(description)

    def dropped(self, reason: str, rows: int) -> tuple[dict[str, Any], Lines]:
        raise OptionError(f"{self._path}: a mix drops nothing. Inspect one of its parts.")

    def write_page(self, path: Path, description: dict[str, Any], overwrite: bool) -> None:
        from silo.report.page import mix_page

        refuse_if_read(path, [store.manifest for store in self._mix._view.stores], [str(self._path)])
        write_own(path, [mix_page(self._path, description).encode(errors="backslashreplace")], "charts", overwrite)


class Inspection:
    def __init__(self, folder: str) -> None:
        self._path = folder_at(folder)
        self._manifest = read_manifest(self._path)
        self._data = None if self._manifest.holds_text else open_dataset(folder)

    def described(self, rows: int) -> tuple[dict[str, Any], Lines]:
        if self._data is not None:
            description = describe(self._data, rows)
            return description, description_lines(self._data, description)
        from silo.preparing.records import task_of
        from silo.sources.read import read
        from silo.tasks.base import SettledTask

        description, settled = describe_text(self._manifest), SettledTask(task_of(self._manifest))
        description["first_records"] = list(islice(read(str(self._path)), rows)) if rows else []
        lines = [*heading_lines(description), *summary_lines(self._manifest)]
        for number, record in enumerate(description["first_records"]):
            lines += _text_lines(f"record {number}", settled.text_of(record))
        return description, lines

    def dropped(self, reason: str, rows: int) -> tuple[dict[str, Any], Lines]:
        from silo.preparing.removed import dropped_records

        records = dropped_records(self._path, self._manifest, reason, rows)
        count = self._manifest.summary.dropped[reason]
        lines = [(reason, f"the first {len(records):,} of {count:,}, as they were read")]
        for record in records:
            lines += [("", ""), ("origin", "record {1:,} of {0}".format(*record["origin"]))]
            lines += [("url", record["url"])] if "url" in record else []
            lines += _text_lines("text", record["text"])
        return {"reason": reason, "count": count, "records": records}, lines

    def write_page(self, path: Path, description: dict[str, Any], overwrite: bool) -> None:
        from silo.report.page import page

        view = None if self._data is None else self._data._view
        try:
            refuse_if_read(path, [self._manifest])
            content = page(self._path, self._manifest, description, view, self._examples())
            write_own(path, [content.encode(errors="backslashreplace")], "charts", overwrite)
        except OutputError as error:
            raise OutputError(f"--html {error}") from error

    def _examples(self) -> rules.Texts:
        """Reads the texts that the page shows. It gets passed around, so they lose what `pii` has hidden."""
        from silo.preparing.removed import texts_at

        try:
            origins = rules.example_origins(self._manifest)
            texts = texts_at(self._path, self._manifest, origins) if origins else {}
        except DatasetError as error:
            TerminalReporter(quiet=False).notice(f"the page has no examples. {error}")
            return {}
        kinds = KINDS if any(each.name == "pii" for each in self._manifest.provenance.recipe.filters) else ()
        return {origin: replaced(text[:_SHOWN_CHARACTERS], kinds, Counter()) for origin, text in texts.items()}


def _text_lines(heading: str, text: str) -> Iterator[tuple[str, str]]:
    """Yields the start of a text, line by line."""
    lines = [line for line in text[:_SHOWN_CHARACTERS].split("\n") if line.strip()]
    for number, line in enumerate(lines[:_SHOWN_LINES]):
        yield "" if number else heading, line
    if len(lines) > _SHOWN_LINES or len(text) > _SHOWN_CHARACTERS:
        yield "", f"… ({len(text):,} characters in all; --json has them)"
