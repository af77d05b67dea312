"""Where the bars and labels of a histogram of lengths go."""

from collections import Counter
from typing import Any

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
    limit = (cap, _LEFT + cap / width * step - step * 0.06) if cap and cap <= reach else None
    return {"bars": bars, "labels": labels, "highest": max(both.values(), default=0), "limit": limit, "frame": _FRAME}
