"""Runs the code blocks of a page of the manual, as a reader would."""

import contextlib
import doctest
import io
import os
import re
import subprocess
import sys
import warnings
from pathlib import Path

from support.needs import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
TRAINING_PAGES = [page for page in PAGES if page.parent.name == "training"]
BLOCK = re.compile(r"(?ms)^```(\w*) ?(.*?)\n(.*?)^```$")
_PROMPTS = {"console": ("$ ", "> "), "pycon": (">>> ", "... ")}
_INSTALLING = re.compile(r"^python3 -m venv.*?(\.venv/bin/(?=silo-prep)|$)")
"""The test run itself has done that."""


def name_of(page):
    return str(page.relative_to(ROOT))


def as_it_runs(page, folder, has_cluster=False):
    """The page's text, with the real output in place of any that it shows wrongly."""
    (folder / "docs").symlink_to(ROOT / "docs")
    reader = _Reader(folder, has_cluster)
    with contextlib.chdir(folder), warnings.catch_warnings(action="ignore"):
        return BLOCK.sub(reader.follow, page.read_text())


class _Reader:
    def __init__(self, folder, has_cluster):
        self._folder, self._has_cluster, self._names = folder, has_cluster, {"__name__": "__main__"}

    def follow(self, block):
        language, note, code = block.groups()
        if note.startswith("title="):
            Path(note.removeprefix("title=").strip('"')).write_text(code)
        elif language in _PROMPTS:
            return block[0].replace(code, "".join(self._session(language, code)))
        elif language == "python":
            exec(code, self._names)
        elif language == "sh":
            if note != "cluster" or self._has_cluster:
                self._shell(code, may_fail=False)
        else:
            assert language == "text", f"no test runs this block: {block[0]}"
        return block[0]

    def _session(self, language, code):
        first, more = map(re.escape, _PROMPTS[language])
        for typed, shown in re.findall(rf"(?m)^({first}.*\n(?:{more}.*\n)*)((?:(?!{first}).*\n)*)", code):
            source = re.sub(rf"(?m)^({first}|{more})", "", typed)
            printed = self._shell(source, "silo: error" in shown) if language == "console" else self._python(source)
            printed = printed.replace(str(self._folder), "/project")
            is_right = doctest.OutputChecker().check_output(
                shown, printed, doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
            )
            yield typed + (shown if is_right else printed)

    def _shell(self, code, may_fail):
        environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(["sh", "-ec", _INSTALLING.sub("", code)], env=environment, text=True, **streams)
        assert bool(done.returncode) == may_fail, code + done.stdout
        return done.stdout

    def _python(self, source):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(source, "<page>", "single"), self._names)
        return printed.getvalue()
