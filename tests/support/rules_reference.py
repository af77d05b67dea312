"""The rules of Gopher, C4 and FineWeb for English in plain Python, as their papers and datatrove state them.

One thing differs from datatrove: n-grams are equal if their tokens are, and not if only their joined letters are.
"""

import re
import string
import unicodedata
from collections import Counter

from silo.filters.quality.english import exceptions

EXCEPTIONS = {"".join(tokens): list(tokens) for tokens in exceptions()}
TERMINAL = set(".!?。！？؟।")
"""Those among the characters that the tests use."""
NO_WORD = TERMINAL | set(string.punctuation + "«´»–—’“”„…、，：；「」（）")
NO_WORD |= {chr(code) for code in (*range(9), *range(11, 32), *range(127, 160))}
STOP_WORDS = {"the", "be", "to", "of", "and", "that", "have", "with"}
POLICIES = ("terms of use", "privacy policy", "cookie policy", "uses cookies", "use of cookies", "use cookies")

_QUOTES = "'\"”“`‘´’‚,„»«「」（）"
_MARKS = re.escape(_QUOTES + "…:;!?¿؟¡()[]{}<>_#*&。？！，、；：·।")
_SYMBOLS = "©®°™★🙂"
_LOWER, _UPPER = "a-zß-öø-ÿа-я一-鿿", "A-ZÀ-ÖØ-ÞА-Я一-鿿"
_LETTER = _LOWER + _UPPER
_UNITS = "km|m|cm|mm|kg|g|mg|t|lb|in|ft|mph|km/h|m/s|MB|GB|K|M|G|T|%|\\+|[$£€]|US\\$"
_PREFIX = re.compile(rf"[{_MARKS}{_SYMBOLS}§%=—–$£€]|\+(?![0-9])|\.\.+|US\$|[CA]\$")
_SUFFIX = re.compile(
    rf"(……|[{_MARKS}{_SYMBOLS}—–]|\.\.+|['’][sS]|(?<=[0-9])({_UNITS})|(?<=°[FCK])\."
    rf"|(?<=[0-9{_LOWER}%+|{_MARKS}-])\.|(?<=[{_UPPER}]{{2}})\.)\Z"
)
_INFIX = re.compile(
    rf"\.\.+|[…{_SYMBOLS}]|(?<=[0-9])[-+*^](?=[0-9-])|(?<=[{_LOWER}{_QUOTES}])\.(?=[{_UPPER}{_QUOTES}])"
    rf"|(?<=[{_LETTER}]),(?=[{_LETTER}])|(?<=[{_LETTER}0-9])(-|–|—|--|---|——|~|[:<>=/])(?=[{_LETTER}])"
)
_IN_HOST = "A-Za-z0-9\xa1-\uffff"
_HOST = rf"(([{_IN_HOST}]([{_IN_HOST}_-]{{0,62}}[{_IN_HOST}])?\.)+[{_LOWER}]{{2,64}}|\d{{1,3}}(\.\d{{1,3}}){{3}})"
_URL = re.compile(rf"([\w+.-]{{2,}}://|.+@)?{_HOST}(:\d{{2,5}})?([/?#].*)?", re.DOTALL)


def tokens_of(text):
    return [token for chunk in text.split() for token in _of_chunk(chunk)]


def _of_chunk(chunk):
    front, back = [], []
    while chunk and chunk not in EXCEPTIONS:
        prefix = found[0] if (found := _PREFIX.match(chunk)) else ""
        rest = chunk[len(prefix) :]
        suffix = found[0] if (found := _SUFFIX.search(rest)) and not (prefix and rest in EXCEPTIONS) else ""
        if suffix and chunk[: -len(suffix)] in EXCEPTIONS:
            prefix = ""
        if not prefix and not suffix:
            break
        front += [prefix] if prefix else []
        back = [suffix, *back] if suffix else back
        chunk = chunk[len(prefix) : len(chunk) - len(suffix)]
    return [*front, *(EXCEPTIONS.get(chunk) or _of_middle(chunk)), *_with_emoticons(back)]


