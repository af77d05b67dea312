"""Compiles a tokenizer.json for the kernel, or says why that cannot be done."""

import importlib.util
from typing import NamedTuple

from silo.encode import config as file
from silo.encode import cut_rules
from silo.encode.program import Compiled, Model, Normalizer, PreTokenizer, Program, Tables, Token
from silo.encode.steps import Splitting, Unsupported, normalizers_of, splitting_of, trim_of
from silo.errors import TokenizerError
from silo.phrases import excerpt
from silo.variables import Variable

NOT_COMPILED = "silo was installed without its C kernel; install a C compiler, then silo again"
_UNKNOWN_PENALTY = 10
"""How far below its least score Unigram puts an unknown character."""


class _Vocabulary(NamedTuple):
    tables: tuple[bytes, ...]
    piece_count: int
    size: int
    least_score: float
    joins: bytes

    def id_of(self, piece: str) -> int | None:
        from silo.encode import _kernel

        return _kernel.find_piece(self.tables[0], piece)


def kernel_obstacle() -> str | None:
    if Variable.SILO_KERNEL.read() == "0":
        return "SILO_KERNEL=0 is set"
    return None if importlib.util.find_spec("silo.encode._kernel") else NOT_COMPILED


def compile_tokenizer(name: str, config: file.TokenizerConfig) -> tuple[Compiled, int]:
    """Compiles a tokenizer for the kernel, and renumbers its added tokens. Raises Unsupported.

    It also returns one more than the model's highest id.
    """
    if obstacle := kernel_obstacle():
        raise Unsupported(obstacle)
    from silo.encode import _kernel

    try:
        normalizers, splitting = _text_steps(config)
        trim, source = trim_of(config.processors()), config.model
        tables = _kernel.compile_vocabulary(source.vocab, source.merges, source.unk_token or "", trim != "none")
        vocabulary = _Vocabulary(*tables)
        model = _model(source, vocabulary, splitting.byte_level)
        if model.kind == "unigram" and trim != "none":
            raise Unsupported("silo's encoder does not trim the offsets of a Unigram model")
        rule = cut_rules.as_rule(_cuts(splitting, model, vocabulary))
        splitters, metaspace, prefix, _ = splitting
        program = Program(model, normalizers, splitters, metaspace, prefix, rule, trim, [], [])
        normalize = _kernel.Kernel(program, vocabulary.tables, 4, False).normalize
        config.renumber_added(vocabulary.id_of, vocabulary.piece_count)
        for token in _checked([token for token in config.added_tokens if token.content]):
            text = normalize(token.content) if token.normalized else token.content
            if not text:  # `tokenizers` finds it between any two characters, or never returns.
                raise TokenizerError(
                    f"{name}: the normalizer leaves nothing of its added token {excerpt(token.content)}. In "
                    'tokenizer.json, remove that token or set its "normalized" to false.'
                )
            listed = program.normalized_tokens if token.normalized else program.raw_tokens
            listed.append(Token(text, token.id, token.single_word, token.lstrip, token.rstrip, token.special))
        if len({token.text for token in program.normalized_tokens}) < len(program.normalized_tokens):
            raise Unsupported("two of its added tokens are the same once normalized")
        _kernel.Kernel(program, vocabulary.tables, 4, False)
    except ValueError as error:
        raise Unsupported(f"silo's encoder cannot compile it: {error}") from error
    return Compiled(program, Tables(vocabulary.tables)), vocabulary.size


def _text_steps(config: file.TokenizerConfig) -> tuple[list[Normalizer], Splitting]:
    normalizers = [made for step in config.normalizers() for made in normalizers_of(step)]
    splitters = config.splitters()
    if normalizers[-1:] != [Normalizer("replace", b" ", "▁")]:
        return normalizers, splitting_of(splitters)
    # No space is left, so Gemma's split at spaces never fires.
    splitting = splitting_of([step for step in splitters if step.get("pattern") != {"String": " "} or step["invert"]])
    if splitting != Splitting([]) or any(token.normalized for token in config.added_tokens):
        return normalizers, splitting
    # The same as Metaspace, which is applied only to words that the cache lacks.
    return normalizers[:-1], Splitting([PreTokenizer("unsplit_metaspace")], metaspace="▁")


def _model(source: file.ModelConfig, vocabulary: _Vocabulary, byte_level: bool) -> Model:
    """Describes the model for the kernel.

    A model that could fail on some text is left to `tokenizers`, which names the fault.
    """
    unknown = vocabulary.id_of(source.unk_token) if source.unk_token else None
    if source.kind == "BPE" and len(source.merges):
        if source.continuing_subword_prefix or source.end_of_word_suffix:
            raise Unsupported("silo's encoder does not know BPE with a prefix or a suffix for pieces")
        if source.unk_token is None or unknown is not None:
            model = Model(
                "bpe",
                -1 if unknown is None else unknown,
                byte_level=byte_level,
                byte_fallback=bool(source.byte_fallback),
            )
            return model._replace(fuses_unknown=bool(source.fuse_unk), whole_words_first=bool(source.ignore_merges))
    elif source.kind == "Unigram" and source.is_unigram and not byte_level:
        if source.unk_id is not None and 0 <= source.unk_id < vocabulary.size:
            score = vocabulary.least_score - _UNKNOWN_PENALTY
            return Model("unigram", source.unk_id, score, byte_fallback=bool(source.byte_fallback))
    elif source.kind == "WordPiece" and not (byte_level or source.is_unigram):
        prefix, longest = source.continuing_subword_prefix, source.max_input_chars_per_word
        if unknown is not None and prefix is not None and longest is not None and 0 <= longest < 2**63:
            return Model("wordpiece", unknown, continuation=prefix, longest_word=longest)
    else:
        raise Unsupported(f"silo's encoder does not know {'byte-level ' * byte_level}{source.kind} models")
    raise Unsupported("its model lacks its unknown token, or another setting")


def _cuts(splitting: Splitting, model: Model, vocabulary: _Vocabulary) -> list[cut_rules.Cut]:
    marks_spaces = splitting.splitters == [PreTokenizer("unsplit_metaspace")] and splitting.metaspace == "▁"
    if (splitting.splitters and not marks_spaces) or model.kind != "bpe":
        return cut_rules.cuts_of_splitters(splitting.splitters)
    if model.byte_level or model.whole_words_first or vocabulary.id_of("▁") is None:
        return []
    has_bytes = model.byte_fallback and all(vocabulary.id_of(f"<0x{byte:02X}>") is not None for byte in range(256))
    if not has_bytes and model.unknown_id < 0:
        return []  # A letter that is dropped lets its neighbours meet.
    return cut_rules.cuts_between_merges(vocabulary.joins, marks_spaces, has_bytes)


def _checked(tokens: list[file.AddedToken]) -> list[file.AddedToken]:
    if len({token.id for token in tokens}) < len(tokens):
        raise Unsupported("two of its added tokens have the same text or id")
    if any(token.control for token in tokens):
        raise Unsupported("silo's encoder does not know added tokens that are marked as control tokens")
    return tokens
