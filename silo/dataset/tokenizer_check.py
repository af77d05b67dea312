"""Whether another tokenizer gives the ids that a dataset holds."""

from collections.abc import Iterator
from typing import Any

import msgspec

from silo.dataset.view import View
from silo.encode.config import TokenizerConfig, read_config
from silo.encode.tokenizer import Tokenizer, inspect_tokenizer
from silo.errors import DatasetError
from silo.phrases import excerpt, warn

_SENTENCE = "The Café in Zürich opens at nine, doesn't it?"
_EVERYDAY_TEXTS = (
    *("A space at the end ", " A space at the start", "Two  spaces,\ta tab\r\nand a line end\n"),
    *("Steps:\n\n1. Go\n  2. Stop", "It cost 1234567.89 in 2024.", "if x:\n    return f(a_b)[0]"),
    *("I'M SURE THEY'VE LEFT…", "Ольга, नमस्ते, مرحبا, 한국어, 中文とかな", "“So” – ﬁne\u00a0½ 🙂"),
)
_SAMPLE_ROWS, _SAMPLE_IDS = 500, 2000


def check_tokenizer(view: View, tokenizer: object, number: int = 0, thoroughly: bool = True) -> None:
    """Checks that a tokenizer gives the ids that the data holds, and raises DatasetError if not.

    Another file with the same ids passes, as does a tokenizer that only has more tokens.
    Unless it is checked `thoroughly`, it need only mean the same by each id.
    """
    theirs = inspect_tokenizer(tokenizer, {})
    if theirs.spec.facts.sha256 == view.manifest.tokenizers[number].sha256:
        return
    from silo.encode.backend import Backend

    folder, name = view.stores[0].path, view.manifest.tokenizers[number].name
    ours = inspect_tokenizer(file := view.tokenizer_file(number), {})
    mismatch = f"{folder} was prepared with the tokenizer {name}, but {theirs.spec.facts.name} differs"
    remedy = (
        "For that one's ids, prepare the data again with it: pass the object as tokenizer=, or the folder that its "
        f"save_pretrained writes. For the data's ids, load PreTrainedTokenizerFast(tokenizer_file={str(file)!r})."
    )
    our_config, their_config = (read_config(each.spec.facts.name, each.content) for each in (ours, theirs))
    their_ids = their_config.vocabulary()
    for token, our_id in our_config.vocabulary().items():
        if (their_id := their_ids.get(token, "missing")) != our_id:
            raise DatasetError(f"{mismatch}: {excerpt(token)} is {our_id} in the data and {their_id} there. {remedy}")
    our_parts, their_parts = _pipeline(ours, our_config), _pipeline(theirs, their_config)
    differing = " and ".join(part for part in our_parts if our_parts[part] != their_parts[part])
    first, second = Backend(ours.content, ours.spec), Backend(theirs.content, theirs.spec)
    texts = [("", _SENTENCE)]
    if thoroughly:
        texts += [*_sample(view, number, first.tokenizer), *(("", text) for text in _EVERYDAY_TEXTS)]
    for where, text in texts:
        if _ids(first, text) != _ids(second, text):
            cause = f", since its {differing} is another" if differing else ""
            raise DatasetError(
                f"{mismatch}: with the same vocabulary it gives other ids for {excerpt(text)}{where}{cause}. {remedy}"
            )
    if differing and thoroughly:
        warn(f"{mismatch} in its {differing}, though not in its ids for a sample of the rows. {remedy}")


def share_of_same_ids(view: View, theirs: Tokenizer) -> float:
    """Tells how much of the smaller vocabulary has the same ids in the data's tokenizer and in another."""
    if theirs.spec.facts.sha256 == view.manifest.tokenizers[0].sha256:
        return 1
    ours = inspect_tokenizer(view.tokenizer_file(), {})
    first, second = (read_config(each.spec.facts.name, each.content).vocabulary() for each in (ours, theirs))
    return len(first.items() & second.items()) / min(len(first), len(second))


def _ids(backend: Any, text: str) -> list[int] | None:
    """Encodes a text, or gives None if the tokenizer cannot."""
    try:
        return backend.encode_with_template(text)[0]
    except Exception:  # The library raises bare ones.
        return None


def _pipeline(tokenizer: Tokenizer, config: TokenizerConfig) -> dict[str, Any]:
    """Describes a tokenizer's steps so that two can be compared.

    Files spell the same steps in many ways, so it gives the compiled ones where there are any.
    """
    program, model = tokenizer.compiled and tokenizer.compiled.program, config.model
    merges = msgspec.json.decode(model.merges) if len(model.merges) else []
    return {
        "normalizer": program.normalizers if program else config.normalizers(),
        "pre-tokenizer": (program.splitters, program.metaspace, program.prefix) if program else config.splitters(),
        "model": (program and program.model, [pair if isinstance(pair, str) else " ".join(pair) for pair in merges]),
        "post-processor": (tokenizer.spec.facts.single, tokenizer.spec.facts.pair),
    }


def _sample(view: View, number: int, decoder: Any) -> Iterator[tuple[str, str]]:
    """Yields the first rows as text again, each with where it is. Others would have to be fetched from a bucket."""
    facts = view.manifest.tokenizers[number]
    columns = [name for name in view.schema.with_ids if view.tokenizer(name) is facts]
    for index in range(min(len(view), _SAMPLE_ROWS)):
        row = view.row(index)
        for ids in (ids for name in columns for ids in (row[name][:2] if isinstance(row[name], list) else [row[name]])):
            yield f" in row {index}", decoder.decode(ids[:_SAMPLE_IDS].tolist(), skip_special_tokens=True)
