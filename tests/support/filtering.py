"""Filters on their own, and made-up pages for them."""

import array
import itertools
import random

import numpy as np

from silo.filters.compiled import native
from silo.filters.quality.judge import english_exceptions
from silo.filters.quality.rules import OUTCOMES, RULES
from silo.filters.specs import parse
from silo.filters.verdict import TextBatch
from silo.texts import Texts
from support import rules_reference as reference

NOUNS = [
    "heron",
    "kite",
    "river",
    "stone",
    "mill",
    "lantern",
    "orchard",
    "winter",
    "harbour",
    "meadow",
    "ferry",
    "bridge",
    "garden",
    "island",
    "window",
]
VERBS = ["crossed", "remembered", "followed", "painted", "reached", "watched", "mended", "carried"]
PIECES = [
    *NOUNS[:4],
    *[
        "the",
        "of",
        "and",
        "The",
        "don't",
        "It’s",
        "cannot",
        "Dr.",
        "e.g.",
        "U.S.",
        "US$",
        "A",
        "s",
        "'s",
        "I",
        "km",
        "m/s",
    ],
    *[
        "café",
        "Ольга",
        "中文",
        "10",
        "3.5",
        "7",
        "www.example.org",
        "http://a.io/b-c",
        "a@b.org",
        ":)",
        "[1]",
        "[edit]",
    ],
    *[
        "JavaScript",
        "Lorem Ipsum",
        "uses cookies",
        "Terms of Use",
        "...",
        "…",
        "--",
        "• ",
        "- ",
        "🙂",
        "©",
        "°",
        "€",
        "\0",
    ],
    *".,!?;:'\"()[]#*+-/=%<>_~^{“”’—–。",
    *[" "] * 24,
    *["\n", "\n", "\n\n", "\r\n", "\t", "\xa0", "\x85", "\u2028", "\x1c", "\x1f"],
]


def verdict_of(spec, texts):
    kind = parse(spec)
    return kind.start(kind.load())(TextBatch(Texts.of(texts), None, lambda size: None))


def rewritten(spec, text):
    """The text after a filter, with others on both sides that must stay as they are."""
    texts = verdict_of(spec, ["before 1", text, "2 after"]).texts or ["before 1", text, "2 after"]
    assert (texts[0], texts[2]) == ("before 1", "2 after")
    return texts[1]


def native_tokens(text, is_english=True):
    texts = Texts.of([text])
    starts = array.array(
        "I", native().token_starts(texts.data, texts.bounds, english_exceptions() if is_english else None)
    )
    return [texts.data[start:end].decode().strip() for start, end in itertools.pairwise([*starts, texts.size])]


def native_measures(text, wants_end_marks):
    """Gives all of a text's measures, and its reason or else what is left of it."""
    limits = np.array([(np.inf if rule.is_upper else -1) if rule.step else 0 for rule in RULES])
    stop_words = "\n".join(reference.STOP_WORDS).encode() + bytes(128)
    are_upper, texts = bytes(rule.is_upper for rule in RULES), Texts.of(["x y z", text])[1:]
    profile = limits.tobytes(), are_upper, english_exceptions(), stop_words, 30, True, 1000, 3, wants_end_marks, 1, 1, 1
    (outcome,), values, data, bounds, _ = native().judge(texts.data, texts.bounds, (profile,), bytes(8))
    found = zip(RULES, np.frombuffer(values).tolist(), strict=True)
    measures = {rule.measure: value for rule, value in found if rule.step and value == value}
    return measures, OUTCOMES[outcome] or Texts(data, bounds)[0]


def reference_measures(text, wants_end_marks):
    measures = dict(reference.repetition(text)) | dict(reference.gopher(text))
    if isinstance(left := reference.c4(text, wants_end_marks), str):
        return measures, left
    text, measures["sentence_count"] = left
    return (measures | dict(reference.fineweb(text)), text) if text else (measures, "empty")


def awkward_pages(seed, count):
    """Texts of marks and odd words, in which stretches are repeated."""
    rng = random.Random(seed)
    for _ in range(count):
        pieces = rng.sample(PIECES, rng.randint(5, len(PIECES)))
        stretches = ["".join(rng.choices(pieces, k=rng.randint(1, 30))) for _ in range(rng.randint(1, 6))]
        yield "x" + rng.choice(["", " ", "\n"]).join(rng.choices(stretches, k=rng.randint(1, 12)))


def article(seed, lines=8):
    """Prose that passes every rule."""
    rng = random.Random(seed)

    def clause():
        first, second, third = rng.sample(NOUNS, 3)
        name = "".join(rng.choices("aeioulmnrst", k=7)).title()
        place = f"{rng.choice(['of', 'with', 'near'])} {name[::-1].title()} {third}"
        return f"{name}'s {first} {rng.choice(VERBS)} the {second} {place}"

    return "\n".join(f"{clause()} and {clause()}." for _ in range(lines))


def menu(seed):
    """A page that has too few words."""
    return "\n".join(f"Our {noun} page" for noun in random.Random(seed).sample(NOUNS, 6))
