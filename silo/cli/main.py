"""The silo-prep command: its subcommands, signals and exit statuses."""

import atexit
import gc
import os
import signal
import sys
from typing import NoReturn

import click

from silo.cli import examine
from silo.cli.options import TASK_OPTIONS
from silo.cli.prepare import task_command
from silo.errors import OptionError, SiloError
from silo.report.terminal import printable

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_SECONDS_TO_STOP = 4


class _Stop(BaseException):
    def __init__(self, number: int) -> None:
        self.number = number


@click.group(
    commands=[*map(task_command, TASK_OPTIONS), examine.doctor, examine.inspect, examine.verify],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog="\b\nExample:\n  silo-prep text train.jsonl -o prepared -t google-bert/bert-base-uncased",
)
@click.version_option(package_name="silo-prep")
def command() -> None:
    """Tokenize text into Arrow shards, inside the memory that is available."""


def main() -> NoReturn:
    # As PID 1, a process gets no signal that it has no handler for.
    for number in _STOP_SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _stop)
    # Imports make many containers and little garbage, and at the end no collection is worth its time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    arguments = sys.argv[1:]
    split = arguments.index("--") if "--" in arguments else len(arguments)
    try:
        command.main(arguments[:split], prog_name="silo-prep", obj=arguments[split + 1 :])
    except SiloError as error:
        _exit(f"error: {error}", 2 if isinstance(error, OptionError) else 1)
    except MemoryError:
        _exit("error: out of memory. Give the job more, or state the real limit with --memory.", 1)
    except OSError as error:
        _exit(f"error: {error}. Check the working directory, and where the output goes.", 1)
    except _Stop as stop:
        _exit(f"stopped by {signal.Signals(stop.number).name}. Run the same command to go on.", 128 + stop.number)


def _stop(number: int, _: object) -> NoReturn:
    for other in _STOP_SIGNALS:
        signal.signal(other, signal.SIG_IGN)
    # Should tidying up block, a hard exit is as safe as a kill.
    signal.signal(signal.SIGALRM, lambda *_: os._exit(128 + number))
    signal.alarm(_SECONDS_TO_STOP)
    raise _Stop(number)


def _exit(message: str, status: int) -> NoReturn:
    click.echo(f"silo: {printable(message)}", err=True)
    sys.exit(status)
