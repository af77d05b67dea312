"""One file and one line give a format all that the others have."""

from pathlib import Path

import pytest

import silo
from support import commands
from support.extended import extended_silo
from support.texts import column, write

LINE = '"mbox": Reader("mailbox_reader:Mailbox", (".mbox",), rb"From MAILER-DAEMON", opens_file=True),'


@pytest.fixture
def extended(tmp_path):
    file = Path(__file__).with_name("mailbox_reader.py")
    return extended_silo(tmp_path, file, "sources/formats", "sources/readers.py", "READERS = {", LINE)


def mailbox(path, *texts, sender="anyone"):
    return write(
        path, "".join(f"From {sender} Mon Jan  1 00:00:00 2024\nSubject: a note\n\n{text}\n\n" for text in texts)
    )


def test_it_is_known_by_suffix_by_content_by_flag_and_in_a_recipe(extended, tmp_path, bert):
    mailbox(tmp_path / "a.mbox", "one")
    mailbox(tmp_path / "b", "two", sender="MAILER-DAEMON")
    mailbox(tmp_path / "c", "three")
    assert "|mbox|" in commands.run("text", "--help", **extended).stdout.replace("[", "|")
    commands.run("text", "a.mbox", "b", "-o", "found", "-t", bert, "--keep", "text", **extended)
    assert column(silo.open(tmp_path / "found"), "text") == ["one", "two"]
    assert commands.summary("text", "c", "--format", "mbox", "-o", "named", "-t", bert, **extended)["rows"] == 1
    write(tmp_path / "silo.toml", f'[c]\nrun = "text"\ninputs = "c"\nformat = "mbox"\ntokenizer = "{bert}"\n')
    assert commands.summary("run", **extended)["c"]["rows"] == 1


def test_it_has_workers_reruns_and_errors(extended, tmp_path, bert):
    for number in range(6):
        mailbox(tmp_path / "in" / f"{number}.mbox", f"note {number}", "tea")
    job = "text", "in", "-o", "out", "-t", bert, "--workers", 2
    first = commands.summary(*job, **extended)
    assert (first["rows"], first["plan"]["in_process"]) == (12, False)
    mailbox(tmp_path / "in" / "3.mbox", "changed")
    again = commands.summary(*job, **extended)
    assert (again["rows"], again["shards_reused"]) == (11, 5)
    errors = commands.run(*job, "--field", "body", "--overwrite", status=1, **extended).stderr
    assert "0.mbox, message 1: expected the field 'body'" in errors
