"""FineWeb's four filters under datatrove, on JSON Lines. It writes each document's reason, or the text that is left."""

import json
import sys
import time

from datatrove.data import Document
from datatrove.pipeline import filters

if __name__ == "__main__":
    steps = filters.GopherRepetitionFilter(), filters.GopherQualityFilter()
    steps += filters.C4QualityFilter(filter_no_terminal_punct=False), filters.FineWebQualityFilter()
    steps[0].filter(Document("The first call loads spaCy.", ""))
    start = time.process_time()
    with open(sys.argv[1]) as lines, open(sys.argv[2], "w") as out:
        for line in lines:
            document = Document(json.loads(line)["text"], "")
            reason = next((outcome[1] for step in steps if (outcome := step.filter(document)) is not True), None)
            print(json.dumps({"reason": reason, "text": None if reason else document.text}), file=out)
    print(time.process_time() - start)
