"""The filter that replaces personal identifiers."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from silo.filters.base import Filter
from silo.filters.compiled import native
from silo.filters.identifiers import KINDS, replaced
from silo.filters.verdict import Judge, Shared, TextBatch, Verdict
from silo.options import Names, option
from silo.phrases import bad_option


def _kinds(given: Any) -> list[str]:
    if not given or not set(given) <= set(KINDS):
        raise bad_option("kinds", f"some of {'+'.join(KINDS)}", given)
    return [kind for kind in KINDS if kind in given]


@dataclass(frozen=True, kw_only=True)
class Pii(Filter):
    """Replaces e-mail addresses, public IP addresses, card numbers and IBANs with fixed ones that are nobody's."""

    name = "pii"
    example = "kinds=email+ip"
    rewrites = True
    hides_text = True

    kinds: Names = option(KINDS, "What to replace.", unset="+".join(KINDS), read=_kinds)

    def __post_init__(self) -> None:
        super().__post_init__()
        native()

    def start(self, shared: Shared) -> Judge:
        from silo.filters.lines import with_lines_rewritten

        def judge(batch: TextBatch) -> Verdict:
            counts: Counter[str] = Counter()
            found = native().lines_with_identifiers(batch.texts.data, batch.texts.bounds)
            texts = with_lines_rewritten(batch.texts, found, lambda line: replaced(line, self.kinds, counts))
            return Verdict(texts=texts, changes={f"pii_{kind}": count for kind, count in counts.items()})

        return judge
