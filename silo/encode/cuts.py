"""Where text can be cut without changing its ids, decided from the tokenizer's configuration.

Anything not known to be safe gets no cuts, and so takes the plain path.
"""

import re
import unicodedata

import msgspec

from silo.encode.config import AddedToken, Step, TokenizerConfig, steps

NOT_COMPILED = "silo was installed without its C kernel; install a C compiler, then silo again"

ANY, NOT_SPACE, SPACE, LINE_END = r"[\s\S]", "[^ ]", " ", r"[\r\n]"
SOLID = r"[^\x00-\x20\x7f\s\u180e]"
ASCII_SOLID, LETTER, PUNCTUATION, HAN = "[!-~]", "[A-Za-z]", r"[!-/:-@\[-`{-~]", r"[\u4e00-\u9fff]"

_GPT2_PATTERN = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_LLAMA3_PATTERNS = [
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
    + digits
    + r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    for digits in (r"\p{N}{1,3}", r"\p{N}")  # Llama 3, Qwen
]
# These change a character at a time, and never join anything to a following space.
_LOCAL = {"BertNormalizer", "Lowercase", "NFC", "NFD", "NFKC", "NFKD", "StripAccents", "Precompiled", "Nmt"}
# These also leave ASCII punctuation alone. NFC does not: it joins "<" and U+0338.
_KEEPS_PUNCTUATION = {"BertNormalizer", "Lowercase", "NFD", "StripAccents"}


class Rule(msgspec.Struct, frozen=True):
    """Text is cut between two characters if they match the two classes of any pair."""

    pairs: tuple[tuple[str, str], ...] = ()
    drops_space: bool = False
    guards: tuple[str, ...] = ()
    """Added tokens that the rule could cut through. Text that holds one needs a coarser rule."""

    def pattern(self) -> re.Pattern[str]:
        return re.compile("|".join(f"(?<={after})(?={before})" for after, before in self.pairs) or "(?!)")

    def tables(self) -> bytes:
        """The rule as the kernel's `Rule` struct. Beyond ASCII a byte stands for a typical character."""
        typical = [chr(byte) if byte < 0x80 else "é" for byte in range(256)]
        first = ["中" if 0xE4 <= byte <= 0xE9 else character for byte, character in enumerate(typical)]
        assert len(self.pairs) <= 4
        tables = bytearray(256)
        for bit, pair in enumerate(self.pairs):
            after, before = map(re.compile, pair)
            for byte in range(256):
                tables[byte] |= bool(after.match(typical[byte])) << 4 + bit | bool(before.match(first[byte])) << bit
        return bytes(tables) + bytes([self.drops_space])


class Cuts(msgspec.Struct, frozen=True):
    spaces: Rule = Rule()
    """Cuts only between words."""
    fine: Rule = Rule()
    """Also cuts at punctuation, say, which leaves fewer distinct words to encode."""
    separator: AddedToken | None = None
    """A token between which words are encoded as they are alone, so that many fit in one call."""


def find_cuts(config: TokenizerConfig, unknown_id: int | None) -> Cuts:
    normalizers, splitters = steps(config.normalizer), config.splitters()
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
    return all(
        "!" <= letter <= "~" or (unicodedata.category(letter)[0] in "LM" and letter < "\u3400") for letter in spelled
    )


def _pipeline_rules(normalizers: list[Step], splitters: list[Step]) -> tuple[Rule, Rule]:
    kinds = {step.get("type") for step in normalizers}
    first = splitters[0] if splitters else {}
    spaces = Rule(((SOLID, SPACE),))

    if first.get("type") in ("BertPreTokenizer", "WhitespaceSplit", "Whitespace") and all(
        step.get("type") in _LOCAL or step.get("type") == "Strip" or _squeezes_spaces(step, " ") for step in normalizers
    ):
        if first["type"] == "BertPreTokenizer" and len(splitters) == 1 and kinds <= _KEEPS_PUNCTUATION:
            pairs = [(ANY, r"[ \t\r\n]"), (NOT_SPACE, PUNCTUATION), (r"[\t\r\n!-/:-@\[-`{-~]", ANY)]
            if any(step.get("handle_chinese_chars") for step in normalizers):
                pairs.append((NOT_SPACE, HAN))
            return spaces, Rule(tuple(pairs), drops_space=True)
        return spaces, Rule(((SOLID, r"[ \n]"),))

    if (pattern := _byte_level_pattern(splitters)) and kinds <= {"NFC"}:
        if splitters[-1].get("add_prefix_space", True):
            return spaces, spaces
        if pattern == _GPT2_PATTERN:  # Only an apostrophe can start a match that goes on into letters.
            more = ((SOLID, LINE_END), (r"[!-&(-/:-@\[-`{-~]", LETTER))
            return spaces, Rule((*spaces.pairs, (LETTER, PUNCTUATION), *more))
        # Llama 3's pattern joins punctuation to the letters or line ends after it.
        return spaces, Rule((*spaces.pairs, (LETTER, PUNCTUATION), (LETTER, LINE_END)))

    if len(splitters) == 1 and first.get("type") == "Metaspace" and first.get("split", True):
        strips_right = {"type": "Strip", "strip_left": False, "strip_right": True}
        marks = (" ", first.get("replacement", " "))
        if all(
            step.get("type") in _LOCAL or step == strips_right or _squeezes_spaces(step, *marks) for step in normalizers
        ):
            # Spaces count here, so the character before a cut must be one that no normalizer deletes or blanks.
            rule = Rule(((ASCII_SOLID, SPACE),)) if normalizers else spaces
            return rule, rule
    return Rule(), Rule()


def _squeezes_spaces(step: Step, *into: str) -> bool:
    return step.get("type") == "Replace" and step.get("pattern") == {"Regex": " {2,}"} and step.get("content") in into


def _byte_level_pattern(splitters: list[Step]) -> str | None:
    """The known pattern by which a byte-level pre-tokenizer splits, if there is one."""
    if not splitters or splitters[-1].get("type") != "ByteLevel":
        return None
    before = [step for step in splitters[:-1] if step.get("type") != "Digits"]
    if splitters[-1].get("use_regex", True):
        return None if before else _GPT2_PATTERN
    if len(before) == 1 and before[0].get("type") == "Split":
        pattern: str | None = before[0].get("pattern", {}).get("Regex")
        keeps_matches = (before[0].get("behavior"), before[0].get("invert")) in (("Isolated", False), ("Removed", True))
        if keeps_matches and pattern in (_GPT2_PATTERN, *_LLAMA3_PATTERNS):
            return pattern
    return None
