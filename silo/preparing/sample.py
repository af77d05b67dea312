"""A first look at the inputs, for a task to settle its open options by."""

import functools
from collections.abc import Sequence

from silo.encode.tokenizer import Tokenizer
from silo.errors import InputError
from silo.format.counts import Counts
from silo.phrases import listing
from silo.preparing.inherit import Choices
from silo.preparing.transform_trial import TransformTrial
from silo.schema import ChatSettings
from silo.sources.base import Record
from silo.sources.inputs import Input
from silo.sources.read import SAMPLE_RECORDS, sample
from silo.tasks.base import FirstRecords
from silo.tasks.fields import lookup


def first_records(
    inputs: Sequence[Input], trial: TransformTrial | None, choices: Choices, tokenizers: list[Tokenizer]
) -> FirstRecords:
    @functools.cache
    def before_and_after() -> list[tuple[Record, Record]]:
        """Gives the first records before and after the transform. The parent asks only if an option is left open."""
        source, records = sample(inputs)
        if trial is None:
            return [(record, record) for record in records]
        pairs = []
        # They are read twice, since the function may change a record's lists in place.
        for before, record in zip(records, sample(inputs)[1], strict=True):
            pairs += [(before, after) for after in trial.try_on(record, source)[:SAMPLE_RECORDS]]
            if len(pairs) >= SAMPLE_RECORDS:
                break
        return pairs

    def is_transformed(field: str) -> bool:
        pairs = before_and_after() if trial else []
        return any(lookup(before, field) != lookup(after, field) for before, after in pairs)

    def class_names(column: str, field: str) -> list[str] | None:
        if is_transformed(field):
            return None
        if declared := _declared_names(inputs, field):
            return declared
        # A copy of the same data as JSON or CSV has lost its names, and kept its integers.
        earlier = choices.earlier.provenance.recipe.class_names if choices.earlier and column in choices.labels else {}
        return None if any(name.isdecimal() for name in earlier.get(column, [])) else earlier.get(column)

    def class_order(field: str) -> list[str] | None:
        orders = {tuple(each.declared.class_orders.get(field, ())) for each in inputs}
        return list(orders.pop()) or None if len(orders) == 1 and not is_transformed(field) else None

    def chat(template: str | None) -> ChatSettings:
        tokenizer = tokenizers[0]
        own = {"default": template} if template else tokenizer.chat_templates()
        earlier = choices.earlier and choices.earlier.provenance.recipe
        # A stored tokenizer.json is without the files that stood beside the original.
        if earlier and earlier.chat and earlier.tokenizers[0] == tokenizer.spec.facts.sha256:
            given = {f"{role}_token": token for role, token in choices.special.items()}
            return ChatSettings(own or earlier.chat.templates, earlier.chat.tokens | given)
        return ChatSettings(own, tokenizer.named_tokens)

    first = inputs[0]
    return FirstRecords(
        read=lambda: [after for _, after in before_and_after()],
        source=first.name,
        format=first.format.as_written,
        columns=lambda: first.declared.columns,
        class_names=class_names,
        class_order=class_order,
        inherited=choices.labels,
        has_transform=trial is not None,
        chat=chat,
        tokenizers=[(each.spec.facts, each.languages) for each in tokenizers],
        earlier=choices.earlier.preparation if choices.earlier else Counts(),
        earlier_found=choices.earlier.provenance.recipe.found if choices.earlier else {},
    )


def _declared_names(inputs: Sequence[Input], field: str) -> list[str] | None:
    first: tuple[str, list[str]] | None = None
    for name, names in ((each.name, names) for each in inputs if (names := each.declared.class_names.get(field))):
        first = first or (name, names)
        if names != first[1]:
            raise InputError(
                f"the integers of {field} stand for {listing(first[1])} in {first[0]}, but for "
                f"{listing(names)} in {name}. Prepare them apart, or give both the same ClassLabel."
            )
        if len(set(names)) < len(names):
            raise InputError(f"{name}: expected each class of {field} once, got {listing(names)}. Rename the others.")
    return first[1] if first else None
