"""All that is found out before the output folder is touched: tokenizers, inputs and open options."""

import dataclasses
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import msgspec

from silo.encode.spellings import Spellings
from silo.encode.tokenizer import Tokenizer, inspect_tokenizer
from silo.errors import OptionError
from silo.files.paged import Paged
from silo.files.paths import Folder, folder_at, location_of
from silo.filters.user import transform
from silo.filters.user.used_files import Watched
from silo.format.layout import is_datasets_own
from silo.format.manifest import InputInfo, Provenance, Settings
from silo.phrases import flag, listing
from silo.preparing.inherit import Choices, check_transform, choose, with_present_fields
from silo.preparing.request import Request
from silo.preparing.sample import first_records
from silo.report.progress import Reporter
from silo.sources.inputs import Input, stamps_of
from silo.sources.resolve import resolve_inputs
from silo.tasks import specials
from silo.tasks.base import SettledTask
from silo.tasks.settle import check_lengths, expectation, settle


@dataclass(frozen=True)
class ResolvedRequest:
    settled: SettledTask
    tokenizers: list[Tokenizer]
    inputs: Sequence[Input]
    stamps: Sequence[str]
    transform: transform.Shipped | None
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


def resolve_request(request: Request, reporter: Reporter) -> ResolvedRequest:
    choices = choose(request)
    check_transform(request, choices.earlier)
    function = None if request.transform is None else transform.load_transform(request.transform)
    # Both before the function is tried on a sample, which may change its state.
    at_first = transform_identity(function, request.transform_version) if function else None
    packed = transform.pack(function) if function else None

    wanted = expectation(choices.task, has_transform=function is not None, may_lack_kept=choices.inherits_kept)
    out, is_aligned = folder_at(request.out), choices.task.takes_two_files(function is not None)
    inputs = resolve_inputs(
        request.inputs,
        choices.reading,
        wanted,
        aligned=is_aligned,
        out=out,
        merges_splits=request.merge_splits,
    )
    stamps = Paged(stamps_of(inputs))
    tokenizers = _tokenizers(choices, request.revision)
    facts = [tokenizer.spec.facts for tokenizer in tokenizers]
    watched = Watched(function, [], lambda: None) if function else None
    first = first_records(inputs, watched, choices, tokenizers)
    settled = settle(with_present_fields(choices, first.read).task, first)
    check_lengths(settled.task, facts)
    if checks_specials := specials.is_left_open(settled.task, first.earlier):
        for spellings in (Spellings(tokenizer.spec, settled.task.writable_tokens) for tokenizer in tokenizers):
            specials.check_prefixes(settled.task, spellings)
            if function is None:  # A transform is not run here without need. All records are checked in the end.
                specials.check_first_records(settled.task, spellings, first.read(), first.source)
    for note in settled.notes:
        reporter.note(note)
    for warning in settled.warnings:
        reporter.warn(warning)
    if title_lines := getattr(inputs[0].format, "title_lines", 0):
        reporter.note(f"{inputs[0].name}: its header is taken from line {title_lines + 1}")

    truncates = getattr(settled.task, "overflow", "truncate") == "truncate" and any(
        getattr(settled.task, name, None) for name in settled.task.least_lengths(facts)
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
        transform=at_first and _as_stored(*at_first, request.transform_version, reporter),
        class_names=settled.class_names,
        keeps_end=keeps_end,
        chat=settled.chat,
    )
    infos = Paged(map(_info, inputs), InputInfo)
    _refuse_to_replace_what_is_read(request, out, infos)
    special_ids = [known.special_ids for known in facts]
    provenance = Provenance(recipe, infos, request.record_limit, special_ids, owner=request.owner)
    shipped = None
    if watched and packed:
        is_to_check = watched.has_run and not request.transform_caches
        if function and is_to_check and transform_identity(function, request.transform_version) != at_first:
            raise transform.keeps_state()
        shipped = transform.Shipped(packed, request.transform_caches, list(watched.take_files() or ()))
    return ResolvedRequest(settled, tokenizers, inputs, stamps, shipped, provenance, checks_specials)


def _refuse_to_replace_what_is_read(request: Request, out: Folder, inputs: Iterable[InputInfo]) -> None:
    own = location_of(str(out))
    like = request.like is not None and location_of(str(folder_at(getattr(request.like, "path", request.like))))
    if like == own:
        raise OptionError(
            f"{out} is read for {flag('like')}, so it cannot be the output too. Choose another {flag('out')}."
        )
    for location in (location for info in inputs for location in info.location.split(" + ")):
        if location.startswith(f"{own}/") and is_datasets_own(location.removeprefix(f"{own}/")):
            raise OptionError(f"{location} is an input, and the run would replace it. Choose another {flag('out')}.")


def transform_identity(function: transform.Transform, version: str | int | None) -> tuple[str, list[str]]:
    """Names a transform by what it does. Also lists the values in it that cannot be compared."""
    from silo.filters.user.fingerprint import fingerprint

    digest, opaque = fingerprint(function)
    name = getattr(function, "__name__", type(function).__name__)
    return f"{name} ({digest}{'' if version is None else f', version {version}'})", list(opaque)


def _as_stored(identity: str, opaque: list[str], version: str | int | None, reporter: Reporter) -> str:
    if not opaque or version is not None:
        return identity
    reporter.warn(
        f"the transform refers to a value that silo cannot compare ({listing(dict.fromkeys(opaque), 3)}), so it "
        f"counts as changed in every run. Pass {flag('transform_version', 1)}, and raise it when that changes."
    )
    return f"{identity.rpartition(' (')[0]} ({uuid.uuid4().hex[:12]})"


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


def _info(source: Input) -> InputInfo:
    return InputInfo(_storable(source.name), _storable(source.location), source.likeness(), source.path_fields)


def _storable(name: str) -> str:
    """Escapes a file's name for JSON, since it need not be UTF-8."""
    return name.encode(errors="backslashreplace").decode()
