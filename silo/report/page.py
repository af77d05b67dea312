"""`inspect --html`: one page that needs no other file, no network and no script. `page.html` lays it out."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jinja2

from silo.dataset.view import View
from silo.files.paths import Folder
from silo.format.manifest import Manifest
from silo.format.statistics import EXACT_UP_TO, Histogram
from silo.phrases import flag
from silo.report import rules
from silo.report.account import summary_lines
from silo.report.chart import length_chart
from silo.report.figures import percentiles_text
from silo.report.inspection import detail_lines, heading_lines, row_lines
from silo.report.mixes import mix_charts
from silo.report.terminal import printable
from silo.tasks.survey import histogram_of

_FATES = {"truncate": "cut", "drop": "dropped", "turns": "shortened", "window": "split", "sentences": "split"}
_LIMITS = [*(2**power for power in range(3, 21)), 384]


def page(path: Folder, manifest: Manifest, description: dict[str, Any], view: View | None, texts: rules.Texts) -> str:
    """Renders the HTML page. Cleaned text has no `view`. `texts` has the records shown as examples of the rules."""
    facts = summary_lines(manifest, most_words=0, with_lengths=False)
    return _template("page.html").render(
        description,
        path=str(path),
        rules=list(rules.sections(manifest, texts)),
        facts=[*heading_lines(description), *facts, *detail_lines(description)],
        sections=list(_lengths(view)) if view else [],
        rankings={column: _ranked(counts) for column, counts in description["labels"].items()},
        row_lines=view and partial(row_lines, schema=view.schema),
    )


def mix_page(path: Folder, description: dict[str, Any]) -> str:
    return _template("mix.html").render(description, path=str(path), charts=mix_charts(description))


def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("silo.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters |= {"grouped": "{:,}".format, "share": _share}
    return environment.get_template(name)


def _ranked(counts: dict[str, int]) -> list[tuple[int, str, int]]:
    return sorted(((number, *label) for number, label in enumerate(counts.items())), key=lambda label: -label[2])


def _lengths(view: View) -> Iterator[dict[str, Any]]:
    statistics, overflow = view.manifest.statistics, view.options.get("overflow") or "truncate"
    if statistics and statistics.shards == len(view.manifest.shards):
        histograms, note = statistics.before, ""
    else:
        histograms = {name: histogram_of(view.lengths(name)) for name in view.schema.names("ids")}
        note = " These are the stored lengths: this dataset has no record of those before cutting."
    for column, histogram in histograms.items():
        cap = view.options.get(limit := view.schema[column].limit)
        yield {
            "column": column,
            "note": f"{percentiles_text(histogram.percentiles())}.{note}",
            "chart": length_chart(histogram, cap),
            "header": [flag(limit), f"sequences {_FATES.get(overflow, 'cut')}", "ids lost", ""],
            "losses": _losses(histogram, cap, view.tokenizer(column).model_max_length, overflow),
        }


def _losses(histogram: Histogram, cap: int | None, model_limit: int | None, overflow: str) -> Iterator[list[str]]:
    """Yields what each usual limit would lose, from one that would cut most sequences to one that would cut none."""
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
