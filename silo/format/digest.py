"""Row hashes combine as a polynomial modulo 2**64, so shards' digests fold into one however rows were divided."""

from collections.abc import Iterable

BASE = 0x9E3779B97F4A7C13
MODULUS = 2**64


def extend(digest: int, following: int, following_rows: int) -> int:
    return (digest * pow(BASE, following_rows, MODULUS) + following) % MODULUS


def fold(shards: Iterable[tuple[str, int]]) -> str:
    """Gives the digest of a dataset from each shard's digest and rows."""
    digest = 1
    for following, rows in shards:
        digest = extend(digest, int(following, 16), rows)
    return f"{digest:016x}"
