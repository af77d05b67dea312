"""Coverage-guided fuzzing with atheris; see `fuzz/run`. Each target checks a property, not only for crashes."""

import csv
import io
import json
import sys

import atheris

with atheris.instrument_imports(include=["silo"]):
    from silo import SiloError, loops
    from silo.sources.aligned import AlignedLines, align
    from silo.sources.base import BadRecord, Expectation, ReadOptions
    from silo.sources.chunks import Chunker
    from silo.sources.detect import detect

from support import kernel_model

NAMES = ["a", "a.jsonl", "a.json", "a.csv", "a.tsv", "a.txt", "a.conll", "a.conllu"]
EXPECTATIONS = [
    Expectation(open_ended=True),
    Expectation(shape="table", explicit=("label",)),
    Expectation(shape="words", required=(("words",),)),
    Expectation(record="paragraph"),
]


def pieces(content, size):
    return iter([content[start : start + size] for start in range(0, len(content), size)])


def parse(format, blocks, size):
    """Records and problems with their lines, up to the first that ends a run."""
    found = []
    for chunk in Chunker(format, lambda: size, lambda size: True, 2**30).chunks(blocks, format.start, True):
        for line, record in format.records(chunk.data, chunk.last):
            if isinstance(record, BadRecord):
                found.append((chunk.line + line + record.line_offset, None))
                if record.fatal:
                    return found
            else:
                found.append((chunk.line + line, record))
    return found


def read(content, name, size, wanted=EXPECTATIONS[0], **options):
    try:
        detected, blocks = detect(pieces(content, size), name, ReadOptions(**options), wanted)
        return parse(detected.format, blocks, size)
    except SiloError:
        return [(0, None)]


def readers(data):
    """Any bytes give records or a clear error, and the same ones however they are divided."""
    (choice, size), content = data[:2].ljust(2), data[2:]
    name, wanted = NAMES[choice % 8], EXPECTATIONS[choice // 8 % 4]
    assert repr(read(content, name, 1 + size % 40, wanted)) == repr(read(content, name, 2**20, wanted))
    aligned = parse(AlignedLines(), align([pieces(content, 1 + size), pieces(content, 7)], ["a", "b"], 2**20), 50)
    assert all(record is None or record["source"] == record["target"] for _, record in aligned)


def json_array(data):
    """What the standard library reads as an array of objects gives the same records, and nothing else gives any."""
    content = b"[{" + data
    records = [record for _, record in read(content, "a.json", 16)]
    try:
        expected = json.loads(content.decode())
    except (ValueError, RecursionError):
        # Arrays line by line, a byte order mark and one trailing comma are accepted on purpose.
        is_lenient = (
            b"\n" in content
            or b"\r" in content
            or b"\xef\xbb\xbf" in content
            or content.rstrip()[:-1].rstrip().endswith(b",")
        )
        assert None in records or is_lenient
        return
    if all(isinstance(item, dict) for item in expected) and content.count(b"[") + content.count(b"{") < 200:
        assert repr(records) == repr(expected)


def csv_rows(data):
    """Rows that the standard library reads strictly are read alike."""
    text = "a,b\n" + data.decode(errors="ignore").replace("\0", "").replace("\r", "")
    try:
        rows = [row for row in csv.reader(io.StringIO(text, newline=""), strict=True) if any(map(str.strip, row))][1:]
    except csv.Error:
        return
    if all(len(row) == 2 and row[1] != "b" for row in rows):
        assert [
            record and list(record.values()) for _, record in read(text.encode(), "a.csv", 9, delimiter=",")
        ] == rows


def scanners(data):
    """The C scanners agree with the Python ones."""
    state, block = (data or b"\0")[0], data[1:]
    json_state = (state % 3, state & 4 > 0, state & 12 == 12)
    assert loops.scan_json is not loops.python_scan_json
    assert loops.scan_json(block, *json_state) == loops.python_scan_json(block, *json_state)
    assert loops.scan_csv(block, b",", state % 4) == loops.python_scan_csv(block, b",", state % 4)


def kernel(data):
    """The kernel agrees with its model, also as its table fills."""
    (budget, level), texts = data[:2].ljust(2), data[2:].decode(errors="ignore").split("\1")
    cache, levels = kernel_model.new_cache(budget**2), [(level + at) % 3 for at in range(len(texts))]
    for width in (2, 4):
        assert kernel_model.encode(cache, texts, levels, width=width) == list(map(kernel_model.modelled, texts, levels))


TARGETS = {"readers": readers, "json_array": json_array, "csv": csv_rows, "scanners": scanners, "kernel": kernel}

if __name__ == "__main__":
    target = TARGETS[sys.argv.pop(1)]
    atheris.Setup(sys.argv, atheris.instrument_func(target))
    atheris.Fuzz()
