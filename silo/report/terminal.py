"""Progress and messages on standard error: a bar on a terminal, plain lines in a log."""

import contextlib
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial

from silo.phrases import size_text
from silo.report.progress import Reporter

LOG_SECONDS = 5
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Escapes every character in a user's text that could steer a terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def as_one_message(text: str) -> str:
    """Makes a text printable, and escapes the line breaks that are a user's, as in a file's name.

    silo indents its own further lines, which tells them apart.
    """
    return re.sub(r"\n(?!  )", r"\\n", printable(text))


class TerminalReporter(Reporter):
    def __init__(self, quiet: bool) -> None:
        self._quiet = quiet
        self._done = 0
        self._advance_bar: Callable[[int], None] = lambda count: None

    def note(self, message: str) -> None:
        if not self._quiet:
            self.notice(message)

    def notice(self, message: str) -> None:
        with contextlib.suppress(OSError):  # A closed log is no reason to stop.
            sys.stderr.write(f"silo: {as_one_message(message)}\n")
            sys.stderr.flush()

    def warn(self, message: str) -> None:
        self.notice(f"warning: {message}")

    def advance(self, count: int) -> None:
        self._done += count
        self._advance_bar(count)

    @contextlib.contextmanager
    def progress(self, total_bytes: int | None) -> Iterator[None]:
        self._done = 0
        if self._quiet:
            yield
            return
        with self._bar(total_bytes) if sys.stderr.isatty() else self._log(total_bytes):
            yield

    def _bar(self, total_bytes: int | None) -> AbstractContextManager[object]:
        from rich import console, progress

        columns = progress.BarColumn(), progress.TaskProgressColumn(), progress.DownloadColumn(binary_units=True)
        timing = progress.TransferSpeedColumn(), progress.TimeRemainingColumn()
        bar = progress.Progress(*columns, *timing, console=console.Console(stderr=True), transient=True)
        self._advance_bar = partial(bar.advance, bar.add_task("", total=total_bytes))
        return bar

    def _log(self, total_bytes: int | None) -> AbstractContextManager[object]:
        start, stop = time.monotonic(), threading.Event()

        def repeat() -> None:
            while not stop.wait(LOG_SECONDS):
                self.notice(progress_line(self._done, total_bytes, time.monotonic() - start))

        (thread := threading.Thread(target=repeat, name="silo-progress", daemon=True)).start()
        (stack := contextlib.ExitStack()).callback(thread.join, 1)
        stack.callback(stop.set)
        return stack


def progress_line(done: int, total: int | None, seconds: float) -> str:
    rate = f"{size_text(done / seconds)}/s"
    if not total:
        return f"{size_text(done)} read, {rate}"
    left = f", {max(0, total - done) * seconds / done:.0f} s left" if done else ""
    return f"{size_text(done)} of {size_text(total)} ({min(1, done / total):.0%}), {rate}{left}"
