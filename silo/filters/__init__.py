"""What drops or rewrites records before a task reads them. One file holds a filter, and one line here names it."""

import pkgutil
from typing import Any

FILTERS = {
    "fineweb": "silo.filters.quality.filters:FineWeb",
    "gopher-repetition": "silo.filters.quality.filters:GopherRepetition",
    "gopher-quality": "silo.filters.quality.filters:GopherQuality",
    "c4": "silo.filters.quality.filters:C4",
    "fineweb-quality": "silo.filters.quality.filters:FineWebQuality",
    "language": "silo.filters.language:Language",
    "score": "silo.filters.score:Score",
    "urls": "silo.filters.urls:Urls",
    "pii": "silo.filters.pii:Pii",
    "mojibake": "silo.filters.mojibake:Mojibake",
    "repeated-lines": "silo.filters.repeated_lines:RepeatedLines",
}


def filter_class(name: str) -> Any:
    return pkgutil.resolve_name(FILTERS[name])
