"""The account of a shard or a dataset: what became of every record and every token."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

DROP_REASONS = {
    "empty": "A text is empty, or has no tokens.",
    "filtered": "The transform returned None or an empty list. With `Drop` it gives a reason of its own.",
    "too_long": "It is over the limit on length, and was not to be cut.",
    "too_short": "It is below `min_length`.",
    "no_label": "It has no label.",
    "no_positive": "A question has no positive passage.",
    "no_target": "A conversation has no answer to train, or only empty ones.",
    "identical": "The two sides of a preference are equal.",
    "ratio": "One side has over `max_ratio` times the pieces of the other.",
    "answer_not_found": "None of a question's answers is in its context.",
    "duplicate": "`dedup` found an earlier record like it.",
    "leaked": "`dedup` found a test item in it, or `split` found a record like it in another part.",
    "http_error": "A crawl's response has another status than 200.",
    "not_html": "A crawl's response is neither a web page nor plain text.",
    "unreadable_page": "A crawl's response cannot be decoded, or is too large or too deeply nested.",
}
BY_NAME = ("dropped", "removed", "rewritten", "unjudged")
"""The counts that are a dict of counts."""


class Counts(msgspec.Struct, gc=False, omit_defaults=True):
    records: int = 0
    """All of them: those that were kept, dropped or rejected."""
    kept: int = 0
    """Records that became rows."""
    dropped: dict[str, int] = {}
    """For each reason, the records that were left out for it."""
    removed: dict[str, int] = {}
    """Those among them that a filter or the transform dropped, by reason. They are listed in `removed.jsonl`."""
    rewritten: dict[str, int] = {}
    """For each kind of change that the filters make to a text, how often they made it."""
    unjudged: dict[str, int] = {}
    """For each language that the rules of quality have no thresholds for, the records that they let pass."""
    rejected: int = 0
    """Bad records that were skipped."""
    rows: int = 0
    """More than `kept` if there are windows."""
    tokens: int = 0
    """The ids that are stored, in all columns."""
    truncated: int = 0
    """Records that lost tokens to a length limit."""
    tokens_cut: int = 0
    """The tokens that those records lost."""
    capped_words: int = 0
    """Words that had more pieces than the cap."""
    tokens_capped: int = 0
    """Pieces that the cap on words removed."""
    windowed: int = 0
    """Records that became several rows."""
    over_model_limit: int = 0
    """Sequences longer than the model takes."""
    passages_cut: int = 0
    """Passages past --max-positives and its like."""
    passages_named: int = 0
    """How often a passage was named by its id."""
    passages_missing: int = 0
    """How often that id was not in the corpus."""
    passages_unscored: int = 0
    """Passages that lack a teacher's score, where others have one."""
    queries_judged: int = 0
    """Questions that the file of judgments names."""
    unknown_labels: int = 0
    """Labels that were not listed or inherited, and were stored as -100."""
    whole_labels: int = 0
    """Labels that are stored as numbers, and are whole."""
    fractional_labels: int = 0
    """The other labels that are stored as numbers."""
    trained_tokens: int = 0
    """Tokens that a chat's mask marks."""
    special_in_messages: int = 0
    """Records in which a text or a message itself spells a special token."""
    starts_with_special: int = 0
    """Those of them in which it starts with one."""
    parts_left_out: int = 0
    """Records from which `leave_out` took something."""
    records_added: int = 0
    """Records that a transform made beyond one for each record of the input. `records` includes them."""
    unanswerable: int = 0
    """Questions whose list of answers is empty."""
    spans_moved: int = 0
    """Answers and labelled spans whose text stood elsewhere than their offsets said."""
    spans_dropped: int = 0
    """Answers and labelled spans whose text stood nowhere, or that overlapped another."""
    spans_inside_words: int = 0
    """Labelled spans that start or end inside a word."""
    ends_with_eos: int = 0
    """Sequences whose own text ends with the end-of-text token. The loader looks for them only in such shards."""
    untagged: int = 0
    """Records that were stored though they lack a field of labels or answers."""
    marked_impossible: int = 0
    """Questions that say so themselves."""

    @classmethod
    def total(cls, parts: Iterable["Counts"]) -> "Counts":
        total = cls()
        for part in parts:
            total.add(part)
        return total

    @property
    def input_records(self) -> int:
        return self.records - self.records_added

    @property
    def has_unanswerable(self) -> bool:
        """A test file may give every question an empty list."""
        return bool(self.marked_impossible) or 0 < self.unanswerable < self.kept - self.untagged

    def drop(self, reason: str, count: int = 1) -> None:
        if count:
            self.dropped[reason] = self.dropped.get(reason, 0) + count

    def add(self, other: "Counts") -> None:
        for name in Counts.__struct_fields__:
            if name in BY_NAME:
                self.add_to(getattr(self, name), getattr(other, name))
            else:
                setattr(self, name, getattr(self, name) + getattr(other, name))

    @staticmethod
    def add_to(total: dict[str, int], counts: Mapping[str, int]) -> None:
        for name, count in counts.items():
            if count:
                total[name] = total.get(name, 0) + count


class Summary(Counts, kw_only=True, omit_defaults=False):
    """The account of a whole run. `--json` and `Dataset.summary` give it as a dict."""

    digest: str
    """A hash of all rows in their order."""
    shards: int
    """The number of Arrow files."""
    shards_reused: int
    """Shards that an earlier run had written."""
    retries: int
    """How often work was done again, because a worker died or stalled."""
    encoder: str
    """`kernel` or `tokenizers`."""
    plan: dict[str, Any]
    """The limits that silo saw, and the workers and sizes that it chose."""
    encoder_reason: str | None = None
    """Why the kernel was not used."""
    statistics: dict[str, Any] | None = None
    """Figures on lengths, words and odd tokens, for display."""
    different_labels: int = 0
    """Records that `dedup` kept though they equal an earlier one, as their label or answer differs."""
    queries_missing: int = 0
    """Questions that the file of judgments names, and that are not among the records."""
    test_items: int = 0
    """The items of the test sets that `dedup` was run against."""
    test_items_too_short: int = 0
    """Those of them that were too short to look for inside a record. Only their equals were removed."""

    @classmethod
    def of(cls, parts: Iterable[Counts], **run: Any) -> "Summary":
        total = Counts.total(parts)
        for name in BY_NAME:
            setattr(total, name, dict(sorted(getattr(total, name).items())))
        return cls(**{name: getattr(total, name) for name in Counts.__struct_fields__}, **run)


def missed_by_reason(counts: Counts) -> dict[str, int]:
    """Counts the dropped records that a score must cover: not those that the user removed, or that have no label."""
    return {reason: count for reason, count in dropped_by_silo(counts).items() if reason != "no_label"}


def dropped_by_silo(counts: Counts) -> dict[str, int]:
    """Counts the dropped records without those that filters removed, whose reasons may have the same names."""
    own = {reason: count - counts.removed.get(reason, 0) for reason, count in counts.dropped.items()}
    return {reason: count for reason, count in own.items() if count and reason != "filtered"}
