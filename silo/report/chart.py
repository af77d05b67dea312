"""A histogram of lengths as SVG."""

from collections import Counter
from xml.etree.ElementTree import Element

from silo.report.markup import tag
from silo.store.statistics import Histogram

_WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM = 600, 230, 56, 24, 40
_MOST_BARS = 64


def length_chart(histogram: Histogram, cap: int | None, name: str) -> Element:
    """A long tail is gathered in one bar at the end, or it would squeeze all the rest into one at the start."""
    reach = min(histogram.most, histogram.percentiles()["p99"] * 5 // 4)
    if cap and cap <= 4 * histogram.most:
        reach = max(reach, cap * 9 // 8)
    width = 1 << (max(0, reach - 1) // _MOST_BARS).bit_length()  # A power of two, so that no bucket is split.
    tail = max(1, -(-reach // width)) + 1
    within: Counter[int] = Counter()
    beyond: Counter[int] = Counter()
    for _, edge, count in histogram.buckets():
        bar = max(0, edge - 1) // width
        (beyond if cap and edge > cap else within)[bar if bar < tail - 1 else tail] += count
    both = within + beyond
    step, floor = (_WIDTH - _LEFT - 24) / (tail + 1), _HEIGHT - _BOTTOM
    scale = (floor - _TOP) / max(both.values(), default=1)

    shapes = [tag("line", x1=_LEFT, x2=_WIDTH, y1=floor, y2=floor, class_="axis")]
    for bar, count in sorted(both.items()):
        lengths = f"over {(tail - 1) * width:,}" if bar == tail else f"{bar * width + 1:,} to {(bar + 1) * width:,}"
        top = float(floor)
        for kind, part in (("within", within[bar]), ("beyond", beyond[bar])):
            if part:
                top -= (height := max(1.5, part * scale))
                box = {"x": _LEFT + bar * step, "y": top, "width": step * 0.88, "height": height}
                shapes.append(tag("rect", tag("title", f"{lengths} ids: {count:,}"), class_=kind, **_rounded(box)))
    every = 1 << (tail // 8).bit_length()
    shapes += [_label(f"{bar * width:,}", _LEFT + bar * step, floor + 16) for bar in range(0, tail - every // 2, every)]
    if both[tail]:
        shapes.append(_label("longer", _LEFT + (tail + 0.5) * step, floor + 16))
    shapes += [
        _label(f"{max(both.values(), default=0):,}", _LEFT - 8, _TOP + 4, "end"),
        _label("0", _LEFT - 8, floor, "end"),
        _label("length in ids, before cutting", (_LEFT + _WIDTH) / 2, _HEIGHT - 4),
    ]
    if cap and cap <= reach:
        x = round(_LEFT + cap / width * step - step * 0.06, 1)
        shapes += [tag("line", x1=x, x2=x, y1=_TOP - 6, y2=floor, class_="cap"), _label(f"limit {cap:,}", x, _TOP - 11)]
    return tag("svg", *shapes, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=f"Lengths of {name}")


def _label(text: str, x: float, y: float, anchor: str = "middle") -> Element:
    return tag("text", text, text_anchor=anchor, **_rounded({"x": x, "y": y}))


def _rounded(values: dict[str, float]) -> dict[str, float]:
    return {name: round(value, 1) for name, value in values.items()}
