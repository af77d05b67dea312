"""Coverage-guided fuzzing with atheris; see `fuzz/run`. Each target checks a property, not only for crashes."""

import contextlib
import csv
import functools
import io
import json
import sys
from array import array
from collections import Counter

import atheris

with atheris.instrument_imports(include=["silo"]):
    from silo import SiloError, _loops, loops
    from silo.encode import _kernel
    from silo.encode.config import read_config
    from silo.filters import _native
    from silo.filters.identifiers import KINDS, replaced
    from silo.filters.lines import with_lines_rewritten
    from silo.filters.specs import parse as parse_filter
    from silo.filters.verdict import TextBatch
    from silo.sources.base import BadRecord, Expectation
    from silo.sources.chunks import Chunker
    from silo.sources.detect import detect
    from silo.sources.formats.aligned import AlignedLines, align
    from silo.sources.formats.jsonl import JsonLines
    from silo.sources.options import ReadOptions
    from silo.texts import Texts

from support import filtering
from support.encoders import assert_exact, assert_same_as_records, both_encoders, reference_panics
from support.pipelines import made_up_tokenizer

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


def json_field(data):
    """The short cut through JSON Lines agrees with the ordinary parser, and the other loops with their Python twins."""
    _loops.use_vectors(len(data) % 2 == 0)
    if found := JsonLines().field_texts(chunk := b'{"text":"' + data, "text"):
        assert_same_as_records(found, chunk)
    texts = Texts.of(data.decode(errors="ignore").split("\1"))
    lines = "".join(json.dumps({"": text}, ensure_ascii=False) + "\n" for text in texts)
    column = loops.JsonColumn(b'{"": ', texts.data[: texts.size], texts.bounds, array("q", range(len(texts))))
    assert loops.write_json_lines([column], len(texts)) == lines.encode()
    sizes = 8 + len(data) % 40, 50
    assert loops.find_words(texts.data, texts.bounds, *sizes) == loops.python_find_words(
        texts.data, texts.bounds, *sizes
    )


@functools.cache
def made_up(seed):
    config, parts = made_up_tokenizer(seed)
    return *both_encoders(config, cache_bytes=seed % 4 * 3000), parts


def kernel(data):
    """Ids and offsets equal those of tokenizers 0.23. The first bytes choose one of 512 made-up tokenizers."""
    (low, high), content = data[:2].ljust(2), data[2:]
    encoder, expected, parts = made_up(high % 2 * 256 + low)
    _kernel.use_vectors(high & 2 > 0)
    # Bytes that are not UTF-8 stand for the strings that the vocabulary was made from.
    characters = content.decode(errors="surrogateescape")
    text = "".join(parts[ord(each) % len(parts)] if "\udc80" <= each <= "\udcff" else each for each in characters)
    if not encoder.slow_because and not reference_panics(expected, texts := text.split("\2")):
        assert_exact(encoder, expected, texts)


def vocabulary(data):
    """Any JSON in place of a vocabulary and its merges is compiled or refused."""
    pieces, _, merges = data.partition(b"\1")
    with contextlib.suppress(SiloError, ValueError):
        model = read_config("x", b'{"model":{"vocab":%s,"merges":%s}}' % (pieces, merges or b"[]")).model
        tables, count, size, *_ = _kernel.compile_vocabulary(model.vocab, model.merges, "<unk>", len(data) % 2 == 0)
        assert count <= size and all(len(table) % 8 == 0 for table in tables)


def rules(data):
    """Any text is judged in any language. One of the pieces that the reference knows gets the reference's measures."""
    texts = [text for text in data.decode(errors="ignore").split("\1") if text.strip()]
    for judge in map(judge_of, ("fineweb:language=en", "fineweb:language=zh", "c4:language=en,min_words_per_line=0")):
        left = judge(TextBatch(Texts.of(texts), None, lambda size: None)).texts
        assert left is None or len(list(left)) == len(texts)
    text = "x" + "".join(filtering.PIECES[byte % len(filtering.PIECES)] for byte in data[:300])
    assert filtering.native_measures(text, len(data) % 2) == filtering.reference_measures(text, len(data) % 2)


def suspects(data):
    """The quick scan finds every line that has an identifier, and mended text is text."""
    texts = Texts.of(data.decode(errors="ignore").split("\1"))
    expected = ["\n".join(replaced(line, KINDS, Counter()) for line in text.split("\n")) for text in texts]
    assert list(judge_of("pii")(TextBatch(texts, None, lambda size: None)).texts or texts) == expected
    lines = _native.lines_with_mojibake(texts.data, texts.bounds)
    assert len(list(with_lines_rewritten(texts, lines, str.swapcase) or texts)) == len(texts)


def fasttext(data):
    """Any dictionary and any sizes give a finite row for any text, or a ValueError."""
    (width, words, buckets, longest, ngrams), content = data[:5].ljust(5), data[5:] + bytes(32)
    texts, kept = Texts.of(content.decode(errors="ignore").split("\1")), content * (buckets % 2)
    with contextlib.suppress(ValueError):
        table, _ = _native.index_words(content, 0, words % 8)
        sizes = width % 5, words % 8, buckets, longest % 3, longest % 7, ngrams % 40, buckets % 2
        means = _native.average_rows(texts.data, texts.bounds, (bytes(999), table, kept, bytearray(200), *sizes))
        assert means == bytes(8 * len(texts) * (width % 5))


@functools.cache
def judge_of(spec):
    return parse_filter(spec).start(())


TARGETS = {"csv": csv_rows} | {
    target.__name__: target
    for target in (readers, json_array, scanners, json_field, kernel, vocabulary, rules, suspects, fasttext)
}

if __name__ == "__main__":
    target = TARGETS[sys.argv.pop(1)]
    atheris.Setup(sys.argv, atheris.instrument_func(target))
    atheris.Fuzz()
