"""A reader as a contributor would add it: each message in a mailbox is a record."""

import contextlib
import json
import mailbox

from silo.sources.formats.jsonl import JsonLines
from silo.sources.inputs import ConvertedFile
from silo.sources.streams import Conversion


class Mailbox(ConvertedFile):
    def _conversion(self):
        return Conversion(message_lines)

    def _own_format(self):
        return JsonLines(unit="message")


def message_lines(path, name):
    with contextlib.closing(mailbox.mbox(path)) as messages:
        for message in messages:
            yield json.dumps({"text": message.get_payload().strip()}).encode() + b"\n"
