"""All that is found out before the output folder is touched: tokenizers, inputs and open options."""

import contextlib
import dataclasses
import functools
import sys
from dataclasses import dataclass

import msgspec

from silo.buckets.path import folder_at
from silo.encode.spec import TokenizerSpec, inspect_tokenizer
from silo.report.progress import Reporter
from silo.request import Choices, Request, choose
from silo.run import transform
from silo.run.fingerprint import fingerprint
from silo.sources.base import BadRecord, ReadOptions, Record
from silo.sources.inputs import Input, stamps_of
from silo.sources.read import sample
from silo.sources.resolve import resolve_inputs
from silo.sources.table import Table
from silo.store.manifest import InputInfo, Provenance, Recipe
from silo.tasks.options import Parallel
from silo.tasks.settle import Settled, check_lengths, expectation, settle


@dataclass(frozen=True)
class Setup:
    settled: Settled
    tokenizers: list[TokenizerSpec]
    tokenizer_files: list[bytes]
    inputs: list[Input]
    stamps: list[str]
    transform: bytes | None
    provenance: Provenance


def set_up(request: Request, reporter: Reporter) -> Setup:
    choices = choose(request)
    options = ReadOptions(**choices.reading)
    function = None if request.transform is None else transform.load_transform(request.transform)
    # Both before the function is tried on a sample, which may change its state.
    identity = fingerprint(function, request.transform_version) if function else None
    packed = transform.pack(function) if function else None
    if choices.earlier and choices.earlier.provenance.recipe.transform and not function:
        reporter.warn("the dataset named by --like was made with a transform, which is not inherited. Pass it again.")

    wanted = expectation(choices.task, has_transform=function is not None)
    inputs = resolve_inputs(
        request.inputs, options, wanted, aligned=isinstance(choices.task, Parallel), out=folder_at(request.out)
    )
    stamps = stamps_of(inputs)
    tokenizers, files = _tokenizers(choices)
    first_records = functools.cache(lambda: _transformed(sample(inputs), function))
    semicolons = isinstance(first := inputs[0].format, Table) and first.delimiter == ";"
    settled = settle(choices.task, first_records, inputs[0].name, semicolons, choices.labels)
    check_lengths(settled.task, [spec.facts for spec in tokenizers])
    for note in settled.notes:
        reporter.note(note)
    for warning in settled.warnings:
        reporter.warn(warning)
    if isinstance(first, Table) and first.title_lines:
        reporter.note(f"{inputs[0].name}: its header is taken from line {first.title_lines + 1}")

    recipe = Recipe(
        task=settled.task.name,
        options=settled.task.options(),
        reading=dataclasses.asdict(options),
        word_columns=settled.columns,
        known_labels=settled.known_labels,
        tokenizers=[spec.facts.sha256 for spec in tokenizers],
        special=choices.special,
        transform=identity,
    )
    infos = [InputInfo(_storable(source.name), _storable(source.location), source.likeness()) for source in inputs]
    provenance = Provenance(recipe, infos, request.record_limit, [spec.facts.special_ids for spec in tokenizers])
    return Setup(settled, tokenizers, files, inputs, stamps, packed, provenance)


def _tokenizers(choices: Choices) -> tuple[list[TokenizerSpec], list[bytes]]:
    specs, files = [], []
    earlier = {facts.sha256: facts for facts in choices.earlier.tokenizers} if choices.earlier else {}
    for source in choices.tokenizers:
        spec, content = inspect_tokenizer(source, choices.special)
        if facts := earlier.get(spec.facts.sha256):
            # The stored tokenizer.json is without the settings that stood beside the original.
            given = {role: spec.facts.special_ids[role] for role in choices.special}
            spec = msgspec.structs.replace(
                spec, facts=msgspec.structs.replace(facts, special_ids=facts.special_ids | given)
            )
        specs.append(spec)
        files.append(content)
    return specs, files


def _transformed(records: list[Record], function: transform.Transform | None) -> list[Record]:
    """Only options that are left open make the parent call the user's function."""
    if function is None:
        return records
    results = []
    with contextlib.redirect_stdout(sys.stderr):
        for record in records:
            with contextlib.suppress(BadRecord):  # A worker meets it again, and knows its line.
                if (result := transform.apply(function, record)) is not None:
                    results.append(result)
    return results


def _storable(name: str) -> str:
    """A file's name need not be UTF-8, but JSON must."""
    return name.encode(errors="backslashreplace").decode()
