"""Modules that are imported at their first use. The parent loads a task's options, and starts faster without NumPy."""

import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

__all__ = ["np", "zstd_module"]

if TYPE_CHECKING:
    import numpy as np
else:
    np = ModuleType("numpy")
    np.__getattr__ = lambda name: vars(np).setdefault(name, getattr(importlib.import_module("numpy"), name))


def zstd_module() -> Any:
    return importlib.import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
