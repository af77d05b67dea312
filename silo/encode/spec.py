"""What is known of a tokenizer without loading it."""

from collections.abc import Callable

import msgspec

from silo.encode.cuts import Cuts
from silo.errors import TokenizerError
from silo.schema import Template, TokenizerFacts

Checkpoint = Callable[[int], None]
"""A function that long work calls now and then, and which may raise to stop that work.

Before much memory is taken, it is called with the number of bytes.
"""


class EncodingFailed(TokenizerError):
    """Raised when `tokenizers` refuses one of the texts of a call."""


class TokenizerSpec(msgspec.Struct, frozen=True):
    facts: TokenizerFacts
    cuts: Cuts
    model: str
    """The kind of model: wordpiece, bpe or unigram."""
    byte_level: bool
    footprint: int
    """The estimated peak of memory, in bytes, while `tokenizers` loads it."""
    added_tokens: dict[int, str]
    templates: tuple[Template, Template]
    """The templates in tokenizer.json, for one text and for a pair. Those in `facts` are the ones in use."""
