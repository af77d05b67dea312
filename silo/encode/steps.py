"""A tokenizer's normalizer, pre-tokenizer and post-processor as the kernel's steps."""

import base64
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from silo.encode.config import Step
from silo.encode.patterns import known_pattern
from silo.encode.program import Normalizer, Prefix, PreTokenizer
from silo.phrases import excerpt

_PLAIN_SPLITTERS = {"BertPreTokenizer": "bert", "WhitespaceSplit": "solid", "Whitespace": "words_or_signs"}


class Unsupported(Exception):
    """Says why the kernel cannot stand in for a tokenizer."""


def _unknown(part: str, step: Step) -> Unsupported:
    pattern = f" with the pattern {excerpt(*step['pattern'].values())}" if "pattern" in step else ""
    return Unsupported(f"silo's encoder does not know this use of the {part} {excerpt(step.get('type'))}{pattern}")


def normalizers_of(step: Step) -> Iterator[Normalizer]:
    match step:
        case {"type": "BertNormalizer", "clean_text": bool(), "handle_chinese_chars": bool(), "lowercase": bool()}:
            strips = step["lowercase"] if step.get("strip_accents") is None else step["strip_accents"]
            wanted = {"clean": step["clean_text"], "space_han": step["handle_chinese_chars"]}
            wanted |= {"NFD": strips, "drop_nonspacing": strips, "lowercase": step["lowercase"]}
            yield from (Normalizer(kind) for kind, is_wanted in wanted.items() if is_wanted)
        case {"type": "NFC" | "NFD" | "NFKC" | "NFKD" as form}:
            yield Normalizer(form)
        case {"type": "Lowercase"}:
            yield Normalizer("lowercase")
        case {"type": "StripAccents"}:
            yield Normalizer("drop_accents")
        case {"type": "Strip", "strip_left": bool(), "strip_right": bool()}:
            yield from (Normalizer(side) for side in ("strip_left", "strip_right") if step[side])
        case {"type": "Prepend", "prepend": str(text)} if text:
            yield Normalizer("prepend", content=text)
        case {"type": "Replace", "pattern": {"String": str(old)}, "content": str(new)} if old:
            yield Normalizer("replace", old.encode(), new)
        case {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": str(new)}:
            yield Normalizer("replace_runs", b"  ", new)
        case {"type": "Replace", "pattern": {"Regex": r"\A +| +\z"}, "content": ""}:
            yield Normalizer("strip_spaces")
        case {"type": "Replace", "pattern": {"Regex": r"\A▁"}, "content": str(new)}:
            yield Normalizer("replace_at_start", "▁".encode(), new)
        case {"type": "Replace", "pattern": {"Regex": r"\s{2,}|[\n\r\t]"}, "content": str(new)}:
            yield Normalizer("replace_white_space", content=new)
        case {"type": "Precompiled", "precompiled_charsmap": str(encoded)} if encoded:
            blob = base64.b64decode(encoded, validate=True)
            trie_end = 4 + int.from_bytes(blob[:4], "little") // 4 * 4
            if trie_end > len(blob):
                raise _unknown("normalizer", step)
            yield Normalizer("charsmap", blob[4:trie_end], blob[trie_end:].decode())
        case _:
            raise _unknown("normalizer", step)


class Splitting(NamedTuple):
    splitters: list[PreTokenizer]
    metaspace: str = " "
    prefix: Prefix = "none"
    byte_level: bool = False

    def then(self, *splitters: PreTokenizer, **changes: Any) -> "Splitting":
        return self._replace(splitters=[*self.splitters, *splitters], **changes)


def splitting_of(steps: list[Step]) -> Splitting:
    so_far = Splitting([])
    for step in steps:
        following = (_with_splitter_of_bytes if so_far.byte_level else _with_splitter)(so_far, step)
        if following is None:
            raise _unknown("pre-tokenizer", step)
        so_far = following
    return so_far


def _with_splitter(so_far: Splitting, step: Step) -> Splitting | None:
    match step:
        case {"type": kind} if kind in _PLAIN_SPLITTERS:
            return so_far.then(PreTokenizer(_PLAIN_SPLITTERS[kind], keeps_gaps=False))
        case {"type": "Digits", "individual_digits": bool(individual)}:
            return so_far.then(PreTokenizer("numeric", most_digits=int(individual)))
        case {"type": "Punctuation", "behavior": "Isolated" | "Contiguous" as behavior}:
            return so_far.then(PreTokenizer("punctuation" if behavior == "Isolated" else "punctuation_runs"))
        case {"type": "Split", "pattern": {"Regex": str(regex)}, "behavior": behavior, "invert": bool(invert)}:
            splitter = known_pattern(regex)
            if splitter and (behavior == "Isolated" or (behavior == "Removed" and invert)):
                return so_far.then(splitter._replace(keeps_gaps=behavior == "Isolated"))
        case {"type": "ByteLevel", "add_prefix_space": bool(adds)} if so_far.metaspace == " ":
            if not (adds and so_far.splitters):
                splitters = [PreTokenizer("gpt2")] if step.get("use_regex", True) else []
                return so_far.then(*splitters, prefix="segments" if adds else "none", byte_level=True)
        case {"type": "Metaspace", "replacement": str(mark)} if len(mark) == 1 and " " == so_far.metaspace != mark:
            scheme = step.get("prepend_scheme", "always")
            prefixes = {"always": "pieces"} if so_far.splitters else {"always": "segments", "first": "first"}
            prefix = (prefixes | {"never": "none"}).get(scheme)
            if prefix and (step.get("add_prefix_space") is not False or scheme == "never"):
                kind = "unsplit_metaspace" if step.get("split") is False else "metaspace"
                return so_far.then(PreTokenizer(kind), metaspace=mark, prefix=prefix)
    return None


def _with_splitter_of_bytes(so_far: Splitting, step: Step) -> Splitting | None:
    """Adds a step that follows ByteLevel, and so sees each byte as a character."""
    match step:
        case {"type": "Digits", "individual_digits": bool(individual)}:
            return so_far.then(PreTokenizer("numeric_bytes", most_digits=int(individual)))
        case {"type": "Split", "pattern": {"Regex": "[0-9][0-9][0-9]"}, "behavior": "Isolated", "invert": False}:
            return so_far.then(PreTokenizer("three_digits"))
    return None


def trim_of(processors: list[Step]) -> Literal["none", "spaces", "spaces_but_prefix"]:
    """Tells whether the post-processor leaves a token's spaces out of its offsets."""
    match [step for step in processors if step.get("trim_offsets")]:
        case []:
            return "none"
        case [step]:
            return "spaces_but_prefix" if step.get("add_prefix_space") else "spaces"
    raise Unsupported("its post-processor trims offsets twice")
