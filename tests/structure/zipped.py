"""A reader as a contributor would add it: each file in a zip archive is a record."""

import json
import zipfile

from silo.sources.formats.jsonl import JsonLines
from silo.sources.inputs import ConvertedFile
from silo.sources.streams import Conversion


class Zipped(ConvertedFile):
    def _conversion(self):
        return Conversion(member_lines)

    def _own_format(self):
        return JsonLines(unit="member")


def member_lines(path, name):
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            yield json.dumps({"path": member, "text": archive.read(member).decode()}).encode() + b"\n"
