"""The options of dedup."""

from collections.abc import Container
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

from msgspec import Meta

from silo.derive.job import Derive
from silo.errors import OptionError
from silo.files import hub
from silo.files.finding import find_files
from silo.files.paths import folder_at
from silo.format.opening import is_dataset, read_manifest
from silo.options import Name, Names, option
from silo.phrases import flag
from silo.sources.readers import format_by_suffix

Threshold = Annotated[float, Meta(ge=0.1, le=1, description="a number from 0.1 to 1")]
RunLength = Annotated[int, Meta(ge=1, le=256, description="a whole number from 1 to 256")]


def _several(given: Any) -> tuple[Any, ...]:
    return tuple(given) if isinstance(given, list | tuple) else () if given is None else (given,)


@dataclass(frozen=True)
class Dedup(Derive):
    """Copy a dataset without its duplicates, or without what leaks from a test set.

    A record goes if an earlier one that stays is similar in every part, and has the same label or answer.
    """

    name = "dedup"
    runner = "silo.derive.dedup.run:dedup"
    example = "prepared -o distinct --threshold 0.8"
    revision = 2

    _: KW_ONLY
    threshold: Threshold | None = option(None, "The similarity from which a record goes.", unset="0.8", metavar="T")
    exact: bool = option(False, "Remove only equal records.")
    on: Names = option(
        (), "Compare only this part, such as prompt, and no labels. May be repeated.", metavar="PART", multiple=True
    )
    by: Name | None = option(None, "Compare only this kept field, such as a URL.", metavar="FIELD")
    against: Any = option(
        (),
        "Remove instead what quotes this test set: a dataset or a raw file. May be repeated.",
        read=_several,
        metavar="DIR|FILE",
        multiple=True,
        whole_variable=True,
    )
    against_field: Names = option(
        (), "Look only for this field of the test items. May be repeated.", unset="all", metavar="FIELD", multiple=True
    )
    run_length: RunLength | None = option(None, "The words that a leak shares with a test item.", unset="13")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.threshold is not None and self.exact:
            raise OptionError(f"expected {flag('threshold')} or {flag('exact', True)}, got both")
        for name in ("threshold", "on", "by"):
            if self.against and getattr(self, name):
                raise OptionError(f"{flag('against')} goes by shared words, not by {flag(name)}. Run dedup twice.")
        for name in ("threshold", "on"):
            if self.by and getattr(self, name):
                raise OptionError(f"{flag('by')} compares the field alone, so leave out {flag(name)}")
        if self.against_field and not self.against:
            raise OptionError(f"{flag('against_field')} needs {flag('against')}")
        if self.run_length and (self.exact or not self.against):
            raise OptionError(f"{flag('run_length')} needs {flag('against')}, without {flag('exact', True)}")

    def sources(self) -> list[Any]:
        return [self.data, *self.against]

    def check_sources(self, pending: Container[str]) -> None:
        super().check_sources(pending)
        for test_set in self.against:
            if test_set in pending:
                continue
            if is_dataset(test_set):
                read_manifest(folder_at(test_set))
            elif not hub.is_on_hub(test_set):
                find_files(test_set, None, format_by_suffix)
