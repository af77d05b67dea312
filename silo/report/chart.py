"""Where the bars and labels of a histogram go."""

from collections import Counter
from typing import Any

from silo.format.measures import STEPS, Spread
from silo.format.statistics import Histogram

_FRAME = _WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM = 600, 230, 56, 24, 40
_MOST_BARS = 64


def length_chart(histogram: Histogram, cap: int | None) -> dict[str, Any]:
    """Draws the lengths.

    A long tail is gathered in one bar at the end, or it would squeeze all the rest into one at the start.
    """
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

    bars = []
    for bar, count in sorted(both.items()):
        lengths = f"over {(tail - 1) * width:,}" if bar == tail else f"{bar * width + 1:,} to {(bar + 1) * width:,}"
        top = float(floor)
        for kind, part in (("within", within[bar]), ("beyond", beyond[bar])):
            if part:
                top -= (height := max(1.5, part * scale))
                bars.append((kind, _LEFT + bar * step, top, step * 0.88, height, f"{lengths} ids: {count:,}"))
    every = 1 << (tail // 8).bit_length()
    labels = [(f"{bar * width:,}", _LEFT + bar * step, floor + 16) for bar in range(0, tail - every // 2, every)]
    labels += [("longer", _LEFT + (tail + 0.5) * step, floor + 16)] * bool(both[tail])
    limit = (f"{cap:,}", _LEFT + cap / width * step - step * 0.06) if cap and cap <= reach else None
    return {"bars": bars, "labels": labels, "highest": max(both.values(), default=0), "limit": limit, "frame": _FRAME}


def spread_chart(spread: Spread) -> dict[str, Any]:
    """Draws a rule's measure with its threshold. The outermost bars hold all that lies beyond them."""
    rule, floor = spread.rule, _HEIGHT - _BOTTOM
    steps = list(range(min(-3, *spread.counts), max(4, *spread.counts) + 1))
    steps = [step for step in steps if max(rule.limit_at(step - 1), rule.limit_at(step)) > 0 or step in spread.counts]
    steps = steps if rule.is_upper else steps[::-1]
    across, highest = (_WIDTH - _LEFT - 24) / len(steps), max(spread.counts.values())
    lows = [round(min(rule.limit_at(step - 1), rule.limit_at(step)), 9) for step in steps]

    bars = []
    for place, (step, low) in enumerate(zip(steps, lows, strict=True)):
        if count := spread.counts.get(step):
            height = max(1.5, count / highest * (floor - _TOP))
            values = f"{max(0, low):,.6g} to {low + rule.step:,.6g}" + (
                " and beyond" if step in (STEPS, 1 - STEPS) else ""
            )
            kind = "beyond" if step > 0 else "within"
            bars.append((kind, _LEFT + place * across, floor - height, across * 0.88, height, f"{values}: {count:,}"))
    edge = sum(low < round(rule.limit, 9) for low in lows)
    every = len(steps) // 8 + 1
    places = (place for place in range(edge % every, len(steps), every) if lows[place] >= 0)
    labels = [(f"{lows[place]:,.6g}", _LEFT + place * across, floor + 16) for place in places]
    limit = (f"{rule.limit:,.6g}", _LEFT + (edge - 0.06) * across)
    return {"bars": bars, "labels": labels, "highest": highest, "limit": limit, "frame": _FRAME}
