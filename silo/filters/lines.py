"""Rewrites the few lines of some texts that a quick scan has found."""

from collections.abc import Callable

import numpy as np

from silo.texts import PADDING, Texts


def with_lines_rewritten(texts: Texts, found: bytes, rewrite: Callable[[str], str]) -> Texts | None:
    """Gives the texts with those lines rewritten, or None if none changes. `found` is as native/suspects.c gives it."""
    data, copied = memoryview(texts.data), texts.bounds[0]
    pieces: list[bytes | memoryview] = []
    growth = np.zeros(len(texts) + 1, np.int64)
    for number, start, end in np.frombuffer(found, np.int64).reshape(-1, 3).tolist():
        old = str(data[start:end], "utf-8")
        if (new := rewrite(old)) != old:
            encoded = new.encode(errors="replace")
            pieces += [data[copied:start], encoded]
            growth[number + 1] += len(encoded) - (end - start)
            copied = end
    if not pieces:
        return None
    joined = b"".join([*pieces, data[copied : texts.bounds[-1]], PADDING])
    return Texts(joined, np.asarray(texts.bounds) - texts.bounds[0] + growth.cumsum())
