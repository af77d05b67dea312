"""`-- COMMAND`: after preparing, this process becomes the command."""

import os
import re
import shutil
import signal
import sys
from dataclasses import dataclass
from typing import NoReturn

from silo.errors import OptionError
from silo.phrases import excerpt
from silo.variables import Variable

DEFAULT_VARIABLE, _CHAIN = Variable.SILO_DATA.name, Variable.SILO_CHAINED_VARIABLES.name


@dataclass(frozen=True)
class Handover:
    command: list[str]
    variables: dict[str, str]

    def check(self) -> list[str]:
        """Refuses before any work what would fail after it. Returns warnings."""
        if shutil.which(self.command[0]) is None:
            raise OptionError(f"the command after -- was not found, or cannot be run: {excerpt(self.command[0])}")
        warnings = []
        for variable, path in self.variables.items():
            if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", variable):
                raise OptionError(f"--env: expected a variable's name such as TRAIN_DATA, got {excerpt(variable)}")
            if (before := os.environ.get(variable)) and path not in (before, os.path.abspath(before)):
                if variable in os.environ.get(_CHAIN, "").split():
                    remedy = "Give this one a variable of its own, such as --env DEV_DATA."
                    raise OptionError(f"an earlier command of this chain set {variable} to {before}. {remedy}")
                warnings.append(f"{variable} was {before}; the command gets {path} instead")
        return warnings

    def become_command(self) -> NoReturn:
        chain = " ".join([*os.environ.get(_CHAIN, "").split(), *self.variables])
        sys.stdout.flush()
        sys.stderr.flush()
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec would pass that on.
            signal.signal(number, signal.SIG_DFL)
        try:
            os.execvpe(self.command[0], self.command, os.environ | self.variables | {_CHAIN: chain})
        except OSError as error:
            raise OptionError(f"cannot run {excerpt(self.command[0])}: {error.strerror}") from error
