"""Where raw text can be cut without changing its ids, decided from the tokenizer's configuration.

Long texts are cut so for `tokenizers`, and all texts for the cap on words. Anything not known to be safe gets no cuts.
"""

import contextlib
import re
import unicodedata
from collections.abc import Callable

import msgspec

from silo.encode.config import AddedToken, Step, TokenizerConfig
from silo.encode.patterns import known_pattern
from silo.errors import TokenizerError

ANY, NOT_SPACE, SPACE, LINE_END = r"[\s\S]", "[^ ]", " ", r"[\r\n]"
SOLID = r"[^\x00-\x20\x7f\s\u180e]"
ASCII_SOLID, LETTER, PUNCTUATION, HAN = "[!-~]", "[A-Za-z]", r"[!-/:-@\[-`{-~]", r"[\u4e00-\u9fff]"

_PROBE = (
    "Rain, rain\ngo away.\n\nDon't  re-run\tit:\r\n1. x=(a+b)*22 \x0b y\x0cz \u00a0 é e\u0301 <\u0338 ΟΔΟΣ. "
    "中文，a中b かな “q” 🙂 end_ \n"
)
# These change a character at a time, and never join anything to a following space.
_LOCAL = {"BertNormalizer", "Lowercase", "NFC", "NFD", "NFKC", "NFKD", "StripAccents", "Precompiled", "Nmt"}
# These also leave ASCII punctuation alone. NFC does not: it joins "<" and U+0338.
_KEEPS_PUNCTUATION = {"BertNormalizer", "Lowercase", "NFD", "StripAccents"}


class Rule(msgspec.Struct, frozen=True):
    """A rule for safe cuts: text is cut between two characters if they match the two classes of any pair."""

    pairs: tuple[tuple[str, str], ...] = ()
    guards: tuple[str, ...] = ()
    """Added tokens that the rule could cut through. Text that holds one needs a coarser rule."""

    def pattern(self) -> re.Pattern[str]:
        return re.compile("|".join(f"(?<={after})(?={before})" for after, before in self.pairs) or "(?!)")


def holds(rule: Rule, encode: Callable[[list[str]], list[int]]) -> bool:
    """Tells whether cutting a probe text by the rule leaves its ids unchanged.

    This catches what the configuration does not show, such as a compiled normalizer's table.
    """
    with contextlib.suppress(TokenizerError):
        return bool(rule.pairs) and encode(rule.pattern().split(_PROBE)) == encode([_PROBE])
    return False


class Cuts(msgspec.Struct, frozen=True):
    spaces: Rule = Rule()
    """The rule that cuts only between words."""
    fine: Rule = Rule()
    """The rule that also cuts at punctuation and the like, for text that has no spaces."""
    separator: AddedToken | None = None
    """A token between which words are encoded as they are alone, so that many fit in one call."""


def find_cuts(config: TokenizerConfig, unknown_id: int | None) -> Cuts:
    normalizers, splitters = config.normalizers(), config.splitters()
    spaces, fine = _pipeline_rules(normalizers, splitters)
    if not spaces.pairs:
        return Cuts()
    crossing, inner, fine_cut = [], [], fine.pattern()
    for token in config.added_tokens:
        crosses_spaces = token.rstrip or any(map(str.isspace, token.content))
        crosses_fine = token.single_word or bool(fine_cut.search(token.content))
        if token.normalized and normalizers:
            # It is matched after normalizing, so it cannot be looked for in the raw text.
            if token.rstrip or not _stays_one_word(token.content, normalizers):
                return Cuts()
            if crosses_fine or not token.content.isascii():
                fine = spaces
        elif crosses_spaces:
            crossing.append(token.content)
        elif crosses_fine:
            inner.append(token.content)
    separators = [
        token
        for token in config.added_tokens
        if re.fullmatch(r"[<\[][!-~]*[>\]]", token.content)
        and not (token.lstrip or token.rstrip or token.single_word or (token.normalized and normalizers))
        and token.id != unknown_id
    ]
    marks_first_word = any(step.get("prepend_scheme") == "first" for step in splitters)
    return Cuts(
        msgspec.structs.replace(spaces, guards=tuple(crossing)),
        msgspec.structs.replace(fine, guards=tuple(inner)),
        None if marks_first_word else min(separators, key=lambda token: len(token.content), default=None),
    )


