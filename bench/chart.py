"""Draws docs/speed.svg from the table on 1 GB in docs/performance.md. Needs matplotlib."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

DOCS = Path(__file__).resolve().parent.parent / "docs"
TOOLS = {"silo": "#1f6fb2", "the fastest bare tokenizer": "#b0b0b0"}

table = re.search(r"(?m)^\| 1 GB with .*\n.*\n((?:\|.*\n)+)", (DOCS / "performance.md").read_text())[1]
rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in table.splitlines()]
figures = np.array([[float(cell.replace(",", "")) for cell in row[1:]] for row in rows])

plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "silo", "font.size": 11}
figure, panels = plt.subplots(1, 2, figsize=(8, 2.8), sharey=True, layout="constrained")
for panel, title, pair in zip(panels, ("Seconds for 1 GB of English", "Peak MiB"), np.hsplit(figures, 2), strict=True):
    for (tool, colour), shift, values in zip(TOOLS.items(), (-0.2, 0.2), pair.T, strict=True):
        bars = panel.barh(np.arange(len(rows)) + shift, values, 0.38, color=colour, label=tool)
        panel.bar_label(bars, fmt="{:,g}", padding=3)
    panel.set(xticks=[], yticks=range(len(rows)), yticklabels=[row[0] for row in rows], xlim=(0, pair.max() * 1.2))
    panel.set_title(title, loc="left")
    panel.spines[["top", "right", "bottom"]].set_visible(False)
panels[0].invert_yaxis()
figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
figure.savefig(DOCS / "speed.svg", metadata={"Date": None})
