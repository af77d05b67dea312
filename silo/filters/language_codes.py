"""Names each language in one way: by its code of two letters where it has one."""

import functools
import re

from silo.phrases import bad_option

_CODE = re.compile(r"([A-Za-z]{2,3})(?:[_-]([A-Za-z]{4}))?(?:[_-][A-Za-z]{2})?")
_OTHER_NAMES = {"iw": "he", "jw": "jv", "in": "id", "ji": "yi", "fil": "tl", "tgl": "tl", "nno": "nn"}
_OTHER_NAMES |= dict.fromkeys(("no", "nor", "nob"), "nb")
_ALWAYS_ONE = ("zh", "ja", "ko")
"""Their scripts go by several names."""


@functools.lru_cache(4096)
def as_code(name: str) -> str | None:
    """Reads a name such as de, deu or deu_Latn. An unusual script stays in the code, as in hi-Latn."""
    if not (found := _CODE.fullmatch(name)):
        return None
    language, script = found[1].lower(), (found[2] or "").title()
    if len(language) == 3 and language not in _OTHER_NAMES:
        import langcodes

        language = langcodes.Language.get(language).prefer_macrolanguage().language or language
    language = _OTHER_NAMES.get(language, language)
    return (
        f"{language}-{script}"
        if script and language not in _ALWAYS_ONE and script != _usual_script(language)
        else language
    )


def checked_code(name: str) -> str:
    if not (isinstance(name, str) and (code := as_code(name))):
        raise bad_option("language", "a code such as en or zh", name)
    return code


def _usual_script(language: str) -> str | None:
    import langcodes

    return langcodes.Language.get(language).maximize().script
