"""All that is found out before the output folder is touched: tokenizers, inputs and open options."""

import dataclasses
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import msgspec

from silo.encode.spellings import Spellings
from silo.encode.tokenizer import Tokenizer, inspect_tokenizer
from silo.errors import OptionError
from silo.files.paged import Paged
from silo.files.paths import Folder, folder_at, location_of
from silo.filters import specs
from silo.filters.base import Filter
from silo.format.layout import MANIFEST, is_datasets_own
from silo.format.manifest import InputInfo, Provenance, Settings
from silo.phrases import flag
from silo.preparing.inherit import Choices, check_cleaning, choose, with_files_found, with_present_fields
from silo.preparing.request import Request
from silo.preparing.sample import first_records
from silo.preparing.transform_trial import TransformTrial
from silo.report.progress import Reporter
from silo.sources.inputs import Input, stamps_of
from silo.sources.resolve import Paths, resolve_inputs
from silo.tasks import specials
from silo.tasks.base import SettledTask
from silo.tasks.settle import check_lengths, expectation, settle, with_fields

_FEW_INPUTS = 100


@dataclass(frozen=True)
class ResolvedRequest:
    settled: SettledTask
    tokenizers: list[Tokenizer]
    inputs: Sequence[Input]
    stamps: Sequence[str]
    filters: list[Filter]
    """The first is the transform, if there is one."""
    provenance: Provenance
    checks_specials: bool
    """Whether the run stops if the special tokens that its input spells may be meant."""

    @property
    def tokenizer_files(self) -> list[bytes]:
        return [tokenizer.content for tokenizer in self.tokenizers]

    @property
    def slow_because(self) -> str | None:
        return next(filter(None, (tokenizer.slow_because for tokenizer in self.tokenizers)), None)

    def without_kernel(self, reason: str) -> "ResolvedRequest":
        tokenizers = [tokenizer._replace(compiled=None, slow_because=reason) for tokenizer in self.tokenizers]
        return dataclasses.replace(self, tokenizers=tokenizers)


def resolve_request(request: Request, reporter: Reporter, choices: Choices | None = None) -> ResolvedRequest:
    """Finds out all that a request leaves open. `choices` stand for its task, its tokenizers and its `like`."""
    given, choices = with_files_found(request, choices or choose(request))
    check_cleaning(request, choices.earlier)
    filters = list(map(specs.with_files_found, request.filters))
    trial = None if request.transform is None else TransformTrial(request.transform, request)

    has_transform = trial is not None
    wanted = expectation(choices.task, has_transform=has_transform, may_lack_kept=choices.inherits_kept)
    wanted = choices.task.without_targets(wanted) if choices.earlier else wanted
    wanted = with_fields(wanted, [kind.field for kind in filters])
    out, is_aligned = folder_at(request.out), choices.task.takes_two_files(has_transform)
    _refuse_to_read_the_output(request.inputs, out)
    inputs = resolve_inputs(
        given,
        choices.reading,
        wanted,
        aligned=is_aligned,
        out=out,
        merges_splits=request.merge_splits,
    )
    stamps = Paged(stamps_of(inputs))
    tokenizers = _tokenizers(choices, request.revision)
    facts = [tokenizer.spec.facts for tokenizer in tokenizers]
    first = first_records(inputs, trial, choices, tokenizers)
    settled = settle(with_present_fields(choices, first.read).task, first)
    if facts:
        check_lengths(settled.task, facts)
    _refuse_to_move_spans(settled, filters)
    _check_looking_back(settled, filters, stamps)
    if checks_specials := bool(facts) and specials.is_left_open(settled.task, first.earlier):
        for spellings in (Spellings(tokenizer.spec, settled.task.writable_tokens) for tokenizer in tokenizers):
            specials.check_prefixes(settled.task, spellings)
            if trial is None:  # A transform is not run here without need. All records are checked in the end.
                specials.check_first_records(settled.task, spellings, first.read(), first.source)
    for note in settled.notes:
        reporter.note(note)
    for warning in settled.warnings:
        reporter.warn(warning)
    if title_lines := getattr(inputs[0].format, "title_lines", 0):
        reporter.note(f"{inputs[0].name}: its header is taken from line {title_lines + 1}")

    truncates = (
        facts
        and getattr(settled.task, "overflow", "truncate") == "truncate"
        and any(getattr(settled.task, name, None) for name in settled.task.least_lengths(facts))
    )
    if keeps_end := [number for number, known in enumerate(facts) if known.keeps_end and truncates]:
        reporter.note("a text that is too long loses its start, as the tokenizer's truncation_side says")
    recipe = Settings(
        task=settled.task.name,
        options=settled.task.options(),
        reading=choices.reading.as_stored(),
        word_columns=settled.word_fields,
        known_labels=settled.known_labels,
        tokenizers=[known.sha256 for known in facts],
        special=choices.special,
        transform=trial.as_stored(reporter) if trial else None,
        class_names=settled.class_names,
        keeps_end=keeps_end,
        chat=settled.chat,
        filters=list(map(specs.as_stored, filters)),
        found=settled.found,
    )
    infos = Paged((_info(source, bool(trial and trial.takes_source)) for source in inputs), InputInfo)
    _refuse_to_replace_what_is_read(request, out, infos)
    special_ids = [known.special_ids for known in facts]
    provenance = Provenance(recipe, infos, request.record_limit, special_ids, owner=request.owner)
    filters = [trial.as_filter(), *filters] if trial else filters
    return ResolvedRequest(settled, tokenizers, inputs, stamps, filters, provenance, checks_specials)


