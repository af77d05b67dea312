"""Recognises personal identifiers in a line of text. Each pattern is bounded, so that any line takes linear time."""

import ipaddress
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

EMAIL, IPV4, IPV6 = "email@example.com", "192.0.2.1", "2001:db8::1"
CARD, IBAN = "0000 0000 0000 0000", "XX00 0000 0000 0000"
"""No issuer and no country has these."""
Found = Iterator[tuple[int, int, str]]
"""The start and the end of each identifier, and what takes its place."""

# Letters of scripts that put no space around an address are no part of it.
_LETTER = r"A-Za-z0-9\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u024f\u0370-\u03ff\u0400-\u052f"
_LOCAL_PART_REVERSED = re.compile(rf"[{_LETTER}_%+-](?:[{_LETTER}_%+-]|[.'](?=[{_LETTER}_%+-])){{0,127}}")
_DOMAIN = re.compile(
    rf"(?:[{_LETTER}][{_LETTER}-]{{0,62}}+\.){{1,12}}(?:xn--[a-z0-9-]{{2,59}}|(?:(?!\d)[{_LETTER}]){{2,24}})"
)
_ENDING_OF_A_FILE = re.compile(
    r"(?i).*\.(png|jpe?g|gif|svg|webp|avif|ico|bmp|tiff?|pdf|css|[mc]?js|json|html?|php|mp[34]|service|tgz|gz)"
)
_BEFORE_A_GLUED_WORD = re.compile(
    r"[a-z0-9.-]+\.[a-z]{2,}(?=[A-Z]\w*$)|[a-z0-9.-]+(?=\.(?!Com|Org|Net|Edu|Gov)[A-Z][a-z]{2,}$)"
)
"""A domain in small letters ends where a capital starts the next word or sentence."""
_RESERVED_DOMAIN = re.compile(r"(?i)(.*\.)?example\.(com|org|net)")
_PATH_AFTER_COLON = re.compile(r":[\w~/-]+/")

_IPV4 = re.compile(r"(?<![A-Za-z0-9_])(?<![A-Za-z0-9]\.)\d{1,3}(?:\.\d{1,3}){3}(?![A-Za-z0-9_]|\.\d)", re.ASCII)
_IPV6 = re.compile(r"(?<![0-9A-Za-z])[23][0-9A-Fa-f]{3}(?::[0-9A-Fa-f]{0,4}){2,7}(?![0-9A-Za-z])")
_BEFORE_A_VERSION = re.compile(
    r"(?i)(\b(versi[oó]n(s|e|en)?|vers?|v|release|build|rev|revision|firmware|update|upgraded? to|patch|kernel|driver|"
    r"sections?|sec|chapter|clause|paragraph|para|article|annex|table|figure|fig|rule|ec|abschnitt|kapitel|"
    r"chapitre|secci[oó]n|cap[ií]tulo|apartado|se[cç]{1,2}ão|sezione|capitolo|верси[яи]|раздел\w{0,2}|пункт\w{0,2}|п)"
    r"\.?( is| number| no\.?)?|§|第|版本|バージョン|[=<>~!]=)[\s:=\"'(]{0,3}$"
)
_THOUSANDS = re.compile(r"\d{1,3}(\.\d{3}){3}")
_CURRENCY = r"[$€£₺]|\b(?i:euros?|eur|usd|dollars?|rp|tl|kr|pesos|reais|rupiah|lira|đồng)\b"
_CURRENCY_BEFORE, _CURRENCY_AFTER = re.compile(rf"(?:{_CURRENCY})\.?\s?$"), re.compile(rf"\s?(?:{_CURRENCY})")
_OF_NETWORKS = re.compile(r"(?i)(address|client|from|gateway|host|ping|proxy|server|source) ")

_CARD = re.compile(
    r"(?<![A-Za-z0-9_/])(?<!\d[.,-])"
    r"(?:\d{13,19}|\d{4}([ \xa0-])(?:\d{4}\1\d{4}\1\d{4}|\d{6}\1\d{4,5}))(?![A-Za-z0-9_]|[.,-]\d)",
    re.ASCII,
)
_OF_AN_ISSUER = re.compile(
    r"4(\d{12}|\d{15}|\d{18})|(5[1-5]|2[2-7])\d{14}|3[47]\d{13}|3(0[0-5]|[689]\d)\d{11}|(35\d\d|6011|6[245]\d\d)\d{12,15}"
)
_IBAN = re.compile(r"(?<![A-Za-z0-9])([A-Z]{2})\d\d(?:[ \xa0]?[A-Z0-9]){11,30}", re.ASCII)
_COUNTRIES_BY_LENGTH = {
    15: "NO",
    16: "BE",
    18: "DK FI FK FO GL NL SD",
    19: "MK SI",
    20: "AT BA EE KZ LT LU MN XK",
    21: "CH HR LI LV",
    22: "BG BH CR DE GB GE IE ME RS VA",
    23: "AE GI IL IQ OM SO TL",
    24: "AD CZ ES MD PK RO SA SE SK TN VG",
    25: "LY PT ST",
    26: "IR IS TR",
    27: "BI DJ FR GR IT MC MR SM",
    28: "AL AZ BY CY DO GT HU LB MA NI PL SV",
    29: "BR EG PS QA UA",
    30: "JO KW MU YE",
    31: "MT SC",
    32: "LC",
    33: "RU",
}
_IBAN_LENGTHS = {country: length for length, countries in _COUNTRIES_BY_LENGTH.items() for country in countries.split()}


