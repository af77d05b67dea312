"""tokenizer.json as data, read without loading the tokenizer."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from silo.errors import TokenizerError

Step = dict[str, Any]
_SAVED_FIELDS = ("id", "content", "single_word", "lstrip", "rstrip", "normalized", "special")


class AddedToken(msgspec.Struct, frozen=True):
    id: int
    content: str
    single_word: bool = False
    lstrip: bool = False
    rstrip: bool = False
    normalized: bool = False
    special: bool = False
    control: bool = False
    """Whether it is marked as a control token, which only tokenizers 1.0 does."""


class ModelConfig(msgspec.Struct):
    vocab: msgspec.Raw
    type: str | None = None
    merges: msgspec.Raw = msgspec.Raw(b"")
    unk_token: str | None = None
    unk_id: int | None = None
    dropout: float | None = None
    byte_level: bool = False
    byte_fallback: bool | None = None
    fuse_unk: bool | None = None
    ignore_merges: bool | None = None
    continuing_subword_prefix: str | None = None
    end_of_word_suffix: str | None = None
    max_input_chars_per_word: int | None = None

    @property
    def is_unigram(self) -> bool:
        return memoryview(self.vocab)[0] == ord("[")

    @property
    def is_untyped_bpe(self) -> bool:
        return not self.type and self.unk_id is None and len(self.merges) > 0

    @property
    def kind(self) -> str:
        """The kind of model, such as "BPE". Older files have no "type", so there it is told from the other fields."""
        by_words = "WordLevel" if self.max_input_chars_per_word is None else "WordPiece"
        return self.type or ("Unigram" if self.is_unigram else "BPE" if len(self.merges) else by_words)


class TokenizerConfig(msgspec.Struct):
    model: ModelConfig
    added_tokens: list[AddedToken] = []
    normalizer: Step | None = None
    pre_tokenizer: Step | None = None
    post_processor: Step | None = None
    piece_normalizer: Step | None = None
    truncation: Step | None = None

    # tokenizers 1.0 saves some steps in a layout of its own. These two put them in the old one.

    def normalizers(self) -> list[Step]:
        return list(map(_with_plain_pattern, steps(self.normalizer)))

    def splitters(self) -> list[Step]:
        """Gives the pre-tokenizer's steps."""
        found = list(map(_with_plain_pattern, steps(self.pre_tokenizer)))
        if self.piece_normalizer:
            found = _as_metaspace(self.piece_normalizer, found)
        if self.model.byte_level:
            found.append({"type": "ByteLevel", "use_regex": False, "add_prefix_space": False})
        return found

    def processors(self) -> list[Step]:
        """Gives the post-processor's steps."""
        return list(map(_named_by_its_fields, steps(self.post_processor)))

    def pieces(self) -> dict[str, int]:
        """Gives the id of each piece in the model's vocabulary, without the added tokens."""
        if not self.model.is_unigram:
            return msgspec.json.decode(self.model.vocab, type=dict[str, int])
        scored = msgspec.json.decode(self.model.vocab, type=list[tuple[str, float]])
        return {piece: number for number, (piece, _) in enumerate(scored)}

    def vocabulary(self) -> dict[str, int]:
        """Every token's id, added tokens included."""
        return self.pieces() | {token.content: token.id for token in self.added_tokens}

    def renumber_added(self, id_of: Callable[[str], int | None], piece_count: int) -> None:
        """Numbers the added tokens as `tokenizers` does.

        It ignores the file's ids, and numbers new ones in their order.
        """
        new: dict[str, int] = {}
        for place, token in enumerate(self.added_tokens):
            if token.content:
                known = id_of(token.content)
                number = new.setdefault(token.content, piece_count + len(new)) if known is None else known
                self.added_tokens[place] = msgspec.structs.replace(token, id=number)


def read_config(name: str, content: bytes) -> TokenizerConfig:
    try:
        return msgspec.json.decode(content, type=TokenizerConfig)
    except (ValueError, RecursionError) as error:
        raise TokenizerError(
            f"{name}: expected a tokenizer.json of the tokenizers library ({error}). For a vocab.txt or a "
            "sentencepiece model, write one with transformers: "
            "AutoTokenizer.from_pretrained(NAME).save_pretrained(DIR)."
        ) from error


def with_declared_tokens(content: bytes, config: TokenizerConfig, declared: Mapping[str, Step]) -> bytes:
    """tokenizer.json with the tokens that only tokenizer_config.json has, added as transformers adds them."""
    known = {token.content for token in config.added_tokens}
    listed = [declared[number] | {"id": int(number)} for number in sorted(declared, key=int)]
    new = [{"normalized": not token.get("special")} | token for token in listed if token["content"] not in known]
    if not new:
        return content
    pieces, old = config.pieces(), len(config.added_tokens)
    config.added_tokens += msgspec.convert(new, list[AddedToken])
    config.renumber_added(pieces.get, len(pieces))
    parts: dict[str, Any] = msgspec.json.decode(content, type=dict[str, msgspec.Raw])
    added = [{name: getattr(token, name) for name in _SAVED_FIELDS} for token in config.added_tokens[old:]]
    parts["added_tokens"] = [*msgspec.json.decode(parts.get("added_tokens", b"[]")), *added]
    return msgspec.json.encode(parts)


def _with_plain_pattern(step: Step) -> Step:
    if isinstance(regex := step.get("pattern", {}).get("Regex"), dict):
        return {"behavior": "Isolated", "invert": False} | step | {"pattern": {"Regex": regex["pattern"]}}
    return step


def _named_by_its_fields(step: Step) -> Step:
    """Corrects the type of BERT's or RoBERTa's post-processor, which `tokenizers` tells apart by their fields alone."""
    if step.get("type") not in ("BertProcessing", "RobertaProcessing"):
        return step
    if "trim_offsets" in step and "add_prefix_space" in step:
        return step | {"type": "RobertaProcessing"}
    return step | {"type": "BertProcessing", "trim_offsets": False}


def _as_metaspace(marking: Step, splitters: list[Step]) -> list[Step]:
    at_marks = {"type": "Split", "pattern": {"String": "▁"}, "behavior": "MergedWithNext", "invert": False}
    scheme = marking.get("prepend")
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": bool(splitters)}
    if (marking.get("type"), marking.get("replacement")) == ("Metaspace", "▁") and splitters in ([], [at_marks]):
        if marking.get("whitespace_match") == "only_space":
            return [metaspace]
        if marking.get("whitespace_match") == "any_unicode" and scheme == "always" and splitters:
            return [{"type": "WhitespaceSplit"}, metaspace]
    return [{"type": f"{marking.get('type')} before the pre-tokenizer"}]


def steps(stage: Step | None) -> list[Step]:
    """Gives a pipeline stage with its Sequences flattened."""
    if not stage:
        return []
    if stage.get("type") != "Sequence":
        return [stage]
    inner = stage.get("normalizers") or stage.get("pretokenizers") or stage.get("processors") or []
    return [step for nested in inner for step in steps(nested)]
