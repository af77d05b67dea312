"""Small made-up tokenizers of every shape that the kernel takes, and texts that exercise them."""

import functools
import json
import random

from tokenizers import Tokenizer

from support.reference import T5, tokenizer_file
from support.texts import AWKWARD

# Spelled out here as the models' files have them, so that a slip in silo's own copies shows.
_SUFFIX, _SPACES = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)", r"\s*[\r\n]+|\s+(?!\S)|\s+"
_CASED = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*",
)
GPT2_PATTERN = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
CL100K = _SUFFIX + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + _SPACES
QWEN_35 = _SUFFIX + r"|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|" + _SPACES
O200K = f"{_CASED[0]}{_SUFFIX}?|{_CASED[1]}{_SUFFIX}?" + r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + _SPACES
TEKKEN = "|".join(_CASED) + r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + _SPACES
_NOT_HAN = [part.replace(r"\p{M}]", r"\p{M}&&[^\p{Han}]]") for part in _CASED]
KIMI = (
    rf"[\p{{Han}}]+|{_NOT_HAN[0]}{_SUFFIX}?|{_NOT_HAN[1]}{_SUFFIX}?"
    + r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|"
    + _SPACES
)
DEEPSEEK = (
    r"\p{N}{1,3}",
    "[一-龥\u3040-ゟ゠-ヿ]+",
    "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"
    "| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
)
RARE = [
    *("〇", "々", "⺀", "\U00016ff0", "1234", "٣", "_", "²", "ü"),
    *(
        "ſ",
        "'S",
        "'LL",
        "'ſ",
        "/",
        "\n/",
        "ǅ",
        "ʰ",
        "٣",
        "²",
        "\u061d",
        "\U00011de0",
        "・",
        "\u3040",
        "AB",
        "aB",
        "。a",
    ),
    *(
        "\u0323",
        "\u0307",
        "\u0344",
        "\u0f73",
        "\u302e",
        "\u1100",
        "\u1161",
        "\u11a8",
        "가",
        "\u212b",
        "\u0958",
        "\u094d",
    ),
    *("ª", "‼", "\ufe0f", "\u200c", "\u0e33", "\u0903", "ｶ", "ﾞ", "㍿", "\u2126", "\x01", "<0x41>", "\U0001d15e"),
]


def split(pattern, behavior="Isolated", invert=False):
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": invert}


def byte_level(add_prefix_space=False, use_regex=False, trim_offsets=True):
    return {"type": "ByteLevel", **locals()}


def metaspace(prepend_scheme="always", split=True, replacement="▁"):
    return {"type": "Metaspace", **locals()}


def replace(old, new, kind="String"):
    return {"type": "Replace", "pattern": {kind: old}, "content": new}


def bert_normalizer(clean_text=True, handle_chinese_chars=True, strip_accents=None, lowercase=True):
    return {"type": "BertNormalizer", **locals()}


def strip(strip_left=True, strip_right=True):
    return {"type": "Strip", **locals()}


def digits(individual_digits):
    return {"type": "Digits", **locals()}


def punctuation(behavior):
    return {"type": "Punctuation", **locals()}


def falcon(individual_digits=False, use_regex=True):
    before = [punctuation("Contiguous"), byte_level(use_regex=use_regex)]
    return [*before, digits(individual_digits), split("[0-9][0-9][0-9]")]


@functools.cache
def precompiled():
    return json.loads(tokenizer_file(T5).read_bytes())["normalizer"]


SPLITTERS = {
    "GPT-2": [split(GPT2_PATTERN)],
    "Llama 3": [split(CL100K)],
    "Phi-4": [split(CL100K, "Removed", invert=True)],
    "Qwen": [split(CL100K.replace("{1,3}", ""))],
    "Qwen 3.5": [split(QWEN_35)],
    "Llama 4": [split(O200K)],
    "Tekken": [split(TEKKEN)],
    "DeepSeek": list(map(split, DEEPSEEK)),
    "DeepSeek's words alone": [split(DEEPSEEK[2], "Removed", invert=True)],
    "Kimi": [split(KIMI)],
    "Cohere": [split(r"\d{1,3}(?=(?:\d{3})*\b)"), split(O200K)],
    "MiniCPM": [split(CL100K.replace("{1,3}", "+"))],
    "runs of punctuation, then GPT-2": [punctuation("Contiguous"), split(GPT2_PATTERN)],
    "punctuation, then cl100k": [punctuation("Isolated"), split(CL100K)],
    "SmolLM2": [digits(True), split(GPT2_PATTERN)],
    "runs of digits, then cl100k": [digits(False), split(CL100K)],
    "BERT": [{"type": "BertPreTokenizer"}],
    "Whitespace": [{"type": "Whitespace"}],
    "WhitespaceSplit": [{"type": "WhitespaceSplit"}],
}


