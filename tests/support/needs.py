"""What a test may need from outside. Without it the test is skipped, except in CI, where it fails."""

import importlib
import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"


def need(is_there, reason):
    if not is_there:
        (pytest.fail if os.environ.get("SILO_TESTS_SKIP_NOTHING") else pytest.skip)(reason)


def shared(name):
    need((SHARED / name).exists(), f"needs ../shared/{name}")
    return SHARED / name


def root_tool(name):
    need(os.geteuid() == 0, f"{name} needs root")
    return shared(f"tools/{name}")


def module(name):
    need(importlib.util.find_spec(name), f"needs {name}")
    return importlib.import_module(name)
