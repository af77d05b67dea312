"""How a transform says why it drops a record."""

from dataclasses import dataclass

from silo.phrases import bad_option

MOST_REASONS = 200
_LONGEST_REASON = 100


@dataclass(frozen=True)
class Drop:
    """Return it from a transform to drop a record. The record is counted under `reason`, and listed with it."""

    reason: str
    """A short name that many records share, such as "spam"."""

    def __post_init__(self) -> None:
        is_text = isinstance(self.reason, str) and self.reason.isprintable()
        if not (is_text and 0 < len(self.reason) <= _LONGEST_REASON):
            raise bad_option("Drop", f"a reason of 1 to {_LONGEST_REASON} printable characters", self.reason)


FILTERED = Drop("filtered")