def _stays_one_word(content: str, normalizers: list[Step]) -> bool:
    if content.isspace() and all(step.get("type") == "NFC" for step in normalizers):
        return True  # No cut falls inside a run of white space.
    spelled = unicodedata.normalize("NFKD", content)
    # Normalizers put spaces around Han, and in place of some symbols and format characters.
    is_plain = ("!" <= one <= "~" or (unicodedata.category(one)[0] in "LM" and one < "\u3400") for one in spelled)
    return all(is_plain)


def _pipeline_rules(normalizers: list[Step], splitters: list[Step]) -> tuple[Rule, Rule]:
    kinds = {step.get("type") for step in normalizers}
    first = splitters[0] if splitters else {}
    spaces = Rule(((SOLID, SPACE),))

    are_local = all(step.get("type") in {*_LOCAL, "Strip"} or _squeezes_spaces(step, " ") for step in normalizers)
    if first.get("type") in ("BertPreTokenizer", "WhitespaceSplit", "Whitespace") and are_local:
        if first["type"] == "BertPreTokenizer" and len(splitters) == 1 and kinds <= _KEEPS_PUNCTUATION:
            pairs = [(ANY, r"[ \t\r\n]"), (NOT_SPACE, PUNCTUATION), (r"[\t\r\n!-/:-@\[-`{-~]", ANY)]
            if any(step.get("handle_chinese_chars") for step in normalizers):
                pairs.append((NOT_SPACE, HAN))
            return spaces, Rule(tuple(pairs))
        return spaces, Rule(((SOLID, r"[ \n]"),))

    if (pattern := _byte_level_pattern(splitters)) and kinds <= {"NFC"}:
        if splitters[-1].get("add_prefix_space", True) or pattern not in ("gpt2", "cl100k"):
            return spaces, spaces
        if pattern == "gpt2":  # Only an apostrophe can start a match that goes on into letters.
            more = ((SOLID, LINE_END), (r"[!-&(-/:-@\[-`{-~]", LETTER))
            return spaces, Rule((*spaces.pairs, (LETTER, PUNCTUATION), *more))
        # Llama 3's pattern joins punctuation to the letters or line ends after it.
        return spaces, Rule((*spaces.pairs, (LETTER, PUNCTUATION), (LETTER, LINE_END)))

    if len(splitters) == 1 and first.get("type") == "Metaspace" and first.get("split", True):
        strips_right = {"type": "Strip", "strip_left": False, "strip_right": True}
        marks = (" ", first.get("replacement", " "))
        others = [step for step in normalizers if step.get("type") not in _LOCAL and step != strips_right]
        if all(_squeezes_spaces(step, *marks) for step in others):
            # Spaces count here, so the character before a cut must be one that no normalizer deletes or blanks.
            rule = Rule(((ASCII_SOLID, SPACE),)) if normalizers else spaces
            return rule, rule
    return Rule(), Rule()


def _squeezes_spaces(step: Step, *into: str) -> bool:
    return step.get("type") == "Replace" and step.get("pattern") == {"Regex": " {2,}"} and step.get("content") in into


def _byte_level_pattern(splitters: list[Step]) -> str | None:
    """Gives the kind of known pattern by which a byte-level pre-tokenizer splits last, if there is one."""
    if not splitters or splitters[-1].get("type") != "ByteLevel":
        return None
    kinds = [_split_kind(step) for step in splitters[:-1] if step.get("type") != "Digits"]
    kinds += ["gpt2"] if splitters[-1].get("use_regex", True) else []
    runs = {"digits", "han_and_kana", "thousands"}
    return kinds[-1] if kinds and set(kinds[:-1]) <= runs and kinds[-1] not in runs else None


def _split_kind(step: Step) -> str | None:
    known = known_pattern(step.get("pattern", {}).get("Regex", "")) if step.get("type") == "Split" else None
    behavior = step.get("behavior"), step.get("invert")
    # Only DeepSeek's patterns leave anything unmatched.
    is_whole = behavior == ("Removed", True) and known and known.kind.startswith(("gpt2", "cl100k", "o200k"))
    return known.kind if known and (behavior == ("Isolated", False) or is_whole) else None
