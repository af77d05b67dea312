"""A copy of silo with one more file and one more line."""

import shutil
from pathlib import Path

import silo
from support.texts import write


def extended_silo(tmp_path, file, folder, registry, opening, line):
    """Puts `line` after the `opening` of a table in the file `registry`. Returns the settings that run the copy."""
    package = shutil.copytree(Path(silo.__file__).parent, tmp_path / "site" / "silo")
    shutil.copy(file, package / folder)
    before = (package / registry).read_text()
    assert before.count(f"{opening}\n") == 1
    write(package / registry, before.replace(f"{opening}\n", f"{opening}\n    {line}\n"))
    return {"env": {"PYTHONPATH": str(tmp_path / "site")}, "cwd": tmp_path}
