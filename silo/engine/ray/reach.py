"""Checks that a Ray cluster's nodes can read a job's inputs and write its outputs."""

import uuid
from collections.abc import Mapping

from silo.engine.ray.cluster import on_each, working_nodes
from silo.errors import InputError, OutputError, SiloError
from silo.files.paths import Folder, file_stamp
from silo.format.layout import WORK_FOLDER
from silo.phrases import flag


def require_reach(out: Folder, stamps: Mapping[str, str]) -> None:
    """Has each node write into `out`, and look at the files whose `stamps` the driver has seen."""
    nodes = working_nodes()
    marks = {place.id: out / f"{WORK_FOLDER}/{uuid.uuid4().hex}.reached" for place in nodes}
    for place, fault in on_each(nodes, _reach, lambda place: (marks[place.id], dict(stamps))):
        if fault and fault[0]:
            raise InputError(
                f"{fault[0]}: node {place.name} cannot read it ({fault[1]}). Put the input on a file system "
                "that all nodes mount or in a bucket, or pipe it in."
            )
        if fault or not marks[place.id].exists():
            cause = fault[1] if fault else "it sees another folder under that name"
            raise OutputError(
                f"{out}: node {place.name} cannot write there ({cause}). Choose an {flag('out')} on a file system that "
                "all nodes mount, or in a bucket that all have credentials for."
            )


def _reach(mark: Folder, stamps: dict[str, str]) -> tuple[str, str] | None:
    """Leaves `mark` for the driver to find. Returns what cannot be reached from here, and why."""
    try:
        mark.write_bytes(b"")
    except (OSError, SiloError) as error:
        return "", getattr(error, "strerror", None) or str(error)
    for location, stamp in stamps.items():
        try:
            if file_stamp(location) != stamp:
                return location, "it sees another file under that name"
        except SiloError as error:
            return location, str(error)
    return None
