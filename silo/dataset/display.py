"""Tables for a notebook."""

import html
from collections.abc import Iterable, Sequence
from typing import Any

_SHOWN_CHARACTERS = 200


def html_table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    lines = [_line("th", header), *(_line("td", row) for row in rows)]
    # Jupyter would set what stands between two dollar signs as a formula.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p>{html.escape(title)}</p><table>{"".join(lines)}</table></div>'
    )


def _line(tag: str, cells: Sequence[Any]) -> str:
    texts = (text if len(text := str(cell)) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "…" for cell in cells)
    return "<tr>" + "".join(f'<{tag} style="text-align:left">{html.escape(text)}</{tag}>' for text in texts) + "</tr>"
