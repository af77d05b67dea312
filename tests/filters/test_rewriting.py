"""pii and mojibake change what they should, and nothing else."""

import random
from collections import Counter
from itertools import product

import ftfy.bad_codecs  # noqa: F401
import pytest

from silo.filters.identifiers import CARD, EMAIL, IBAN, IPV4, IPV6, KINDS, replaced
from support.filtering import rewritten, verdict_of

REPLACED = [
    ("Write to <{}>.", "anna.o'neil+shop@mail.heron-club.co.uk", EMAIL),
    ("mailto:{}?subject=x", "josé@garza.es", EMAIL),
    ("请联系{}了解详情", "li@heron.cn", EMAIL),
    ("'{}'", "A_1@XN--P1AI.RU", EMAIL),
    ("Ask {}.Then wait", "ann@heron.org", EMAIL),
    ("Mail: {}DRKBerlin", "info@drk.de", EMAIL),
    ("{}", "Ann@Heron.Museum", EMAIL),
    ("{}", "ann@heron.Com", EMAIL),
    ("{}", "x@y.org", EMAIL),
    ("{}", "12345@163.com", EMAIL),
    ("It came from {}.", "93.184.216.34", IPV4),
    ("http://{}:8080/", "93.184.216.34", IPV4),
    ("Server {} is up", "8.8.8.8", IPV4),
    ("地址{}不可用", "93.184.216.34", IPV4),
    ("[{}]:443", "2606:2800:220:1:248:1893:25c8:1946", IPV6),
    ("from 7 {}: refused", "2a00:1450::8a", IPV6),
    ("Card: {}, valid", "4111 1111 1111 1111", CARD),
    ("{} 12/27", "5555-5555-5555-4444", CARD),
    ("Amex {}", "3782 822463 10005", CARD),
    ("no. {}.", "4012888888881881", CARD),
    ("IBAN {} BIC WESTGB2L", "GB82 WEST 1234 5698 7654 32", IBAN),
    ("({})", "DE89370400440532013000", IBAN),
]
LEFT = [
    "version 1.2.3.4",
    "v1.2.3.4 and Version: 12.0.1.45",
    "Firefox 2.0.0.16, Chrome/120.0.0.0, numpy==1.26.4.1",
    "3.1.4.1.5 and 1234.5.6.7 and 1.2.3.456",
    "see section 4.2.1.3",
    "4.2.1.3 Methods",
    "10.0.0.1, 192.168.1.1, 127.0.0.1, 255.255.255.0, 224.0.0.1, ::1 and fe80::1",
    "at 2023:10:05 or 2024:12:30:15",
    "logo@2x.png and icon@3x.WEBP",
    "@heron said a@b, react@18.2.0, meet @ noon.today",
    "git@github.com:heron/silo.git",
    "someone@example.com",
    "y = a[2000::2] + W@x.data; npm i pkg@1.0.0-beta.rc",
    "Great day@home.Then we left",
    "см. раздел 4.2.1.3, 见第4.2.1.3节, voir le chapitre 4.2.1.3",
    "Es kostet 1.200.100.100 Euro, o R$ 2.150.200.100",
    "4111 1111 1111 1112 and 9780306406157 and 1234567890123452 and 0.4111111111111111",
    "DE89370400440532013001 and XX89370400440532013000",
]


@pytest.mark.parametrize(("line", "identifier", "stand_in"), REPLACED)
def test_an_identifier_is_replaced(line, identifier, stand_in):
    assert rewritten("pii", f"first\n{line.format(identifier)}\nlast") == f"first\n{line.format(stand_in)}\nlast"


@pytest.mark.parametrize("text", [*LEFT, f"{EMAIL} {IPV4} {IPV6} {CARD} {IBAN}"])
def test_what_only_looks_like_one_is_left(text):
    assert rewritten("pii", text) == text


def test_kinds_can_be_chosen_and_are_counted():
    verdict = verdict_of("pii:kinds=ip", ["a@heron.org from 8.8.8.8 and 9.9.9.9"])
    assert (verdict.texts[0], verdict.changes) == (f"a@heron.org from {IPV4} and {IPV4}", {"pii_ip": 2})


def test_the_quick_scan_misses_nothing():
    rng, pieces = random.Random(0), [*(found for _, found, _ in REPLACED), *LEFT, *" \n.:-1a@é"]
    for _ in range(2000):
        text = "x" + "".join(rng.choices(pieces, [1] * (len(pieces) - 9) + [8] * 9, k=6))
        assert rewritten("pii", text) == "\n".join(replaced(line, KINDS, Counter()) for line in text.split("\n"))


@pytest.mark.parametrize("unit", ["a@", "1.", "1", "a.", "2000:", "AB12", "a@b.", "Ã©"])
def test_one_long_line_takes_no_quadratic_time(unit):
    for spec in ("pii", "mojibake"):
        assert rewritten(spec, "@ Ã© " + unit * 100_000).startswith("@ ")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *product(["Zürich’s café — a señor", "Ольга читает книгу"], ["latin-1", "sloppy-cp1252", "sloppy-cp1251"]),
        ("Zürich’s café", "mac-roman"),
        ("HÔTEL, voilà le coût des knygų", "sloppy-cp1252"),
    ],
)
def test_mojibake_is_mended(text, encoding):
    broken = text.encode().decode(encoding)
    assert rewritten("mojibake", f"fine “line”\n{broken}\r\n") == f"fine “line”\n{text}\r\n"


@pytest.mark.parametrize(
    "text",
    [
        *["ﬁne “quotes” ＡＢ &amp; <b>", "« café » et Maß“", "IRMÃ E SÃO", "naïve 中文 🙂\r\n"],
        *["“A MINHA IRMÃ”, disse ele.", "«ATÉ AMANHÃ»", "O IRÃ\xa0atacou", "1200 Å² and 9Å³.", "Schraube Ø½ Zoll"],
    ],
)
def test_sound_text_is_not_restyled(text):
    assert rewritten("mojibake", text) == text
