"""A transform counts as changed whenever a value that it refers to may have."""

import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import logging
import operator
import sqlite3
import uuid

import numpy as np
import pytest

import silo
from silo.filters.user.fingerprint import fingerprint
from support import commands
from support.texts import column, write
from support.warned import warned


@dataclasses.dataclass(slots=True)
class Slotted:
    limit: int


def with_property(number):
    return type("Rule", (), {"limit": property(lambda self: number), "__module__": __name__})()


def with_special_method(number):
    class Listed:
        def __contains__(self, item):
            return item == number

    return Listed()


def nested(number):
    for _ in range(30):
        number = [number]
    return number


VALUES = {
    "date": lambda number: datetime.date(2020 + number, 1, 1),
    "time zone": lambda number: datetime.datetime(
        2020, 1, 1, tzinfo=datetime.timezone(datetime.timedelta(hours=number))
    ),
    "Decimal": decimal.Decimal,
    "Fraction": fractions.Fraction,
    "itemgetter": operator.itemgetter,
    "methodcaller": lambda number: operator.methodcaller("split", " ", number),
    "slots": Slotted,
    "deque": lambda number: collections.deque([number]),
    "UUID": lambda number: uuid.UUID(int=number),
    "a library's enum": lambda number: list(enum.FlagBoundary)[number],
    "a method of str": lambda number: (str.lower, str.upper)[number],
    "ufunc": lambda number: (np.floor, np.ceil)[number],
    "objects in an array": lambda number: np.array([str(number) * 2, None]),
    "in a set": lambda number: {decimal.Decimal(number)},
    "property": with_property,
    "special method": with_special_method,
    "nested": nested,
    "a default": lambda number: collections.defaultdict(lambda: number),
    "members' names": lambda number: type(
        "Ids", (), dict(zip(("ab", "ba")[number], (0, 1), strict=True), __module__=__name__)
    ),
    "fields' names": lambda number: collections.namedtuple("Pair", ("a b", "b a")[number])(0, 1),
    "which of two": lambda number: [*(both := [["pos"], ["neg"]]), both[number]],
    "shape": lambda number: np.arange(6).reshape(2 + number, -1),
    "tuples in a set": lambda number: {((1, 23), (12, 3))[number]},
}


@pytest.mark.parametrize("make", VALUES.values(), ids=VALUES)
def test_another_value_is_another_transform_and_an_equal_one_is_not(make):
    def using(value):
        return fingerprint(lambda record: value and record)

    assert using(make(0)) == using(make(0)) != using(make(1)) and not using(make(0)).opaque


def test_a_changed_constant_is_not_up_to_date(tmp_path, bert):
    source = write(tmp_path / "in.jsonl", [{"text": "old", "day": "2021-01-01"}, {"text": "new", "day": "2023-01-01"}])
    code = "from datetime import date\nSINCE = date({}, 1, 1)\n"
    code += "def recent(record): return record if date.fromisoformat(record['day']) > SINCE else None\n"
    job = ("text", source, "-o", tmp_path / "out", "-t", bert, "--transform", f"{tmp_path}/rule.py:recent")
    env = {"PYTHONDONTWRITEBYTECODE": "1"}
    write(tmp_path / "rule.py", code.format(2020))
    assert commands.summary(*job, env=env)["rows"] == 2 and commands.summary(*job, env=env)["shards_reused"] == 1
    write(tmp_path / "rule.py", code.format(2022))
    assert "--transform was" in commands.run(*job, status=1, env=env).stderr
    assert commands.summary(*job, "--overwrite", env=env)["rows"] == 1


def test_a_changed_default_factory_is_not_up_to_date(prepare):
    def renaming(default):
        names = collections.defaultdict(lambda: default)
        return lambda record: {"text": names.copy()[record["text"]]}

    data = prepare(["a"], transform=renaming("x"))
    with pytest.raises(silo.OutputError, match="transform was"):
        prepare(["a"], out=data.path, transform=renaming("y"))


DATABASE, LOG = sqlite3.connect(":memory:"), logging.getLogger("rules")


def test_what_cannot_be_compared_counts_as_changed_until_it_has_a_version(tmp_path, bert):
    assert fingerprint(lambda record: DATABASE).opaque == ["Connection"] and not fingerprint(lambda record: LOG).opaque
    write(
        tmp_path / "rule.py",
        "import sqlite3\nDB = sqlite3.connect(':memory:')\ndef look(record): return DB and record\n",
    )
    job = ("text", write(tmp_path / "in.txt", "a\n"), "-o", tmp_path / "out", "-t", bert, "--overwrite")
    job += ("--transform", f"{tmp_path}/rule.py:look")
    assert "cannot compare ('Connection')" in commands.run(*job).stderr and not commands.summary(*job)["shards_reused"]
    assert "warning" not in commands.run(*job, "--transform-version", 1).stderr
    assert commands.summary(*job, "--transform-version", 1)["shards_reused"] == 1


def test_a_transform_that_keeps_state_is_refused(prepare):
    seen, banned = set(), {"b"}

    def first_time(record):
        return None if record["text"] in seen else seen.add(record["text"]) or record

    with pytest.raises(silo.OptionError, match="Make it keep no state"):
        prepare(["a", "b", "a"], transform=first_time)
    assert not warned(prepare, ["a", "b"], transform=lambda record: None if record["text"] in banned else record)[1]


def test_a_cache_is_allowed_when_it_is_declared(prepare):
    cache = {}

    def shout(record):
        return {"text": cache.setdefault(record["text"], record["text"].upper())}

    data = prepare(["a", "b", "a"], silo.Text(keep=["text"]), transform=shout, transform_caches=True)
    assert column(data, "text") == ["A", "B", "A"]
