"""What the kernel should do, in Python, with made-up ids in place of a tokenizer's."""

import importlib
import zlib
from array import array
from itertools import accumulate, chain, pairwise

from silo.encode import cuts
from silo.encode.cuts import Rule

SPACES = Rule(((cuts.SOLID, cuts.SPACE),))
FINE = Rule((*SPACES.pairs, (cuts.SOLID, cuts.LINE_END), (cuts.LETTER, cuts.PUNCTUATION)))
RULES = [Rule(), SPACES, FINE]
TABLES = b"".join(rule.tables() for rule in RULES)


def made_up_ids(word):
    code = zlib.crc32(word.encode())
    return [(code >> shift) % 60000 for shift in range(code % 7)]


def answer(words, remember=True):
    ids = list(map(made_up_ids, words))
    offsets = array("q", accumulate(map(len, ids), initial=0))
    return array("I", chain.from_iterable(ids)).tobytes(), offsets.tobytes(), bytes([remember]) * len(words)


def new_cache(budget):
    cache = importlib.import_module("silo.encode._kernel").Cache(TABLES)
    cache.set_budget(budget)
    return cache


def encode(cache, texts, levels, resolve=answer, width=4):
    ids, offsets, _ = cache.encode(texts, bytes(levels), resolve, width)
    ids = array("I" if width == 4 else "H", ids).tolist()
    return [ids[start:end] for start, end in pairwise(array("q", offsets))]


def modelled(text, level):
    return [token for word in RULES[level].pattern().split(text) if word for token in made_up_ids(word)]
