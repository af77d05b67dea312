"""Mismatches between data and a model that would otherwise show hours into training, or never."""

from silo.dataset.tokenizer_check import check_tokenizer
from silo.dataset.view import View
from silo.errors import DatasetError
from silo.phrases import counted, flag, listing


def check_vocab_size(view: View, vocab_size: int) -> None:
    facts = view.manifest.tokenizers[0]
    if vocab_size < facts.vocab_size:
        raise DatasetError(
            f"{view.stores[0].path}: its tokenizer {facts.name} has {facts.vocab_size:,} ids, but the model's "
            f"vocabulary has {vocab_size:,}. Use the model's own tokenizer, or resize its embeddings."
        )


def check_max_length(view: View, max_length: int) -> None:
    for column in view.schema.with_ids:
        lengths = view.lengths(column)
        if over := int((lengths > max_length).sum()):
            raise DatasetError(
                f"{view.stores[0].path}: {counted(over, 'row')} with more than {max_length} ids in {column}; the "
                f"longest is {view.name_row(int(lengths.argmax()))} with {lengths.max():,}. Prepare the data with "
                f"{flag(view.schema[column].limit, max_length)}."
            )


def check_alike(view: View, other: View, is_for_mix: bool = False) -> None:
    """Checks that the same id means the same token and the same label in both views."""
    ours, theirs = view.stores[0].path, other.stores[0].path
    if (task := view.manifest.provenance.recipe.task) != (other_task := other.manifest.provenance.recipe.task):
        raise DatasetError(f"{ours} holds the {task} task, but {theirs} holds {other_task}. Prepare both with one.")
    check_same_tokens(view, other)
    for column, names in view.manifest.labels.items():
        their_names = other.manifest.labels.get(column, names)
        if names != their_names and (is_for_mix or view.trained_labels(column) != their_names):
            raise DatasetError(
                f"the labels of {column} are {listing(names)} in {ours}, but {listing(their_names)} in {theirs}. "
                f"Prepare one with {flag('like')} the other, or both with the same {flag('labels')}."
            )


def check_same_tokens(view: View, other: View) -> None:
    counts = len(view.manifest.tokenizers), len(other.manifest.tokenizers)
    for side in range(max(counts)):
        own, their = (min(side, count - 1) for count in counts)
        if view.manifest.tokenizers[own].sha256 != other.manifest.tokenizers[their].sha256:
            check_tokenizer(view, other.tokenizer_file(their), own, thoroughly=False)
