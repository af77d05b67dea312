"""`silo.mix`: checks that the parts go together, and works out how they are drawn."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, get_args

from silo.dataset.checks import check_alike, check_same_tokens
from silo.dataset.dataset import Dataset
from silo.dataset.documents import is_plain_text
from silo.dataset.mixes import stored
from silo.dataset.mixes.mix import Mix
from silo.dataset.mixes.phased import PhasedMix
from silo.dataset.mixes.phases import Phase
from silo.dataset.mixes.shares import By, checked_size, checked_weights, counts_for, size_of
from silo.dataset.model_outputs import PathName
from silo.dataset.view import View
from silo.errors import DatasetError, OptionError
from silo.files.paths import folder_at
from silo.phrases import bad_option, excerpt, flag


def mix(
    parts: Mapping[str, Dataset | PathName],
    *,
    weights: Mapping[str, float] | None = None,
    alpha: float | None = None,
    rows: int | None = None,
    tokens: int | None = None,
    by: By = "rows",
    phases: Sequence[Mapping[str, Any]] | None = None,
    any_template: bool = False,
    out: PathName | None = None,
    overwrite: bool = False,
) -> Mix:
    """Draws from each part in proportion to its weight, or to its size to the power of `alpha`.

    Weights and sizes are of rows, of all tokens with `by="tokens"`, or of the trained ones with `by="targets"`.

    An epoch has `rows` rows or about `tokens` tokens, and by default as many rows as all parts together. Or it has
    `phases`, each a dict of its `tokens` or `rows` and its `weights`. A part repeats a row only when it has given all
    of its own.

    Chats must have one template, unless you pass `any_template`. With `out`, the mix is also stored in that file.
    """
    datasets = _opened(parts)
    _check_go_together([part._view for part in datasets.values()], any_template)
    if not isinstance(by, str) or by not in get_args(By):
        raise bad_option("by", "rows, tokens or targets", by)
    if phases is None:
        made = _of_one_size(datasets, _weights(datasets, weights, alpha, by), rows, tokens, by)
    elif any(each is not None for each in (weights, alpha, rows, tokens)):
        raise OptionError("mix: each phase has its own size and weights, so phases go with neither of those")
    elif isinstance(phases, Sequence) and phases:
        made = PhasedMix(datasets, [Phase.of(phase, list(datasets)) for phase in phases], by)
    else:
        raise bad_option("phases", "a list of dicts, each with tokens and weights", phases)
    _ = made.counts  # A share that cannot be met shows now.
    if out is not None:
        request = request_of(weights=weights, alpha=alpha, rows=rows, tokens=tokens, by=by, phases=phases)
        stored.write_mix(made, folder_at(out), lambda _: overwrite, request)
    return made


def request_of(**options: Any) -> dict[str, Any]:
    """Gives the options of a mix as they are stored."""
    return json.loads(json.dumps(options, default=lambda own: dict(own) if isinstance(own, Mapping) else float(own)))


def _opened(parts: Any) -> dict[str, Dataset]:
    given = parts if isinstance(parts, Mapping) else {}
    opened = {name: stored.open_data(own) if isinstance(own, str | os.PathLike) else own for name, own in given.items()}
    if not opened or not all(type(part) is Dataset and len(part) for part in opened.values()):
        raise OptionError(f"mix: expected a dict from names to datasets that have rows, got {excerpt(parts)}")
    return opened


def _check_go_together(views: list[View], any_template: bool) -> None:
    first = View.joined(views).lead
    for other in views:
        both = f"{other.stores[0].path} and {first.stores[0].path}"
        is_text = is_plain_text(other) and len(other.columns) == 1
        if is_text and first.schema.mask_of("input_ids") and not first.schema.label_kind:
            check_same_tokens(other, first)
            continue
        check_alike(other, first, is_for_mix=True)
        if other.lacks_answers != first.lacks_answers:
            path = (other if other.lacks_answers else first).stores[0].path
            raise DatasetError(
                f"mix: the questions of {path} have no answers, so they would teach that there are none."
            )
        if not other.schema.has_the_rows_of(first.schema):
            raise DatasetError(f"mix: {both} have different columns. Prepare one with {flag('like')} the other.")
        if not any_template and _template_of(other) != _template_of(first):
            raise DatasetError(
                f"mix: {both} have different chat templates, and a model is served with one. Prepare one with "
                f"{flag('like')} the other, or pass {flag('any_template', True)} to train on both."
            )


def _template_of(view: View) -> dict[str, str] | None:
    chat = view.manifest.provenance.recipe.chat
    return None if chat is None or view.options.get("plain") else chat.templates


def _weights(parts: dict[str, Dataset], weights: Any, alpha: Any, by: By) -> dict[str, float]:
    if weights is not None and alpha is not None:
        raise OptionError("mix: expected weights or alpha, got both")
    if alpha is not None and not (isinstance(alpha, Real) and 0 <= float(alpha) < math.inf):
        raise bad_option("alpha", "a number of 0 or more", alpha)
    if weights is None:
        sizes = {name: max(1, size_of(part, by)) for name, part in parts.items()}
        largest = max(sizes.values())
        weights = {name: (size / largest) ** (1 if alpha is None else alpha) for name, size in sizes.items()}
    return checked_weights(weights, list(parts), needs_all=True)


def _of_one_size(parts: dict[str, Dataset], weights: dict[str, float], rows: Any, tokens: Any, by: By) -> Mix:
    if rows is not None and tokens is not None:
        raise OptionError("mix: expected rows or tokens, got both")
    rows, tokens = checked_size("rows", rows), checked_size("tokens", tokens)
    if by == "targets":  # Answers differ so much in length that the means of small parts would miss the shares.
        size = {"tokens": tokens} if tokens else {"rows": rows or sum(map(len, parts.values()))}
        return PhasedMix(parts, [Phase.of(size | {"weights": weights}, list(parts))], by, bool(rows or tokens))
    counts = counts_for(parts, weights, by, rows, tokens)
    return Mix(parts, counts, has_chosen_size=bool(rows or tokens), goes_by_tokens=by == "tokens" or bool(tokens))
