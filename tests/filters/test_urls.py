"""urls drops the listed domains with all that is below them."""

import gzip

import pytest

import silo
from support.filtering import verdict_of
from support.texts import write

LIST = "\ufeff# a comment\r\nspam.example\r\n*.Ads.Test  # another\n0.0.0.0 tracker.net\n||pop.org^\nbücher.de\n"
LIST += "https://blog.host.io/bad/\n"
BLOCKED = [
    "https://spam.example",
    "HTTP://user:word@WWW.Spam.Example.:8080/page?q=1",
    "ads.test/banner",
    "//tracker.net#top",
    "https://a.b.pop.org/",
    "http://xn--bcher-kva.de/",
    "http://blog.host.io/bad/post",
]
FREE = [
    "https://notspam.example/",
    "http://good.org/spam.example",
    "http://spam.example.org",
    "http://blog.host.io/badge",
]


@pytest.mark.parametrize(
    ("name", "pack"), [("list", str.encode), ("list.gz", lambda text: gzip.compress(text.encode("utf-16")))]
)
def test_listed_addresses_are_dropped(tmp_path, name, pack):
    spec = f"urls:block={write(tmp_path / name, pack(LIST))}"
    assert list(verdict_of(spec, [*BLOCKED, *FREE, "::", "http://spam.example@good.org/"]).reasons) == list(
        range(len(BLOCKED))
    )


def test_workers_share_the_list_and_a_rerun_notices_its_change(prepare, tmp_path):
    source = write(tmp_path / "in.jsonl", [{"text": "a page", "meta": {"url": url}} for url in BLOCKED + FREE])
    job = {
        "filter": f"urls:block={write(tmp_path / 'list', LIST)},field=meta.url",
        "out": tmp_path / "out",
        "workers": 2,
    }
    assert prepare(source, **job).summary["removed"] == {"blocked_url": len(BLOCKED)}
    write(tmp_path / "list", "good.org\n")
    with pytest.raises(silo.OutputError, match="block of the filter urls names other content"):
        prepare(source, **job)


def test_a_parquet_column_is_read_for_the_filter(prepare, tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    pq.write_table(pa.table({"text": ["one", "two"], "url": [BLOCKED[0], FREE[0]]}), tmp_path / "in.parquet")
    data = prepare(tmp_path / "in.parquet", filter=f"urls:block={write(tmp_path / 'list', LIST)}")
    assert [record["text"] for record in data.records()] == ["two"]


@pytest.mark.parametrize(
    ("content", "record", "message"),
    [
        (LIST, {"text": "a page"}, "item 1: expected the field 'url' for a filter"),
        ("a.org\nb.org,adult\n", {"text": "a page", "url": "x"}, "list, line 2: expected a domain"),
        ("# nothing\n", {"text": "a page", "url": "x"}, "found none"),
    ],
)
def test_what_cannot_be_checked_is_an_error(tmp_path, content, record, message):
    with pytest.raises(silo.InputError, match=message):
        silo.clean([record], tmp_path / "out", filter=f"urls:block={write(tmp_path / 'list', content)}")
