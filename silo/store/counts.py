"""The account of a shard or a dataset: what became of every record and every token."""

from collections.abc import Iterable

import msgspec


class Counts(msgspec.Struct, omit_defaults=True, gc=False):
    records: int = 0
    kept: int = 0
    dropped: dict[str, int] = {}
    rejected: int = 0
    rows: int = 0
    tokens: int = 0
    truncated: int = 0
    """Records that lost tokens to a length limit."""
    tokens_cut: int = 0
    capped_words: int = 0
    tokens_capped: int = 0
    """Pieces that the cap on words removed."""
    windowed: int = 0
    """Records that became several rows."""
    over_model_limit: int = 0
    """Sequences longer than the model takes."""
    passages_cut: int = 0
    """Passages past --max-positives and its like."""
    unknown_labels: int = 0
    ends_with_eos: int = 0
    """Sequences whose own text ends with the end-of-text token. The loader looks for them only in such shards."""

    def drop(self, reason: str, count: int = 1) -> None:
        if count:
            self.dropped[reason] = self.dropped.get(reason, 0) + count

    def add(self, other: "Counts") -> None:
        for name in self.__struct_fields__:
            if name != "dropped":
                setattr(self, name, getattr(self, name) + getattr(other, name))
        for reason, count in other.dropped.items():
            self.drop(reason, count)


def total(parts: Iterable[Counts]) -> Counts:
    result = Counts()
    for part in parts:
        result.add(part)
    result.dropped = dict(sorted(result.dropped.items()))
    return result
