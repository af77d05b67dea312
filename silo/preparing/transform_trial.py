"""The user's transform in the main process, which names it, may try it on the first records, and ships it."""

import contextlib
import sys
import uuid
from functools import cached_property
from typing import TYPE_CHECKING

from silo.filters.base import Filter
from silo.filters.user import transform
from silo.filters.user.used_files import FileWatch
from silo.phrases import flag, listing
from silo.preparing.intake import Intake
from silo.report.progress import Reporter
from silo.sources.base import Record

if TYPE_CHECKING:
    from silo.filters.user.calling import Caller


class TransformTrial:
    def __init__(self, given: transform.Function | str, request: Intake) -> None:
        self._version, self._has_cache = request.transform_version, request.transform_caches
        self._function = transform.load_transform(given)
        self.takes_source = transform.takes_source(self._function)
        # Both come before the function is tried, which may change its state.
        self._identity, self._opaque = transform_identity(self._function, self._version)
        self._packed = transform.pack(self._function)
        self._watch = FileWatch([], lambda: None)

    def try_on(self, record: Record, source: str) -> list[Record]:
        """Gives the records that it makes of one. A worker meets any error again, and knows its line."""
        with contextlib.redirect_stdout(sys.stderr):
            (made,) = self._caller.outcomes([record], source)
        return made if isinstance(made, list) else []

    def as_stored(self, reporter: Reporter) -> str:
        if not self._opaque or self._version is not None:
            return self._identity
        reporter.warn(
            f"the transform refers to a value that silo cannot compare ({listing(dict.fromkeys(self._opaque), 3)}), so "
            f"it counts as changed in every run. Pass {flag('transform_version', 1)}, and raise it when that changes."
        )
        return f"{self._identity.rpartition(' (')[0]} ({uuid.uuid4().hex[:12]})"

    def as_filter(self) -> Filter:
        """Gives it as the workers get it. Raises OptionError if the trial has changed it."""
        from silo.filters.user.as_filter import UsersTransform

        is_to_check = self._watch.has_run and not self._has_cache
        if is_to_check and transform_identity(self._function, self._version)[0] != self._identity:
            raise transform.keeps_state()
        used_files = list(self._watch.take_files() or ())
        return UsersTransform(transform=transform.Shipped(self._packed, self._has_cache, used_files))

    @cached_property
    def _caller(self) -> "Caller":
        from silo.filters.user.calling import Caller

        return Caller(self._function, watch=self._watch)


def transform_identity(function: transform.Function, version: str | int | None) -> tuple[str, list[str]]:
    """Names a transform by what it does. Also lists the values in it that cannot be compared."""
    from silo.filters.user.fingerprint import fingerprint

    digest, opaque = fingerprint(function)
    name = getattr(function, "__name__", type(function).__name__)
    return f"{name} ({digest}{'' if version is None else f', version {version}'})", list(opaque)