def tokenizer_json(model, normalizers=(), splitters=(), added_tokens=(), post_processor=None):
    return {
        "version": "1.0",
        "model": model,
        "normalizer": {"type": "Sequence", "normalizers": list(normalizers)},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": list(splitters)},
        "added_tokens": list(added_tokens),
        "post_processor": post_processor,
    }


def wordpiece(pieces=(), prefix="##", longest=100):
    """With no pieces, each word is one unknown token, so its offsets show how the text was split."""
    vocabulary = {piece: number for number, piece in enumerate(dict.fromkeys(["[UNK]", *pieces]))}
    settings = {"unk_token": "[UNK]", "continuing_subword_prefix": prefix, "max_input_chars_per_word": longest}
    return {"type": "WordPiece", "vocab": vocabulary, **settings}


def added_token(number, content, **flags):
    plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
    return {"id": number, "content": content, **plain, **flags}


def _normalizers(rng):
    choices = [
        *({"type": kind} for kind in ("NFC", "NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents")),
        *(precompiled(), precompiled(), strip(*rng.choices([True, False], k=2))),
        bert_normalizer(*rng.choices([True, True, False], k=4)),
        *(replace(" {2,}", rng.choice(" ▁"), "Regex"), replace(rng.choice(["a", "  ", "中"]), rng.choice(["", "é b"]))),
        {"type": "Prepend", "prepend": "▁"},
        *(
            replace(r"\A +| +\z", "", "Regex"),
            replace(r"\A▁", "▁▁", "Regex"),
            replace(r"\s{2,}|[\n\r\t]", " ", "Regex"),
        ),
    ]
    return rng.sample(choices, rng.choice([0, 0, 1, 1, 2, 3]))


def _pipeline(rng):
    """The kind of model, the normalizers and the splitters."""
    normalizers, splitters = _normalizers(rng), rng.choice(list(SPLITTERS.values()))
    marking = metaspace(rng.choice(["always", "first", "never"]), rng.random() < 0.5, rng.choice("▁▁▁_"))
    gemma = {"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious", "invert": False}
    return rng.choice(
        [
            *[("bpe", normalizers, [*splitters, byte_level()])] * 2,
            ("bpe", normalizers, falcon(rng.random() < 0.5, rng.random() < 0.8)),
            ("bpe", normalizers, [byte_level(rng.random() < 0.5, rng.random() < 0.8)]),
            ("bpe", normalizers, rng.choice([[marking], [marking], splitters, [marking, digits(True)]])),
            ("bpe", [*normalizers, replace(" ", "▁")], rng.choice([[], [gemma]])),
            ("wordpiece", normalizers, splitters),
            ("unigram", normalizers, [marking]),
            ("unigram", normalizers, [*splitters, metaspace(rng.choice(["always", "never"]), rng.random() < 0.8)]),
        ]
    )


def _substrings(rng, words, count):
    cuts = ((word, rng.randrange(len(word))) for word in rng.choices(words, k=count))
    return [word[start : start + rng.choice([1, 1, 2, 2, 3, 5, 9])] for word, start in cuts]


