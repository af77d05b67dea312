"""Writes silo/encode/native/unicode_data.h. Needs tokenizers 0.23 and regex 2025.11.3.

The parts of `tokenizers` follow different versions of Unicode, so each property is found by asking the part that
uses it. Only the classes for grapheme clusters, which it does not show, come from the regex package, in a release
that follows Unicode 17 as `tokenizers` does.
"""

import sys
import textwrap
import unicodedata
from itertools import groupby
from pathlib import Path

import regex
import tokenizers
from tokenizers import normalizers, pre_tokenizers

TARGET = Path(__file__).resolve().parents[1] / "silo" / "encode" / "native" / "unicode_data.h"
CHARACTERS = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]
EVERYTHING = "".join(CHARACTERS)
HANGUL_SYLLABLES = set(map(chr, range(0xAC00, 0xD7A4)))
"""They decompose by arithmetic."""
GRAPHEME_CLASSES = {
    "G_CONTROL": r"[\p{GCB=Control}\r\n]",
    "G_JOINER": r"\p{GCB=ZWJ}",
    "G_LINKER": r"[\p{InCB=Linker}&&\p{GCB=Extend}]",
    "G_EXTEND": r"[\p{InCB=Extend}&&\p{GCB=Extend}]",
    "G_NON_JOINER": r"\p{GCB=Extend}",
    "G_SPACING_MARK": r"\p{GCB=SpacingMark}",
    "G_PREPEND": r"\p{GCB=Prepend}",
    "G_CONSONANT": r"\p{InCB=Consonant}",
    "G_PICTOGRAPH": r"\p{Extended_Pictographic}",
    **{f"G_HANGUL_{kind}": rf"\p{{GCB={kind}}}" for kind in ("L", "V", "T", "LV", "LVT")},
}


def matching(pattern, text=EVERYTHING):
    split = pre_tokenizers.Split(tokenizers.Regex(pattern), "removed", invert=True)
    return {character for piece, _ in split.pre_tokenize_str(text) for character in piece}


def splitting_into(count, splitter):
    """The characters that, between two letters, give `count` pieces."""
    return {character for character in CHARACTERS if len(splitter.pre_tokenize_str(f"a{character}a")) == count}


def changes(normalizer):
    results = zip(CHARACTERS, map(normalizer.normalize_str, CHARACTERS), strict=True)
    return {character: result for character, result in results if result != character}


def bert_changes(step):
    steps = dict.fromkeys(("clean_text", "handle_chinese_chars", "strip_accents", "lowercase"), False)
    return changes(normalizers.BertNormalizer(**steps | {step: True}))


def deleted(changed):
    return {character for character, result in changed.items() if not result}


def combining_classes(canonical):
    """A mark that `tokenizers` knows changes places with one of the highest class, or of the lowest."""
    decompose = normalizers.NFD().normalize_str
    return {
        mark: unicodedata.combining(mark)
        for mark in CHARACTERS
        if unicodedata.combining(mark) and mark not in canonical
        if any(decompose(pair) != pair for pair in ("\u0345" + mark, mark + "\u0334"))
    }


def compositions(canonical):
    compose, found = normalizers.NFC().normalize_str, {}
    for character in canonical.keys() - HANGUL_SYLLABLES:
        parts = "".join(chr(int(code, 16)) for code in unicodedata.decomposition(character).split())
        if len(parts) == 2 and compose(parts) == character:
            found[parts] = character
    return found


def character_classes(bert_punctuation):
    """Earlier classes take precedence."""
    spaces, symbols = matching(r"\s"), matching(r"[\p{P}\p{S}]")
    assert spaces == splitting_into(2, pre_tokenizers.WhitespaceSplit())
    return {
        "SPACE": {" "},
        "LINE_END": {"\r", "\n"},
        "BLANK": spaces,
        "APOSTROPHE": {"'"},
        "SLASH": {"/"},
        "METASPACE": {"▁"},
        "ASCII_PUNCTUATION": set(filter(str.isascii, symbols)),
        "PUNCTUATION": symbols & bert_punctuation,
        "SYMBOL": symbols,
        "UPPER": matching(r"[\p{Lu}\p{Lt}]"),
        "LOWER": matching(r"\p{Ll}"),
        "CASELESS": matching(r"\p{L}"),
        "MARK": matching(r"\p{M}"),
        "NUMBER": matching(r"\p{N}"),
    }