def _refuse_to_move_spans(settled: SettledTask, filters: list[Filter]) -> None:
    for kind in filters:
        if settled.has_spans and kind.rewrites and kind.field in (None, settled.word_fields["words"]):
            raise OptionError(
                f"{flag('filter', kind.name)} rewrites the text, so its labelled spans would point at other words. "
                "Leave it out, or give the words as a list."
            )


def _check_looking_back(settled: SettledTask, filters: list[Filter], stamps: Sequence[str]) -> None:
    """Refuses a filter that goes by earlier records wherever it could not work, or would spoil the examples."""
    names = [flag("filter", kind.name) for kind in filters if kind.looks_back]
    if len(names) > 1:
        raise OptionError(f"expected {names[0]} once, got it {len(names)} times")
    if names and not settled.task.takes_documents:
        raise OptionError(
            f"{names[0]} is for the documents of text and clean. The records of {settled.task.name} share lines on "
            "purpose, so use dedup on them."
        )
    if names and not all(stamps):
        raise OptionError(
            f"{names[0]} reads its input twice, which a pipe or an iterable cannot be. Save it to a file."
        )


def _refuse_to_read_the_output(inputs: object, out: Folder) -> None:
    for given in inputs[:_FEW_INPUTS] if isinstance(inputs, Paths) else [inputs]:
        is_named = isinstance(given, str | os.PathLike) and location_of(os.fspath(given)) == location_of(str(out))
        if is_named and (out / MANIFEST).exists():
            raise OptionError(f"{given} is the input, and the run would replace it. Choose another {flag('out')}.")


def _refuse_to_replace_what_is_read(request: Request, out: Folder, inputs: Iterable[InputInfo]) -> None:
    own = location_of(str(out))
    like = request.like is not None and location_of(str(folder_at(getattr(request.like, "path", request.like))))
    if like == own:
        raise OptionError(
            f"{out} is read for {flag('like')}, so it cannot be the output too. Choose another {flag('out')}."
        )
    for location in (location for info in inputs for location in info.locations):
        if location.startswith(f"{own}/") and is_datasets_own(location.removeprefix(f"{own}/")):
            raise OptionError(f"{location} is an input, and the run would replace it. Choose another {flag('out')}.")


def _tokenizers(choices: Choices, revision: str | None) -> list[Tokenizer]:
    found, replace = [], msgspec.structs.replace
    earlier = {facts.sha256: facts for facts in choices.earlier.tokenizers} if choices.earlier else {}
    for number, source in enumerate(choices.tokenizers):
        tokenizer = inspect_tokenizer(source, choices.special, None if number else revision)
        facts = tokenizer.spec.facts
        if inherited := earlier.get(facts.sha256):
            # The stored tokenizer.json is without the settings that stood beside the original.
            given = {role: facts.special_ids[role] for role in choices.special}
            facts = replace(inherited, special_ids=inherited.special_ids | given)
        single, pair = (each.bare() if choices.task.no_special_tokens else each for each in tokenizer.spec.templates)
        found.append(tokenizer._replace(spec=replace(tokenizer.spec, facts=replace(facts, single=single, pair=pair))))
    return found


def _info(source: Input, is_name_read: bool) -> InputInfo:
    """Describes an input. If a transform reads its name, shards do not outlast a change of that."""
    name = _storable(source.name)
    from_path = source.path_fields | ({"": name} if is_name_read else {})
    return InputInfo(name, _storable(source.location), source.likeness(), from_path)


def _storable(name: str) -> str:
    """Escapes a file's name for JSON, since it need not be UTF-8."""
    return name.encode(errors="backslashreplace").decode()
