"""What `clean` makes of each record: the record itself, with all of its fields. It is no command of its own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from silo.lazy import np
from silo.options import Name, option
from silo.output.json_lines import as_line
from silo.phrases import excerpt, flag
from silo.schema import Column, TextPart
from silo.sources.base import BadRecord, Expectation, Lenient, Record
from silo.sources.formats.objects import PLACEHOLDER
from silo.sources.options import RECORD, RecordKind
from silo.tasks.base import Builder, SeparateTexts, SettledTask, Task
from silo.tasks.fields import check_is_text, is_blank, text_field
from silo.tasks.ledger import EMPTY, Dropped, Ledger, Rows

COLUMN = "record"
_UNSUPPORTED = f'{{"{PLACEHOLDER}":'.encode()
_WRITERS = {"jsonl": "JsonLinesWriter", "parquet": "ParquetWriter"}


@dataclass(frozen=True, kw_only=True)
class Cleaning(SeparateTexts, Task):
    """Keeps each record as it is."""

    name = "clean"
    needs_tokenizer = False

    field: Name = option("text", "The text's field.")
    record: RecordKind = RECORD
    to: str = option("jsonl", "The format of the shards.")
    scores: bool = option(False, "Whether records get the filters' measures.")

    @property
    def fields_with_text(self) -> Sequence[str]:
        return [self.field]

    @property
    def takes_documents(self) -> bool:
        return True

    @property
    def keeps_measures(self) -> bool:
        return self.scores

    @property
    def writer(self) -> str:
        return f"silo.output.record_writers:{_WRITERS[self.to]}"

    def expectation(self) -> Expectation:
        shape: Any = "text" if self.field == "text" else "table"
        return Expectation(shape=shape, required=((self.field,),), record=self.record, all_columns=True, keeps_all=True)

    def columns(self, settled: SettledTask) -> list[Column]:
        return [Column(COLUMN, "kept")]

    def parts(self, settled: SettledTask) -> list[TextPart]:
        return []

    def builder(self) -> type[Builder[Any]]:
        return CleaningBuilder


class CleaningBuilder(Builder[Cleaning]):
    bytes_a_byte = 4

    def extract(self, record: Record) -> bytes | Dropped:
        text = text_field(record, self.task.field, "field")
        if is_blank(text):
            return EMPTY
        if type(record) is Lenient:
            check_is_text(text)
        try:
            line = as_line(record)
        except (TypeError, ValueError, RecursionError) as error:
            raise BadRecord(f"expected values that JSON can hold ({error})") from None
        if _UNSUPPORTED in line:
            field = next(name for name, value in record.items() if _UNSUPPORTED in as_line({name: value}))
            remedy = f"Cast the column to text, or remove it in a {flag('transform')}"
            raise BadRecord(f"field {excerpt(field)}: expected values that JSON can hold. {remedy}", fatal=True)
        return line

    def build(self, items: Sequence[Any], ledger: Ledger) -> Iterator[Rows]:
        yield Rows(np.arange(len(items)), {COLUMN: list(items)})
