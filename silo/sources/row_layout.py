"""Where a table can be cut into ranges of rows that are read on their own."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import Any, NamedTuple

_VALUES_A_PAGE = 1024
"""Writers look at a page's size only after so many values."""


class RowLayout(NamedTuple):
    """The row groups of a file. Both lists start with 0, and have a running total after each group."""

    rows: Sequence[int]
    sizes: Sequence[int]
    """The decoded bytes of the columns that are used."""
    page_bytes: int
    """The size of the pages that are open at one time."""

    @classmethod
    def of_footer(cls, footer: Any, used: set[str]) -> "RowLayout":
        rows, sizes, page_bytes = array("q", [0]), array("q", [0]), 0
        leaves = leaves_of(footer, used)
        for group in map(footer.row_group, range(footer.num_row_groups)):
            chunks = [(chunk.total_uncompressed_size, chunk.num_values) for chunk in map(group.column, leaves)]
            rows.append(rows[-1] + group.num_rows)
            sizes.append(sizes[-1] + max(group.num_rows, sum(size for size, _ in chunks)))
            pages = sum(size * _VALUES_A_PAGE // max(_VALUES_A_PAGE, values) for size, values in chunks)
            page_bytes = max(page_bytes, pages)
        return cls(rows, sizes, page_bytes)

    def bytes_before(self, row: int | None) -> int:
        """Estimates the size of the rows before one. None stands for the end."""
        return self.sizes[-1] if row is None else _interpolated(row, self.rows, self.sizes)

    def row_at(self, offset: int, within: int) -> int:
        """Finds the row at so many bytes. A group's start serves instead if it is `within` so many of that."""
        after = min(bisect_left(self.sizes, offset), len(self.sizes) - 1)
        nearest = min((max(0, after - 1), after), key=lambda group: abs(self.sizes[group] - offset))
        if abs(self.sizes[nearest] - offset) <= within:
            return self.rows[nearest]
        return _interpolated(offset, self.sizes, self.rows)


def leaves_of(footer: Any, columns: set[str]) -> list[int]:
    """Gives the places in a row group of the chunks that make up some columns. A column's own name may have dots."""
    paths = (footer.schema.column(at).path for at in range(footer.num_columns))
    inside = tuple(f"{name}." for name in columns)
    return [at for at, path in enumerate(paths) if path in columns or path.startswith(inside)]


def _interpolated(value: int, known: Sequence[int], wanted: Sequence[int]) -> int:
    at = bisect_right(known, value) - 1
    if at + 1 == len(known):
        return wanted[at]
    return wanted[at] + (value - known[at]) * (wanted[at + 1] - wanted[at]) // (known[at + 1] - known[at])
