"""Encodes a text in which only some spellings of special tokens are those tokens, and the others are text.

Each token gets a second spelling of private characters, which is as long. The chosen places are given that one.
"""

import json
from collections.abc import Collection
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from silo.arrays import Array
from silo.encode.encoder import Encoder
from silo.encode.program import Compiled
from silo.encode.spec import EncodingFailed

_PRIVATE = 0xF0000


class GuardedEncoder:
    def __init__(self, ordinary: Encoder, tokens: Collection[str]) -> None:
        """Builds a copy of the `ordinary` encoder in which only a token's second spelling gives that token.

        `tokens` are added tokens of the tokenizer, and all its special ones are among them.
        """
        ids = {token: number for number, token in ordinary.added_tokens.items() if token in tokens}
        self._aliases = {token: chr(_PRIVATE + at) * len(token) for at, token in enumerate(sorted(ids))}
        self._new_ids: dict[int, int] = {}
        """Maps the id that `tokenizers` gives to each second spelling to the id of its token."""
        source, spec, self._dtype = ordinary.source, ordinary.spec, ordinary.facts.dtype
        if isinstance(source, Compiled):
            source = self._compiled(source, {ids[token]: alias for token, alias in self._aliases.items()})
        else:
            ordinary.checkpoint(spec.footprint)
            source = self._file(source.read_bytes() if isinstance(source, Path) else source)
            spec = replace(spec, facts=replace(spec.facts, vocab_size=spec.facts.vocab_size + len(ids)))
        self._encoder = Encoder(spec, source, specials_as_text=True, checkpoint=ordinary.checkpoint)
        if not isinstance(source, Compiled):
            given = self._encoder.encode_with_offsets(list(self._aliases.values()))[0].values.tolist()
            self._new_ids = dict(zip(given, map(ids.__getitem__, self._aliases), strict=True))

    def encode_with_offsets(self, text: str, own: list[tuple[int, str]]) -> tuple[Array, Array]:
        """Encodes a text, and gives its ids with the range of characters of each.

        `own` has the start and the spelling of each special token that is to be encoded as a token.
        """
        if max(text) >= chr(_PRIVATE) and any(alias in text for alias in self._aliases.values()):
            raise EncodingFailed("it spells a special token, and has private-use characters that stand for one")
        pieces: list[str] = []
        end = 0
        for start, token in own:
            pieces += text[end:start], self._aliases[token]
            end = start + len(token)
        ids, offsets = self._encoder.encode_with_offsets(["".join([*pieces, text[end:]])])
        if not self._new_ids:
            return ids.values, offsets
        numbers = [self._new_ids.get(number, number) for number in ids.values.tolist()]
        return np.array(numbers, self._dtype), offsets

    @staticmethod
    def _compiled(source: Compiled, aliases: dict[int, str]) -> Compiled:
        program = source.program
        raw, normalized = (
            [token._replace(special=token.special or token.id in aliases) for token in tokens]
            for tokens in (program.raw_tokens, program.normalized_tokens)
        )
        chosen = (token for token in raw + normalized if token.id in aliases)
        second = [token._replace(text=aliases[token.id], special=False, single_word=False) for token in chosen]
        return source._replace(program=program._replace(raw_tokens=raw + second, normalized_tokens=normalized))

    def _file(self, content: bytes) -> bytes:
        config = json.loads(content)
        chosen = [token for token in config["added_tokens"] if token["content"] in self._aliases]
        for token in chosen:
            second = {"content": self._aliases[token["content"]], "special": False, "normalized": False}
            config["added_tokens"].append(token | second | {"single_word": False})
            token["special"] = True
        return json.dumps(config).encode()
