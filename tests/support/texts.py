"""Seeded made-up text, and files of it."""

import json
import random
import re

WORDS = [
    "the",
    "a",
    "of",
    "and",
    "to",
    "in",
    "was",
    "heron",
    "kite",
    "river",
    "stone",
    "mill",
    "lantern",
    "orchard",
    "winter",
    "slowly",
    "crossed",
    "remembered",
    "unbelievably",
    "re-run",
    "don't",
    "1987",
    "3.5",
    "café",
    "Zürich",
    "Ольга",
    "thistledown",
    "quizzical",
    "harbourmaster",
]
AWKWARD = [
    *(
        " ",
        " ",
        " ",
        "  ",
        "   ",
        "\n",
        "\n\n",
        "\r\n",
        "\r",
        "\t",
        " \n ",
        "\x0b",
        "\x0c",
        "\x1c",
        "\x00",
        "\x04",
        "\x7f",
    ),
    *(
        "\x85",
        "\xa0",
        "\u1680",
        "\u180e",
        "\u2003",
        "\u2028",
        "\u202f",
        "\u3000",
        "\u200b",
        "\u200d",
        "\ufeff",
        "\ufffd",
    ),
    *("\u0301", "\u0338", "e\u0301", "\u0600", "\u00a8", "\ufdfa", "ΟΔΟΣ", "İ", "ß", "ﬁ", "▁", "Ġ", "①", "＜/s＞"),
    *("中", "中文", "䷀", "㐀", "。", "，", "かな", "ﾊﾟ", "한국어", "ภาษาไทย", "नमस्ते", "🙂", "👩‍👩‍👧", "🇩🇪"),
    *("[SEP]", "[MASK]", "[UNK]", "[sep]", "<s>", "</s>", "<mask>", "<pad>", "<unk>", "<|endoftext|>", "<extra_id_1>"),
    *(
        "<|im_end|>",
        "[",
        "]",
        "<",
        ">",
        "|",
        "##",
        "'s",
        "'ll",
        "'",
        "’",
        "”",
        '"',
        ",",
        ".",
        "...",
        "-",
        "_",
        "\\",
        "!?",
    ),
    *("1", "22", "4444", "x", "A", "a" * 101, "-" * 70, "qz" * 90, "https://example.org/a?b=c&d=e"),
    *WORDS,
]


def awkward_texts(seed, count, extra=()):
    rng, parts = random.Random(seed), [*AWKWARD, *extra, *extra]
    return ["".join(rng.choices(parts, k=rng.randint(1, 24))) for _ in range(count)]


def in_contexts(codes, context):
    """Texts that hold each character in `context`, a format string."""
    return ["".join(context.format(chr(code)) for code in codes[at : at + 40]) for at in range(0, len(codes), 40)]


def sentence(rng, most=30, least=1):
    words = rng.choices(WORDS, k=rng.randint(least, most))
    return " ".join(word if rng.random() > 0.02 else f"zq{rng.randrange(10**6)}" for word in words)


def sentences(count, seed=0, most=30):
    rng = random.Random(seed)
    return [sentence(rng, most) for _ in range(count)]


def without_specials(text):
    """The text with nothing in it that a reference would take for a special token."""
    return re.sub(r"\[(?=[A-Z]+\])|<(?=[|/a-z])|＜", "(", text)


def jsonl(records):
    records = ({"text": record} if isinstance(record, str) else record for record in records)
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode()


def write(path, content):
    """Bytes or a str as they are; anything else as JSON Lines."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(
        content if isinstance(content, bytes) else content.encode() if isinstance(content, str) else jsonl(content)
    )
    return path


def column(data, name="input_ids"):
    return [row[name].tolist() if hasattr(row[name], "tolist") else row[name] for row in data]