def first_class(classes):
    return {character: name for name, members in reversed(classes.items()) for character in members}


def array(declaration, items):
    body = textwrap.fill(" ".join(f"{item}," for item in items), 120, break_long_words=False)
    return f"static const {declaration}[] = {{\n{body}\n}};\n"


def mapping(name, changed):
    codes, rows = [], []
    for character in sorted(changed.keys() - HANGUL_SYLLABLES):
        rows.append(f"{{{ord(character):#x},{len(codes)}}}")
        codes += [hex(ord(part)) for part in changed[character]]
    rows.append(f"{{0x110000,{len(codes)}}}")
    return array(f"Mapping {name}", rows) + array(f"uint32_t {name}_codes", codes)


def main():
    if not tokenizers.__version__.startswith("0.23."):
        sys.exit(f"expected tokenizers 0.23, found {tokenizers.__version__}")
    canonical, lowercase = changes(normalizers.NFD()), changes(normalizers.Lowercase())
    compatible = {old: new for old, new in changes(normalizers.NFKD()).items() if new != canonical.get(old)}
    combining, composed = combining_classes(canonical), compositions(canonical)
    hangul_vowels_and_finals = map(chr, (*range(0x1161, 0x1176), *range(0x11A8, 0x11C3)))
    joins_previous = {*combining, *(pair[1] for pair in composed), *hangul_vowels_and_finals}
    bert_punctuation = splitting_into(3, pre_tokenizers.BertPreTokenizer())
    flags = {
        "NUMERIC": splitting_into(3, pre_tokenizers.Digits()),
        "WORD": splitting_into(1, pre_tokenizers.Whitespace()),
        "BERT_CONTROL": deleted(bert_changes("clean_text")),
        "BERT_BLANK": {old for old, new in bert_changes("clean_text").items() if new},
        "BERT_HAN": bert_changes("handle_chinese_chars"),
        "BERT_PUNCTUATION": bert_punctuation,
        "NONSPACING": deleted(bert_changes("strip_accents")),
        "ACCENT": deleted(changes(normalizers.StripAccents())),
        "HAS_LOWERCASE": lowercase,
        "CANONICAL": canonical,
        "COMPATIBLE": compatible,
        "HAN": matching(r"\p{Han}"),
        "DECIMAL": matching(r"\d"),
        "JOINS_DIGITS": matching(r"(?<=0)\B.", "".join(f"0{character} " for character in CHARACTERS)),
        "UNSTABLE": {
            *changes(normalizers.NFC()),
            *(character for character in CHARACTERS if canonical.get(character, character)[0] in joins_previous),
        },
    }
    classes = first_class(character_classes(bert_punctuation))
    # The cuts for Kimi's pattern rely on this.
    assert {classes.get(character) for character in flags["HAN"]} <= {"CASELESS", "MARK", "NUMBER", "SYMBOL"}
    graphemes = first_class({name: regex.findall(f"(?V1){of}", EVERYTHING) for name, of in GRAPHEME_CLASSES.items()})

    def properties(character):
        names = [classes.get(character, "OTHER"), *(name for name, members in flags.items() if character in members)]
        names += [graphemes[character]] if character in graphemes else []
        return "|".join(names + ([f"COMBINING({combining[character]})"] if character in combining else []))

    runs = [(ord(next(members)), kind) for kind, members in groupby(CHARACTERS, properties)]
    kinds = {kind: number for number, kind in enumerate(dict.fromkeys(kind for _, kind in runs))}
    pairs = (f"{{{ord(pair[0]):#x},{ord(pair[1]):#x},{ord(composed[pair]):#x}}}" for pair in sorted(composed))
    parts = [
        "/* Generated by scripts/make_unicode_data.py from the behaviour of tokenizers 0.23. Do not edit. */\n",
        array("uint32_t kinds", kinds),
        array("Run runs", (f"{{{first:#x},{kinds[kind]}}}" for first, kind in runs)),
        mapping("lowercase", lowercase),
        mapping("canonical", canonical),
        mapping("compatible", compatible),
        array("Composition compositions", pairs),
    ]
    TARGET.write_text("\n".join(parts))


if __name__ == "__main__":
    main()
