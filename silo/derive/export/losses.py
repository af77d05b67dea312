"""What an export would lose: refusals where that changes what is trained, and advice on the rest."""

from collections.abc import Iterator

from silo.dataset.mixes.mix import Mix
from silo.dataset.view import View
from silo.derive.export.job import Export
from silo.errors import OptionError
from silo.phrases import excerpt, flag, listing

_MANY_PASSES = 10
_WHOLE_ROWS = ("parquet", "jsonl")
"""The formats that hold more than ids."""


def refuse(request: Export, view: View) -> None:
    if isinstance(mix := request.data, Mix) and not mix._has_chosen_size:
        _refuse_cut_parts(mix)
    if request.to in _WHOLE_ROWS:
        return
    if isinstance(mix, Mix) and mix._goes_by_tokens:
        _refuse_overlaps(mix)
    parquet = f"{flag('to', 'parquet')} keeps every column"
    if view.schema.names("ids", "id_lists") != ["input_ids"]:
        problem = f"{request.to} holds one sequence for each row, but the data has {listing(view.columns)}"
        raise OptionError(f"{problem}. {parquet}.")
    if (masks := view.schema.names("mask")) and not request.no_masks:
        raise OptionError(
            f"{request.to} holds only ids, so it loses the mask {listing(masks)}. {parquet}. To train on every "
            f"token, prompts too, pass {flag('no_masks', True)}."
        )


def warnings(request: Export, view: View) -> Iterator[str]:
    if isinstance(request.data, Mix):
        yield from _of_repeats(request.data, request.to)
    if len(request.data._phase_ids) > 1 and request.phase is None:
        yield (
            "the phases follow each other in the export, but Megatron, nanoGPT and most trainers shuffle what they "
            f"read. For those, export each on its own, with {flag('phase', 1)} and so on."
        )
    if request.to not in _WHOLE_ROWS and not view.schema.names("mask") and (others := view.columns[1:]):
        problem = f"{request.to} holds only ids, so it loses the labels and other columns: {listing(others)}"
        yield f"{problem}. {flag('to', 'parquet')} keeps every column."
    if request.to == "bin" and view.manifest.tokenizers[0].dtype == "uint32":
        yield "the ids are uint32. OLMo reads that, but nanoGPT must be changed, as it reads every file as uint16."


def _refuse_cut_parts(mix: Mix) -> None:
    """Refuses a mix that leaves out some of a part.

    A loader would come to the other rows in later epochs, but an export never does.
    """
    if cut := {name: passes for name, passes in mix.passes.items() if 0 < passes < 1}:
        shares = " and ".join(f"{int(passes * 100)}% of {excerpt(name)}" for name, passes in cut.items())
        rows = int(len(mix) / min(cut.values())) + len(mix.parts)
        raise OptionError(
            f"export: one epoch of the mix has only {shares}. Choose its size with tokens= or rows=. "
            f"About rows={rows} has all of every part."
        )


def _refuse_overlaps(mix: Mix) -> None:
    for name, part in mix.parts.items():
        if part._view.has_windows and part._view.options.get("overlap"):
            raise OptionError(
                f"export: the windows of {excerpt(name)} overlap. The mix counts those tokens twice and the export "
                f"once, so the shares would be wrong. Prepare that part without {flag('overlap')}."
            )


def _of_repeats(mix: Mix, format: str) -> Iterator[str]:
    if many := [f"{excerpt(name)} {passes:,.0f} times" for name, passes in mix.passes.items() if passes > _MANY_PASSES]:
        yield f"the export has {', and '.join(many)}. Set the mix's size with tokens=, or its weights."
    if format == "megatron" and max(mix.passes.values()) > 1:
        yield (
            "the export repeats records, so Megatron's --split would validate on what it trains. Export a dev set "
            "of its own, for --valid-data-path."
        )
