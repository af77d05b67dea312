"""Sizes, counts and users' values as they are written in messages."""

import json
import math
import re
import reprlib
import warnings
from collections.abc import Iterable

from silo.errors import OptionError, SiloWarning

KIB, MIB, GIB = 2**10, 2**20, 2**30
NO_LIMIT = 2**62
"""More than any size or count, and still an int64."""

in_shell = False
"""Whether this process works for the command line, which decides how messages spell options."""

_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])i?)?b?\s*", re.IGNORECASE)
_EXCERPT = reprlib.Repr()
_EXCERPT.maxstring = _EXCERPT.maxother = 70


def parse_size(size: int | str, option: str) -> int:
    """Bytes from `512M`, `1.5GiB` or a number. Units are binary, as they are for Docker."""
    match = _SIZE.fullmatch(str(size))
    count = int(float(match[1]) * 1024 ** " kmgt".index((match[2] or " ").lower())) if match else 0
    if count <= 0:
        raise bad_option(option, "a size such as 512M or 4G", size)
    return count


def size_text(count: float) -> str:
    for unit, name in ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if count >= unit:
            return f"{count / unit:.{0 if count >= 10 * unit else 1}f} {name}"
    return f"{count:.0f} B"


def size_option(count: int) -> str:
    """Gives the smallest round value of a size option that holds `count` bytes."""
    return f"{math.ceil(count / MIB)}M"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def excerpt(value: object) -> str:
    """Gives a short, quoted form of a user's value with its control characters escaped."""
    return _EXCERPT.repr(value)


def listing(values: Iterable[object], most: int = 20) -> str:
    items = list(values)
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(excerpt, items[:most])) + rest if items else "none"


def flag(name: str, value: object = None) -> str:
    """Gives an option as the caller spells it: `--on-bad skip` in a shell, and `on_bad="skip"` in Python."""
    if not in_shell:
        return f"{name}=" + ("" if value is None else "True" if value is True else json.dumps(value))
    if isinstance(value, dict):
        value = [f"{key}={item}" for key, item in value.items()]
    values = value if isinstance(value, list) else [] if value is None or value is True else [value]
    return " ".join(["--" + name.replace("_", "-"), *map(str, values)])


def bad_option(name: str, expected: str, value: object) -> OptionError:
    return OptionError(f"{flag(name).rstrip('=')}: expected {expected}, got {excerpt(value)}")


def warn(message: str, stacklevel: int = 3) -> None:
    """Gives a SiloWarning. `stacklevel` counts as it would in the caller."""
    warnings.warn(message, SiloWarning, stacklevel=stacklevel + 1)