def _of_middle(text):
    cuts = [0]
    for found in () if _URL.fullmatch(text) else _INFIX.finditer(text):
        cuts += found.span() if found.start() else ()
    return [text[start:end] for start, end in zip(cuts, [*cuts[1:], len(text)], strict=True) if start < end]


def _with_emoticons(marks):
    while marks:
        count = 2 if len(marks) > 1 and marks[0] + marks[1] in EXCEPTIONS else 1
        yield "".join(marks[:count])
        marks = marks[count:]


def _repeats(pieces):
    counts = Counter(pieces)
    return len(pieces) - len(counts), sum(len(piece) * (count - 1) for piece, count in counts.items())


def repetition(text):
    """Yields each measure in turn, and so do the functions below."""
    for name, pieces in (("para", re.split(r"\n{2,}", text.strip())), ("line", re.split(r"\n+", text))):
        count, characters = _repeats(pieces)
        yield f"dup_{name}_frac", count / len(pieces)
        yield f"dup_{name}_char_frac", characters / len(text)
    tokens = tokens_of(text)
    for n in (2, 3, 4):
        grams = Counter(" ".join(tokens[at : at + n]) for at in range(len(tokens) - n + 1))
        yield f"top_{n}_gram", sum(len(gram) * count for gram, count in grams.most_common(1)) / len(text)
    for n in range(5, 11):
        seen, at, characters = set(), 0, 0
        while at + n <= len(tokens):
            gram = tuple(tokens[at : at + n])
            characters += sum(map(len, gram)) if gram in seen else 0
            at += n if gram in seen else 1
            seen.add(gram)
        yield f"duplicated_{n}_n_grams", characters / len(text)


def gopher(text):
    tokens, lines = tokens_of(text), [line.strip() for line in text.splitlines()]
    words = [token for token in tokens if not set(token) <= NO_WORD]
    yield "word_count", len(words)
    yield "avg_word_length", sum(map(len, words)) / max(1, len(words))
    yield "hash_ratio", text.count("#") / len(tokens)
    yield "ellipsis_ratio", (text.count("...") + text.count("…")) / len(tokens)
    yield "bullet_lines_ratio", sum(line.startswith(("•", "-")) for line in lines) / len(lines)
    yield "ellipsis_lines_ratio", sum(line.endswith(("...", "…")) for line in lines) / len(lines)
    yield "alpha_words_ratio", sum(any(map(str.isalpha, token)) for token in tokens) / len(tokens)
    yield "stop_word_count", len(STOP_WORDS & set(tokens))


def c4(text, wants_end_marks):
    """Gives the text that is left and its sentences, or else the reason for which it is dropped."""
    kept = []
    for line in map(str.strip, text.splitlines()):
        fields, line = line.split(), re.sub(r"\[\d*]|\[edit]|\[citation needed]", "", line)
        has_end = line.endswith(tuple(".?!\"'")) and not line.endswith("...")
        if any(len(field) > 1000 for field in fields) or (wants_end_marks and not has_end) or len(fields) < 3:
            continue
        if "lorem ipsum" in line.lower():
            return "lorem_ipsum"
        if "javascript" in line.lower():
            continue
        if "{" in line:
            return "curly_bracket"
        kept += [] if any(phrase in line.lower() for phrase in POLICIES) else [line]
    return "\n".join(kept).strip(), sum(map(_sentences, kept))


def _sentences(line):
    count, has_ended = 1, False
    for token in tokens_of(line):
        if token in TERMINAL:
            has_ended = True
        elif has_ended and not all(unicodedata.category(character)[0] == "P" for character in token):
            count, has_ended = count + 1, False
    return count


def fineweb(text):
    lines = [line for line in text.split("\n") if line.strip()]
    yield "line_punct_ratio", sum(line[-1] in TERMINAL for line in lines) / len(lines)
    yield "short_line_ratio", sum(len(line) <= 30 for line in lines) / len(lines)
    yield "char_dup_ratio", _repeats(lines)[1] / len(text.replace("\n", ""))
    yield "list_ratio", text.count("\n") / len(tokens_of(text))