def _emails(line: str) -> Found:
    """Finds each @, and grows the address from there."""
    at = line.find("@")
    while at >= 0:
        domain = _domain_at(line, at + 1)
        backwards = _LOCAL_PART_REVERSED.match(line[max(0, at - 129) : at][::-1]) if domain else None
        if backwards and _is_address(backwards[0][::-1], domain, line[(end := at + 1 + len(domain)) : end + 80]):
            yield at - backwards.end(), end, EMAIL
        at = line.find("@", at + 1)


def _domain_at(line: str, start: int) -> str:
    """Gives the domain that starts there, if one does, without a word that is glued to its end."""
    found = _DOMAIN.match(line, start)
    if glued := found and _BEFORE_A_GLUED_WORD.match(found[0]):
        found = _DOMAIN.fullmatch(glued[0])
    return found[0] if found else ""


def _is_address(local: str, domain: str, following: str) -> bool:
    """Tells an address from a file's name, a package's version, a product of matrices and a repository."""
    if _ENDING_OF_A_FILE.fullmatch(domain) or _RESERVED_DOMAIN.fullmatch(domain) or re.match(r"\d+\.\d+\.\d", domain):
        return False
    is_product = len(local) == 1 and re.fullmatch(r"\w\.(?!com|org|net|edu|gov)\w{3,}", domain)
    return not (is_product or (local == "git" and _PATH_AFTER_COLON.match(following)))


def _ips(line: str) -> Found:
    for found in _IPV4.finditer(line) if line.count(".") >= 3 else ():
        if _is_public(found[0]) and not (_is_version(line, found) or _is_money(line, found)):
            yield *found.span(), IPV4
    for found in _IPV6.finditer(line) if line.count(":") >= 2 else ():
        address = found[0] if found[0].endswith("::") else found[0].rstrip(":")
        is_slice = re.fullmatch(r"\d+::\d*", address)  # As in a[2000::2]
        if _is_public(address) and not is_slice:
            yield found.start(), found.start() + len(address), IPV6


def _is_public(text: str) -> bool:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return False
    return address.is_global and not address.is_multicast


def _is_version(line: str, found: re.Match[str]) -> bool:
    """Tells whether four numbers are those of a version or of a section, by what stands before them."""
    before = line[max(0, found.start() - 24) : found.start()]
    is_low = all(int(number) < 20 for number in found[0].split("."))
    is_heading = is_low and not before.strip() and re.match(r"\.?\s+\w", line[found.end() : found.end() + 8])
    is_in_a_name = re.search(r"[A-Za-z][/-]$", before) and (
        is_low or found[0].endswith(".0.0")
    )  # As in Chrome/120.0.0.0
    product = re.search(r"\b[A-Z][a-z]\w+ $", before)  # As in Firefox 2.0.0.16
    follows_a_product = is_low and ".0." in found[0] and product and not _OF_NETWORKS.fullmatch(product[0])
    return bool(is_heading or is_in_a_name or follows_a_product or _BEFORE_A_VERSION.search(before))


def _is_money(line: str, found: re.Match[str]) -> bool:
    """Tells whether four numbers are one amount, with full stops between its thousands."""
    before = line[max(0, found.start() - 12) : found.start()]
    has_currency = _CURRENCY_BEFORE.search(before) or _CURRENCY_AFTER.match(line, found.end())
    return bool(has_currency and _THOUSANDS.fullmatch(found[0]))


def _cards(line: str) -> Found:
    for found in _CARD.finditer(line):
        digits = re.sub(r"\D", "", found[0])
        if _OF_AN_ISSUER.fullmatch(digits) and _passes_luhn(digits):
            yield *found.span(), CARD


def _passes_luhn(digits: str) -> bool:
    plain, doubled = digits[::-2], digits[-2::-2]
    return (sum(map(int, plain)) + sum(sum(divmod(2 * int(digit), 10)) for digit in doubled)) % 10 == 0


def _ibans(line: str) -> Found:
    start = 0
    while found := _IBAN.search(line, start):
        start = found.start() + 4
        places = [place for place in range(*found.span()) if line[place].isalnum()][: _IBAN_LENGTHS.get(found[1], 0)]
        if len(places) != _IBAN_LENGTHS.get(found[1]):
            continue
        account, end = "".join(line[place] for place in places), places[-1] + 1
        as_number = int("".join(str(int(character, 36)) for character in account[4:] + account[:4]))
        if as_number % 97 == 1 and not re.match(r"[A-Za-z0-9]", line[end : end + 1]):
            yield found.start(), end, IBAN
            start = end


_FINDERS: dict[str, Callable[[str], Found]] = {"email": _emails, "ip": _ips, "iban": _ibans, "card": _cards}
KINDS = tuple(_FINDERS)


def replaced(line: str, kinds: Sequence[str], counts: Counter[str]) -> str:
    """Replaces the identifiers of some kinds, and counts them."""
    for kind in kinds:
        pieces, copied = [], 0
        for start, end, stand_in in sorted(_FINDERS[kind](line)):
            if end > copied:
                pieces += [line[copied : max(start, copied)], stand_in]
                copied = end
                counts[kind] += 1
        line = "".join([*pieces, line[copied:]])
    return line
