"""Reads a tokenizer in the parent: describes it, and compiles it where it can."""

import hashlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import msgspec

from silo.encode.compile import compile_tokenizer
from silo.encode.config import TokenizerConfig, read_config, with_declared_tokens
from silo.encode.cuts import find_cuts
from silo.encode.languages import Languages, read_languages
from silo.encode.locate import locate_tokenizer
from silo.encode.program import Compiled
from silo.encode.spec import TokenizerSpec
from silo.encode.steps import Unsupported
from silo.encode.template import read_templates
from silo.errors import TokenizerError
from silo.phrases import MIB, bad_option
from silo.schema import TokenizerFacts

USUAL_SPELLINGS = {
    "pad": ("[PAD]", "<pad>", "<|pad|>", "<|padding|>"),
    "eos": ("</s>", "<eos>", "<|end_of_text|>", "<|endoftext|>", "[EOS]", "[SEP]"),
    "bos": ("<s>", "<bos>", "<|begin_of_text|>", "[BOS]", "[CLS]", "<|endoftext|>"),
    "mask": ("[MASK]", "<mask>"),
    "unk": ("[UNK]", "<unk>"),
    "cls": ("[CLS]", "<s>"),
    "sep": ("[SEP]", "</s>"),
}
"""The usual spellings of special tokens, by role. They are used where neither the user nor the settings name one."""


class Tokenizer(NamedTuple):
    spec: TokenizerSpec
    content: bytes
    """The bytes of its tokenizer.json."""
    compiled: Compiled | None
    slow_because: str | None
    """Why it is not compiled, or None if it is."""
    chat_templates: Callable[[], dict[str, str]]
    """A function that reads its chat templates, by name. It may ask the hub."""
    named_tokens: dict[str, str]
    """The spellings of its special tokens, under the names that chat templates use, such as `eos_token`."""
    languages: Languages


def inspect_tokenizer(source: object, special: Mapping[str, str], revision: str | None = None) -> Tokenizer:
    name, content, settings, commit, _ = located = locate_tokenizer(source, revision)
    config = read_config(name, content)
    try:
        content = with_declared_tokens(content, config, settings.get("added_tokens_decoder") or {})
    except (ValueError, LookupError, TypeError) as error:
        problem = f"the added_tokens_decoder of its tokenizer_config.json is malformed ({error!r})"
        raise TokenizerError(f"{name}: {problem}. Download or save it again.") from error
    if config.model.is_unigram and (config.model.kind != "Unigram" or config.model.is_untyped_bpe):
        problem = f"expected the vocab of a {config.model.type or 'BPE'} model to map tokens to ids, got a list"
        raise TokenizerError(f"{name}: {problem}. Download or save it again.")
    if config.model.dropout:
        raise TokenizerError(f"{name}: BPE dropout makes the ids random. Set model.dropout to null in tokenizer.json.")
    listed_ids = [token.id for token in config.added_tokens]
    try:
        try:
            (compiled, model_size), slow_because = compile_tokenizer(name, config), None
        except Unsupported as reason:
            pieces = config.pieces()
            compiled, model_size, slow_because = None, max(pieces.values(), default=0) + 1, str(reason)
            config.renumber_added(pieces.get, model_size if config.model.is_unigram else len(pieces))
        single, pair = read_templates(name, config.processors())
        special_ids = _special_ids(config, settings, special)
        cuts = find_cuts(config, special_ids["unk"])
    except (msgspec.DecodeError, LookupError, TypeError, AttributeError) as error:
        raise TokenizerError(f"{name}: tokenizer.json is malformed ({error!r}). Download or save it again.") from error
    fixed_ids = [token for template in (single, pair) for piece in template.pieces for token in piece.ids]
    limit = settings.get("model_max_length")
    side = settings.get("truncation_side") or str((config.truncation or {}).get("direction"))
    facts = TokenizerFacts(
        name=name,
        sha256=hashlib.sha256(content).hexdigest(),
        vocab_size=max([model_size - 1, *fixed_ids, *listed_ids, *(token.id for token in config.added_tokens)]) + 1,
        model_max_length=int(limit) if isinstance(limit, int | float) and 0 < limit < 1e9 else None,
        special_ids=special_ids,
        control_ids=sorted({*fixed_ids, *(token.id for token in config.added_tokens if token.special)}),
        single=single,
        pair=pair,
        keeps_end=side.lower() == "left",
        commit=commit,
    )
    byte_level = any(step.get("type") == "ByteLevel" for step in config.splitters())
    model = "unigram" if config.model.is_unigram else "bpe" if len(config.model.merges) else "wordpiece"
    # Bytes per token at the peak of loading, in the hungrier of tokenizers 0.23 and 1.0.
    per_token = {"unigram": 1450, "bpe": 1000, "wordpiece": 400}[model]
    added = {token.id: token.content for token in config.added_tokens}
    spec = TokenizerSpec(facts, cuts, model, byte_level, max(4 * MIB, model_size * per_token), added, (single, pair))
    named, languages = _named(settings, spec, special), read_languages(spec, settings)
    return Tokenizer(spec, content, compiled, slow_because, located.chat_templates, named, languages)


def _spelling(token: Any) -> Any:
    return token.get("content") if isinstance(token, dict) else token


def _named(settings: dict[str, Any], spec: TokenizerSpec, given: Mapping[str, str]) -> dict[str, str]:
    spelled = {key: _spelling(token) for key, token in settings.items()}
    named = {key: token for key, token in spelled.items() if key.endswith("_token") and isinstance(token, str)}
    if "eos_token" not in named:  # Settings that name one and leave another out mean that there is none.
        usual = {
            f"{role}_token": spec.added_tokens.get(-1 if at is None else at)
            for role, at in spec.facts.special_ids.items()
        }
        named = {key: token for key, token in usual.items() if token} | named
    return named | {f"{role}_token": token for role, token in given.items()}


def _special_ids(config: TokenizerConfig, settings: dict[str, Any], given: Mapping[str, str]) -> dict[str, int | None]:
    if unknown := set(given) - set(USUAL_SPELLINGS):
        raise bad_option("special", f"one of {', '.join(USUAL_SPELLINGS)}", min(unknown))
    named = {role: _spelling(settings.get(f"{role}_token")) for role in USUAL_SPELLINGS}
    named["unk"] = config.model.unk_token or named["unk"]
    named |= given
    added = {token.content: token.id for token in config.added_tokens}
    # Only a name outside the added tokens is worth the memory of the whole vocabulary.
    ids = added if added and all(token in added for token in named.values() if token) else config.vocabulary()
    for role, token in given.items():
        if token not in ids:
            raise bad_option("special", f"a token of the vocabulary for {role}", token)
    found: dict[str, int | None] = {}
    for role, spellings in USUAL_SPELLINGS.items():
        # Ordinary vocabularies hold "<s>" and the like as plain text, so usual spellings must be added tokens.
        usual = next((token for token in spellings if token in (added or ids)), "")
        found[role] = ids.get(named[role] or "", ids.get(usual) if usual else None)
    if config.model.unk_id is not None and "unk" not in given:
        found["unk"] = config.model.unk_id
    return found
