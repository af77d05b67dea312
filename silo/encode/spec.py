"""What is known of a tokenizer without loading it."""

from collections.abc import Callable

import msgspec

from silo.encode.cuts import Cuts
from silo.errors import TokenizerError
from silo.schema import Template, TokenizerFacts

Checkpoint = Callable[[int], None]
"""Called now and then, and with the number of bytes before much memory is taken. It may raise to stop the work."""


class EncodingFailed(TokenizerError):
    """`tokenizers` refused some text of a call."""


class TokenizerSpec(msgspec.Struct, frozen=True):
    facts: TokenizerFacts
    cuts: Cuts
    model: str
    """wordpiece, bpe or unigram."""
    byte_level: bool
    footprint: int
    """The estimated peak of loading it into `tokenizers`."""
    added_tokens: dict[int, str]
    templates: tuple[Template, Template]
    """The file's own, for one text and for a pair. Those in `facts` are the ones in use."""
