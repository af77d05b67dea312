"""What a dataset's columns and ids mean. The manifest stores this, so a reader needs nothing of the task."""

from collections.abc import Sequence
from enum import IntEnum
from itertools import pairwise
from typing import Literal, get_args

import msgspec

NO_LABEL = -100
RECORD_COLUMN = "record_in_shard"
ORIGIN_COLUMN = "record_in_input"
"""Only where a record need not be the one at the same place in the input."""

Role = Literal[
    "ids",
    "id_lists",
    "references",
    "scores",
    "type_ids",
    "mask",
    "label",
    "shares",
    "weight",
    "word_label",
    "word_lengths",
    "words",
    "position",
    "kept",
    "trace",
]
"""References are the numbers of rows in the dataset's corpus. Scores have a number for each passage of a list.

Shares have a probability for each class of a soft label, and a weight says how much a row counts in the loss.

A trace is no part of a row. Most serve to lead predictions back to the text.
"""


class Column(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    role: Role
    tokenizer: int = 0
    """1 for the second one, where there are two."""
    limit: str = "max_length"
    """The option that limits the length of its ids."""
    kind: str | None = None
    """Of a label: class, multi, number or choice. Of a mask of what is trained: targets.

    Of a trace: answers, turns, sides, target, text, record or relevant.
    """
    batch_name: str = ""
    """Its key in a default batch, if that is not its name. Of references: the name of their passages' ids."""

    @property
    def of_passages(self) -> str:
        """The name under which a row has the ids of this column's passages, or "" if it has none."""
        return {"id_lists": self.name, "references": self.batch_name}.get(self.role, "")


def scores_of(passages: str) -> str:
    """Names the column that has a teacher's scores for a list of passages."""
    return passages.removesuffix("_ids") + "_scores"


SIDES = Column("trace_sides", "trace", kind="sides")
"""Where a pair's later text starts in its row. It is stored if no special token shows that."""

TARGET_TEXT = Column("trace_target", "trace", kind="target")
"""A target as its record has it. Its ids may be cut, and may have lost letters or their case."""
WHOLE_TEXT = Column("trace_text", "trace", kind="text")
"""The text that a sentence's words were taken from. Only its first row has it."""
SHARES, WEIGHT = Column("label_shares", "shares"), Column("weight", "weight")
WHOLE_RECORD = Column("trace_record", "trace", kind="record")
"""A record as the task saw it, in JSON. Only its first row has it."""
RELEVANT = Column("trace_relevant", "trace", kind="relevant")
"""A hash of the ids of each passage that is judged relevant to a question, whether it is a positive or not."""


class Turn(IntEnum):
    """What a stretch of a conversation's ids is. A trace of turns has such a number and a length for each stretch."""

    SYSTEM = 0
    """The system prompt, the tools, and all that the template writes itself."""
    PROMPT = 1
    ANSWER = 2
    CALLS = 3
    """Calls of tools, and their results."""
    REPEATED = 4
    """What an earlier row of the same record has already."""


Use = Literal["text", "prompt", "answer", "setting"]
"""How a part counts in the search for leaks.

A text of a test item leaks if it is quoted whole or at length. So does a prompt, unless it is an instruction that very
many items have. An answer leaks only if it is quoted at length, and a setting never does.
"""


class TextPart(msgspec.Struct, frozen=True, omit_defaults=True):
    """One of the texts of a record, such as its question, and where its ids are stored."""

    name: str
    column: str
    use: Use = "text"
    field: str = ""
    """Another name for it: that of the field which it was read from."""
    prefix: str = ""
    """What the task put before it."""
    side: int | None = None
    """Which of two texts it is, if the column has them in the tokenizer's template for pairs."""
    turn: Turn | None = None
    """Which stretches it is, if the column has a conversation."""
    trace: str = ""
    """The column with that conversation's turns, or else one that has the part as text."""


class Schema(msgspec.Struct, frozen=True):
    columns: list[Column]
    collator: str
    """The name of the one that makes its batches by default."""
    parts: list[TextPart] = []
    """What records are compared by. Those that have the same first part stay together in a split."""

    def names(self, *roles: Role) -> list[str]:
        """Names the columns with these roles, or else those that a model may take."""
        wanted = roles or {*get_args(Role)} - {"kept", "trace"}
        return [column.name for column in self.columns if column.role in wanted]

    def __getitem__(self, name: str) -> Column:
        """Gives a column by its name.

        The statistics count all passages under one name, which stands for the last column of ids.
        """
        last = next(column for column in reversed(self.columns) if column.role in ("ids", "id_lists"))
        named = (column for column in self.columns if name in (column.name, column.of_passages))
        return next(named, last)

    @property
    def passage_lists(self) -> list[str]:
        """Names the lists of passages' ids that a row has, whether it stores them or refers to them."""
        return [column.of_passages for column in self.columns if column.of_passages]

    @property
    def with_ids(self) -> list[str]:
        """Names all that a row has of ids, and of lists of them."""
        return self.names("ids") + self.passage_lists

    def mask_of(self, name: str) -> str | None:
        """Gives the column that says which of these ids are trained. It is the one after them."""
        after = (second for first, second in pairwise(self.columns) if first.name == name and second.role == "mask")
        return next((column.name for column in after if column.kind == "targets"), None)

    def traces(self, kind: str) -> list[str]:
        return [column.name for column in self.columns if (column.role, column.kind) == ("trace", kind)]

    @property
    def outside_digest(self) -> list[str]:
        """The traces that say only where a row's parts are or came from. A row is the same with them and without."""
        return [name for kind in ("turns", "sides", "target", "text", "record") for name in self.traces(kind)]

    def parts_named(self, names: Sequence[str]) -> list[TextPart]:
        """Finds parts by their own names, or else by those of their fields."""
        fields = {*names} - {part.name for part in self.parts} - {""}
        return [part for part in self.parts if part.name in names or part.field in fields]

    def has_the_rows_of(self, other: "Schema") -> bool:
        """Tells whether the rows of both have the same columns, apart from kept fields, and make the same batches."""
        ours, theirs = ([each[name] for name in each.names()] for each in (self, other))
        return ours == theirs and self.collator == other.collator

    @property
    def label_kind(self) -> str | None:
        """That of the column `label`, or None if there is no such column."""
        return next((column.kind for column in self.columns if (column.name, column.role) == ("label", "label")), None)


class FramePiece(msgspec.Struct, frozen=True, omit_defaults=True):
    """Either fixed `ids`, or the text numbered `side`."""

    ids: tuple[int, ...] = ()
    side: int | None = None
    type_id: int = 0


class Template(msgspec.Struct, frozen=True):
    pieces: tuple[FramePiece, ...]

    @property
    def added(self) -> int:
        return sum(len(piece.ids) for piece in self.pieces)

    @property
    def prefix(self) -> tuple[int, ...]:
        """The ids before the first text."""
        first = next(at for at, piece in enumerate(self.pieces) if piece.side is not None)
        return tuple(token for piece in self.pieces[:first] for token in piece.ids)

    @property
    def suffix(self) -> tuple[int, ...]:
        """The ids after the last text."""
        last = max(at for at, piece in enumerate(self.pieces) if piece.side is not None)
        return tuple(token for piece in self.pieces[last:] for token in piece.ids)

    @property
    def earlier_side(self) -> int:
        return next(piece.side for piece in self.pieces if piece.side is not None)

    @property
    def has_types(self) -> bool:
        return any(piece.type_id for piece in self.pieces)

    def bare(self) -> "Template":
        """Gives the template without its special tokens."""
        return Template(tuple(piece for piece in self.pieces if piece.side is not None))


class ChatSettings(msgspec.Struct, frozen=True):
    templates: dict[str, str]
    """By name. The usual one is `default`."""
    tokens: dict[str, str]
    """What they know as `bos_token` and the like."""


class TokenizerFacts(msgspec.Struct, frozen=True):
    """What a manifest keeps of a tokenizer."""

    name: str
    sha256: str
    vocab_size: int
    model_max_length: int | None
    special_ids: dict[str, int | None]
    control_ids: list[int]
    """All special tokens, with a role or without."""
    single: Template
    pair: Template
    keeps_end: bool = False
    """Truncation takes from the start."""
    commit: str | None = None
    """Of the hub repository that it came from."""

    @property
    def dtype(self) -> str:
        return "uint16" if self.vocab_size <= 2**16 else "uint32"
