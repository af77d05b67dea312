from collections.abc import Callable

def new_speller(
    model: int, letters: bytes, pieces: bytes, ids: bytes, scores: bytes, merges: bytes, prefers_whole_words: bool, /
) -> object | None:
    """None for a vocabulary that it cannot learn."""

class Cache:
    def __init__(self, rules: bytes, /) -> None: ...
    def set_budget(self, size: int, /) -> None: ...
    def use_speller(self, speller: object, leads: bytes, most_ids: int, /) -> None: ...
    def held_bytes(self) -> int: ...
    def encode(
        self, texts: list[str], levels: bytes, resolve: Callable[[list[str]], tuple[bytes, bytes, bytes]], width: int, /
    ) -> tuple[bytes, bytes, bytes]:
        """Returns ids of `width` bytes, their int64 offsets, and a uint32 (text, unseen word) pair for each hole.

        `resolve` takes the unseen words and returns their uint32 ids, int64 offsets, and a byte each that says
        whether to remember the word.
        """
