"""What `mix` and `inspect` tell of a mix: each part's share of every phase, and its passes over the run."""

from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from silo.dataset.mixes.mix import Mix
from silo.dataset.mixes.phased import PhasedMix
from silo.dataset.mixes.shares import By, size_of

_UNITS: tuple[By, ...] = ("rows", "tokens", "targets")
_BAR = 20
_WIDTH, _HEIGHT = 600, 160


def describe_mix(mix: Mix) -> dict[str, Any]:
    """Describes the first epoch under the seed 0. Without phases, its tokens and targets go by the parts' means."""
    phases = list(_drawn(mix))
    passes = dict.fromkeys(mix.parts, 0.0)
    for phase in phases:
        for name, own in phase.items():
            own["passes"] = passes[name] = passes[name] + own["rows"] / len(mix.parts[name])
    described: list[dict[str, Any]] = [
        {by: sum(own[by] for own in phase.values()) for by in _UNITS} | {"parts": phase} for phase in phases
    ]
    parts = {
        name: {"path": str(part.path), "task": part.task, "rows": len(part), "tokens": part.summary["tokens"]}
        | {"drawn": mix.counts[name], "passes": passes[name]}
        for name, part in mix.parts.items()
    }
    totals = {by: sum(phase[by] for phase in described) for by in _UNITS}
    return totals | {"is_exact": isinstance(mix, PhasedMix), "parts": parts, "phases": described}


def _drawn(mix: Mix) -> Iterator[dict[str, dict[str, Any]]]:
    """Yields what each phase draws from each part."""
    if not isinstance(mix, PhasedMix):
        yield {
            name: {by: round(size_of(part, by) * mix.passes[name]) for by in _UNITS} for name, part in mix.parts.items()
        }
        return
    schedule = mix._schedule(0)
    for phase in schedule.order(0).phases:
        spans = zip(mix.parts, phase.starts.tolist(), phase.units.draws, strict=True)
        yield {
            name: {by: schedule.tally(at, by).between(start, start + count) for by in _UNITS}
            for at, (name, start, count) in enumerate(spans)
        }


def mix_lines(description: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for name, part in description["parts"].items():
        yield name, f"{part['rows']:,} {part['task']} rows with {part['tokens']:,} tokens, in {part['path']}"
    if description["is_exact"]:
        yield "seed", "these are the rows of seed 0; under another, each share is as near to its weight"
    about, phases = "" if description["is_exact"] else "about ", description["phases"]
    for number, phase in enumerate(phases, 1):
        yield (
            f"phase {number}" if phases[1:] else "epoch",
            f"{phase['rows']:,} rows with {about}{phase['tokens']:,} tokens",
        )
        for name, own in phase["parts"].items():
            rows, tokens, targets = (own[by] / max(1, phase[by]) for by in _UNITS)
            bar = "█" * round(tokens * _BAR) + "░" * (_BAR - round(tokens * _BAR))
            shares = f"{tokens:6.1%} of tokens, {targets:6.1%} of targets, {rows:6.1%} of rows"
            yield f"  {name}", f"{bar} {shares}; {own['passes']:,.2f} passes so far"


def mix_charts(description: dict[str, Any]) -> dict[str, Any]:
    """Lays out two charts along the run's tokens: the parts' shares as stacked bars, and their passes as lines."""
    phases, names = description["phases"], list(description["parts"])
    edges = [
        _WIDTH * done / max(1, description["tokens"])
        for done in accumulate((own["tokens"] for own in phases), initial=0)
    ]
    most, bars = max(part["passes"] for part in description["parts"].values()), []
    for phase, left, right in zip(phases, edges, edges[1:], strict=False):
        top = 0.0
        for at, name in enumerate(names):
            share = phase["parts"][name]["tokens"] / max(1, phase["tokens"])
            bars.append((at, left, top, right - left, share * _HEIGHT, f"{name}: {share:.1%}"))
            top += share * _HEIGHT
    lines = []
    for name in names:
        passes = [0, *(phase["parts"][name]["passes"] for phase in phases)]
        lines.append(
            " ".join(f"{x:.1f},{_HEIGHT * (1 - own / most):.1f}" for x, own in zip(edges, passes, strict=True))
        )
    return {"bars": bars, "lines": lines, "most_passes": most, "frame": (_WIDTH, _HEIGHT)}