def _bpe(rng, words, letters):
    has_bytes = rng.random() < 0.5
    pieces = dict.fromkeys(["<unk>", *letters, *(f"<0x{byte:02X}>" for byte in range(rng.choice([256, 256, 200, 0])))])
    spelled, merges = [[letter for letter in word if letter in pieces] for word in words], []
    for symbols in rng.choices(spelled, k=rng.choice([20, 300])):
        if len(symbols) > 1:
            at = rng.randrange(len(symbols) - 1)
            merges.append(symbols[at : at + 2])
            symbols[at : at + 2] = ["".join(merges[-1])]
    merges += [["<0xE4>", "<0xB8>"]] * ("<0xE4>" in pieces and rng.random() < 0.1) + [["<unk>", "<unk>"]] * (not merges)
    pieces |= dict.fromkeys([*map("".join, merges), *rng.sample(words, min(3, len(words)))])
    if rng.random() < 0.3:
        rng.shuffle(merges)
    return {
        "type": "BPE",
        "vocab": {piece: number for number, piece in enumerate(pieces)},
        "merges": merges,
        "unk_token": rng.choice(["<unk>", "<unk>", None]),
        "byte_fallback": has_bytes,
        "fuse_unk": rng.random() < 0.5,
        "ignore_merges": rng.random() < 0.3,
    }


def _unigram(rng, words, letters):
    pieces = ["<unk>", *letters, *_substrings(rng, words, 150), *(f"<0x{byte:02X}>" for byte in range(230))]
    # Tenths tie often, and then rounding decides.
    score = rng.choice([lambda: -rng.randint(1, 12) / 10, lambda: -rng.random() * 20, lambda: rng.uniform(-3, 3) / 1e5])
    vocabulary = [[piece, score()] for piece in pieces]
    return {"type": "Unigram", "unk_id": 0, "vocab": vocabulary, "byte_fallback": rng.random() < 0.3}


def _added_tokens(rng, model, parts, normalize):
    vocabulary = model["vocab"]
    ids = vocabulary if isinstance(vocabulary, dict) else {piece: at for at, (piece, _) in enumerate(vocabulary)}
    tokens, next_id = [], len(vocabulary)
    for content in dict.fromkeys(
        "".join(rng.choices(parts, k=rng.randint(1, 2))) for _ in range(rng.choice([0, 2, 5]))
    ):
        flags = {flag: rng.random() < 0.3 for flag in ("single_word", "lstrip", "rstrip", "normalized", "special")}
        flags["normalized"] &= bool(normalize(content))
        tokens.append(added_token(ids.get(content, next_id), content, **flags))
        next_id += content not in ids
    return tokens


def made_up_texts(rng, parts, count, most=14):
    return ["".join(rng.choices(parts, k=rng.randint(0, most))) for _ in range(count)]


def made_up_tokenizer(seed):
    """Its tokenizer.json, and the few strings that its vocabulary was made from."""
    rng = random.Random(seed)
    short = [part for part in AWKWARD if len(part) < 12]
    parts = [" ", " ", "a", *rng.sample(short, rng.choice([3, 10, 25])), *rng.sample(RARE, rng.choice([2, 8]))]
    kind, normalizers, splitters = _pipeline(rng)
    # Pieces are drawn from across the splitters' boundaries, so a boundary in the wrong place changes the ids.
    spelling = [
        step | {"split": False, "use_regex": False} for step in splitters if step["type"] in ("ByteLevel", "Metaspace")
    ]
    steps = Tokenizer.from_str(json.dumps(tokenizer_json(wordpiece(), normalizers, spelling)))
    texts = map(steps.normalizer.normalize_str, made_up_texts(rng, parts, 60, most=8))
    words = ["a", *(word for text in texts for word, _ in steps.pre_tokenizer.pre_tokenize_str(text) if word)]
    if rng.random() < 0.5:  # As SentencePiece trains, so that the vocabulary leaves safe cuts.
        words = [piece for word in words for piece in word.replace("▁", "\0▁").split("\0") if piece]
    known = rng.choice([1, 1, 0.8])
    letters = [letter for letter in sorted(set("".join(words))) if rng.random() < known]
    if kind == "wordpiece":
        prefix, pieces = rng.choice(["##", "##", ""]), letters + _substrings(rng, words, 100)
        model = wordpiece([*pieces, *(prefix + piece for piece in pieces)], prefix, rng.choice([100, 6]))
    else:
        model = (_bpe if kind == "bpe" else _unigram)(rng, words, letters)
    trimming = byte_level(rng.random() < 0.5) if kind != "unigram" and rng.random() < 0.4 else None
    added_tokens = _added_tokens(rng, model, parts, steps.normalizer.normalize_str)
    return tokenizer_json(model, normalizers, splitters, added_tokens, trimming), parts
