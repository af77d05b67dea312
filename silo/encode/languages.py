"""The tokens with which NLLB and mBART name a text's language."""

import re
from typing import Any, NamedTuple

from silo.encode.spec import TokenizerSpec
from silo.schema import FramePiece, Template, TokenizerFacts

_CODE = re.compile(r"[a-z]{3}_[A-Z][a-z]{3}|[a-z]{2}_[A-Z]{2}")


class Languages(NamedTuple):
    ids: dict[str, int]
    """The id of every added token, and not only of the codes, since people add languages under names of their own."""
    source: str | None
    target: str | None
    """The code of the target's language, if the tokenizer's settings name one."""
    comes_last: bool

    @property
    def codes(self) -> list[str]:
        return list(filter(_CODE.fullmatch, self.ids))

    def template(self, facts: TokenizerFacts, language: str, comes_last: bool) -> Template:
        """Builds the template that puts a language's code and the eos around a text.

        transformers builds it anew too, whatever the file has.
        """
        text, code = FramePiece(side=0), FramePiece((self.ids[language],))
        end = FramePiece(() if (eos := facts.special_ids["eos"]) is None else (eos,))
        return Template((text, end, code) if comes_last else (code, text, end))


def read_languages(spec: TokenizerSpec, settings: dict[str, Any]) -> Languages:
    def code_among(ids: tuple[int, ...]) -> str | None:
        return next(filter(_CODE.fullmatch, (spec.added_tokens.get(number, "") for number in ids)), None)

    first, last = code_among(spec.facts.single.prefix), code_among(spec.facts.single.suffix)
    # NLLB's own files are older than the correction that put its language first.
    is_nllb = str(settings.get("tokenizer_class")).startswith("Nllb")
    comes_last = bool(settings.get("legacy_behaviour") if is_nllb else last)
    ids = {token: number for number, token in spec.added_tokens.items()}
    return Languages(ids, settings.get("src_lang") or first or last, settings.get("tgt_lang"), comes_last)
