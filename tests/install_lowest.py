"""Installs each of silo's dependencies at the lowest version that it declares."""

import subprocess
import sys
import tomllib
from pathlib import Path

root = Path(__file__).resolve().parents[1]
declared = tomllib.loads((root / "pyproject.toml").read_text())["project"]["dependencies"]
subprocess.run(
    [sys.executable, "-m", "pip", "install", "-q", *(line.replace(">=", "==") for line in declared)], check=True
)
