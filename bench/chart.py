"""Draws docs/speed.svg from two tables of docs/performance.md. Needs matplotlib."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

DOCS = Path(__file__).resolve().parent.parent / "docs"
OURS, THEIRS = "#1f6fb2", "#b0b0b0"


def table(first_heading):
    """Returns the names in a table's first column, and the figures in its others."""
    page = (DOCS / "performance.md").read_text()
    body = re.search(rf"(?m)^\| {first_heading} .*\n.*\n((?:\|.*\n)+)", page)[1]
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in body.splitlines()]
    return [row[0] for row in rows], np.array([[float(cell.replace(",", "")) for cell in row[1:]] for row in rows])


def draw_bars(panel, places, values, **style):
    panel.bar_label(panel.barh(places, values, 0.38, **style), fmt="{:,g}", padding=3)


def frame(panel, title, names, longest):
    panel.set(xticks=[], yticks=range(len(names)), yticklabels=names)
    panel.set(xlim=(0, longest * 1.3), ylim=(len(names) - 0.5, -0.5))
    panel.set_title(title, loc="left")
    panel.spines[["top", "right", "bottom"]].set_visible(False)


def draw_tokenizing(panel, title, tokenizers, pairs):
    places = np.arange(len(tokenizers))
    draw_bars(panel, places - 0.2, pairs[:, 0], color=OURS, label="silo")
    draw_bars(panel, places + 0.2, pairs[:, 1], color=THEIRS, label="the fastest bare tokenizer, or datatrove")
    frame(panel, title, tokenizers, pairs.max())


def main():
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "silo", "font.size": 11}
    figure, (seconds, memory, cleaning) = plt.subplots(1, 3, figsize=(10, 3), layout="constrained")

    tokenizers, figures = table("1 GB with")
    draw_tokenizing(seconds, "Tokenizing 1 GB: seconds", tokenizers, figures[:, :2])
    draw_tokenizing(memory, "Tokenizing 1 GB: peak MiB", tokenizers, figures[:, 2:])

    tools, speeds = table("FineWeb's filters with")
    draw_bars(cleaning, range(len(tools)), speeds[:, 0], color=[OURS, THEIRS])
    frame(cleaning, "Cleaning: MB a second", tools, speeds.max())

    figure.legend(*seconds.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
