"""`inspect --html`: one page that needs no other file, no network and no script."""

from collections.abc import Iterator
from importlib import resources
from typing import Any
from xml.etree.ElementTree import Element, tostring

from silo.load.dataset import Dataset
from silo.load.table import Table
from silo.phrases import flag
from silo.report.chart import length_chart
from silo.report.figures import percentiles_text
from silo.report.inspection import heading_lines, range_lines, row_lines
from silo.report.markup import Child, table, tag
from silo.report.summary import summary_lines
from silo.store.manifest import ID_COLUMNS, length_option
from silo.store.statistics import EXACT_UP_TO, Histogram
from silo.tasks.survey import histogram_of

_OPEN_LABELS, _MOST_LABELS = 20, 1000
_MOST_PIECES, _MOST_CHARACTERS = 300, 1500
_FATES = {"truncate": "cut", "drop": "dropped", "window": "split", "sentences": "split"}
_LIMITS = [*(2**power for power in range(3, 21)), 384]


def page(data: Dataset, description: dict[str, Any]) -> str:
    facts = summary_lines(description, most_words=0, with_lengths=False)
    body = [
        tag("h1", str(data.path).rpartition("/")[2]),
        *(tag("p", warning[:1].upper() + warning[1:], class_="warning") for warning in description["advice"]),
        table([], [*heading_lines(description), *facts, *range_lines(description)], "facts"),
        *_lengths(data._table),
        *_labels(description["labels"]),
        *_outliers(description),
        *_sample(description["sample"]),
    ]
    (style := Element("style")).text = resources.files(__package__).joinpath("page.css").read_text()
    head = [
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content="default-src 'none'; style-src 'unsafe-inline'"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"silo: {data.path}"),
        style,
    ]
    return "<!doctype html>\n" + tostring(
        tag("html", tag("head", *head), tag("body", *body), lang="en"), "unicode", method="html"
    )


def _lengths(rows: Table) -> Iterator[Element]:
    statistics = rows.manifest.statistics
    if statistics and statistics.shards == len(rows.manifest.shards):
        histograms, note = statistics.before, ""
    else:
        histograms = {name: histogram_of(rows.lengths(name)) for name in rows.columns if name in ID_COLUMNS}
        note = " These are the stored lengths: this dataset has no record of those before cutting."
    for column, histogram in histograms.items():
        option = length_option(column)
        cap, model_limit = rows.options.get(option), rows.tokenizer(column).model_max_length
        yield tag("h2", f"Lengths of {column}")
        yield tag("p", percentiles_text(histogram.percentiles()) + "." + note, class_="note")
        overflow = rows.options.get("overflow") or "truncate"
        header = [flag(option), f"sequences {_FATES[overflow]}", "ids lost", ""]
        losses = table(header, _losses(histogram, cap, model_limit, overflow), "numbers")
        yield tag("div", length_chart(histogram, cap, column), tag("div", losses), class_="beside")


def _losses(histogram: Histogram, cap: int | None, model_limit: int | None, overflow: str) -> Iterator[list[str]]:
    """For the usual limits, from one that would cut most sequences to one that would cut none."""
    median = histogram.percentiles()["median"]
    usual = {limit for limit in _LIMITS if median / 2 <= limit < 2 * max(8, histogram.most)}
    for limit in sorted(usual | set(filter(None, (cap, model_limit)))):
        longer, lost = histogram.beyond(limit)
        lost = {"truncate": lost, "drop": lost + longer * limit}.get(overflow, 0)
        about = "≈ " if limit > EXACT_UP_TO and lost else ""
        notes = [note for note, value in (("now", cap), ("model's limit", model_limit)) if value == limit]
        shares = _share(longer, sum(histogram.counts)), about + _share(lost, histogram.total)
        yield [f"{limit:,}", *shares, ", ".join(notes)]


def _share(part: int, whole: int) -> str:
    share = part / max(1, whole)
    return f"{part:,} ({'<0.1%' if 0 < share < 0.001 else format(share, '.1%')})" if part else "0"


def _labels(labels: dict[str, dict[str, int]]) -> Iterator[Element]:
    for column, counts in labels.items():
        commonest = sorted(enumerate(counts.items()), key=lambda found: -found[1][1])[:_MOST_LABELS]
        most, total = max([1, *counts.values()]), sum(counts.values())
        rows: list[list[Child]] = [
            [
                str(number),
                name,
                _share(count, total),
                tag("span", class_="share", style=f"width: {20 * count / most:.1f}vw"),
            ]
            for number, (name, count) in commonest
        ]
        yield tag("h2", "Labels" if column == "label" else f"Labels of {column}")
        yield table(["id", "name", "count", ""], rows[:_OPEN_LABELS], "ranked")
        if rest := rows[_OPEN_LABELS:]:
            rarer = tag("summary", f"{len(rest)} more, down to {commonest[-1][1][1]:,} each")
            yield tag("details", rarer, table([], rest, "ranked"))
        if len(counts) > len(rows):
            yield tag("p", f"And {len(counts) - len(rows):,} rarer ones.", class_="note")


def _outliers(description: dict[str, Any]) -> Iterator[Element]:
    if not (statistics := description.get("statistics")):
        return
    yield tag("h2", "Outliers")
    longest = [
        [f"{lengths['before']['max']:,}", column, lengths["longest"]["file"], f"{lengths['longest']['record']:,}"]
        for column, lengths in statistics["lengths"].items()
        if lengths["longest"]
    ]
    yield table(["ids", "the longest of", "file", "record"], longest, "ranked")
    if words := [
        [f"{word['pieces']:,}", word["word"], word["file"], f"{word['record']:,}"] for word in statistics["long_words"]
    ]:
        yield tag("h3", "The words with the most pieces")
        yield table(["pieces", "word", "file", "record"], words, "ranked")


def _sample(rows: list[dict[str, Any]]) -> Iterator[Element]:
    if rows:
        yield tag("h2", "The first rows")
    for index, row in enumerate(rows):
        yield tag("h3", "Row {2}: record {1:,} of {0}".format(*row["origin"], index))
        yield table([], ([name, _value(value)] for name, value in row_lines(row)), "facts")


def _value(value: str | list[str]) -> Element:
    if isinstance(value, str):
        return tag("span", value[:_MOST_CHARACTERS] + ("…" if len(value) > _MOST_CHARACTERS else ""))
    rest = f" and {len(value) - _MOST_PIECES:,} more" if len(value) > _MOST_PIECES else ""
    return tag("span", *(tag("span", piece, class_="piece") for piece in value[:_MOST_PIECES]), rest)
