"""Progress and messages on standard error: a bar on a terminal, plain lines in a log."""

import contextlib
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator

from silo.phrases import size_text
from silo.report.progress import Reporter

LOG_SECONDS = 5
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Users' text with everything that could steer a terminal spelled out."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


class TerminalReporter(Reporter):
    def __init__(self, quiet: bool) -> None:
        self._quiet = quiet
        self._done = 0

    def note(self, message: str) -> None:
        if not self._quiet:
            self.notice(message)

    def notice(self, message: str) -> None:
        with contextlib.suppress(OSError):  # A closed log is no reason to stop.
            sys.stderr.write(f"silo: {printable(message)}\n")
            sys.stderr.flush()

    def warn(self, message: str) -> None:
        self.notice(f"warning: {message}")

    def advance(self, count: int) -> None:
        self._done += count

    @contextlib.contextmanager
    def progress(self, total_bytes: int | None) -> Iterator[None]:
        self._done = 0
        if self._quiet:
            yield
        elif sys.stderr.isatty():
            with self._bar(total_bytes):
                yield
        else:
            start = time.monotonic()
            with _every(
                LOG_SECONDS, lambda: self.notice(progress_line(self._done, total_bytes, time.monotonic() - start))
            ):
                yield

    @contextlib.contextmanager
    def _bar(self, total_bytes: int | None) -> Iterator[None]:
        from rich import console, progress

        columns = progress.BarColumn(), progress.TaskProgressColumn(), progress.DownloadColumn(binary_units=True)
        timing = progress.TransferSpeedColumn(), progress.TimeRemainingColumn()
        with progress.Progress(*columns, *timing, console=console.Console(stderr=True), transient=True) as bar:
            task = bar.add_task("", total=total_bytes)
            with _every(0.1, lambda: bar.update(task, completed=self._done)):
                yield


def progress_line(done: int, total: int | None, seconds: float) -> str:
    rate = f"{size_text(done / seconds)}/s"
    if not total:
        return f"{size_text(done)} read, {rate}"
    left = f", {max(0, total - done) * seconds / done:.0f} s left" if done else ""
    return f"{size_text(done)} of {size_text(total)} ({min(1, done / total):.0%}), {rate}{left}"


@contextlib.contextmanager
def _every(seconds: float, action: Callable[[], None]) -> Iterator[None]:
    stop = threading.Event()

    def repeat() -> None:
        while not stop.wait(seconds):
            action()

    thread = threading.Thread(target=repeat, name="silo-progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(1)
