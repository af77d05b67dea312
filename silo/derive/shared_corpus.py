"""Gives an output the corpus that its rows refer to: as links to the same files, or else as a copy."""

import os
from dataclasses import fields
from functools import partial
from pathlib import Path

from silo.dataset.dataset import Dataset
from silo.dataset.shards.stored import StoredDataset
from silo.dataset.view import View
from silo.derive.job import Save
from silo.engine.job import Job
from silo.engine.options import RunOptions
from silo.engine.pool.process import Host
from silo.errors import OutputError
from silo.files import durable
from silo.files.paths import Folder
from silo.format.health import known_damage, visible_fault
from silo.format.layout import CORPUS, MANIFEST
from silo.format.opening import where_is
from silo.output.base import Output, finished
from silo.output.choose import claim_output, remove_dataset
from silo.phrases import flag
from silo.report.progress import Reporter


def share_corpus(corpus: StoredDataset, job: Job, out: Folder, reporter: Reporter, host: Host) -> None:
    """Puts `corpus` inside the folder `out`, unless it is there."""
    path = out / CORPUS
    on_wait = partial(reporter.notice, f"another process is writing {path}; waiting for it")
    with claim_output(path, on_wait) as output:
        if _has_whole(output, corpus):
            return
        has_another = output.manifest is not None
    if has_another:
        if not (job.overwrite or getattr(finished(out), "corpus", None)):
            raise OutputError(f"{path} holds another dataset. Pass {flag('overwrite', True)} to replace it.")
        remove_dataset(path, on_wait)
    if not (isinstance(path, Path) and isinstance(corpus.path, Path) and _link(corpus, corpus.path, path)):
        running = {field.name: getattr(job, field.name) for field in fields(RunOptions)}
        running["overwrite"] = True
        Save(Dataset(View([corpus]), {}), str(path), **running).perform(reporter, host)


def _has_whole(output: Output[Folder], corpus: StoredDataset) -> bool:
    if not output.manifest or output.manifest.summary.digest != corpus.manifest.summary.digest:
        return False
    damaged = known_damage(output.path, output.manifest.shards)
    return not any(visible_fault(shard, output.size_of(shard.file), damaged) for shard in output.manifest.shards)


def _link(corpus: StoredDataset, source: Path, target: Path) -> bool:
    """Links a dataset's files into another folder, and tells whether the file system allows that."""
    with claim_output(target, lambda: None) as output, durable.writing(target):
        for name in sorted(corpus.manifest.files()):
            try:
                os.link(where_is(source / name), temporary := durable.temporary_name(output.scratch))
            except OSError:
                return False
            temporary.replace(target / name)
            temporary.unlink(missing_ok=True)  # It stays if both were one file already.
        durable.write_atomically(target / MANIFEST, [(source / MANIFEST).read_bytes()], output.scratch)
    return True
