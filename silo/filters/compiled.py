"""The filters' C extension, which is not there if silo was installed without a compiler."""

import importlib
from typing import Any

from silo.errors import OptionError


def native() -> Any:
    try:
        return importlib.import_module("silo.filters._native")
    except ImportError:
        raise OptionError(
            "it needs silo's compiled extension, which was not built. Install a C compiler, and then silo again"
        ) from None
