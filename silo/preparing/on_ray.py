"""What preparing data needs of a Ray cluster's nodes: the kernel, and the run's files."""

import math
import uuid
from itertools import islice

from silo.encode.compile import kernel_obstacle
from silo.engine.ray.cluster import on_each, working_nodes
from silo.errors import InputError, OutputError, SiloError
from silo.files.paged import Paged
from silo.files.paths import Folder, file_stamp
from silo.format.layout import WORK_FOLDER
from silo.phrases import flag
from silo.preparing.resolve import ResolvedRequest
from silo.preparing.unfinished import UnfinishedInputs

_INPUTS_TO_TRY = 4


def kernel_obstacle_on_nodes() -> str | None:
    """Why some node cannot use compiled tables."""
    found = on_each(working_nodes(), kernel_obstacle, lambda place: ())
    return next((f"on the node {place.name}, {obstacle}" for place, obstacle in found if obstacle), None)


def require_reach(out: Folder, resolved: ResolvedRequest, left: UnfinishedInputs) -> None:
    read_there = Paged(number for number, gaps in left.gaps if not left.is_staged(resolved.inputs[number], gaps))
    tried = islice(read_there, 0, None, max(1, math.ceil(len(read_there) / _INPUTS_TO_TRY)))
    some = {resolved.inputs[number].location: resolved.stamps[number] for number in tried}
    nodes = working_nodes()
    marks = {place.id: out / f"{WORK_FOLDER}/{uuid.uuid4().hex}.reached" for place in nodes}
    for place, fault in on_each(nodes, _reach, lambda place: (marks[place.id], some)):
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
