"""The regular expressions that native/split.c matches by hand, as tokenizer files spell them."""

from silo.encode.program import PreTokenizer

GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
HAN_AND_KANA = "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+"

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_CAPITAL, _SMALL = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_WHITE_SPACE = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_DIGITS = {r"\p{N}": 1, r"\p{N}{1}": 1, r"\p{N}{1,3}": 3, r"\p{N}+": 2**31 - 1}


def _cl100k(digits: str, letter: str = r"\p{L}", sign: str = r"[^\s\p{L}\p{N}]") -> str:
    return rf"{_CONTRACTION}|{_LEAD}{letter}+|{digits}| ?{sign}+[\r\n]*|{_WHITE_SPACE}"


def _o200k(digits: str, ending: str) -> str:
    words = f"{_LEAD}{_CAPITAL}*{_SMALL}+{ending}|{_LEAD}{_CAPITAL}+{_SMALL}*{ending}"
    return rf"{words}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_WHITE_SPACE}"


def _kimi() -> str:
    capital, small = (rf"{letters[:-1]}&&[^\p{{Han}}]]" for letters in (_CAPITAL, _SMALL))
    words = f"{_LEAD}{capital}*{small}+{_CONTRACTION}?|{_LEAD}{capital}+{small}*{_CONTRACTION}?"
    return rf"[\p{{Han}}]+|{words}|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_WHITE_SPACE}"


DEEPSEEK = (
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
    rf"| ?[\p{{P}}\p{{S}}]+[\r\n]*|{_WHITE_SPACE}"
)

_KNOWN = {
    GPT2: PreTokenizer("gpt2"),
    HAN_AND_KANA: PreTokenizer("han_and_kana"),
    DEEPSEEK: PreTokenizer("deepseek"),
    _kimi(): PreTokenizer("kimi", 3),
    r"\d{1,3}(?=(?:\d{3})*\b)": PreTokenizer("thousands"),
} | {
    pattern: PreTokenizer(kind, most)
    for digits, most in _DIGITS.items()
    for kind, pattern in {
        "digits": digits,
        "cl100k": _cl100k(digits),
        "cl100k_with_marks": _cl100k(digits, r"[\p{L}\p{M}]", r"[^\s\p{L}\p{M}\p{N}]"),
        "o200k": _o200k(digits, _CONTRACTION + "?"),
        "o200k_without_contractions": _o200k(digits, ""),
    }.items()
}


def known_pattern(regex: str) -> PreTokenizer | None:
    # DeepSeek's file has the line ends themselves where others have their escapes.
    return _KNOWN.get(regex.replace("\r", r"\r").replace("\n", r"\n"))
