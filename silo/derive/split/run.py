"""split, top to bottom."""

from functools import partial

from silo.dataset.contents.groups import is_by_record
from silo.derive.source import step_of, view_of
from silo.derive.split.assignment import assign
from silo.derive.split.earlier import stale_parts
from silo.derive.split.job import Split
from silo.derive.subset import Wish, write_subsets
from silo.engine.job import Outcome
from silo.engine.pool.process import Host
from silo.errors import OptionError
from silo.files.paths import folder_at
from silo.format.layout import MANIFEST
from silo.phrases import flag
from silo.report.progress import Reporter


def split(request: Split, reporter: Reporter, host: Host) -> Outcome:
    view, out = view_of(request.data), folder_at(request.out)
    by_record = is_by_record(view, request.by)
    if not (len(view) and view.is_in_order):
        raise OptionError("split: expected rows in their stored order. Save a reordered view first, with silo.save.")
    if (out / MANIFEST).exists():
        raise OptionError(f"{out} is a dataset, and the parts would lie inside it. Choose another {flag('out')}.")
    options = {"parts": list(request.parts.items()), "by": request.by, "seed": request.seed}
    steps = {out / name: step_of(request, options | {"part": name}, [view]) for name in request.parts}
    stale = stale_parts(request, out, steps)
    choose = partial(assign, view, request, by_record)
    wishes = {name: Wish(view, steps[out / name]) for name in request.parts}
    return write_subsets(request, wishes, choose, reporter, host, stale)
