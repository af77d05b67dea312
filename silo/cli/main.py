"""The silo-prep command: its subcommands, signals and exit statuses."""

import atexit
import contextlib
import gc
import os
import signal
import sys
from collections.abc import Iterator
from typing import NoReturn

import click

from silo import __version__, phrases
from silo.cli import examine, searching
from silo.engine.pool.process import fill_standard_streams
from silo.errors import OptionError, SiloError
from silo.jobs import JOBS
from silo.report.terminal import as_one_message
from silo.tasks import TASKS

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_SECONDS_TO_STOP = 4


class _Stop(BaseException):
    def __init__(self, number: int) -> None:
        self.number = number


class _Commands(click.Group):
    """Only the task that is asked for is loaded."""

    def list_commands(self, context: click.Context) -> list[str]:
        return [*TASKS, *JOBS, "run", *self.commands]

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        if name in self.commands or name not in self.list_commands(context):
            return self.commands.get(name)
        from silo.cli.work import work_command

        return work_command(name)


@click.group(
    cls=_Commands,
    commands=[examine.doctor, examine.filters, examine.inspect, examine.verify, searching.grep, searching.batch],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog="\b\nExample:\n  silo-prep text train.jsonl -o prepared -t google-bert/bert-base-uncased",
)
@click.version_option(__version__)
def command() -> None:
    """Tokenize text into Arrow shards, inside the memory that is available."""


def main() -> NoReturn:
    fill_standard_streams()
    # Imports make many containers and little garbage, and at the end no collection is worth its time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    arguments, phrases.in_shell = sys.argv[1:], True
    has_command = "--" in arguments and arguments[0] != "grep"  # There it comes before a text that starts with "-".
    split = arguments.index("--") if has_command else len(arguments)
    try:
        with _stopping_on_signals():
            command.main(arguments[:split], prog_name="silo-prep", obj=arguments[split + 1 :])
    except SiloError as error:
        _exit(f"error: {error}", 2 if isinstance(error, OptionError) else 1)
    except MemoryError:
        _exit("error: out of memory. Give the job more, or state the real limit with --memory.", 1)
    except OSError as error:
        _exit(f"error: {error}. Check the working directory, and where the output goes.", 1)
    except _Stop as stop:
        _exit(f"stopped by {signal.Signals(stop.number).name}. Run the same command to go on.", 128 + stop.number)


@contextlib.contextmanager
def _stopping_on_signals() -> Iterator[None]:
    """Turns a signal into an orderly stop.

    A library may turn the handler's exception into one of its own, so the signal is remembered.
    """
    received: list[int] = []

    def stop(number: int, _: object) -> NoReturn:
        received.append(number)
        for other in _STOP_SIGNALS:
            signal.signal(other, signal.SIG_IGN)
        # Should tidying up block, a hard exit is as safe as a kill.
        signal.signal(signal.SIGALRM, lambda *_: os._exit(128 + number))
        signal.alarm(_SECONDS_TO_STOP)
        raise _Stop(number)

    # As PID 1, a process gets no signal that it has no handler for.
    for number in _STOP_SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, stop)
    try:
        yield
    finally:
        if received:
            raise _Stop(received[0])


def _exit(message: str, status: int) -> NoReturn:
    click.echo(f"silo: {as_one_message(message)}", err=True)
    sys.exit(status)
